"""Loading of config files into a project."""

import glob
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, permutations
from pathlib import Path
from typing import Any

from goldrun.base.errors import GoldrunError
from goldrun.base.hashes import FileCache
from goldrun.base.names import validate_name
from goldrun.config.discovery import expand_pattern
from goldrun.config.local_paths import require_local_paths
from goldrun.config.model_set import resolve_project
from goldrun.config.project import (
    DEFAULT_CONFIG,
    DEFAULT_TARGET,
    REFERENCE,
    ConfigError,
    Project,
    RunOptions,
    Target,
)
from goldrun.config.reading import locate_errors, parse_yaml, read_yaml, validate_entry
from goldrun.config.request import Request
from goldrun.config.schema import (
    ConfigEntry,
    HistoryEntry,
    ModelEntry,
    RunEntry,
    TargetEntry,
)
from goldrun.config.sheet import SHEET_SUFFIXES, read_sheet
from goldrun.config.target_names import validate_target
from goldrun.config.targets import build_target, find_runtime_by_name

MAX_CASES = 20_000_000


class ConfigSource:
    """Merges config files and then `values`. Later sources override earlier ones."""

    def __init__(self, files: Sequence[Path], values: Mapping[str, Any] | None = None) -> None:
        self._files, self._values = files, values or {}
        self.name = str(files[-1]) if files else "config"
        self._file_name = self.name if files else ""
        self._content: dict[str, Any] | None = None
        self._config: ConfigEntry | None = None

    @classmethod
    def from_snakemake(cls, files: Sequence[Path], values: Mapping[str, Any]) -> ConfigSource:
        """Create a source from Snakemake's config. It defaults to DEFAULT_CONFIG.

        The default applies if no file is named, unless it is absent and `values` has `models`.
        """
        values, cwd = dict(values), Path.cwd()
        paths = [Path(str(values.pop("configfile")))] if "configfile" in values else []
        paths += [file.relative_to(cwd) if file.is_relative_to(cwd) else file for file in files]
        if not paths and (DEFAULT_CONFIG.exists() or "models" not in values):
            paths = [DEFAULT_CONFIG]
        return cls(paths, values)

    def build_request(self) -> Request:
        """Return this run's validated `select`, `replace` and `regenerate` settings."""
        config = self.load_config()
        if config.replace and "replace" not in self._values:
            raise ConfigError(f"{self.name}: `replace` is for one run. Give it with --config")
        replace = config.replace
        if replace and not (replace.reason.strip() or replace.dry_run):
            raise ConfigError("replace: `reason` is required, and is stored in the manifest")
        models, targets = tuple(config.select.model), tuple(config.select.target)
        return Request(models, targets, replace, config.regenerate)

    def list_literal_paths(self) -> list[str]:
        """Return the model, variant and case paths that have no wildcard or placeholder."""
        entries = self.load_config().models
        paths = [entry.path for entry in entries]
        paths += [variant.path for entry in entries for variant in entry.variants.values()]
        for entry in entries:
            paths += [file for case in entry.cases.values() for file in case.values()]
        return [path for path in paths if not glob.has_magic(path) and "{" not in path]

    def read_merged_config(self) -> dict[str, Any]:
        """Return the merged, unvalidated config, which is read once."""
        if self._content is None:
            merged: dict[str, Any] = {}
            for override in (*map(read_yaml, self._files), self._values):
                merged = _merge_recursively(merged, override)
            self._content = merged
        return self._content

    def load_run_options(self) -> RunOptions:
        """Return the run options, with defaults for invalid keys, so errors can be reported."""
        valid_values: dict[str, Any] = {}
        for key in RunEntry.model_fields:
            with suppress(ConfigError, OSError, KeyError, TypeError):
                value = {key: self._read_key(key)}
                require_local_paths(validate_entry(RunEntry, value, self.name), self.name)
                valid_values |= value
        return _build_options(RunEntry.model_validate(valid_values), self._file_name)

    def load_config(self) -> ConfigEntry:
        """Return the validated config, which is parsed once."""
        if self._config is None:
            config = validate_entry(ConfigEntry, self.read_merged_config(), self.name)
            require_local_paths(config, self.name)
            self._config = config
        return self._config

    def list_resource_names(self) -> list[str]:
        """Return every requested resource name, since a rule must declare all that its jobs use."""
        config = self.load_config()
        runtimes = [config.reference, *(config.targets or {}).values()]
        models = [entry for _, entry in self._model_entries]
        runtimes += [model.reference for model in models]
        names = {name for entry in (*runtimes, *models) if entry for name in entry.resources}
        return sorted(names - {"threads"})

    def build_project(
        self, cache: FileCache | None = None, selection: tuple[str, ...] = ()
    ) -> Project:
        """Resolve the config. Files may be missing for models that `selection` does not match."""
        config = self.load_config()
        options = _build_options(config, self._file_name)
        with locate_errors(self.name):
            validate_directories(options)
        with locate_errors(f"{self.name}: reference"):
            build_target(REFERENCE, config.reference)
        targets: list[Target] = []
        entries = config.targets or {DEFAULT_TARGET: TargetEntry()}
        for name, entry in entries.items():
            with locate_errors(f"{self.name}: targets.{name}"):
                if validate_name(name, "target").casefold() in {t.name.casefold() for t in targets}:
                    raise GoldrunError("another target differs from it only in letter case")
                targets.append(build_target(name, entry))
        project = resolve_project(
            self._model_entries, config, targets, options, cache or FileCache(), selection
        )
        for target in targets:
            if selection and not any(model.get_runtime_config(target) for model in project.models):
                continue  # its models may be those of a glob that matches no file
            with locate_errors(f"{self.name}: targets.{target.name}"):
                runtime = entries[target.name].runtime or find_runtime_by_name(target.name)
                validate_target(target, project.models, has_explicit_runtime=bool(runtime))
        if sum(len(model.seeds) for model in project.models) * len(targets) > MAX_CASES:
            raise ConfigError(f"{self.name} plans more than {MAX_CASES:,} cases; split it")
        return project

    def _read_key(self, key: str) -> Any:
        """Return a top-level value. If the file is invalid, parse only the block of `key`."""
        try:
            return self.read_merged_config()[key]
        except ConfigError:
            text = Path(self.name).read_text(errors="replace")
            block = re.search(rf"^{key}:.*(\n[ -].*)*", text, re.MULTILINE)
            return parse_yaml(block[0] if block else "", self.name)[key]

    @cached_property
    def _model_entries(self) -> list[tuple[str, ModelEntry]]:
        """Return each model entry with its source location, with sheets expanded to rows."""
        return list(self._expand_sheets())

    def _expand_sheets(self) -> Iterator[tuple[str, ModelEntry]]:
        """Yield each model entry with its location, and replace a sheet's entry with its rows."""
        for index, entry in enumerate(self.load_config().models):
            location = f"{self.name}: models[{index}]"
            if not entry.path.lower().endswith(SHEET_SUFFIXES):
                yield location, entry
                continue
            with locate_errors(location):
                sheets = expand_pattern(entry.path)
            for row_location, cells in chain.from_iterable(map(read_sheet, sheets)):
                row_entry = validate_entry(ModelEntry, cells, row_location)
                require_local_paths(row_entry, row_location)
                overrides = {key: getattr(row_entry, key) for key in row_entry.model_fields_set}
                overrides["variants"] = entry.variants | row_entry.variants
                yield row_location, entry.model_copy(update=overrides)


