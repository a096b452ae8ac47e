"""The schema of `run.json`, the history's record of one check."""

from typing import Literal

import msgspec
from msgspec import Struct, field

FORMAT_VERSION = 1
# "known": every failure is expected. "unjudged": nothing failed, but some case was not tested.
Outcome = Literal["good", "known", "failing", "unjudged"]
EntryKey = tuple[str, str, str]  # the key of a baseline entry
OUTCOME_BY_STATUS: dict[str, Outcome] = {
    "identical": "good", "pass": "good", "xfail": "known", "missing": "unjudged",
    "stale": "unjudged",
}  # fmt: skip


class PairEntry(Struct, omit_defaults=True, gc=False):
    """The result of one model on one target, in one run."""

    target: str
    model: str
    status: str
    rel_l2: float | None = None
    tolerance_used: float | None = None
    run_seconds: float | None = None
    failing_since: str = ""
    # The environment stays undecoded JSON, because only a status change needs it.
    circumstances: msgspec.Raw = msgspec.Raw(b"{}")
    offloaded: float | None = None
    failure_keys: tuple[str, ...] = field(default=(), name="faults")
    failed_cases: tuple[str, ...] = field(default=(), name="cases")
    blockers: tuple[str, ...] = field(default=(), name="blocks")  # why cases were not tested
    resolved_entries: tuple[EntryKey, ...] = field(default=(), name="healed")  # of the baseline
    stored_outcome: Outcome | None = field(default=None, name="judgement")

    @property
    def key(self) -> tuple[str, str]:
        """Return the (target, model) that identifies the pair."""
        return self.target, self.model

    @property
    def outcome(self) -> Outcome:
        """Return the stored outcome, or derive one from `status` if none was stored."""
        return self.stored_outcome or OUTCOME_BY_STATUS.get(self.status, "failing")


class Run(Struct):
    format: int
    id: str
    started: str = field(name="when")
    passed: bool = field(name="green")
    summary: str
    pairs: list[PairEntry] = []
    includes_all_pairs: bool = field(default=False, name="whole")  # it ran without a selection
    files: list[str] = []  # the artifacts that goldrun copied into the run's directory
