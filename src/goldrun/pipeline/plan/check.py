"""Planning of a check: which cases have cached results, and which must be run or compared."""

import logging
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from msgspec.structs import replace

from goldrun.analysis.noise.runtime_selection import select_simulation_runtime
from goldrun.base.errors import GoldrunError
from goldrun.base.hashes import compute_digest
from goldrun.base.host import get_timestamp
from goldrun.comparison.tolerance import Policy, Tolerance
from goldrun.config.project import REFERENCE, ConfigError, Model, Project, Target
from goldrun.config.request import Request
from goldrun.config.signatures import list_signature_models
from goldrun.pipeline.plan.check_jobs import CheckJobBuilder, create_workload
from goldrun.pipeline.plan.fingerprints import Fingerprints
from goldrun.pipeline.plan.run_plan import RunPlan
from goldrun.pipeline.plan.shards import Capacity, Workload
from goldrun.pipeline.plan.store_scan import StoredModel, StoreScanner
from goldrun.pipeline.results.baseline import read_baseline
from goldrun.pipeline.results.batch_files import AnyBatch
from goldrun.pipeline.results.cache import ResultCache
from goldrun.pipeline.results.directories import ResultsDirectory
from goldrun.pipeline.results.failures import group_by_case
from goldrun.pipeline.results.records import REFERENCE_TARGET, CheckPlan, Pair, ReferenceRerun
from goldrun.pipeline.results.stages import Batch, BlockedCase, CaseStage, EvaluatedCase, Task
from goldrun.runtimes.catalog import RuntimeConfig, load_plugin
from goldrun.runtimes.precision import REDUCED_PRESETS
from goldrun.runtimes.runnable import Variant
from goldrun.storage.factory import open_store

LOGGER = logging.getLogger(__name__)


