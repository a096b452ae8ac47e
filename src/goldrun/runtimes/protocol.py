"""Define the interface of a runtime. It runs in the worker, whose only dependency is numpy."""

from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from goldrun.base.errors import GoldrunError
from goldrun.runtimes.offload import Offload
from goldrun.tensors.ports import Port
from goldrun.tensors.values import Value


@dataclass(frozen=True)
class Load:
    """Specify a model to load, and the settings to load it with."""

    path: str
    settings: dict[str, Any]
    threads: int = 1
    signature: str = ""
    # Filled for runtimes that cannot name a model's tensors themselves, and with a signature.
    inputs: list[Port] = field(default_factory=list)
    outputs: list[Port] = field(default_factory=list)
    piece: bool = False  # the model is a subgraph, so an accelerator may run none of its nodes
    placeholders: dict[str, str] = field(default_factory=dict)  # those common to all cases
    is_source_model: bool = False  # a Python function that serves as the reference


class Runtime(Protocol):
    """Load and run one model. A runtime may also be `Resettable`, `Offloading` and `Closable`."""

    def __init__(self, load: Load) -> None: ...

    def describe(self) -> dict[str, str]:
        """Return the actual `version`, and any other metadata that can change a result."""

    def run(self, inputs: list[Value]) -> list[Value]:
        """Return all outputs in the model's order. They must not depend on earlier runs."""


@runtime_checkable
class Resettable(Protocol):
    def reset(self) -> None:
        """Clear the state of earlier cases. Called before each case."""


@runtime_checkable
class Offloading(Protocol):
    def offload(self) -> Offload | None:
        """Count offloaded nodes after the first run. Return None if unknown or unaccelerated."""


@runtime_checkable
class SourceReporting(Protocol):
    def sources(self) -> list[str]:
        """Return the user's files that the runtime has read so far. Called after each run."""


@runtime_checkable
class Closable(Protocol):
    def close(self) -> None:
        """Release resources. Called once, on unload or when the worker exits normally."""


def bind(inputs: list[Value], names: list[str]) -> dict[str, Value]:
    """Map the input `names` to `inputs`: by name, or by position if any is unnamed."""
    provided_names = [value.name for value in inputs]
    if len(inputs) == len(names) and not all(provided_names):
        return dict(zip(names, inputs, strict=True))
    if sorted(provided_names) != sorted(names):
        raise GoldrunError(
            f"the model takes the inputs {names}, but the case has {provided_names}. "
            "If a converter renamed them, give the variant `inputs: {OLD: {name: NEW}}` "
            "or `pair_by: position`"
        )
    by_name = {value.name: value for value in inputs}
    return {name: by_name[name] for name in names}
