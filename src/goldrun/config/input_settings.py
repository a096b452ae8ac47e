"""Config settings for a model's inputs. This module must not import numpy."""

import math
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from goldrun.base.hashes import compute_digest

Number = int | float
VALUE_SOURCE_KEYS = ("distribution", "fill", "value", "pattern")


@dataclass(frozen=True)
class InputSetting:
    shape: tuple[int | str, ...] | None = None
    range: tuple[Number, Number] | None = None
    distribution: Literal["normal", "uniform"] | None = None
    fill: Any = None
    value: Any = None
    pattern: Literal["increasing", "edges"] | None = None

    def __post_init__(self) -> None:
        keys = [key for key in VALUE_SOURCE_KEYS if getattr(self, key) is not None]
        if self.range is not None and {"fill", "value"} & set(keys):
            keys.append("range")
        if len(keys) > 1:
            raise ValueError(f"{' and '.join(keys)} each decide the values; keep one")
        if self.range and not (
            all(map(math.isfinite, self.range)) and self.range[0] <= self.range[1]
        ):
            raise ValueError(f"range is [lowest, highest], both finite, not {list(self.range)}")
        if any(isinstance(dim, int) and dim < 0 for dim in self.shape or ()):
            raise ValueError("a shape holds sizes, or names for dynamic dimensions; not -1")
        if isinstance(self.fill, list | dict):
            raise ValueError("fill is one number; give a whole tensor as `value`")

    def to_dict(self) -> dict[str, Any]:
        """Return the fields that are not None."""
        values = {item.name: getattr(self, item.name) for item in fields(self)}
        return {name: value for name, value in values.items() if value is not None}


@dataclass(frozen=True)
class DimSetting:
    """Sets a dynamic dimension: seeds cycle through `sizes`, or sample from `range`."""

    sizes: tuple[int, ...] = ()
    range: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        if bool(self.sizes) == bool(self.range):
            raise ValueError("give a number, a list of numbers, or {range: [lowest, highest]}")
        if min(self.sizes or self.range or ()) < 0 or (
            self.range and self.range[0] > self.range[1]
        ):
            raise ValueError("sizes are 0 or more, and a range is [lowest, highest]")


@dataclass(frozen=True)
class InputSettings:
    dims: dict[str, DimSetting] = field(default_factory=dict)
    inputs: dict[str, InputSetting] = field(default_factory=dict)
    generator: Literal["default", "nnfw"] = "default"

    def compute_key(self) -> str:
        """Return the hash that goldens store to detect staleness. It is stable across releases."""
        if not self.dims and not self.inputs and self.generator == "default":
            return "default"
        dims = {name: [list(dim.sizes), dim.range] for name, dim in self.dims.items()}
        inputs = {
            name: _normalize_numbers(setting.to_dict()) for name, setting in self.inputs.items()
        }
        return compute_digest(dims, inputs, self.generator)


def _normalize_numbers(item: Any) -> Any:
    """Convert integral floats to int recursively, so that 1.0 and 1 have the same hash."""
    if isinstance(item, dict):
        return {key: _normalize_numbers(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [_normalize_numbers(part) for part in item]
    if isinstance(item, float) and item.is_integer() and abs(item) < 2**53:
        return int(item)
    return item
