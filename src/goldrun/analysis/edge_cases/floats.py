"""Propose edge cases for floating-point inputs."""

from collections.abc import Iterator
from itertools import chain, product

import numpy as np

from goldrun.analysis.edge_cases.candidate import EdgeCaseCandidate, is_small_graph
from goldrun.analysis.inputs.infer import InputAnalysis
from goldrun.analysis.inputs.uses import (
    Use,
    find_downstream_nodes,
    get_cast_dtype,
    resolve_constant,
)
from goldrun.graph.graph import Graph, contains_only_operators, contains_operator
from goldrun.graph.operator_spec import EXACT_CATEGORIES, Category, Function, Trait
from goldrun.storage.edge_case_spec import EdgeCase, Point, SamplingKind, SamplingSpec
from goldrun.tensors.dtypes import DTYPES

FLOAT_DTYPES = ("float16", "bfloat16", "float32", "float64")
TIE_VALUES: list[Point] = [1, 0, -1, 2, -2]
# At this mean, a two-pass variance is within the default tolerance, but E[x^2] - E[x]^2 is not.
LARGE_MEAN = 128.0
# IEEE 754 defines the results of these operators for NaN and for infinities.
IEEE_DEFINED = (
    Category.DATA_MOVEMENT, Category.COMPARISON, Category.LOGICAL, Category.ARITHMETIC,
    Function.CAST, Function.ABS, Function.NEGATE,
)  # fmt: skip
# These operators can give a finite result for an infinite operand.
BOUNDING = (Category.SELECTION, Category.SATURATING, Category.COMPARISON, Trait.MASKING)


