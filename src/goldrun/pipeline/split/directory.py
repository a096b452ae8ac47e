"""The directory of a split project. Only `split.json` and unedited settings are rewritten."""

import hashlib
import itertools
import os
from collections.abc import Callable
from pathlib import Path

from goldrun.analysis.operator_extraction.identity import OperatorIdentity
from goldrun.base.errors import GoldrunError
from goldrun.base.files import replace_atomically, write_atomically
from goldrun.base.hashes import hash_file
from goldrun.config.project import DEFAULT_CONFIG
from goldrun.graph.units import Unit
from goldrun.pipeline.split.index import OperatorEntry, SkippedOperator, SplitIndex, read_index
from goldrun.pipeline.split.operator_model import OperatorModel
from goldrun.pipeline.split.rows import NewOperator, Row, format_sheet, parse_sheet
from goldrun.tensors.npz import write_npz

SHEET_DIRECTORY = Path("config", "models")


def initialize_split_directory(root: Path) -> None:
    """Write an empty index unless `root` has one. Raise GoldrunError if it has other files."""
    if read_index(root) is not None:
        return
    if os.path.lexists(root) and (
        not root.is_dir() or any(path.name != ".git" for path in root.iterdir())
    ):
        raise GoldrunError(f"{root} is not empty, and has no split.json. Give --to a new directory")
    SplitIndex(1).write(root)


class SplitDirectory:
    def __init__(self, root: Path) -> None:
        self.root, self.index = root, read_index(root) or SplitIndex(1)
        self.added_operators: dict[str, NewOperator] = {}
        self.changed_operators: list[
            str
        ] = []  # operators whose missing file was rebuilt with a new hash

    def has_operator(self, name: str) -> bool:
        """Return whether the operator `name` is in the index and its model file exists."""
        entry = self.index.operators.get(name)
        return entry is not None and (self.root / entry.file).exists()

    def add_operator(
        self,
        identity: OperatorIdentity,
        unit: Unit,
        suffix: str,
        model: OperatorModel,
        source_model: str,
        has_real_inputs: bool,
        seeded: bool,
    ) -> None:
        """Write an operator's model and real inputs, and add it to the index.

        Its name contains a hash, so unindexed files of that name are from an interrupted split.
        """
        name, sha256 = identity.name, hashlib.sha256(model.content).hexdigest()
        path = f"models/{name}.{suffix}"
        case_path = f"cases/{name}.npz" if has_real_inputs and model.inputs else ""
        entry = self.index.operators.get(name)
        if case_path and not (entry and (self.root / case_path).exists()):
            with replace_atomically(self.root / case_path) as temporary_path:
                write_npz(temporary_path, model.inputs)
        write_atomically(self.root / path, model.content)
        if entry:
            if entry.sha256 != sha256:
                self.changed_operators.append(name)
            entry.sha256 = sha256
            return
        self.added_operators[name] = NewOperator.from_model(
            model, unit, source_model, path, case_path, seeded
        )
        entry = OperatorEntry(identity.op, identity.dtype, path, sha256, identity.family)
        entry.has_edges, entry.shrunk = self.added_operators[name].has_edge_cases, model.is_shrunk
        entry.origins[source_model] = []
        self.index.operators[name] = entry

    def set_origins(
        self, model: str, nodes: dict[str, list[str]], skipped: set[SkippedOperator]
    ) -> None:
        """Replace the index's record of `model`: its `nodes` by operator, and those `skipped`."""
        for name, operator in self.index.operators.items():
            operator.origins.pop(model, None)
            if name in nodes:
                operator.origins[model] = nodes[name]
        others = [entry for entry in self.index.left_out if entry.model != model]
        self.index.left_out = sorted([*others, *skipped])

    def list_source_models(self) -> set[str]:
        """Return the names of the source models that the index mentions."""
        names = {model for entry in self.index.operators.values() for model in entry.origins}
        return names | {entry.model for entry in self.index.left_out}

    @property
    def is_config_edited(self) -> bool:
        """Return whether the config file exists and differs from what was last written."""
        path = self.root / DEFAULT_CONFIG
        return path.exists() and hash_file(path) != self.index.config_sha256

    def update_sheet_targets(self, apply_targets: Callable[[Row], Row]) -> None:
        """Update the `targets` cells of unedited sheets, so that a new target runs their rows."""
        if self.is_config_edited:
            return
        for name, sha256 in self.index.sheets.items():
            path = self.root / SHEET_DIRECTORY / name
            if path.is_file() and hash_file(path) == sha256:
                rows = parse_sheet(path.read_text(encoding="utf-8"))
                self._write_sheet(path, list(map(apply_targets, rows)))

    def write_project(self, config: str, build_row: Callable[[NewOperator], Row]) -> None:
        """Write the config, the index and a new sheet, so that users can edit earlier sheets."""
        self._assign_edge_cases()
        if self.added_operators:
            paths = (self.root / SHEET_DIRECTORY / f"{number}.csv" for number in itertools.count(1))
            rows = [build_row(self.added_operators[name]) for name in sorted(self.added_operators)]
            self._write_sheet(next(path for path in paths if not os.path.lexists(path)), rows)
        if not self.is_config_edited:
            write_atomically(self.root / DEFAULT_CONFIG, config)
            self.index.config_sha256 = hash_file(self.root / DEFAULT_CONFIG)
        self.index.operators = dict(sorted(self.index.operators.items()))
        self.index.write(self.root)

    def _write_sheet(self, path: Path, rows: list[Row]) -> None:
        """Write `rows` to the sheet at `path`, and record its SHA-256 in the index."""
        write_atomically(path, format_sheet(rows))
        self.index.sheets[path.name] = hash_file(path)

    def _assign_edge_cases(self) -> None:
        """Enable edge cases for each family's smallest operator: extreme values ignore size."""
        covered = {entry.family for entry in self.index.operators.values() if entry.has_edges}
        for name, operator in sorted(
            self.added_operators.items(), key=lambda item: item[1].case_bytes
        ):
            entry = self.index.operators[name]
            if operator.seed_count and entry.family not in covered:
                covered.add(entry.family)
                entry.has_edges = operator.has_edge_cases = True
