"""Substitute placeholders in the user's commands, and run those commands."""

import re
import signal
import subprocess
from collections.abc import Iterable, Mapping

from goldrun.base.errors import GoldrunError

PLACEHOLDER = re.compile(r"\{(\w+)\}")


class AbortedError(GoldrunError):
    """Report that an operation ended without a result, so that `retries` applies."""


def substitute_placeholders(arguments: Iterable[str], values: Mapping[str, str]) -> list[str]:
    """Replace each {name} in `arguments` in one pass, so that `values` are not expanded."""
    return [PLACEHOLDER.sub(lambda match: values.get(match[1], match[0]), arg) for arg in arguments]


def run_program(command: list[str], error_prefix: str = "") -> None:
    """Run `command`, and raise AbortedError if its exit status is not 0."""
    if status := subprocess.run(command, check=False).returncode:
        raise AbortedError(f"{error_prefix}{command[0]} {format_exit_status(status)}")


def format_exit_status(status: int) -> str:
    """Describe a process's return code for a message; a negative `status` is a signal."""
    if status >= 0:
        return f"exited with status {status}"
    if -status == signal.SIGKILL:
        return "was killed (SIGKILL), perhaps for lack of memory"
    name = signal.Signals(-status).name if -status in set(signal.Signals) else f"signal {-status}"
    return f"crashed with {name} ({signal.strsignal(-status)})"
