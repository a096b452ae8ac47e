"""Propose edge cases for switches, indices, lengths, masks and operator arguments."""

from collections.abc import Iterator

from goldrun.analysis.edge_cases.candidate import EdgeCaseCandidate, is_small_graph
from goldrun.analysis.inputs.infer import InputAnalysis
from goldrun.analysis.inputs.uses import Use, find_downstream_nodes
from goldrun.graph.graph import contains_only_operators, contains_operator
from goldrun.graph.operator_spec import Category, Function, OperandRole, Trait
from goldrun.storage.edge_case_spec import EdgeCase, Point, SamplingKind, SamplingSpec
from goldrun.storage.input_spec import TensorSpec
from goldrun.tensors.dtypes import DTYPES

NEW_SIZES: dict[str, tuple[float, float]] = {"resize-to-1": (1, 1), "resize-to-odd": (3, 7)}
NEW_SCALES: dict[str, tuple[float, float]] = {
    "resize-down": (0.5, 0.75),
    "resize-by-fraction": (1.5, 1.25),
}
RESIZE_CASES = {OperandRole.RESIZE_SIZES: NEW_SIZES, OperandRole.RESIZE_SCALES: NEW_SCALES}
POSITIVE_OPS = (Function.LOG, Function.SQRT, Function.RSQRT, Function.RECIPROCAL, Function.DIVIDE)
LOOKUP_ROLES = (
    OperandRole.INDICES,
    OperandRole.GATHER_TUPLES,
    OperandRole.SCATTER_TUPLES,
    OperandRole.CLASS_INDICES,
)


def propose_branch_cases(
    analysis: InputAnalysis, seeds: tuple[int, ...]
) -> Iterator[EdgeCaseCandidate]:
    """Yield a case for each value of a switch input that none of `seeds` selects."""
    for spec in analysis.tensor_specs:
        role = analysis.roles[spec.name]
        if role.kind == "choice":
            covered = {spec.value[seed % len(spec.value)] for seed in seeds}
            for value in role.value:
                if value not in covered:
                    draw = SamplingSpec([spec.name], "points", [value])
                    label = f"{spec.name}-minus-{value}" if value < 0 else f"{spec.name}-{value}"
                    edge_case = EdgeCase("takes another branch", draws=[draw])
                    yield EdgeCaseCandidate(label, [edge_case], needs_size_search=True)


def propose_role_cases(analysis: InputAnalysis) -> Iterator[EdgeCaseCandidate]:
    """Yield cases for inputs that the graph constrains, such as masks and indices."""
    is_small_model = is_small_graph(analysis.graph)
    for spec in analysis.tensor_specs:
        if analysis.is_configured(spec) or analysis.is_unconstrained(spec):
            continue
        uses = [use for use in analysis.uses[spec.name] if (use.scale, use.offset) == (1, 0)]
        if spec.kind == "mask":
            yield from _propose_mask_cases(spec, is_small_model)
        elif spec.kind == "lengths":
            yield from _propose_length_cases(spec, is_small_model)
        elif spec.kind == "boxes":
            yield from _propose_box_cases(spec)
        elif is_small_model:
            yield from _propose_index_cases(spec, uses)
            yield from _propose_domain_cases(spec, uses)
            yield from _propose_guard_cases(analysis, spec)
            yield from _propose_argument_cases(spec, uses)


def _build_case(
    label: str, reason: str, spec: TensorSpec, kind: SamplingKind, *points: Point
) -> EdgeCaseCandidate:
    """Build a one-variant case that samples only input `spec`, by `kind` and `points`."""
    return EdgeCaseCandidate(
        label, [EdgeCase(reason, draws=[SamplingSpec([spec.name], kind, list(points))])]
    )


def _propose_mask_cases(spec: TensorSpec, is_small_model: bool) -> Iterator[EdgeCaseCandidate]:
    """Yield a case with no padding and, for a small model, left and whole-row padding."""
    masked, unmasked = spec.low or 0, spec.high or 0
    yield _build_case("mask-full", "nothing is masked", spec, "points", unmasked)
    if is_small_model:  # in a decoder, these mask every position that some token attends to
        yield _build_case("mask-left", "padding comes first", spec, "mirrored")
        yield _build_case("mask-empty-row", "a whole row is masked", spec, "last-row", masked)


def _propose_length_cases(spec: TensorSpec, is_small_model: bool) -> Iterator[EdgeCaseCandidate]:
    """Yield cases of length 1 and 0. Every seed already covers the maximum length."""
    yield _build_case("length-1", "a sequence of one element", spec, "last-row", 1)
    if is_small_model:
        yield _build_case("length-0", "a sequence of no elements", spec, "last-row", 0)


