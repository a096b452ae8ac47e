"""Infer the roles of inputs that are switches, boxes or unnormalized data such as pixels."""

import math

from goldrun.analysis.inputs.roles import ModelInput, Role
from goldrun.analysis.inputs.uses import (
    SAME_LAYOUT,
    find_downstream_nodes,
    get_cast_dtype,
    resolve_constant,
    resolve_scalar,
)
from goldrun.graph.graph import contains_operator
from goldrun.graph.operator_spec import Function, OperandRole, Trait
from goldrun.tensors.dtypes import get_integer_range

MAX_CHOICES = 8
MAX_NORMALIZATION_NODES = 8
PIXEL_SPANS = (127.5, 128, 255, 256)


def infer_switch_role(model_input: ModelInput) -> Role | None:
    """Return the role of a scalar that is compared with constants or selects a branch, or None."""
    graph, port = model_input.graph, model_input.port
    if port.shape is None or any(size != 1 for size in port.shape) or port.quantization:
        return None
    if not contains_operator(find_downstream_nodes(graph, [port.name]), Trait.BRANCHING):
        return None
    if port.dtype == "bool":
        return Role("choice", "decides a branch", value=[0, 1])
    constants, first_node = [], None
    neighbors: list[float] = []
    for use in model_input.uses:
        if use.node.matches(Function.EQUALITY_COMPARISON, Function.ORDER_COMPARISON):
            constant = resolve_scalar(graph, use.node.get_input(1 - use.position))
            if constant is not None and math.isfinite(value := use.to_input_value(constant)):
                first_node = first_node or use.node
                constants.append(value)
                is_ordering = use.node.matches(Function.ORDER_COMPARISON)
                # Half of a sample rate is also a valid sample rate.
                neighbors += [value + 1, value - 1] if is_ordering else [value // 2 if value else 1]
    values = list(dict.fromkeys([*constants, *neighbors]))
    if model_input.is_integer:
        low, high = get_integer_range(port.dtype)
        values = list(dict.fromkeys(int(value) for value in values if low <= value <= high))
    if not values:
        return None
    return Role("choice", f"is compared with constants at {first_node}", value=values[:MAX_CHOICES])


def infer_box_role(model_input: ModelInput) -> Role | None:
    """Return a role bounded by the image size if the input holds boxes, or else None."""
    for use in model_input.uses:
        node = use.node
        if use.operand.role is OperandRole.BOXES and (model_input.port.shape or (0,))[-1] == 4:
            sides = (model_input.get_axis_size(node.get_input(0), axis) for axis in (2, 3))
            side = min(size if isinstance(size, int) else 32 for size in sides)
            spatial_scale = node.attributes.get("spatial_scale") or 1.0
            max_coordinate = use.to_input_value(side / spatial_scale)
            return Role("boxes", f"holds boxes on the picture of {node}", 0, max_coordinate)
    return None


def infer_cast_role(model_input: ModelInput) -> Role | None:
    """Return a range of 0 to 255 for floats cast to unsigned, where negatives are undefined."""
    if model_input.is_integer:
        return None
    for use in model_input.uses:
        if get_cast_dtype(model_input.graph, use.node).startswith("uint"):
            low, high = sorted((use.to_input_value(0), use.to_input_value(255)))
            return Role("uniform", f"stays in the range of {use.node}", low, high)
    return None


def infer_unnormalized_role(model_input: ModelInput) -> Role | None:
    """Return the input range that the graph's leading normalization maps to typical values."""
    graph, name = model_input.graph, model_input.port.name
    if model_input.is_integer:
        return None
    scale, offset, scaler, is_pixels = 1.0, 0.0, None, False
    for _ in range(MAX_NORMALIZATION_NODES):
        consumers = graph.consumers.get(name, [])
        readers = [pair for pair in consumers if not pair[0].matches(Function.SHAPE)]
        if len(readers) != 1 or not readers[0][0].outputs:
            break
        ((node, position),) = readers
        if not node.matches(*SAME_LAYOUT, Function.TRANSPOSE, Function.RESHAPE, Function.UNSQUEEZE):
            constant = (
                resolve_constant(graph, node.get_input(1 - position)) if position < 2 else None
            )
            if constant is None or not 0 < constant.size <= 4:
                break
            value = float(constant.astype(float).mean())
            is_add, is_mul = node.matches(Function.ADD), node.matches(Function.MULTIPLY)
            if is_add or (node.matches(Function.SUBTRACT) and not position):
                offset += value if is_add else -value
            elif value > 0 and (is_mul or (node.matches(Function.DIVIDE) and not position)):
                factor = value if is_mul else 1 / value
                scale, offset, scaler = scale * factor, offset * factor, node
                is_pixels |= any(math.isclose(scale * s, 1, rel_tol=1e-3) for s in PIXEL_SPANS)
            else:
                break
        name = node.outputs[0]
    if is_pixels:
        reason = f"holds pixels, which {scaler} scales down"
        return Role("uniform", reason, 0, 255, unconstrained=True)
    if not (0 < scale < 1 / 16 and math.isfinite(offset)):
        return None
    low, high = (float(f"{(end - offset) / scale:.6g}") for end in (-3, 3))
    return Role("normal", f"is scaled down at {scaler}", low, high, unconstrained=True)
