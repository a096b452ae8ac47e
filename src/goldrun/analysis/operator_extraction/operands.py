"""Split an operator's operands into the inputs and the constants of its extracted model."""

from dataclasses import dataclass

from goldrun.graph.graph import Graph, Node
from goldrun.graph.operator_spec import OperandRole, Trait
from goldrun.graph.units import Unit
from goldrun.tensors.dtypes import DTYPES

DATA_ROLES = (OperandRole.INTEGER_DATA, OperandRole.INDICES, OperandRole.GATHER_TUPLES)


@dataclass(frozen=True)
class Operands:
    inputs: list[str]
    arguments: list[str]  # constants whose values configure the operator
    allows_random_inputs: bool  # whether random values are valid for the inputs


def classify_operands(
    graph: Graph, unit: Unit, dtypes: dict[str, str], variables: set[str]
) -> Operands:
    """Classify the operands in `dtypes`. `variables` names the tensors that are not weights."""
    arguments = {
        name
        for node in unit.nodes
        for position, name in enumerate(node.inputs)
        if name in dtypes and _is_argument(graph, node, position, dtypes[name])
    }
    dynamic = [name for name in dtypes if name in variables]
    if unit.has_bodies:  # other values may take a branch that fails, or never end a loop
        return Operands(dynamic, [n for n in dtypes if n in arguments - variables], False)
    # An operator that only prepares weights would otherwise be constant-folded.
    data = [name for name in dtypes if name not in arguments]
    data_inputs = [name for name in dynamic if name not in arguments] or data[:1]
    inputs = data_inputs or dynamic[:1] or list(dtypes)[:1]
    constants = [name for name in dtypes if name in arguments and name not in inputs]
    return Operands(inputs, constants, bool(data_inputs))


def _is_argument(graph: Graph, node: Node, position: int, dtype: str) -> bool:
    """Return whether the operand is a shape, axis, length or similar, and so cannot be random."""
    spec = node.spec
    if spec.first_argument_index is not None and position >= spec.first_argument_index:
        return True
    is_data = (
        position == spec.data_index
        or spec.matches(Trait.ONLY_DATA_OPERANDS)
        or spec.get_operand(position).role in DATA_ROLES
        or (graph.has_tensor_quantization and graph.get_port(node.inputs[position]).quantization)
    )
    return DTYPES[dtype].kind in ("int", "bool") and not is_data
