"""Tests that a baseline entry covers only its own cause, even with `explain` disabled."""

import numpy as np
from support import models


def save_model(path, tanh_error=0.0, sigmoid_error=0.0):
    models.save(
        path,
        """gate (float[4, 16] x) => (float[4, 16] y) {
            tanh = Tanh(x)
            hidden = Add(tanh, tanh_error)
            sigmoid = Sigmoid(hidden)
            y = Add(sigmoid, sigmoid_error)
        }""",
        tanh_error=np.float32(tanh_error),
        sigmoid_error=np.float32(sigmoid_error),
    )


def test_baseline_for_tanh_error_does_not_cover_sigmoid_error(workspace):
    # The values are the (tanh_error, sigmoid_error) of each target after the baseline is written.
    errors_by_target = {"rebuilt": (0.100001, 0), "replaced": (0, 0.022), "added": (0.1, 0.005)}
    save_model(workspace / "gate.onnx")
    for target in errors_by_target:
        save_model(workspace / f"{target}.onnx", tanh_error=0.1)
    workspace.write_config(
        models=[
            {"path": "gate.onnx", "variants": {name: f"{name}.onnx" for name in errors_by_target}}
        ],
        targets={target: {} for target in errors_by_target},
        seeds=2,
        explain=False,
    )
    workspace.goldrun("record")
    workspace.goldrun("check", status=1)
    workspace.goldrun("baseline", "--reason", "Tanh is wrong")
    for target, errors in errors_by_target.items():
        save_model(workspace / f"{target}.onnx", *errors)
    assert "not those in the baseline" in workspace.goldrun("check", status=1)
    statuses = {target: workspace.read_statuses(target=target) for target in errors_by_target}
    assert statuses == {"rebuilt": {"xfail"}, "replaced": {"fail"}, "added": {"fail"}}
