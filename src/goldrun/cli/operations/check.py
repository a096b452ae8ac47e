"""Execution of a check from Python, in a child process."""

import pickle
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from goldrun.base.encoding import configure_encoding
from goldrun.base.errors import EXIT_COULD_NOT_RUN, GoldrunError
from goldrun.config.request import Request

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class CheckResult:
    """Holds the result of a check. It is true if the check passed, and prints as its summary."""

    green: bool
    results: pd.DataFrame  # as results.csv
    summary: pd.DataFrame  # as summary.csv
    report: Path
    text: str

    def __bool__(self) -> bool:
        return self.green

    def __str__(self) -> str:
        return self.text


def run_check(
    directory: Path, configfile: Path | None, request: Request, flags: tuple[str, ...]
) -> CheckResult:
    """Run a check in a child process, since Snakemake takes over signal handling and logging."""
    if not directory.is_dir():
        raise GoldrunError(f"{directory} is not a directory")
    with tempfile.TemporaryDirectory(prefix="goldrun-") as temporary_directory:
        result_path = Path(temporary_directory, "result")
        process = subprocess.run(
            [sys.executable, "-P", "-m", __name__],
            input=pickle.dumps((result_path, configfile, request, flags)),
            cwd=directory,
            capture_output=True,
            check=False,
        )
        if not result_path.exists():
            raise GoldrunError(process.stderr.decode(errors="replace").strip())
        return CheckResult(*pickle.loads(result_path.read_bytes()))


def _write_check_result(
    result_path: Path, configfile: Path | None, request: Request, flags: tuple[str, ...]
) -> None:
    """Run a check in this process, and pickle the fields of its CheckResult to `result_path`."""
    from goldrun.cli.operations.launch import launch_workflow
    from goldrun.pipeline.results.collect import collect_results
    from goldrun.pipeline.results.directories import load_record
    from goldrun.pipeline.results.records import CheckPlan
    from goldrun.report.report_data import ReportData
    from goldrun.report.tables import RESULT_COLUMNS, SUMMARY_COLUMNS

    outcome = launch_workflow("check", configfile, request, flags, verbose=False)
    if outcome.directory is None or outcome.status == EXIT_COULD_NOT_RUN:
        sys.exit(outcome.text.removeprefix("goldrun: ") or "these flags run no check")
    plan = load_record(outcome.directory.plan, CheckPlan)
    report_data = ReportData(plan, collect_results(outcome.directory, plan))
    tables = report_data.results[RESULT_COLUMNS], report_data.summary[SUMMARY_COLUMNS]
    report_path = report_data.directory.page.absolute()
    result_path.write_bytes(pickle.dumps((outcome.status == 0, *tables, report_path, outcome.text)))


if __name__ == "__main__":
    configure_encoding()
    _write_check_result(*pickle.load(sys.stdin.buffer))
