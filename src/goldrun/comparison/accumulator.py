"""Error statistics accumulated over the blocks of two tensors. Adjacent ranges can be merged."""

from dataclasses import dataclass, field
from decimal import Decimal

from goldrun.comparison.regions import GrossErrorCounts, add_counts
from goldrun.comparison.verdict import HISTOGRAM_EDGES

WORST_ELEMENT_COUNT = 10
TOP_ELEMENT_COUNT = 5

Peak = tuple[float, int]  # a value and its negated flat index, so that max() prefers the first
NO_PEAK: Peak = (0, 0)
ZERO = Decimal(0)

SUMMED_FIELDS = (
    "mismatches", "nonfinite_mismatch_count", "nonfinite_count", "nonzero_count",
    "golden_nan", "golden_inf", "candidate_nan", "candidate_inf",
    "sum_abs", "sum_dd", "sum_gg", "sum_cc", "sum_gc", "sum_rel",
)  # fmt: skip
MAXIMIZED_FIELDS = (
    "max_abs", "max_rel", "max_ratio", "max_ulp", "worst_mismatch", "golden_max", "required_atol",
)  # fmt: skip


@dataclass(slots=True)
class ErrorAccumulator:
    mismatches: int = 0  # finite elements outside their limit
    nonfinite_mismatch_count: int = 0  # elements where a NaN or an infinity disagrees
    nonfinite_count: int = 0  # elements that are non-finite on either side
    golden_nan: int = 0
    golden_inf: int = 0
    candidate_nan: int = 0
    candidate_inf: int = 0
    # Decimal, since squares overflow and underflow float64. g: golden, c: candidate, d: error.
    sum_abs: Decimal = ZERO
    sum_dd: Decimal = ZERO
    sum_gg: Decimal = ZERO
    sum_cc: Decimal = ZERO
    sum_gc: Decimal = ZERO
    max_abs: Peak = NO_PEAK
    max_ratio: float = 0.0
    worst_mismatch: Peak = NO_PEAK  # the float element with the largest ratio of error to limit
    gross_error_counts: GrossErrorCounts = field(default_factory=dict)
    # The remaining fields are filled only if details are requested.
    sum_rel: float = 0.0
    nonzero_count: int = 0
    max_rel: Peak = NO_PEAK
    max_ulp: int = 0
    required_atol: float = 0.0
    golden_min: float = float("inf")
    golden_max: float = float("-inf")
    counts_above_edges: list[int] = field(default_factory=lambda: [0] * len(HISTOGRAM_EDGES))
    worst: list[Peak] = field(default_factory=list)
    top_golden: list[Peak] = field(default_factory=list)
    top_candidate: list[Peak] = field(default_factory=list)

    def merge(self, other: ErrorAccumulator) -> None:
        """Add the statistics of `other`, from another range of the same tensors, in place."""
        for name in SUMMED_FIELDS:
            setattr(self, name, getattr(self, name) + getattr(other, name))
        for name in MAXIMIZED_FIELDS:
            setattr(self, name, max(getattr(self, name), getattr(other, name)))
        add_counts(self.gross_error_counts, other.gross_error_counts)
        self.golden_min = min(self.golden_min, other.golden_min)
        self.counts_above_edges = [
            left + right
            for left, right in zip(self.counts_above_edges, other.counts_above_edges, strict=True)
        ]
        self.worst = select_largest(self.worst + other.worst, WORST_ELEMENT_COUNT)
        self.top_golden = select_largest(self.top_golden + other.top_golden, TOP_ELEMENT_COUNT)
        self.top_candidate = select_largest(
            self.top_candidate + other.top_candidate, TOP_ELEMENT_COUNT
        )

    def compute_rel_l2(self) -> float:
        """Return the L2 norm of the error divided by that of the golden, where 0 / 0 is 0."""
        if not self.sum_gg:
            return float("inf") if self.sum_dd else 0.0
        return float(float(self.sum_dd / self.sum_gg) ** 0.5)

    def compute_cosine(self) -> float:
        """Return the cosine similarity of the golden and the candidate, from -1 to 1."""
        if not self.sum_dd:
            return 1.0
        if not (self.sum_gg and self.sum_cc):
            return 0.0
        norm_ratio = float(self.sum_cc / self.sum_gg) ** 0.5
        if 0.5 < norm_ratio < 2 and self.sum_dd.is_finite():
            # The law of cosines keeps the digits near 1 that the dot product rounds away.
            cosine = 1 - (self.compute_rel_l2() ** 2 - (1 - norm_ratio) ** 2) / (2 * norm_ratio)
        else:
            cosine = float(self.sum_gc / (self.sum_gg * self.sum_cc).sqrt())
        return max(-1.0, min(1.0, cosine))


def select_largest(peaks: list[Peak], count: int) -> list[Peak]:
    """Return the `count` largest `peaks` in descending order, lower indices first on ties."""
    return sorted(peaks, reverse=True)[:count]
