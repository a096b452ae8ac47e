"""Describe onnxruntime's settings, libraries, optimizer passes and reproducer."""

from collections.abc import Sequence
from typing import Any, Literal

from goldrun.base.errors import GoldrunError
from goldrun.runtimes.catalog import RuntimeConfig, RuntimeInfo, Setting, Settings, selects_device
from goldrun.runtimes.libraries import is_module
from goldrun.runtimes.onnx_reference.plugin import SECONDARY_REFERENCE
from goldrun.runtimes.onnxruntime.tf32 import TF32_OPTION_MIN_VERSION, build_tf32_config
from goldrun.runtimes.redaction import EnvironmentLookup

CPU = "CPUExecutionProvider"
OPTIMIZATION_LEVELS = {
    "none": "DISABLE_ALL", "basic": "ENABLE_BASIC", "extended": "ENABLE_EXTENDED",
    "all": "ENABLE_ALL",
}  # fmt: skip
# In the order in which onnxruntime applies them. It ignores the names that a release lacks.
# A rule-based transformer comes before its rules, since disabling it disables them all.
PASSES = """
    Level1_RuleBasedTransformer EliminateIdentity EliminateSlice UnsqueezeElimination
    EliminateDropout ExpandElimination CastElimination CastChainElimination PreShapeNodeElimination
    NoopElimination DivMulFusion FuseReluClip GemmSumFusion GemmTransposeFusion NotWhereFusion
    ConvAddFusion ConvMulFusion ConvBNFusion Pad_Fusion MatMul_BatchNormalization_Fusion
    LabelEncoderFusion DoubleQDQPairsRemover ConstantSharing CommonSubexpressionElimination
    ConstantFolding MatMulAddFusion ReshapeFusion FreeDimensionOverrideTransformer
    SliceConcatToSpaceToDepthFusion GeluFusionL1 LayerNormFusionL1 QDQPropagationTransformer
    WeightBiasQuantization WhereDummyDq DQMatMulNBitsFusion TransposeOptimizer
    Level2_RuleBasedTransformer ClipQuantRewrite ReluQuantRewrite
    TransposeOptimizer_CPUExecutionProvider QDQS8ToU8Transformer QDQSelectorActionTransformer
    GemmActivationFusion MatMulIntegerToFloatFusion DynamicQuantizeMatMulFusion ConvActivationFusion
    GeluFusion GeluFusionL2 LayerNormFusion LayerNormFusionL2 SimplifiedLayerNormFusion
    AttentionFusion EmbedLayerNormFusion GatherToSplitFusion GatherSliceToSplitFusion
    GatherToSliceFusion MatmulTransposeFusion BiasGeluFusion GroupQueryAttentionFusion
    SkipLayerNormFusion BiasSkipLayerNormFusion FastGeluFusion QuickGeluFusion SwiGluFusion
    BiasSoftmaxFusion BiasDropoutFusion MatMulScaleFusion MatMulActivationFusion GeluApproximation
    Avx2WeightS8ToU8Transformer MatMulNBitsFusion GroupQueryAttentionPreNormFusion
    MatMulNBitsMlpFusion MatMulNBitsQkvFusion MatMulNBitsQLoRAFusion QDQFinalCleanupTransformer
    NchwcTransformer NhwcTransformer ConvAddActivationFusion
    FuseFp16InitializerToFp32NodeTransformer
""".split()  # noqa: SIM905 - a list literal would take one line per name

SETTINGS = {
    "optimization": Setting(Literal["none", "basic", "extended", "all"], ignore_case=True),
    "disabled_optimizers": Setting(list[str]),
    "providers": Setting(list[str], min_length=1),
    "provider_options": Setting(dict[str, dict[str, Any]]),
    "provider_libraries": Setting(list[str], is_file=True),
    "preload_dlls": Setting(bool),
    "session_options": Setting(dict[str, Any]),
    "custom_ops": Setting(list[str], is_file=True),
}


