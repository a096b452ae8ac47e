"""The plan of a check, which the explain and report jobs read. It needs no numpy."""

from msgspec import Struct

from goldrun import __version__
from goldrun.comparison.tolerance import Policy
from goldrun.config.project import RunOptions, Xfail
from goldrun.pipeline.results.failures import BaselineEntry, Failure
from goldrun.pipeline.results.stages import EvaluatedCase, RunInfo
from goldrun.runtimes.catalog import RuntimeConfig
from goldrun.runtimes.redaction import redact_settings
from goldrun.runtimes.runnable import Runnable
from goldrun.storage.input_spec import InputSpec
from goldrun.storage.manifest import Recording

REFERENCE_TARGET = ".reference"  # where a check reruns the reference; no target can have this name


class Pair(Struct, frozen=True, omit_defaults=True):
    """Holds the plan for one model on one target."""

    target: str
    model: str
    cases: list[str]
    runtime_config: RuntimeConfig
    policy: Policy
    runnable: Runnable | None = None  # None: its file cannot be read
    original: Runnable | None = None
    reference: RuntimeConfig | None = None
    setup_key: str = ""  # a key of the model's bytes and the target's settings
    build: str | None = None
    reference_build: str | None = None  # known only if the reference has a fingerprint
    xfail: Xfail | None = None
    recordings: list[Recording] = []
    input_spec: InputSpec | None = None
    input_independent_outputs: dict[str, str] = {}
    uncovered: list[str] = []  # the parts of the model and the edge cases that do not run
    lacks_edge_cases: bool = False  # its goldens were recorded without edge cases
    stateless: bool = False  # its cases have calls that the target cannot make
    imported: bool = False  # some of its goldens were imported
    min_offloaded: float | None = None
    baseline: dict[str, list[BaselineEntry]] = {}  # by case

    def find_baseline_entry(self, failure: Failure) -> BaselineEntry | None:
        """Return the entry for the case and output of `failure`, preferring one that covers it."""
        entries = self.baseline.get(failure.case, ())
        output_entries = (entry for entry in entries if entry.failure.output == failure.output)
        return min(
            output_entries,
            key=lambda entry: bool(failure.describe_regression(entry.failure)),
            default=None,
        )

    def has_new_failure(self, result: EvaluatedCase) -> bool:
        """Return whether an output's failure is absent from the baseline or has regressed."""
        for verdict in result.verdicts:
            if verdict.fault:
                failure = Failure.from_verdict(result.case.name, verdict)
                entry = self.find_baseline_entry(failure)
                if entry is None or failure.describe_regression(entry.failure):
                    return True
        return False


class ReferenceRerun(Struct, frozen=True):
    """Holds the cases whose Python reference has changed. Those that it fails are stale."""

    pair: Pair
    stale_messages: dict[str, str]  # by case


class CheckPlan(Struct, frozen=True):
    id: str
    started: str
    options: RunOptions
    targets: list[str]
    pairs: list[Pair]
    selection: str  # the options that narrowed the run, if any
    unlisted: list[str] = []  # models that have goldens, and are not in the config
    reference_reruns: list[ReferenceRerun] = []


def to_recording(pair: Pair, info: RunInfo | None, reason: str = "") -> Recording:
    """Return the environment of a check as a `Recording`, for comparison with a golden's."""
    assert pair.runnable is not None and pair.original is not None
    return Recording(
        reason,
        pair.runnable.original,
        pair.original.file.sha256,
        __version__,
        pair.target,
        pair.runnable.file.sha256 if pair.runnable.variant else "",
        pair.runtime_config.runtime if info else "",
        info.runtime_metadata if info else {},
        redact_settings(pair.runtime_config.settings),
        pair.runtime_config.threads,
        pair.build,
        info.cpu if info else None,
    )
