"""Infer the roles of inputs that are operator arguments, such as shapes, axes and counts."""

import math

from goldrun.analysis.inputs.roles import ModelInput, Role
from goldrun.analysis.inputs.uses import Use, resolve_weight_shape
from goldrun.graph.operator_spec import OperandRole


def infer_argument_role(model_input: ModelInput) -> Role | None:
    """Return the role of a small input used as a shape, axis list or count, or None."""
    shape = model_input.get_shape(model_input.port.name) or []
    if not all(isinstance(dim, int) and dim <= 16 for dim in shape) or len(shape) > 2:
        return None
    length = math.prod(dim for dim in shape if isinstance(dim, int))
    for use in model_input.uses:
        if (use.scale, use.offset) == (1, 0) and (
            role := _infer_role_from_use(model_input, use, length)
        ):
            return role
    return None


def _infer_role_from_use(model_input: ModelInput, use: Use, length: int) -> Role | None:
    """Return legal values for an argument of `length` elements, or None if `use` is not one."""
    node, data_name = use.node, use.node.get_input(0)

    def build_constant(description: str, values: list[int] | list[float]) -> Role:
        """Return a role with fixed `values`, whose reason is `description` and the node."""
        return Role("value", f"is {description} {node}", value=values)

    def get_data_shape() -> list[int | str]:
        """Return the shape of the node's first operand, or [] if it is unknown."""
        shape = model_input.get_shape(data_name) or resolve_weight_shape(
            model_input.graph, data_name
        )
        return list(shape or ())

    match use.operand.role:
        case OperandRole.COUNT:
            return Role("integers", f"is a count or an offset of {node}", *use.operand.count_range)
        case OperandRole.RESULT_SHAPE:
            declared = model_input.graph.get_shape(node.outputs[0]) or ()
            sizes = [size if isinstance(size, int) else 1 for size in declared]
            return build_constant("the shape of the result of", sizes or [1])
        case OperandRole.TOP_K:
            size = model_input.get_axis_size(data_name, node.attributes.get("axis", -1))
            return Role("integers", f"is the k of {node}", 1, size if isinstance(size, int) else 2)
        case OperandRole.NEW_SHAPE | OperandRole.BROADCAST_SHAPE if not use.same_layout:
            return Role("fill", f"is part of a shape for {node}", value=1)
        case OperandRole.NEW_SHAPE:
            return build_constant("a shape for", _build_new_shape(get_data_shape(), length))
        case OperandRole.BROADCAST_SHAPE:
            padded = ([1] * length + get_data_shape())[-length:]
            return build_constant("a shape for", [2 if dim == 1 else 1 for dim in padded])
        case OperandRole.SQUEEZE_AXES:
            axes = [axis for axis, dim in enumerate(get_data_shape()) if dim == 1]
            return build_constant("axes of", axes[:length])
        case OperandRole.PERMUTATION:
            return build_constant("the axes of", list(reversed(range(length))))
        case OperandRole.AXES:
            return build_constant("axes of", list(range(length)))
        case OperandRole.SPLIT_SIZES:
            size = model_input.get_axis_size(data_name, node.attributes.get("axis", 0))
            if isinstance(size, int):
                sizes = [(size + part) // length for part in range(length)]
                return build_constant("the parts of", sizes)
        case OperandRole.RESIZE_SCALES if length == len(get_data_shape()):
            scales = [1.0 if axis < length - 2 else 2.0 for axis in range(length)]
            return build_constant("the scales of", scales)
        case OperandRole.RESIZE_SIZES:
            leading_dims = get_data_shape()[: max(0, length - 2)]
            sizes = [dim if isinstance(dim, int) else 2 for dim in leading_dims]
            return build_constant("the size for", [*sizes, 12, 10][-length:])
    return None


def _build_new_shape(dims: list[int | str], length: int) -> list[int]:
    """Return a Reshape target with `length` dimensions and the same element count as `dims`."""
    static_dims = [dim for dim in reversed(dims) if isinstance(dim, int)]
    return [*(static_dims + [1] * length)[: length - 1], -1]
