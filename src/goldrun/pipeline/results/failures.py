"""Failures as the baseline stores them, and their comparison with accepted ones."""

import math
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from goldrun.comparison.signature import SIGNATURE_PATTERN, ZERO_SIGNATURE, estimate_distance
from goldrun.comparison.verdict import Verdict

MAX_GROWTH_FACTOR = 2  # relative to the accepted statistic
FINITE_REL_L2_MARGIN = 1e-4  # for the finite elements of an output with accepted NaN
MISMATCH_COUNT_MARGIN = 2  # for elements at the boundary of the tolerance
# Fractions of the accepted error by which a new build may change it, besides `Failure.rounding`.
MAX_NUMERIC_DRIFT = 0.02  # of its L2 norm
MAX_DISCRETE_DRIFT = 0.25  # of its L2 norm, which is about 6% of the mismatches
MAX_MISMATCH_GROWTH = 0.05  # of its mismatches, where rounding is small beside the error
MAX_STATISTIC_DRIFT = 0.05  # of rel_l2 and max_abs, in an entry that has no signature

Signature = Annotated[str, Meta(pattern=SIGNATURE_PATTERN)]


class Failure(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, kw_only=True):
    case: str
    output: str = ""  # empty: the case as a whole
    kind: str  # as `xfail` names it
    other_kinds: tuple[str, ...] = ()  # of failure in the same output
    cause: str = ""  # of a failure that has no statistics
    rel_l2: float = 0.0
    max_abs: float = 0.0
    mismatches: int = 0
    misplaced: int = 0
    offloaded: float = 0.0
    rounding: float = 0.0  # the L2 distance by which rounding may move `signature`
    signature: Signature = ""  # empty if the errors are not reproducible, or were not recorded
    discrete_signature: Signature = ""

    @classmethod
    def from_verdict(cls, case: str, verdict: Verdict) -> Failure:
        """Return the baseline form of a failed output comparison, with rounded statistics."""
        cause = "unsteady" if verdict.unsteady else ""  # baselines store this spelling
        failure = cls(
            case=case,
            output=verdict.output,
            kind=verdict.fault,
            cause=verdict.message if verdict.differs_in else cause,
            rel_l2=_round_statistic(verdict.rel_l2),
            max_abs=_round_statistic(verdict.max_abs),
            mismatches=verdict.mismatches or 0,
            misplaced=verdict.misplaced,
        )
        diagnosis = verdict.diagnosis
        if diagnosis is None:
            return failure
        failure = replace(failure, other_kinds=tuple(sorted(diagnosis.other_failures)))
        if "shape" in diagnosis.other_failures:
            failure = replace(
                failure, cause=f"{failure.cause}; {diagnosis.other_failures['shape']}"
            )
        if verdict.unsteady:
            return failure
        has_discrete_errors = diagnosis.discrete_signature != ZERO_SIGNATURE
        return replace(
            failure,
            rounding=_round_statistic(diagnosis.rounding_norm),
            signature=diagnosis.signature,
            discrete_signature=diagnosis.discrete_signature if has_discrete_errors else "",
        )

    def describe_regression(self, accepted: Failure) -> str:
        """Return a message if this failure is worse than `accepted`, or else ""."""
        if self.kind != accepted.kind:
            return f"the baseline has a failure of the kind '{accepted.kind}'"
        if self.cause != accepted.cause:
            return f"the baseline has another cause: {accepted.cause}"
        new_kinds = [kind for kind in self.other_kinds if kind not in accepted.other_kinds]
        if new_kinds and self.kind != "nan":  # the statistics of "nan" cover its finite values
            return f"the baseline has no failure of the kind '{new_kinds[0]}' in this output"
        if self.offloaded < accepted.offloaded:
            return f"the baseline has offloaded {accepted.offloaded:g}"
        margins = {
            "rel_l2": FINITE_REL_L2_MARGIN if self.misplaced else 0,
            "max_abs": math.inf if self.misplaced and not accepted.max_abs else 0,
            "mismatches": MISMATCH_COUNT_MARGIN if self.rel_l2 else 0,
            "misplaced": 0,
        }
        for name, margin in margins.items():
            actual, expected = getattr(self, name), getattr(accepted, name)
            if not actual <= MAX_GROWTH_FACTOR * expected + margin:
                return f"{name} is {actual:g}, and {expected:g} in the baseline"
        if not self.signature:
            return ""
        if accepted.signature:
            return self._compare_signatures(accepted)
        return self._compare_statistics(accepted)

    def _compare_signatures(self, accepted: Failure) -> str:
        """Return a message if the errors differ from the accepted ones by more than rounding."""
        distance = estimate_distance(self.signature, accepted.signature)
        limit = MAX_NUMERIC_DRIFT * estimate_distance(accepted.signature)
        rounding = max(self.rounding, accepted.rounding)
        # A few large errors dominate the distance, and would hide many small new ones.
        max_mismatches = (1 + MAX_MISMATCH_GROWTH) * accepted.mismatches + MISMATCH_COUNT_MARGIN
        if rounding < limit and self.mismatches > max_mismatches:
            return f"mismatches is {self.mismatches}, and {accepted.mismatches} in the baseline"
        limit += rounding
        if not distance <= limit:
            return (
                "the errors are not those in the baseline: their L2 distance is about "
                f"{distance:.2g}, and rounding explains {limit:.2g}"
            )
        distance = estimate_distance(self.discrete_signature, accepted.discrete_signature)
        if not distance <= MAX_DISCRETE_DRIFT * estimate_distance(accepted.discrete_signature):
            return "the mismatched NaN, infinities or labels are not those in the baseline"
        return ""

    def _compare_statistics(self, accepted: Failure) -> str:
        """Return a message if rel_l2 or max_abs differs by more than rounding, either way."""
        error_norm = estimate_distance(self.signature)
        if not error_norm:
            return ""
        margins = {"rel_l2": self.rel_l2 * self.rounding / error_norm, "max_abs": self.rounding}
        for name, margin in margins.items():
            actual, expected = getattr(self, name), getattr(accepted, name)
            if abs(actual - expected) > MAX_STATISTIC_DRIFT * expected + margin:
                return f"{name} is {actual:g}, and {expected:g} in the baseline"
        return ""


class BaselineEntry(Struct, frozen=True):
    """Holds an accepted failure, with the reason for accepting it."""

    failure: Failure
    reason: str
    check: str  # the id of the check in which it was accepted

    @property
    def key(self) -> tuple[str, str, str]:
        """Return the (check id, case, output) that identifies the entry within its pair."""
        return self.check, self.failure.case, self.failure.output


def group_by_case(entries: list[BaselineEntry]) -> dict[str, list[BaselineEntry]]:
    """Return `entries` in lists keyed by the case name of their failure."""
    cases: dict[str, list[BaselineEntry]] = {}
    for entry in entries:
        cases.setdefault(entry.failure.case, []).append(entry)
    return cases


def _round_statistic(value: float | None) -> float:
    """Round `value` to three significant digits. NaN becomes infinity, and None becomes 0."""
    value = value or 0
    return math.inf if math.isnan(value) else float(f"{value:.3g}")
