"""Rejection of URLs in the config keys that require a local path."""

from collections.abc import Iterator

from goldrun.base.urls import require_local_path
from goldrun.config.reading import locate_errors
from goldrun.config.schema import ConfigEntry, Entry, ModelEntry, RunEntry, RuntimeEntry


def require_local_paths(entry: Entry, location: str) -> None:
    """Raise ConfigError, naming `location` and the key, if a path in `entry` is a URL."""
    for key, path in _iterate_paths(entry):
        with locate_errors(f"{location}: {key}"):
            require_local_path(path)


def _iterate_paths(entry: Entry | None, prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield the key and the value of each path in `entry`."""
    if isinstance(entry, RunEntry):
        yield from ((key, getattr(entry, key)) for key in ("goldens", "results", "baseline"))
        if entry.history:
            yield "history", entry.history.path
    if isinstance(entry, ConfigEntry):
        for index, model in enumerate(entry.models):
            yield from _iterate_paths(model, f"models[{index}].")
        for name, target in (entry.targets or {}).items():
            yield from _iterate_paths(target, f"targets.{name}.")
    if isinstance(entry, ConfigEntry | ModelEntry):
        yield from _iterate_paths(entry.reference, f"{prefix}reference.")
    if isinstance(entry, ModelEntry):
        yield f"{prefix}path", entry.path
        for name, variant in entry.variants.items():
            yield f"{prefix}variants.{name}", variant.path
        for name, files in entry.cases.items():
            yield from ((f"{prefix}cases.{name}", path) for path in files.values())
    if isinstance(entry, RuntimeEntry):
        file_keys = [key for key, setting in entry.declared_settings.items() if setting.is_file]
        for key in ("python", "conda", *file_keys):
            paths = getattr(entry, key) or []
            for path in [paths] if isinstance(paths, str) else paths:
                yield prefix + key, path