class CheckPlanner:
    def __init__(
        self, project: Project, fingerprints: Fingerprints, capacity: Capacity, request: Request
    ) -> None:
        self._project, self._fingerprints, self._capacity = project, fingerprints, capacity
        self._request, self._options = request, project.options
        self._cache = ResultCache(project.options)
        self._baseline = read_baseline(Path(project.options.baseline))
        self._finished_batches: list[AnyBatch] = []
        self._store = open_store(project.options.goldens)
        self._jobs = CheckJobBuilder(project, fingerprints, self._store)
        self._by_signature: dict[tuple[str, str], list[Model]] = {}  # by path and key

    def create_plan(self, run_id: str) -> RunPlan:
        """Return the jobs and cached results for the selected models and targets."""
        project, selection = self._project, self._request.format_selection()
        scanner = StoreScanner(project, self._fingerprints, self._store)
        targets = project.select_targets(self._request.targets)
        pairs: list[Pair] = []
        reruns: list[ReferenceRerun] = []
        unrecorded = {
            model.name for model in project.models if scanner.is_unrecorded_signature(model)
        }
        for model in project.models:
            if model.signature and model.name not in unrecorded:
                self._by_signature.setdefault((model.path, model.signature), []).append(model)
        for model in project.select_models(self._request.models):
            if model.name in unrecorded:
                continue
            stored = scanner.scan_model(model)
            pair_count = len(pairs)
            for target in targets:
                if runtime_config := model.get_runtime_config(target):
                    pairs.append(self._plan_pair(model, target, runtime_config, stored))
            if stored.unconfirmed and len(pairs) > pair_count:
                reruns.append(self._plan_reference(model, stored))
        if not pairs:
            raise ConfigError("none of the selected targets runs any of the selected models")
        vanished = self._plan_vanished_pairs(scanner, targets[0])
        for batch, stored_batch in self._cache.iter_remaining_batches():
            if selection:  # keep unselected results for the next full run
                self._finished_batches.append(stored_batch)
            else:
                self._cache.mark_dumps_outdated(batch)
        unlisted = sorted(set(scanner.unlisted) - {pair.model for pair in vanished})
        names = [target.name for target in targets]
        plan = RunPlan(
            ResultsDirectory(self._options.results).get_run("check", run_id),
            CheckPlan(
                run_id,
                get_timestamp(),
                self._options,
                names,
                pairs + vanished,
                selection,
                unlisted,
                reruns,
            ),
            self._finished_batches,
            outdated_dumps=self._cache.outdated_dumps,
        )
        self._jobs.add_jobs(plan, self._capacity, targets, pairs)
        return plan

    def _plan_vanished_pairs(self, scanner: StoreScanner, target: Target) -> list[Pair]:
        """Report each vanished model on `target`, since the targets that ran it are unknown."""
        pairs, patterns = [], self._request.models or ("*",)
        for model, results in scanner.iter_vanished_models():
            if results and any(fnmatchcase(model, pattern) for pattern in patterns):
                self._cache.pop_batches(target.name, model, ())
                self._finished_batches.append(Batch(target.name, model, "", "", results))
                names = [result.case.name for result in results]
                pairs.append(Pair(target.name, model, names, target.runtime_config, Policy()))
        return pairs

    def _list_unchecked_signatures(self, model: Model, target: Target) -> list[str]:
        """Return a description of each signature in the model file that `target` omits."""
        return [
            f"the signature '{key}'"
            for key in list_signature_models(model, self._fingerprints.cache).values()
            if not any(
                sibling.get_runtime_config(target)
                for sibling in self._by_signature.get((model.path, key), ())
            )
        ]

    def _plan_pair(
        self, model: Model, target: Target, runtime_config: RuntimeConfig, stored: StoredModel
    ) -> Pair:
        """Return the `Pair` for `model` on `target`, and schedule or reuse its cases."""
        policy = self._project.build_policy(model, target)
        precision = runtime_config.plugin.get_requested_precision(runtime_config.settings)
        requested_preset = REDUCED_PRESETS.get(precision, "")
        if _is_lossy(model.variants.get(target.name), policy.with_precision(requested_preset)):
            stored = stored.drop_extreme_cases(target.name)
        results = stored.results
        pair = Pair(
            target.name,
            model.name,
            [result.case.name for result in results],
            runtime_config,
            policy,
            reference=model.get_runtime_config(model.reference),
            xfail=model.get_xfail(target.name),
            baseline=group_by_case(self._baseline.get((target.name, model.name), [])),
            recordings=stored.recordings,
            input_spec=stored.input_spec,
            input_independent_outputs=stored.get_input_independent_outputs(policy),
            min_offloaded=target.min_offloaded,
            uncovered=stored.uncovered + self._list_unchecked_signatures(model, target),
            stateless=stored.needs_variables()
            and not load_plugin(runtime_config.runtime).keeps_state,
            imported=stored.has_imported_cases(),
            lacks_edge_cases=stored.lacks_edge_cases,
        )
        try:
            pair = self._with_keys(pair, model, target)
        except ConfigError:
            raise
        except GoldrunError as error:
            results = [result.with_error("setup", str(error)) for result in results]
        # A model without goldens is loaded, to distinguish a corrupt file from a new model.
        kinds_to_load = () if stored.manifest.cases or pair.cases == [""] else ("missing",)
        pending = {
            stage.case.name: stage
            for stage in results
            if not isinstance(stage, BlockedCase) or stage.error.kind in kinds_to_load
        }
        if blocked := [result for result in results if result.case.name not in pending]:
            self._finished_batches.append(Batch(pair.target, pair.model, "", "", blocked))
        self._schedule_cases(pair, model, target, pending)
        return pair

    def _get_reference_build_key(self, model: Model, reference: RuntimeConfig | None) -> str | None:
        """Return the reference's build key, or None if it has no usable fingerprint."""
        if reference and model.reference.fingerprint:
            with suppress(GoldrunError):  # a check does not need the reference
                return self._fingerprints.resolve_build(reference, model.reference).key
        return None

    def _compute_noise_key(self, pair: Pair, model: Model) -> str:
        """Return a key of the noise simulation's dependencies, besides the model and golden."""
        runtime_config, build = select_simulation_runtime(model.path, pair.reference), None
        if runtime_config:
            with suppress(GoldrunError):  # a check does not need the reference
                build = self._fingerprints.resolve_build(
                    runtime_config, Target(REFERENCE, runtime_config)
                ).key
        return compute_digest(
            runtime_config, build, sorted({recording.model_sha256 for recording in pair.recordings})
        )

    def _plan_reference(self, model: Model, stored: StoredModel) -> ReferenceRerun:
        """Plan the cases whose Python reference has changed, to see which it still reproduces."""
        runtime_config, target = model.get_runtime_config(model.reference), model.reference
        assert runtime_config is not None
        results = [stage for stage in stored.results if stage.case.name in stored.unconfirmed]
        policy = Policy(outputs=model.outputs, unordered=model.unordered).with_default_tolerance()
        names = [result.case.name for result in results]
        pair = Pair(
            REFERENCE_TARGET, model.name, names, runtime_config, policy, reference=runtime_config
        )
        try:
            pair = self._with_keys(pair, model, target)
        except GoldrunError as error:
            blocked: list[CaseStage] = [
                result.with_error("setup", str(error)) for result in results
            ]
            self._finished_batches.append(Batch(pair.target, pair.model, "", "", blocked))
        else:
            self._schedule_cases(pair, model, target, dict(zip(names, results, strict=True)))
        return ReferenceRerun(pair, stored.unconfirmed)

    def _with_keys(self, pair: Pair, model: Model, target: Target) -> Pair:
        """Return `pair` with the files that it runs, and the keys of its build and settings."""
        fingerprints = self._fingerprints
        return replace(
            pair,
            build=fingerprints.resolve_build(pair.runtime_config, target).key,
            setup_key=fingerprints.compute_setup_key(model, target),
            runnable=fingerprints.get_runnable(model, target),
            original=fingerprints.get_runnable(model, model.reference),
            reference_build=self._get_reference_build_key(model, pair.reference),
        )

    def _schedule_cases(
        self, pair: Pair, model: Model, target: Target, pending: dict[str, CaseStage]
    ) -> None:
        """Partition the `pending` cases into cached results, compare work and run work."""
        run_key = self._fingerprints.compute_run_key(
            pair.setup_key, pair.runtime_config, pair.build
        )
        code_key = self._fingerprints.compare_code_key
        compare_key = compute_digest(pair.policy, code_key, self._compute_noise_key(pair, model))
        cached_batches = self._cache.pop_batches(pair.target, pair.model, pending)
        case_count = len(pending)
        batches_to_run = []
        is_remote = self._fingerprints.is_remote
        for batch, stored_batch in () if self._request.force else cached_batches:
            if not batch.run_key or not (
                is_remote or self._cache.snapshots.can_reuse(batch, run_key)
            ):
                continue
            done, to_compare = self._cache.reuse_results(batch, compare_key, pending, model.timeout)
            if is_remote:
                # The job compares the batch's key with its node's, and runs the cases if it must.
                by_name = {result.case.name: result for result in done + to_compare}
                names = [result.case.name for result in batch.results]
                results = [by_name[name] for name in names if name in by_name]
                batches_to_run.append(replace(batch, compare_key=compare_key, results=results))
                continue
            if done:
                is_complete = len(done) == len(batch.results)
                self._finished_batches.append(
                    stored_batch if is_complete else replace(batch, results=done)
                )
            if any(isinstance(result, EvaluatedCase) and result.failed for result in done):
                self._jobs.failing_targets.add(pair.target)
            if to_compare:
                partial_batch = replace(batch, compare_key=compare_key, results=to_compare)
                unconstrained_target = replace(target, max_parallel=None, resources={})
                workload = create_workload(pair, model, unconstrained_target, partial_batch)
                workload.model_bytes, workload.case_seconds = 0, 0.0
                self._jobs.to_compare.append(workload)
        LOGGER.debug(
            "%s on %s: %d of %d cases have a cached result",
            pair.model,
            pair.target,
            case_count - len(pending),
            case_count,
        )
        results = list(pending.values())
        batches_to_run.append(Batch(pair.target, pair.model, run_key, compare_key, results))
        for batch in batches_to_run:
            if batch.results:
                workload = create_workload(pair, model, target, batch)
                _estimate_times(
                    workload, pair, [cached_batch for cached_batch, _ in cached_batches]
                )
                self._jobs.to_run.append(workload)


def _estimate_times(workload: Workload[Task], pair: Pair, cached_batches: list[Batch]) -> None:
    """Set the workload's times from the last check, or else from the recording."""
    dumps = (
        result.get_dump() for cached_batch in cached_batches for result in cached_batch.results
    )
    times = [dump.seconds for dump in dumps if dump]
    times = times or [recording.seconds for recording in pair.recordings if recording.seconds]
    workload.case_seconds = sum(times) / len(times) if times else None
    workload.prepare_seconds = next(
        (cached_batch.info.prepare_seconds for cached_batch in cached_batches if cached_batch.info),
        None,
    )


def _is_lossy(variant: Variant | None, policy: Policy) -> bool:
    """Return whether the target uses a narrower dtype, or a tolerance meant for typical values."""
    rules = (rule.tolerance for rule in policy.outputs.values() if rule.tolerance)
    tolerances = {policy.tolerance, *policy.on_target.values(), *rules}
    is_converted = variant is not None and (variant.quantize or variant.cast)
    return is_converted or not tolerances <= {Tolerance(), Tolerance("float32"), Tolerance("exact")}
