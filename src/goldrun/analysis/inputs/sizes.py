"""Estimate the size of a model's cases without running it."""

import math
from collections.abc import Sequence

from goldrun.graph.graph import Graph
from goldrun.storage.input_spec import InputSpec
from goldrun.tensors.dtypes import get_item_size

SEEDS_SAMPLED = 8  # the sizes of dimensions repeat after this many seeds


def estimate_max_case_bytes(graph: Graph, input_spec: InputSpec, seeds: Sequence[int]) -> int:
    """Estimate the input plus output bytes of the largest case among the first `seeds`."""
    return max(
        (estimate_case_bytes(graph, input_spec, seed) for seed in seeds[:SEEDS_SAMPLED]), default=0
    )


def estimate_case_bytes(graph: Graph, input_spec: InputSpec, seed: int) -> int:
    """Estimate input plus output bytes, using the largest input dimension for an unknown one."""
    sizes, shapes = input_spec.resolve_sizes(seed), input_spec.resolve_shapes(seed)
    total = sum(
        math.prod(shapes[spec.name]) * get_item_size(spec.dtype) for spec in input_spec.inputs
    )
    inferred = graph.infer_result_shapes(shapes)
    for port in graph.outputs:
        shape = inferred.get(port.name) or port.shape or ()
        unknown_dims = [dim for dim in shape if isinstance(dim, str) and dim not in sizes]
        dim_sizes = (dim if isinstance(dim, int) else sizes.get(dim, 1) for dim in shape)
        unknown_size = max(sizes.values(), default=1) if unknown_dims else 1
        total += math.prod(dim_sizes) * unknown_size * get_item_size(port.dtype or "float32")
    return total


def estimate_max_element_count(graph: Graph, shapes: dict[str, tuple[int, ...]]) -> int:
    """Return the largest statically known element count of any node output for input `shapes`."""
    results = (dims or () for dims in graph.infer_result_shapes(shapes).values())
    return max((math.prod(d for d in dims if isinstance(d, int)) for dims in results), default=0)
