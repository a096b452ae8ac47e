"""The last step of a check: write the report, add it to the history, and send notifications."""

from collections.abc import Iterable

from goldrun.base.errors import describe_error
from goldrun.base.files import write_atomically
from goldrun.pipeline.results.collect import PairResults
from goldrun.pipeline.results.records import CheckPlan
from goldrun.report.archived_artifacts import ArchivedArtifacts
from goldrun.report.check_notices import list_notices
from goldrun.report.csv_files import write_csv
from goldrun.report.junit import write_junit
from goldrun.report.markdown import format_summary_markdown
from goldrun.report.notify import NotificationEvent, queue_alert, send_alerts
from goldrun.report.operators import OPERATOR_COLUMNS
from goldrun.report.page.render import render_page
from goldrun.report.report_data import ReportData
from goldrun.report.tables import RESULT_COLUMNS, SUMMARY_COLUMNS
from goldrun.report.terminal import format_terminal_summary


def publish_report(plan: CheckPlan, pair_results: Iterable[PairResults]) -> tuple[bool, str]:
    """Write, archive and send the report. Return whether the check passed, and its summary."""
    report = ReportData(plan, pair_results)
    directory, passed = report.directory.report, report.totals.passed
    row_order = report.order_rows_by_cause(report.results["pair"])
    write_csv(directory / "results.csv", report.results, RESULT_COLUMNS, row_order)
    row_order = report.order_rows_by_cause(report.summary.index.to_series())
    write_csv(directory / "summary.csv", report.summary, SUMMARY_COLUMNS, row_order)
    operators = report.operators.to_dataframe()
    write_csv(directory / "operators.csv", operators, OPERATOR_COLUMNS, operators.index)
    write_junit(directory / "junit.xml", report)
    artifacts, notices = ArchivedArtifacts(report), list_notices(report)
    markdown = format_summary_markdown(report, notices, artifacts)
    texts = {"summary.md": markdown, "index.html": render_page(report, notices, artifacts)}
    for name, text in texts.items():
        write_atomically(directory / name, text)
    status = "green" if passed and not report.unselected_failures else "red"
    event = NotificationEvent(status, failed=not passed, changed=report.has_status_changes)
    lines = [
        format_terminal_summary(report, notices),
        queue_alert(plan.options, event, plan.id, markdown),
    ]
    try:
        report.history.add_run(report.run, texts, artifacts.source_paths)
    except OSError as error:
        lines.append(f"This run is not in the history: {describe_error(error)}")
    lines.append(send_alerts(plan.options, event, markdown, report.directory.page))
    return passed, "\n".join(filter(None, lines))
