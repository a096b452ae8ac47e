"""Call a PyTorch module with the inputs of its export. Only the user's code imports torch."""

import sys
from collections import Counter
from contextlib import suppress
from typing import Any

import numpy as np

from goldrun.runtimes.protocol import Load
from goldrun.runtimes.python.arguments import (
    bind_arguments,
    build_unused_error,
    find_extra_keywords,
    get_parameters,
)
from goldrun.runtimes.python.hugging_face import gather_cache
from goldrun.runtimes.python.torch_export import CapturedSignature, is_aot_compiled
from goldrun.tensors.arrays import get_dtype_name
from goldrun.tensors.dtypes import DTYPES

HALF_PRECISION_DTYPES = ("float16", "bfloat16")


class TorchCallable:
    """Wrap a module, one of its methods, or a program from torch.export or AOTInductor."""

    def __init__(self, target: Any, load: Load) -> None:
        torch = self._torch = sys.modules["torch"]
        torch.set_num_threads(load.threads)
        self._target = target.module() if _is_exported_program(target) else target
        self._unwrapped = _unwrap_module(self._target)
        self._captured_signature = CapturedSignature.from_callable(self._unwrapped)
        self._parameters = get_parameters(getattr(self._unwrapped, "forward", self._unwrapped))
        self._has_checked_keywords = False
        if is_aot_compiled(target):
            self.root, weights = None, []
            self._device = target.get_metadata().get("AOTI_DEVICE_KEY", "cpu")
        else:
            self.root = getattr(self._target, "__self__", self._target)
            with suppress(NotImplementedError):  # an exported program's mode is fixed
                self.root.eval()
            weights = [*self.root.parameters(), *self.root.buffers()]
            self._device = weights[0].device if weights else "cpu"
        float_weights = [weight for weight in weights if weight.is_floating_point()]
        if load.is_source_model and self._captured_signature is None:
            self._widen_weights(float_weights, {port.dtype for port in load.inputs + load.outputs})
        # Buffers, such as rotary frequencies, may stay float32 in a module that was converted.
        trained_weights = [
            weight for weight in float_weights if isinstance(weight, torch.nn.Parameter)
        ]
        self._element_counts: Counter[Any] = Counter()  # by dtype
        for weight in trained_weights or float_weights:
            self._element_counts[weight.dtype] += weight.numel()

    @staticmethod
    def can_wrap(target: Any) -> bool:
        """Return whether `target` takes torch tensors rather than numpy arrays."""
        torch = sys.modules.get("torch")
        if torch is None:
            return False
        is_module = isinstance(getattr(target, "__self__", target), torch.nn.Module)
        return is_module or is_aot_compiled(target) or _is_exported_program(target)

    def call(self, inputs: dict[str, Any]) -> Any:
        """Run inference on numpy `inputs`, without gradients and from a fixed seed."""
        with self._torch.no_grad():
            if not self._has_checked_keywords:
                self._require_keywords_used(inputs)
                self._has_checked_keywords = True
            arguments, keywords = self._bind_inputs(inputs)
            self._torch.manual_seed(0)
            return self._target(*arguments, **keywords)

    def _bind_inputs(self, inputs: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """Convert `inputs` to torch tensors, as positional and keyword arguments."""
        casts = self._choose_casts(inputs)
        tensors = {name: self._to_tensor(value, casts) for name, value in inputs.items()}
        if self._captured_signature:
            return self._captured_signature.bind_inputs(tensors)
        return bind_arguments(gather_cache(tensors, self._parameters or ()), self._parameters)

    def _widen_weights(self, weights: list[Any], export_dtypes: set[str]) -> None:
        """Convert 16-bit `weights` to float32, unless a port of the export has their dtype.

        A checkpoint is often stored, and so loaded, in fewer bits than it was exported in.
        """
        names = set(HALF_PRECISION_DTYPES) - export_dtypes
        dtypes = {getattr(self._torch, name) for name in names}
        for weight in weights:
            if weight.dtype in dtypes:
                weight.data = weight.data.float()

    def _choose_casts(self, inputs: dict[str, Any]) -> dict[Any, Any]:
        """Map the export's working dtype to the module's, if the module has no weight of it.

        Other float inputs, such as float64 timestamps beside float32 features, keep their dtype.
        """
        arrays = (value for value in inputs.values() if isinstance(value, np.ndarray))
        names = {get_dtype_name(array.dtype) for array in arrays}
        candidates = (name for name in ("float32", *HALF_PRECISION_DTYPES) if name in names)
        export_dtype = getattr(self._torch, next(candidates, "float32"))
        if not self._element_counts or export_dtype in self._element_counts:
            return {}
        return {export_dtype: self._element_counts.most_common(1)[0][0]}

    def _to_tensor(self, value: Any, casts: dict[Any, Any]) -> Any:
        """Copy `value` to the module's device, since a module may write to its inputs."""
        if isinstance(value, list):
            return [self._to_tensor(part, casts) for part in value]
        if not isinstance(value, np.ndarray) or value.dtype == object:
            return value
        name = get_dtype_name(value.dtype)
        if DTYPES[name].native:
            tensor = self._torch.from_numpy(value.copy())
        else:
            bits = value.view(f"i{value.itemsize}").copy()
            tensor = self._torch.from_numpy(bits).view(getattr(self._torch, name))
        return tensor.to(self._device, casts.get(tensor.dtype))

    def _require_keywords_used(self, inputs: dict[str, Any]) -> None:
        """Raise MismatchError if an input goes into `**kwargs` and no torch function reads it."""
        arguments, keywords = self._bind_inputs(inputs)
        names = [] if self._captured_signature else find_extra_keywords(keywords, self._parameters)
        torch = self._torch
        tensor_names = [name for name in names if isinstance(keywords[name], torch.Tensor)]
        unused = {id(keywords[name]): name for name in tensor_names}
        if not unused:
            return

        class UseTracker(torch.overrides.TorchFunctionMode):  # type: ignore[name-defined,misc]
            def __torch_function__(
                self, function: Any, types: Any, args: Any = (), kwargs: Any = None
            ) -> Any:
                for leaf in torch.utils._pytree.tree_flatten((args, kwargs))[0]:
                    unused.pop(id(leaf), None)
                return function(*args, **(kwargs or {}))

        with UseTracker():
            self._unwrapped(*arguments, **keywords)
        if unused:
            raise build_unused_error(list(unused.values()), self._parameters or {})
        if callable(reset := getattr(self._target, "reset", None)):
            reset()


def _is_exported_program(target: Any) -> bool:
    """Return whether `target` is a torch.export program, judging by its class name."""
    return type(target).__name__ == "ExportedProgram"


def _unwrap_module(target: Any) -> Any:
    """Return the module inside torch.compile's or DataParallel's generic wrapper."""
    torch = sys.modules["torch"]
    if isinstance(target, torch.nn.DataParallel):
        return _unwrap_module(target.module)
    is_compiled = isinstance(target, torch.nn.Module) and hasattr(target, "_orig_mod")
    return _unwrap_module(target._orig_mod) if is_compiled else target


def cast_to_export_dtype(output: Any, declared: str) -> Any:
    """Cast a float tensor to the `declared` dtype, and an integer one if that keeps its values."""
    torch = sys.modules["torch"]
    dtype = getattr(torch, declared, None)
    if not isinstance(output, torch.Tensor) or dtype in (None, output.dtype):
        return output
    if output.is_floating_point():
        return output.to(dtype) if DTYPES[declared].kind == "float" else output
    if DTYPES[declared].kind == "int" and (output.to(dtype).to(output.dtype) == output).all():
        return output.to(dtype)
    return output
