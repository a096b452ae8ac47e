"""Construction of a small, runnable model from one operator and its traced tensors."""

import copy
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from goldrun.analysis.operator_extraction import shrinking
from goldrun.base.errors import GoldrunError
from goldrun.base.host import generate_id
from goldrun.comparison.tolerance import Policy
from goldrun.graph.editors import OperatorEditor
from goldrun.graph.formats import FORMATS
from goldrun.graph.subgraph import extract_subgraph
from goldrun.graph.units import Unit
from goldrun.pipeline.record.quality import reject_all_nan_outputs
from goldrun.runtimes.probe import Probe
from goldrun.runtimes.worker import RunError
from goldrun.tensors.arrays import Array
from goldrun.tensors.values import Tensor, Value, iterate_tensors

MAX_CASE_BYTES = 1 << 20
MAX_SIZE_RATIO = 0.8  # a real shape is replaced only if the case shrinks below this ratio


@dataclass(frozen=True)
class OperatorModel:
    """A serialized single-operator model, with one case."""

    content: bytes
    inputs: list[Value]
    outputs: list[Value]
    case_bytes: int
    is_shrunk: bool

    @property
    def has_all_nan_output(self) -> bool:
        """Return whether an output is entirely NaN, which recording would reject."""
        try:
            reject_all_nan_outputs(self.outputs, Policy())
        except GoldrunError:
            return True
        return False


class OperatorModelBuilder:
    def __init__(
        self, probe: Probe, unit: Unit, values: Mapping[str, Value], scratch_directory: Path
    ) -> None:
        self._probe, self._unit, self._directory = probe, unit, scratch_directory
        self._operands = {name: values[name] for name in unit.list_operands() if name in values}
        self._outputs = {name: values[name] for name in unit.outputs}
        self._new_names: dict[str, str] = {}

    def build(self, input_names: list[str]) -> OperatorModel:
        """Extract and shrink the operator. Operands not in `input_names` become constants."""
        unit, graph = self._unit, self._probe.graph
        path, _, _ = extract_subgraph(graph, self._operands, unit.outputs, self._directory)
        editor = FORMATS[graph.format].open_operator_editor(path)
        arrays = {name: v.array for name, v in self._operands.items() if isinstance(v, Tensor)}
        for name in unit.list_operands():
            if name in graph.weights and (weight := editor.read_weight(name)) is not None:
                arrays[name] = weight
        inputs = {name: arrays.pop(name) for name in input_names if name in arrays}
        for name, array in arrays.items():
            if name in self._operands:
                editor.set_constant(name, array)
        self._new_names = (
            {} if unit.node.nested_nodes else _assign_generic_names(unit, list(inputs))
        )
        outputs, is_shrunk = self._outputs, False
        if smaller_weights := shrinking.shrink_weights(unit, arrays):
            smaller_editor = copy.deepcopy(editor)
            for name, array in smaller_weights.items():
                smaller_editor.set_constant(name, array)
            with suppress(RunError):
                _, outputs = self._serialize_and_run(smaller_editor, inputs, {})
                editor, is_shrunk = smaller_editor, True
        while _count_bytes(inputs, outputs) > MAX_CASE_BYTES:
            if not (smaller_case := self._halve_inputs(editor, inputs, outputs)):
                break
            inputs, outputs = smaller_case
            is_shrunk = True
        content, outputs = self._serialize_and_run(editor, inputs, outputs)
        tensors, byte_count = self._to_tensors(inputs), _count_bytes(inputs, outputs)
        return OperatorModel(content, tensors, list(outputs.values()), byte_count, is_shrunk)

    def _halve_inputs(
        self, editor: OperatorEditor, inputs: dict[str, Array], outputs: dict[str, Value]
    ) -> tuple[dict[str, Array], dict[str, Value]] | None:
        """Halve the longest axis that allows it. Return the new inputs and outputs, or None."""
        max_bytes = MAX_SIZE_RATIO * _count_bytes(inputs, outputs)
        for size in shrinking.list_halvable_sizes(inputs):
            with suppress(RunError):
                new_inputs = shrinking.halve_axes(inputs, size)
                _, new_outputs = self._serialize_and_run(editor, new_inputs, {})
                if (
                    _count_bytes({}, new_outputs) > 0
                    and shrinking.is_window_valid(self._unit, inputs, size, new_outputs)
                    and _count_bytes(new_inputs, new_outputs) < max_bytes
                ):
                    return new_inputs, new_outputs
        return None

    def _serialize_and_run(
        self, editor: OperatorEditor, inputs: dict[str, Array], declared: Mapping[str, Value]
    ) -> tuple[bytes, dict[str, Value]]:
        """Return the model, with output shapes from `declared`, and its outputs for `inputs`."""
        for name, array in inputs.items():
            editor.set_input(name, array)
        content = editor.serialize_model(declared, self._new_names)
        path = self._directory / f"{generate_id()}.{self._probe.graph.format}"
        path.write_bytes(content)
        try:
            outputs = self._probe.create_subgraph_session(path).run(self._to_tensors(inputs))
        finally:
            path.unlink()
        return content, dict(zip(self._unit.outputs, outputs, strict=True))

    def _to_tensors(self, inputs: dict[str, Array]) -> list[Value]:
        """Return `inputs` as tensors with the names that the single-operator model uses."""
        return [Tensor(array, self._new_names.get(name, name)) for name, array in inputs.items()]


def _assign_generic_names(unit: Unit, input_names: list[str]) -> dict[str, str]:
    """Map each tensor to a name such as x0, since the original would mislead input inference."""
    intermediates = [name for node in unit.nodes for name in node.outputs if name]
    groups = {"t": intermediates, "w": unit.list_operands(), "x": input_names, "y": unit.outputs}
    return {n: f"{prefix}{i}" for prefix, names in groups.items() for i, n in enumerate(names)}


def _count_bytes(inputs: Mapping[str, Array], outputs: Mapping[str, Value]) -> int:
    """Return the total size of `inputs` and of every tensor nested in `outputs`."""
    output_arrays = [
        tensor.array for value in outputs.values() for _, tensor in iterate_tensors(value, "")
    ]
    return sum(array.nbytes for array in (*inputs.values(), *output_arrays))
