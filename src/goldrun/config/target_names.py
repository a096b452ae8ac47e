"""Validation that a target applies to a model, and that its name agrees with its runtime."""

import re
from itertools import pairwise

from goldrun.base.errors import GoldrunError
from goldrun.config.project import Model, Target
from goldrun.runtimes.catalog import BUILT_IN_PLUGINS, RuntimeConfig, load_plugin

DEVICE_KEYWORDS = (
    "acl", "armnn", "cann", "coreml", "cuda", "directml", "dml", "dnnl", "dsp", "edgetpu", "gpu",
    "hexagon", "igpu", "migraphx", "nnapi", "npu", "nvidia", "onednn", "opencl", "qnn", "rocm",
    "tensorrt", "tpu", "trt", "vitis", "vulkan", "webgpu", "xnnpack",
)  # fmt: skip
MIN_PREFIX_LENGTH = 5  # a shorter keyword is a prefix of too many unrelated words


def validate_target(target: Target, models: list[Model], has_explicit_runtime: bool) -> None:
    """Raise GoldrunError if `target` applies to no model, or its name implies another runtime."""
    candidates = filter(None, (model.get_runtime_config(target) for model in models))
    runtime_configs = {runtime_config.runtime: runtime_config for runtime_config in candidates}
    if not runtime_configs:
        raise GoldrunError(
            "it applies to no model, so it would check nothing. Give a model a variant in a "
            "format that it takes, add it to a model's `targets`, or remove it"
        )
    if not has_explicit_runtime:
        for runtime_config in runtime_configs.values():
            _validate_name(target.name, runtime_config)


def _validate_name(name: str, runtime_config: RuntimeConfig) -> None:
    """Raise GoldrunError if `name` suggests a runtime or device that would not be used."""
    if runtime_config.plugin.runs_external_program:
        return
    actual = runtime_config.runtime
    settings = str(runtime_config.settings).lower()
    suggestions = {
        keyword: f"`runtime: {runtime}`"
        for runtime in BUILT_IN_PLUGINS
        for keyword in load_plugin(runtime).name_keywords
        if runtime != actual
    }
    if not runtime_config.plugin.uses_device(runtime_config.settings):
        suggestions |= dict.fromkeys(
            DEVICE_KEYWORDS,
            "the `runtime` and its `providers`, `device` or `backends`, as in "
            "{runtime: onnxruntime, providers: [CUDAExecutionProvider]}",
        )
    for keyword, suggestion in suggestions.items():
        if _has_keyword(name, keyword) and keyword not in settings:
            raise GoldrunError(
                f"its name suggests {keyword}, but it would run plain {actual}. "
                f"Write {suggestion}. If {actual} is what you mean, write `runtime: {actual}`"
            )


def _has_keyword(name: str, keyword: str) -> bool:
    """Return whether a word of `name`, or two adjacent words joined, matches `keyword`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", name)
    parts = re.findall("[a-z]+", spaced.lower())
    parts += [first + second for first, second in pairwise(parts)]
    return keyword in parts or (
        len(keyword) >= MIN_PREFIX_LENGTH and any(part.startswith(keyword) for part in parts)
    )
