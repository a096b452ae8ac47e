"""Group each operator of a graph with its dequantize and quantize nodes."""

from collections.abc import Callable
from dataclasses import dataclass

from goldrun.graph.graph import Graph, Node
from goldrun.graph.operator_spec import Function, Trait


@dataclass(frozen=True, eq=False)
class Unit:
    node: Node
    preceding_nodes: list[Node]  # the dequantizers of its inputs
    following_nodes: list[Node]  # the quantizers of its outputs, or the consumers of a densify node
    outputs: list[str]  # only those that are consumed or are graph outputs

    @property
    def nodes(self) -> list[Node]:
        """Return the preceding nodes, the main node and the following nodes, in order."""
        return [*self.preceding_nodes, self.node, *self.following_nodes]

    @property
    def op(self) -> str:
        """Return the main node's operator name, or its custom name if it has one."""
        return self.node.custom_op or self.node.op

    @property
    def has_bodies(self) -> bool:
        """Return whether the main node has nested nodes, or is a branch or a loop."""
        return bool(self.node.nested_nodes) or self.node.matches(Function.IF, Function.LOOP)

    def list_operands(self) -> list[str]:
        """Return the distinct tensors that the unit consumes and does not produce."""
        produced = {name for node in self.nodes for name in node.outputs}
        consumed = (name for node in self.nodes for name in node.list_consumed_tensors())
        return [name for name in dict.fromkeys(consumed) if name not in produced]

    def find_dequantizer(self, tensor_name: str) -> Node | None:
        """Return the preceding node that outputs `tensor_name`, or None."""
        return next((node for node in self.preceding_nodes if tensor_name in node.outputs), None)

    def get_data_dtype(self, get_dtype: Callable[[str], str]) -> str:
        """Return the dtype of the data operand before dequantization, else of an output, or ""."""
        data_name = self.node.get_input(self.node.spec.data_index)
        if dequantizer := self.find_dequantizer(data_name):
            data_name = dequantizer.get_input(0)
        return next(filter(None, map(get_dtype, [data_name, *self.outputs])), "")


def list_operator_dtypes(graph: Graph) -> tuple[tuple[str, str], ...]:
    """Return the distinct (operator, dtype) pairs of `graph`, sorted."""
    return tuple(
        sorted({(unit.op, unit.get_data_dtype(graph.get_dtype)) for unit in build_units(graph)})
    )


def build_units(graph: Graph) -> list[Unit]:
    """Group the nodes of `graph` into units in execution order, omitting dead nodes."""
    graph_outputs = {port.name for port in graph.outputs}
    side_effect_inputs = [
        name for node in graph.nodes if not node.outputs for name in node.list_consumed_tensors()
    ]
    live_nodes = set(graph.find_nodes_between((), [*graph_outputs, *side_effect_inputs])[0])
    nodes = [node for node in graph.nodes if node in live_nodes or not node.outputs]
    consumers: dict[str, list[Node]] = {}
    for node in nodes:
        for name in node.list_consumed_tensors():
            consumers.setdefault(name, []).append(node)

    def build_unit(node: Node) -> Unit:
        """Group `node` with its inputs' dequantizers and its outputs' quantizers."""
        outputs = [name for name in node.outputs if name in graph_outputs or name in consumers]
        if node.matches(Trait.QDQ) or node.nested_nodes:
            return Unit(node, [], [], outputs)
        producers = filter(None, dict.fromkeys(map(graph.producers.get, node.inputs)))
        dequantizers = [other for other in producers if _is_qdq(other, Function.DEQUANTIZE)]
        quantizers = []
        for index, name in enumerate(outputs):
            if dequantizers and name not in graph_outputs and len(consumers[name]) == 1:
                consumer = consumers[name][0]
                if _is_static_quantizer(graph, consumer) and consumer.get_input(0) == name:
                    quantizers.append(consumer)
                    outputs[index] = consumer.outputs[0]
        return Unit(node, dequantizers, quantizers, outputs)

    units = list(map(build_unit, nodes))
    required = graph_outputs | {name for unit in units for name in unit.list_operands()}
    merged = {node for unit in units for node in unit.following_nodes}
    merged |= {
        node for unit in units for node in unit.preceding_nodes if required.isdisjoint(node.outputs)
    }
    return [unit for unit in units if unit.node not in merged]


def build_densify_unit(graph: Graph, unit: Unit) -> Unit | None:
    """Return `unit` with the node that densifies its sparse weights, or None if it has none.

    Runtimes accept that node only together with its consumer.
    """
    if unit.node.matches(Function.DEQUANTIZE):
        return None
    for name in unit.list_operands():
        consumers = [unit.node]
        while (producer := graph.producers.get(name)) and producer.matches(Function.DEQUANTIZE):
            consumers.insert(0, producer)
            name = producer.get_input(0)
        if producer and producer.matches(Function.DENSIFY):
            return Unit(producer, [], consumers, unit.outputs)
    return None


def _is_qdq(node: Node, function: Function) -> bool:
    """Return whether `node` is a quantize or dequantize node of the kind `function`."""
    return node.matches(Trait.QDQ) and node.matches(function)


def _is_static_quantizer(graph: Graph, node: Node) -> bool:
    """Return whether `node` quantizes with a constant scale and zero point."""
    parameters = node.list_consumed_tensors()[1:]
    return _is_qdq(node, Function.QUANTIZE) and all(name in graph.weights for name in parameters)
