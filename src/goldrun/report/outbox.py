"""Alerts that the `notify` command has not accepted yet, stored beside the history's runs."""

import re
from contextlib import suppress
from pathlib import Path

from goldrun.base.files import write_atomically
from goldrun.base.host import ID_PATTERN
from goldrun.config.project import RunOptions
from goldrun.report.history import get_history_directory

FILE_NAME_PATTERN = re.compile(rf"\.undelivered-({ID_PATTERN})\.md")


class Outbox:
    """One file per alert, named after its run, so that concurrent runs need no lock."""

    def __init__(self, options: RunOptions) -> None:
        self._directory = get_history_directory(options)

    def read_alerts(self) -> dict[str, str]:
        """Return each alert's text by run id, the oldest first."""
        alerts = {}
        for path in sorted(self._directory.glob(".undelivered-*.md")):
            if match := FILE_NAME_PATTERN.fullmatch(path.name):
                with suppress(FileNotFoundError):  # a concurrent run has delivered it
                    alerts[match[1]] = path.read_text(encoding="utf-8", errors="replace")
        return alerts

    def add_alert(self, run_id: str, text: str) -> None:
        """Store `text`, unless a killed attempt at the same report has stored its own."""
        if not self._get_path(run_id).exists():
            write_atomically(self._get_path(run_id), text)

    def remove_alert(self, run_id: str) -> None:
        """Delete the undelivered alert of the run `run_id`, if it exists."""
        self._get_path(run_id).unlink(missing_ok=True)

    def _get_path(self, run_id: str) -> Path:
        """Return the path of the file for the undelivered alert of the run `run_id`."""
        return self._directory / f".undelivered-{run_id}.md"
