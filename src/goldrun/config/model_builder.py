"""Construction of a model from a `models` entry and one of its files."""

import glob
import re
import unicodedata
from dataclasses import replace
from pathlib import Path

from goldrun.base.errors import GoldrunError, describe_error, suggest_name
from goldrun.base.hashes import FileCache
from goldrun.base.names import validate_name
from goldrun.comparison.tolerance import OutputRule, Tolerance
from goldrun.config.discovery import create_missing_file_error, expand_pattern, resolve_path
from goldrun.config.input_settings import InputSettings
from goldrun.config.missing_files import MissingFiles
from goldrun.config.patterns import RESERVED_CASE_NAME, CaseGlob, PathPattern
from goldrun.config.project import ALL_TARGETS, REFERENCE, CaseFiles, Model, Target
from goldrun.config.schema import ConfigEntry, ModelEntry
from goldrun.config.targets import build_target, require_function_file
from goldrun.graph.formats import get_format_name
from goldrun.runtimes.runnable import Variant
from goldrun.tensors.hdf5 import HDF5_SUFFIXES

PLACEHOLDER = re.compile(r"\{(name|stem|folder)\}")


class PlaceholderResolver:
    """Resolves paths with placeholders. Such a path may be missing for some models, not all."""

    def __init__(self, missing_files: MissingFiles) -> None:
        self._missing_files = missing_files
        self._errors_by_path: dict[str, list[tuple[str, str]]] = {}  # model name and message
        self._matched_paths: set[str] = set()

    def resolve(
        self, text: str, fields: dict[str, str], location: str, allow_glob: bool = False
    ) -> tuple[Path, list[Path], str]:
        """Return the substituted path, the files that it matches, and the error if none match."""
        substituted = text
        if not Path(text).exists():
            substituted = PLACEHOLDER.sub(lambda match: fields[match[1]], text)
        path = resolve_path(substituted)
        try:
            if not allow_glob and not path.exists():
                raise create_missing_file_error(path)
            files = expand_pattern(substituted)
        except GoldrunError as error:
            name = unicodedata.normalize("NFC", fields["name"])
            if substituted == text:
                self._missing_files.model_errors.append((name, f"{location}: {error}"))
            else:
                message = f"{location}: no model has a file at '{text}': {error}"
                self._errors_by_path.setdefault(text, []).append((name, message))
            return path, [], str(error)
        self._matched_paths.add(text)
        return path, files, ""

    def report_unmatched_paths(self) -> None:
        """Add an error for each path with a placeholder that matches no file for any model."""
        for text, errors in self._errors_by_path.items():
            if text not in self._matched_paths:
                self._missing_files.model_errors += errors


