"""Parsing of model entries from a CSV, TSV or Excel sheet."""

import codecs
import csv
import io
import json
import re
from itertools import zip_longest
from pathlib import Path
from typing import Any

from goldrun.base.errors import suggest_name
from goldrun.comparison.tolerance import FLOAT_CRITERIA
from goldrun.config.project import ConfigError
from goldrun.config.reading import parse_yaml, read_file

SHEET_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
CRITERION_COLUMNS = (*FLOAT_CRITERIA, "steps")
TEXT_COLUMNS = (
    "path", "name", "generator", "signature", "layers", "edges", "tolerance", "xfail", "exclude",
)  # fmt: skip
MAPPING_COLUMNS = ("dims", "inputs", "cases", "variants", "outputs", "reference", "resources")
COMMENT_COLUMNS = ("note", "notes", "comment", "comments", "remark", "remarks", "description")
COLUMNS = (
    *TEXT_COLUMNS, "seeds", "targets", "timeout", *CRITERION_COLUMNS, *MAPPING_COLUMNS,
    *COMMENT_COLUMNS,
)  # fmt: skip
SEPARATORS = ",;\t|"
# The error values of spreadsheet formulas: #N/A, #REF!, #NAME?, and their translations.
FORMULA_ERROR = re.compile(r"#(N/[A-Z]|NV|[^\sa-z#]+[!?])")

Rows = list[list[str]]


def read_sheet(path: Path) -> list[tuple[str, dict[str, Any]]]:
    """Return the source location and the model entry of each row."""
    parse = _parse_workbook if path.suffix.lower() == ".xlsx" else _parse_text
    header_index, separator, rows = parse(path, read_file(path))
    header = _parse_header(path, rows[0])
    entries = []
    for row_number, row in enumerate(rows[1:], header_index + 2):
        location = f"{path}, row {row_number}"
        pairs = zip_longest(header, map(str.strip, row), fillvalue="")
        cells = {column: cell for column, cell in pairs if cell}
        if cells and not _is_comment_row(cells, header):
            entries.append((location, _parse_row(location, cells, separator)))
    if not entries:
        raise ConfigError(f"{path} lists no model below its header")
    return entries


def _parse_workbook(path: Path, content: bytes) -> tuple[int, str, Rows]:
    """Return the header's index, a comma as separator, and the rows from the header on.

    A workbook's numbers have a decimal point, as those in a comma-separated file do.
    """
    from openpyxl import load_workbook

    try:
        workbook = load_workbook(io.BytesIO(content), data_only=True)
    except Exception as error:  # zip, XML and openpyxl errors share no base class
        raise ConfigError(f"{path} is not an Excel workbook ({error}). Save it again") from error
    tables = {}
    for worksheet in workbook.worksheets:
        rows = [["" if cell is None else str(cell) for cell in row] for row in worksheet.values]
        header_index = next((i for i, row in enumerate(rows) if _is_header(row)), None)
        if header_index is not None:
            tables[worksheet.title] = header_index, ",", rows[header_index:]
    if len(tables) > 1:
        raise ConfigError(f"{path}: the tabs {', '.join(tables)} all list models; keep one")
    if not tables:
        raise _create_header_error(path)
    return tables.popitem()[1]


def _parse_text(path: Path, content: bytes) -> tuple[int, str, Rows]:
    """Return the header's index, the separator, and the rows from the header on."""
    import pandas as pd

    if content in (b"", codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        raise ConfigError(f"{path} is empty. It needs a header row with a column named 'path'")
    lines = re.split(r"\r\n?|\n", _decode_text(content))
    header_index, separator = _find_header(path, lines)
    try:
        table = pd.read_csv(
            io.StringIO("\n".join(lines[header_index:])),
            sep=separator,
            header=None,
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        cause = re.sub(r"(?<=line )\d+", lambda line: str(int(line[0]) + header_index), str(error))
        raise ConfigError(
            f"{path}: {cause.rpartition('error: ')[2].strip()}. "
            f"Put a cell that holds {separator!r} in quotes"
        ) from None
    return header_index, separator, table.to_numpy().tolist()


def _decode_text(content: bytes) -> str:
    """Decode `content` as its byte order mark says, else as UTF-8, else as Windows-1252."""
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError:
        return content.removeprefix(codecs.BOM_UTF8).decode("cp1252", errors="replace")


def _find_header(path: Path, lines: list[str]) -> tuple[int, str]:
    """Return the index of the header line and its separator."""
    for header_index, line in enumerate(lines):
        for separator in sorted(SEPARATORS, key=line.count, reverse=True):
            cells = next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True))
            if _is_header(cells):
                # A single column has no separator, so a comma in it is part of a path.
                return header_index, separator if len(cells) > 1 else "\t"
    raise _create_header_error(path)


