"""The operator tables, and the analyses that depend on nothing else about a format."""

from pathlib import Path

import onnx
import pytest
from support import models, tflite
from tflite.utils import BUILTIN_OPCODE2NAME

from goldrun.analysis.edge_cases.selection import select_edge_cases
from goldrun.analysis.inputs.infer import analyze_inputs
from goldrun.analysis.noise.sites import Operation, SiteFinder, Sites
from goldrun.config.input_settings import InputSettings
from goldrun.graph import standard_operators as standard
from goldrun.graph.formats import read_graph
from goldrun.graph.graph import Graph, Node
from goldrun.graph.onnx import operators as onnx_operators
from goldrun.graph.operator_spec import UNKNOWN, Category, Function, Rounding, Trait, build_table
from goldrun.graph.tflite import operators as tflite_operators
from goldrun.tensors.ports import Port


def test_every_operator_of_the_onnx_schema_registry_has_a_spec():
    names = {schema.name for schema in onnx.defs.get_all_schemas_with_history()}
    assert len(names) > 200
    assert {name for name in names if onnx_operators.get_operator_spec(name) is UNKNOWN} == set()


def test_tflite_table_lists_exactly_the_builtin_operators():
    names = set(BUILTIN_OPCODE2NAME.values())
    assert tflite_operators.OPERATORS.keys() == names
    assert {name for name in names if tflite_operators.get_operator_spec(name) is UNKNOWN} == set()


def test_unlisted_onnx_operator_is_unknown(tmp_path):
    text = "g (float[2] x) => (float[2] y) { a = Tanh(x) y = Unlisted(a) }"
    graph = read_graph(models.save(tmp_path / "m.onnx", text))
    assert [node.spec for node in graph.nodes] == [standard.TANH, UNKNOWN]


def test_tflite_node_has_its_own_operator_name_and_the_shared_spec(tmp_path):
    (node,) = read_graph(tflite.write_add(tmp_path / "m.tflite")).nodes
    assert (node.op, node.spec) == ("ADD", standard.ADD)


def test_unlisted_tflite_opcode_is_unknown():
    assert tflite_operators.get_operator_spec("OPERATOR_9999") is UNKNOWN


@pytest.mark.parametrize(
    ("custom_code", "category", "rounding"),
    [
        ("Convolution2DTransposeBias", Category.OTHER, Rounding.CONTRACTION),
        ("Atan", Category.UNKNOWN, Rounding.RELATIVE),
        ("Unlisted", Category.UNKNOWN, Rounding.UNKNOWN),
    ],
)
def test_tflite_custom_operator_is_resolved_by_its_code(custom_code, category, rounding):
    spec = tflite_operators.get_operator_spec("CUSTOM", custom_code)
    assert (spec.category, spec.rounding) == (category, rounding)


def test_table_rejects_a_repeated_name():
    with pytest.raises(ValueError, match="'b' is listed twice"):
        build_table(("a b", standard.ADD), ("b", standard.MULTIPLY))


def test_derive_replaces_the_function_and_changes_only_the_named_traits():
    spec = standard.ADD.derive(Function.MULTIPLY, Trait.RANDOM, without=[Trait.LINEAR])
    assert spec.matches(Function.MULTIPLY) and not spec.matches(Function.ADD)
    assert spec.traits == standard.ADD.traits - {Trait.LINEAR} | {Trait.RANDOM}


class ThirdFormatGraph(Graph):
    """Computes softmax(weights[ids] + log(x)) with operator names that no built-in table lists."""

    def __init__(self):
        table = build_table(
            ("take", standard.GATHER),
            ("ln", standard.LOG),
            ("plus", standard.ADD),
            ("normalized_exp", standard.SOFTMAX),
        )
        self.path, self.weights = Path("model.third"), {"weights"}
        self.inputs = [Port("ids", "int64", (3,)), Port("x", "float32", (3, 4))]
        self.outputs = [Port("y", "float32", (3, 4))]
        self.nodes = [
            Node(op, output, inputs, [output], spec=table[op])
            for op, inputs, output in [
                ("take", ["weights", "ids"], "rows"),
                ("ln", ["x"], "logs"),
                ("plus", ["rows", "logs"], "scores"),
                ("normalized_exp", ["scores"], "y"),
            ]
        ]

    def get_constant(self, name):
        return None

    def get_shape(self, name):
        return self.get_port(name).shape

    def get_port(self, name):
        ports = [*self.inputs, Port("weights", "float32", (50, 4))]
        return next((port for port in ports if port.name == name), Port(name, "float32"))


def test_third_format_gets_input_inference_from_its_table():
    input_spec = analyze_inputs(ThirdFormatGraph(), InputSettings()).input_spec
    ranges = [(tensor.kind, tensor.low, tensor.high) for tensor in input_spec.inputs]
    assert ranges == [("integers", 0, 49), ("uniform", 0.05, 4.0)]


def test_third_format_gets_edge_cases_from_its_table():
    candidates = select_edge_cases(analyze_inputs(ThirdFormatGraph(), InputSettings()), seeds=(0,))
    assert {candidate.label for candidate in candidates} >= {"indices-negative", "domain-ends"}


def test_third_format_gets_noise_sites_from_its_table():
    tensor_names = ["weights", "x", "rows", "logs", "scores", "y"]
    finder = SiteFinder("", dict.fromkeys(tensor_names, "float32"), {"weights": None})
    finder.visit_input("x")
    nodes = ThirdFormatGraph().nodes
    sites = [
        finder.visit_operation(Operation(node.spec, node.inputs, node.outputs)) for node in nodes
    ]
    assert sites == [Sites({}, []), Sites({}, ["function"])] * 2
