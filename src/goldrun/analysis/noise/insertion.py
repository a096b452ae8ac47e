"""Writes a copy of a model that perturbs its tensors wherever runtimes may round differently."""

from collections.abc import Iterator
from pathlib import Path

from goldrun.analysis.noise.sites import NoisyModel, Operation, SiteFinder
from goldrun.analysis.noise.tables import (
    ADDITIVE_KINDS,
    FADING_SLOPE,
    TABLE_LENGTH,
    NoiseKind,
    NoiseTable,
    compute_site_offset,
)
from goldrun.graph.editors import EditableNode, GraphEditor
from goldrun.graph.formats import detect_format
from goldrun.graph.operator_spec import Trait


def write_noisy_model(source: Path, signature: str, precision: str, directory: Path) -> NoisyModel:
    """Write the copy to `directory`. It takes the noise tables as additional inputs."""
    model_format = detect_format(source)
    path = directory / f"noisy.{model_format.name}"
    editor = model_format.open_editor(source, signature, path)
    finder = SiteFinder(precision, editor.dtypes, editor.constants, editor.quantized)
    inserter = NoiseInserter(editor, finder)
    inserter.perturb_inputs()
    inserter.perturb_nodes(editor.iterate_nodes(), is_nested=False)
    for choice in finder.choices:
        editor.add_output(choice.tensor, choice.name, default_dtype="int64")
    editor.write_model()
    return finder.build_model(path, list(inserter.table_inputs), editor.outputs)


class NoiseInserter:
    """Inserts noise at the sites that `finder` selects. A site's order determines its noise."""

    def __init__(self, editor: GraphEditor, finder: SiteFinder) -> None:
        self.table_inputs: dict[NoiseTable, str] = {}
        self._editor, self._finder = editor, finder
        self._site_count = 0

    def perturb_inputs(self) -> None:
        """Insert noise after each graph input that the simulated precision would round."""
        editor = self._editor
        for tensor in editor.inputs:
            if kinds := self._finder.visit_input(tensor):
                dtype = editor.get_arithmetic_dtype(tensor)
                editor.replace_uses(tensor, self._perturb_tensor(tensor, dtype, kinds))

    def perturb_nodes(self, nodes: Iterator[EditableNode], is_nested: bool) -> None:
        """Insert noise at the selected operands and results of `nodes` and their bodies."""
        editor, finder = self._editor, self._finder
        for node in nodes:
            dependencies = list(node.inputs)
            for body in node.bodies:
                loop_carried = list(filter(finder.is_float, body.inputs))
                finder.data_tensors.update(loop_carried)
                finder.perturbed_tensors.update(loop_carried)
                self.perturb_nodes(body.nodes, is_nested=True)
                dependencies += body.outputs
            operation = Operation(
                node.spec, dependencies, node.outputs, node.only_copies, node.axis
            )
            sites = finder.visit_operation(operation, is_nested)
            for index, kind in sites.operand_noise.items():
                if editor.supports_arithmetic(node.inputs[index]):
                    dtype = editor.get_arithmetic_dtype(node.inputs[index])
                    node.operands[index] = self._perturb_tensor(node.operands[index], dtype, [kind])
            if sites.result_noise:
                self._perturb_outputs(node, sites.result_noise)

    def _perturb_outputs(self, node: EditableNode, kinds: list[NoiseKind]) -> None:
        """Insert noise of `kinds` after each output of `node` whose dtype supports it."""
        editor, is_quantized = self._editor, kinds == ["step"]
        for index, output in enumerate(node.outputs):
            if is_quantized:
                is_supported = editor.get_scale(output) is not None
            else:
                is_supported = self._finder.is_float(output) and editor.supports_arithmetic(output)
            if not is_supported:
                continue
            dtype = editor.get_arithmetic_dtype(output)
            unperturbed = editor.detach_output(node, index)
            perturbed = self._perturb_tensor(unperturbed, dtype, kinds, node.operands[0])
            if is_quantized:
                editor.add_node("Quantize", perturbed, output=output)
            elif node.spec.matches(Trait.NON_NEGATIVE):
                editor.add_node("Abs", perturbed, output=output)
            else:
                editor.rename_result(perturbed, output)

    def _perturb_tensor(
        self, tensor: str, dtype: str, kinds: list[NoiseKind], operand: str = ""
    ) -> str:
        """Return `tensor` with noise of each of `kinds`. `operand` is its node's first input."""
        editor, result = self._editor, tensor
        add_node, add_scalar = editor.add_node, editor.add_scalar
        for kind in kinds:
            table = NoiseTable(kind, dtype)
            noise = self._add_site(table, tensor)
            if kind == "terms":
                root = editor.add_size_ratio_root(operand, tensor, table.input_dtype)
                noise = add_node("Mul", noise, root)
                noise = add_node("Add", noise, add_scalar(1, table.input_dtype))
            if dtype != table.input_dtype:
                noise = add_node("Cast", noise, dtype=dtype)
            if kind == "gate":
                noise = add_node("Mul", noise, operand)
            elif kind == "fading":
                scaled_operand = add_node("Mul", operand, add_scalar(FADING_SLOPE, dtype))
                noise = add_node("Mul", noise, add_node("Tanh", scaled_operand))
            elif kind == "step":
                noise = add_node("Mul", noise, add_scalar(editor.get_scale(tensor) or 0, dtype))
                result = add_node("Dequantize", result)
            result = add_node("Add" if kind in ADDITIVE_KINDS else "Mul", result, noise)
        return result

    def _add_site(self, table: NoiseTable, template: str) -> str:
        """Return `table` tiled to the shape of `template`, from the next site's offset."""
        editor = self._editor
        if table not in self.table_inputs:
            self.table_inputs[table] = editor.add_input(
                table.name, table.input_dtype, [TABLE_LENGTH]
            )
        self._site_count += 1
        offset = compute_site_offset(self._site_count)
        return editor.add_tiling(self.table_inputs[table], TABLE_LENGTH, offset, template)
