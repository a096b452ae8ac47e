"""The placeholder pages that replace the report while a check runs, or if it cannot start."""

import html
import os
import time
from contextlib import suppress

from goldrun.base.errors import GoldrunError
from goldrun.base.files import acquire_file_lock, write_atomically
from goldrun.base.host import generate_id, get_timestamp
from goldrun.config.loading import validate_directories
from goldrun.config.project import RunOptions
from goldrun.pipeline.results.directories import ResultsDirectory
from goldrun.pipeline.results.ownership import PathConflictError, require_replaceable_report

PAGE_TEMPLATE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="color-scheme" content="light dark">
<title>goldrun: {title}</title><link rel="icon" href="data:,">
<body style="font: 16px system-ui, sans-serif; margin: 3rem"><h1>{title}</h1>
<p style="white-space: pre-wrap">{text}</p></body></html>
"""


def publish_incomplete_page(results: ResultsDirectory) -> None:
    """Replace the report with an "Incomplete" page, so that a killed run leaves no stale report."""
    text = (
        f"A check started at {get_timestamp()} and has not finished. It is still running, or it "
        "was killed. "
        "Earlier reports are in the history directory."
    )
    _replace_report(results, "Incomplete", text)
    os.utime(results.page, (time.time() - 10,) * 2)  # older than the plan, so Snakemake rebuilds it


def publish_failure(options: RunOptions, results: ResultsDirectory | None, message: str) -> str:
    """Report that a check could not run: on the page, in the history and through `notify`.

    `results` is None if this process must not write there. Return the errors of `notify`, or "".
    """
    from goldrun.report.history import History
    from goldrun.report.markdown import format_failure_markdown
    from goldrun.report.notify import NotificationEvent, queue_alert, send_alerts
    from goldrun.report.runs import FORMAT_VERSION, Run

    summary, run_id = format_failure_markdown(message), generate_id()
    event, errors = NotificationEvent("could-not-run", failed=True, changed=True), []
    with suppress(GoldrunError):  # a `history` path that the config check rejects is not written to
        validate_directories(options)
        errors.append(queue_alert(options, event, run_id, summary))
    if results:
        with suppress(OSError, PathConflictError):
            page = _replace_report(results, "Could not run", f"At {get_timestamp()}: {message}")
            write_atomically(results.report / "summary.md", summary)
            run = Run(
                FORMAT_VERSION, run_id, get_timestamp(), passed=False, summary="could not run"
            )
            History(options, run.id).add_run(run, {"index.html": page, "summary.md": summary}, {})
    errors.append(send_alerts(options, event, summary, results.page if results else None))
    return "\n".join(filter(None, errors))


def publish_early_failure(options: RunOptions, message: str) -> str:
    """Report a failure from before the check locked `results`, writing there only if it is free."""
    results = ResultsDirectory(options.results)
    with suppress(OSError, GoldrunError):
        validate_directories(options)
        with acquire_file_lock(results.lock, wait=False):
            return publish_failure(options, results, message)
    return publish_failure(options, None, message)


def _replace_report(results: ResultsDirectory, title: str, text: str) -> str:
    """Delete the report's files, write a page with `title` and `text`, and return its HTML."""
    require_replaceable_report(results)
    for path in (results.pass_marker, *results.report_files):
        path.unlink(missing_ok=True)
    page = PAGE_TEMPLATE.format(title=title, text=html.escape(text))
    write_atomically(results.page, page)
    return page
