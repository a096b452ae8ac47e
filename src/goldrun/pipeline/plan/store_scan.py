"""Classification of a model's stored cases as ready to run, missing, stale or damaged."""

import os
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from goldrun.base.errors import GoldrunError, describe_error
from goldrun.base.text import format_count, format_list
from goldrun.comparison.tolerance import Policy
from goldrun.config.project import Model, Project
from goldrun.config.signatures import list_signature_models
from goldrun.graph.formats import detect_format
from goldrun.pipeline.plan.fingerprints import Fingerprints
from goldrun.pipeline.results.stages import Case, CaseErrorKind, CaseStage, PlannedCase
from goldrun.storage.case_specs import CaseSpec, list_case_specs
from goldrun.storage.input_spec import InputSpec
from goldrun.storage.manifest import (
    Manifest,
    NewerFormatError,
    Recording,
    create_empty_manifest,
    format_empty_output_error,
)
from goldrun.storage.store import GoldenStore, MissingFileError

NO_CASES_MESSAGE = (
    "the model has no cases, so nothing is compared. "
    "Give it `seeds` or `cases`, or run `goldrun import`"
)


@dataclass(frozen=True)
class StoredModel:
    results: list[CaseStage]  # those with no problem are ready to run
    manifest: Manifest
    recordings: list[Recording]
    input_spec: InputSpec | None
    uncovered: list[str]
    lacks_edge_cases: bool
    unconfirmed: dict[str, str]  # for each case whose reference changed: its message if stale

    def drop_extreme_cases(self, target: str) -> StoredModel:
        """Return this model without its extreme-value cases, noting them as uncovered."""
        cases = self.manifest.cases.items()
        extreme_names = {name for name, golden in cases if golden.is_extreme}
        results = [stage for stage in self.results if stage.case.name not in extreme_names]
        if results == self.results:
            return self
        skipped = format_count(len(self.results) - len(results), "edge case")
        note = f"{skipped} with extreme values on '{target}'"
        return replace(self, results=results, uncovered=[*self.uncovered, note])

    def needs_variables(self) -> bool:
        """Return whether any golden depends on model variables that persist across calls."""
        return any(golden.variables for golden in self.manifest.cases.values())

    def has_imported_cases(self) -> bool:
        """Return whether any golden was imported instead of recorded."""
        return any(golden.imported for golden in self.manifest.cases.values())

    def get_input_independent_outputs(self, policy: Policy) -> dict[str, str]:
        """Map each input-independent output that `policy` does not ignore to its reason."""
        reasons = self.manifest.find_input_independent_outputs().items()
        return {name: reason for name, reason in reasons if not policy.get_rule(name).ignore}


