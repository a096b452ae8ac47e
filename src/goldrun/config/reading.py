"""YAML parsing and validation, with errors that name the file and the key."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, get_origin

import yaml
from pydantic import BaseModel, ValidationError

from goldrun.base.errors import GoldrunError, describe_error
from goldrun.base.files import is_lfs_pointer
from goldrun.config.project import ConfigError
from goldrun.runtimes.catalog import collect_built_in_settings

MAX_FILE_BYTES = 64 << 20
MAX_VALUES = 5_000_000  # with aliases expanded
MAX_DEPTH = 32
MAX_ERRORS_SHOWN = 8
EXPONENT = re.compile(r"^[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)[eE][-+]?[0-9]+$")
MERGE_TAG = "tag:yaml.org,2002:merge"


class Loader(yaml.CSafeLoader):
    """Parses 1e-5 as a number and every key as a string, and rejects duplicate keys."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        """Build a dict from `node`, reading keys as strings and rejecting duplicates."""
        seen_keys = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.tag != MERGE_TAG:
                if key.value in seen_keys:
                    raise yaml.MarkedYAMLError(
                        problem=f"'{key.value}' is given twice; keep one",
                        problem_mark=key.start_mark,
                    )
                seen_keys.add(key.value)
                key.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)


Loader.add_implicit_resolver("tag:yaml.org,2002:float", EXPONENT, list("-+.0123456789"))
# Dates are parsed as strings.
Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


@contextmanager
def locate_errors(location: str) -> Iterator[None]:
    """Re-raise a GoldrunError or OSError as a ConfigError that starts with `location`."""
    try:
        yield
    except ConfigError:
        raise
    except (GoldrunError, OSError) as error:
        raise ConfigError(f"{location}: {describe_error(error)}") from error


def read_file(path: Path) -> bytes:
    """Read a config or a sheet, and reject an oversized file or a Git LFS pointer."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ConfigError(f"{path} exceeds the limit of {MAX_FILE_BYTES >> 20} MiB")
    content = path.read_bytes()
    if is_lfs_pointer(content):
        raise ConfigError(f"{path} is a Git LFS pointer. Run `git lfs pull`")
    return content


def read_yaml(path: Path) -> dict[str, Any]:
    """Return the top-level mapping of the config file `path`, or raise ConfigError."""
    try:
        return parse_yaml(read_file(path), path)
    except FileNotFoundError:
        raise ConfigError(
            f"there is no config at {path}. Write one with `goldrun init MODEL...`, "
            "or name another with --configfile"
        ) from None
    except OSError as error:
        raise ConfigError(describe_error(error)) from error


def parse_yaml(text: bytes | str, source: object) -> dict[str, Any]:
    """Parse `text` as a YAML mapping, or raise ConfigError that names `source`."""
    try:
        _enforce_size_limits(text, source)
        content = yaml.load(text, Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = ""
        if "alias" in f"{error.context}{error.problem}":
            hint = ". Put a glob that starts with * in quotes"
        elif "expected ','" in str(error.problem):
            hint = ". Close each bracket, and put text that holds braces in quotes"
        elif "mapping values" in str(error.problem):
            hint = ". Check the indentation, and that an ASCII space follows each colon"
        elif "cannot start any token" in str(error.problem):
            hint = ". Indent with spaces, not tabs, and quote text that starts with a symbol"
        raise ConfigError(f"{source}, line {line}: {error.problem}{hint}") from error
    except yaml.YAMLError as error:
        raise ConfigError(f"{source} is not YAML in UTF-8: {error}") from error
    if not isinstance(content, dict):
        raise ConfigError(f"{source} should hold keys, at least `models: [PATH, ...]`")
    return content


def _enforce_size_limits(text: bytes | str, source: object) -> None:
    """Enforce MAX_VALUES and MAX_DEPTH on the parser's events, before any object is built."""
    value_count, open_collections, sizes = 0, [], {}  # sizes are by anchor
    for event in yaml.parse(text, Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, value_count))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start_count = open_collections.pop()
            sizes[anchor] = value_count - start_count
        value_count += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if value_count > MAX_VALUES or len(open_collections) > MAX_DEPTH:
            raise ConfigError(
                f"{source} exceeds the limits of {MAX_VALUES:,} values and {MAX_DEPTH} levels"
            )


def validate_entry[EntryType: BaseModel](
    entry_type: type[EntryType], data: Any, source: object
) -> EntryType:
    """Return `data` as an `entry_type`, or raise ConfigError that names `source` and the keys."""
    try:
        return entry_type.model_validate(data)
    except ValidationError as error:
        messages = dict.fromkeys(_format_error(source, item) for item in error.errors())
        raise ConfigError("\n".join(list(messages)[:MAX_ERRORS_SHOWN])) from None


def _list_secret_keys() -> set[str]:
    """Return the keys of the mappings whose values may be secrets."""
    settings = collect_built_in_settings()
    return {"env", *(key for key in settings if get_origin(settings[key].type) is dict)}


def _format_error(source: object, detail: Any) -> str:
    """Format one pydantic error `detail` as `source: key: message`."""
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in detail["loc"])
    if detail["type"] == "value_error":
        message = str(detail["ctx"]["error"])
    elif detail["type"] == "missing" and isinstance(detail["loc"][-1], str):
        message = "this key is required"
    elif not _list_secret_keys().isdisjoint(detail["loc"]):
        message = detail["msg"].removeprefix("Input ")  # without the value, which may be a secret
    elif detail["type"] in ("model_type", "dataclass_type", "dict_type"):
        message = f"should be a mapping of keys, not {detail['input']!r:.60}"
    else:
        message = f"{detail['msg'].removeprefix('Input ')}; found {detail['input']!r:.60}"
    return f"{source}: {key.lstrip('.')}: {message}" if key else f"{source}: {message}"
