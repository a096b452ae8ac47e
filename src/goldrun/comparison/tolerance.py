"""Tolerances, their limits for each dtype, and per-output policies. Does not import numpy."""

import functools
import math
from dataclasses import dataclass, field, fields, replace
from decimal import ROUND_CEILING, Context
from fnmatch import fnmatchcase
from typing import Literal

from goldrun.base.errors import GoldrunError, suggest_name
from goldrun.tensors.calls import split_call_suffix
from goldrun.tensors.dtypes import DTYPES

# The precisions that a target may compute in, each with the type whose default it takes.
PRECISIONS = {"float32": "float32", "tf32": "float16", "float16": "float16", "bfloat16": "bfloat16"}
PRESETS = ("default", "exact", "i5diff", "nnfw", "onnx", *PRECISIONS)
ROW_CRITERIA = ("top1_agreement", "kl", "centered_rel_l2", "centered_cosine")
LOWER_BOUND_CRITERIA = (
    "cosine",
    "top1_agreement",
    "centered_cosine",
)  # the others are upper limits
FLOAT_CRITERIA = ("atol", "rtol", "rel_l2", "cosine", "top_k", "max_mismatch_share", *ROW_CRITERIA)
ONE_THRESHOLD = 0.001
# By mantissa bits: atol, rtol, relative L2.
FLOAT_DEFAULTS = {
    52: (1e-10, 1e-9, 1e-10),
    23: (1e-4, 1e-3, 1e-4),
    10: (1e-2, 1e-2, 3e-3),
    7: (8e-2, 8e-2, 2.4e-2),
}
# By mantissa bits: the absolute error of Sigmoid and similar kernels near zero.
ERROR_FLOORS = {52: 2.0**-51, 23: 2.0**-22, 10: 2.0**-14, 7: 2.0**-14}
GROSS_RTOL_FACTOR, MAX_GROSS_RTOL = 50, 0.5  # these define `Limits.gross_rtol`


@dataclass(frozen=True)
class Tolerance:
    """Holds a preset, or criteria that must all be met. A float criterion replaces the default."""

    preset: str = "default"
    atol: float | None = None
    rtol: float | None = None
    rel_l2: float | None = None
    cosine: float | None = None
    top_k: int | None = None
    max_mismatch_share: float | None = None
    steps: int | None = None
    top1_agreement: float | None = None
    kl: float | None = None
    centered_rel_l2: float | None = None
    centered_cosine: float | None = None

    def __post_init__(self) -> None:
        if self.preset not in PRESETS:
            raise ValueError(
                f"'{self.preset}' is not a preset. {suggest_name(self.preset, PRESETS)}"
            )
        for name, value in self.criteria().items():
            if not (math.isfinite(value) and value >= 0):
                raise ValueError(f"{name} must be a finite number, 0 or more, not {value}")
            if name in LOWER_BOUND_CRITERIA and not 0 < value <= 1:
                raise ValueError(f"{name} is a minimum similarity: above 0, and at most 1")
        if self.max_mismatch_share is not None and self.max_mismatch_share >= 1:
            raise ValueError("max_mismatch_share is a fraction below 1: write 0.01 for 1%")
        if self.top_k == 0:
            raise ValueError("top_k must be 1 or more")
        float_criteria = set(self.criteria()) & set(FLOAT_CRITERIA)
        if (
            self.preset != "default"
            and float_criteria
            and (self.preset, float_criteria) != ("i5diff", {"atol"})
        ):
            raise ValueError(
                f"give either the preset '{self.preset}' or {', '.join(sorted(float_criteria))}"
            )

    def allows_noise(self, dtype: str) -> bool:
        """Return whether `dtype` uses a default tolerance, which rounding noise may widen."""
        if self.preset not in ("default", *PRECISIONS):
            return False
        explicit_criteria = set(self.criteria())
        return not (
            explicit_criteria - {"steps"}
            if "float" in dtype or "complex" in dtype
            else explicit_criteria
        )

    def criteria(self) -> dict[str, float]:
        """Return the explicitly set criteria by name, excluding the preset."""
        values = {item.name: getattr(self, item.name) for item in fields(self)[1:]}
        return {name: value for name, value in values.items() if value is not None}

    def __str__(self) -> str:
        parts = [f"{name}: {value:g}" for name, value in self.criteria().items()]
        if parts and self.preset != "default":
            parts.insert(0, f"preset: {self.preset}")
        return f"{{{', '.join(parts)}}}" if parts else self.preset


