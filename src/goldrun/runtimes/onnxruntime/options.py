"""Set onnxruntime's session options, and reject unknown ones where they can be detected."""

import difflib
import functools
import re
from pathlib import Path
from typing import Any

import onnxruntime as ort

from goldrun.base.errors import GoldrunError, suggest_name

# Every build reads these. Other entries belong to a provider, a processor or a custom operator.
CORE_ENTRY_PREFIXES = ("session.", "optimization.")
CORE_ENTRY_PATTERN = re.compile(rb"(?:session|optimization)\.[a-z0-9_.]+(?=\0)")
WORD_BYTES = 8
MIN_TYPO_SIMILARITY = 0.9


def set_options(options: Any, values: dict[str, Any], libraries: list[str]) -> None:
    """Apply `values` to `options`. A config entry may also be one that `libraries` read."""
    names = [name for name, member in vars(type(options)).items() if isinstance(member, property)]
    for key, value in values.items():
        if "." in key:
            if not key.startswith("ep."):  # a provider builds these names at run time
                _validate_config_entry(key, tuple(libraries))
            text = str(int(value) if isinstance(value, bool) else value)
            options.add_session_config_entry(key, text)
        elif key not in names:
            raise _build_unknown_option_error(key, suggest_name(key, names))
        else:
            members = getattr(getattr(options, key), "__members__", {})
            if members and value not in members:
                raise GoldrunError(
                    f"session_options: {key} cannot be '{value}'. "
                    f"{suggest_name(str(value), members)}"
                )
            setattr(options, key, members.get(value, value))


@functools.cache
def _validate_config_entry(key: str, libraries: tuple[str, ...]) -> None:
    """Search the binaries for `key`, since onnxruntime accepts any entry and lists none."""
    binaries = Path(ort.__file__).with_name("capi").glob("*onnxruntime*")
    files = [path for path in (*binaries, *map(Path, libraries)) if path.is_file()]
    name = key.encode()
    # A compiler may split a string into machine words, so the full name may be absent.
    offsets = range(0, len(name) - WORD_BYTES + 1, WORD_BYTES)
    missing_words = {name[offset : offset + WORD_BYTES] for offset in offsets}
    valid_keys = set()
    for code in map(Path.read_bytes, sorted(files, key=lambda path: "pybind" not in path.name)):
        if name + b"\0" in code:
            return
        missing_words = {word for word in missing_words if word not in code}
        valid_keys |= {match.decode() for match in CORE_ENTRY_PATTERN.findall(code)}
    if similar_keys := difflib.get_close_matches(key, valid_keys, n=1, cutoff=MIN_TYPO_SIMILARITY):
        raise _build_unknown_option_error(key, suggest_name(key, similar_keys))
    if missing_words and valid_keys and key.startswith(CORE_ENTRY_PREFIXES):
        raise _build_unknown_option_error(key, "Correct it, or remove it.")


def _build_unknown_option_error(key: str, advice: str) -> GoldrunError:
    """Return the error for the unknown session option `key`, ending with `advice`."""
    return GoldrunError(f"session_options: onnxruntime has no option '{key}'. {advice}")
