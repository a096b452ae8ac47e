"""Validators that expand the shorthand forms of config settings to their full forms."""

import dataclasses
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from goldrun.base.errors import suggest_name

MAX_SEEDS = 1_000_000
# Boolean spellings, including the checkbox values of spreadsheets in several languages.
FALSE_WORDS = (
    "false", "no", "n", "off", "none", "n/a", "-", "0", "0.0", "falsch", "faux", "falso", "nein",
)  # fmt: skip
TRUE_WORDS = ("true", "yes", "y", "on", "x", "1", "1.0", "wahr", "vrai", "verdadero", "vero", "ja")


def reject_unknown_keys(value: Any, valid_keys: Collection[str]) -> Any:
    """Return `value`, or {} for None. Raise ValueError for a key outside `valid_keys`."""
    if value is None:
        return {}
    if isinstance(value, dict):
        for key in value:
            if key not in valid_keys:
                raise ValueError(f"unknown key '{key}'. {suggest_name(str(key), list(valid_keys))}")
    return value


def create_key_validator(dataclass_type: type, string_field: str = "") -> Callable[[Any], Any]:
    """Return a validator of the keys of `dataclass_type`. A bare string sets `string_field`."""
    field_names = [field.name for field in dataclasses.fields(dataclass_type)]

    def validate_keys(value: Any) -> Any:
        """Expand a bare string to `string_field`, or reject keys that are not fields."""
        if string_field and isinstance(value, str):
            return {string_field: value}
        return reject_unknown_keys(value, field_names)

    return validate_keys


def to_list(value: Any) -> Any:
    """Wrap `value` in a list, unless it is already a list or a tuple."""
    return value if isinstance(value, list | tuple) else [value]


def to_lowercase(value: Any) -> Any:
    """Strip and lowercase `value` if it is a string, or else return it unchanged."""
    return value.strip().lower() if isinstance(value, str) else value


def validate_arguments(value: Any) -> Any:
    """Return a command's arguments, rejecting one string or an unquoted placeholder."""
    if isinstance(value, str):
        raise ValueError("give a list, one item per argument: commands never go through a shell")
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        raise ValueError('put placeholders in quotes, as in "{model}"')
    return value


def normalize_tolerance(value: Any) -> Any:
    """Lowercase a preset name, and reject a bare number or a boolean limit."""
    if isinstance(value, int | float):
        raise ValueError(f"say what {value} limits, as in {{atol: {value}}} or {{rel_l2: {value}}}")
    if isinstance(value, dict) and any(isinstance(limit, bool) for limit in value.values()):
        raise ValueError("a tolerance holds numbers, not true or false")
    return to_lowercase(value)


def expand_seeds(value: Any) -> Any:
    """Return a list of seeds unchanged, and convert a count to the range of that length."""
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, bool) or not str(value).isdecimal() or int(value) > MAX_SEEDS:
        raise ValueError(f"give a count from 0 to {MAX_SEEDS:,} or a list of seeds, not {value!r}")
    return range(int(value))


def expand_dim(value: Any) -> Any:
    """Convert a size or a list to `sizes`, and a `min` and `max` mapping to `range`."""
    if not isinstance(value, dict):
        return {"sizes": to_list(value)}
    if set(value) == {"min", "max"}:
        return {"range": [value["min"], value["max"]]}
    return reject_unknown_keys(value, ["range"])


def expand_edge_cases(value: Any) -> Any:
    """Convert a boolean or globs to the mapping form of the `edges` setting."""
    if isinstance(value, dict):
        return value
    if (word := str(value).strip().lower()) in (*TRUE_WORDS, *FALSE_WORDS):
        return {} if word in TRUE_WORDS else {"only": []}
    return {"only": value}


def validate_edge_case_glob(value: str) -> str:
    """Return the glob `value`, or raise ValueError unless it starts with `edge-` or `*`."""
    if not value.startswith(("edge-", "*")):
        raise ValueError(f"'{value}' can name no edge case: their names begin with 'edge-'")
    return value


def expand_cases(value: Any) -> Any:
    """Return each case's files by input name. A file in a list gets its stem as case name."""
    if isinstance(value, dict):
        return {
            name: {"": files} if isinstance(files, str) else files for name, files in value.items()
        }
    cases_by_stem = {Path(str(path)).stem: {"": path} for path in to_list(value)}
    if len(cases_by_stem) < len(to_list(value)):
        raise ValueError("two files have one stem; name the cases, as in {NAME: FILE}")
    return cases_by_stem


def expand_xfail(value: Any) -> Any:
    """Return the xfail entries by target. A single value applies to every target."""
    by_target = value if isinstance(value, dict) else {"*": value}
    return {target: _expand_xfail_reason(entry) for target, entry in by_target.items()}


def _expand_xfail_reason(value: Any) -> Any:
    """Convert a reason to an xfail entry and a false value to None; reject a true one."""
    if isinstance(value, dict | list):
        return value
    if (word := str(value).strip().lower()) in TRUE_WORDS:
        raise ValueError("say why it fails, as in `xfail: known accuracy loss`")
    return None if word in FALSE_WORDS else {"reason": value}


def validate_resources(requested: dict[str, Any]) -> dict[str, Any]:
    """Return `requested`, rejecting reserved names and invalid threads, memory or time."""
    for key, value in requested.items():
        if not key.isidentifier() or key.startswith("_") or key in ("mem", "mem_mib", "time"):
            raise ValueError(f"'{key}' cannot be set; memory is `mem_mb`, and time is `runtime`")
        if key in ("threads", "mem_mb", "runtime") and not (isinstance(value, int) and value > 0):
            raise ValueError(f"{key} is a whole number above 0 (runtime is in minutes)")
    return requested


def expand_history(value: Any) -> Any:
    """Convert a boolean or a path to the `history` mapping; False gives an empty path."""
    if isinstance(value, bool):
        return {} if value else {"path": ""}
    return {"path": value} if isinstance(value, str) else value


def expand_notify(value: Any) -> Any:
    """Convert a bare command to the mapping form of the `notify` setting."""
    return value if isinstance(value, dict) else {"command": value}


def expand_fingerprint(value: Any) -> Any:
    """Convert bare paths to a `files` mapping, or validate `files` and `command`."""
    if not isinstance(value, dict):
        return {"files": to_list(value)}
    if not any(reject_unknown_keys(value, ["files", "command"]).values()):
        raise ValueError("give the `files` or the `command` that identify the build")
    return {
        "files": to_list(value.get("files", [])),
        "command": validate_arguments(value.get("command", [])),
    }
