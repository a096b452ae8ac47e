"""Shrink an operator's weights and inputs by slicing, so the remaining values stay real."""

from collections.abc import Mapping

from goldrun.graph.graph import Node
from goldrun.graph.operator_spec import Function, Trait
from goldrun.graph.units import Unit
from goldrun.tensors.arrays import Array
from goldrun.tensors.values import Tensor, Value

MAX_WEIGHT_BYTES = 512 << 10
VECTOR_WIDTH = 16  # sizes keep their remainder modulo this, as kernels handle tails separately


def get_feature_axes(node: Node) -> dict[int, int]:
    """Return the channel axis of each weight operand by index, after any transposition."""
    axes = dict(node.spec.feature_axes)
    if node.matches(Function.MATMUL) and node.attributes.get("transB"):
        axes[1] = 0
    return axes


def shrink_weights(unit: Unit, weights: Mapping[str, Array]) -> dict[str, Array]:
    """Return the weights that change when a large operator is reduced to its first channels."""
    axes: dict[str, int] = {}
    for position, axis in get_feature_axes(unit.node).items():
        name = unit.node.get_input(position)
        if (dequantizer := unit.find_dequantizer(name)) is None:
            axes[name] = axis
        elif (stored := weights.get(dequantizer.get_input(0))) is not None and stored.ndim:
            axes[dequantizer.get_input(0)] = axis
            if dequantizer.attributes.get("block_size"):
                axes |= dict.fromkeys(dequantizer.inputs[1:], axis)
            elif (dequantizer.attributes.get("axis", 1) - axis) % stored.ndim == 0:
                axes |= dict.fromkeys(dequantizer.inputs[1:], 0)
    main_name, axis = next(iter(axes.items()), ("", 0))
    if main_name not in weights or weights[main_name].nbytes <= MAX_WEIGHT_BYTES:
        return {}
    channels = weights[main_name].shape[axis]
    limit = channels * MAX_WEIGHT_BYTES // weights[main_name].nbytes
    new_count = _align_remainder(limit, channels) if limit >= VECTOR_WIDTH else max(limit, 2)
    new_count = min(channels, new_count)
    return {
        name: value.take(range(value.shape[axis] * new_count // channels), axis)
        for name, axis in axes.items()
        if (value := weights.get(name)) is not None and value.size > 1 and value.shape[axis] > 1
    }


def halve_axes(inputs: Mapping[str, Array], size: int) -> dict[str, Array]:
    """Return `inputs` with each axis of length `size` sliced to about half."""
    half = _align_remainder(size // 2, size)
    return {
        name: value[(*(slice(half if dim == size else None) for dim in value.shape), ...)].copy()
        for name, value in inputs.items()
    }


def is_window_valid(
    unit: Unit, inputs: Mapping[str, Array], size: int, results: Mapping[str, Value]
) -> bool:
    """Return whether the operator's window still fits after the axes of `size` were halved.

    A runtime may accept a window larger than its input, and then outputs 0 or 1 elements there.
    """
    if not unit.node.matches(Trait.WINDOWED):
        return True
    data, result = next(iter(inputs.values())), next(iter(results.values()))
    dim_pairs = zip(data.shape, result.shape if isinstance(result, Tensor) else (), strict=False)
    return all(output_dim > 1 for input_dim, output_dim in dim_pairs if input_dim == size)


def list_halvable_sizes(inputs: Mapping[str, Array]) -> list[int]:
    """Return the axis sizes of `inputs` that are large enough to halve, in descending order."""
    sizes = {dim for value in inputs.values() for dim in value.shape if dim >= 2 * VECTOR_WIDTH}
    return sorted(sizes, reverse=True)


def _align_remainder(target: int, size: int) -> int:
    """Round `target` down to a multiple of VECTOR_WIDTH, and add the remainder of `size`."""
    return target // VECTOR_WIDTH * VECTOR_WIDTH + size % VECTOR_WIDTH
