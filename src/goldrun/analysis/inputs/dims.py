"""Choose sizes for the dynamic dimensions of a model's inputs, based on their roles."""

import re
from collections.abc import Iterator
from enum import Enum
from itertools import islice

from goldrun.analysis.inputs.uses import Use, find_upstream_nodes, resolve_weight_shape
from goldrun.graph.graph import Graph, contains_operator
from goldrun.graph.operator_spec import Function
from goldrun.storage.input_spec import DimensionSpec, InputSpec


class AxisRole(Enum):
    """Enumerate the roles of a dimension. The values are stored in input specs."""

    BATCH = "batch"
    SEQUENCE = "sequence"
    PAST = "past length"
    HEIGHT = "image height"
    WIDTH = "image width"
    CHANNELS = "channels"
    SAMPLES = "audio samples"
    PLAIN = "plain axis"
    FIXED = "fixed by the model"


# Dimensions of one role take the same size, since exporters often give them different names.
SIZES = {
    AxisRole.BATCH: [2, 3, 2, 4],
    AxisRole.SEQUENCE: [48, 24, 64, 17, 40, 33, 56, 29],
    AxisRole.PAST: [7, 12, 4, 19],
    AxisRole.HEIGHT: [224, 192, 256, 160],
    AxisRole.WIDTH: [224, 256, 192, 224],
    AxisRole.CHANNELS: [3],
    AxisRole.SAMPLES: [16000, 8000, 12800],
    AxisRole.PLAIN: [5, 8, 6, 12],
}
# For a model with a high cost per token, such as one that outputs vocabulary logits or speech.
SHORT_SIZES = {
    AxisRole.BATCH: [2, 3, 2, 2],
    AxisRole.SEQUENCE: [8, 4, 9, 5, 7, 3, 10, 6],
    AxisRole.PAST: [5, 2, 3, 6],
}
NAME_HINTS = {
    AxisRole.PAST: r"^past(?!.*\+)|cache",
    AxisRole.BATCH: r"batch|^bs?$",
    AxisRole.HEIGHT: r"height|^h$",
    AxisRole.WIDTH: r"width|^w$",
    AxisRole.CHANNELS: r"channel",
    AxisRole.SAMPLES: r"samples",
    AxisRole.SEQUENCE: r"seq|len|time|token|frame|phonem",
}
COMMON_IMAGE_SIZES = [224, 256, 384, 299, 512, 640, 128, 96, 64, 32, 28]
MAX_TESTED_POSITIONS = 512
MAX_CHEAP_OUTPUT_DIM = 4096
VOCABULARY_THRESHOLD = 16384
MAX_ATTEMPTS = 120

Shapes = dict[str, list[int | str]]


def choose_dims(
    graph: Graph, shapes: Shapes, uses: dict[str, list[Use]]
) -> tuple[dict[str, DimensionSpec], dict[str, AxisRole]]:
    """Return the sizes of each dynamic dimension, and the role of each that is not a sum."""
    dims: dict[str, DimensionSpec] = {}
    axes: dict[str, AxisRole] = {}
    for name, shape in shapes.items():
        for axis, dim in enumerate(shape):
            if isinstance(dim, int):
                continue
            if pinned := _infer_dim_from_weights(graph, uses[name], axis, len(shape)):
                dims[dim], axes[dim] = pinned, AxisRole.FIXED
            elif dim not in dims:
                role = axes[dim] = _infer_axis_role(graph, name, dim, axis, len(shape), uses[name])
                dims[dim] = DimensionSpec(role.value, SIZES[role])
    sequences = [dims[name] for name, role in axes.items() if role is AxisRole.SEQUENCE]
    _clamp_to_position_limit(graph, sequences)
    _add_past_to_masks(shapes, dims, axes)
    return dims, {name: role for name, role in axes.items() if not dims[name].sum_of}


