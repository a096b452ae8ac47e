"""Describe OpenVINO's settings, precision and reproducer. The worker imports this module too."""

from typing import Any, Literal

from goldrun.runtimes.catalog import RuntimeConfig, RuntimeInfo, Setting, Settings, selects_device
from goldrun.runtimes.onnx_reference.plugin import SECONDARY_REFERENCE

PRECISION_HINT = "INFERENCE_PRECISION_HINT"
EXECUTION_MODE = "EXECUTION_MODE_HINT"
# In its other mode OpenVINO quantizes activations and caches, even at f32.
ACCURACY_MODE = {EXECUTION_MODE: "ACCURACY"}
SETTINGS = {
    "device": Setting(),
    "precision": Setting(Literal["f32", "f16", "bf16"], ignore_case=True),
    "options": Setting(dict[str, Any]),
}


class OpenVinoPlugin(RuntimeInfo):
    settings = SETTINGS
    name_keywords = ("openvino", "ov")
    renames = keeps_state = True
    reproducer_keys = ("device", "precision", "options")

    def uses_device(self, settings: Settings) -> bool:
        """Return whether the `device` setting names anything other than the CPU."""
        return selects_device([settings.get("device", "CPU")])

    def get_requested_precision(self, settings: Settings) -> str:
        """Return the hint in `options` if there is one, and otherwise `precision`."""
        hint = settings.get("options", {}).get(PRECISION_HINT, settings.get("precision", "f32"))
        return str(hint).lower().replace("fp", "f")  # OpenVINO also accepts "FP16" and "BF16"

    def get_secondary_reference(
        self, runtime_config: RuntimeConfig, model_format: str
    ) -> tuple[RuntimeConfig, str] | None:
        """Return ONNX's own evaluator as the cross-check of an ONNX model, or else None."""
        return SECONDARY_REFERENCE if model_format == "onnx" else None

    def render_reproducer(self, settings: Settings, threads: int) -> tuple[str, list[str]]:
        device, options = settings.get("device", "CPU"), settings.get("options", {})
        config = {PRECISION_HINT: settings.get("precision", "f32")}
        if self.get_requested_precision(settings) == "f32":
            config |= ACCURACY_MODE
        if device == "CPU":
            config["INFERENCE_NUM_THREADS"] = threads
        return "import openvino as ov", [
            'print("OpenVINO", ov.get_version())',
            f"compiled = ov.Core().compile_model(model, {device!r}, {config | options!r})",
            "got = compiled(list(inputs.values()))[0]",
        ]


PLUGIN = OpenVinoPlugin(
    "goldrun.runtimes.openvino.runtime:OpenVino", ("onnx", "openvino"), "openvino", "openvino"
)
