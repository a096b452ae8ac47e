"""Run ONNX tests on onnxruntime without goldrun: `plain_onnx_test.py DIRECTORY`."""

import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper


def run_test(directory):
    try:
        session = onnxruntime.InferenceSession(directory / "model.onnx")
    except Exception:
        return "error at load"
    graph = onnx.load(directory / "model.onnx").graph
    # numpy lacks the element types after COMPLEX128 (15), and a container has type 0.
    if not all(0 < port.type.tensor_type.elem_type <= 15 for port in (*graph.input, *graph.output)):
        return "special types"

    def read_tensor(stem, index):
        return numpy_helper.to_array(
            onnx.load_tensor(directory / f"test_data_set_0/{stem}_{index}.pb")
        )

    try:
        outputs = session.run(
            None, {port.name: read_tensor("input", index) for index, port in enumerate(graph.input)}
        )
    except Exception:
        return "error at run"
    for index, output in enumerate(outputs):
        expected = read_tensor("output", index)
        if (output.shape, output.dtype) != (expected.shape, expected.dtype):
            return "fail"
        if output.dtype.kind == "f":
            matches = np.allclose(
                output.astype("f8"), expected.astype("f8"), 1e-3, 1e-7, equal_nan=True
            )
        else:
            matches = np.array_equal(output, expected)
        if not matches:
            return "fail"
    return "pass"


onnxruntime.set_default_logger_severity(4)
for test in sorted(Path(sys.argv[1]).iterdir()):
    print(test.name, run_test(test))
