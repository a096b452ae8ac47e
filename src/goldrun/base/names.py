"""Validation of model, target and case names, each of which becomes a directory name."""

import re
import sys

from goldrun.base.errors import GoldrunError
from goldrun.base.text import escape_control_characters, format_single_line

MAX_NAME_BYTES = 200


def validate_name(name: str, kind: str) -> str:
    """Return `name`, or raise GoldrunError if it is not safe as a single path component."""
    if not name.strip() or name.startswith("."):
        reason = "is empty or starts with a dot"
    elif re.search("[\udc80-\udcff]", name):
        reason = f"is not valid {sys.getfilesystemencoding()}, the file system encoding"
    elif re.search(r"[/\\\t\n]", name) or escape_control_characters(name) != name:
        reason = "contains a slash or a control character"
    elif len(name.encode()) > MAX_NAME_BYTES:
        reason = f"is longer than {MAX_NAME_BYTES} bytes"
    else:
        return name
    raise GoldrunError(f"invalid {kind} name '{format_single_line(name)}': it {reason}")
