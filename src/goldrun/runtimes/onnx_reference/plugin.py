"""Describe ONNX's own evaluator, which is slow and close to the specification."""

from goldrun.runtimes.catalog import RuntimeConfig, RuntimeInfo, Settings

SECONDARY_REFERENCE = RuntimeConfig("onnx-reference"), "ONNX's own evaluator"


class OnnxReferencePlugin(RuntimeInfo):
    name_keywords = ("onnxref",)
    is_implied_by_package = False  # `onnx` is usually listed as another package's dependency
    max_calibration_bytes = 1 << 20  # a large model would take hours

    def list_build_modules(self, settings: Settings) -> list[str]:
        """Return numpy, since the evaluator's results depend on its build."""
        return ["numpy"]  # the evaluator does all its arithmetic in numpy


PLUGIN = OnnxReferencePlugin(
    "goldrun.runtimes.onnx_reference.runtime:OnnxReference", ("onnx",), "onnx", "onnx", settings={}
)
