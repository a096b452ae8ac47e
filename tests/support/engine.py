"""Provide onnxruntime as a function for the `python` runtime."""

import onnxruntime


def load(path):
    session = onnxruntime.InferenceSession(path)
    return lambda **inputs: session.run(None, inputs)
