"""Define the interfaces that modify a model, whatever its format."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

from goldrun.graph.operator_spec import OperatorSpec
from goldrun.tensors.arrays import Array
from goldrun.tensors.values import Value

type ElementwiseOp = Literal["Add", "Mul", "Tanh", "Abs", "Cast", "Quantize", "Dequantize"]


class EditableBody(NamedTuple):
    inputs: list[str]
    outputs: list[str]
    nodes: Iterator[EditableNode]  # iterate to the end or not at all


@dataclass
class EditableNode:
    spec: OperatorSpec
    inputs: list[str]  # as in the source model
    outputs: list[str]
    operands: list[str]  # its inputs in the edited model; assign an element to replace one
    handle: Any  # the format-specific node object
    bodies: list[EditableBody] = field(default_factory=list)
    only_copies: bool = False  # a nearest-neighbor resize, or a scatter without a reduction
    axis: int = -1


class GraphEditor(Protocol):
    """Insert nodes into a model, in a single pass of `iterate_nodes`.

    New nodes precede all others before that pass, and follow them after it. During the pass they
    precede the current node, until `detach_output` is called. Tensors have opaque string IDs.
    """

    inputs: list[str]
    outputs: dict[str, str]  # the tensor of each output's name
    dtypes: dict[str, str]  # the pass may add to this and to `constants`
    constants: dict[str, float | None]  # with the value of a float scalar
    quantized: set[str]  # the integer tensors that carry their own scales

    def iterate_nodes(self) -> Iterator[EditableNode]:
        """Yield the nodes of the source graph in execution order."""

    def add_input(self, name: str, dtype: str, shape: list[int]) -> str:
        """Append the model input `name`, and return its tensor."""

    def add_output(self, tensor: str, name: str, default_dtype: str) -> None:
        """Append the model output `name`, a copy of `tensor`, after the pass."""

    def add_node(self, op: ElementwiseOp, *operands: str, dtype: str = "", output: str = "") -> str:
        """Add a node whose result is shaped like its first operand, and return that result.

        `dtype` is the target of a Cast, and `output` a tensor that `detach_output` left undefined.
        Quantize and Dequantize apply only to the tensors in `quantized`.
        """

    def add_scalar(self, value: float, dtype: str) -> str:
        """Add a constant, and return its tensor."""

    def add_tiling(self, vector: str, length: int, offset: int, template: str) -> str:
        """Return `vector`, of `length` elements, repeated from `offset` in `template`'s shape."""

    def add_size_ratio_root(self, numerator: str, denominator: str, dtype: str) -> str:
        """Return a scalar with the square root of the ratio of two tensors' element counts."""

    def replace_uses(self, old_tensor: str, new_tensor: str) -> None:
        """Make the nodes that the pass has yet to yield read their data from `new_tensor`."""

    def detach_output(self, node: EditableNode, index: int) -> str:
        """Redirect output `index` of the current `node` to a new tensor, and return that tensor.

        The caller must define the original again, with `add_node` or `rename_result`.
        """

    def rename_result(self, result: str, output: str) -> None:
        """Define the detached `output` as the last added node's `result`, invalidating that ID."""

    def supports_arithmetic(self, tensor: str) -> bool:
        """Return whether `add_node` accepts the float `tensor` as an operand."""

    def get_arithmetic_dtype(self, tensor: str) -> str:
        """Return the dtype in which added nodes compute on the source graph's `tensor`."""

    def get_scale(self, tensor: str) -> float | None:
        """Return the quantization scale of `tensor`, if it has exactly one."""

    def write_model(self) -> None:
        """Write the edited model to the editor's destination."""


class OperatorEditor(Protocol):
    """Turn the extracted subgraph of one operator into a model. It must support `deepcopy`."""

    def read_weight(self, name: str) -> Array | None:
        """Return the constant `name`, or None unless it is stored as a dense numeric tensor."""

    def set_constant(self, name: str, value: Array) -> None:
        """Make the operand `name` a constant with `value`."""

    def set_input(self, name: str, value: Array) -> None:
        """Make the operand `name` the last input, with the shape of `value`."""

    def serialize_model(self, results: Mapping[str, Value], names: Mapping[str, str]) -> bytes:
        """Return the model, declaring the shapes of `results` and renaming tensors by `names`."""
