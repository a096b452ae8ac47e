"""The latest status of each pair across runs, and the transitions between statuses."""

from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from goldrun.report.runs import EntryKey, PairEntry, Run
from goldrun.storage.provenance import Difference

# These changes do not count as a fix: a failure that another machine does not show still exists.
INCIDENTAL_CHANGES = {"CPU", "offloaded"}
OTHER_SETTINGS_KEY = "other settings"  # an entry without this key may have unrecorded changes
STORED_NAMES = {"run_id": "run", "last_tested": "judged", "blockers": "blocks"}


class FirstOccurrence(NamedTuple):
    timestamp: str
    run_id: str = ""


class PairStatus(Struct, frozen=True, omit_defaults=True, gc=False, rename=STORED_NAMES):
    """The latest status of one model on one target."""

    run_id: str = ""  # of the latest run that planned the pair
    last_tested: PairEntry | None = None  # from the latest run that tested it, however old
    blockers: tuple[str, ...] = ()  # of the latest run
    since: dict[str, FirstOccurrence] = {}  # by failure key or blocker
    healed: tuple[EntryKey, ...] = ()  # resolved baseline entries
    dropped: bool = False  # removed from the config

    @property
    def is_failing(self) -> bool:
        """Return whether the last run that tested the pair had an unexpected failure."""
        return self.last_tested is not None and self.last_tested.outcome == "failing"

    def apply_entry(self, entry: PairEntry, run: Run) -> PairStatus:
        """Return a copy that is updated with the pair's `entry` in `run`."""
        since = {}
        if entry.blockers:  # an earlier failure may persist in the cases that were not tested
            since = {key: first for key, first in self.since.items() if key not in self.blockers}
        failure_start = run_start = FirstOccurrence(run.started, run.id)
        if self.last_tested and self.is_failing and not self.last_tested.failure_keys:
            failure_start = FirstOccurrence(self.last_tested.failing_since)  # from an older release
        since |= {key: self.since.get(key, failure_start) for key in entry.failure_keys}
        since |= {blocker: self.since.get(blocker, run_start) for blocker in entry.blockers}
        last_tested = self.last_tested if entry.outcome == "unjudged" else entry
        resolved_entries = tuple(dict.fromkeys((*self.healed, *entry.resolved_entries)))
        return PairStatus(run.id, last_tested, entry.blockers, since, resolved_entries)


class LatestStatuses(Struct):
    """The latest status of every pair."""

    runs: list[str] = []  # the ids of the applied runs that are still in the history
    targets: dict[str, dict[str, PairStatus]] = {}  # by target, then by model

    def get_status(self, target: str, model: str) -> PairStatus:
        """Return the latest status of `model` on `target`, or an empty one if it has none."""
        return self.targets.get(target, {}).get(model) or PairStatus()

    def list_failed_pairs(self) -> list[tuple[str, str]]:
        """Return the (target, model) pairs of the config that are failing or blocked."""
        return [
            (target, model)
            for target, statuses in self.targets.items()
            for model, status in statuses.items()
            if not status.dropped and (status.is_failing or status.blockers)
        ]

    def apply_run(self, run: Run) -> LatestStatuses:
        """Return a copy that is updated with the entries of `run`."""
        targets = {target: dict(statuses) for target, statuses in self.targets.items()}
        for entry in run.pairs:
            status = self.get_status(*entry.key)
            if status.run_id <= run.id:  # concurrent runs may finish out of order
                targets.setdefault(entry.target, {})[entry.model] = status.apply_entry(entry, run)
        if run.includes_all_pairs:
            for statuses in targets.values():
                for model, status in statuses.items():
                    if status.run_id < run.id:
                        statuses[model] = replace(status, dropped=True)
        return LatestStatuses([*self.runs, run.id], targets)


@dataclass
class Transition:
    """A pair's entry in this run, and in the last run that tested it."""

    now: PairEntry
    before: PairEntry | None

    @property
    def environment_changes(self) -> list[Difference]:
        """Return (key, old, new) for each environment change and any drop in offloading."""
        if self.before is None:
            return []
        old, new = (msgspec.json.decode(entry.circumstances) for entry in (self.before, self.now))
        changes = [(key, old[key], new[key]) for key in new if key in old and old[key] != new[key]]
        if self.is_less_offloaded:
            fractions = f"{self.before.offloaded:.1%}", f"{self.now.offloaded:.1%}"
            changes.append(("offloaded", *fractions))
        return changes

    @property
    def is_less_offloaded(self) -> bool:
        """Return whether the offloaded fraction fell since the pair was last tested."""
        old, new = self.before.offloaded if self.before else None, self.now.offloaded
        return old is not None and new is not None and new < old

    @property
    def is_flaky(self) -> bool:
        """Return whether the pair flipped between passing and failing in the same environment."""
        if self.before is None or (self.before.outcome == "good") == (self.now.outcome == "good"):
            return False
        if {key for key, *_ in self.environment_changes} - INCIDENTAL_CHANGES:
            return False
        return OTHER_SETTINGS_KEY in msgspec.json.decode(self.before.circumstances)


@dataclass
class Transitions:
    """The transitions of one run, by category."""

    previous_run: Run | None = None
    newly_failing: list[Transition] = field(default_factory=list)
    flaky: list[Transition] = field(default_factory=list)  # those that fail are newly failing too
    fixed: list[Transition] = field(default_factory=list)
    failing_cases_removed: list[Transition] = field(default_factory=list)
    accepted: list[Transition] = field(default_factory=list)
    less_offloaded: list[Transition] = field(default_factory=list)
    still_failing: list[Transition] = field(default_factory=list)
    has_other_changes: bool = False  # a new failure key, or different blockers

    def classify_entry(self, entry: PairEntry, status: PairStatus, cases: list[str]) -> None:
        """Add the transition from `status` to `entry` to each category that applies."""
        self.has_other_changes |= set(entry.blockers) != set(status.blockers)
        if entry.outcome == "unjudged":
            return
        change = Transition(entry, status.last_tested)
        old_outcome = status.last_tested.outcome if status.last_tested else "good"
        failed_cases = status.last_tested.failed_cases if status.last_tested else ()
        if entry.outcome == "good" and failed_cases and set(failed_cases).isdisjoint(cases):
            self.failing_cases_removed.append(change)
            return
        if entry.outcome == "failing":
            category = self.still_failing if old_outcome == "failing" else self.newly_failing
            category.append(change)
            if status.since and not set(entry.failure_keys) <= set(status.since):
                self.has_other_changes = True
        elif entry.outcome == "known" and old_outcome == "failing":
            self.accepted.append(change)
        elif entry.outcome == "good" and old_outcome != "good" and not change.is_flaky:
            self.fixed.append(change)
        if change.is_flaky:
            self.flaky.append(change)
        if change.is_less_offloaded:
            self.less_offloaded.append(change)

    @property
    def has_changes(self) -> bool:
        """Return whether the run has any transition other than a pair that still fails."""
        changes = self.newly_failing, self.flaky, self.fixed, self.accepted, self.less_offloaded
        return self.has_other_changes or any((*changes, self.failing_cases_removed))

    def list_groups(self) -> list[tuple[str, list[Transition]]]:
        """Return the title and transitions of each nonempty category, or [] in the first run."""
        categories = {
            "newly failing": self.newly_failing,
            "flaky": self.flaky,
            "with reduced offloading": self.less_offloaded,
            "fixed": self.fixed,
            "passing only because the failing cases did not run": self.failing_cases_removed,
            "now expected to fail": self.accepted,
            "still failing": self.still_failing,
        }
        return [item for item in categories.items() if item[1]] if self.previous_run else []
