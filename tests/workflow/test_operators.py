"""The operator table, for source models and for the output of `goldrun split`."""

import numpy as np
import pytest
from support import models, tflite
from support.models import sample_normal
from support.splitting import SplitWorkspace

# A runtime that does not support Softsign, and whose Softplus overflows.
FAULTY_RUNTIME = """
import numpy as np, onnx
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

class Softplus(OpRun):
    op_domain = ""
    def _run(self, x):
        return (np.log1p(np.exp(x)),)

def load(path):
    model = onnx.load(path)
    if any(node.op_type == "Softsign" for node in model.graph.node):
        raise NotImplementedError("Softsign")
    evaluator = ReferenceEvaluator(model, new_ops=[Softplus])
    return lambda **inputs: evaluator.run(None, inputs)
"""


def read_operator_table(workspace, target):
    """Return (passed, failed, failed to load, undetermined, affected models) by operator."""
    count_columns = ("green", "fail", "no_load", "undecided")
    return {
        row["op"]: (*(int(row[column]) for column in count_columns), row["affects"])
        for row in workspace.read_rows("operators.csv", target=target)
    }


@pytest.fixture(scope="module")
def zoo(tmp_path_factory):
    """Return a checked zoo of two models, whose target `custom` is the faulty runtime."""
    zoo = SplitWorkspace(tmp_path_factory.mktemp("operators") / "zoo")
    models.write_dense(zoo / "models/dense.onnx")
    models.save(
        zoo / "models/deep.onnx",
        """deep (float[2, 8] x) => (float[2, 8] y) {
            h = MatMul(x, w)  n = LayerNormalization(h, ones)  y = Softplus(n)
        }""",
        w=sample_normal(8, 8), ones=np.ones(8, "f4"),
    )  # fmt: skip
    zoo.write("faulty_runtime.py", FAULTY_RUNTIME)
    targets = {
        "plain": {"optimization": "none"},
        "custom": {"runtime": "python", "function": "faulty_runtime.py:load"},
    }
    # Without `explain`, the load failure of `dense` is attributed to no operator.
    zoo.write_config(models=["models"], targets=targets, seeds=2, explain=False)
    zoo.goldrun("record")
    zoo.goldrun("check", status=1)
    return zoo


@pytest.fixture(scope="module")
def split_outputs(zoo):
    """Split `zoo`, record and check the operators, and return the output of each command."""
    return {
        "split": zoo.goldrun("split", "--to", "../ops"),
        "record": zoo.output.goldrun("record"),
        "check": zoo.output.goldrun("check", status=1),
    }


def test_source_models_do_not_identify_the_faulty_operators(zoo):
    table = read_operator_table(zoo, "custom")
    assert table["Softplus"] == (1, 0, 0, 0, "")
    assert table["Softsign"] == (0, 0, 0, 1, "")
    assert table["MatMul"] == (1, 0, 0, 1, "")


def test_split_prints_the_next_command(split_outputs):
    assert "Next: goldrun record -d ../ops" in split_outputs["split"]


def test_single_operator_models_identify_the_faulty_operators(zoo, split_outputs):
    assert "Operators that fail to load on custom: Softsign float32" in split_outputs["check"]
    table = read_operator_table(zoo.output, "custom")
    assert table["Softplus"] == (0, 1, 0, 0, "deep")
    assert table["Softsign"] == (0, 0, 1, 0, "dense")


def test_all_operators_pass_on_the_correct_target(zoo, split_outputs):
    rows = zoo.output.read_rows("operators.csv", target="plain")
    assert rows
    assert all(row["models"] == row["green"] for row in rows)


def test_operators_run_with_real_seeded_and_edge_case_inputs(zoo, split_outputs):
    assert {"real", "seed-1", "edge-large"} <= {row["case"] for row in zoo.output.read_rows()}


def test_page_lists_failing_and_unsupported_operators(zoo, split_outputs, visit):
    page = visit(zoo.output / "results/report/index.html")
    assert page.locator("#operators tbody tr").first.inner_text().split()[0] == "Softplus"
    assert "Softsign float32" in page.locator("#obstacles").inner_text()


def test_repeated_split_preserves_goldens(zoo, split_outputs):
    golden_hashes = zoo.output.hash_goldens()
    assert "0 new" in zoo.goldrun("split", "--to", "../ops")
    assert zoo.output.hash_goldens() == golden_hashes


def test_every_operator_is_exported_as_an_onnx_test(zoo, split_outputs):
    zoo.output.goldrun("export", "onnx-test")
    exported_models = list(zoo.output.path.glob("export/onnx-test/*/model.onnx"))
    assert len(exported_models) == len(zoo.index.operators)


def test_model_failure_is_attributed_to_the_localized_operator(workspace):
    models.write_dense(workspace / "a.onnx")
    models.write_dense(workspace / "wrong.onnx", scale=2)
    model = {"path": "a.onnx", "variants": {"converted": "wrong.onnx"}}
    workspace.write_config(models=[model], seeds=1, targets={"converted": {}, "same": {}})
    workspace.write("split.json", '{"train": []}')  # a user file, not a split index
    workspace.goldrun("record")
    workspace.goldrun("check", status=1)
    tables = {target: read_operator_table(workspace, target) for target in ("converted", "same")}
    assert tables["converted"]["MatMul"] == (0, 1, 0, 0, "a")
    assert tables["converted"]["Tanh"] == (0, 0, 0, 1, "")

    # Cached results give the same tables.
    workspace.goldrun("check", status=1)
    assert workspace.count_inferences() == 0
    assert {target: read_operator_table(workspace, target) for target in tables} == tables


def test_operators_of_a_model_that_did_not_run_are_undetermined(workspace):
    for name in ("intact", "incomplete", "changed"):
        models.write_dense(workspace / f"models/{name}.onnx")
    workspace.write_config(models=["models"], seeds=1, targets={"plain": {"optimization": "none"}})
    workspace.goldrun("record")
    for name in ("incomplete", "changed"):
        for path in workspace.path.glob(f"goldens/{name}/*/input.h5"):
            path.unlink()
    models.save(workspace / "models/changed.onnx", "m (float[4] x) => (float[4] y) { y = Cos(x) }")
    workspace.goldrun("check", status=1)
    table = read_operator_table(workspace, "plain")
    assert table["Tanh"] == (1, 0, 0, 1, "")
    assert table["Cos"] == (0, 0, 0, 1, "")


def test_operator_that_onert_rejects_during_preparation_counts_as_load_failure(workspace):
    graph = tflite.Model().graph()
    output = graph.op("PRELU", [graph.input("x", [1, 4]), sample_normal(4)], "y")
    graph.output(output).save(workspace / "m.tflite")
    workspace.write_config(models=["m.tflite"], seeds=1, targets={"onert": {}})
    workspace.goldrun("record")
    workspace.goldrun("check", status=1)
    assert read_operator_table(workspace, "onert") == {"PRELU": (0, 0, 1, 0, "m")}
