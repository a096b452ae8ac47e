"""The layout of the `results` directory, which may also contain the user's own files."""

import re
from pathlib import Path
from typing import Any, Literal

import msgspec

from goldrun.base.files import write_atomically
from goldrun.base.host import ID_PATTERN

REPORT_FILES = (
    "index.html",
    "results.csv",
    "summary.csv",
    "operators.csv",
    "junit.xml",
    "summary.md",
)

RunKind = Literal["check", "record"]


class ResultsDirectory:
    def __init__(self, root: Path | str) -> None:
        self.root = Path(root)
        self.lock = self.root / ".lock"
        self.report = self.root / "report"
        self.report_files = [self.report / name for name in REPORT_FILES]
        self.page = self.report_files[0]
        self.private = self.root / ".goldrun"
        self.hashes = self.private / "hashes.msgpack"
        self.noise = self.private / "noise"  # noise bounds, by model and input
        self.operators = self.private / "operators"  # by a model's content
        self.pass_marker = self.private / "green"  # the gate's output
        self._dumps = str(self.root / "dumps")

    def get_dump_path(self, target: str, model: str, case: str) -> str:
        """Return the path as a string, since a plan needs very many and Path is slow."""
        return f"{self._dumps}/{target}/{model}/{case}.h5"

    def get_explanation_directory(self, target: str, model: str) -> Path:
        """Return the directory for the explanation and reproducer of `model` on `target`."""
        return self.root / "explain" / target / model

    def get_run(self, kind: RunKind, run_id: str) -> RunDirectory:
        """Return the directory under `work` for the run of `kind` with the id `run_id`."""
        return RunDirectory(self.root / "work" / f"{kind}-{run_id}")

    def list_runs(self, kind: RunKind) -> list[RunDirectory]:
        """Return the runs of `kind`, oldest first."""
        paths = sorted((self.root / "work").glob(f"{kind}-*"))
        return [
            RunDirectory(path) for path in paths if re.fullmatch(f"{kind}-{ID_PATTERN}", path.name)
        ]

    def find_last_check(self) -> RunDirectory | None:
        """Return the directory of the newest check whose plan was written, or None."""
        return next((run for run in self.list_runs("check")[::-1] if run.plan.exists()), None)


class RunDirectory:
    """Holds the paths of one run's plan and job outputs. No two runs share a file."""

    def __init__(self, root: Path | str) -> None:
        self.root = Path(root)
        self.plan = self.root / "plan.msgpack"  # written last, to mark the other files complete
        self.finished_batches = self.root / "settled.msgpack"  # the results that need no job
        self.jobs = self.root / "jobs.msgpack"
        self.progress = self.root / "progress"  # a byte for each case that is done
        self.liveness_lock = self.root / "alive"  # locked while the run's local jobs may continue
        self.logs = self.root / "logs"
        self.timeouts = self.root / "time-outs"
        self.errors = self.root / "errors.txt"
        self.verdict = self.root / "verdict.txt"
        self.status = self.root / "status"
        self.noisy_models = self.root / "noise"
        self.scratch_store = self.root / "goldens"

    # A job is named TARGET/NUMBER. The Snakemake rules repeat these paths.

    def get_shard_path(self, job: str) -> Path:
        """Return the path of the file that specifies the tasks of `job`."""
        return self.root / "shards" / f"{job}.msgpack"

    def get_dump_list_path(self, job: str) -> Path:
        """Return the path of the run job's output, which lists the dumps that it wrote."""
        return self.root / "dump-lists" / f"{job}.json"

    def get_verdicts_path(self, job: str) -> Path:
        """Return the path of the file with the comparison results of `job`."""
        return self.root / "verdicts" / f"{job}.msgpack"

    def get_explain_marker_path(self, job: str) -> Path:
        """Return the path of the file that marks the explain job `job` as finished."""
        return self.root / "explained" / f"{job}.done"

    def get_golden_list_path(self, job: str) -> Path:
        """Return the path of the record job's output, which lists the recorded cases."""
        return self.root / "recorded" / f"{job}.json"

    def list_shard_names(self) -> list[str]:
        """Return the TARGET/NUMBER name of each job that has a shard file."""
        paths = sorted((self.root / "shards").glob("*/*.msgpack"))
        return [f"{path.parent.name}/{path.stem}" for path in paths]

    def write_outcome(self, verdict: str, status: int) -> None:
        """Write the run's summary text `verdict`, then its exit `status`, to their files."""
        write_atomically(self.verdict, verdict + "\n")
        write_atomically(self.status, str(status))


def save_record(path: Path, content: Any) -> None:
    """Write a file that only its owner can read, since plans and shards hold targets' secrets."""
    write_atomically(path, _get_codec(path).encode(content), mode=0o600)


def load_record[Content](path: Path, content_type: type[Content]) -> Content:
    """Decode `path` as `content_type`, in JSON or MessagePack according to its suffix."""
    content: Content = _get_codec(path).decode(path.read_bytes(), type=content_type)
    return content


def _get_codec(path: Path) -> Any:
    """Return JSON for human-readable lists, and else msgpack, which can encode infinity."""
    return msgspec.json if path.suffix == ".json" else msgspec.msgpack
