"""Describes a model's declared inputs and outputs. Does not import numpy."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Quantization:
    """Defines real = scale * (stored - zero_point), per tensor or per index of `axis`."""

    scale: tuple[float, ...]
    zero_point: tuple[int, ...] = (0,)
    axis: int | None = None

    def __str__(self) -> str:
        if len(self.scale) == 1:
            return f"scale {self.scale[0]:.9g}, zero point {self.zero_point[0]}"
        return f"{len(self.scale)} scales along axis {self.axis}"


@dataclass(frozen=True)
class Port:
    name: str
    dtype: str = ""
    shape: tuple[int | str, ...] | None = None  # a str is a dynamic dimension; None: rank unknown
    quantization: Quantization | None = None
    containers: tuple[str, ...] = ()  # "optional", "sequence" or "map", outermost first
    key_dtype: str = ""  # of a map


def resolve_output_names(
    tensor_indices: list[int], names: dict[int, str], signature: list[tuple[str, int]]
) -> list[str]:
    """Name a TFLite model's outputs, using `signature` to distinguish a repeated tensor."""
    aliases: dict[int, list[str]] = {}
    for name, index in sorted(signature):
        aliases.setdefault(index, []).append(name)
    output_names = []
    for index in reversed(tensor_indices):
        has_alias = tensor_indices.count(index) > 1 and aliases.get(index)
        output_names.append(aliases[index].pop() if has_alias else names[index])
    return output_names[::-1]
