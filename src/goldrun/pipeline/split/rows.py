"""The settings of single-operator models, as rows of a CSV model sheet."""

import csv
import io
import json
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from goldrun.comparison.tolerance import Policy
from goldrun.graph.operator_spec import Category, Trait
from goldrun.graph.units import Unit
from goldrun.pipeline.record.quality import find_empty_outputs
from goldrun.pipeline.split.operator_model import OperatorModel
from goldrun.tensors.values import Tensor, Value

REAL_CASE = "real"
SMALL_CASE_BYTES = 64 << 10  # up to this size, an operator gets all seeds and edge cases
COLUMNS = ("path", "cases", "seeds", "edges", "outputs", "targets", "reference")

Row = dict[str, Any]


@dataclass
class NewOperator:
    source_model: str
    path: str
    case_path: str  # empty if it has no case of real data
    seed_count: int | None  # None: the config's default
    has_edge_cases: bool
    excluded_edge_cases: list[str]
    case_bytes: int
    has_empty_output: bool

    @classmethod
    def from_model(
        cls, model: OperatorModel, unit: Unit, source: str, path: str, case_path: str, seeded: bool
    ) -> Self:
        """Choose the settings for `model`. `seeded` says whether random inputs are legal."""
        is_small = seeded and model.case_bytes <= SMALL_CASE_BYTES
        seed_count = None if is_small else int(seeded or not model.inputs)
        excluded = _list_excluded_edge_cases(unit, model)
        is_empty = bool(find_empty_outputs(model.outputs, Policy()))
        return cls(
            source, path, case_path, seed_count, is_small, excluded, model.case_bytes, is_empty
        )

    def to_row(self, only: list[str], exclude: list[str]) -> Row:
        """Return the sheet row. `only` and `exclude` are the config's edge-case patterns."""
        row: Row = {"path": self.path}
        if self.case_path:
            row["cases"] = {REAL_CASE: self.case_path}
        if self.seed_count is not None:
            row["seeds"] = self.seed_count
        if not self.has_edge_cases:
            row["edges"] = False
        elif self.excluded_edge_cases and only:
            row["edges"] = {"exclude": [*exclude, *self.excluded_edge_cases]}
            if only != ["*"]:
                row["edges"]["only"] = only
        if self.has_empty_output:
            row["outputs"] = {"*": {"allow_empty": True}}
        return row


def _list_excluded_edge_cases(unit: Unit, model: OperatorModel) -> list[str]:
    """Return patterns of edge cases that no real model produces and correct kernels differ on."""
    patterns = []
    # Max-pooling kernels start from, or clamp to, the largest finite float.
    if unit.node.matches(Trait.WINDOWED) and unit.node.matches(Category.SELECTION):
        patterns.append("edge-*infinity*")
    # Graphs hold sizes, indices and masks in int64, which a runtime may store in fewer bits.
    if _has_only_small_int64(model.inputs):
        patterns.append("edge-wide-*")
    if unit.op == "Cast" and _has_only_small_int64(model.outputs):
        patterns.append("edge-huge")
    return patterns


def _has_only_small_int64(values: list[Value]) -> bool:
    """Return whether `values` include int64 tensors, and all of those fit in int32."""
    arrays = [v.array for v in values if isinstance(v, Tensor) and v.dtype == "int64"]
    return bool(arrays) and all(np.array_equal(array, array.astype(np.int32)) for array in arrays)


def parse_sheet(text: str) -> list[Row]:
    """Return the rows of the CSV `text`, with their nonempty cells as strings."""
    rows = csv.DictReader(io.StringIO(text))
    return [{column: cell for column, cell in row.items() if cell} for row in rows]


def format_sheet(rows: list[Row]) -> str:
    """Return `rows` as CSV text, with JSON for the cells that are not strings."""
    columns = [column for column in COLUMNS if any(column in row for row in rows)]
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(columns)
    for row in rows:
        cells = (row.get(column, "") for column in columns)
        writer.writerow(cell if isinstance(cell, str) else json.dumps(cell) for cell in cells)
    return buffer.getvalue()
