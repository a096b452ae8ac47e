"""Infer the roles of inputs that are indices, masks, lengths, durations or domain-limited."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from goldrun.analysis.inputs.uses import (
    Use,
    find_upstream_nodes,
    resolve_constant,
    resolve_scalar,
    resolve_weight_shape,
)
from goldrun.graph.graph import Graph, contains_operator
from goldrun.graph.operator_spec import POSITIVE_DOMAIN, Function, OperandRole
from goldrun.storage.input_spec import GeneratorKind
from goldrun.tensors.dtypes import DTYPES
from goldrun.tensors.ports import Port

MASKED_SCORE = -1e4  # attention adds this or a lower value to the scores of padding


@dataclass(frozen=True)
class Role:
    """Describe how to generate an input's values. The fields are those of `TensorSpec`."""

    kind: GeneratorKind
    reason: str
    low: int | float | None = None
    high: int | float | None = None
    bound: str = ""
    value: Any = None
    unconstrained: bool = False  # nothing in the model requires this range
    configured: bool = False


@dataclass(frozen=True)
class ModelInput:
    """Hold one input of a model and the operators that use it."""

    graph: Graph
    port: Port
    uses: list[Use]
    get_shape: Callable[[str], list[int | str] | None]  # by input name; all dimensions are named

    @property
    def is_integer(self) -> bool:
        """Return whether the input has an integer or boolean dtype."""
        return DTYPES[self.port.dtype].kind in ("int", "bool")

    def get_axis_size(self, tensor: str, axis: int) -> int | str | None:
        """Return a static size, the name of an input's dynamic dimension, or None if unknown."""
        shape = self.get_shape(tensor) or resolve_weight_shape(self.graph, tensor)
        if not shape or not -len(shape) <= axis < len(shape):
            return None
        input_dims = {dim for port in self.graph.inputs for dim in self.get_shape(port.name) or ()}
        return shape[axis] if isinstance(shape[axis], int) or shape[axis] in input_dims else None


def infer_index_role(model_input: ModelInput) -> Role | None:
    """Return a role with the valid index range if the input indexes an axis, or None."""
    sizes = ((_get_indexed_size(model_input, use), use) for use in model_input.uses)
    lookups = [(size, use) for size, use in sizes if size is not None]
    if not lookups or model_input.port.dtype == "bool":
        return None
    static_lookups = [(size, use) for size, use in lookups if isinstance(size, int)]
    axis = get_scatter_axis(lookups[0][1]) if len(model_input.port.shape or ()) else None
    kind: GeneratorKind = "integers" if axis is None else "distinct"
    if not static_lookups:
        dim, use = lookups[0]
        return Role(kind, f"indexes an axis at {use.node}", 0, 0, str(dim), axis)
    ranges = [sorted(map(use.to_input_value, (0, size - 1))) for size, use in static_lookups]
    low, high = math.ceil(max(r[0] for r in ranges)), math.floor(min(r[1] for r in ranges))
    size, use = min(static_lookups, key=lambda pair: pair[0])
    return Role(kind, f"indexes {size:,} rows at {use.node}", low, max(low, high), value=axis)


def _get_indexed_size(model_input: ModelInput, use: Use) -> int | str | None:
    """Return the size of the axis that `use` indexes, 2 if unknown, or None if it is no index."""
    graph, node, operand = model_input.graph, use.node, use.operand
    if node.matches(Function.ROTARY_EMBEDDING) and not model_input.is_integer:
        return None
    related_name = node.get_input(operand.related_index)
    match operand.role:
        case OperandRole.INDICES:
            axis = node.attributes.get("axis", node.attributes.get("gather_axis", operand.axis))
            return model_input.get_axis_size(related_name, axis) or 2
        case OperandRole.CLASS_INDICES | OperandRole.SEGMENT_IDS:
            return int(resolve_scalar(graph, related_name) or 2)
        case OperandRole.RESULT_INDICES:
            result_shape = resolve_constant(graph, related_name)
            return 2 if result_shape is None else int(result_shape.min())
        case OperandRole.GATHER_TUPLES | OperandRole.SCATTER_TUPLES:
            tuple_length = model_input.get_axis_size(node.get_input(use.position), -1)
            axes = range(tuple_length if isinstance(tuple_length, int) else 1)
            batch_rank = node.attributes.get("batch_dims", 0)
            sizes = [model_input.get_axis_size(related_name, batch_rank + axis) for axis in axes]
            return min(size if isinstance(size, int) else 2 for size in sizes)
    return None


def get_scatter_axis(use: Use) -> int | None:
    """Return the axis along which repeated indices make a scatter nondeterministic, or None."""
    node, is_direct = use.node, use.same_layout and (use.scale, use.offset) == (1, 0)
    if not is_direct or node.attributes.get("reduction", b"none") != b"none":
        return None
    if node.matches(Function.SCATTER_ELEMENTS) and use.operand.role is OperandRole.INDICES:
        return int(node.attributes.get("axis", 0))
    return 0 if use.operand.role is OperandRole.SCATTER_TUPLES else None


