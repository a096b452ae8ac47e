"""Write the example's models into examples/models. Their goldens are in examples/goldens."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

MODELS_DIRECTORY = Path(__file__).parent / "models"
FLOAT = TensorProto.FLOAT


def make_node(op, inputs, name, **attributes):
    return helper.make_node(op, inputs, [name], name, **attributes)


def save_model(name, nodes, inputs, outputs, weights):
    graph = helper.make_graph(
        nodes,
        name,
        [helper.make_tensor_value_info(*port) for port in inputs],
        [helper.make_tensor_value_info(*port) for port in outputs],
        [numpy_helper.from_array(np.asarray(array), key) for key, array in weights.items()],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    onnx.checker.check_model(model)
    (MODELS_DIRECTORY / name).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, MODELS_DIRECTORY / f"{name}.onnx")


def generate_weights(seed, **shapes):
    rng = np.random.default_rng(seed)
    return {name: rng.normal(0, 0.2, shape).astype("f4") for name, shape in shapes.items()}


def write_convnet(name, padding_mode):
    """Write an image filter, whose second convolution's input is padded with `padding_mode`."""
    nodes = [
        make_node("Conv", ["image", "w1", "b1"], "conv1", pads=[1] * 4),
        make_node("Relu", ["conv1"], "relu1"),
        make_node("Pad", ["relu1", "pads"], "pad2", mode=padding_mode),
        make_node("Conv", ["pad2", "w2"], "conv2"),
        make_node("Relu", ["conv2"], "relu2"),
        make_node("Conv", ["relu2", "w3"], "conv3"),
        make_node("Add", ["image", "conv3"], "filtered"),
    ]
    weights = generate_weights(0, w1=(8, 3, 3, 3), b1=8, w2=(8, 8, 3, 3), w3=(3, 8, 1, 1))
    weights["pads"] = np.array([0, 0, 1, 1, 0, 0, 1, 1])
    shape = [1, 3, 24, 24]
    save_model(name, nodes, [("image", FLOAT, shape)], [("filtered", FLOAT, shape)], weights)


def write_embedding():
    nodes = [
        make_node("Gather", ["table", "ids"], "rows"),
        make_node("ReduceMean", ["rows"], "pooled", axes=[1], keepdims=0),
        make_node("MatMul", ["pooled", "w"], "vector"),
    ]
    inputs = [("ids", TensorProto.INT32, ["batch", "tokens"])]
    weights = generate_weights(1, table=(200, 16), w=(16, 8))
    save_model("embedding", nodes, inputs, [("vector", FLOAT, ["batch", 8])], weights)


def write_quantized():
    """Write a model with 7-bit weights and power-of-two scales, which is exact on every CPU."""
    names = ["x", "x_scale", "zero", "w", "w_scale", "w_zero", "y_scale", "zero"]
    weights = {
        "w": np.random.default_rng(2).integers(-63, 64, (32, 10), np.int8),
        "x_scale": np.float32(2**-5),
        "w_scale": np.float32(2**-7),
        "y_scale": np.float32(2**-3),
        "zero": np.uint8(128),
        "w_zero": np.int8(0),
    }
    ports = [("x", TensorProto.UINT8, [4, 32])], [("y", TensorProto.UINT8, [4, 10])]
    save_model("quantized", [make_node("QLinearMatMul", names, "y")], *ports, weights)


def write_classifier():
    nodes = [
        make_node("Gemm", ["features", "w", "b"], "logits"),
        make_node("Softmax", ["logits"], "probabilities"),
        make_node("ArgMax", ["logits"], "label", axis=1, keepdims=0),
    ]
    outputs = [
        ("logits", FLOAT, [4, 5]),
        ("probabilities", FLOAT, [4, 5]),
        ("label", TensorProto.INT64, [4]),
    ]
    weights = generate_weights(3, w=(12, 5), b=5)
    save_model("classifier", nodes, [("features", FLOAT, [4, 12])], outputs, weights)


if __name__ == "__main__":
    write_convnet("convnet", "constant")
    write_convnet("faulty/convnet", "reflect")
    write_embedding()
    write_quantized()
    write_classifier()
