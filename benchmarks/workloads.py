"""Generate the speed benchmarks' models and dumps from a seed."""

import h5py
import numpy as np
import onnx
from onnx import numpy_helper, parser

CONVNET = """<ir_version: 8, opset_import: ["": 17]>
net (float[1, 3, {size}, {size}] image) => (float[1, ?, ?, ?] features, float[1, 10] scores) {{
    first = Conv<pads = [1, 1, 1, 1]>(image, w1, b1)
    active = Relu(first)
    second = Conv<strides = [2, 2]>(active, w2)
    features = Relu(second)
    pooled = GlobalAveragePool(features)
    flat = Flatten(pooled)
    logits = MatMul(flat, w3)
    scores = Softmax(logits)
}}"""

DENSE_NET = """<ir_version: 8, opset_import: ["": 17]>
net (float[2, 32] x) => (float[2, 10] scores) {
    product = MatMul(x, w1)
    shifted = Add(product, b1)
    active = Tanh(shifted)
    logits = MatMul(active, w2)
    scores = Softmax(logits)
}"""


def write_convnet(path, seed, index, scale=1.0):
    rng = np.random.default_rng([seed, index])
    image_size, channel_count = rng.choice([16, 24, 32]), rng.choice([8, 12, 16])
    model = parser.parse_model(CONVNET.format(size=image_size))
    shapes = {
        "w1": (8, 3, 3, 3),
        "b1": (8,),
        "w2": (channel_count, 8, 3, 3),
        "w3": (channel_count, 10),
    }
    for name, shape in shapes.items():
        weights = rng.normal(0, 0.15, shape) * (scale if name == "w2" else 1)
        model.graph.initializer.append(numpy_helper.from_array(weights.astype("f4"), name))
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path)


def write_convnets(directory, seed, model_count):
    for index in range(model_count):
        write_convnet(directory / f"models/net{index:05}.onnx", seed, index)


def write_dense_nets(directory, seed, model_count):
    """Write models that are small enough for a million cases to fit in 20 GB."""
    (directory / "models").mkdir(parents=True)
    for index in range(model_count):
        rng, model = np.random.default_rng([seed, index]), parser.parse_model(DENSE_NET)
        for name, shape in {"w1": (32, 16), "b1": (16,), "w2": (16, 10)}.items():
            weights = rng.normal(0, 0.3, shape).astype("f4")
            model.graph.initializer.append(numpy_helper.from_array(weights, name))
        onnx.save(model, directory / f"models/net{index:05}.onnx")


def write_noisy_dumps(golden_path, candidate_path, seed, element_count):
    """Write two dumps whose elements differ by normal noise with a standard deviation of 1e-6."""
    rng, block_size = np.random.default_rng(seed), 1 << 22
    with (
        h5py.File(golden_path, "w") as golden_file,
        h5py.File(candidate_path, "w") as candidate_file,
    ):
        golden = golden_file.create_dataset("value/0", (element_count,), ">f4")
        candidate = candidate_file.create_dataset("value/0", (element_count,), ">f4")
        for start in range(0, element_count, block_size):
            block = rng.standard_normal(min(block_size, element_count - start), "f4")
            noise = rng.standard_normal(block.size, "f4") * np.float32(1e-6)
            golden[start : start + block_size] = block
            candidate[start : start + block_size] = block + noise
