"""Change PyTorch's defaults as soon as the user's code imports torch."""

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class TorchImportHook:
    """Apply `set_defaults` right after `import torch`, so that the user's code can override."""

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        """Return torch's spec with a loader that applies `set_defaults`, or else None."""
        if name != "torch":
            return None
        sys.meta_path.remove(self)
        spec: Any = importlib.util.find_spec(name)
        if spec is None:
            return None
        execute_module = spec.loader.exec_module

        def execute_and_set_defaults(torch: ModuleType) -> None:
            """Execute the `torch` module with its original loader, then change its defaults."""
            execute_module(torch)
            set_defaults(torch)

        spec.loader.exec_module = execute_and_set_defaults
        return spec  # type: ignore[no-any-return]


def set_defaults(torch: Any) -> None:
    """Disable the two defaults under which a module's results differ from its export's."""
    torch.backends.cudnn.allow_tf32 = False  # convolutions would keep 10 bits of mantissa
    if hasattr(torch.backends, "mha"):  # since torch 2.3
        torch.backends.mha.set_fastpath_enabled(False)  # it zeroes padded positions


def describe_tf32(torch: Any) -> dict[str, str]:
    """Return whether TF32 is on, or nothing if the process has not used CUDA."""
    if not torch.cuda.is_initialized():
        return {}
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    if hasattr(cudnn, "conv"):  # since torch 2.9, where reading `allow_tf32` can raise
        enabled = cudnn.conv.fp32_precision == "tf32", matmul.fp32_precision == "tf32"
    else:
        enabled = cudnn.allow_tf32, matmul.allow_tf32
    return {"tf32": "on" if any(enabled) else "off"}
