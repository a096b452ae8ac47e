"""Define OpenVINO's intermediate representation, whose graph goldrun does not read."""

from pathlib import Path
from typing import Any

from goldrun.graph.model_format import FileProperties, ModelFormat


class OpenVinoFormat(ModelFormat[Any]):
    name, title, suffixes, default_runtime = "openvino", "OpenVINO", (".xml",), "openvino"

    def resolve_model_path(self, path: Path) -> Path | None:
        """Return `path` if its `.bin` weights file exists beside it, or else None."""
        return path if path.with_suffix(".bin").exists() else None

    def inspect_file(self, path: Path) -> FileProperties:
        """Report the `.bin` weights file as a companion of `path`, without reading it."""
        return FileProperties(companion_names=(path.with_suffix(".bin").name,))
