"""Test the grouping of failures by cause, and the localization of each cause."""

import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import models
from support.workspace import GOLDRUN, Workspace

CHAIN = """g (float[4, 8] x) => (float[4, 8] y) {{
    a{0} = MatMul(x, w)  b{0} = {1}(a{0})  c{0} = {2}(b{0})  y = Add(c{0}, x)
}}"""
BODIES = {
    "branch": """g (float[4, 8] x) => (float[4, 8] y) {
        y = If(no) <then_branch = t () => (float[4, 8] p) { p = Sin(x) },
            else_branch = e () => (float[4, 8] q) { h = MatMul(x, w)  bad = ACT(h)  q = Cos(bad) }>
    }""",
    "loop": """g (float[4, 8] x) => (float[4, 8] y) {
        y = Loop(three, "", x) <body = b (int64 i, bool go, float[4, 8] a)
            => (bool on, float[4, 8] r) {
            on = Identity(go)
            r = If(yes) <then_branch = t () => (float[4, 8] p)
                { h = MatMul(a, w)  bad = ACT(h)  p = Sin(bad) },
                else_branch = e () => (float[4, 8] q) { q = Cos(a) }>
        }>
    }""",
    "scan": """g (float[4, 8] x) => (float[8] y) {
        y = Scan(start, x) <num_scan_inputs = 1,
            body = b (float[8] s, float[8] row) => (float[8] r) {
            h = Add(s, row)  bad = ACT(h)  r = MatMul(bad, w)
        }>
    }""",
    "function": """<ir_version: 10, opset_import: ["": 21, "custom": 1]>
    g (float[4, 8] x) => (float[4, 8] y) { z = custom.f(x, w)  y = Sin(z) }
    <domain: "custom", opset_import: ["": 21]>
    f (a, m) => (r) { h = MatMul(a, m)  bad = ACT(h)  r = Cos(bad) }""",
}
POOLING = """g (float[1, 2, 7, 7] x) => (float[1, 2, 1, 1] y) {
    pool = MaxPool <kernel_shape = [2, 2], strides = [2, 2], ceil_mode = CEIL> (x)
    y = GlobalAveragePool(pool)
}"""
GELU = """<ir_version: 8, opset_import: ["": 17]>
g (float[2, 4, 16] x) => (float[2, 4, 16] y) {
    p = MatMul(x, w)  h = Add(p, bias)  s = Div(h, root)  e = Erf(s)  f = Add(e, one)
    g = Mul(h, f)  gelu = Mul(g, half)  m = MatMul(gelu, w)  y = Sin(m)
}"""


def write_project_with_three_causes(workspace, model_count=40):
    """Write variants with a wrong Tanh (25), a wrong Softmax (5) and an unknown operator (4)."""
    correct_operators = ("Tanh", "Softmax")
    variant_operators = [("Softsign", "Softmax")] * 25
    variant_operators += [("Tanh", "Sigmoid")] * 5 + [("Tanh", "Nope")] * 4
    variant_operators += [correct_operators] * (model_count - len(variant_operators))
    entries = []
    for index, operators in enumerate(variant_operators):
        weights = models.sample_normal(8, 8, seed=index)
        path, variant_path = f"zoo/net_{index}.onnx", f"new/net_{index}.onnx"
        models.save(workspace / path, CHAIN.format(index, *correct_operators), w=weights)
        models.save(workspace / variant_path, CHAIN.format(index, *operators), w=weights)
        entries.append({"path": path, "variants": {"t": variant_path}})
    notify = {"command": ["sh", "-c", "cat > mail"], "when": "change"}
    # Edge cases of 40 models would add several seconds, and no cause.
    workspace.write_config(
        models=entries, seeds=2, edges=False, targets={"t": {}}, notify=notify, explain=1
    )


def run_shell_command(workspace, command, status):
    workspace.env["PATH"] = f"{Path(sys.executable).parent}:{workspace.env['PATH']}"
    return workspace.call("sh", "-c", command, status=status)


def extract_reproduce_commands(text):
    return [line.split("`")[1] for line in text.splitlines() if "Reproduce it" in line]


@pytest.fixture(scope="module")
def three_causes(tmp_path_factory):
    """Return a checked workspace of 40 models, and the output of its check."""
    workspace = Workspace(tmp_path_factory.mktemp("three causes"))
    write_project_with_three_causes(workspace)
    workspace.goldrun("record")
    return workspace, workspace.goldrun("check", status=1)


def test_failures_of_34_models_are_grouped_into_three_causes(three_causes):
    workspace, output = three_causes
    assert "3 problems" in output
    mail = (workspace / "mail").read_text()
    assert "## 3 problems" in mail and "`Tanh (float32) is wrong`: 25 models" in mail
    page = (workspace / "results/report/index.html").read_text()
    assert page.count('<section class="cause"') == 3
    rows = workspace.read_rows("summary.csv")
    assert [row["op"] for row in rows] == ["Tanh"] * 25 + ["Softmax"] * 5 + [""] * 10
    for row in rows[:25]:
        assert row["node"] == row["model"].replace("net_", "b")
    (load_error_cause,) = {row["cause"] for row in rows[30:34]}
    assert "Nope" in load_error_cause