def load_project(configfile: Path | None, selection: tuple[str, ...] = ()) -> Project:
    """Resolve `configfile`, or DEFAULT_CONFIG if it is None, into a Project."""
    return ConfigSource([configfile or DEFAULT_CONFIG]).build_project(selection=selection)


def validate_directories(options: RunOptions) -> None:
    """Raise GoldrunError if the directories overlap or `results` is not a usable path.

    `results` may be deleted at any time, so it must contain no persistent data.
    """
    if re.search("[{}]", options.results):
        raise GoldrunError("results: Snakemake treats braces as wildcards; choose another path")
    directories = {
        key: Path(path).resolve()
        for key in ("goldens", "results", "history")
        if (path := getattr(options, key))
    }
    for (key, inner), (other, outer) in permutations(directories.items(), 2):
        if inner.is_relative_to(outer):
            raise GoldrunError(f"`{key}` is inside `{other}` ({outer}). Use separate directories")
    if Path(options.baseline).resolve().is_relative_to(directories["results"]):
        raise GoldrunError("`baseline` is inside `results`. Keep it beside the config")
    if Path.cwd().is_relative_to(directories["results"]):
        raise GoldrunError("`results` contains the working directory. Give it its own directory")


def _build_options(entry: RunEntry, file: str) -> RunOptions:
    """Convert `entry` to RunOptions for the config `file`, expanding `~` in paths."""
    history, explain = entry.history or HistoryEntry(), entry.explain
    return RunOptions(
        file,
        str(Path(entry.goldens).expanduser()),
        str(Path(entry.results).expanduser()),
        history.path and str(Path(history.path).expanduser()),
        history.keep,
        entry.keep_dumps,
        None if explain is True else int(explain),
        entry.notify,
        str(Path(entry.baseline).expanduser()),
    )


def _merge_recursively(base: Any, override: Any) -> Any:
    """Return `base` with `override` applied: mappings merge, and other values replace."""
    if not isinstance(base, dict) or not isinstance(override, Mapping):
        return override
    return base | {key: _merge_recursively(base.get(key), value) for key, value in override.items()}
