"""The result types of a comparison. Does not import numpy."""

from typing import Literal

from msgspec import Struct

# The histogram's bins end at these multiples of its unit; the last bin is open.
HISTOGRAM_EDGES = (0.0, 0.001, 0.01, 0.1, 1.0, 10.0, 100.0, 1000.0)


class Element(Struct, frozen=True, gc=False):
    index: tuple[int, ...]
    golden: int | float | str
    candidate: int | float | str
    error: int | float


class Details(Struct, frozen=True, omit_defaults=True):
    """Holds the more expensive statistics. A run stores them for failed outputs."""

    largest_abs: Element | None = None
    largest_rel: Element | None = None  # among the golden's non-zero elements
    worst: list[Element] = []
    mape: float | None = None
    mpeir: float | None = None
    snr_db: float | None = None
    top1: float | None = None
    top5: float | None = None
    max_ulp: int | None = None
    max_abs_real: float | None = None  # of a quantized tensor, whose other errors are in steps
    histogram: list[int] = []
    histogram_unit: str = ""
    would_pass: dict[str, int | float] = {}  # the smallest tolerance that would pass
    cause: str = ""


class Diagnosis(Struct, frozen=True, omit_defaults=True):
    """Holds what `xfail` and the baseline need to decide whether they cover a failed output."""

    other_failures: dict[str, str]  # a message for each kind of failure besides `Verdict.fault`
    signature: str  # of the finite errors
    discrete_signature: str  # of the mismatches in NaN, infinity, labels and strings
    rounding_norm: float  # the L2 distance by which rounding may move `signature`
    golden_norm: float


class Verdict(Struct, frozen=True, omit_defaults=True, gc=False):
    """Holds the comparison of one output. A later step that revises it returns a copy."""

    output: str
    status: Literal["identical", "pass", "fail"]
    dtype: str = ""
    shape: tuple[int, ...] = ()
    elements: int = 0
    message: str = ""
    mismatches: int | None = None
    misplaced: int = 0  # of the mismatches, those where a NaN or an infinity disagrees
    max_abs: int | float | None = None
    mean_abs: float | None = None
    mse: float | None = None
    rel_l2: float | None = None
    cosine: float | None = None
    tolerance_used: float | None = None
    golden_nan: int = 0
    golden_inf: int = 0
    candidate_nan: int = 0
    candidate_inf: int = 0
    details: Details | None = None
    diagnosis: Diagnosis | None = None  # set by a check, if the output fails
    differs_in: Literal["", "outputs", "type", "shape"] = ""  # then it has no statistics
    near_zero: bool = False  # passes only as near-zero probabilities from a fast kernel
    # Set only if the model's rounding noise was simulated:
    noise: float | None = None  # the largest error that it explains, as a fraction of the signal
    noise_used: float | None = None  # the error divided by the error that noise explains
    ties: int = 0  # choices that differ from the golden's, and that noise can flip
    inconclusive: bool = False  # passes, but the noise is large enough to mask a defect
    unsteady: bool = False  # nondeterministic: repeated runs on the target disagree

    @property
    def fault(self) -> str:
        """Return the kind of failure as `xfail` names it, or "" if the output passes."""
        if self.status != "fail":
            return ""
        return self.differs_in or ("nan" if self.misplaced else "values")
