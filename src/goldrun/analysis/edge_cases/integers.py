"""Propose edge cases for integer and boolean inputs: extremes, ties and large magnitudes."""

import math
from collections.abc import Iterator

from goldrun.analysis.edge_cases.candidate import EdgeCaseCandidate, is_small_graph
from goldrun.analysis.inputs.infer import InputAnalysis
from goldrun.analysis.inputs.uses import (
    find_downstream_nodes,
    get_cast_dtype,
    resolve_constant,
    resolve_scalar,
)
from goldrun.graph.graph import Graph, contains_operator
from goldrun.graph.operator_spec import EXACT_CATEGORIES, Category, Function, Trait
from goldrun.storage.edge_case_spec import EdgeCase, Point, SamplingKind, SamplingSpec
from goldrun.storage.input_spec import TensorSpec
from goldrun.tensors.dtypes import DTYPES, get_integer_range

NEGATING = (Function.ABS, Function.NEGATE, Function.DIVIDE, Function.MODULO)
ACCUMULATOR_BITS = 8  # headroom for a sum of a few hundred values


def propose_integer_cases(analysis: InputAnalysis) -> Iterator[EdgeCaseCandidate]:
    """Yield one case per value pattern, shared by all integer and bool inputs it suits."""
    draws: dict[str, list[SamplingSpec]] = {label: [] for label in REASONS}
    for spec in analysis.tensor_specs:
        if DTYPES[spec.dtype].kind not in ("int", "bool"):
            continue
        if analysis.has_configured_range(spec):
            draws["range-ends"].append(
                SamplingSpec([spec.name], "points", [spec.low or 0, spec.high or 0])
            )
        elif analysis.is_unconstrained(spec) and analysis.uses[spec.name]:
            for label, draw in _propose_draws(analysis.graph, spec):
                draws[label].append(draw)
    for label in filter(draws.get, draws):
        yield EdgeCaseCandidate(
            label, [EdgeCase(REASONS[label], draws=draws[label], extreme="wide" in label)]
        )


REASONS = {
    "range-ends": "only the ends of each range",
    "zeros": "nothing but zeros",
    "ties": "a few whole numbers, often repeated",
    "zero-row": "zeros along a line of each axis",
    "lowest": "each integer is the lowest of its type",
    "highest": "each integer is the highest of its type",
    "extremes": "only the lowest and the highest integer",
    "near-zero": "a few steps around the zero point, so that nothing saturates",
    "negative": "no value above zero",
    "all-true": "each boolean is true",
    "wide-extremes": "only the lowest and the highest integer",
    "wide-neighbours": "integers that float32 cannot tell apart",
    "wide-integers": "integers that float32 cannot hold",
    "wide-integers-64": "integers that neither int32 nor float64 can hold",
}


def _propose_draws(graph: Graph, spec: TensorSpec) -> Iterator[tuple[str, SamplingSpec]]:
    """Yield the label and sampling spec of each edge case that suits the input `spec`."""
    low, high = get_integer_range(spec.dtype)
    zero = spec.quantization.zero_point[0] if spec.quantization else 0

    def build_draw(*values: int) -> SamplingSpec:
        """Return a spec that samples those `values` that fit the dtype, or its minimum."""
        in_range: list[Point] = [value for value in values if low <= value <= high]
        return SamplingSpec([spec.name], "points", in_range or [low])

    yield "zeros", build_draw(zero)
    if spec.dtype == "bool":
        yield "all-true", build_draw(1)
        return
    nodes = find_downstream_nodes(graph, [spec.name])
    bits = high.bit_length() if spec.quantization else _compute_safe_bits(graph, spec)
    if bits == high.bit_length() and (DTYPES[spec.dtype].bits <= 16 or is_small_graph(graph)):
        # The minimum of a signed type overflows under negation, abs and division by -1.
        is_negated = contains_operator(nodes, *NEGATING)
        lowest = low + 1 if is_negated and low and not spec.quantization else low
        is_wide = DTYPES[spec.dtype].bits > 16
        yield "wide-extremes" if is_wide else "extremes", build_draw(lowest, high)
        if not is_wide:
            yield "lowest", build_draw(lowest)
            yield "highest", build_draw(high)
    if spec.quantization:
        yield "near-zero", build_draw(*range(zero - 12, zero + 13))
    if not is_small_graph(graph):
        return
    yield "ties", build_draw(*(zero + step for step in (1, 0, -1, 2, -2)))
    yield "zero-row", SamplingSpec([spec.name], "lanes", [zero])
    if low < zero:
        yield "negative", build_draw(*range(zero - 40, zero))
    comparisons = (Category.COMPARISON, Category.SELECTION, Function.UNIQUE, Function.SUBTRACT)
    if bits > 24 and contains_operator(nodes, *comparisons):
        start = 2 ** (min(bits, 30) - 1)
        yield "wide-neighbours", build_draw(*range(start, start + 4))
    magnitude_cases = (("wide-integers", min(bits, 31), 17), ("wide-integers-64", bits, 33))
    for label, width, min_width in magnitude_cases:
        if width >= min_width:
            exponents: list[Point] = [width - 6 if width <= 31 else 31, min(width, 62)]
            kind: SamplingKind = "magnitudes" if low else "positive-magnitudes"
            yield label, SamplingSpec([spec.name], kind, exponents)


def _compute_safe_bits(graph: Graph, spec: TensorSpec) -> int:
    """Return the input's largest bit width that causes no (undefined) overflow downstream."""
    bits = get_integer_range(spec.dtype)[1].bit_length()
    for node in reversed(find_downstream_nodes(graph, [spec.name])):
        cast_dtype = get_cast_dtype(graph, node)
        if cast_dtype and DTYPES[cast_dtype].kind == "int":
            bits = min(bits, get_integer_range(cast_dtype)[1].bit_length())
        elif cast_dtype == "float16":
            bits = min(bits, 15)
        elif (
            node.matches(*EXACT_CATEGORIES, Trait.CANNOT_OVERFLOW)
            or node.attributes.get("direction") == b"RIGHT"
        ):
            continue
        elif DTYPES[graph.get_port(node.get_input(0)).dtype or "int32"].kind != "int":
            if spec.name in node.inputs:
                return 0  # an argument of an operator on floats, which may be a size
        elif node.matches(Function.ADD, Function.SUBTRACT, Function.ADD_N):
            bits -= len(node.inputs) - 1
        elif node.matches(Trait.ACCUMULATING):
            bits -= ACCUMULATOR_BITS if bits < 40 else 2 * ACCUMULATOR_BITS
        elif node.matches(Function.MULTIPLY, Function.MATMUL):
            constants = (resolve_constant(graph, name) for name in node.inputs)
            factors = [float(abs(c).max()) for c in constants if c is not None and c.size]
            if node.matches(Function.MATMUL):
                bits -= ACCUMULATOR_BITS
            bits = bits - math.ceil(math.log2(max(factors) + 1)) if factors else bits // 2
        elif node.matches(Function.POWER) and (
            exponent := resolve_scalar(graph, node.get_input(1))
        ):
            bits = int(bits / max(1, exponent))
        else:
            return 0
    return bits
