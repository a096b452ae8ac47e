"""Validate the config's input settings against a model, and apply them."""

import math

import numpy as np

from goldrun.analysis.inputs.dims import Shapes, infer_rank
from goldrun.analysis.inputs.roles import Role
from goldrun.analysis.inputs.uses import Use
from goldrun.base.errors import GoldrunError
from goldrun.base.text import format_shape
from goldrun.config.input_settings import InputSetting
from goldrun.graph.graph import Graph
from goldrun.storage.input_spec import GeneratorKind
from goldrun.tensors.arrays import get_numpy_dtype
from goldrun.tensors.dtypes import DTYPES, get_integer_range
from goldrun.tensors.ports import Port

CONFIGURED = "set in the config"


class SettingError(GoldrunError):
    """Report an input setting that is incompatible with the model."""


def resolve_shapes(
    graph: Graph, settings: dict[str, InputSetting], uses: dict[str, list[Use]]
) -> tuple[Shapes, dict[str, int]]:
    """Return the input shapes, with all dynamic dimensions named, and the sizes pinned by them."""
    shapes: Shapes = {}
    pinned: dict[str, int] = {}
    for port in graph.inputs:
        setting, declared = settings[port.name], port.shape
        requested = setting.shape
        if requested is None and setting.value is not None:
            requested = _infer_value_shape(port, setting.value)
        if declared is None:
            rank = infer_rank(graph, uses[port.name]) if requested is None else len(requested)
            declared = ("",) * rank
        shape = [f"{port.name}[{axis}]" if dim == "" else dim for axis, dim in enumerate(declared)]
        if requested is not None and (
            len(requested) != len(shape)
            or any(isinstance(d, int) and d != s for d, s in zip(shape, requested, strict=True))
        ):
            raise SettingError(
                f"inputs: '{port.name}' has the shape {format_shape(shape)}, "
                f"which is incompatible with {format_shape(requested)}"
            )
        for axis, size in enumerate(requested or ()):
            dim = shape[axis]
            if isinstance(size, str):
                shape[axis] = size
            elif isinstance(dim, str) and pinned.setdefault(dim, size) != size:
                raise SettingError(
                    f"inputs: '{port.name}' sets '{dim}' to {size}, "
                    f"but another input sets it to {pinned[dim]}"
                )
        shapes[port.name] = shape
    return shapes, pinned


def _infer_value_shape(port: Port, value: object) -> tuple[int, ...] | None:
    """Return the shape of `value`, or that of `port` if `value` is its flattened form."""
    try:
        shape = np.array(value).shape
    except ValueError as error:
        raise SettingError(
            f"inputs: the rows of the value of '{port.name}' differ in length"
        ) from error
    static_dims = [dim for dim in port.shape or () if isinstance(dim, int)]
    if (
        port.shape is not None
        and len(shape) < len(port.shape)
        and math.prod(shape) == math.prod(static_dims)
    ):
        return tuple(dim if isinstance(dim, int) else 1 for dim in port.shape)
    return shape


def apply_setting(port: Port, setting: InputSetting, inferred: Role) -> Role:
    """Return the role that `setting` specifies for `port`, or `inferred` if it specifies none."""
    for kind in ("fill", "value"):
        if (value := getattr(setting, kind)) is not None:
            _validate_values(port, kind, np.array(value, object).reshape(-1).tolist())
            return Role("fill" if kind == "fill" else "value", CONFIGURED, value=value)
    if not (setting.range or setting.pattern or setting.distribution):
        return inferred
    if port.dtype == "string":
        raise SettingError(f"inputs: '{port.name}' holds strings, so set `fill` or `value`")
    is_integer = DTYPES[port.dtype].kind in ("int", "bool")
    low, high = setting.range or (None, None)
    if setting.range:
        _validate_values(port, "range", list(setting.range))
    elif inferred.kind in ("integers", "distinct", "uniform") and not inferred.bound:
        full_range = inferred.unconstrained and setting.pattern and DTYPES[port.dtype].bits > 16
        low, high = (None, None) if full_range else (inferred.low, inferred.high)
    if setting.pattern:
        return Role(setting.pattern, CONFIGURED, low, high)
    distribution: GeneratorKind = setting.distribution or "uniform"
    if low is None and (distribution == "uniform" or is_integer):
        low, high = (0, 1) if is_integer else (-1, 1)
    if is_integer and distribution == "uniform":
        distribution = "integers"
    return Role(distribution, CONFIGURED, low, high)


def _validate_values(port: Port, key: str, values: list[object]) -> None:
    """Raise SettingError if the dtype of `port` cannot represent one of `values`."""
    kind = DTYPES[port.dtype].kind
    for value in values:
        if kind == "string":
            allowed, is_valid = "strings", isinstance(value, str)
        elif not isinstance(value, int | float):
            allowed, is_valid = "numbers", False
        elif kind in ("int", "bool"):
            low, high = get_integer_range(port.dtype)
            allowed = f"integers from {low} to {high}"
            is_valid = low <= value <= high and not value % 1
        else:
            with np.errstate(over="ignore"):
                stored = np.array(float(value)).astype(get_numpy_dtype(port.dtype))
            allowed = "numbers of smaller magnitude"
            is_valid = np.isfinite(stored).item() == math.isfinite(value)
        if not is_valid:
            raise SettingError(
                f"inputs: the {key} of '{port.name}' has {value!r}, "
                f"but {port.dtype} holds {allowed}"
            )
