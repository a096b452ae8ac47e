"""Resolution of all `models` entries into the project's models."""

import glob
import unicodedata
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from goldrun.base.errors import GoldrunError
from goldrun.base.hashes import FileCache
from goldrun.config.discovery import find_models, resolve_path
from goldrun.config.missing_files import MissingFiles
from goldrun.config.model_builder import ModelBuilder, PlaceholderResolver
from goldrun.config.naming import assign_default_names
from goldrun.config.patterns import PathPattern
from goldrun.config.project import ConfigError, Model, Project, RunOptions, Target
from goldrun.config.reading import locate_errors
from goldrun.config.schema import ConfigEntry, ModelEntry
from goldrun.config.signatures import add_signature_models
from goldrun.graph.formats import get_format_name
from goldrun.runtimes.runnable import Variant


@dataclass
class _Match:
    """Describes a file that a `models` entry matched."""

    location: str  # of the entry in the config
    builder: ModelBuilder
    path: Path
    base_name: str
    name: str  # empty until it is assigned, unless the entry sets `name`
    is_explicit: bool  # the entry names this file, not a glob or a directory
    error: str  # empty unless the file does not exist


def resolve_project(
    entries: list[tuple[str, ModelEntry]],
    config: ConfigEntry,
    targets: list[Target],
    options: RunOptions,
    cache: FileCache,
    selection: tuple[str, ...] = (),
) -> Project:
    """Resolve each (location, entry) of `entries` into models, and return the project."""
    missing_files = MissingFiles()
    store, placeholders = Path(options.goldens), PlaceholderResolver(missing_files)
    included: list[_Match] = []
    excluded: list[_Match] = []
    patterns: list[PathPattern] = []
    for location, entry in entries:
        with locate_errors(location):
            files, error = _find_files(entry.path, [Path(options.results), store])
            pattern = PathPattern(entry.path, tuple(entry.exclude))
            builder = ModelBuilder(entry, config, targets, cache, placeholders)
            is_explicit = bool(files) and files[0][0] == resolve_path(entry.path)
            previous_count = len(included)
            if not files:
                missing_files.entry_errors.append(f"{location}: {error}")
            if not is_explicit:
                patterns.append(pattern)
            for path, name in files:
                match = _Match(location, builder, path, name, entry.name or "", is_explicit, error)
                (excluded if pattern.is_excluded(path) else included).append(match)
            match_count = len(included) - previous_count
            if entry.name and match_count > 1:
                raise GoldrunError(f"`name` needs one model, and the path has {match_count}")
    if not included:
        missing_files.raise_if_selected([], ())
        raise ConfigError(f"{entries[0][0]}: `exclude` leaves no model")
    _assign_names(included, [], store, patterns)
    _assign_names(excluded, included, store, patterns)
    missing_files.model_errors += [
        (unicodedata.normalize("NFC", match.name), f"{match.location}: {match.error}")
        for match in (*included, *excluded)
        if match.error
    ]
    if not selection:  # before errors that a missing file may cause
        missing_files.raise_if_selected([], ())
    models = add_signature_models(_build_models(included), targets, cache)
    placeholders.report_unmatched_paths()
    missing_files.raise_if_selected(models, selection)
    excluded_names = sorted({match.name for match in excluded} - {model.name for model in models})
    return Project(options, models, targets, config.tolerance, excluded_names, patterns)


def _find_files(pattern: str, output_directories: list[Path]) -> tuple[list[tuple[Path, str]], str]:
    """Return the result of `find_models`, and its error message if it finds no file.

    A missing file of a known format is still returned, so that the other models keep their names
    and its goldens are not reported as orphans.
    """
    try:
        return find_models(pattern, output_directories), ""
    except GoldrunError as error:
        path = Path(pattern).expanduser()
        is_model_path = not (
            glob.has_magic(pattern) or path.exists() or get_format_name(path) == "other"
        )
        return [(path, path.stem)] if is_model_path else [], str(error)


def _assign_names(
    matches: list[_Match], other_matches: list[_Match], store: Path, patterns: list[PathPattern]
) -> None:
    """Set the default name of each unnamed match, avoiding conflicts with `other_matches`."""
    if not matches:
        return
    explicit_paths = {match.path for match in matches if match.is_explicit}
    unnamed = [m for m in matches if not m.name and (m.is_explicit or m.path not in explicit_paths)]
    files = [(match.path, match.base_name) for match in (*unnamed, *other_matches)]
    names = assign_default_names(files, store, patterns)
    for match in matches:
        match.name = match.name or names.get((match.path, match.base_name), match.base_name)


def _build_models(matches: list[_Match]) -> list[Model]:
    """Build the models. An explicit entry overrides globs, but inherits their variants."""
    explicit_paths = {match.path for match in matches if match.is_explicit}
    inherited: dict[Path, dict[str, Variant]] = defaultdict(dict)
    for match in matches:
        if match.path in explicit_paths and not match.is_explicit:
            with locate_errors(match.location):
                variants = match.builder.resolve_variants(match.path, match.name, match.location)
            inherited[match.path] |= variants
    models_by_name: dict[str, Model] = {}
    for match in matches:
        if match.is_explicit or match.path not in explicit_paths:
            with locate_errors(match.location):
                model = match.builder.build_model(
                    match.path, match.name, match.location, inherited[match.path]
                )
            other = models_by_name.setdefault(model.name.casefold(), model)
            if other != model:
                raise ConfigError(
                    f"{match.location}: two models are named '{model.name}': {other.path} and "
                    f"{model.path}. Give one a `name`"
                )
    return list(models_by_name.values())
