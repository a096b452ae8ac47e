"""On-demand explanation of the last check's failures."""

from collections.abc import Iterator
from pathlib import Path

from goldrun.analysis.localization.explanation import Explanation
from goldrun.base.errors import GoldrunError, suggest_name
from goldrun.base.hashes import FileCache
from goldrun.config.project import Project
from goldrun.pipeline.explain.explainer import Explainer
from goldrun.pipeline.plan.fingerprints import Fingerprints
from goldrun.pipeline.results.collect import PairResults, load_last_check
from goldrun.pipeline.results.directories import ResultsDirectory
from goldrun.pipeline.results.stages import EvaluatedCase
from goldrun.storage.factory import open_store


def explain_model(
    project: Project, model: str, target: str | None, case: str | None
) -> Iterator[tuple[PairResults, Explanation | None]]:
    """Yield the results and explanation of `model` on each target; None if no output differs."""
    results = ResultsDirectory(project.options.results)
    path_matches = [entry for entry in project.models if Path(entry.path) == Path(model)]
    models = {entry.name: entry for entry in path_matches or project.select_models((model,))}
    targets = {entry.name: entry for entry in project.select_targets((target,) if target else ())}
    fingerprints = Fingerprints(FileCache(results.hashes))
    plan, all_pairs = load_last_check(results)
    checked_pairs = [
        item for item in all_pairs if item.pair.model in models and item.pair.target in targets
    ]
    if not checked_pairs:
        raise GoldrunError(f"the last check did not run {model}. Run `goldrun check` first")
    store = open_store(plan.options.goldens)
    for pair_results in checked_pairs:
        pair, result = pair_results.pair, pair_results.select_failure_to_explain()
        if (
            fingerprints.compute_setup_key(models[pair.model], targets[pair.target])
            != pair.setup_key
        ):
            raise GoldrunError(f"{pair.model} or its target changed since the check. Check again")
        if case:
            if case not in pair.cases:
                raise GoldrunError(f"no case '{case}'. {suggest_name(case, pair.cases)}")
            stage = pair_results.results[pair.cases.index(case)]
            result = stage if isinstance(stage, EvaluatedCase) and stage.failed else None
        with Explainer(plan.options, store) as explainer:
            yield pair_results, explainer.explain_case(pair, result) if result else None
