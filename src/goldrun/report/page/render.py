"""The rendering of the page from its Jinja templates."""

from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemBytecodeCache, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from goldrun import __version__
from goldrun.base.text import (
    escape_control_characters,
    format_count,
    format_list,
    format_number,
    format_shape,
    format_single_line,
)
from goldrun.comparison.formatting import (
    format_criteria,
    format_element_values,
    format_statistics,
    format_tolerance_used,
)
from goldrun.report.archived_artifacts import ArchivedArtifacts
from goldrun.report.check_notices import Notice
from goldrun.report.commands import APPROVE_WARNING
from goldrun.report.page import charts
from goldrun.report.page.cards import build_sections
from goldrun.report.page.table_encoding import MAX_ROWS, encode_tables
from goldrun.report.report_data import ReportData
from goldrun.report.statuses import STATUSES
from goldrun.report.summaries import PairSummary

PACKAGE_DIRECTORY = Path(__file__).parent
STYLES = ("page", "charts")
SCRIPTS = ("utilities", "images", "navigation", "trends", "table", "results", "main")
MAX_GRID_MODELS = 200
STATUS_ICONS = {
    "error": "!", "fail": "✕", "stale": "↻", "missing": "?", "xfail": "~", "pass": "✓",
    "identical": "=",
}  # fmt: skip
TEMPLATE_GLOBALS: dict[str, Any] = {
    "charts": charts,
    "icons": STATUS_ICONS,
    "format_count": format_count,
    "format_list": format_list,
    "format_number": format_number,
    "format_shape": format_shape,
    "format_statistics": format_statistics,
    "format_tolerance": format_criteria,
    "format_tolerance_ratio": format_tolerance_used,
    "format_values": format_element_values,
    "shorten_line": format_single_line,
}


def render_page(report: ReportData, notices: list[Notice], artifacts: ArchivedArtifacts) -> str:
    """Return the report's HTML, with its styles, scripts and table data inlined."""
    cache_directory = report.directory.private / "templates"
    cache_directory.mkdir(parents=True, exist_ok=True)
    environment = Environment(
        loader=FileSystemLoader(PACKAGE_DIRECTORY / "templates"),
        bytecode_cache=FileSystemBytecodeCache(str(cache_directory)),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_escape_control_characters,
    )
    environment.globals.update(TEMPLATE_GLOBALS)
    environment.filters["commas"] = "{:,}".format
    environment.filters["date"] = lambda timestamp: f"{timestamp[:10]} {timestamp[11:16]} UTC"
    sections, grid = build_sections(report), _build_grid(report)
    cards = [card for section in sections for card in section.cards]
    return environment.get_template("page.html").render(
        report=report,
        totals=report.totals,
        plan=report.plan,
        statuses=STATUSES,
        grid=list(grid.items())[:MAX_GRID_MODELS],
        model_count=len(grid),
        causes_heading=report.cause_count_text or "Expected failures",
        previous_run=report.changes.previous_run,
        change_groups=report.changes.list_groups(),
        sections=sections,
        card_numbers={card.affected.summary: card.number for card in reversed(cards)},
        artifacts=artifacts,
        approve_warning=APPROVE_WARNING,
        notices=notices,
        omitted_row_count=max(0, len(report.results) - MAX_ROWS),
        tables=Markup(encode_tables(report)),
        style=_concatenate_assets("styles/{}.css", STYLES),
        script=_concatenate_assets("scripts/{}.js", SCRIPTS),
        version=__version__,
    )


def _build_grid(report: ReportData) -> dict[str, dict[str, PairSummary]]:
    """Return the summaries by model and target, with the failing models first.

    The order is round-robin over causes, so that a cause in every model does not hide the others.
    """
    rounds = zip_longest(*(cause.pairs for cause in report.unexpected_causes))
    failing = (affected.summary for affected in chain.from_iterable(rounds) if affected)
    grid: dict[str, dict[str, PairSummary]] = {}
    for summary in chain(failing, report.pairs_by_severity):
        grid.setdefault(summary.pair.model, {})[summary.pair.target] = summary
    return grid


def _concatenate_assets(path_pattern: str, names: tuple[str, ...]) -> Markup:
    """Return the joined text of the package files `names`, marked as safe HTML."""
    paths = (PACKAGE_DIRECTORY / path_pattern.format(name) for name in names)
    return Markup("\n".join(path.read_text(encoding="utf-8") for path in paths))


def _escape_control_characters(value: Any) -> Any:
    """Escape control characters in a plain `str`; return Markup and other values as is."""
    return escape_control_characters(value) if type(value) is str else value
