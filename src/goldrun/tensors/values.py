"""Defines the input and output values of a model: tensors, and containers of tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from goldrun.base.errors import GoldrunError
from goldrun.tensors.arrays import Array, get_dtype_name, get_numpy_dtype, normalize_array
from goldrun.tensors.ports import Quantization

MAX_NESTING = 16
BLOCK_SIZE = 1 << 20  # elements


class StoredArray:
    """Reads an array's elements from its file on demand."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def read(self, start: int, stop: int) -> Array:
        """Return the elements from flat index `start` to `stop`, as a 1-D array."""
        raise NotImplementedError


class Tensor:
    """Holds an array, its name and, if it is quantized, its scale and zero point."""

    __slots__ = ("bare", "data", "dtype", "name", "quantization")

    def __init__(
        self,
        array: Any,
        name: str = "",
        quantization: Quantization | None = None,
        *,
        bare: bool = False,
    ) -> None:
        self.data = array if isinstance(array, StoredArray) else normalize_array(array)
        self.dtype = get_dtype_name(self.data.dtype)
        self.name = name
        self.quantization = quantization
        # True if read from another tool's file, which cannot record a bool dtype or a scale.
        self.bare = bare

    @classmethod
    def filled(
        cls,
        shape: tuple[int, ...],
        fill: Any | Callable[[int], Any],
        dtype: str = "float32",
        name: str = "",
        quantization: Quantization | None = None,
    ) -> Tensor:
        """Fill with a constant, or with a function of the flat (C order) index."""
        if callable(fill):
            flat = np.array(
                [fill(index) for index in range(math.prod(shape))], get_numpy_dtype(dtype)
            )
            return cls(flat.reshape(shape), name, quantization)
        return cls(np.full(shape, fill, get_numpy_dtype(dtype)), name, quantization)

    @property
    def shape(self) -> tuple[int, ...]:
        """Return the length of each axis, without reading stored elements."""
        return self.data.shape

    @property
    def size(self) -> int:
        """Return the number of elements, without reading stored elements."""
        return math.prod(self.data.shape)

    @property
    def array(self) -> Array:
        """Return all elements as a numpy array, reading stored ones again on each access."""
        if isinstance(self.data, StoredArray):
            return self.data.read(0, self.size).reshape(self.shape)
        return self.data

    def block(self, start: int, stop: int) -> Array:
        """Return the elements from flat index `start` to `stop`, as a 1-D array."""
        if isinstance(self.data, StoredArray):
            return self.data.read(start, stop)
        return self.data.reshape(-1)[start:stop]

    def blocks(self) -> Iterator[Array]:
        """Yield all elements in 1-D blocks of bounded size."""
        size = self.size
        for start in range(0, size, BLOCK_SIZE):
            yield self.block(start, min(start + BLOCK_SIZE, size))

    def __repr__(self) -> str:
        return f"Tensor({self.name!r}, {self.dtype}, {self.shape})"


@dataclass
class Sequence:
    items: list[Value] = field(default_factory=list)
    name: str = ""


@dataclass
class Map:
    """Holds keys and values as two tensors of equal length, sorted by key."""

    keys: Tensor
    values: Tensor
    name: str = ""


@dataclass
class Absent:
    """Represents an empty optional."""

    name: str = ""


Value = Tensor | Sequence | Map | Absent
Structure = list[Any]  # [kind, name, children]; plain lists, for JSON serialization


def rename_value(value: Value, name: str) -> Value:
    """Return a shallow copy of `value` that is named `name`."""
    if isinstance(value, Tensor):
        return Tensor(value.data, name, value.quantization, bare=value.bare)
    return replace(value, name=name)


def from_python(item: Any, name: str = "", map_dtype: str = "float32") -> Value:
    """Convert a runtime's result (an array, a list, a dict or None) to a Value."""
    if item is None:
        return Absent(name)
    if isinstance(item, list):
        return Sequence([from_python(child, "", map_dtype) for child in item], name)
    if isinstance(item, dict):
        keys = sorted(item)
        values = np.array([item[key] for key in keys], get_numpy_dtype(map_dtype))
        return Map(Tensor(keys or np.zeros(0, np.int64)), Tensor(values), name)
    return Tensor(item, name)


def to_python(value: Value) -> Any:
    """Convert `value` to an array, a list, a dict or None."""
    if isinstance(value, Tensor):
        return value.array
    if isinstance(value, Sequence):
        return [to_python(item) for item in value.items]
    if isinstance(value, Map):
        return dict(zip(value.keys.array.tolist(), value.values.array.tolist(), strict=True))
    return None


def iterate_tensors(value: Value, label: str) -> Iterator[tuple[str, Tensor]]:
    """Yield each tensor in `value` with a label such as `y[2].keys`."""
    if isinstance(value, Tensor):
        yield label, value
    elif isinstance(value, Sequence):
        for index, item in enumerate(value.items):
            yield from iterate_tensors(item, f"{label}[{index}]")
    elif isinstance(value, Map):
        yield f"{label}.keys", value.keys
        yield f"{label}.values", value.values


def list_tensors(values: list[Value]) -> list[Tensor]:
    """Return all tensors in `values`, including those nested in sequences and maps."""
    return [tensor for value in values for _, tensor in iterate_tensors(value, "")]


def count_bytes(values: list[Value]) -> int:
    """Return the in-memory size of all tensors in `values`, counting a pointer per string."""
    return sum(tensor.size * tensor.data.dtype.itemsize for tensor in list_tensors(values))


def get_structure(value: Value, depth: int = 0) -> Structure:
    """Return the nesting of containers in `value`, without its tensors."""
    _check_depth(depth)
    items = value.items if isinstance(value, Sequence) else []
    children = [get_structure(item, depth + 1) for item in items]
    return [type(value).__name__.lower(), "" if depth else value.name, children]


def rebuild_value(structure: Structure, tensors: Iterator[Tensor], depth: int = 0) -> Value:
    """Reassemble a value from the results of `get_structure` and `iterate_tensors`."""
    _check_depth(depth)
    kind, name, children = structure
    if kind == "sequence":
        return Sequence([rebuild_value(child, tensors, depth + 1) for child in children], name)
    if kind == "map":
        return Map(next(tensors), next(tensors), name)
    if kind == "absent":
        return Absent(name)
    tensor = next(tensors)
    tensor.name = name
    return tensor


def _check_depth(depth: int) -> None:
    """Raise GoldrunError if the nesting `depth` of sequences exceeds MAX_NESTING."""
    if depth > MAX_NESTING:
        raise GoldrunError(f"sequences are nested more than {MAX_NESTING} deep")
