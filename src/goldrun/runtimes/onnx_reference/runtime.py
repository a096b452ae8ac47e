"""Run models with ONNX's own evaluator, which is slow and close to the specification."""

from typing import Any

import onnx
from onnx.reference import ReferenceEvaluator

from goldrun.runtimes.protocol import Load, bind
from goldrun.tensors.values import Value, from_python, to_python


class OnnxReference:
    def __init__(self, load: Load) -> None:
        model = onnx.load(load.path, format="protobuf")
        initializer_names = {tensor.name for tensor in model.graph.initializer}
        self._input_names = [
            info.name for info in model.graph.input if info.name not in initializer_names
        ]
        self._evaluator: Any = ReferenceEvaluator(model)

    def describe(self) -> dict[str, str]:
        """Return the version of the `onnx` package."""
        return {"version": onnx.__version__}

    def run(self, inputs: list[Value]) -> list[Value]:
        arrays = {name: to_python(value) for name, value in bind(inputs, self._input_names).items()}
        results = self._evaluator.run(None, arrays)
        return list(map(from_python, results, self._evaluator.output_names))
