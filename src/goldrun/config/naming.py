"""Default names for model files that differ only in their suffix, such as a.onnx and a.tflite."""

from collections import defaultdict
from pathlib import Path

import msgspec
from msgspec import Struct

from goldrun.config.patterns import PathPattern


class _Recording(Struct):
    model_path: str


class _Manifest(Struct):
    """Holds the manifest fields that identify the model file of its goldens."""

    recordings: dict[str, _Recording] = {}


def assign_default_names(
    files: list[tuple[Path, str]], store: Path, patterns: list[PathPattern]
) -> dict[tuple[Path, str], str]:
    """Map each (path, base name) to that base name, with the file suffix added if it is ambiguous.

    A file keeps the name of its recorded goldens when other files are added or removed.
    """
    paths_by_name = defaultdict(set)
    for path, base_name in files:
        paths_by_name[base_name.casefold()].add(path)

    def choose_name(path: Path, base_name: str) -> str:
        """Return `base_name`, plus the file suffix if other files or goldens require it."""
        suffixed_name = base_name + _get_suffix(path)
        conflicts = {
            other.name
            for other in paths_by_name[base_name.casefold()]
            if _get_suffix(other) != _get_suffix(path)
        }
        recorded_paths = _read_model_paths(store / base_name)
        recorded_names = {recorded.name for recorded in recorded_paths}
        if path.name in recorded_names and conflicts.isdisjoint(recorded_names):
            return base_name
        if conflicts or any(p.name == path.name for p in _read_model_paths(store / suffixed_name)):
            return suffixed_name
        for recorded in recorded_paths:
            differs_in_suffix = recorded.stem == path.stem and recorded.name != path.name
            if differs_in_suffix and any(pattern.matches_glob(recorded) for pattern in patterns):
                return suffixed_name
        return base_name

    return {file: choose_name(*file) for file in files}


def _get_suffix(path: Path) -> str:
    """Return the file extension of `path`, or `.nnpackage` for a directory."""
    return ".nnpackage" if path.is_dir() else path.suffix


def _read_model_paths(directory: Path) -> list[Path]:
    """Return the model path of each recording in the manifest in `directory`."""
    try:
        manifest = msgspec.json.decode((directory / "manifest.json").read_bytes(), type=_Manifest)
    except OSError, msgspec.DecodeError:
        return []  # the store reports a corrupt manifest as that model's error
    return [Path(recording.model_path) for recording in manifest.recordings.values()]
