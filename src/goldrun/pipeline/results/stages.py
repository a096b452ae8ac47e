"""The stages of a case, and what a job takes and returns. All are immutable, and none needs numpy.

    PlannedCase --run job--> ExecutedCase --compare job--> EvaluatedCase

A step that cannot advance a case returns a `BlockedCase` instead.
"""

from typing import ClassVar, Literal

from msgspec import Struct
from msgspec.structs import replace

from goldrun.base.host import CpuInfo
from goldrun.comparison.tolerance import Policy
from goldrun.comparison.verdict import Verdict
from goldrun.config.project import RunOptions
from goldrun.runtimes.builds import Build, Fingerprint
from goldrun.runtimes.catalog import RuntimeConfig
from goldrun.runtimes.offload import Offload
from goldrun.runtimes.runnable import Runnable

CaseErrorKind = Literal[
    "missing",  # no golden yet
    "vanished",  # a golden whose model or case file no longer exists
    "stale",  # the golden was recorded under other input settings
    "golden",  # the golden is missing, damaged or empty
    "setup",  # a file or a build cannot be read, or changed during the run
    "run",  # the target could not load or run the model
    "abandoned",  # not run, since the target had stopped responding
    "unfinished",  # the job never ended
]
Severity = tuple[bool, float, float]


class Case(Struct, frozen=True, array_like=True, gc=False):
    name: str
    input: str = ""  # the hashes of its golden's files; empty if it has none
    expected: str = ""
    intermediates: str = ""
    stat_key: str = ""  # changes with those files; empty if their mtime is too recent
    size: int = 0  # bytes of the larger one


class Dump(Struct, frozen=True, gc=False, omit_defaults=True):
    sha256: str
    seconds: float
    kept: bool = True
    stat_key: int | None = 0  # of its file, which something else may write to
    retries: int = 0
    device: str = ""  # of the target's pool
    repeats: int = 0  # additional runs to detect a race
    nondeterministic_outputs: tuple[str, ...] = ()  # the outputs that differed between them


class CaseError(Struct, frozen=True, gc=False):
    """Describes why a case has no verdicts."""

    kind: CaseErrorKind
    message: str
    retries: int = 0
    at_load: bool = False  # the error occurred while loading the model


class _Stage(Struct, frozen=True, array_like=True, gc=False, tag=True):
    case: Case

    def get_dump(self) -> Dump | None:
        """Return the case's dump, or None if it has not been executed."""
        return getattr(self, "dump", None)

    def with_error(self, kind: CaseErrorKind, message: str) -> BlockedCase:
        """Return this case as blocked by an error of `kind`, with its dump if it has one."""
        return BlockedCase(self.case, CaseError(kind, message), self.get_dump())


class PlannedCase(_Stage, frozen=True):
    """Represents a case whose golden is ready to be run."""


class ExecutedCase(_Stage, frozen=True):
    """Represents a case whose outputs have been dumped, but not compared."""

    dump: Dump


class EvaluatedCase(_Stage, frozen=True):
    """Represents a case whose dump has been compared with its golden."""

    dump: Dump
    verdicts: tuple[Verdict, ...]  # one for each output
    error: ClassVar[None] = None

    @property
    def failed(self) -> bool:
        """Return whether any output failed its comparison with the golden."""
        return any(verdict.status == "fail" for verdict in self.verdicts)

    @property
    def retries(self) -> int:
        """Return how many times the case was retried before it produced its dump."""
        return self.dump.retries

    def get_severity(self) -> Severity:
        """Return the severity of the worst output."""
        return max(map(get_verdict_severity, self.verdicts))


class BlockedCase(_Stage, frozen=True):
    """Represents a case that cannot be evaluated."""

    error: CaseError
    dump: Dump | None = None  # kept so that the file can be deleted once it is outdated
    verdicts: ClassVar[tuple[Verdict, ...]] = ()
    failed: ClassVar[bool] = False

    @property
    def retries(self) -> int:
        """Return the retry count of the dump, or of the error if there is no dump."""
        return (self.dump or self.error).retries


type CaseStage = PlannedCase | ExecutedCase | EvaluatedCase | BlockedCase
type CaseResult = EvaluatedCase | BlockedCase  # the final stages, which have the same attributes


def get_verdict_severity(verdict: Verdict) -> Severity:
    """Return a sort key that puts the worst last. An unmeasurable output is the worst."""
    usage, error = verdict.tolerance_used, verdict.rel_l2
    return verdict.status == "fail", float("inf") if usage is None else usage, error or 0.0


class RunInfo(Struct, frozen=True):
    """Describes the host and the runtime on which a batch ran."""

    runtime_metadata: dict[str, str]
    host: str
    cpu: CpuInfo
    timestamp: str
    prepare_seconds: float
    offload: Offload | None = None  # None if there is no accelerator, or none is reported
    operators: tuple[tuple[str, str], ...] = ()  # of the file that ran, each with its dtype
    run_name: str = ""  # of the directory of the run that executed them
    build: str | None = None  # on a cluster, the key of the build that the node had
    dependencies: str = ""  # the id of a snapshot of the files that the worker loaded


class Batch(Struct, frozen=True):
    """Holds results of one target and model that were produced together."""

    target: str
    model: str
    run_key: str  # of all that a dump depends on besides its input; empty: never to be reused
    compare_key: str
    results: list[CaseStage]
    info: RunInfo | None = None

    def drop_verdicts(self) -> Batch:
        """Return this batch with each evaluated case set back to an executed one."""
        results = [
            ExecutedCase(stage.case, stage.dump) if isinstance(stage, EvaluatedCase) else stage
            for stage in self.results
        ]
        return replace(self, results=results)


class Task(Struct, frozen=True):
    """Holds a batch to run or compare, with the model and settings that it requires."""

    batch: Batch
    runnable: Runnable
    runtime_config: RuntimeConfig
    policy: Policy
    original: Runnable | None = None  # whose noise is simulated; None where nothing is compared
    reference: RuntimeConfig | None = None
    operators: tuple[tuple[str, str], ...] = ()  # of the file, if a recording has them
    # On a cluster, what the job needs to compute its node's run key:
    setup_key: str = ""
    fingerprint: Fingerprint | None = None


class JobSpec(Struct, frozen=True):
    """Holds one shard: the input of a run job and of its compare job."""

    options: RunOptions
    tasks: list[Task]
    builds: list[Build] = []
    is_remote: bool = False  # then a task's results may carry earlier dumps, to be confirmed


class JobResult(Struct, frozen=True, array_like=True):
    """Holds the output of a run job or of a compare job."""

    batches: list[Batch]  # one for each task of its `JobSpec`
