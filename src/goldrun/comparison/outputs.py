"""Comparison of two lists of outputs: pairing, containers, and detection of swapped outputs."""

from collections import Counter, defaultdict

from msgspec.structs import replace

from goldrun.base.errors import GoldrunError
from goldrun.base.text import format_count, format_list
from goldrun.comparison.tensors import DetailLevel, compare_tensors
from goldrun.comparison.tolerance import Policy, Tolerance, matches_pattern
from goldrun.comparison.unordered import align_rows
from goldrun.comparison.verdict import Details, Verdict
from goldrun.tensors.calls import FIRST_CALL_ONLY, split_call_suffix
from goldrun.tensors.values import Absent, Map, Sequence, Tensor, Value, iterate_tensors

FULL_DETAILS = DetailLevel()
NO_DETAILS = DetailLevel(for_passes=False, for_failures=False)
MAX_SWAP_CANDIDATES = 32

PairedOutput = tuple[str, Value | None, Value | None]


def compare_outputs(
    golden: list[Value],
    candidate: list[Value],
    policy: Policy,
    detail_level: DetailLevel = FULL_DETAILS,
    by_position: bool = False,
) -> list[Verdict]:
    """Return one verdict for each output that is not ignored. The result is never empty."""
    if not golden and not candidate:
        raise GoldrunError("neither side holds a tensor, so there is nothing to compare")
    pairs = pair_outputs(golden, candidate, by_position)
    if policy.outputs or policy.on_target or policy.unordered:
        policy.validate_patterns([name for name, _, _ in pairs])
        pairs = reorder_rows(pairs, policy)
        pairs = [pair for pair in pairs if not policy.get_rule(pair[0]).ignore]
    verdicts = [
        compare_value(name, expected, actual, policy.get_tolerance(name), detail_level)
        for name, expected, actual in pairs
    ]
    if extra_names := [f"'{name}'" for name, expected, _ in pairs if expected is None]:
        suffix = f", which has {format_list(extra_names)} instead"
        verdicts = [
            replace(verdict, message=verdict.message + suffix) if actual is None else verdict
            for verdict, (_, _, actual) in zip(verdicts, pairs, strict=True)
        ]
    return _annotate_swaps(pairs, verdicts, policy) if detail_level.for_failures else verdicts


def reorder_rows(pairs: list[PairedOutput], policy: Policy) -> list[PairedOutput]:
    """Return `pairs` with the rows of each unordered candidate output in the golden's order."""
    by_call: dict[int, dict[int, tuple[Tensor, Tensor]]] = defaultdict(dict)
    for index, (name, expected, actual) in enumerate(pairs):
        is_unordered = any(matches_pattern(name, pattern) for pattern in policy.unordered)
        if is_unordered and isinstance(expected, Tensor) and isinstance(actual, Tensor):
            by_call[split_call_suffix(name)[1]][index] = expected, actual
    reordered_tensors: dict[int, Tensor] = {}
    for group in by_call.values():
        goldens, candidates = map(list, zip(*group.values(), strict=True))
        reordered_tensors |= zip(group, align_rows(goldens, candidates), strict=True)
    return [
        (name, expected, reordered_tensors.get(index, actual))
        for index, (name, expected, actual) in enumerate(pairs)
    ]


def pair_outputs(
    golden: list[Value], candidate: list[Value], by_position: bool = False
) -> list[PairedOutput]:
    """Pair outputs by name, or by position if any is unnamed. None marks a missing side."""
    if candidate and candidate[-1].name == FIRST_CALL_ONLY:
        golden = [value for value in golden if split_call_suffix(value.name)[1] == 1]
        candidate = candidate[:-1]
    if by_position or not all(value.name for value in (*golden, *candidate)):
        pairs: list[PairedOutput] = []
        for index in range(max(len(golden), len(candidate))):
            expected, actual = (
                side[index] if index < len(side) else None for side in (golden, candidate)
            )
            name = next(
                (value.name for value in (expected, actual) if value and value.name), str(index)
            )
            pairs.append((name, expected, actual))
        return pairs
    golden_by_key, candidate_by_key = _index_by_name(golden), _index_by_name(candidate)
    return [
        (key[0], golden_by_key.get(key), candidate_by_key.get(key))
        for key in {**golden_by_key, **candidate_by_key}
    ]


