"""Call a program from torch.export or AOTInductor, which accepts only its captured signature."""

import sys
from typing import Any

from goldrun.runtimes.python.arguments import Call, MismatchError


def is_aot_compiled(target: Any) -> bool:
    """Return whether `target` came from `torch._inductor.aoti_load_package`."""
    return type(target).__name__ == "AOTICompiledModel"


class CapturedSignature:
    """Hold the nesting of positional and keyword arguments that a program was exported with."""

    def __init__(self, in_spec: Any, leaf_names: list[str], constants: dict[int, Any]) -> None:
        """Store the signature. `constants` are the non-tensor arguments, by leaf index."""
        self._in_spec, self._leaf_names, self._constants = in_spec, leaf_names, constants

    @classmethod
    def from_callable(cls, target: Any) -> "CapturedSignature | None":
        """Return the signature that `target` was captured with, or None for an eager module."""
        pytree = sys.modules["torch"].utils._pytree
        if is_aot_compiled(target):
            in_spec = pytree.treespec_loads(target.loader.get_call_spec()[0])
            example = pytree.tree_unflatten([0] * in_spec.num_leaves, in_spec)
            paths = [path for path, _ in pytree.tree_flatten_with_path(example)[0]]
            return cls(in_spec, [str(getattr(path[-1], "key", "")) for path in paths], {})
        if not (hasattr(target, "_in_spec") and hasattr(target, "graph")):
            return None
        leaves = [node for node in target.graph.nodes if node.op == "placeholder"]
        values = [node.meta.get("val") for node in leaves]
        constants = {
            index: value
            for index, value in enumerate(values)
            if isinstance(value, bool | int | float | str | None)
        }
        return cls(target._in_spec, [node.name for node in leaves], constants)

    def bind_inputs(self, inputs: dict[str, Any]) -> Call:
        """Assign `inputs` to the leaves by name, and the remaining ones in order."""
        leaves = dict(self._constants)
        free_indices = []
        for index, name in enumerate(self._leaf_names):
            if name in inputs and index not in leaves:
                leaves[index] = inputs[name]
            elif index not in leaves:
                free_indices.append(index)
        bound_names = {self._leaf_names[index] for index in leaves.keys() - self._constants.keys()}
        remaining = [tensor for name, tensor in inputs.items() if name not in bound_names]
        if len(remaining) != len(free_indices):
            tensor_count = len(self._leaf_names) - len(self._constants)
            raise MismatchError(
                f"the model has {len(inputs)} inputs ({', '.join(inputs)}), and the exported "
                f"program takes {tensor_count}"
            )
        leaves.update(zip(free_indices, remaining, strict=True))
        ordered = [leaves[index] for index in range(len(leaves))]
        pytree = sys.modules["torch"].utils._pytree
        arguments, keywords = pytree.tree_unflatten(ordered, self._in_spec)
        return list(arguments), keywords
