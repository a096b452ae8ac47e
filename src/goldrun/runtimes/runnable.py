"""Describe a model file as one target runs it. Needs no numpy."""

from dataclasses import dataclass, field
from typing import Literal

from msgspec import Struct

from goldrun.comparison.tolerance import Tolerance
from goldrun.graph.formats import ModelFile


@dataclass(frozen=True)
class PortChange:
    name: str | None = None  # the tensor's name in the variant
    permute: tuple[int, ...] | None = None  # applied to an input before the run, an output after
    drop: bool = False  # the variant lacks this input

    def __post_init__(self) -> None:
        if self.permute and sorted(self.permute) != list(range(len(self.permute))):
            raise ValueError(f"permute lists each axis once, from 0; not {list(self.permute)}")


@dataclass(frozen=True)
class Variant:
    """Describe how a converted model differs from the original, whose names are the keys."""

    path: str
    inputs: dict[str, PortChange] = field(default_factory=dict)
    outputs: dict[str, PortChange] = field(default_factory=dict)
    pair_by: Literal["name", "position"] = "name"
    quantize: bool = False  # quantize the inputs and dequantize the outputs
    cast: bool = False  # between float types, for a variant with float16 inputs and outputs
    tolerance: Tolerance | None = None

    def __post_init__(self) -> None:
        if any(change.drop for change in self.outputs.values()):
            raise ValueError("`drop` is for inputs. To leave an output out, give it `ignore`")


class Runnable(Struct, frozen=True, omit_defaults=True):
    file: ModelFile
    original: str  # the path of the model that the goldens were recorded from
    timeout: float
    variant: Variant | None = None
    signature: str = ""
    is_subgraph: bool = False
