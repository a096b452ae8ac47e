"""Generates synthetic replacements for a reproducer's inputs and weights."""

import hashlib

import numpy as np

from goldrun.base.errors import GoldrunError
from goldrun.graph.graph import Graph
from goldrun.graph.operator_spec import Function
from goldrun.graph.weights import is_index_list
from goldrun.tensors.arrays import Array, get_dtype_name
from goldrun.tensors.dtypes import DTYPES, get_integer_range
from goldrun.tensors.values import Tensor, Value

SHAPE_OPERATORS = (Function.SHAPE, Function.SIZE)


class SyntheticData:
    """Generates data that keeps only the original's dtype, shape, sign and power-of-two scale."""

    def __init__(self, seed: int) -> None:
        self._random = np.random.default_rng(seed)
        self._weights: dict[str, Array] = {}

    def generate_input(self, original: Value, graph: Graph) -> Value:
        """Return synthetic data, or `original` if it is an index list computed only from shapes."""
        if not isinstance(original, Tensor):
            raise GoldrunError(f"cannot generate '{original.name}', which is not a tensor")
        if is_index_list(original.array) and not _depends_on_input_values(graph, original.name):
            return original
        return Tensor(self._generate_array(original.array), original.name, original.quantization)

    def generate_weight(self, original: Array, weight_keys: set[str]) -> Array:
        """Return synthetic data, equal for equal weights, and add its key to `weight_keys`."""
        key = f"{original.dtype} {original.shape} {hashlib.sha256(original.tobytes()).hexdigest()}"
        weight_keys.add(key)
        if key not in self._weights:
            self._weights[key] = self._generate_array(original)
        return self._weights[key]

    def _generate_array(self, original: Array) -> Array:
        """Return random data with the dtype, shape and approximate range of `original`."""
        dtype, shape = get_dtype_name(original.dtype), original.shape
        if DTYPES[dtype].kind == "float":
            finite = original[np.isfinite(original)].astype(np.float64)
            magnitude = np.abs(finite).mean() if finite.any() else 1.0
            samples = self._random.standard_normal(shape) * 2 ** np.round(np.log2(magnitude))
            with np.errstate(over="ignore"):
                return np.asarray(samples if (finite < 0).any() else abs(samples), original.dtype)
        if DTYPES[dtype].kind not in ("int", "bool"):
            raise GoldrunError(f"cannot generate a tensor of dtype {dtype}")
        low, high = get_integer_range(dtype)
        if DTYPES[dtype].bits > 8:  # inside the original range, so that indices stay valid
            low = -_round_down_to_power_of_two(-int(original.min(initial=0)))
            high = _round_down_to_power_of_two(min(int(original.max(initial=0)), 1 << 62))
        return np.asarray(self._random.integers(low, high, shape, endpoint=True), original.dtype)


def _round_down_to_power_of_two(value: int) -> int:
    """Return the largest power of two that does not exceed `value`, or 0 for 0."""
    return (1 << value.bit_length()) >> 1


def _depends_on_input_values(graph: Graph, name: str) -> bool:
    """Return whether tensor `name` depends on the inputs' values, not only their shapes."""
    dependent_names = {port.name for port in graph.inputs}
    for node in graph.nodes:
        if not node.matches(*SHAPE_OPERATORS) and not dependent_names.isdisjoint(
            node.list_consumed_tensors()
        ):
            dependent_names.update(filter(None, node.outputs))
    return name in dependent_names
