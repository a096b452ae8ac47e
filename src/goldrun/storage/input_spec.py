"""Stored specs of how a model's inputs are generated from a seed. Must not import numpy."""

import random
from typing import Any, Literal

from msgspec import Struct

from goldrun.base.text import format_number, format_shape
from goldrun.tensors.ports import Quantization

GeneratorKind = Literal[
    "normal", "uniform", "integers", "mask", "lengths", "fill", "value", "increasing", "edges",
    "text", "nnfw", "choice", "distinct", "boxes",
]  # fmt: skip
LATEST_GENERATOR_VERSIONS: dict[GeneratorKind, int] = {"nnfw": 2}  # every other kind is at 1


class DimensionSpec(Struct, omit_defaults=True):
    why: str
    sizes: list[int] = []  # seeds cycle through these
    range: tuple[int, int] | None = None
    sum_of: list[str] = []

    def __str__(self) -> str:
        if self.range:
            return f"{self.range[0]}..{self.range[1]}"
        return " + ".join(self.sum_of) or ", ".join(map(str, sorted(set(self.sizes))))


class TensorSpec(Struct, omit_defaults=True):
    name: str
    dtype: str
    shape: list[int | str]
    kind: GeneratorKind
    why: str
    low: int | float | None = None  # for a mask, the value of masked elements
    high: int | float | None = None  # for a mask, the value of unmasked elements
    # A dynamic dimension that replaces `high`: inclusive for lengths, exclusive for indices.
    bound: str = ""
    value: Any = None
    quantization: Quantization | None = None
    containers: tuple[str, ...] = ()
    key_dtype: str = ""
    # Version of the algorithm for `kind`. A fix adds one, so stored specs keep their bytes.
    generator_version: int = 1

    def format_values(self) -> str:
        """Describe the generated values for a table, as in `uniform [0, 1]`."""
        if self.kind in ("fill", "value", "choice"):
            return f"{self.kind} {self.value}"[:60]
        if self.kind == "mask":
            return f"{format_number(self.high)} padded with {format_number(self.low)}"
        if self.low is None:
            return self.kind
        high = self.bound or format_number(self.high)
        if self.bound and self.kind != "lengths":
            high += " - 1"
        return f"{self.kind} [{format_number(self.low)}, {high}]"


class InputSpec(Struct, omit_defaults=True):
    inputs: list[TensorSpec]
    dims: dict[str, DimensionSpec] = {}

    def resolve_sizes(self, seed: int) -> dict[str, int]:
        """Return dimension sizes for `seed`. Seeds 0 and 1 get a range's upper and lower end."""
        sizes = {}
        for name, dim in self.dims.items():
            if dim.range:
                low, high = dim.range
                sampled = low + int(random.Random(f"{seed}:{name}").random() * (high - low + 1))
                sizes[name] = (high, low, sampled)[min(seed, 2)]
            elif dim.sizes:
                sizes[name] = dim.sizes[seed % len(dim.sizes)]
        for name, dim in self.dims.items():
            if dim.sum_of:
                sizes[name] = sum(sizes[part] for part in dim.sum_of)
        return sizes

    def pin_sizes(self, sizes: dict[str, int]) -> InputSpec:
        """Return a copy in which the dimensions in `sizes` are fixed."""
        fixed = {name: DimensionSpec(self.dims[name].why, [size]) for name, size in sizes.items()}
        return InputSpec(self.inputs, self.dims | fixed)

    def resolve_shapes(self, seed: int) -> dict[str, tuple[int, ...]]:
        """Return each input's shape by name, with the dimension sizes of `seed`."""
        sizes = self.resolve_sizes(seed)
        return {
            spec.name: tuple(sizes[dim] if isinstance(dim, str) else dim for dim in spec.shape)
            for spec in self.inputs
        }

    def to_table_rows(self) -> list[tuple[str, str, str, str]]:
        """Return a table row of name, type, values and reason for each input and dimension."""
        rows = [
            (spec.name, f"{spec.dtype} {format_shape(spec.shape)}", spec.format_values(), spec.why)
            for spec in self.inputs
        ]
        return rows + [(name, "dimension", str(dim), dim.why) for name, dim in self.dims.items()]