class FloatEdgeCases:
    """Propose cases for unconstrained inputs, and only the bounds for those with a set range."""

    def __init__(self, analysis: InputAnalysis) -> None:
        self._graph, self._is_small = analysis.graph, is_small_graph(analysis.graph)
        float_specs = [spec for spec in analysis.tensor_specs if spec.dtype in FLOAT_DTYPES]
        self._specs = [spec for spec in float_specs if analysis.is_unconstrained(spec)]
        self._range_specs = [spec for spec in float_specs if analysis.has_configured_range(spec)]
        self._names = [spec.name for spec in self._specs]
        self._uses = {name: analysis.uses[name] for name in self._names}
        self._downstream = find_downstream_nodes(self._graph, self._names)
        self._consumers = [use.node for uses in self._uses.values() for use in uses]
        self._is_simple = contains_only_operators(
            self._downstream, Trait.COMMON, Trait.LINEAR, Category.DATA_MOVEMENT
        )
        self._has_float16 = any(spec.dtype == "float16" for spec in self._specs) or any(
            get_cast_dtype(self._graph, node) == "float16" for node in self._downstream
        )
        cast_dtypes = {get_cast_dtype(self._graph, node) for node in self._downstream} - {""}
        # The result of casting a float outside the integer type's range is undefined.
        self._integer_bits = min(
            (DTYPES[name].bits for name in cast_dtypes if DTYPES[name].kind == "int"), default=0
        )

    def propose_cases(self) -> Iterator[EdgeCaseCandidate]:
        """Yield the cases of special values and magnitudes that suit the model's operators."""
        if self._range_specs:
            draws = [
                SamplingSpec([s.name], "points", [s.low or 0, s.high or 0])
                for s in self._range_specs
            ]
            yield EdgeCaseCandidate(
                "range-ends", [EdgeCase("only the ends of each range", draws=draws)]
            )
        if not self._specs:
            return
        yield from self._propose_boundary_cases()
        # A constant image rounds identically at every pixel, so a deep network's errors accumulate.
        has_filters = contains_operator(
            self._downstream, Function.CONVOLUTION, Function.FOURIER_TRANSFORM
        )
        is_signal_model = has_filters and not self._is_small
        if not (contains_operator(self._downstream, Trait.UNDEFINED_ON_TIES) or is_signal_model):
            yield self._build_points("zeros", "nothing but zeros", [0], extreme=not self._is_small)
            if self._is_small:
                yield self._build_points("ties", "a few whole numbers, often repeated", TIE_VALUES)
                yield self._build_points(
                    "zero-row", "zeros along a line of each axis", [0], "lanes"
                )
        if is_signal_model:
            yield self._build_scaled(
                "smooth", "slow changes, as in a picture or a sound", 1, "smooth"
            )
        if self._is_small:
            yield from self._propose_scale_cases()
            yield from self._propose_nonfinite_cases()
        elif not self._integer_bits:
            yield self._build_scaled("large", "values that saturate", 8)

    def _propose_boundary_cases(self) -> Iterator[EdgeCaseCandidate]:
        """Yield cases whose values lie exactly on a rounding tie or an operator's threshold."""
        for label, reason, find_values in BOUNDARY_CASES:
            kind: SamplingKind = "points" if label == "halves" else "sprinkled"
            draws = []
            for name, uses in self._uses.items():
                values = (_invert_exactly(use, find_values(self._graph, use)) for use in uses)
                if points := list(dict.fromkeys(chain(*values)))[:64]:
                    draws.append(SamplingSpec([name], kind, [*points]))
            if draws:
                yield EdgeCaseCandidate(label, [EdgeCase(f"values {reason}", draws=draws)])

    def _propose_scale_cases(self) -> Iterator[EdgeCaseCandidate]:
        """Yield cases whose values have one sign, a large mean or an extreme magnitude."""
        nodes, has_narrow_cast = self._downstream, 0 < self._integer_bits < 32
        yield self._build_scaled("negative", "no value above zero", -2, "one-sided")
        if contains_operator(nodes, Trait.MINIMIZING):
            yield self._build_scaled("positive", "no value below zero", 2, "one-sided")
        if has_narrow_cast:
            return
        if not self._is_simple:
            reason = "each power of 2 at which an approximation may change"
            yield self._build_points("magnitudes", reason, [-6, 5], "magnitudes", extreme=True)
        reason = "beyond what an exponential or a quantized type holds"
        variants = [self._build_scaled("", reason, scale).variants[0] for scale in (200, 50, 12)]
        yield EdgeCaseCandidate("large", variants)
        is_centered = contains_operator(
            self._consumers if self._is_simple else nodes, Trait.CENTERING
        )
        if is_centered and not self._has_float16:
            for label, sign in (("far-above-zero", 1), ("far-below-zero", -1)):
                reason = "far from zero, with a small spread"
                yield self._build_scaled(label, reason, 1, offset=sign * LARGE_MEAN)
        if contains_operator(nodes, Trait.MAGNIFYING, Category.COMPARISON):
            yield self._build_scaled("small", "a variance that is near an epsilon", 2.0**-9)
            if not self._has_float16:
                yield self._build_scaled("tiny", "values below any epsilon", 2.0**-26)
        if not (self._has_float16 or self._is_simple):
            reason = "values with no fraction, and beyond 32-bit integers"
            exponents: list[Point] = [12, 28 if self._integer_bits == 32 else 36]
            if not self._integer_bits or contains_only_operators(nodes, *EXACT_CATEGORIES):
                yield self._build_points("huge", reason, exponents, "magnitudes", extreme=True)

    def _propose_nonfinite_cases(self) -> Iterator[EdgeCaseCandidate]:
        """Yield NaN and infinity cases if the graph tests for them or defines their results."""
        nodes, consumers = self._downstream, self._consumers
        checks_nan = contains_operator(nodes, Function.IS_NAN) or any(
            node.matches(Function.EQUALITY_COMPARISON) and node.get_input(0) == node.get_input(1)
            for node in nodes
        )
        has_comparison = contains_operator(nodes, Category.COMPARISON, Function.CAST)
        is_ieee_defined = contains_only_operators(nodes, *IEEE_DEFINED) and not self._integer_bits
        if checks_nan or (has_comparison and is_ieee_defined):
            yield self._build_points(
                "nan", "some values are NaN", ["nan"], "sprinkled", extreme=True
            )
        is_bounded = contains_operator(consumers, *BOUNDING) and contains_only_operators(
            consumers, *BOUNDING, *IEEE_DEFINED, Category.CONVERSION
        )
        if not contains_operator(nodes, Function.IS_INF) and (self._integer_bits or not is_bounded):
            return
        is_exact = contains_only_operators(nodes, *EXACT_CATEGORIES) and not contains_operator(
            nodes, Function.MODULO
        )
        cases: list[tuple[str, SamplingKind, list[Point]]] = [
            ("minus-infinity", "sprinkled", ["-inf"]),
            ("infinity", "sprinkled", ["inf"]),
        ]
        if contains_operator(nodes, Trait.REDUCES_TO_MAX):
            cases.append(("minus-infinity-row", "lanes", ["-inf"]))
        if contains_operator(nodes, Trait.REDUCES_TO_MIN):
            cases.append(("infinity-row", "lanes", ["inf"]))
        for label, kind, points in cases:
            # One input at a time, since combining two infinities can yield NaN.
            draws = (SamplingSpec([name], kind, points) for name in self._names[:3])
            variants = [
                EdgeCase("some values are infinite", draws=[d], extreme=True) for d in draws
            ]
            yield EdgeCaseCandidate(label, variants, may_be_infinite=is_exact)

    def _build_points(
        self,
        label: str,
        reason: str,
        points: list[Point],
        kind: SamplingKind = "points",
        extreme: bool = False,
    ) -> EdgeCaseCandidate:
        """Build a case that samples every unconstrained float input from `points` by `kind`."""
        draw = SamplingSpec(self._names, kind, points)
        return EdgeCaseCandidate(label, [EdgeCase(reason, draws=[draw], extreme=extreme)])

    def _build_scaled(
        self,
        label: str,
        reason: str,
        scale: float,
        kind: SamplingKind = "normal",
        offset: float = 0.0,
    ) -> EdgeCaseCandidate:
        """Build a case whose `scale` and `offset` are in standard deviations of each input."""
        draws: dict[tuple[float, float], SamplingSpec] = {}
        for spec in self._specs:
            mean, stddev = 0.0, 1.0
            if spec.low is not None and spec.high is not None:
                mean, stddev = (spec.low + spec.high) / 2, (spec.high - spec.low) / 6
            draw = SamplingSpec([], kind, [], scale * stddev, mean + offset * stddev)
            draws.setdefault((mean, stddev), draw).inputs.append(spec.name)
        # A rescaled or shifted normal distribution is outside the calibration range.
        return EdgeCaseCandidate(
            label, [EdgeCase(reason, draws=list(draws.values()), extreme=kind == "normal")]
        )