@dataclass(frozen=True)
class Limits:
    """Holds a tolerance as resolved for one dtype."""

    # How single elements are compared. Under "none" and "exact", atol and rtol are only the
    # unit in which errors are ranked and plotted.
    rule: Literal["linear", "i5diff", "nnfw", "exact", "steps", "none"]
    atol: float = 0.0
    rtol: float = 0.0
    steps: int = 0
    rel_l2: float | None = None
    cosine: float | None = None
    top_k: int | None = None
    max_mismatch_share: float = 0.0
    row_criteria: tuple[tuple[str, float], ...] = ()  # of ROW_CRITERIA
    # Set only for a default tolerance, whose atol is scaled to each tensor's typical magnitude.
    gross_rtol: float = 0.0  # the relative error that counts as gross, even for a small value
    floor: float = 0.0  # an absolute error that is always accepted in a single element
    smallest_normal: float = 0.0  # below this, a processor may flush to zero


@functools.lru_cache(maxsize=1024)
def resolve_limits(tolerance: Tolerance, dtype: str, quantized: bool) -> Limits:
    """Return the comparison rule and numeric limits that `tolerance` means for `dtype`."""
    kind, bits, _, mantissa, _ = DTYPES[dtype]
    row_criteria = tuple(item for item in tolerance.criteria().items() if item[0] in ROW_CRITERIA)
    if kind not in ("float", "complex"):
        # A wide integer without a scale is an id or a count, so it must match exactly.
        has_steps = kind == "int" and (quantized or bits <= 16)
        if has_steps and row_criteria:
            steps = 2**bits - 1 if tolerance.steps is None else tolerance.steps
            return Limits("steps", steps=steps, row_criteria=row_criteria)
        return Limits("steps", steps=(tolerance.steps or 0) if has_steps else 0)
    if tolerance.preset in PRECISIONS:
        mantissa = min(mantissa, DTYPES[PRECISIONS[tolerance.preset]].mantissa_bits)
    spacing = 2.0 ** -max(mantissa, 2)
    atol, rtol, rel_l2 = FLOAT_DEFAULTS.get(mantissa, (spacing / 64, spacing, spacing / 4))
    if tolerance.preset == "i5diff":
        threshold = ONE_THRESHOLD if tolerance.atol is None else tolerance.atol
        return Limits("i5diff", threshold) if threshold else Limits("exact", atol, rtol)
    if tolerance.preset == "nnfw":
        return Limits("nnfw", ONE_THRESHOLD, 2.0**-23)
    if tolerance.preset == "onnx":
        return Limits("linear", 1e-7, 1e-3)
    if tolerance.preset == "exact":
        return Limits("exact", atol, rtol)
    if not set(tolerance.criteria()) & set(FLOAT_CRITERIA):
        gross_rtol = min(GROSS_RTOL_FACTOR * rtol, MAX_GROSS_RTOL)
        floor = ERROR_FLOORS.get(mantissa, atol)
        smallest_normal = 2.0**-1022 if mantissa > 23 else 2.0**-126
        return Limits(
            "linear",
            atol,
            rtol,
            rel_l2=rel_l2,
            gross_rtol=gross_rtol,
            floor=floor,
            smallest_normal=smallest_normal,
        )
    rule: Literal["linear", "exact", "none"] = "none"
    if tolerance.atol or tolerance.rtol:
        rule, atol, rtol = "linear", tolerance.atol or 0.0, tolerance.rtol or 0.0
    elif tolerance.atol is not None or tolerance.rtol is not None:
        rule = "exact"
    elif tolerance.max_mismatch_share is not None:
        rule = "linear"
    mismatch_fraction = tolerance.max_mismatch_share or 0.0
    tensor_criteria = tolerance.rel_l2, tolerance.cosine, tolerance.top_k
    return Limits(rule, atol, rtol, 0, *tensor_criteria, mismatch_fraction, row_criteria)


