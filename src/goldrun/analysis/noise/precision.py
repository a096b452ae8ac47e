"""Detects the floating-point precision that a variant computes in."""

from collections import Counter
from contextlib import suppress
from pathlib import Path

from goldrun.graph.formats import detect_format, read_graph
from goldrun.runtimes.runnable import Runnable

HALF_DTYPES = ("bfloat16", "float16")


def detect_variant_precision(runnable: Runnable) -> str:
    """Return the variant's 16-bit float dtype, or "" if it has none or the original shares it."""
    if runnable.variant is None:
        return ""
    path = Path(runnable.file.path)
    if not detect_format(path).has_graph:
        return "float16" if runnable.variant.cast else ""
    with suppress(Exception):  # the graph libraries raise many error types for a damaged file
        dtype = _detect_half_dtype(path)
        if dtype and dtype != _detect_half_dtype(Path(runnable.original)):
            return dtype
    return ""


def _detect_half_dtype(path: Path) -> str:
    """Return the 16-bit dtype of a port or of most weights. Ignore casts, which may be defects."""
    graph, model_format = read_graph(path), detect_format(path)
    weights = model_format.count_weights(path) if model_format.is_editable else Counter[str]()
    io_dtypes = {port.dtype for port in (*graph.inputs, *graph.outputs)}
    for dtype in HALF_DTYPES:
        if dtype in io_dtypes or weights[dtype] > weights["float32"]:
            return dtype
    return ""