def _invert_exactly(use: Use, operand_values: list[float]) -> list[float]:
    """Return the input values that reach `use` as `operand_values` without any rounding."""
    if (use.scale, use.offset) == (1, 0):
        return operand_values
    is_exact = abs(np.frexp(use.scale)[0]) == 0.5
    values = map(use.to_input_value, operand_values)
    return [value for value in values if is_exact and float(np.float32(value)) == value]


def _find_rounding_ties(graph: Graph, use: Use) -> list[float]:
    """Return operand values halfway between two steps, if `use` rounds or quantizes."""
    node, steps = use.node, [k + 0.5 for k in (0, 1, -1, 2, -2, -3, 3, -4, 4, 5, 20, -21)]
    if node.matches(Trait.ROUNDS_TO_INTEGER) or "int" in get_cast_dtype(graph, node):
        return [*steps, 0.5 - 2.0**-25]  # floor(x + 0.5) wrongly rounds the last value up
    scales = resolve_constant(graph, node.get_input(1)) if node.matches(Function.QUANTIZE) else None
    if scales is None or use.position:
        return []
    # Keep a tie only if both dividing by the scale and multiplying by its inverse are exact.
    values = []
    for scale, step in product(filter(None, scales.astype(np.float32).flat[:4]), steps):
        value = np.float32(step) * scale
        if float(value) == step * float(scale) and value * (np.float32(1) / scale) == step:
            values.append(float(value))
    return values


def _find_thresholds(graph: Graph, use: Use) -> list[float]:
    """Return the operand values at which the node of `use` changes its behavior."""
    node = use.node
    thresholds = list(node.spec.breakpoints)
    if node.matches(Trait.ATTRIBUTE_THRESHOLDS):
        bounds = [value for value in node.attributes.values() if isinstance(value, float)]
        thresholds += [*bounds, *(-bound for bound in bounds)]
    if node.matches(Category.COMPARISON, Trait.OPERAND_THRESHOLDS):
        constants = (resolve_constant(graph, name) for name in node.inputs)
        thresholds += [float(v) for c in constants if c is not None for v in c.flat[:8]]
    return [value for value in thresholds if abs(value) < 1e4]


BOUNDARY_CASES = (
    ("halves", "exactly between two steps of a rounding", _find_rounding_ties),
    ("thresholds", "exactly at the constants that they are compared with", _find_thresholds),
)