def _propose_box_cases(spec: TensorSpec) -> Iterator[EdgeCaseCandidate]:
    """Yield cases with a zero-area box, subpixel boxes and boxes beyond the image."""
    side = spec.high or 1
    yield _build_case("boxes-empty", "a box with no area", spec, "last-row", side / 4)
    for label, reason, scale in (
        ("boxes-small", "boxes within one pixel", 1 / side),
        ("boxes-outside", "boxes that reach past the picture", 1.5),
    ):
        yield EdgeCaseCandidate(
            label, [EdgeCase(reason, draws=[SamplingSpec([spec.name], "scaled", scale=scale)])]
        )


def _propose_index_cases(spec: TensorSpec, uses: list[Use]) -> Iterator[EdgeCaseCandidate]:
    """Yield cases of repeated, out-of-range and negative indices, where they are valid."""
    lookups = [use for use in uses if use.operand.role in LOOKUP_ROLES]
    if not lookups or spec.kind not in ("integers", "distinct"):
        return
    if spec.kind == "integers":
        yield _build_case("indices-repeated", "one index, again and again", spec, "points", 0)
    allows_negative = contains_only_operators((use.node for use in lookups), Trait.NEGATIVE_INDICES)
    if all(use.operand.role is OperandRole.CLASS_INDICES for use in lookups) and spec.high:
        depth = int(spec.high) + 1
        invalid_indices = [depth]
        if not spec.dtype.startswith("u"):
            invalid_indices.append(-depth - 1 if allows_negative else -1)
        reason = "indices outside the depth, which give no hot element"
        yield _build_case("indices-outside", reason, spec, "sprinkled", *invalid_indices)
    if allows_negative and not spec.dtype.startswith("u"):
        sizes = [] if spec.bound else [int(spec.high or 0) + 1]
        reason = "indices that count from the end"
        yield _build_case("indices-negative", reason, spec, "from-end", *sizes)


def _propose_domain_cases(spec: TensorSpec, uses: list[Use]) -> Iterator[EdgeCaseCandidate]:
    """Yield cases at the bounds and extreme magnitudes of the consumers' input domain."""
    restricted_uses = [use for use in uses if use.operand.domain]
    if not restricted_uses or not all(use.operand.domain_ends for use in restricted_uses):
        return
    restricted_uses.sort(key=lambda use: (str(use.node.spec.function), use.position))
    first, *others = (use.operand.domain_ends for use in restricted_uses)
    ends = [end for end in first if all(end in other for other in others)]
    if ends := [end for end in ends if end >= 0 or not spec.dtype.startswith("u")]:
        reason = "the ends of an operator's domain, and both signs where it takes them"
        variants = [ends, [end for end in ends if end >= 0], [end for end in ends if end]]
        draws = [SamplingSpec([spec.name], "points", [*points]) for points in variants if points]
        yield EdgeCaseCandidate("domain-ends", [EdgeCase(reason, draws=[draw]) for draw in draws])
    nodes = (use.node for use in restricted_uses)
    if DTYPES[spec.dtype].mantissa_bits >= 23 and contains_only_operators(nodes, *POSITIVE_OPS):
        for label, exponents in (("domain-tiny", (-40, -8)), ("domain-huge", (8, 40))):
            draw = SamplingSpec([spec.name], "positive-magnitudes", [*exponents])
            reason = "far along an operator's domain"
            yield EdgeCaseCandidate(label, [EdgeCase(reason, draws=[draw], extreme=True)])


def _propose_guard_cases(analysis: InputAnalysis, spec: TensorSpec) -> Iterator[EdgeCaseCandidate]:
    """Yield out-of-domain values if the graph guards an operator such as Log or Div from them."""
    uses = analysis.uses[spec.name]
    has_domain = any(use.operand.domain for use in uses)
    has_guard = contains_operator((use.node for use in uses), Category.COMPARISON, Function.MAXIMUM)
    nodes = find_downstream_nodes(analysis.graph, [spec.name])
    has_guard |= contains_operator(nodes, Function.IS_NAN, Function.IS_INF)
    if has_domain and has_guard and DTYPES[spec.dtype].kind == "float":
        reason = "values outside a domain, which the graph guards against"
        yield _build_case("domain-outside", reason, spec, "sprinkled", 0, -1, -3)


def _propose_argument_cases(spec: TensorSpec, uses: list[Use]) -> Iterator[EdgeCaseCandidate]:
    """Yield the values of an argument that take a separate code path in its operator."""
    for use in uses:
        node, reason = use.node, f"an argument of {use.node}"
        for name, value in use.operand.edge_values.items():
            if value >= 0 or not spec.dtype.startswith("u"):
                yield _build_case(name, reason, spec, "points", value)
        if spec.kind == "value" and not node.matches(Trait.UNDEFINED_COORDINATE_ROUNDING):
            for name, sides in RESIZE_CASES.get(use.operand.role, {}).items():
                values = [*spec.value[:-2], *sides][-len(spec.value) :]
                yield _build_case(name, reason, spec, "in-order", *values)
        if node.matches(Function.BIT_SHIFT) and use.operand.role is OperandRole.COUNT:
            yield _build_case(
                "shift-widest", reason, spec, "points", DTYPES[spec.dtype].bits - 1, 0
            )