def test_baselined_failures_are_xfail_and_still_reproducible(three_causes, workspace):
    checked_workspace, _ = three_causes
    shutil.copytree(checked_workspace.path, workspace.path, dirs_exist_ok=True)
    command = extract_reproduce_commands((workspace / "mail").read_text())[0]
    assert "Accepted 68 failures" in workspace.goldrun("baseline", "--reason", "bring-up")
    assert "Skipped xfail" in workspace.goldrun("approve", "--all", "--dry-run")
    assert "68 xfail" in workspace.goldrun("check")
    shutil.rmtree(workspace / "results")
    assert "out of tolerance" in run_shell_command(workspace, command, status=1)


@pytest.fixture(scope="module")
def localized(tmp_path_factory):
    """Return a checked workspace with defects in subgraphs, in a shape and in an optimizer pass."""
    workspace = Workspace(tmp_path_factory.mktemp("localized"))
    constants = {
        "w": models.sample_normal(8, 8),
        "no": False,
        "yes": True,
        "three": 3,
        "start": models.sample_normal(8),
    }
    for name, text in BODIES.items():
        models.save(workspace / f"{name}.onnx", text.replace("ACT", "Tanh"), **constants)
        models.save(workspace / f"{name}.v.onnx", text.replace("ACT", "Softsign"), **constants)
    models.save(workspace / "shape.onnx", POOLING.replace("CEIL", "0"))
    models.save(workspace / "shape.v.onnx", POOLING.replace("CEIL", "1"))
    scalars = {"root": np.float32(2**0.5), "one": np.float32(1), "half": np.float32(0.5)}
    for seed in (0, 1):
        weights, bias = models.sample_normal(16, 16, seed=seed), models.sample_normal(16)
        models.save(workspace / f"gelu{seed}.onnx", GELU, w=weights, bias=bias, **scalars)
    entries = [
        {"path": f"{name}.onnx", "variants": {"t": f"{name}.v.onnx"}, "targets": ["t"]}
        for name in (*BODIES, "shape")
    ]
    entries.append({"path": "gelu?.onnx", "targets": ["approximate", "exact"]})
    approximate = {"session_options": {"optimization.enable_gelu_approximation": 1}}
    targets = {
        "t": {},
        "approximate": approximate,
        "exact": approximate | {"disabled_optimizers": "GeluApproximation"},
    }
    workspace.write_config(models=entries, seeds=1, targets=targets)
    workspace.goldrun("record")
    workspace.goldrun("check", status=1)
    return workspace


@pytest.mark.parametrize("model", BODIES)
def test_faulty_node_inside_a_body_is_localized(localized, model):
    explanation = localized.read_explanation("t", model)
    assert explanation["node"].startswith("bad"), explanation["summary"]
    assert explanation["op"] == "Tanh"
    reproducer = onnx.load(localized / f"results/explain/t/{model}/repro.onnx")
    assert len(reproducer.graph.node) == 1


def test_node_with_a_wrong_output_shape_is_localized(localized):
    summary = localized.read_explanation("t", "shape")["summary"]
    assert "'pool' (MaxPool) causes the error: its output shape is" in summary


def test_faulty_optimizer_pass_is_identified_and_disabling_it_passes(localized):
    for model in ("gelu0", "gelu1"):
        assert localized.read_explanation("approximate", model)["optimizer"] == "GeluApproximation"
    assert localized.read_statuses(target="exact") <= {"pass", "identical"}


def test_printed_command_reproduces_an_optimizer_failure(localized):
    commands = extract_reproduce_commands((localized / "results/report/summary.md").read_text())
    (command,) = (command for command in commands if "gelu_approximation" in command)
    assert "fail" in run_shell_command(localized, command, status=1)


def test_generated_script_reproduces_an_optimizer_failure(localized):
    script = localized / "results/explain/approximate/gelu0/repro.py"
    process = subprocess.run([sys.executable, script], capture_output=True)
    assert b"Mismatched elements" in process.stderr


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_while_snakemake_loads_replaces_the_passing_report(recorded, signal_number):
    page = recorded.write("results/report/index.html", "<title>goldrun: PASS</title>")
    process = recorded.start(*GOLDRUN, "check")
    status_file = Path(f"/proc/{process.pid}/status")
    while "SigBlk:\t0000000000000000" in status_file.read_text():
        assert process.poll() is None
        time.sleep(0.001)
    process.send_signal(signal_number)
    assert process.wait(60) == 2
    assert not re.search(r"\bPASS\b", page.read_text())
