"""Run an ONNX model without goldrun, in any Python that has numpy and the runtime.

    plain_run.py MODEL TARGET DIRECTORY

TARGET is a JSON object with `runtime` and its settings. For each input file NAME.npz in DIRECTORY,
the outputs are written to NAME.out.
"""

import json
import sys
from pathlib import Path

import numpy as np

OPTIMIZATION_LEVELS = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}


def load_onnxruntime(model, optimization="all"):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = getattr(
        onnxruntime.GraphOptimizationLevel, OPTIMIZATION_LEVELS[optimization]
    )
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)


def load_openvino(model):
    # Importing its converter would send a usage event.
    sys.modules["openvino.tools.ovc"] = sys.modules["openvino_telemetry"] = None
    import openvino

    options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    compiled = openvino.Core().compile_model(model, "CPU", options)
    return lambda inputs: compiled(inputs).to_tuple()


def load_onnx_reference(model):
    from onnx.reference import ReferenceEvaluator

    evaluator = ReferenceEvaluator(model)
    return lambda inputs: evaluator.run(None, inputs)


LOADERS = {
    "onnxruntime": load_onnxruntime,
    "openvino": load_openvino,
    "onnx-reference": load_onnx_reference,
}

if __name__ == "__main__":
    settings = json.loads(sys.argv[2])
    run_model = LOADERS[settings.pop("runtime")](sys.argv[1], **settings)
    for path in sorted(Path(sys.argv[3]).glob("*.npz")):
        with path.with_suffix(".out").open("wb") as file:
            np.savez(file, *run_model(dict(np.load(path))))
