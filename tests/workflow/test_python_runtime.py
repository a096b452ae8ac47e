"""Test Python functions as runtimes and as `prepare` functions."""

import shutil

import numpy as np
import pytest
from support import models
from support.workspace import ROOT

from goldrun.api import GoldrunError, Tensor, load
from goldrun.runtimes.convert import suggest_dtype_setting
from goldrun.runtimes.functions import find_dependencies
from goldrun.runtimes.protocol import Load
from goldrun.runtimes.python.runtime import PythonFunction
from goldrun.tensors.ports import Port

CALLABLES = {
    "lambda b, a: (a - b, a)": None,
    "lambda x, y: [x - y, x]": None,
    "lambda x, a: (a - x, a)": None,
    "lambda *args: (args[0] - args[1], args[0])": None,
    "lambda inputs: {'first': inputs['a'], 'extra': 0, 'diff': inputs['a'] - inputs['b']}": None,
    "lambda **kwargs: {'first': kwargs['a'], 'other': kwargs['a'] - kwargs['b']}": None,
    "lambda a, **rest: (a - rest['b'], a)": None,
    "lambda a, **rest: (a, a)": "never reads the inputs b",
    "lambda x: x": "the inputs a, b, and the function's callable takes x",
    "lambda a, b: a": r"the outputs diff, first, and the function's callable gave a value \[1\]",
    "None": "returned NoneType",
}


@pytest.mark.parametrize(("source", "expected_error"), CALLABLES.items())
def test_tensors_are_matched_by_name_or_else_by_position(tmp_path, source, expected_error):
    file = tmp_path / "runtime.py"
    file.write_text(f"def load(path):\n    return {source}")
    model = Load("m.onnx", {"function": f"{file}:load"}, outputs=[Port("diff"), Port("first")])

    def run_inference():
        return PythonFunction(model).run([Tensor([5], "a"), Tensor([3], "b")])

    if expected_error:
        with pytest.raises(GoldrunError, match=expected_error):
            run_inference()
    else:
        outputs = [(tensor.name, tensor.array.item()) for tensor in run_inference()]
        assert outputs == [("diff", 2), ("first", 5)]


def test_dependencies_include_imported_modules_and_referenced_weights(workspace, monkeypatch):
    monkeypatch.chdir(workspace.path)
    dependencies = ["ref.py", "net/__init__.py", "net/layers.py", "w.pt", "saved/config.json"]
    for name in (*dependencies, "unused.py", "run.log", "data/x.npy"):
        workspace.write(name, "")
    workspace.write("ref.py", "import os, net; paths = 'w.pt', 'saved', 'run.log', 'data', '.'")
    workspace.write("net/__init__.py", "from .layers import Layer")
    assert sorted(map(str, find_dependencies("ref.py:load"))) == sorted(dependencies)


def test_function_results_are_cached_only_with_a_fingerprint(recorded):
    script = recorded.write("runtime.py", (ROOT / "tests/support/engine.py").read_text())
    uncached = {"function": "runtime.py:load"}
    targets = {"uncached": uncached, "cached": uncached | {"fingerprint": "models"}}
    recorded.write_config(models=["models/a.onnx"], seeds=3, targets=targets)
    case_count = len(recorded.read_manifest("a")["cases"])
    for appended_text, rerun_target_count in (("", 2), ("", 1), ("# edited", 2)):
        script.write_text(script.read_text() + appended_text)
        recorded.goldrun("check")
        assert recorded.count_inferences() == rerun_target_count * case_count


def test_tract_example_passes(workspace):
    pytest.importorskip("tract")
    shutil.copytree(ROOT / "examples", workspace / "examples")
    workspace.goldrun("check", "--configfile", "examples/tract/config.yaml")
    assert workspace.read_statuses(target="tract") == {"pass"}


def test_prepared_cases_are_recorded_and_go_stale_when_the_function_changes(workspace):
    template = "g (float[n] x{}) => (float[n] y) {{ y = Neg(x) }}"
    models.save(workspace / "m.onnx", template.format(", int64[n] attention_mask"))
    models.save(workspace / "v.onnx", template.format(""))
    workspace.write("data/a.txt", "1 2 3")
    workspace.write("data/bad.txt", "one")
    script = workspace.write(
        "prep.py", "import numpy\ndef read(path): return {'x': numpy.loadtxt(path)}"
    )
    entry = {
        "path": "m.onnx",
        "cases": {"text": {"files": "data/*.txt", "prepare": "prep.py:read"}},
        "variants": {"default": {"path": "v.onnx", "inputs": {"attention_mask": {"drop": True}}}},
    }
    workspace.write_config(models=[entry], seeds=0)
    assert "could not convert string 'one'" in workspace.goldrun("record", status=1)
    x, mask = load(workspace / "goldens/m/text-a/input.h5")
    assert x.dtype == "float32" and np.array_equal([x.array, mask.array], [[1, 2, 3], [1, 1, 1]])
    workspace.goldrun("check", status=1)
    assert {row["case"]: row["status"] for row in workspace.read_rows()} == {
        "text-a": "identical",
        "text-bad": "missing",
    }
    script.write_text(script.read_text() + " # edited")
    workspace.goldrun("check", status=1)
    assert workspace.read_statuses(case="text-a") == {"stale"}


def test_function_that_ignores_its_path_cannot_run_a_subgraph(tmp_path):
    file = tmp_path / "runtime.py"
    file.write_text("def load(path): return lambda a: a")
    subgraph = Load(
        "p.onnx", {"function": f"{file}:load"}, outputs=[Port("y"), Port("z")], piece=True
    )
    with pytest.raises(GoldrunError, match="does not run the file that it is given"):
        PythonFunction(subgraph).run([Tensor([5], "a")])


def test_dtype_setting_is_not_suggested_when_an_input_is_missing():
    ports, floats = [Port("ids", "int64"), Port("x", "float32")], Tensor(np.float32([1]), "x")
    assert suggest_dtype_setting([floats], ports) == ""
    assert "cast: true" in suggest_dtype_setting([floats, floats], ports)
