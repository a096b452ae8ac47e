"""Trace tensors through casts, reshapes and affine operators to their consumers or sources."""

from collections import deque
from dataclasses import dataclass, replace

from goldrun.graph.graph import Graph, Node
from goldrun.graph.operator_spec import Function, OperandSpec, Trait
from goldrun.tensors.arrays import Array
from goldrun.tensors.dtypes import DTYPE_NAMES_BY_ONNX_TYPE

# These operators forward the values of their first operand without changing the layout.
SAME_LAYOUT = (Function.CAST, Function.CAST_LIKE, Function.IDENTITY, Function.DROPOUT)
MAX_USES = 5000


@dataclass(frozen=True)
class Use:
    """Record that `node` receives `scale * input + offset` as its operand at `position`."""

    node: Node
    position: int
    scale: float = 1.0
    offset: float = 0.0
    same_layout: bool = True

    @property
    def operand(self) -> OperandSpec:
        """Return the operator table's description of the operand at `position`."""
        return self.node.spec.get_operand(self.position)

    def to_input_value(self, operand_value: float) -> float:
        """Return the input value that reaches the node as `operand_value`."""
        return (operand_value - self.offset) / self.scale


def find_uses(graph: Graph, name: str) -> list[Use]:
    """Return the uses of tensor `name` breadth-first, including operators that only forward it."""
    uses: list[Use] = []
    pending, visited = deque([(name, 1.0, 0.0, True)]), {name}
    while pending and len(uses) < MAX_USES:
        tensor, scale, offset, same_layout = pending.popleft()
        for node, position in graph.consumers.get(tensor, []):
            uses.append(Use(node, position, scale, offset, same_layout))
            if (forwarded := _propagate_use(graph, uses[-1])) is not None:
                for output in [n for n in node.outputs if n and n not in visited]:
                    visited.add(output)
                    pending.append(
                        (output, forwarded.scale, forwarded.offset, forwarded.same_layout)
                    )
    return uses


def _propagate_use(graph: Graph, use: Use) -> Use | None:
    """Return the transform of the input at the output of `use.node`, or None if not affine."""
    node, position = use.node, use.position
    if node.matches(*SAME_LAYOUT) and position == 0:
        return use
    if (
        (node.matches(Trait.FORWARDS_FIRST) and position == 0)
        or node.matches(Trait.FORWARDS_ALL)
        or (node.matches(Function.SELECT) and position > 0)
    ):
        return replace(use, same_layout=False)
    if node.matches(Function.NEGATE):
        return _compose_affine(use, -1, 0)
    if node.matches(Function.NOT):
        return _compose_affine(use, -1, 1)
    constant = resolve_scalar(graph, node.get_input(1 - position)) if position < 2 else None
    if constant is None:
        return None
    if node.matches(Function.ADD):
        return _compose_affine(use, 1, constant)
    if node.matches(Function.SUBTRACT):
        return (
            _compose_affine(use, -1, constant) if position else _compose_affine(use, 1, -constant)
        )
    if node.matches(Function.MULTIPLY) and 0 < abs(constant) < 1e3:
        return _compose_affine(use, constant, 0)
    if node.matches(Function.DIVIDE) and position == 0 and constant:
        return _compose_affine(use, 1 / constant, 0)
    return None


def _compose_affine(use: Use, factor: float, shift: float) -> Use:
    """Return `use` with `x * factor + shift` applied after its scale and offset."""
    return replace(use, scale=use.scale * factor, offset=use.offset * factor + shift)


def find_downstream_nodes(graph: Graph, names: list[str]) -> list[Node]:
    """Return the nodes that depend on the values, not only the shapes, of the tensors `names`."""
    reached = set(names)
    nodes: dict[Node, None] = {}
    for node in graph.all_nodes:
        if not (
            node.matches(Function.SHAPE, Function.SIZE)
            or reached.isdisjoint(node.list_consumed_tensors())
        ):
            reached.update(filter(None, node.outputs))
            nodes |= dict.fromkeys(
                [*(() if node.matches(Function.IF) else node.nested_nodes), node]
            )
    return list(nodes)


def get_cast_dtype(graph: Graph, node: Node) -> str:
    """Return the dtype that `node` casts to, or "" if it is not a cast."""
    if not node.matches(Function.CAST, Function.CAST_LIKE):
        return ""
    return (
        DTYPE_NAMES_BY_ONNX_TYPE.get(node.attributes.get("to", 0))
        or graph.get_port(node.outputs[0]).dtype
    )


def resolve_constant(graph: Graph, name: str) -> Array | None:
    """Return the numeric constant that tensor `name` is a cast or reshape of, or None."""
    reshaping = (Function.EXPAND, Function.UNSQUEEZE, Function.RESHAPE)
    for _ in range(8):
        if (value := graph.get_constant(name)) is not None:
            return value if value.dtype.kind in "fiubV" else None
        node = graph.producers.get(name)
        if node is None or not node.matches(*SAME_LAYOUT, *reshaping):
            break
        name = node.get_input(0)
    return None


def resolve_scalar(graph: Graph, name: str) -> float | None:
    """Return tensor `name` as a float if it is a one-element constant, or else None."""
    value = resolve_constant(graph, name)
    return float(value.item()) if value is not None and value.size == 1 else None


def resolve_weight_shape(graph: Graph, name: str) -> tuple[int | str, ...] | None:
    """Return the shape of weight `name`, looking through casts and dequantization."""
    for _ in graph.all_nodes:  # bounded, because a damaged graph may have a cycle
        node = graph.producers.get(name)
        if node is None or not node.matches(*SAME_LAYOUT, Function.DEQUANTIZE):
            break
        name = node.get_input(0)
    return graph.get_shape(name)


def find_upstream_nodes(graph: Graph, name: str, limit: int = 64) -> list[Node]:
    """Return the nearest `limit` ancestors of tensor `name`, stopping at Shape operators."""
    nodes: list[Node] = []
    pending = deque([name])
    while pending and len(nodes) < limit:
        node = graph.producers.get(pending.popleft())
        if node is not None and node not in nodes:
            nodes.append(node)
            if not node.matches(Function.SHAPE):
                pending.extend(node.inputs)
    return nodes
