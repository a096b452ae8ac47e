"""The options of a single run, in addition to the config."""

import shlex
from dataclasses import dataclass


@dataclass(frozen=True)
class Replacement:
    reason: str = ""
    all: bool = False  # if False and there is no selection, only stale goldens are replaced
    dry_run: bool = False


@dataclass(frozen=True)
class Request:
    models: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()
    replace: Replacement | None = None
    regenerate: bool = False
    force: bool = False  # ignore cached results

    def format_selection(self) -> str:
        """Return the --model and --target options as a shell-quoted string."""
        options = [("--model", name) for name in self.models]
        options += [("--target", name) for name in self.targets]
        return shlex.join(argument for option in options for argument in option)
