"""Describe LiteRT's settings, libraries and reproducer."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from goldrun.base.errors import GoldrunError
from goldrun.runtimes.catalog import RuntimeConfig, RuntimeInfo, Setting, Settings
from goldrun.runtimes.libraries import is_module

RESOLVER_TYPES = {
    "reference": "BUILTIN_REF",
    "optimized": "BUILTIN_WITHOUT_DEFAULT_DELEGATES",
    "xnnpack": "BUILTIN",
}
SETTINGS = {
    "kernels": Setting(Literal["reference", "optimized", "xnnpack"], ignore_case=True),
    "delegate": Setting(is_file=True),
    "delegate_options": Setting(dict[str, Any]),
    "custom_ops": Setting(list[str], is_file=True),
}
# XNNPACK does not expose the weights that it has unpacked.
INTERMEDIATE_SETTINGS = {"kernels": "optimized"}


class LiteRtPlugin(RuntimeInfo):
    settings = SETTINGS
    per_model_keys = reproducer_keys = ("kernels",)
    name_keywords = ("litert", "tflite", "tensorflowlite")
    keeps_state = supports_signatures = True
    calibration_settings = tuple({"kernels": kernels} for kernels in RESOLVER_TYPES)
    intermediate_settings = INTERMEDIATE_SETTINGS

    def validate_settings(self, runtime_config: RuntimeConfig) -> None:
        """Reject `delegate_options` without `delegate`, and `custom_ops` without a colon."""
        settings = runtime_config.settings
        if settings.get("delegate_options") and "delegate" not in settings:
            raise GoldrunError("delegate_options: there is no `delegate` to give them to")
        if not all(":" in entry for entry in settings.get("custom_ops", [])):
            raise GoldrunError(
                "custom_ops: name the function that registers them, "
                "as in build/libops.so:RegisterOps"
            )

    def uses_device(self, settings: Settings) -> bool:
        """Return whether `settings` name a `delegate`."""
        return "delegate" in settings

    def list_required_files(self, settings: Settings) -> list[str]:
        """Omit a `delegate` with no directory, which the system's loader may find."""
        delegates = [settings["delegate"]] if "/" in settings.get("delegate", "") else []
        return delegates + [name for name in _list_op_sources(settings) if not is_module(name)]

    def list_build_files(self, runtime_config: RuntimeConfig) -> list[Path]:
        """Return the delegate and custom operator libraries that exist as local files."""
        settings = runtime_config.settings
        names = [settings.get("delegate", ""), *self.list_required_files(settings)]
        return list(filter(Path.is_file, map(Path, dict.fromkeys(names))))

    def list_build_modules(self, settings: Settings) -> list[str]:
        """Return the Python modules that `custom_ops` names."""
        return list(filter(is_module, _list_op_sources(settings)))

    def get_simulation_settings(self, settings: Settings) -> Settings:
        """Return only the `custom_ops` and `kernels` settings, dropping any delegate."""
        return {key: value for key, value in settings.items() if key in ("custom_ops", "kernels")}

    def get_secondary_reference(
        self, runtime_config: RuntimeConfig, model_format: str
    ) -> tuple[RuntimeConfig, str] | None:
        """Return LiteRT's reference kernels as a cross-check, unless `kernels` is set."""
        if "kernels" in runtime_config.settings:
            return None
        secondary = replace(runtime_config, settings={"kernels": "reference"})
        return secondary, "LiteRT's reference kernels"

    def render_reproducer(self, settings: Settings, threads: int) -> tuple[str, list[str]]:
        arguments = f"num_threads={threads}, experimental_op_resolver_type=kernels"
        return "from ai_edge_litert.interpreter import Interpreter, OpResolverType", [
            f"kernels = OpResolverType.{RESOLVER_TYPES[settings.get('kernels', 'xnnpack')]}",
            f"lite = Interpreter(model, {arguments})",
            "ports = list(zip(lite.get_input_details(), inputs.values()))",
            "for port, array in ports:",
            '    lite.resize_tensor_input(port["index"], array.shape)',
            "lite.allocate_tensors()",
            "for port, array in ports:",
            '    lite.set_tensor(port["index"], array)',
            "lite.invoke()",
            'got = lite.get_tensor(lite.get_output_details()[0]["index"])',
        ]


def _list_op_sources(settings: Settings) -> list[str]:
    """Return the library or module of each SOURCE:FUNCTION in `custom_ops`."""
    return [entry.rpartition(":")[0] for entry in settings.get("custom_ops", [])]


PLUGIN = LiteRtPlugin(
    "goldrun.runtimes.litert.runtime:LiteRt", ("tflite",), "ai_edge_litert", "ai-edge-litert"
)
