"""Test that multi-call cases are recorded completely, or reported as missing or uncovered."""

import shutil

import numpy as np
import pytest
from support import models
from support.workspace import Workspace

STREAM = """stream (float[6] chunk, float[6] {0}) => (float[6] y, float[6] {1}) {{
    y = Add(chunk, {0})
    {1} = Neg(y)
}}"""
CRASHING_REFERENCE = """import os
class Runtime:
    def reset(self): self.calls = 0
    def __call__(self, chunk, state):
        self.calls += 1
        if self.calls == 2 and not os.path.exists("crashed"):
            open("crashed", "w").close()
            os._exit(1)
        return chunk + state, -(chunk + state)
def load(path): return Runtime()
"""


@pytest.fixture(scope="module")
def retried_recording(tmp_path_factory):
    """Return a workspace whose reference crashed once in a second call, and `record`'s output."""
    workspace = Workspace(tmp_path_factory.mktemp("retried"))
    models.save(workspace / "m.onnx", STREAM.format("state", "stateN"))
    workspace.write("ref.py", CRASHING_REFERENCE)
    entry = {"path": "m.onnx", "calls": 3}
    reference = {"function": "ref.py:load", "retries": 1}
    # The crash is scripted, and must happen in a seed's second call.
    workspace.write_config(models=[entry], seeds=2, reference=reference, edges=False)
    return workspace, workspace.goldrun("record")


def test_multi_call_recording_is_retried_after_a_crash(retried_recording):
    workspace, output = retried_recording
    assert "2 recorded" in output
    assert (workspace / "crashed").exists()


def test_imported_first_call_does_not_satisfy_a_multi_call_case(retried_recording, workspace):
    recorded_workspace, _ = retried_recording
    shutil.copytree(recorded_workspace.path, workspace.path, dirs_exist_ok=True)
    workspace.goldrun("export", "npz", "--to=out")
    shutil.rmtree(workspace / "goldens")
    shutil.copytree(workspace / "out/m/seed-1-call-1", workspace / "out/m/seed-1")
    workspace.goldrun("import", "npz", "--from=out")
    workspace.goldrun("check", status=1)
    assert {row["case"]: row["status"] for row in workspace.read_rows()} == {
        "seed-0": "missing",
        "seed-1": "stale",
        "seed-0-call-1": "identical",
        "seed-1-call-1": "identical",
    }


def test_state_without_feedback_is_reported_as_uncovered(workspace):
    models.save(workspace / "m.onnx", STREAM.format("a", "b"))
    np.savez(workspace / "real.npz", chunk=np.ones(6))
    models.save(workspace / "once.onnx", STREAM.format("state", "stateN"))
    named_cases = {"cases": {"real": "real.npz"}}
    workspace.write_config(
        models=[{"path": "m.onnx", "calls": 3} | named_cases, {"path": "once.onnx"} | named_cases],
        seeds=0,
    )
    workspace.goldrun("record")
    output = workspace.goldrun("check")
    assert "Not covered by any case: any state" in output and "(set `calls`) in once" in output


def test_added_node_that_corrupts_state_is_localized_instead_of_its_shape_inputs(workspace):
    template = """g (float[n] x, float[n] state) => (float[n] y, float[n] stateN) {{
        {}  stateN = Tanh(total)  y = Neg(total)
    }}"""
    models.save(workspace / "m.onnx", template.format("total = Add(x, state)"))
    faulty_nodes = """size = Shape(state)  half = Expand(factor, size)
        scaled = Mul(state, half)  total = Add(x, scaled)"""
    models.save(workspace / "bad.onnx", template.format(faulty_nodes), factor=np.float32(0.5))
    entry = {"path": "m.onnx", "calls": 2, "layers": True, "variants": {"default": "bad.onnx"}}
    # Edge cases have a nonzero initial state, so they would fail before the second call.
    workspace.write_config(models=[entry], seeds=1, edges=False)
    workspace.goldrun("record")
    assert "It diverges at call 2 of 2" in workspace.goldrun("check", status=1)
    assert workspace.read_explanation("default", "m")["op"] == "Mul"


def test_prepared_stream_is_calibrated_per_output_after_recording(workspace):
    models.save(workspace / "m.onnx", STREAM.format("state", "stateN"))
    workspace.write(
        "prep.py", "def read_chunks(path): yield from ({'chunk': [n / 2] * 6} for n in range(3))"
    )
    entry = {
        "path": "m.onnx",
        "cases": {"real": {"files": "m.onnx", "prepare": "prep.py:read_chunks"}},
    }
    workspace.write_config(models=[entry], seeds=0)
    assert "are not recorded" in workspace.goldrun("calibrate", status=None)
    workspace.goldrun("record")
    assert workspace.read_manifest("m")["cases"]["real"]["calls"] == 3
    output = workspace.goldrun("calibrate")
    assert "# y: " in output and "(call" not in output
