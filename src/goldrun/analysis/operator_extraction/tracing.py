"""Run a graph in chunks to capture the tensors that each operator receives."""

import re
from collections.abc import Callable, Iterator

from goldrun.analysis.inputs.generate import generate_inputs
from goldrun.analysis.operator_extraction import SCRATCH_DIRECTORY
from goldrun.base.errors import GoldrunError
from goldrun.base.text import format_single_line
from goldrun.graph.formats import EDITABLE_FORMATS
from goldrun.graph.graph import Graph
from goldrun.graph.operator_spec import Trait
from goldrun.graph.units import Unit, build_units
from goldrun.runtimes.probe import TensorsByName
from goldrun.runtimes.worker import RunError, RunTimeoutError
from goldrun.storage.input_spec import GeneratorKind, InputSpec, TensorSpec
from goldrun.tensors.dtypes import DTYPES
from goldrun.tensors.values import Tensor, Value

CHUNK_SIZE = 100  # operators; all their results are in memory at once
MAX_RETAINED_SIZE = 4096  # elements; tensors up to this size are never evicted
EXTENSIONS = "|".join(EDITABLE_FORMATS)
SUBGRAPH_PATH = re.compile(rf"""(?<![^\s'"])/.*?/{SCRATCH_DIRECTORY.name}/\S+?\.({EXTENSIONS})""")

Compute = Callable[[TensorsByName, list[str]], dict[str, Value]]


class Trace:
    """Capture tensor values, with synthetic ones for the outputs of an operator that fails."""

    def __init__(self, graph: Graph, inputs: TensorsByName, compute: Compute) -> None:
        self.graph, self._compute = graph, compute
        self.values, self._inputs = dict(inputs), set(inputs)
        self.variable_tensors = set(
            self.graph.varying_tensors
        )  # excludes weights and tensors derived from them
        self.synthetic_tensors: set[str] = set()  # synthetic tensors and those derived from them
        self.failures: dict[Unit, str] = {}

    def iterate_units(self) -> Iterator[Unit]:
        """Yield each unit while `values` holds its operands and outputs, unless the unit failed."""
        units = build_units(self.graph)
        for start in range(0, len(units), CHUNK_SIZE):
            chunk = units[start : start + CHUNK_SIZE]
            self._run_with_bisection(chunk)
            for unit in chunk:
                for tainted in (self.variable_tensors, self.synthetic_tensors):
                    if not tainted.isdisjoint(unit.list_operands()):
                        tainted.update(unit.outputs)
                yield unit
            live = self._inputs.union(
                *(unit.list_operands() for unit in units[start + CHUNK_SIZE :])
            )
            self.values = {
                name: value
                for name, value in self.values.items()
                if name in live or (isinstance(value, Tensor) and value.size <= MAX_RETAINED_SIZE)
            }

    def _run_with_bisection(self, units: list[Unit]) -> None:
        """Run `units`, bisecting on error to record each failing one and synthesize outputs."""
        try:
            self._run_chunk(units)
        except RunTimeoutError:
            raise
        except GoldrunError as error:
            if len(units) > 1:
                self._run_with_bisection(units[: len(units) // 2])
                self._run_with_bisection(units[len(units) // 2 :])
            else:
                self.failures[units[0]] = describe_failure(error)
                self._synthesize_tensors(units[0].outputs)

    def _run_chunk(self, units: list[Unit]) -> None:
        """Compute the outputs of `units` in one run, and add them to `values`."""
        if any(unit.node.matches(Trait.STATEFUL) for unit in units):
            raise GoldrunError("it works on a variable or a table that other operators share")
        missing = {n for unit in self.failures for n in unit.outputs} - self.values.keys()
        if any(not missing.isdisjoint(unit.list_operands()) for unit in units):
            raise GoldrunError("an operator before it cannot run, so its inputs are not known")
        inputs = {
            n: v for n, v in self.values.items() if isinstance(v, Tensor) or n in self._inputs
        }
        if output_names := [name for unit in units for name in unit.outputs]:
            self.values |= self._compute(inputs, output_names)

    def _synthesize_tensors(self, names: list[str]) -> None:
        """Mark `names` as synthetic, and generate values for those with a static shape."""
        for port in map(self.graph.get_port, names):
            is_static = port.shape is not None and all(isinstance(dim, int) for dim in port.shape)
            if is_static and port.dtype not in ("", "string") and not port.containers:
                kind: GeneratorKind = "normal" if DTYPES[port.dtype].kind == "float" else "fill"
                shape = list(port.shape or ())
                spec = TensorSpec(port.name, port.dtype, shape, kind, "", value=0)
                (self.values[port.name],) = generate_inputs(InputSpec([spec]), 0)
        self.synthetic_tensors.update(names)
        self.variable_tensors.update(names)


def describe_failure(error: GoldrunError) -> str:
    """Return a one-line message for `error`, without the path of the deleted subgraph file."""
    if isinstance(error, RunError):
        cause = SUBGRAPH_PATH.sub("the operator's file", str(error.__cause__ or error))
        return f"the reference cannot run it: {format_single_line(cause)}"
    return format_single_line(str(error))
