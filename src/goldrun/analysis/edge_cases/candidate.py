"""Define the candidate for an edge case, which is recorded only if the reference validates it."""

import re
import zlib
from dataclasses import dataclass

from goldrun.graph.graph import Graph
from goldrun.storage.edge_case_spec import EDGE_CASE_PREFIX, EdgeCase

# A larger graph masks one kernel's boundary behavior with others, and amplifies rounding errors.
MAX_SMALL_NODES, MAX_SMALL_BYTES = 64, 4_000_000
MAX_TINY_NODES = 16  # such a graph counts as small regardless of its file size
SEED_PERIOD = 840  # a multiple of the length of any list of up to 8 sizes or choices


@dataclass(frozen=True)
class EdgeCaseCandidate:
    label: str
    variants: list[EdgeCase]  # the first valid one is recorded
    may_be_infinite: bool = False  # the specification, not an overflow, yields infinite outputs
    needs_size_search: bool = False  # it takes another branch, which may require other sizes

    @property
    def name(self) -> str:
        """Return the case name: the edge case prefix, then `label` as a lowercase slug."""
        return EDGE_CASE_PREFIX + re.sub(r"[^a-z0-9]+", "-", self.label.lower()).strip("-")[-60:]

    @property
    def seed(self) -> int:
        """Derive a seed from the name, so an output left over from another case cannot pass."""
        return SEED_PERIOD * (1 + zlib.crc32(self.name.encode()) % 10_000)


def is_small_graph(graph: Graph) -> bool:
    """Return whether `graph` has few enough nodes and bytes to get all edge cases."""
    node_count = len(graph.all_nodes)
    if node_count <= MAX_TINY_NODES:
        return True
    return node_count <= MAX_SMALL_NODES and graph.path.stat().st_size <= MAX_SMALL_BYTES