def infer_mask_role(model_input: ModelInput) -> Role | None:
    """Return a mask's role if the input masks scores or is named as a mask, or None."""
    if model_input.port.shape is not None and not model_input.port.shape:
        return None
    is_integer = model_input.is_integer
    graph, is_named_mask = model_input.graph, "mask" in model_input.port.name.lower()
    if is_named_mask and contains_operator(graph.nodes, Function.GROUP_QUERY_ATTENTION):
        return Role("fill", "gives GroupQueryAttention its lengths, so nothing is padded", value=1)
    for use in model_input.uses:
        node, masking_operand = use.node, None
        if use.operand.role is OperandRole.MASK and is_integer:
            masking_operand = 0
        elif node.matches(Function.MULTIPLY) and _is_masked_score(
            graph, node.get_input(1 - use.position)
        ):
            masking_operand = 1
        elif node.matches(Function.SELECT) and use.position == 0:
            is_masking = [_is_masked_score(graph, node.get_input(branch)) for branch in (2, 1)]
            masking_operand = is_masking.index(True) if any(is_masking) else None
        elif node.matches(Function.ADD) and is_named_mask and not is_integer and use.scale == 1:
            consumers = [consumer for consumer, _ in graph.consumers.get(node.outputs[0], [])]
            if contains_operator(consumers, Function.SOFTMAX):
                return Role("mask", f"is added to attention scores at {node}", MASKED_SCORE, 0)
        masked_value = None if masking_operand is None else use.to_input_value(masking_operand)
        if masked_value in (0, 1):
            return Role("mask", f"masks scores at {node}", int(masked_value), 1 - int(masked_value))
    return Role("mask", "is named as a mask", 0, 1) if is_named_mask else None


def _is_masked_score(graph: Graph, name: str) -> bool:
    """Return whether tensor `name` is a scalar negative enough to mask attention scores."""
    value = resolve_scalar(graph, name)
    return value is not None and value <= MASKED_SCORE / 10


def infer_length_role(model_input: ModelInput) -> Role | None:
    """Return a role if the input's uses or name show it holds sequence lengths, or None."""
    graph, port = model_input.graph, model_input.port
    if len(port.shape or ()) > 2 or port.dtype == "bool":
        return None
    for use in model_input.uses:
        node = use.node
        if use.operand.role is OperandRole.LENGTHS:
            axis = node.attributes.get("time_axis", node.attributes.get("layout", use.operand.axis))
            size = model_input.get_axis_size(node.get_input(0), axis) or _find_sequence_dim(
                model_input
            )
            return _build_length_role(size, f"measures sequences at {node}")
        if node.matches(Function.ORDER_COMPARISON) and model_input.is_integer:
            other_name = node.get_input(1 - use.position)
            reason = f"is compared with positions at {node}"
            positions = resolve_constant(graph, other_name)
            values = [] if positions is None else list(positions.flat)
            if len(values) > 1 and values == list(range(len(values))):
                return _build_length_role(len(values), reason)
            if contains_operator(find_upstream_nodes(graph, other_name, 4), Function.RANGE):
                return _build_length_role(_find_sequence_dim(model_input), reason)
    if model_input.is_integer and re.search(r"len(gth)?s?($|_)", port.name.lower()):
        return _build_length_role(_find_sequence_dim(model_input), "is named as a length")
    return None


def _build_length_role(size: int | str | None, reason: str) -> Role:
    """Return a role for lengths up to `size`: a number, a dimension name or None for 8."""
    if isinstance(size, str):
        return Role("lengths", reason, 1, bound=size)
    return Role("lengths", reason, 1, size or 8)


def _find_sequence_dim(model_input: ModelInput) -> int | str | None:
    """Return the first non-batch dimension of the other inputs, preferring a dynamic one."""
    other_ports = [port for port in model_input.graph.inputs if port != model_input.port]
    dims = [dim for port in other_ports for dim in (model_input.get_shape(port.name) or [])[1:]]
    return next((dim for dim in dims if isinstance(dim, str)), dims[0] if dims else None)


def infer_duration_role(model_input: ModelInput) -> Role | None:
    """Return the role of a few floats that scale a rounded length (speech speed), or None."""
    shape = model_input.port.shape
    is_small = shape is not None and all(isinstance(dim, int) and dim <= 4 for dim in shape)
    if model_input.is_integer or not is_small:
        return None
    for use in model_input.uses:
        names = use.node.outputs if use.node.matches(Function.MULTIPLY, Function.DIVIDE) else []
        for name in names:
            for node, _ in model_input.graph.consumers.get(name, []):
                if node.matches(Function.CEIL, Function.ROUND):
                    return Role("uniform", f"scales a length that is rounded at {node}", 0.7, 1.1)
    return None


def infer_domain_role(model_input: ModelInput) -> Role | None:
    """Return a range within the domains of the input's consumers, or None if unrestricted."""
    low, high, reason = -math.inf, math.inf, ""
    for use in model_input.uses:
        domain, is_power = use.operand.domain, use.node.matches(Function.POWER)
        if domain is None or (is_power and _is_base_of_integer_power(model_input.graph, use)):
            continue
        if model_input.is_integer and domain == POSITIVE_DOMAIN:
            domain = (1, 3 if is_power else 9)
        bounds = sorted(map(use.to_input_value, domain))
        if max(low, bounds[0]) < min(high, bounds[1]):
            low, high = max(low, bounds[0]), min(high, bounds[1])
            reason = reason or f"stays in the domain of {use.node}"
    if not reason or model_input.port.quantization:
        return None
    if model_input.is_integer:
        return Role("integers", reason, math.ceil(low), max(math.ceil(low), math.floor(high)))
    return Role("uniform", reason, float(f"{low:.6g}"), float(f"{high:.6g}"))


def _is_base_of_integer_power(graph: Graph, use: Use) -> bool:
    """Return whether `use` is the base of a constant, non-negative integer exponent."""
    exponent = resolve_scalar(graph, use.node.get_input(1))
    return use.position == 0 and exponent is not None and exponent >= 0 and exponent.is_integer()
