"""Load LiteRT's delegates and custom operators, and count the nodes that a delegate runs."""

import ctypes
import importlib
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ai_edge_litert.interpreter import load_delegate

from goldrun.base.errors import GoldrunError
from goldrun.runtimes.libraries import is_module, resolve_library
from goldrun.runtimes.offload import Offload

DELEGATE_OP = "DELEGATE"  # the operator of a node that replaces a delegated partition
SUBGRAPHS_FIELD = 8  # its vtable offset in the model's flatbuffer
OFFSET = struct.Struct("<I")


def load_delegates(settings: dict[str, Any]) -> list[Any]:
    """Return a list of the `delegate` loaded with its options, or [] if none is set."""
    if "delegate" not in settings:
        return []
    options = {
        key: str(value).lower() if isinstance(value, bool) else str(value)
        for key, value in settings.get("delegate_options", {}).items()
    }
    try:
        library = resolve_library(settings["delegate"])
        ctypes.CDLL(library)  # LiteRT's wrapper would mask a load error with its own
        return [load_delegate(library, options)]
    except (OSError, AttributeError, ValueError) as error:
        raise GoldrunError(f"the delegate could not be started: {error}") from error


def load_op_registerer(entry: str) -> Callable[[int], object]:
    """Load a SOURCE:FUNCTION that adds custom operators to the resolver at a given address."""
    source, _, name = entry.rpartition(":")
    try:
        if is_module(source):
            function: Callable[[int], object] = getattr(importlib.import_module(source), name)
            return function
        return ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(
            (name, ctypes.PyDLL(resolve_library(source)))
        )
    except (OSError, AttributeError, ImportError) as error:
        raise GoldrunError(f"custom_ops: cannot load {entry}: {error}") from error


def compute_offload(interpreter: Any, delegate_name: str) -> Offload:
    """Count the first subgraph's delegated nodes, which stay listed beside their replacements."""
    native = interpreter._interpreter
    ops = [native.NodeName(node) for node in range(native.NumNodes())]
    nodes = [node for node, op in enumerate(ops) if op != DELEGATE_OP]
    producers = {tensor: node for node in nodes for tensor in native.NodeOutputs(node).tolist()}
    delegated_nodes = set()
    for partition in (node for node, op in enumerate(ops) if op == DELEGATE_OP):
        visited = set(native.NodeInputs(partition).tolist())
        pending = native.NodeOutputs(partition).tolist()
        while pending:
            tensor = pending.pop()
            if tensor in producers and tensor not in visited:
                visited.add(tensor)
                delegated_nodes.add(producers[tensor])
                pending += native.NodeInputs(producers[tensor]).tolist()
    return Offload.of(delegate_name, ((ops[node], node in delegated_nodes) for node in nodes))


def swap_subgraph_to_front(path: str, subgraph_index: int) -> bytes:
    """Return the model with one subgraph swapped to index 0, the only one that LiteRT lists."""
    from flatbuffers.table import Table

    content = bytearray(Path(path).read_bytes())
    model = Table(content, OFFSET.unpack_from(content)[0])
    first = model.Vector(model.Offset(SUBGRAPHS_FIELD))
    other = first + subgraph_index * OFFSET.size
    for offset, table in ((first, model.Indirect(other)), (other, model.Indirect(first))):
        OFFSET.pack_into(content, offset, table - offset)
    return bytes(content)