def _infer_axis_role(
    graph: Graph, input_name: str, dim: str, axis: int, rank: int, uses: list[Use]
) -> AxisRole:
    """Infer the role of dimension `dim` from its name, its axis and the input's uses."""
    if 0 < axis == rank - 1 < 3 and re.search("audio|wav|input_values", input_name.lower()):
        return AxisRole.SAMPLES
    if not dim.startswith(f"{input_name}["):
        for role, hint in NAME_HINTS.items():
            if re.search(hint, dim.lower()):
                return role
    if rank == 1:
        return AxisRole.PLAIN
    if axis == 0:
        return AxisRole.BATCH
    if re.search("past|cache", input_name.lower()):
        return AxisRole.PAST
    # Match the name, which also identifies custom operators and functions that no table lists.
    if rank == 4 and any(re.search("conv|pool", use.node.op.lower()) for use in uses):
        if graph.channel_axis == 1:
            return (AxisRole.CHANNELS, AxisRole.HEIGHT, AxisRole.WIDTH)[axis - 1]
        return (AxisRole.HEIGHT, AxisRole.WIDTH, AxisRole.CHANNELS)[axis - 1]
    return AxisRole.SEQUENCE if rank <= 3 else AxisRole.PLAIN


def infer_rank(graph: Graph, uses: list[Use]) -> int:
    """Infer the rank of an input that declares no shape from its `uses`. The default is 2."""
    for node in (use.node for use in uses if use.same_layout and not use.position):
        if "Conv" in node.op and (weights := resolve_weight_shape(graph, node.get_input(1))):
            return len(weights)
        if kernel_shape := node.attributes.get("kernel_shape"):
            return len(kernel_shape) + 2
        if permutation := node.attributes.get("perm"):
            return len(permutation)
    return 2


def shorten_sequences(
    graph: Graph, input_spec: InputSpec, free_dims: dict[str, AxisRole], is_expensive: bool
) -> None:
    """Apply SHORT_SIZES to `input_spec` in place, if the model has a high cost per token."""
    is_expensive = is_expensive or _get_max_output_dim(graph) > VOCABULARY_THRESHOLD
    if not is_expensive or AxisRole.SEQUENCE not in free_dims.values():
        return
    for name, axis in free_dims.items():
        if axis in SHORT_SIZES:
            dim = input_spec.dims[name]
            sizes = [min(size, max(dim.sizes)) for size in SHORT_SIZES[axis]]
            input_spec.dims[name] = DimensionSpec(dim.why, sizes)


def _get_max_output_dim(graph: Graph) -> int:
    """Return the largest static dimension of any graph output, or 0 if there is none."""
    return max((d for p in graph.outputs for d in p.shape or () if isinstance(d, int)), default=0)


def find_position_limit(graph: Graph) -> int:
    """Return the row count of the smallest position embedding table, or 0 if there is none."""
    return min(_find_position_table_sizes(graph), default=0)


def _infer_dim_from_weights(
    graph: Graph, uses: list[Use], axis: int, rank: int
) -> DimensionSpec | None:
    """Return the size that convolution or MatMul weights require of `axis`, or None."""
    for use in uses:
        node, size = use.node, None
        if not use.same_layout or use.position or node.get_input(1) in graph.varying_tensors:
            continue
        if node.matches(Function.CONVOLUTION) and graph.channel_axis in (axis, axis - rank):
            weights = resolve_weight_shape(graph, node.get_input(1)) or ()
            size = weights[axis] * node.attributes.get("group", 1) if len(weights) == rank else None
        elif node.matches(Function.MATMUL) and axis == rank - 1:
            weights = resolve_weight_shape(graph, node.get_input(1)) or ()
            inner_axis = -1 if node.attributes.get("transB") else -2
            size = weights[inner_axis] if len(weights) > 1 else None
        if isinstance(size, int):
            return DimensionSpec(f"fixed by the weights of {node}", [size])
    return None


def _clamp_to_position_limit(graph: Graph, sequences: list[DimensionSpec]) -> None:
    """Keep `sequences` within the position limit, and make one seed reach it if that is cheap."""
    limit = find_position_limit(graph) if sequences else 0
    if not limit:
        return
    max_output_dim = _get_max_output_dim(graph)
    for dim in sequences:
        dim.sizes = [size if size <= limit else max(2, limit - size % 7) for size in dim.sizes]
        if limit <= MAX_TESTED_POSITIONS and max_output_dim <= MAX_CHEAP_OUTPUT_DIM:
            dim.sizes[4] = limit
        dim.why = f"sequence, within {limit:,} positions"


