"""Define the interface of a model format.

Planning imports every format, so an implementation imports numpy and its own libraries only inside
the methods that need them.
"""

from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, NoReturn, Protocol

from goldrun.base.errors import GoldrunError

if TYPE_CHECKING:
    from goldrun.graph.editors import GraphEditor, OperatorEditor
    from goldrun.graph.graph import Graph, Node
    from goldrun.tensors.arrays import Array
    from goldrun.tensors.values import Tensor, Value

type Values = Mapping[str, Value]
type WeightMapper = Callable[[Array], Array]


class UnsupportedFormatError(GoldrunError):
    """Report that a model format does not implement the requested operation."""


class FileProperties(NamedTuple):
    is_stateful: bool = False  # a run changes the session, so each case needs a new one
    companion_names: tuple[str, ...] = ()  # further files, relative to the model's directory


class ExtractedBody(NamedTuple):
    graph: Graph
    inputs: dict[str, Value]  # of a loop's first iteration
    is_executed: bool  # False for the branch that the condition does not select


class BodyIterations(Protocol):
    """Step through the executions of a node's body. A branch or a function executes once."""

    def write_model(self, extract_node: Callable[[], Path]) -> Path:
        """Turn the file that `extract_node` writes into a model of the body, and return its path.

        Its inputs start with the body's arguments, and its outputs with the next state.
        """

    def get_initial_state(self) -> list[Tensor]:
        """Return the loop-carried values before the first iteration."""

    def has_iteration(self, index: int, state: list[Tensor]) -> bool:
        """Return whether iteration `index` runs, given the `state` after the previous one."""

    def get_arguments(self, index: int, state: list[Tensor]) -> list[Tensor]:
        """Return the body's arguments in iteration `index`."""

    def describe_iteration(self, index: int) -> str:
        """Return the location of iteration `index`, for a message."""


class ModelFormat[G: Graph](Protocol):
    """Read and transform the models of one format. `goldrun.graph.formats` lists the formats.

    A subclass overrides what it supports. By default a model has no companion files, signatures,
    functions or control flow, and the other methods raise UnsupportedFormatError.
    """

    name: str  # runtimes list it; if `is_editable`, also the extension of extracted subgraphs
    title: str  # for messages
    suffixes: tuple[str, ...] = ()
    default_runtime: str = ""
    exchange_layout: str = ""  # the layout of `goldrun export` that includes the model's file
    has_signatures: bool = False  # `list_signatures` may return keys
    has_graph: bool = False  # implements `read_graph`
    is_editable: bool = False  # implements every method that raises by default

    def resolve_model_path(self, path: Path) -> Path | None:
        """Return the model that a directory scan reports for the file `path`, if any."""
        return path

    def inspect_file(self, path: Path) -> FileProperties:
        """Return what planning needs to know of `path`, without raising if it is corrupt."""
        return FileProperties()

    def list_signatures(self, path: Path) -> list[str]:
        """Return the keys of the entry points other than the main graph."""
        return []

    def read_graph(self, path: Path, signature: str = "") -> G:
        """Parse the entry point `signature`, or the main graph if it is empty."""
        self._raise_unsupported("read the graph")

    def extract_subgraph(
        self,
        graph: G,
        nodes: list[Node],
        inputs: list[Value],
        outputs: list[str],
        results: Values,
        directory: Path,
    ) -> bytes:
        """Return a model of `nodes` alone, writing any companion files to `directory`.

        `results` holds sample values, from which a format may declare the types of `outputs`.
        """
        self._raise_unsupported("extract a subgraph")

    def open_editor(self, source: Path, signature: str, destination: Path) -> GraphEditor:
        """Return an editor for a copy of `source`, which it writes to `destination`."""
        self._raise_unsupported("edit the graph")

    def open_operator_editor(self, subgraph_path: Path) -> OperatorEditor:
        """Return an editor for the extracted subgraph of one operator."""
        self._raise_unsupported("edit an operator")

    def describe_operator(self, graph: G, node: Node) -> object:
        """Return the operator, version and attributes of `node`, which goldens' names hash."""
        self._raise_unsupported("describe an operator")

    def read_weight(self, graph: G, name: str) -> Array | None:
        """Return the constant `name`, or None. By default only small constants are read."""
        return graph.get_constant(name)

    def count_weights(self, path: Path) -> Counter[str]:
        """Return the number of constant elements of each dtype."""
        self._raise_unsupported("count the weights")

    def replace_weights(self, content: bytes, map_weight: WeightMapper) -> bytes:
        """Return the model `content` with `map_weight(array)` in place of each weight.

        Keep scalars, short index lists and other constants that configure an operator. Raise
        OpaqueWeightsError if weights may remain.
        """
        self._raise_unsupported("replace the weights")

    def inline_functions(self, graph: G, extract_graph: Callable[[], Path]) -> G:
        """Return `graph` without function calls. `extract_graph` writes a copy to modify."""
        return graph

    def extract_bodies(
        self, subgraph_path: Path, node: Node, operands: Values, varying: Container[str]
    ) -> Iterator[ExtractedBody]:
        """Yield the branches or loop bodies of `node`, overwriting its extracted subgraph.

        `varying` names the `operands` that depend on the model's inputs.
        """
        self._raise_unsupported("extract a control-flow body")

    def open_body(
        self, graph: G, node: Node, get_tensor: Callable[[str], Tensor]
    ) -> BodyIterations | None:
        """Return the body of `node`, or None if localization must stop at the node."""
        return None

    def _raise_unsupported(self, operation: str) -> NoReturn:
        """Raise UnsupportedFormatError, naming `operation` and this format."""
        raise UnsupportedFormatError(f"goldrun cannot {operation} of a model in format {self.name}")