@dataclass(frozen=True)
class OutputRule:
    tolerance: Tolerance | None = None
    ignore: bool = False
    allow_nan: bool = False  # allows recording a golden that is entirely NaN
    allow_empty: bool = False  # allows recording an output that is empty for every seed


@dataclass(frozen=True)
class Policy:
    """Holds a tolerance, and rules for individual outputs by name or glob."""

    tolerance: Tolerance = Tolerance()
    outputs: dict[str, OutputRule] = field(default_factory=dict)
    on_target: dict[str, Tolerance] = field(default_factory=dict)  # by output; takes precedence
    unordered: tuple[str, ...] = ()

    def get_rule(self, name: str) -> OutputRule:
        """Return the rule for output `name`, by exact name or longest glob, or NO_RULE."""
        return _find_entry(name, self.outputs) or NO_RULE

    def get_tolerance(self, name: str) -> Tolerance:
        """Return the tolerance of output `name`: the target's, its rule's or the policy's."""
        return _find_entry(name, self.on_target) or self.get_rule(name).tolerance or self.tolerance

    def with_precision(self, precision: str) -> Policy:
        """Return a policy that defaults to the preset `precision`, unless a tolerance is set."""
        tolerance = self.tolerance
        if not precision or tolerance.preset != "default" or not tolerance.allows_noise("float32"):
            return self
        return replace(self, tolerance=replace(tolerance, preset=precision))

    def with_default_tolerance(self) -> Policy:
        """Return a policy that ignores the same outputs, and has none of the user's tolerances."""
        ignored = {name: rule for name, rule in self.outputs.items() if rule.ignore}
        return Policy(Tolerance(), ignored, unordered=self.unordered)

    def requires_nonempty(self, name: str) -> bool:
        """Return whether output `name` is neither ignored nor allowed to be always empty."""
        rule = self.get_rule(name)
        return not (rule.allow_empty or rule.ignore)

    def validate_patterns(self, names: list[str]) -> None:
        """Raise GoldrunError if a pattern matches none of `names`, or all are ignored."""
        keys = dict.fromkeys([*self.outputs, *self.on_target], "outputs")
        for pattern, key in (keys | dict.fromkeys(self.unordered, "unordered")).items():
            if not any(matches_pattern(name, pattern) for name in names):
                raise GoldrunError(
                    f"{key}: '{pattern}' matches no output. {suggest_name(pattern, names)}"
                )
        if self.outputs and all(self.get_rule(name).ignore for name in names):
            raise GoldrunError("outputs: every output is ignored, so nothing would be compared")


NO_RULE = OutputRule()


def round_up(value: float) -> float:
    """Round `value` up to two significant digits, with a margin for summation error."""
    return float(Context(2, ROUND_CEILING).create_decimal(value * (1 + 1e-4)))


def matches_pattern(name: str, pattern: str) -> bool:
    """Return whether `name`, without its call suffix, equals or matches glob `pattern`."""
    name = split_call_suffix(name)[0]
    return name == pattern or fnmatchcase(name, pattern)


def _find_entry[Entry](name: str, entries: dict[str, Entry]) -> Entry | None:
    """Return the entry for the exact `name`, or else for the longest glob that matches it."""
    name = split_call_suffix(name)[0] if entries else name
    if name in entries:
        return entries[name]
    matching = [pattern for pattern in entries if fnmatchcase(name, pattern)]
    return entries[max(sorted(matching), key=len)] if matching else None
