"""The files that a report links to, and that the history archives with it."""

from pathlib import Path

from goldrun.pipeline.explain.files import list_reproducer_files
from goldrun.report.causes import Cause
from goldrun.report.commands import format_reproduce_command
from goldrun.report.report_data import ReportData

MAX_BYTES = 8 << 20  # per run, excluding summary.csv


class ArchivedArtifacts:
    """The CSV files and reproducers that fit in `MAX_BYTES`. The CSV files must exist already."""

    def __init__(self, report: ReportData) -> None:
        self.source_paths: dict[str, Path] = {}  # by name in the run's history directory
        self.reproducer_directories: dict[Cause, Path] = {}  # in the history
        self._report, self._remaining_bytes = report, MAX_BYTES
        run_directory = report.history.run_directory
        if run_directory is None:
            return
        self.source_paths["summary.csv"] = report.directory.report / "summary.csv"
        for number, cause in enumerate(report.causes, 1):
            reproducer, name = cause.example.reproducer, f"reproducer-{number}"
            if reproducer and not reproducer.private:
                paths = list_reproducer_files(self.get_reproducer_directory(cause))
                if paths and self._add_files({f"{name}/{path.name}": path for path in paths}):
                    self.reproducer_directories[cause] = run_directory / name
        self._add_files({"results.csv": report.directory.report / "results.csv"})

    def get_reproducer_directory(self, cause: Cause) -> Path:
        """Return the reproducer's directory in the history if it is archived, else in `results`."""
        archived_directory = self.reproducer_directories.get(cause)
        return archived_directory or self._report.directory.get_explanation_directory(
            *cause.example.summary.key
        )

    def format_command(self, cause: Cause) -> str:
        """Return the command that runs the reproducer of `cause`, or "" if it has none."""
        example, options = cause.example, self._report.plan.options
        if not (example.explanation and example.reproducer):
            return ""
        pair, case = example.summary.pair, example.explanation.case
        directory = self.get_reproducer_directory(cause)
        return format_reproduce_command(options, pair, case, example.reproducer, directory)

    def _add_files(self, paths: dict[str, Path]) -> bool:
        """Add all of `paths` if they fit in the remaining bytes, and return whether they did."""
        byte_count = sum(path.stat().st_size for path in paths.values())
        if byte_count > self._remaining_bytes:
            return False
        self._remaining_bytes -= byte_count
        self.source_paths |= paths
        return True