def _create_header_error(path: Path) -> ConfigError:
    """Return the error for a sheet that has no header row with a `path` column."""
    return ConfigError(f"{path} has no header row with a column named 'path'")


def _is_header(cells: list[str]) -> bool:
    """Return whether one of `cells` is `path`, ignoring case and surrounding spaces."""
    return any(cell.strip().lower() == "path" for cell in cells)


def _parse_header(path: Path, cells: list[str]) -> list[str]:
    """Return the normalized column names, rejecting unknown or duplicate ones."""
    header = [re.sub(r"[\s-]+", "_", cell.strip().lower()) for cell in cells]
    for column in filter(None, header):
        if column not in COLUMNS and not column.startswith("#"):
            raise ConfigError(
                f"{path}: unknown column '{column}'. {suggest_name(column, COLUMNS)} "
                "Start a header with # to have its column skipped"
            )
        if header.count(column) > 1:
            raise ConfigError(f"{path}: the column '{column}' appears twice; remove one")
    return header


def _is_comment_column(column: str) -> bool:
    """Return whether `column` is ignored: it is in COMMENT_COLUMNS or starts with #."""
    return column in COMMENT_COLUMNS or column.startswith("#")


def _is_comment_row(cells: dict[str, str], header: list[str]) -> bool:
    """Return whether the row starts with #. A note such as "#12" does not disable its model."""
    if all(map(_is_comment_column, cells)):
        return next(iter(cells.values())).startswith("#")
    column, cell = next(item for item in cells.items() if not _is_comment_column(item[0]))
    is_leading_column = column in (header[0], "path")
    return is_leading_column and cell.startswith("#") and not FORMULA_ERROR.fullmatch(cell)


def _parse_row(location: str, cells: dict[str, str], separator: str) -> dict[str, Any]:
    """Convert the non-empty `cells` of a row, by column, to a model entry."""
    if "" in cells:
        raise ConfigError(f"{location}: '{cells['']}' is in a column with no header")
    entry: dict[str, Any] = {}
    for column, cell in cells.items():
        if _is_comment_column(column):
            continue
        if FORMULA_ERROR.fullmatch(cell):
            raise ConfigError(f"{location}: {column}: '{cell}' is a formula's error. Fix that cell")
        is_inline_yaml = column not in ("path", "name") and cell.startswith(("{", "["))
        if is_inline_yaml or column in MAPPING_COLUMNS:
            entry |= parse_yaml(f"{column}: {cell}", location)
        elif column == "targets":
            entry[column] = re.split(r"\s*[,;]\s*", cell)
        elif column == "seeds":
            entry[column] = _parse_seed_count(location, cell)
        elif column in (*CRITERION_COLUMNS, "timeout"):
            entry[column] = _parse_number(location, column, cell, separator)
        elif column in TEXT_COLUMNS:
            entry[column] = cell
    if criteria := {name: entry.pop(name) for name in CRITERION_COLUMNS if name in entry}:
        tolerance = entry.get("tolerance", {})
        if not isinstance(tolerance, dict):
            tolerance = {"preset": tolerance}
        entry["tolerance"] = tolerance | criteria
    return entry


def _parse_seed_count(location: str, cell: str) -> str:
    """Return the integer part of a count such as `8.0`, or raise ConfigError."""
    if not re.fullmatch(r"[0-9]+(\.0{1,2})?", cell):
        raise ConfigError(
            f"{location}: seeds: '{cell}' is not a count. Write a list of seeds in brackets: [1, 5]"
        )
    return cell.partition(".")[0]


def _parse_number(location: str, column: str, cell: str, separator: str) -> float:
    """Parse `cell`, allowing a decimal comma or %, and reject an ambiguous `1,200`."""
    # Only a comma separator rules out a locale that writes 1200 as 1.200.
    group_separators = "," if separator == "," else ",."
    if re.fullmatch(rf"[1-9][0-9]{{0,2}}[{group_separators}][0-9]{{3}}", cell):
        raise ConfigError(
            f"{location}: {column}: the mark in '{cell}' may be for thousands or decimals. "
            "Leave it out, or add a zero at the end"
        )
    try:
        value = float(cell.replace(",", ".").removesuffix("%"))
    except ValueError:
        raise ConfigError(f"{location}: {column}: '{cell}' is not a number") from None
    return value / 100 if cell.endswith("%") else value