class StoreScanner:
    def __init__(self, project: Project, fingerprints: Fingerprints, store: GoldenStore) -> None:
        self._project, self._fingerprints, self._store = project, fingerprints, store
        configured_names = {model.name for model in project.models} | set(project.excluded)
        self.unlisted = sorted(set(store.list_models()) - configured_names)

    def scan_model(self, model: Model) -> StoredModel:
        """Read the manifest of `model`, and classify each case as ready to run or blocked."""
        manifest, manifest_error = create_empty_manifest(), ""
        try:
            manifest = self._store.read_manifest(model.name)
        except NewerFormatError:
            raise
        except GoldrunError as error:
            manifest_error = str(error)
        try:
            specs = list_case_specs(model, manifest, self._fingerprints.cache)
        except (GoldrunError, OSError) as error:  # the reference's sources cannot be read
            specs = [CaseSpec(name, error=describe_error(error)) for name in manifest.cases]
        empty_outputs = manifest.find_empty_outputs(Policy(outputs=model.outputs), model.seeds)
        results = [self._plan_case(model, spec, empty_outputs) for spec in specs]
        results += self._list_vanished_cases(model, manifest, {spec.name for spec in specs})
        results = results or [_create_blocked_case("", "missing", NO_CASES_MESSAGE)]
        if manifest_error:
            results = [stage.with_error("golden", manifest_error) for stage in results]
        elif not manifest.cases and (old_name := self._find_previous_name(model)):
            advice = f"no golden yet. If it was '{old_name}', rename its goldens' directory"
            results = [stage.with_error("missing", advice) for stage in results]
        goldens = [case.golden for case in specs if case.golden]
        recording_keys = dict.fromkeys(golden.recording for golden in goldens)
        recordings = [
            manifest.recordings[key] for key in recording_keys if key in manifest.recordings
        ]
        sources = filter(None, (manifest.edges, *recordings))
        uncovered = [part for source in sources for part in source.unreached]
        edge_case_names = manifest.edges.names if manifest.edges else []
        if (
            model.edge_case_filter
            and edge_case_names
            and not any(map(model.edge_case_filter.matches_name, edge_case_names))
        ):
            uncovered.append(
                f"all edge cases (`edges` matches none of {format_list(edge_case_names)})"
            )
        recipe_keys = (golden.recipe for golden in goldens if golden.recipe)
        return StoredModel(
            results,
            manifest,
            recordings,
            next(map(manifest.recipes.get, recipe_keys), None),
            uncovered,
            bool(model.edge_case_filter and manifest.cases and manifest.edges is None),
            {
                case.name: self._describe_stale(case.changed_sources)
                for case, result in zip(specs, results, strict=False)
                if case.changed_sources and isinstance(result, PlannedCase)
            },
        )

    def _describe_stale(self, changed: str) -> str:
        """Return the message that `changed` made a golden stale, with the command to fix it."""
        command = self._format_command("record")
        return f"{changed} changed since. Run `{command} --replace --reason WHY`"

    def iter_vanished_models(self) -> Iterator[tuple[str, list[CaseStage]]]:
        """Yield the models that have goldens, but whose file or signature no longer exists."""
        for name, manifest in self._unlisted_manifests.items():
            paths = [recording.model_path for recording in manifest.recordings.values()]
            matching_paths = list(filter(self._project.matches_model_glob, paths))
            if matching_paths and not any(map(os.path.exists, paths)):
                subject = f"the model {matching_paths[0]}"
            elif self._is_vanished_signature(name, paths):
                subject = f"the signature of {name}"
            else:
                continue
            message = self._format_vanished_message(subject)
            yield name, [_create_blocked_case(case, "vanished", message) for case in manifest.cases]

    def _is_vanished_signature(self, name: str, paths: list[str]) -> bool:
        """Return whether `name` is a signature that a model file in `paths` no longer has."""
        return any(
            name.startswith(f"{model.name}__")
            and not model.signature
            and name not in list_signature_models(model, self._fingerprints.cache)
            for model in self._project.models
            if model.path in paths and detect_format(Path(model.path)).has_signatures
        )

    def is_unrecorded_signature(self, model: Model) -> bool:
        """Return whether `model` is an extra signature of a model recorded with only its first."""
        with suppress(GoldrunError):
            if model.parent_name and not self._store.read_manifest(model.name).cases:
                main_manifest = self._store.read_manifest(model.parent_name)
                return bool(main_manifest.cases) and main_manifest.edges is None
        return False

    def _list_vanished_cases(
        self, model: Model, manifest: Manifest, configured_names: set[str]
    ) -> list[CaseStage]:
        """Return a blocked case for each golden whose input file no longer exists."""
        return [
            _create_blocked_case(
                name, "vanished", self._format_vanished_message(f"the file of the case '{name}'")
            )
            for name, golden in manifest.cases.items()
            if name not in configured_names and not golden.recipe and model.matches_case_glob(name)
        ]

    def _format_vanished_message(self, subject: str) -> str:
        """Return the error for `subject`, which has goldens but no longer exists."""
        return (
            f"{subject} has goldens, but no longer exists. Restore it, list it under `exclude`, "
            f"or remove its goldens with `{self._format_command('prune', '--delete')}`"
        )

    def _plan_case(self, model: Model, spec: CaseSpec, empty_outputs: list[str]) -> CaseStage:
        """Return `spec` as a planned case, or as a blocked one if it cannot be checked."""
        name, golden = spec.name, spec.golden
        if spec.error:
            return _create_blocked_case(name, "setup", spec.error)
        if golden is None:
            return _create_blocked_case(
                name, "missing", f"no golden yet. Run `{self._format_command('record')}`"
            )
        if spec.changed_setting:
            return _create_blocked_case(name, "stale", self._describe_stale(spec.changed_setting))
        if empty_outputs and spec.seed is not None:
            return _create_blocked_case(name, "golden", format_empty_output_error(empty_outputs[0]))
        try:
            stat_key, size = self._store.stat_golden(model.name, name)
        except MissingFileError as error:
            return _create_blocked_case(
                name, "golden", f"{error}. `{self._format_command('record')}` restores it"
            )
        return PlannedCase(Case(name, golden.input, golden.expected, golden.layers, stat_key, size))

    def _find_previous_name(self, model: Model) -> str:
        """Return the unconfigured name whose goldens came from the same model file, if any."""
        with suppress(GoldrunError):
            file = self._fingerprints.get_runnable(model, model.reference).file
            return self._unlisted_by_hash.get(file.sha256, "")
        return ""

    @cached_property
    def _unlisted_manifests(self) -> dict[str, Manifest]:
        """Return the readable manifests of stored models that the config omits, by name."""
        manifests = {}
        for name in self.unlisted:
            with suppress(GoldrunError):
                manifests[name] = self._store.read_manifest(name)
        return manifests

    @cached_property
    def _unlisted_by_hash(self) -> dict[str, str]:
        """Map each recorded model SHA-256 to the name of a stored model not in the config."""
        return {
            recording.model_sha256: name
            for name, manifest in self._unlisted_manifests.items()
            for recording in manifest.recordings.values()
        }

    def _format_command(self, *arguments: str) -> str:
        """Return the shell-quoted goldrun command with `arguments` for this project."""
        return shlex.join(self._project.options.build_command(*arguments))


def _create_blocked_case(name: str, kind: CaseErrorKind, message: str) -> CaseStage:
    """Return a case `name` that cannot be evaluated, with an error of `kind`."""
    return PlannedCase(Case(name)).with_error(kind, message)
