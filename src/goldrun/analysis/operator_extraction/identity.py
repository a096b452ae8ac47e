"""Compute the identity and name under which equivalent uses of an operator are deduplicated.

Goldens are stored under these names, so they must not change between releases.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from goldrun.analysis.operator_extraction.operands import Operands
from goldrun.analysis.operator_extraction.shrinking import get_feature_axes
from goldrun.base.hashes import compute_digest
from goldrun.graph.formats import FORMATS
from goldrun.graph.graph import Graph
from goldrun.graph.operator_spec import OperandRole
from goldrun.graph.units import Unit
from goldrun.tensors.arrays import Array, get_dtype_name


@dataclass(frozen=True)
class OperatorIdentity:
    name: str
    op: str
    dtype: str
    family: str  # shared by the uses that differ only in shapes and operands


def compute_operator_identity(
    graph: Graph, unit: Unit, operands: Operands, values: Mapping[str, Array], is_weight_prep: bool
) -> OperatorIdentity:
    """Hash `unit`, counting weights and inputs by dtype and shape (rank if `is_weight_prep`)."""
    names = unit.list_operands()
    ids = {name: i for i, name in enumerate(names)}
    ids |= {node.outputs[0]: -1 - i for i, node in enumerate(unit.preceding_nodes)}
    wiring = [[ids.get(name) for name in node.inputs] for node in unit.nodes]
    is_output = [name in unit.outputs for node in unit.nodes for name in node.outputs]
    weights = {unit.node.get_input(position) for position in get_feature_axes(unit.node)}
    weights |= {
        name for node in unit.preceding_nodes if node.outputs[0] in weights for name in node.inputs
    }
    indices = _find_operands(unit, OperandRole.INDICES, OperandRole.GATHER_TUPLES)
    zero_points = _find_operands(unit, OperandRole.ZERO_POINT)

    def describe_operand(name: str) -> list[object]:
        """Return the properties of operand `name` that are hashed into the identity."""
        value = values.get(name)
        is_index = name in indices or (name in operands.arguments and get_dtype(name) == "int64")
        if value is None and name not in operands.inputs and (is_index or name in zero_points):
            value = FORMATS[graph.format].read_weight(graph, name)
        shape = graph.get_shape(name) if value is None else value.shape
        if is_weight_prep and name not in operands.arguments:
            return [len(shape or ())]
        if value is None or name in operands.inputs:
            return [shape]
        if name in weights:
            return [shape, _classify_zero_points(value) if name in zero_points else None]
        if name in operands.arguments or value.size == 1:
            return [shape, repr(value.tolist())]
        return [shape, "from the end" if name in indices and (value < 0).any() else None]

    def get_dtype(name: str) -> str:
        """Return the dtype of the traced value of `name`, or else its declared dtype."""
        return get_dtype_name(values[name].dtype) if name in values else graph.get_dtype(name)

    dtypes = list(map(get_dtype, names))
    is_fed = [name in operands.inputs for name in names]
    settings = [FORMATS[graph.format].describe_operator(graph, node) for node in unit.nodes]
    family = compute_digest(graph.format, settings, dtypes, is_fed)
    io_names = () if is_weight_prep else (*operands.inputs, *unit.outputs)
    tensors = (*names, *unit.outputs) if graph.has_tensor_quantization else ()
    quantizations = [
        _describe_quantization(graph, name, detailed=name in io_names) for name in tensors
    ]
    key = compute_digest(
        family, wiring, is_output, list(map(describe_operand, names)), quantizations
    )
    dtype = unit.get_data_dtype(get_dtype)
    name_parts = (re.sub(r"[^A-Za-z0-9_]", "_", unit.op)[:60], dtype, key[:10])
    return OperatorIdentity("-".join(filter(None, name_parts)), unit.op, dtype, family)


def _find_operands(unit: Unit, *roles: OperandRole) -> set[str]:
    """Return the names of the operands of `unit` that have one of `roles`."""
    return {
        name
        for node in unit.nodes
        for position, name in enumerate(node.inputs)
        if node.spec.get_operand(position).role in roles
    }


def _classify_zero_points(zero_points: ArrayLike) -> str | None:
    """Distinguish zero points of 0 (None), 128 and others, which take different kernel paths."""
    values = np.asarray(zero_points).astype(np.float64)
    if not values.any():
        return None
    return "centered" if (values == 128).all() else "asymmetric"


def _describe_quantization(graph: Graph, name: str, detailed: bool) -> object:
    """Return the scale and zero point if `detailed`, else only the axis and zero-point class."""
    if (quantization := graph.get_port(name).quantization) is None:
        return None
    if detailed:
        return quantization.scale, quantization.zero_point
    symmetry = _classify_zero_points(quantization.zero_point)
    return [quantization.axis, symmetry] if symmetry else [quantization.axis]