def _index_by_name(values: list[Value]) -> dict[tuple[str, int], Value]:
    """Key `values` by name and occurrence, since a model may list an output name twice."""
    name_counts: Counter[str] = Counter()
    by_key = {}
    for value in values:
        by_key[value.name, name_counts[value.name]] = value
        name_counts[value.name] += 1
    return by_key


def compare_value(
    name: str,
    golden: Value | None,
    candidate: Value | None,
    tolerance: Tolerance,
    detail_level: DetailLevel,
) -> Verdict:
    """Return the verdict of one output: a tensor, a container, or None if it is missing."""
    if golden is None or candidate is None:
        reason = "is not in the golden" if golden is None else "is missing from the candidate"
        return Verdict(name, "fail", message=f"output '{name}' {reason}", differs_in="outputs")
    if isinstance(golden, Tensor) and isinstance(candidate, Tensor):
        return compare_tensors(name, golden, candidate, tolerance, detail_level)
    kind = type(golden).__name__.lower()
    shape = (len(golden.items),) if isinstance(golden, Sequence) else ()
    if difference := _find_structure_difference(golden, candidate, name):
        return Verdict(name, "fail", kind, shape, message=difference, differs_in="shape")
    parts = [
        # Keys are labels, so no tolerance applies to them.
        compare_tensors(
            label,
            expected,
            actual,
            Tolerance("exact") if label.endswith(".keys") else tolerance,
            detail_level,
        )
        for (label, expected), (_, actual) in zip(
            iterate_tensors(golden, name), iterate_tensors(candidate, name), strict=True
        )
    ]
    if not parts:
        return Verdict(name, "identical", kind, shape, mismatches=0, tolerance_used=0.0)
    worst = max(
        parts,
        key=lambda part: (
            bool(part.differs_in),
            part.status == "fail",
            part.status == "pass",
            part.tolerance_used or 0,
        ),
    )
    return replace(
        worst,
        output=name,
        dtype=kind,
        shape=shape,
        elements=sum(part.elements for part in parts),
        message=worst.message and f"{worst.output}: {worst.message}",
        mismatches=sum(part.mismatches or 0 for part in parts),
        misplaced=sum(part.misplaced for part in parts),
        near_zero=any(part.near_zero for part in parts),
    )


def _find_structure_difference(golden: Value, candidate: Value, label: str) -> str:
    """Describe the first difference in container type or length, if there is one."""
    expected, actual = _describe_structure(golden), _describe_structure(candidate)
    if expected != actual:
        return f"structure differs at {label}: golden {expected}, candidate {actual}"
    if isinstance(golden, Sequence) and isinstance(candidate, Sequence):
        for index, items in enumerate(zip(golden.items, candidate.items, strict=True)):
            if difference := _find_structure_difference(*items, f"{label}[{index}]"):
                return difference
    return ""


def _describe_structure(value: Value) -> str:
    """Return a phrase for the type of `value`, such as 'a sequence of 3 items'."""
    if isinstance(value, Sequence):
        return f"a sequence of {format_count(len(value.items), 'item')}"
    return {Tensor: "a tensor", Map: "a map", Absent: "an empty optional"}[type(value)]


def _annotate_swaps(
    pairs: list[PairedOutput], verdicts: list[Verdict], policy: Policy
) -> list[Verdict]:
    """Return `verdicts`, with a cause for each failed output that matches another's golden."""
    failing = [
        (index, name, golden, candidate)
        for index, (name, golden, candidate) in enumerate(pairs)
        if verdicts[index].status == "fail" and golden and candidate
    ][:MAX_SWAP_CANDIDATES]
    revised = list(verdicts)
    for index, _, _, candidate in failing:
        for other_index, other_name, golden, _ in failing:
            tolerance = policy.get_tolerance(other_name)
            if other_index != index and (
                compare_value("", golden, candidate, tolerance, NO_DETAILS).status != "fail"
            ):
                cause = f"swapped outputs: this is the golden of '{other_name}'"
                details = replace(verdicts[index].details or Details(), cause=cause)
                revised[index] = replace(verdicts[index], details=details)
                break
    return revised
