"""Text formatting for terminal output and messages."""

import re
from collections.abc import Iterable, Sequence

CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def escape_control_characters(text: str) -> str:
    """Escape the characters that would control a terminal or be invalid in XML."""
    return CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def format_single_line(text: str, width: int = 200) -> str:
    """Collapse whitespace, escape control characters, and truncate to `width` characters."""
    line = escape_control_characters(" ".join(text.split()))
    return line if len(line) <= width else f"{line[: width - 3]}..."


def format_count(quantity: int, noun: str) -> str:
    """Return `quantity` with `noun` in the singular or plural, such as "1,024 cases"."""
    return f"{quantity:,} {noun}{'' if quantity == 1 else 's'}"


def format_number(value: float | None) -> str:
    """Format a float with three significant digits, an integer in full, and None as "-"."""
    if value is None:
        return "-"
    return str(value) if isinstance(value, int) else f"{value:.3g}"


def format_shape(shape: Iterable[object]) -> str:
    """Format `shape` in parentheses without spaces, such as `(1,3,224,224)`."""
    return f"({','.join(map(str, shape))})"


def format_list(names: Iterable[str], limit: int = 5) -> str:
    """Join the first `limit` names with commas, and append the number of omitted names."""
    all_names = list(names)
    suffix = f" and {len(all_names) - limit:,} more" if len(all_names) > limit else ""
    return ", ".join(all_names[:limit]) + suffix


def get_natural_sort_key(name: str) -> list[tuple[int, str]]:
    """Return a sort key that orders digits numerically, so that seed-10 follows seed-9."""
    return [(int(digits or -1), text) for digits, text in re.findall(r"([0-9]*)([^0-9]*)", name)]


def format_table(rows: Sequence[Sequence[str]], indent: str = "  ") -> str:
    """Format `rows` as left-aligned columns without borders."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table.grid(padding=(0, 2))
    for row in rows:
        grid.add_row(*(Text(format_single_line(cell, 400)) for cell in row))
    lines = Console(width=100_000).render_lines(grid, pad=False)
    return "\n".join((indent + "".join(part.text for part in line)).rstrip() for line in lines)
