"""The summary that a check prints to the terminal."""

from collections.abc import Iterator

from goldrun.base.text import (
    escape_control_characters,
    format_count,
    format_list,
    format_single_line,
)
from goldrun.report.calls import format_divergence
from goldrun.report.causes import Cause
from goldrun.report.check_notices import Notice
from goldrun.report.commands import APPROVE_WARNING, suggest_commands
from goldrun.report.report_data import ReportData

MAX_CAUSES = 6


def format_terminal_summary(report: ReportData, notices: list[Notice]) -> str:
    """Return the text that ends a check: totals, causes, notices and next commands."""
    totals, causes = report.totals, report.unexpected_causes
    lines = [f"{report.result_label}  {totals.format_headline()}: {totals.format_status_counts()}"]
    if causes:
        lines.append(f"{report.cause_count_text}:")
    for cause in causes[:MAX_CAUSES]:
        lines += _format_cause(cause)
    if len(causes) > MAX_CAUSES:
        lines.append(f"  and {len(causes) - MAX_CAUSES:,} more in the report")
    if counts := [f"{len(group):,} {title}" for title, group in report.changes.list_groups()]:
        lines.append(f"Since the last run: {', '.join(counts)}")
    lines += [
        *(notice.format_line() for notice in notices),
        totals.describe_reuse(),
        f"Report: {report.directory.page}",
        *_format_next_commands(report),
    ]
    return escape_control_characters("\n".join(lines))


def _format_cause(cause: Cause) -> list[str]:
    """Return the title line of `cause`, and indented lines with its scope and example."""
    row, explanation = cause.example.row, cause.example.explanation
    output = row.verdict.output if row.verdict else ""
    location = filter(None, [cause.example.summary.pair.model, row.result.case.name, output])
    details = [
        f"{format_list(cause.models)} on {format_list(cause.targets)}, "
        f"{format_count(cause.case_count, 'case')}",
        f"{' '.join(location)}: {row.message}",
        format_divergence(row.result),
        explanation.summary if explanation else "",
    ]
    title = f"  {cause.status:<7} {'NEW: ' if cause.new else ''}{cause.short_title}"
    return [title, *(f"          {format_single_line(line, 400)}" for line in details if line)]


def _format_next_commands(report: ReportData) -> Iterator[str]:
    """Yield the commands to run next for the first unexpected cause."""
    if not report.unexpected_causes:
        return
    example = report.unexpected_causes[0].example
    if commands := suggest_commands(report.plan.options, example.summary.pair, example.row):
        purpose, command = next(iter(commands.items()))
        comment = "  # to reproduce the failure" if purpose == "replay" else ""
        yield f"Next: {command}{comment}"
    if approve_command := commands.get("approve"):
        yield f"      {approve_command}  # if the new outputs are correct; {APPROVE_WARNING}"
