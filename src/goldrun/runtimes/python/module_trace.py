"""Run a PyTorch module, and return the output of every submodule instead of its own."""

import functools
import json
from typing import Any

import numpy as np

from goldrun.base.errors import GoldrunError
from goldrun.runtimes.python.runtime import PythonFunction, flatten_result
from goldrun.tensors.values import Tensor, Value


class ModuleTrace(PythonFunction):
    """Return JSON with each module's name, class and tensors, in order of completion.

    The JSON refers to a tensor by its index among the outputs that follow.
    """

    def run(self, inputs: list[Value]) -> list[Value]:
        """Run with hooks, and return a JSON trace of modules, then the captured tensors."""
        if self.module is None or self.module.root is None:
            raise GoldrunError(
                "the function gave no torch.nn.Module, so it has no parts to compare"
            )
        self._steps: list[dict[str, Any]] = []
        self._tensors: list[Value] = []
        self._captured: dict[tuple[int, int], tuple[int, Any]] = {}
        self._input_stack: list[list[int]] = []
        hooks = []
        for name, module in self.module.root.named_modules():
            hooks.append(module.register_forward_pre_hook(self._record_inputs, with_kwargs=True))
            hooks.append(
                module.register_forward_hook(functools.partial(self._record_outputs, name))
            )
        try:
            super().run(inputs)
        finally:
            for hook in hooks:
                hook.remove()
        return [Tensor(np.array(json.dumps(self._steps), object)), *self._tensors]

    def _record_inputs(self, _: Any, arguments: Any, keywords: Any) -> None:
        """Capture a module's input tensors before its call, and push their indices."""
        self._input_stack.append(self._capture_tensors([arguments, keywords]))

    def _record_outputs(self, name: str, module: Any, _: Any, output: Any) -> None:
        """Append a trace step with the input and output indices of the finished `module`."""
        inputs, outputs = self._input_stack.pop(), self._capture_tensors(output)
        step = {"name": name, "kind": type(module).__name__, "reads": inputs, "gives": outputs}
        self._steps.append(step)

    def _capture_tensors(self, nested: Any) -> list[int]:
        """Copy each new non-empty float tensor in `nested`, and return all their indices."""
        indices = []
        for _, item in flatten_result(nested, "", []):
            is_float = hasattr(item, "is_floating_point") and item.is_floating_point()
            if not is_float or not item.numel():
                continue
            key = id(item), item._version  # an in-place operation increments the version
            if key not in self._captured:
                self._captured[key] = len(self._tensors), item  # the reference prevents id reuse
                self._tensors.append(Tensor(item.float().numpy(force=True).copy()))
            indices.append(self._captured[key][0])
        return indices