def _find_position_table_sizes(graph: Graph) -> Iterator[int]:
    """Yield the maximum sequence length that each position embedding table supports."""
    inputs = {port.name for port in graph.inputs}
    for node in graph.all_nodes:
        if (
            not node.matches(Function.GATHER, Function.SLICE)
            or node.get_input(0) in graph.varying_tensors
        ):
            continue
        index_name = node.get_input(1 if node.matches(Function.GATHER) else 2)
        if index_name not in graph.varying_tensors or index_name in inputs:
            continue
        upstream = find_upstream_nodes(graph, index_name)
        has_cumsum = contains_operator(upstream, Function.CUMULATIVE_SUM)
        reads_input = any(inputs & set(n.inputs) for n in upstream if not n.matches(Function.SHAPE))
        shape = [
            d for d in resolve_weight_shape(graph, node.get_input(0)) or () if isinstance(d, int)
        ]
        # Bucketed relative positions, as in T5, fit their table at any sequence length.
        is_bucketed = contains_operator(upstream, Function.LOG)
        if len(shape) < 2 or is_bucketed or (reads_input and not has_cumsum):
            continue
        axes = graph.get_constant(node.get_input(3))
        axis = int(axes.flat[0]) if axes is not None and axes.size else 0
        if -len(shape) <= axis < len(shape) and shape[axis] >= 8:
            yield shape[axis] - 2 if has_cumsum else shape[axis]  # RoBERTa's positions start at 2


def _add_past_to_masks(
    shapes: Shapes, dims: dict[str, DimensionSpec], axes: dict[str, AxisRole]
) -> None:
    """Define each decoder mask's length as the past length plus the number of new tokens."""
    past = next((name for name, role in axes.items() if role is AxisRole.PAST), None)
    data_shapes = [shape for name, shape in shapes.items() if "mask" not in name.lower()]
    current = next((shape[1] for shape in data_shapes if len(shape) in (2, 3)), None)
    if past is None or current is None:
        return
    if isinstance(current, int):
        dims["new tokens"], current = DimensionSpec(AxisRole.FIXED.value, [current]), "new tokens"
        axes[current] = AxisRole.FIXED
    for name, shape in shapes.items():
        total = shape[-1] if shape else None
        is_mask_only = isinstance(total, str) and not any(total in other for other in data_shapes)
        if is_mask_only and "mask" in name.lower() and "encoder" not in name.lower():
            dims[str(total)] = DimensionSpec(
                "covers the past and the new tokens", sum_of=[past, current]
            )


def search_valid_sizes(graph: Graph, input_spec: InputSpec, free_dims: dict[str, AxisRole]) -> None:
    """Replace the sizes of `free_dims` in `input_spec` if shape inference rejects them."""

    def is_accepted() -> bool:
        """Return whether shape inference accepts the current sizes for seeds 0 to 2."""
        return all(graph.accepts_shapes(input_spec.resolve_shapes(seed)) for seed in range(3))

    if not free_dims or is_accepted() or not graph.accepts_shapes({}):
        return
    original_dims = dict(input_spec.dims)
    for names, sizes in islice(_propose_sizes(graph, free_dims), MAX_ATTEMPTS):
        dim = DimensionSpec("a size that the graph accepts", sizes)
        input_spec.dims = original_dims | dict.fromkeys(names, dim)
        if is_accepted():
            return
    input_spec.dims = original_dims


def _propose_sizes(
    graph: Graph, free_dims: dict[str, AxisRole]
) -> Iterator[tuple[list[str], list[int]]]:
    """Yield pairs of dimension names and replacement sizes, in the order to try them."""
    dims_by_role: dict[AxisRole, list[str]] = {}
    for name, role in free_dims.items():
        # Height and width change together.
        dims_by_role.setdefault(AxisRole.HEIGHT if role is AxisRole.WIDTH else role, []).append(
            name
        )
    batch_dims = dims_by_role.pop(AxisRole.BATCH, [])
    if batch_dims:
        yield batch_dims, [1]
    yield list(free_dims), SIZES[AxisRole.PLAIN]
    weight_dims = {
        dim
        for node in graph.all_nodes
        if node.matches(Function.ADD, Function.MULTIPLY, Function.MATMUL)
        for name in node.inputs
        if name in graph.weights
        for dim in graph.get_shape(name) or ()
        if isinstance(dim, int) and dim > 1
    }
    # The length of a position table is the input length, possibly divided by a stride.
    lengths = [d * stride for d in sorted(weight_dims, reverse=True)[:8] for stride in (1, 2, 4)]
    for size in [*COMMON_IMAGE_SIZES, *lengths]:
        for role, names in dims_by_role.items():
            if role is not AxisRole.FIXED:
                yield names, [size]
    for size in range(1, 17):
        yield batch_dims or list(free_dims), [size]
