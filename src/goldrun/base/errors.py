"""The user-facing exception, and helpers that format error messages."""

import difflib
from collections.abc import Iterable

EXIT_COULD_NOT_RUN = 2  # the exit status of a command that could not run
ENCODING_ADVICE = "Set PYTHONUTF8=1, or use a UTF-8 locale"


class GoldrunError(Exception):
    """Reports an error that the user can fix. It is shown without a traceback."""


def suggest_name(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that names the choice closest to `word`, or else lists the `choices`."""
    names = list(choices)
    names_by_casefold = {name.casefold(): name for name in names}
    matches = difflib.get_close_matches(word.casefold(), names_by_casefold, n=1, cutoff=0.55)
    if matches:
        return f"Did you mean '{names_by_casefold[matches[0]]}'?"
    if not names:
        return "There are none."
    return f"Known: {', '.join(names[:20])}{', ...' if len(names) > 20 else ''}."


def describe_error(error: BaseException) -> str:
    """Return a message for `error`, which includes its type only if the error is unexpected."""
    if isinstance(error, GoldrunError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, UnicodeEncodeError) and error.encoding != "utf-8":
        return f"cannot encode {error.object!a:.200} as {error.encoding}. {ENCODING_ADVICE}"
    return f"{type(error).__name__}: {error}".strip()
