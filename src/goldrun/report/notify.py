"""The delivery of a run's summary to the user's `notify` command."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from goldrun.base.errors import describe_error
from goldrun.base.text import format_single_line
from goldrun.config.project import Notify, RunOptions
from goldrun.report.outbox import Outbox
from goldrun.runtimes.redaction import find_secrets, redact_text

TIMEOUT_SECONDS = 120
MAX_RESENT_ALERTS = 10  # per message, so that a backlog does not exceed the receiver's size limit
UNDELIVERED_SEPARATOR = "\n---\n\n**This alert of an earlier run was not delivered:**\n\n"


class NotificationEvent(NamedTuple):
    status: str  # GOLDRUN_STATUS, which covers the whole project
    failed: bool  # this run alone
    changed: bool  # since the previous run


def queue_alert(options: RunOptions, event: NotificationEvent, run_id: str, summary: str) -> str:
    """Store an alert that reports a change until `send_alerts` has delivered it.

    Call it before the history records the run, after which no run detects that change again.

    Returns:
        An error message, or an empty string.
    """
    if options.notify and event.changed and _should_notify(options.notify, event):
        try:
            Outbox(options).add_alert(run_id, summary)
        except OSError as error:
            return f"notify: cannot store the alert for a retry: {describe_error(error)}"
    return ""


def send_alerts(
    options: RunOptions, event: NotificationEvent, summary: str, page: Path | None
) -> str:
    """Send `summary` and the undelivered alerts, if `summary` is due or there are any.

    Returns:
        An error message, or an empty string. An error never changes the check's result.
    """
    if options.notify is None:
        return ""
    outbox, alerts, errors = Outbox(options), dict[str, str](), []
    try:
        alerts = outbox.read_alerts()
    except OSError as error:
        errors.append(f"notify: cannot read the undelivered alerts: {describe_error(error)}")
    if alerts or _should_notify(options.notify, event):
        undelivered = [text for text in dict.fromkeys(alerts.values()) if text != summary]
        undelivered = undelivered[:MAX_RESENT_ALERTS]
        message = UNDELIVERED_SEPARATOR.join([summary, *undelivered])
        if command_error := _run_command(options.notify, event, message, page):
            errors.append(command_error)
        else:
            for run_id, text in alerts.items():
                if text == summary or text in undelivered:
                    with suppress(OSError):  # then the next run sends a duplicate
                        outbox.remove_alert(run_id)
    return "\n".join(errors)


def _should_notify(config: Notify, event: NotificationEvent) -> bool:
    """Return whether `event` meets the `when` condition of `config`."""
    return {"always": True, "red": event.failed, "change": event.changed}[config.when]


def _run_command(config: Notify, event: NotificationEvent, message: str, page: Path | None) -> str:
    """Pipe `message` to the `notify` command. Return an error message, or "" on success."""
    variables = {
        "GOLDRUN_STATUS": event.status,
        "GOLDRUN_REPORT": str(page.absolute()) if page else "",
    }
    try:
        process = subprocess.run(
            config.command,
            input=message.encode(errors="replace"),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            env=os.environ | variables,
            timeout=TIMEOUT_SECONDS,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"notify: {error}"
    stderr = format_single_line(
        redact_text(process.stderr.decode(errors="replace"), find_secrets())
    )
    return f"notify: exit status {process.returncode}. {stderr}" if process.returncode else ""
