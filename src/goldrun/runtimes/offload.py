"""Count the nodes of a model that an accelerator runs. Needs no numpy."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property


@dataclass(frozen=True)
class Offload:
    by: str  # the provider or delegate
    taken: int  # the number of offloaded nodes
    fell_back: dict[str, int]  # the number of fallback nodes by operator, most frequent first

    @classmethod
    def of(cls, by: str, nodes: Iterable[tuple[str, bool]]) -> "Offload":
        """Count `nodes`, each of which is an operator and whether it is offloaded."""
        node_list = list(nodes)
        fallbacks = Counter(sorted(op for op, is_offloaded in node_list if not is_offloaded))
        return cls(by, len(node_list) - fallbacks.total(), dict(fallbacks.most_common()))

    @property
    def nodes(self) -> int:
        """Return the total number of nodes, offloaded or not."""
        return self.taken + sum(self.fell_back.values())

    @cached_property
    def share(self) -> float:
        """Return the fraction of nodes that are offloaded, from 0 to 1."""
        return self.taken / self.nodes if self.taken else 0.0

    @cached_property
    def fell_back_text(self) -> str:
        """Return the fallback operators with their counts, as in `Conv (3), Add (1)`."""
        return ", ".join(f"{op} ({count:,})" for op, count in self.fell_back.items())

    def __str__(self) -> str:
        summary = f"{self.by} took {self.taken:,} of {self.nodes:,} nodes"
        return f"{summary}; fell back: {self.fell_back_text}" if self.fell_back else summary
