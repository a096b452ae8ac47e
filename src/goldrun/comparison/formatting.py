"""Text formatting of verdicts, shared by the terminal output and failed assertions."""

from goldrun.base.text import format_number, format_shape, format_single_line, format_table
from goldrun.comparison.verdict import Details, Element, Verdict

HEADER = ("output", "status", "dtype", "shape", "mismatches", "max abs", "rel L2", "tolerance used")


def format_verdicts(verdicts: list[Verdict], statistics: bool = False) -> str:
    """Return a table and a section for each failure. `statistics` adds sections for passes."""
    rows = [
        (
            verdict.output,
            verdict.status,
            verdict.dtype,
            format_shape(verdict.shape) if verdict.dtype else "",
            *map(format_number, (verdict.mismatches, verdict.max_abs, verdict.rel_l2)),
            format_tolerance_used(verdict.tolerance_used),
        )
        for verdict in verdicts
    ]
    sections = [format_table([HEADER, *rows], indent="")]
    for verdict in verdicts:
        if verdict.status == "fail" or (statistics and verdict.details):
            sections.append(_format_section(verdict))
        elif verdict.message:
            sections.append(format_single_line(f"{verdict.output}: {verdict.message}", 1000))
    return "\n\n".join(sections)


def format_tolerance_used(ratio: float | None) -> str:
    """Format `ratio` as a percentage up to 1, a multiple above 1, or a dash if undefined."""
    if ratio is None or ratio == float("inf"):
        return "-"
    if 0 < ratio < 0.01:
        return "<1%"
    return f"{ratio:.0%}" if ratio <= 1 else f"{ratio:.3g}x"


def format_criteria(criteria: dict[str, int | float]) -> str:
    """Format `criteria` as a YAML flow mapping, such as `{atol: 0.01, rtol: 0.001}`."""
    return "{" + ", ".join(f"{name}: {value:.12g}" for name, value in criteria.items()) + "}"


def format_statistics(verdict: Verdict) -> list[tuple[str, str]]:
    """Return the label and the text of each statistic that `verdict` has."""
    details = verdict.details or Details()
    fraction = (verdict.mismatches or 0) / (verdict.elements or 1)
    nonfinite_counts = (
        verdict.golden_nan,
        verdict.golden_inf,
        verdict.candidate_nan,
        verdict.candidate_inf,
    )
    statistics = {
        "mismatches": verdict.mismatches is not None
        and f"{verdict.mismatches:,} of {verdict.elements:,} ({fraction * 100:.3g}%)",
        "largest absolute error": details.largest_abs and _format_element(details.largest_abs),
        "in real units": details.max_abs_real is not None and format_number(details.max_abs_real),
        "largest relative error": details.largest_rel and _format_element(details.largest_rel),
        "MAE": _format_statistic(verdict.mean_abs),
        "MSE": _format_statistic(verdict.mse),
        "MAPE": _format_statistic(details.mape, "%"),
        "MPEIR": _format_statistic(details.mpeir),
        "relative L2": _format_statistic(verdict.rel_l2),
        "cosine": verdict.cosine is not None and f"{verdict.cosine:.9g}",
        "SNR": _format_statistic(details.snr_db, " dB"),
        "top-1 agreement": details.top1 is not None and f"{details.top1:.0%}",
        "top-5 agreement": details.top5 is not None and f"{details.top5:.0%}",
        "largest ULP distance": details.max_ulp is not None and f"{details.max_ulp:,}",
        "NaN, Inf": any(nonfinite_counts)
        and "golden {:,}, {:,}; candidate {:,}, {:,}".format(*nonfinite_counts),
    }
    return [(name, text) for name, text in statistics.items() if isinstance(text, str) and text]


def format_element_values(element: Element) -> tuple[str, str]:
    """Return the golden and candidate values, with enough digits to distinguish them."""
    for digits in (7, 9, 17):
        golden, candidate = (
            f"{value:.{digits}g}" if isinstance(value, float) else str(value)
            for value in (element.golden, element.candidate)
        )
        if golden != candidate:
            break
    return golden, candidate


def _format_statistic(value: float | None, unit: str = "") -> str:
    """Format `value` followed by `unit`, or return an empty string for None."""
    return "" if value is None else format_number(value) + unit


def _format_element(element: Element) -> str:
    """Format the error, index, golden value and candidate value of `element` on one line."""
    golden, candidate = format_element_values(element)
    index = list(element.index)
    return f"{format_number(element.error)} at {index}: golden {golden}, candidate {candidate}"


def _format_section(verdict: Verdict) -> str:
    """Format one output's message and statistics, with the worst elements if it failed."""
    lines = [format_single_line(f"{verdict.output}: {verdict.message or 'within tolerance'}", 1000)]
    details = verdict.details or Details()
    rows = [("likely cause", details.cause)] if details.cause else []
    rows += format_statistics(verdict)
    if verdict.status == "fail":
        if details.would_pass:
            rows.append(("would pass with", format_criteria(details.would_pass)))
        rows += [
            ("" if rank else "worst elements", _format_element(element))
            for rank, element in enumerate(details.worst[:5])
        ]
    return "\n".join([*lines, format_table(rows)] if rows else lines)