class OnnxRuntimePlugin(RuntimeInfo):
    settings = SETTINGS
    per_model_keys = ("optimization", "disabled_optimizers")
    name_keywords = ("onnxruntime", "onnxrt", "ort")
    reproducer_keys = (
        *per_model_keys,
        "providers",
        "provider_options",
        "session_options",
        "custom_ops",
    )
    calibration_settings = tuple({"optimization": level} for level in OPTIMIZATION_LEVELS)

    def validate_settings(self, runtime_config: RuntimeConfig) -> None:
        """Reject provider options or libraries that lack an entry in `providers`."""
        providers = runtime_config.settings.get("providers", [CPU])
        for provider in runtime_config.settings.get("provider_options", {}):
            if provider not in providers:
                raise GoldrunError(f"provider_options: '{provider}' is not one of `providers`")
        if runtime_config.settings.get("provider_libraries") and set(providers) == {CPU}:
            raise GoldrunError(
                "provider_libraries: list their providers in `providers` to use them"
            )

    def uses_device(self, settings: Settings) -> bool:
        """Return whether `providers` lists a provider other than the CPU."""
        return selects_device(settings.get("providers", ()))

    def list_required_files(self, settings: Settings) -> list[str]:
        """Return the `custom_ops`, and the `provider_libraries` that are not modules."""
        libraries = [name for name in settings.get("provider_libraries", []) if not is_module(name)]
        return [*settings.get("custom_ops", []), *libraries]

    def list_build_modules(self, settings: Settings) -> list[str]:
        """Return the `provider_libraries` that are Python modules."""
        return list(filter(is_module, settings.get("provider_libraries", [])))

    def get_simulation_settings(self, settings: Settings) -> Settings:
        """Disable the optimizer, which takes longer than the simulation."""
        retained = {key: value for key, value in settings.items() if key == "custom_ops"}
        return retained | {"optimization": "none"}

    def get_secondary_reference(
        self, runtime_config: RuntimeConfig, model_format: str
    ) -> tuple[RuntimeConfig, str] | None:
        """Return ONNX's own evaluator as the cross-check of an ONNX model, or else None."""
        return SECONDARY_REFERENCE if model_format == "onnx" else None

    def list_optimizer_passes(self, settings: Settings) -> Sequence[str]:
        """Return all known passes in order, or none if `optimization` is `none`."""
        return () if settings.get("optimization") == "none" else PASSES

    def disable_optimizer_passes(self, settings: Settings, passes: Sequence[str]) -> Settings:
        disabled = [*settings.get("disabled_optimizers", []), *passes]
        return settings | {"disabled_optimizers": disabled}

    def render_reproducer(self, settings: Settings, threads: int) -> tuple[str, list[str]]:
        names = settings.get("providers", [CPU])
        tf32 = build_tf32_config(
            names, settings.get("provider_options", {}), TF32_OPTION_MIN_VERSION
        )
        options = tf32.provider_options
        providers = [(name, options[name]) if name in options else name for name in names]
        arguments = f"providers={providers!r}"
        if disabled := settings.get("disabled_optimizers"):
            arguments += f", disabled_optimizers={disabled!r}"
        level = OPTIMIZATION_LEVELS[settings.get("optimization", "all")]
        custom_ops = settings.get("custom_ops", [])
        session_options = settings.get("session_options", {})
        lines = []
        if tf32.environment:
            lines += ["import os", f"os.environ.update({tf32.environment!r})"]
        lines += [
            'print("onnxruntime", ort.__version__)',
            "options = ort.SessionOptions()",
            f"options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_{level}",
            f"options.intra_op_num_threads = {threads}",
            *(f"options.register_custom_ops_library({path!r})" for path in custom_ops),
            *(_render_session_option(key, value) for key, value in session_options.items()),
            f"session = ort.InferenceSession(model, options, {arguments})",
            "(got,) = session.run(None, inputs)",
        ]
        return "import onnxruntime as ort", lines


def _render_session_option(key: str, value: object) -> str:
    """Return the statement that sets `key`, which is a config entry if it contains a dot."""
    if "." in key:
        entry = int(value) if isinstance(value, bool) else value
        text = entry if isinstance(entry, EnvironmentLookup) else str(entry)
        return f"options.add_session_config_entry({key!r}, {text!r})"
    if isinstance(value, str) and value.startswith("ORT_") and value.isidentifier():
        return f"options.{key} = type(options.{key}).{value}"
    return f"options.{key} = {value!r}"


PLUGIN = OnnxRuntimePlugin(
    "goldrun.runtimes.onnxruntime.runtime:OnnxRuntime",
    ("onnx", "ort"),
    "onnxruntime",
    "onnxruntime",
)
