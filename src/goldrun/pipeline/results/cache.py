"""The cached results of the last check, and the rules for reusing them."""

from collections.abc import Container, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from goldrun.base.hashes import hash_file
from goldrun.config.project import RunOptions
from goldrun.pipeline.results.batch_files import AnyBatch, load_batch
from goldrun.pipeline.results.collect import group_batches_by_pair
from goldrun.pipeline.results.dependencies import DependencySnapshots
from goldrun.pipeline.results.directories import ResultsDirectory
from goldrun.pipeline.results.ownership import get_dump_stat_key
from goldrun.pipeline.results.stages import Batch, CaseStage, Dump, EvaluatedCase, ExecutedCase

CachedBatch = tuple[Batch, AnyBatch]  # the decoded batch, and its compact reference


class ResultCache:
    def __init__(self, options: RunOptions) -> None:
        self._results, self._keep_dumps = ResultsDirectory(options.results), options.keep_dumps
        self._batches: dict[tuple[str, str], list[AnyBatch]] = {}
        self.snapshots = DependencySnapshots(self._results)
        self.outdated_dumps: list[str] = []
        with suppress(OSError, msgspec.DecodeError):  # an unreadable cache is treated as empty
            if run := self._results.find_last_check():
                self._batches = group_batches_by_pair(run)

    def pop_batches(self, target: str, model: str, planned: Container[str]) -> list[CachedBatch]:
        """Remove and return a pair's batches, marking dumps of unplanned cases as outdated."""
        batches = self._load_batches(self._batches.pop((target, model), []))
        for batch, _ in batches:
            self.mark_dumps_outdated(batch, planned)
        return batches

    def iter_remaining_batches(self) -> Iterator[CachedBatch]:
        """Yield the cached batches of the pairs that `pop_batches` has not removed."""
        return (
            batch for batches in self._batches.values() for batch in self._load_batches(batches)
        )

    def _load_batches(self, batches: list[AnyBatch]) -> list[CachedBatch]:
        """Return each batch as (decoded, stored), or [] if any of them is unreadable."""
        with suppress(OSError, msgspec.DecodeError):
            return [(load_batch(batch), batch) for batch in batches]
        return []

    def mark_dumps_outdated(self, batch: Batch, retained_names: Container[str] = ()) -> None:
        """Add the dump paths of `batch` to `outdated_dumps`, except for `retained_names`."""
        names = (stage.case.name for stage in batch.results if stage.get_dump())
        self.outdated_dumps += [
            self._get_dump_path(batch, name) for name in names if name not in retained_names
        ]

    def reuse_results(
        self, batch: Batch, compare_key: str, pending: dict[str, CaseStage], timeout: float
    ) -> tuple[list[CaseStage], list[CaseStage]]:
        """Remove from `pending` the cases whose dump in `batch` is valid.

        Returns:
            Those that need no job, and those that need a compare job. An evaluated case among
            the latter keeps its verdicts, and the job only verifies the golden's hashes.
        """
        done: list[CaseStage] = []
        to_compare: list[CaseStage] = []
        has_same_key = batch.compare_key == compare_key
        keeps_passing = self._keep_dumps != "failed"
        for cached in batch.results:
            if (
                not isinstance(cached, (ExecutedCase, EvaluatedCase))
                or cached.case.name not in pending
            ):
                continue
            case, dump = pending[cached.case.name].case, cached.dump
            has_failed = isinstance(cached, EvaluatedCase) and cached.failed
            # Passing repeats do not rule out a race, and a comparison chose which one was dumped.
            if dump.repeats and not (has_failed and has_same_key):
                continue
            is_current = has_same_key and cached.case.expected == case.expected
            verdicts = cached.verdicts if is_current and isinstance(cached, EvaluatedCase) else ()
            if dump.kept:
                is_usable = _is_intact(self._get_dump_path(batch, case.name), dump)
            else:
                is_usable = not keeps_passing and (bool(verdicts) or dump.sha256 == case.expected)
            if not is_usable or cached.case.input != case.input or dump.seconds > timeout:
                continue
            del pending[case.name]
            must_delete_dump = dump.kept and not (keeps_passing or has_failed)
            if not verdicts:
                to_compare.append(ExecutedCase(case, dump))
            elif case.stat_key and cached.case == case and not must_delete_dump:
                done.append(cached)
            else:
                to_compare.append(EvaluatedCase(case, dump, verdicts))
        return done, to_compare

    def _get_dump_path(self, batch: Batch, case: str) -> str:
        """Return the path of the dump of `case` for the target and model of `batch`."""
        return self._results.get_dump_path(batch.target, batch.model, case)


def _is_intact(path: str, dump: Dump) -> bool:
    """Return whether `path` holds `dump`. A requested dump may be rewritten with the same bytes."""
    if get_dump_stat_key(path) == dump.stat_key:
        return True
    with suppress(OSError):
        return hash_file(Path(path)) == dump.sha256
    return False
