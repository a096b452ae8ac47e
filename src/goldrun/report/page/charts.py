"""The geometry of the page's charts, which the templates render as SVG."""

import math
from dataclasses import dataclass

from goldrun.analysis.localization.explanation import Explanation
from goldrun.comparison.verdict import HISTOGRAM_EDGES, Verdict
from goldrun.pipeline.results.stages import CaseResult
from goldrun.report.calls import compute_call_errors, format_divergence

WIDTH_PERCENT, HEIGHT, MAX_POINTS = 100, 130, 320
MIN_EXPONENT, MAX_EXPONENT = -8, 1


@dataclass(frozen=True)
class Bar:
    label: str
    count: int
    length: float  # 0 to 1 on a log scale, so that one element in a million is visible
    exceeds_tolerance: bool


@dataclass(frozen=True)
class LineChart:
    title: str
    caption: str
    points: str
    ticks: list[tuple[float, str]]
    marker: tuple[float, float, str] | None


def build_histogram_bars(verdict: Verdict) -> list[Bar]:
    """Return a log-scaled bar per bin of element errors, relative to the tolerance."""
    counts = verdict.details.histogram if verdict.details else []
    labels = ["0", *(f"≤{edge:g}×" for edge in HISTOGRAM_EDGES[1:]), "more"]
    first_failing_bin = HISTOGRAM_EDGES.index(1) + 1
    if (verdict.mismatches or 0) > sum(counts[first_failing_bin:]):
        first_failing_bin = 1  # the tolerance is 0, so the bins use a different unit
    max_length = math.log1p(max(counts, default=0)) or 1
    return [
        Bar(label, count, math.log1p(count) / max_length, index >= first_failing_bin)
        for index, (label, count) in enumerate(zip(labels, counts, strict=False))
    ]


def build_depth_chart(explanation: Explanation) -> LineChart | None:
    """Return a chart of the error in each intermediate tensor, or None if there are too few."""
    names = [name for name, _ in explanation.curve]
    errors = [error for _, error in explanation.curve]
    index = names.index(explanation.tensor) if explanation.tensor in names else None
    caption = f"relative L2 error of {len(errors):,} tensors, from input to output"
    return _build_chart("Error by depth", caption, errors, index, explanation.op or "")


def build_call_chart(result: CaseResult) -> LineChart | None:
    """Return a chart of the error in each call of a case, or None if it has only one call."""
    calls = compute_call_errors(result)
    index = next((index for index, (_, failed) in enumerate(calls) if failed), None)
    caption = f"the largest relative L2 error in each call. {format_divergence(result)}"
    errors = [error for error, _ in calls]
    return _build_chart("Error by call", caption, errors, index, f"call {(index or 0) + 1}")


def _build_chart(
    title: str, caption: str, errors: list[float], marker_index: int | None, marker_label: str
) -> LineChart | None:
    """Return a log-scale line chart of `errors`, or None if there are fewer than two."""
    if len(errors) < 2:
        return None
    step = math.ceil(len(errors) / MAX_POINTS)

    def compute_x(index: int) -> float:
        """Return the horizontal position of `index`, as a percentage of the width."""
        return round(index / (len(errors) - 1) * WIDTH_PERCENT, 2)

    points = " ".join(
        f"{compute_x(start)},{_compute_y(max(errors[start : start + step]))}"
        for start in range(0, len(errors), step)
    )
    marker = None
    if marker_index is not None:
        marker = compute_x(marker_index), _compute_y(errors[marker_index]), marker_label
    ticks = [(_compute_y(10.0**power), f"1e{power}" if power else "1") for power in (-6, -4, -2, 0)]
    return LineChart(title, caption, points, [(HEIGHT, "0"), *ticks], marker)


def _compute_y(error: float) -> float:
    """Return the SVG y coordinate of `error` on a logarithmic axis."""
    exponent = min(MAX_EXPONENT, max(MIN_EXPONENT, math.log10(error) if error else MIN_EXPONENT))
    return round(HEIGHT * (MAX_EXPONENT - exponent) / (MAX_EXPONENT - MIN_EXPONENT), 1)
