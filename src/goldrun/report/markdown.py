"""The text of `summary.md`, for a CI job's page or an email."""

import re
from typing import TYPE_CHECKING

from goldrun.base.text import format_count, format_list, format_single_line

if TYPE_CHECKING:
    from goldrun.report.archived_artifacts import ArchivedArtifacts
    from goldrun.report.causes import Cause
    from goldrun.report.check_notices import Notice
    from goldrun.report.latest_statuses import Transition
    from goldrun.report.report_data import ReportData

MAX_SECTION_ITEMS = 20
MAX_MODEL_NAMES = 40


def format_summary_markdown(
    report: ReportData, notices: list[Notice], artifacts: ArchivedArtifacts
) -> str:
    """Return the text of `summary.md`: totals, causes, status changes and notices."""
    totals, plan, causes = report.totals, report.plan, report.unexpected_causes
    lines = [
        f"# goldrun: {report.result_label}{', did not finish' if totals.unfinished_count else ''}",
        "",
        f"{totals.format_headline()}: {totals.format_status_counts()}. {totals.compared_count:,} "
        "of "
        f"{totals.planned_count:,} planned cases were compared, starting at {plan.started}. "
        f"{totals.describe_reuse()}.",
    ]
    items = [_format_cause(cause, artifacts) for cause in causes[:MAX_SECTION_ITEMS]]
    lines += _format_section(report.cause_count_text, items, len(causes))
    for title, changes in report.changes.list_groups():
        with_date = title == "still failing"
        items = [_format_change(change, with_date) for change in changes[:MAX_SECTION_ITEMS]]
        lines += _format_section(title.capitalize(), items, len(changes))
    items = [
        f"{_quote(cause.short_title)}: {cause.format_counts()}"
        for cause in report.causes
        if cause.expected
    ]
    lines += _format_section("Expected failures", items[:MAX_SECTION_ITEMS], len(items))
    for notice in notices:
        items = list(map(_quote, notice.items[:MAX_SECTION_ITEMS]))
        lines += _format_section(_quote_if_needed(notice.title), items, len(notice.items))
        if help_text := notice.format_help():
            lines += ["", help_text]
    page = report.directory.page
    if report.history.run_directory:
        page = report.history.run_directory / page.name
    return "\n".join([*lines, "", f"Report: {_quote(str(page.absolute()))}", ""])


def format_failure_markdown(message: str) -> str:
    """Return the summary of a check that could not run."""
    return f"# goldrun: COULD NOT RUN\n\n{_quote(message, 2000)}\n"


def _quote(text: str, width: int = 300) -> str:
    """Return `text` as a code span, which disables Markdown, HTML, links and mentions."""
    line = format_single_line(text, width)
    fence = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    return f"{fence} {line} {fence}" if "`" in line else f"`{line}`"


def _quote_if_needed(text: str) -> str:
    """Return `text` unchanged if it has only plain characters, or else quoted as code."""
    return text if re.fullmatch(r"[A-Za-z0-9 ,'-]*", text) else _quote(text)


def _format_cause(cause: Cause, artifacts: ArchivedArtifacts) -> str:
    """Return a nested Markdown list item with the scope, example and command of `cause`."""
    example, command = cause.example, artifacts.format_command(cause)
    row, reproducer = example.row, example.reproducer
    age = "**new**" if cause.new else f"since {cause.since}"
    message = f"{row.verdict.output}: {row.message}" if row.verdict else row.message
    lines = [
        f"**{cause.status}** {_quote(cause.short_title)}: {cause.format_counts()}, {age}",
        f"{format_list(map(_quote, cause.models), MAX_MODEL_NAMES)} on "
        f"{format_list(map(_quote, cause.targets))}",
        f"In {_quote(example.summary.pair.model)}: {_quote(message)}",
        _quote(example.explanation.summary, 600) if example.explanation else "",
        f"Reproduce it: {_quote(command, 4000)}" if command else "",
        _quote(reproducer.describe_privacy()) if reproducer and reproducer.private else "",
    ]
    return "\n  - ".join(filter(None, lines))


def _format_change(change: Transition, with_date: bool) -> str:
    """Return a line with the pair of `change` and what changed in its environment."""
    text = f"{_quote(change.now.model)} on {_quote(change.now.target)}"
    if with_date:
        text += f", since {change.now.failing_since}"
    for key, old, new in change.environment_changes:
        text += f"; {key}: {_quote(old)} to {_quote(new)}"
    return f"{text}; the model, runtime and settings are unchanged" if change.is_flaky else text


def _format_section(title: str, items: list[str], total_count: int) -> list[str]:
    """Return a heading and bullets that note any omitted items, or [] if there are none."""
    if total_count > len(items):
        items = [*items, f"and {format_count(total_count - len(items), 'other')}, in the report"]
    return ["", f"## {title}", "", *(f"- {item}" for item in items)] if items else []
