"""The explain job, which localizes the cause of each model's failure on a target."""

import logging
import math
import time

from goldrun.analysis.localization.explanation import Explanation
from goldrun.config.project import RunOptions
from goldrun.pipeline.explain.files import (
    compute_explanation_key,
    read_explanation,
    remove_explanation,
)
from goldrun.pipeline.plan.run_plan import ESTIMATED_EXPLAIN_SECONDS, ESTIMATED_SEARCH_COUNT, Job
from goldrun.pipeline.results.collect import collect_results
from goldrun.pipeline.results.directories import ResultsDirectory, RunDirectory, load_record
from goldrun.pipeline.results.ownership import PathConflictError
from goldrun.pipeline.results.records import CheckPlan, Pair
from goldrun.pipeline.results.stages import EvaluatedCase
from goldrun.storage.factory import open_store

LOGGER = logging.getLogger(__name__)


def main(run: RunDirectory, job: str) -> None:
    """Explain each failure on the target of `job` that has no valid cached explanation."""
    plan, target = (
        load_record(run.plan, CheckPlan),
        load_record(run.jobs, dict[str, Job])[job].target,
    )
    results, cached, pending = ResultsDirectory(plan.options.results), [], []
    for pair_results in collect_results(run, plan, target):
        directory, result = (
            results.get_explanation_directory(target, pair_results.pair.model),
            pair_results.select_failure_to_explain(),
        )
        if result and (
            explanation := read_explanation(
                directory, compute_explanation_key(pair_results.pair, result)
            )
        ):
            cached.append(explanation)
            continue
        remove_explanation(directory)
        if result:
            pending.append((pair_results.pair, result))
    if pending:
        _explain_failures(plan.options, sorted(pending, key=_get_priority), cached)


def _get_priority(failure: tuple[Pair, EvaluatedCase]) -> tuple[bool, int]:
    """Return a sort key that puts new failures first, and then small models.

    A cause is cheapest to find in a small model, and then only needs confirming in a large one.
    """
    pair, result = failure
    is_expected = bool(pair.xfail) or not pair.has_new_failure(result)
    return is_expected, pair.runnable.file.size if pair.runnable else 0


def _explain_failures(
    options: RunOptions, pending: list[tuple[Pair, EvaluatedCase]], cached: list[Explanation]
) -> None:
    """Explain the `pending` failures within the time limit, reusing the causes in `cached`."""
    from goldrun.pipeline.explain.explainer import Explainer

    remaining_searches = options.explain or math.inf
    timeout_seconds = max(options.explain or 0, ESTIMATED_SEARCH_COUNT) * ESTIMATED_EXPLAIN_SECONDS
    deadline = time.monotonic() + timeout_seconds
    with Explainer(options, open_store(options.goldens)) as explainer:
        for cached_explanation in cached:
            explainer.known_causes.add_explanation(cached_explanation)
        for pair, result in pending:
            if time.monotonic() > deadline:
                break  # the next check continues from here
            try:
                explanation = explainer.explain_case(
                    pair, result, may_search=remaining_searches > 0
                )
            except PathConflictError as error:  # only this model's explanation is skipped
                LOGGER.warning("%s", error)
                continue
            if explanation:
                explainer.known_causes.add_explanation(explanation)
                remaining_searches -= explanation.searched
                LOGGER.info("%s", explanation.summary)
