"""Configure TF32, which onnxruntime's NVIDIA providers enable by default. Imports no runtime."""

from dataclasses import dataclass
from typing import Any

CUDA, TENSORRT = "CUDAExecutionProvider", "TensorrtExecutionProvider"
NVIDIA_PROVIDERS = {CUDA, TENSORRT}
TF32_OPTION = "use_tf32"
TF32_OPTION_MIN_VERSION = (1, 18)  # an older CUDA provider rejects the option
# "0" disables TF32 in cuBLAS, cuDNN and TensorRT, for the whole process. They read it once.
TF32_OVERRIDE_VARIABLE = "NVIDIA_TF32_OVERRIDE"


@dataclass(frozen=True)
class Tf32Config:
    provider_options: dict[str, dict[str, Any]]  # to pass to onnxruntime
    environment: dict[str, str]  # to set before any NVIDIA library is loaded


def build_tf32_config(
    providers: list[str], provider_options: dict[str, dict[str, Any]], version: tuple[int, ...]
) -> Tf32Config:
    """Return a config that disables TF32, unless `provider_options` sets `use_tf32`.

    The TensorRT provider has no such option, and neither has the CUDA provider if `version` is
    below 1.18. For those it is removed, and only selects the environment.
    """
    options = {provider: dict(values) for provider, values in provider_options.items()}
    requested = {
        provider: str(options.get(provider, {}).pop(TF32_OPTION, 0)).lower() in ("1", "true")
        for provider in providers
        if provider in NVIDIA_PROVIDERS
    }
    if CUDA in requested and version >= TF32_OPTION_MIN_VERSION:
        options.setdefault(CUDA, {})[TF32_OPTION] = int(requested[CUDA])
    should_disable = bool(requested) and not any(requested.values())
    return Tf32Config(options, {TF32_OVERRIDE_VARIABLE: "0"} if should_disable else {})
