"""Selection of the dumps of the last check that may become goldens, and undoing a change."""

from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from goldrun.base.errors import GoldrunError
from goldrun.base.hashes import FileCache
from goldrun.base.text import format_count, format_list
from goldrun.config.project import Model, Project, Target, select_names
from goldrun.pipeline.plan.fingerprints import Fingerprints
from goldrun.pipeline.record.quality import describe_golden, reject_all_nan_outputs
from goldrun.pipeline.results.baseline import read_baseline
from goldrun.pipeline.results.collect import PairResults, load_last_check
from goldrun.pipeline.results.directories import ResultsDirectory
from goldrun.pipeline.results.records import to_recording
from goldrun.pipeline.results.stages import Case, CaseResult, Dump
from goldrun.report.statuses import get_error_status
from goldrun.storage.case_specs import CaseSpec, list_case_specs
from goldrun.storage.manifest import Golden, Manifest
from goldrun.storage.replacement import Proposal
from goldrun.storage.store import Edit, GoldenStore
from goldrun.tensors.calls import FIRST_CALL_ONLY
from goldrun.tensors.hdf5.read import TensorFile


@dataclass
class Approval:
    """Collects a proposal or a rejection for each selected dump of one target."""

    project: Project
    store: GoldenStore
    target: Target
    reason: str
    proposals: list[Proposal] = field(default_factory=list)
    rejections: list[tuple[str, str, str]] = field(default_factory=list)  # model, case, reason
    skipped_xfail_models: list[str] = field(default_factory=list)  # not selected by exact name
    unchanged_count: int = 0

    def review_dumps(
        self, models: tuple[str, ...], cases: tuple[str, ...], failed_only: bool
    ) -> None:
        """Add a proposal or a rejection for each changed dump that matches `models` and `cases`."""
        self._results = ResultsDirectory(self.project.options.results)
        self._fingerprints = Fingerprints(FileCache(self._results.hashes))
        selected_models = {model.name: model for model in self.project.select_models(models)}
        checked_pairs = [
            pair_results
            for pair_results in load_last_check(self._results)[1]
            if pair_results.pair.target == self.target.name
            and pair_results.pair.model in selected_models
        ]
        if not checked_pairs:
            raise GoldrunError(
                f"the last check ran none of these models on '{self.target.name}'. Check again"
            )
        checked_models = {pair_results.pair.model for pair_results in checked_pairs}
        unchecked_models = [
            name
            for name, model in selected_models.items()
            if name not in checked_models and model.get_runtime_config(self.target)
        ]
        if unchecked_models:
            raise GoldrunError(
                f"the last check did not run {format_list(unchecked_models)}. Check again"
            )
        checked_cases = {name for pair_results in checked_pairs for name in pair_results.pair.cases}
        case_names = select_names(sorted(checked_cases), cases, "case")
        baseline = read_baseline(Path(self.project.options.baseline))
        for pair_results in checked_pairs:
            case_results = [
                result for result in pair_results.results if result.case.name in case_names
            ]
            pair = pair_results.pair
            # The baseline may have been written since the check.
            if (pair.xfail or baseline.get((pair.target, pair.model))) and pair.model not in models:
                self.skipped_xfail_models.append(pair.model)
                continue
            if failed_only:
                case_results = [result for result in case_results if result.failed or result.error]
            self._review_model(selected_models[pair.model], pair_results, case_results)

    def _review_model(
        self, model: Model, pair_results: PairResults, results: list[CaseResult]
    ) -> None:
        """Add a proposal or a rejection for each of `results`, or count it as unchanged."""
        is_setup_unchanged = (
            self._fingerprints.compute_setup_key(model, self.target) == pair_results.pair.setup_key
        )
        manifest = self.store.read_manifest(model.name)
        specs = {
            case.name: case for case in list_case_specs(model, manifest, self._fingerprints.cache)
        }
        for result in results:
            case, dump = result.case, result.dump
            try:
                if case_error := result.error:
                    status = get_error_status(case_error)
                    raise GoldrunError(f"it is `{status}`, and has no dump: {case_error.message}")
                if not is_setup_unchanged:
                    raise GoldrunError("its model or target changed since the check. Check again")
                assert dump is not None
                golden = _require_unchanged_golden(case, dump, specs.get(case.name))
                if golden.expected == dump.sha256:
                    self.unchanged_count += 1
                else:
                    self.proposals.append(
                        self._create_proposal(pair_results, case.name, dump, golden, manifest)
                    )
            except GoldrunError as error:
                self.rejections.append((model.name, case.name, str(error)))

    def _create_proposal(
        self, pair_results: PairResults, case: str, dump: Dump, before: Golden, manifest: Manifest
    ) -> Proposal:
        """Return the proposal to replace the golden `before` with `dump`, or raise GoldrunError."""
        pair = pair_results.pair
        if not dump.kept:
            raise GoldrunError(
                "its dump was dropped. Add --failed, or check again with `keep_dumps: all`"
            )
        file = TensorFile(Path(self._results.get_dump_path(pair.target, pair.model, case)))
        if file.compute_sha256() != dump.sha256:
            raise GoldrunError(f"{file.path} changed since the check. Check again with --forceall")
        outputs = file.read_values()
        if any(value.name == FIRST_CALL_ONLY for value in outputs):
            raise GoldrunError("the target ran only the first of its calls")
        reject_all_nan_outputs(outputs, pair.policy)
        dump_golden = describe_golden(before.input, dump.sha256, outputs)
        after = replace(
            before,
            expected=dump.sha256,
            layers="",
            checksums=dump_golden.checksums,
            constant=dump_golden.constant,
        )
        recording = to_recording(pair, pair_results.info.get(case), self.reason)
        if source_recording := manifest.recordings.get(before.recording):
            recording = replace(
                recording,
                sources=source_recording.sources,
                opened=source_recording.opened,
                numpy=source_recording.numpy,
            )
        return Proposal(Edit(pair.model, case, before, after, recording), self.store, file.path)


def _require_unchanged_golden(case: Case, dump: Dump, spec: CaseSpec | None) -> Golden:
    """Return the current golden of `case`, or raise GoldrunError if it changed since the check."""
    if spec is None or spec.golden is None or spec.changed_setting or spec.error:
        raise GoldrunError("its input settings changed since the check. Check again")
    if spec.changed_sources:
        raise GoldrunError(f"{spec.changed_sources} changed. Run `goldrun record` first")
    golden = spec.golden
    if golden.input != case.input or golden.expected not in (case.expected, dump.sha256):
        raise GoldrunError("its golden changed since the check. Check again")
    return golden


def undo_last_change(store: GoldenStore, reason: str, dry_run: bool) -> str:
    """Undo the last change, or complete an interrupted undo, and return a summary line."""
    recovered = None if dry_run else store.recover_change()
    if recovered and recovered.action == "undo":
        return "Finished the undo that was interrupted"
    change, case_count = store.undo_last_change(reason, dry_run)
    return (
        f"{'Would undo' if dry_run else 'Undid'} the {change.action} "
        f"of {format_count(case_count, 'case')} by {change.who} at {change.when}: {change.reason}"
    )
