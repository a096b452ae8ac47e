"""Small ONNX models, written in ONNX's text syntax."""

from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper, parser

HEADER = '<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3]>\n'


def save(path, text, **weights):
    """Write the model in `text` to `path`, with `weights` as initializers, and return `path`."""
    model = parser.parse_model(text if text.lstrip().startswith("<") else HEADER + text)
    for node in model.graph.node:
        node.name = node.name or node.output[0]
    for name, array in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path)
    return path


def sample_normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(0, 0.5, shape).astype("f4")


def write_dense(path, scale=1.0, seed=0):
    """Write two dense layers. `scale` multiplies the second's weights, at the same file size."""
    return save(
        path,
        """dense (float[batch, 8] x) => (float[batch, 4] y) {
            first = MatMul(x, w1)
            bent = Tanh(first)
            second = MatMul(bent, w2)
            y = Softsign(second)
        }""",
        w1=sample_normal(8, 8, seed=seed),
        w2=sample_normal(8, 4, seed=seed + 1) * np.float32(scale),
    )


def write_embedding(path, nonzero_row_count=10):
    """Write a lookup in a table of 10 rows, which are zero from `nonzero_row_count` on."""
    table = sample_normal(10, 4)
    table[nonzero_row_count:] = 0
    return save(path, "e (int64[n] ids) => (float[n, 4] y) { y = Gather(table, ids) }", table=table)


def write_endless(path):
    """Write a model whose loop of 2**62 iterations blocks the runtime."""
    return save(
        path,
        """endless (float[batch, 8] x) => (float[batch, 8] y) {
            y = Loop(trips, yes, x) <body = turn (int64 i, bool go, float[batch, 8] a)
                => (bool on, float[batch, 8] b) { on = Identity(go)  b = Sin(a) }>
        }""",
        trips=np.int64(2**62),
        yes=np.bool_(True),
    )
