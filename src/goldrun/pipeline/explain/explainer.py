"""The entry point that produces an `Explanation` for a failing case."""

import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from goldrun.analysis.localization.explanation import Explanation
from goldrun.analysis.noise.comparator import Comparator
from goldrun.base.errors import describe_error
from goldrun.config.project import RunOptions
from goldrun.pipeline.explain.context import KnownCauses, LocalizationContext, SearchLimitError
from goldrun.pipeline.explain.failing_call import narrow_to_call
from goldrun.pipeline.explain.files import (
    begin_explanation,
    compute_explanation_key,
    remove_explanation,
    write_explanation,
)
from goldrun.pipeline.explain.graph_search import search_graph
from goldrun.pipeline.explain.module_search import diagnose_export
from goldrun.pipeline.results.directories import ResultsDirectory
from goldrun.pipeline.results.records import Pair
from goldrun.pipeline.results.stages import EvaluatedCase
from goldrun.runtimes.calls import find_call_plan
from goldrun.runtimes.worker import WorkerCache
from goldrun.storage.reading import StoredCases
from goldrun.storage.store import GoldenStore


def localize_failure(context: LocalizationContext) -> None:
    """Fill in `context.explanation`."""
    if (plan := find_call_plan(context.inputs)) and not narrow_to_call(context, plan):
        return
    reference = context.pair.reference
    if not (reference and reference.plugin.module_tracer and diagnose_export(context)):
        search_graph(context)


class Explainer(ExitStack):
    """Explains failures in sequence, reusing its workers and the causes already found."""

    def __init__(self, options: RunOptions, store: GoldenStore) -> None:
        super().__init__()
        self._options, self._store, self.known_causes = options, store, KnownCauses()
        self._workers = self.enter_context(WorkerCache()), self.enter_context(WorkerCache())

    def explain_case(
        self, pair: Pair, result: EvaluatedCase, may_search: bool = True
    ) -> Explanation | None:
        """Write and return the explanation, or return None if it needs a disallowed search.

        An exception is reported in the explanation's summary or notes.
        """
        start_time = time.monotonic()
        directory = ResultsDirectory(self._options.results).get_explanation_directory(
            pair.target, pair.model
        )
        key = compute_explanation_key(pair, result)
        explanation = Explanation(pair.target, pair.model, result.case.name, key)
        begin_explanation(directory, explanation)
        try:
            with (
                # Not in /tmp, which may be too small for a subgraph as large as its model.
                tempfile.TemporaryDirectory(prefix=".pieces-", dir=directory.parent) as scratch,
                self._create_comparator(pair, Path(scratch)) as comparator,
            ):
                context = LocalizationContext(
                    self._options,
                    pair,
                    result,
                    explanation,
                    directory,
                    Path(scratch),
                    *self._workers,
                    comparator,
                    self.known_causes,
                    may_search,
                    self._store,
                )
                localize_failure(context)
        except SearchLimitError:
            remove_explanation(directory)
            return None
        except Exception as error:
            if explanation.node is None:
                explanation.summary = f"The node cannot be found: {describe_error(error)}"
            else:
                explanation.notes.append(f"No reproducer could be made: {describe_error(error)}")
        explanation.seconds = round(time.monotonic() - start_time, 1)
        write_explanation(directory, explanation)
        return explanation

    def _create_comparator(self, pair: Pair, scratch: Path) -> Comparator:
        """Return a comparator with the tolerance policy, models and stored cases of `pair`."""
        assert pair.runnable is not None and pair.original is not None
        cases = StoredCases(self._store, pair.model)
        cache_directory = ResultsDirectory(self._options.results).noise
        return Comparator(
            pair.policy,
            pair.runnable,
            pair.original,
            pair.reference,
            cases,
            scratch,
            cache_directory,
        )
