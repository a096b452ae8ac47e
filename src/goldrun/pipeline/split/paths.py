"""Rebasing of the relative paths in config settings onto another directory."""

import os
import re
from pathlib import Path
from typing import Any

from goldrun.runtimes.environments import find_local_path

# The values of these keys are never paths, even if a file of that name exists.
NON_PATH_KEYS = {
    "runtime", "providers", "optimization", "kernels", "precision", "backends", "exchange",
    "device", "devices", "resources", "tolerance", "python_version",
}  # fmt: skip
COMMAND_KEYS = ("command", "setup", "teardown")
TOKEN = re.compile(r"""[^\s=,;:&|<>()'"]+""")  # in `--script=run.py`, `a.py:load` or a shell line


def rebase_paths(setting: Any, prefix: str, key: str = "") -> Any:
    """Return `setting` with `prefix` (the path to the working directory) before each path."""
    if key in NON_PATH_KEYS:
        return setting
    if isinstance(setting, dict):
        return {name: rebase_paths(value, prefix, name) for name, value in setting.items()}
    if isinstance(setting, list | tuple):
        items = [rebase_paths(item, prefix, key) for item in setting]
        if key in COMMAND_KEYS and setting and "/" not in setting[0]:
            items[0] = setting[0]  # a program that is looked up in PATH
        return items
    if not isinstance(setting, str) or (key == "python" and "/" not in setting):
        return setting
    if key == "packages":
        path = find_local_path(setting)
        return setting.replace(str(path), str(prefix / path), 1) if path else setting
    if key == "files" and not setting.startswith("~"):
        return os.path.join(prefix, setting)  # noqa: PTH118 - a glob, kept as it is written

    def is_path(text: str) -> bool:
        """Return whether `text` names an existing file, or a directory if it may be one."""
        may_be_directory = "/" in text or key.upper().endswith(("PATH", "DIR"))
        return os.path.exists(text) if may_be_directory else os.path.isfile(text)  # noqa: PTH110, PTH113

    if is_path(setting) or (key == "function" and not setting.startswith("~")):
        return str(Path(prefix, setting))
    return TOKEN.sub(
        lambda match: str(Path(prefix, match[0])) if is_path(match[0]) else match[0], setting
    )
