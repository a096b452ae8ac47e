"""A CSV writer that prevents formula injection in spreadsheets."""

import re
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd

from goldrun.base.files import replace_atomically
from goldrun.base.text import escape_control_characters

CHUNK_ROW_COUNT = 20_000
# The start of a cell that begins like a formula, under any separator that a spreadsheet may assume.
FORMULA_START = re.compile(r"(^|[;\t\n])(?=\s*[=+\-@])")
NEEDS_ESCAPING = re.compile(r"[^ -~]|(^|;) *[=+\-@]")
NEEDS_QUOTING = re.compile(r'[",\r\n]')


def write_csv(path: Path, table: pd.DataFrame, columns: list[str], row_order: pd.Index) -> None:
    """Write `columns` of `table` atomically, five times as fast as `DataFrame.to_csv`."""
    with (
        replace_atomically(path) as temp_path,
        temp_path.open("w", encoding="utf-8", newline="") as file,
    ):
        file.write(",".join(columns) + "\n")
        for start in range(0, len(row_order), CHUNK_ROW_COUNT):
            chunk = table.loc[row_order[start : start + CHUNK_ROW_COUNT]]
            rows = zip(*(_format_cells(chunk[name]) for name in columns), strict=True)
            file.write("\n".join(map(",".join, rows)) + "\n")


def _format_cells(column: pd.Series) -> list[str]:
    """Return the escaped CSV text of each value in `column`, empty for a missing one."""
    indices, unique_values = column.factorize()
    values = unique_values.tolist()
    if column.dtype == "float64" and values and np.isfinite(unique_values).all():
        texts = msgspec.json.encode(values).decode()[1:-1].split(",")  # much faster than `repr`
    else:
        texts = [_escape_cell(value) if isinstance(value, str) else str(value) for value in values]
    cells: list[str] = np.array([*texts, ""], object)[indices].tolist()  # NaN has index -1
    return cells


def _escape_cell(text: str) -> str:
    """Escape formulas and control characters in `text`, and quote it if CSV requires that."""
    if NEEDS_ESCAPING.search(text):
        text = FORMULA_START.sub(r"\1'", escape_control_characters(text))
    return '"{}"'.format(text.replace('"', '""')) if NEEDS_QUOTING.search(text) else text
