"""Find the branches of a model that its cases may not cover."""

from goldrun.analysis.inputs.infer import InputAnalysis
from goldrun.analysis.inputs.uses import find_downstream_nodes
from goldrun.graph.graph import Graph, Node
from goldrun.graph.operator_spec import Function


def find_branching_nodes(graph: Graph) -> list[Node]:
    """Return the If nodes of the main graph whose condition depends on the model inputs."""
    return [
        n for n in graph.nodes if n.matches(Function.IF) and n.get_input(0) in graph.varying_tensors
    ]


def describe_uncontrolled_branches(analysis: InputAnalysis) -> list[str]:
    """Describe each branching node that no switch input controls, without running the model."""
    graph = analysis.graph
    switches = [spec.name for spec in analysis.tensor_specs if spec.kind == "choice"]
    controlled_nodes = find_downstream_nodes(graph, switches)
    return [f"a branch of {n}" for n in find_branching_nodes(graph) if n not in controlled_nodes]