class ModelBuilder:
    """Builds the models of one entry, and resolves their shared settings once."""

    def __init__(
        self,
        entry: ModelEntry,
        config: ConfigEntry,
        targets: list[Target],
        cache: FileCache,
        placeholders: PlaceholderResolver,
    ) -> None:
        target_names = [target.name for target in targets]
        self._tolerances_on: dict[str, dict[str, Tolerance]] = {}
        for output, rule in entry.outputs.items():
            for name, tolerance in rule.tolerance_on.items():
                self._tolerances_on.setdefault(name, {})[output] = tolerance
        by_target = {key: getattr(entry, key) for key in ("variants", "xfail", "targets")}
        for key, requested_names in (by_target | {"tolerance_on": self._tolerances_on}).items():
            for name in requested_names or ():
                if name not in target_names and (key, name) != ("xfail", ALL_TARGETS):
                    raise GoldrunError(
                        f"{key}: there is no target '{name}'. {suggest_name(name, target_names)}"
                    )
        self._entry, self._targets, self._cache = entry, targets, cache
        self._placeholders = placeholders
        self._seeds = tuple(dict.fromkeys(config.seeds if entry.seeds is None else entry.seeds))
        self._settings = InputSettings(
            entry.dims, entry.inputs, entry.generator or config.generator
        )
        # `nnfw` generates exactly the inputs of ONE's tools, which have no edge cases.
        supports_edge_cases = self._seeds and self._settings.generator == "default"
        requested = entry.edges or config.edges
        self._edge_case_filter = requested if supports_edge_cases and requested.only else None
        self._timeout = entry.timeout or config.timeout
        self._reference = build_target(REFERENCE, entry.reference or config.reference)
        self._outputs = {
            name: OutputRule(rule.tolerance, rule.ignore, rule.allow_nan, rule.allow_empty)
            for name, rule in entry.outputs.items()
            if rule.model_fields_set != {"tolerance_on"}  # it must not shadow a glob's rule
        }

    def resolve_variants(self, path: Path, name: str, location: str) -> dict[str, Variant]:
        """Return the variants by target, with placeholders filled for the model at `path`."""
        fields = _get_placeholder_fields(path, name)
        return {
            target: replace(variant, path=self._resolve_path(variant.path, fields, location))
            for target, variant in self._entry.variants.items()
        }

    def build_model(
        self, path: Path, name: str, location: str, inherited: dict[str, Variant]
    ) -> Model:
        """Build the model for `path`, with the variants `inherited` from globs that match it."""
        entry, name = self._entry, validate_name(unicodedata.normalize("NFC", name), "model")
        if entry.targets:
            inherited = {key: value for key, value in inherited.items() if key in entry.targets}
        cases, case_globs = self._resolve_cases(_get_placeholder_fields(path, name), location)
        model = Model(
            name,
            str(path),
            self._seeds,
            self._settings,
            self._timeout,
            self._reference,
            cases,
            inherited | self.resolve_variants(path, name, location),
            entry.tolerance,
            self._outputs,
            entry.xfail,
            tuple(entry.targets) if entry.targets else None,
            entry.layers,
            entry.signature,
            entry.resources,
            case_globs,
            self._edge_case_filter,
            entry.calls,
            entry.feedback,
            self._tolerances_on,
            tuple(entry.unordered),
        )
        for target in self._targets:
            _validate_target_support(model, target)
        if not any(model.get_runtime_config(target) for target in self._targets):
            raise GoldrunError(
                f"no target can run {path}. Add a target whose runtime takes its format, "
                "or give the model a variant"
            )
        return model

    def _resolve_path(self, text: str, fields: dict[str, str], location: str) -> str:
        """Return the path `text` with its placeholders replaced from `fields`."""
        return str(self._placeholders.resolve(text, fields, location)[0])

    def _resolve_cases(
        self, fields: dict[str, str], location: str
    ) -> tuple[dict[str, CaseFiles], tuple[CaseGlob, ...]]:
        """Return the entry's cases by name, and the globs that produced them."""
        cases: list[tuple[str, CaseFiles]] = []
        globs: list[CaseGlob] = []
        for name, files in self._entry.cases.items():
            prepare = files.get("prepare", "") if files.keys() == {"files", "prepare"} else ""
            if prepare:
                require_function_file(prepare)
                files = {"": files["files"]}
            if "" not in files:
                paths = {key: self._resolve_path(files[key], fields, location) for key in files}
                cases.append((name, CaseFiles(paths)))
                continue
            case_path, matches, error = self._placeholders.resolve(
                files[""], fields, location, allow_glob=True
            )
            if error:
                cases.append((name, CaseFiles({"": str(case_path)}, error=error)))
            elif matches == [case_path]:
                cases += self._list_file_cases(name, case_path, prepare)
            else:
                prefix = "" if glob.has_magic(name) else f"{name}-"
                pattern = PathPattern(str(case_path), tuple(self._entry.exclude))
                included = [path for path in matches if not pattern.is_excluded(path)]
                for path in included:
                    cases += self._list_file_cases(prefix + path.stem, path, prepare)
                excluded = {path.stem for path in matches} - {path.stem for path in included}
                globs.append(CaseGlob(prefix, pattern, tuple(sorted(excluded))))
        used_names = set()
        for name, _ in cases:
            is_reserved = RESERVED_CASE_NAME.fullmatch(validate_name(name, "case"))
            if is_reserved or name.casefold() in used_names:
                raise GoldrunError(f"cases: the name '{name}' is taken; choose another")
            used_names.add(name.casefold())
        return dict(cases), tuple(globs)

    def _list_file_cases(self, name: str, path: Path, prepare: str) -> list[tuple[str, CaseFiles]]:
        """Return the named cases in `path`: one per HDF5 record, or else a single case."""
        files, is_hdf5 = {"": str(path)}, path.suffix.lower() in HDF5_SUFFIXES
        if prepare:
            return [(name, CaseFiles(files, prepare=prepare))]
        try:
            record_count = self._cache.get_or_compute(path, _count_records) if is_hdf5 else 1
        except (GoldrunError, OSError) as error:
            return [(name, CaseFiles(files, error=describe_error(error)))]
        return [
            (f"{name}-{index}" if record_count > 1 else name, CaseFiles(files, index))
            for index in range(record_count)
        ]


def _validate_target_support(model: Model, target: Target) -> None:
    """Raise GoldrunError if `variants` or `targets` names `target`, and it cannot run `model`."""
    if model.targets and target.name not in model.targets:
        if target.name in model.variants:
            raise GoldrunError(f"it has a variant for '{target.name}', which `targets` leaves out")
    elif model.targets or target.name in model.variants:
        file = Path(model.get_path(target))
        has_unknown_format = not file.exists() and get_format_name(file) == "other"
        if not (
            model.get_runtime_config(target)
            if has_unknown_format
            else target.resolve_runtime_config(str(file))
        ):
            raise GoldrunError(
                f"the target '{target.name}' cannot take {model.get_path(target)}. "
                "Give it a variant in its own format"
            )


def _get_placeholder_fields(path: Path, name: str) -> dict[str, str]:
    """Return the values of `{name}`, `{stem}` and `{folder}` for the model at `path`."""
    return {"name": name, "stem": path.stem, "folder": str(path.parent)}


def _count_records(path: Path) -> int:
    """Return the number of records in the HDF5 file `path`, importing the reader lazily."""
    from goldrun.tensors.hdf5.read import count_records

    return count_records(path)
