"""Register the model formats, and identify a model's files. Importing this loads no parser."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from goldrun.base.errors import GoldrunError
from goldrun.base.files import get_stat_key
from goldrun.base.hashes import FileCache, compute_digest, hash_file
from goldrun.base.lfs import reject_lfs_pointer_file
from goldrun.graph.model_format import ModelFormat, UnsupportedFormatError
from goldrun.graph.onnx.format import OnnxFormat, OrtFormat
from goldrun.graph.openvino import OpenVinoFormat
from goldrun.graph.tflite.format import CircleFormat, NnpackageFormat, TfliteFormat
from goldrun.graph.tflite.nnpackage import find_main_model, is_nnpackage, list_package_files

if TYPE_CHECKING:
    from goldrun.graph.graph import Graph


class UnknownFormat(ModelFormat[Any]):
    """Represent any other file, which only a runtime that accepts every format can run."""

    name = title = "other"

    def resolve_model_path(self, path: Path) -> Path | None:
        """Return None, so that a directory scan skips files of an unknown format."""
        return None


REGISTERED_FORMATS: tuple[ModelFormat[Any], ...] = (
    OnnxFormat(),
    TfliteFormat(),
    CircleFormat(),
    NnpackageFormat(),
    OrtFormat(),
    OpenVinoFormat(),
)
UNKNOWN_FORMAT = UnknownFormat()
FORMATS = {entry.name: entry for entry in REGISTERED_FORMATS}
FORMAT_BY_SUFFIX = {suffix: entry for entry in REGISTERED_FORMATS for suffix in entry.suffixes}
FORMATS_WITH_GRAPH = tuple(entry.name for entry in REGISTERED_FORMATS if entry.has_graph)
EDITABLE_FORMATS = tuple(entry.name for entry in REGISTERED_FORMATS if entry.is_editable)


class ModelFile(Struct, frozen=True):
    path: str
    sha256: str  # of the file, or a digest of all files if it has companions
    size: int
    stateful: bool  # a run changes the session, so each case needs a new one
    signatures: dict[str, str]  # the stat key of each file, taken before it was read

    def check_unchanged(self) -> None:
        """Raise GoldrunError if the files changed, so that a run never mixes two versions."""
        if all(get_stat_key(name) == stat_key for name, stat_key in self.signatures.items()):
            return
        path = Path(self.path)
        if not path.exists() or identify_model(path, FileCache()).sha256 != self.sha256:
            raise GoldrunError(f"{path} changed after this run began. Run again")


def detect_format(path: Path) -> ModelFormat[Any]:
    """Return the format that the suffix or the manifest of `path` indicates."""
    if model_format := FORMAT_BY_SUFFIX.get(path.suffix.lower()):
        return model_format
    return FORMATS[NnpackageFormat.name] if is_nnpackage(path) else UNKNOWN_FORMAT


def get_format_name(path: Path) -> str:
    """Return the format that the suffix or manifest of `path` indicates, or `other`."""
    return detect_format(path).name


def join_editable_titles(conjunction: str) -> str:
    """Return the editable formats for a message, as in "ONNX and TFLite"."""
    *titles, last_title = (FORMATS[name].title for name in EDITABLE_FORMATS)
    return f"{', '.join(titles)} {conjunction} {last_title}"


def read_graph(path: Path, signature_key: str = "") -> Graph:
    """Parse the main graph or `signature_key` at `path`; raise if no reader exists."""
    model_format = detect_format(path)
    if not model_format.has_graph:
        raise UnsupportedFormatError(
            f"goldrun reads the graphs of {', '.join(FORMATS_WITH_GRAPH)}, not of {path}. "
            "List the model that it was converted from, with this file under `variants`"
        )
    graph_path = find_main_model(path) if path.is_dir() else path
    reject_lfs_pointer_file(graph_path)
    graph: Graph = model_format.read_graph(graph_path, signature_key)
    return graph


def identify_model(path: Path, cache: FileCache) -> ModelFile:
    """Return the hash, size and statefulness of the model at `path`, including companion files."""
    if path.is_dir():
        members = list_package_files(path)
        stat_keys = {str(member): get_stat_key(member) for member in members}
        hashes = [(str(member.relative_to(path)), cache.get_hash(member)) for member in members]
        size = sum(member.stat().st_size for member in members)
        return ModelFile(str(path), compute_digest(hashes), size, True, stat_keys)
    stat_keys = {str(path): get_stat_key(path)}
    sha256, size, is_stateful, companion_names = cache.get_or_compute(path, _inspect_model_file)
    companions = [path.parent / name for name in companion_names if "\0" not in name]
    stat_keys |= {str(file): get_stat_key(file) for file in companions}
    existing_files = [file for file in companions if stat_keys[str(file)] and file.is_file()]
    if existing_files:
        sha256 = compute_digest(sha256, [cache.get_hash(file) for file in existing_files])
        size += sum(file.stat().st_size for file in existing_files)
    return ModelFile(str(path), sha256, size, is_stateful, stat_keys)


def _inspect_model_file(path: Path) -> tuple[Any, ...]:
    """Return the SHA-256 and size of `path`, followed by its FileProperties."""
    return hash_file(path), path.stat().st_size, *detect_format(path).inspect_file(path)
