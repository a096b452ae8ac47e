"""Diagnosis of a failed output: all its kinds of failure, and the signature of its errors."""

from itertools import zip_longest

import numpy as np
from msgspec.structs import replace

from goldrun.comparison.alignment import align_tensors
from goldrun.comparison.outputs import NO_DETAILS, pair_outputs, reorder_rows
from goldrun.comparison.signature import encode_signature
from goldrun.comparison.sketch import ErrorSketch
from goldrun.comparison.tensors import compare_elements, complete_metadata
from goldrun.comparison.tolerance import Policy, Tolerance
from goldrun.comparison.verdict import Diagnosis, Verdict
from goldrun.tensors.dtypes import DTYPES
from goldrun.tensors.values import Tensor, Value, iterate_tensors


def diagnose_failures(
    verdicts: list[Verdict], golden: list[Value], candidate: list[Value], policy: Policy
) -> list[Verdict]:
    """Return the `verdicts` on these outputs, with a `diagnosis` in each failed one.

    An extra output is compared with a missing one, in order, since it may have been renamed.
    """
    pairs = reorder_rows(pair_outputs(golden, candidate), policy)
    pairs = [pair for pair in pairs if not policy.get_rule(pair[0]).ignore]
    missing = [(name, expected) for name, expected, actual in pairs if actual is None]
    diagnosed = []
    for verdict, (name, expected, actual) in zip(verdicts, pairs, strict=True):
        if expected is None and missing:
            name, expected = missing.pop(0)
        if verdict.status == "fail" and actual is not None:
            with np.errstate(all="ignore"):
                diagnosis = _diagnose_output(verdict, expected, actual, policy.get_tolerance(name))
            verdict = replace(verdict, diagnosis=diagnosis)
        diagnosed.append(verdict)
    return diagnosed


def _diagnose_output(
    verdict: Verdict, golden: Value | None, candidate: Value, tolerance: Tolerance
) -> Diagnosis:
    """Return the error signature of an output, and the failures that `verdict` omits."""
    sketch, failures = ErrorSketch(), dict[str, str]()
    golden_leaves = iterate_tensors(golden, "") if golden else ()
    for golden_leaf, candidate_leaf in zip_longest(golden_leaves, iterate_tensors(candidate, "")):
        if candidate_leaf is None:
            break
        if golden_leaf is None:
            leaf_failures = _diagnose_unmatched(candidate_leaf[1], tolerance, sketch)
        else:
            leaf_tolerance = Tolerance("exact") if golden_leaf[0].endswith(".keys") else tolerance
            leaf_failures = _diagnose_tensor(
                golden_leaf[1], candidate_leaf[1], leaf_tolerance, sketch
            )
        failures = leaf_failures | failures
    failures.pop(verdict.fault, None)
    return Diagnosis(
        other_failures=failures,
        signature=encode_signature(sketch.numeric.tolist()),
        discrete_signature=encode_signature(sketch.discrete.tolist()),
        rounding_norm=max(sketch.rounding_norm, (verdict.noise or 0) * sketch.golden_norm),
        golden_norm=sketch.golden_norm,
    )


def _diagnose_tensor(
    golden: Tensor, candidate: Tensor, tolerance: Tolerance, sketch: ErrorSketch
) -> dict[str, str]:
    """Add the errors to `sketch`, and return a message for each kind of failure."""
    golden, candidate = complete_metadata(golden, candidate), complete_metadata(candidate, golden)
    failures = {}
    if (golden.dtype, golden.quantization) != (candidate.dtype, candidate.quantization):
        failures["type"] = "the dtype or quantization differs"
    if golden.shape != candidate.shape:
        failures["shape"] = f"shape {candidate.shape} differs from the golden's {golden.shape}"
    alignment = align_tensors(golden, candidate, tolerance)
    if alignment is None or (golden.size and not alignment.golden.size):
        failures["values"] = "no element can be compared with the golden"
    if alignment is None:
        return failures | _diagnose_unmatched(candidate, tolerance, sketch)
    sketch.add_tensors(alignment.golden, alignment.candidate, alignment.limits)
    comparison, messages = compare_elements(
        "", alignment.golden, alignment.candidate, alignment.limits, NO_DETAILS
    )
    if comparison.misplaced:
        failures["nan"] = messages.pop(0)
    if messages and comparison.misplaced < comparison.elements:
        failures["values"] = "; ".join(messages)
    return _diagnose_unmatched(alignment.unmatched, tolerance, sketch) | failures


def _diagnose_unmatched(
    candidate: Tensor, tolerance: Tolerance, sketch: ErrorSketch
) -> dict[str, str]:
    """Add elements that have no golden to `sketch`, and report any NaN or infinity."""
    sketch.add_unmatched(candidate, tolerance)
    if DTYPES[candidate.dtype].kind not in ("float", "complex"):
        return {}
    nonfinite_count = sum(int((~np.isfinite(block)).sum()) for block in candidate.blocks())
    message = f"NaN or infinity in {nonfinite_count:,} elements that have no golden"
    return {"nan": message} if nonfinite_count else {}
