"""Defines the result of a localization, as `explain.json` stores it. Does not import numpy."""

from typing import Literal

from msgspec import Struct

SCRIPT_FILE_NAME, SCRIPT_DATA_FILE_NAME = "repro.py", "repro.npz"


class Suspect(Struct):
    node: str
    op: str
    tensor: str
    own_error: float  # local relative L2 error: the node in isolation, on the reference's inputs
    effect: float | None = None  # the error that this node alone causes in the outputs


class Reproducer(Struct):
    nodes: list[str]
    tolerance: str  # the preset under which it fails
    message: str
    model: str = "repro.onnx"
    bytes: int = 0
    script: bool = False
    rel_l2: float | None = None
    private: bool = True  # needs the model's weights or a real input, so it is never archived
    golden: str = ""  # the path of the real input that it needs; it then has no files

    def describe_privacy(self) -> str:
        """Return a sentence on whether the reproducer needs real inputs or model weights."""
        if self.golden:
            return (
                "This reproducer is private: the failure was reproduced only on the real input "
                f"in {self.golden}, which is not copied."
            )
        if self.private:
            return (
                "This reproducer is private: it holds the model's weights, or tensors computed "
                "from them."
            )
        return "This reproducer holds no real input and none of the model's weight tensors."


class Explanation(Struct):
    target: str
    model: str
    case: str
    key: str
    # node: one node causes the error. spread: it accumulates over many nodes.
    # optimized: it occurs only in fused nodes. module: the export differs from its source model.
    finding: Literal["node", "spread", "optimized", "module", "unknown"] = "unknown"
    summary: str = ""
    node: str | None = None
    op: str | None = None
    tensor: str | None = None  # for a node inside a body, the enclosing node's output
    dtype: str | None = None
    optimizer: str | None = None  # the optimizer pass that causes the failure
    several_ops: bool = False  # the error accumulates in more than one operator
    searched: bool = False  # the quick analysis was insufficient, so the full search ran
    output_error: float = 0.0
    ranking: list[Suspect] = []
    harmless: list[Suspect] = []  # masked nodes: their errors do not reach a failing output
    curve: list[tuple[str, float]] = []  # each tensor's error, in graph order
    reproducer: Reproducer | None = None
    notes: list[str] = []
    seconds: float = 0.0
