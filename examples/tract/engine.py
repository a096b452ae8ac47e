"""Run tract as a target. Any runtime with a Python API can be added in the same way."""

import tract


def load(path):
    model = tract.onnx().load(path).into_model().into_runnable()
    return lambda **inputs: [output.to_numpy() for output in model.run(list(inputs.values()))]
