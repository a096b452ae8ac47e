"""The encoding of the two large tables as compressed columns, which the page's script decodes."""

import base64
import math
import zlib
from collections.abc import Callable
from typing import Any

import msgspec
import pandas as pd

from goldrun.base.text import escape_control_characters, format_single_line
from goldrun.report.report_data import ReportData
from goldrun.report.statuses import ACCEPTED_STATUSES, RANK, STATUSES

MAX_MESSAGE_CHARACTERS = 600_000  # in total; further messages are only in results.csv
MAX_TRENDS = 2_000
MAX_ROWS = 200_000
MEASURED_STATUSES = ("fail", *ACCEPTED_STATUSES)
ENCODED_INFINITY = -1  # JSON has no infinity, and no metric here is negative


class StringTable(dict[str, int]):
    """A mapping that assigns the next index to each new string."""

    def __missing__(self, text: str) -> int:
        self[text] = len(self)
        return self[text]


def encode_tables(report: ReportData) -> str:
    """Return the pair table and the result table as base64 of compressed JSON."""
    strings = StringTable({"": 0})
    pair_indices = {summary: index for index, summary in enumerate(report.pairs)}
    pair_order = [pair_indices[summary] for summary in report.pairs_by_severity]
    dates, trends = _build_trends(report)
    tables = {
        "pairs": _encode_pairs(report.summary.iloc[pair_order], trends, strings),
        "rows": _encode_rows(report, pair_order, strings),
        "statuses": STATUSES,
        "causes": [0, *(strings[cause.title] for cause in report.causes)],
        "strings": list(map(escape_control_characters, strings)),
        "dates": dates,
    }
    return base64.b64encode(zlib.compress(msgspec.json.encode(tables), 4)).decode()


def _build_trends(report: ReportData) -> tuple[list[str], list[list[Any]]]:
    """Return the recent runs' dates and each pair's points, for the `MAX_TRENDS` worst pairs."""
    keys = [summary.key for summary in report.pairs_by_severity]
    points: dict[tuple[str, str], list[Any]] = {key: [] for key in keys[:MAX_TRENDS]}
    runs = [*report.history.read_recent_entries(points), (report.run.started, report.run.pairs)]
    for run_index, (_, entries) in enumerate(runs if len(runs) > 1 else ()):
        for entry in entries:
            # A metric of the cases that ran would hide those that did not.
            ratio = entry.tolerance_used if entry.status in MEASURED_STATUSES else None
            if entry.status == "fail" and (ratio or 0) <= 1:
                ratio = None
            if entry.key in points:
                metrics = _encode_metric(ratio), _encode_metric(entry.run_seconds)
                points[entry.key].append((run_index, RANK.get(entry.status, 0), *metrics))
    return [date for date, _ in runs], [points.get(key, []) for key in keys]


def _encode_pairs(
    summary: pd.DataFrame, trends: list[list[Any]], strings: StringTable
) -> list[list[Any]]:
    """Return the columns of the pair table, with text as indices into `strings`."""
    runtimes = (summary["runtime"] + " " + summary["version"]).str.strip()
    environments = (runtimes + " on " + summary["host"]).where(summary["host"] != "", "")
    metrics = ("rel_l2", "tolerance_used", "prepare_seconds", "run_seconds")
    return [
        summary["status"].map(RANK).tolist(),
        *(_encode_column(summary[name], strings.__getitem__) for name in ("model", "target")),
        summary["cases"].tolist(),
        *(_encode_column(summary[name], _encode_metric) for name in metrics),
        trends,
        _encode_column(environments, strings.__getitem__),
        _encode_column((summary["node"] + " " + summary["op"]).str.strip(), strings.__getitem__),
        _encode_column(summary["offloaded"], _encode_metric),
    ]


def _encode_rows(
    report: ReportData, pair_order: list[int], strings: StringTable
) -> list[list[Any]]:
    """Return the columns of the `MAX_ROWS` worst results, sorted by `pair_order`."""
    positions, results = pd.Series(range(len(pair_order)), pair_order), report.results
    keys = pd.DataFrame({"rank": results["rank"], "position": results["pair"].map(positions)})
    keys = keys.sort_values(["rank", "position"], kind="stable")[:MAX_ROWS].sort_index()
    keys = keys.sort_values("position", kind="stable")
    rows = results.loc[keys.index]
    cause_numbers = {
        (cause.title, cause.expected): number for number, cause in enumerate(report.causes, 1)
    }
    causes = zip(rows["cause"].tolist(), (rows["rank"] == RANK["xfail"]).tolist(), strict=True)
    remaining_length = MAX_MESSAGE_CHARACTERS
    metrics = ("max_abs", "rel_l2", "tolerance_used")

    def encode_message(message: str) -> int:
        """Return the string index of `message`, or of a placeholder once over budget."""
        nonlocal remaining_length
        text = (
            format_single_line(message, 300)
            if remaining_length > 0 or not message
            else "see results.csv"
        )
        remaining_length -= len(text)
        return strings[text]

    def encode_type(text: str) -> int:
        """Return the string index of the dtype and shape `text`, in compact notation."""
        return strings[text.replace(", ", ",").replace("[", "(").replace("]", ")").strip()]

    return [
        rows["rank"].tolist(),
        keys["position"].tolist(),
        _encode_column(rows["case"], strings.__getitem__),
        _encode_column(rows["message"], encode_message),
        _encode_column(rows["output"], strings.__getitem__),
        _encode_column(rows["dtype"] + " " + rows["shape"], encode_type),
        rows["mismatches"].to_numpy(object, na_value=None).tolist(),
        *(_encode_column(rows[name], _encode_metric) for name in metrics),
        [cause_numbers.get(cause, 0) for cause in causes],
    ]


def _encode_column(column: pd.Series, encode: Callable[[Any], Any]) -> list[Any]:
    """Map `column` through `encode`, calling it once per distinct value in order of appearance."""
    indices, unique_values = column.factorize(use_na_sentinel=False)
    codes = list(map(encode, unique_values.tolist()))
    return [codes[index] for index in indices.tolist()]


def _encode_metric(value: float | None) -> float | None:
    """Round `value` to three significant digits, in a form that JSON can represent."""
    if value is None or math.isnan(value):
        return None
    return float(f"{value:.3g}") if math.isfinite(value) else ENCODED_INFINITY
