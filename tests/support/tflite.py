"""Small TFLite models, built in code.

    model = Model()
    graph = model.graph()
    x = graph.input("x", [-1, 4])
    y = graph.op("ADD", [x, np.ones(4, "f4")], "y", AddOptions={"fusedActivationFunction": 1})
    graph.output(y)
    graph.signature("serving_default", {"x": x}, {"y": y})
    model.save(path)

Tensors are their indices. An array among an operator's inputs becomes a weight, and None is an
omitted optional input. Options are named as in the schema, by their table and its fields.
"""

import json
from pathlib import Path

import flatbuffers
import numpy as np
import pytest

from support.models import sample_normal

try:
    from ai_edge_litert import schema_py_generated as schema
except ImportError:
    schema = None

ALIGNMENT = 16


def create_table(kind, **fields):
    table = getattr(schema, f"{kind}T")()
    assert set(fields) <= set(vars(table)), f"{kind} has the fields {list(vars(table))}"
    vars(table).update(fields)
    return table


class Model:
    def __init__(self):
        if schema is None:
            pytest.skip("needs ai_edge_litert")
        self.root = create_table(
            "Model",
            version=3,
            operatorCodes=[],
            subgraphs=[],
            buffers=[create_table("Buffer")],
            metadata=[],
            signatureDefs=[],
        )

    def graph(self, name="main"):
        """Add a subgraph and return it. Control-flow operators refer to it by its `index`."""
        return Graph(self, name)

    def add_buffer(self, content):
        self.root.buffers.append(create_table("Buffer", data=np.frombuffer(content, np.uint8)))
        return len(self.root.buffers) - 1

    def add_metadata(self, name, content):
        self.root.metadata.append(
            create_table("Metadata", name=name, buffer=self.add_buffer(content))
        )

    def save(self, path, offset_buffers=False):
        """Write the model. `offset_buffers` puts weights after the flatbuffer (the 2 GB layout)."""
        path = Path(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(self._serialize_with_offsets() if offset_buffers else self._serialize())
        return path

    def _serialize(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.root.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())

    def _serialize_with_offsets(self):
        inline_buffers = self.root.buffers
        contents = [
            b"" if buffer.data is None else buffer.data.tobytes() for buffer in inline_buffers
        ]
        self.root.buffers = [
            create_table("Buffer", offset=int(bool(c)), size=len(c)) for c in contents
        ]
        start, tail = len(self._serialize()), b""
        for buffer, content in zip(self.root.buffers, contents, strict=True):
            if content:
                tail += bytes(-(start + len(tail)) % ALIGNMENT)
                buffer.offset, tail = start + len(tail), tail + content
        packed, self.root.buffers = self._serialize(), inline_buffers
        return packed + tail


class Graph:
    def __init__(self, model, name):
        self.model, self.index = model, len(model.root.subgraphs)
        self.table = create_table(
            "SubGraph", name=name, tensors=[], inputs=[], outputs=[], operators=[]
        )
        model.root.subgraphs.append(self.table)

    def tensor(self, name, shape, dtype="float32", scale=None, zero_point=0, axis=0, **fields):
        """Add a tensor and return its index.

        In `shape`, -1 is a dynamic dimension. `fields` are the schema's, such as `isVariable`.
        """
        shape = list(shape)
        if -1 in shape:
            fields["shapeSignature"] = shape
        if scale is not None:
            scales = np.atleast_1d(scale).tolist()
            zero_points = np.broadcast_to(zero_point, len(scales)).tolist()
            fields["quantization"] = create_table(
                "QuantizationParameters",
                scale=scales,
                zeroPoint=zero_points,
                quantizedDimension=axis,
            )
        kind = getattr(schema.TensorType, dtype.upper())
        sizes = [abs(dim) for dim in shape]
        self.table.tensors.append(
            create_table("Tensor", name=name, shape=sizes, type=kind, **fields)
        )
        return len(self.table.tensors) - 1

    def input(self, *arguments, **keywords):
        self.table.inputs.append(self.tensor(*arguments, **keywords))
        return self.table.inputs[-1]

    def weight(self, array, name=None, **keywords):
        array, name = np.asarray(array), name or f"weight{len(self.table.tensors)}"
        buffer = self.model.add_buffer(array.tobytes())
        return self.tensor(name, array.shape, array.dtype.name, buffer=buffer, **keywords)

    def op(self, kind, inputs, outputs, version=1, **options):
        """Add an operator and return its outputs.

        `outputs` is a tensor index, a list of indices, or the name of a new tensor with the
        first input's type and shape.
        """
        inputs = [self._resolve_operand(operand) for operand in inputs]
        if isinstance(outputs, str):
            self.table.tensors.append(create_table("Tensor", **vars(self.table.tensors[inputs[0]])))
            self.table.tensors[-1].name, self.table.tensors[-1].buffer = outputs, 0
            outputs = len(self.table.tensors) - 1
        operator = create_table(
            "Operator",
            opcodeIndex=self._register_opcode(kind, version),
            inputs=inputs,
            outputs=outputs if isinstance(outputs, list) else [outputs],
        )
        for name, fields in options.items():
            union = "" if hasattr(schema.BuiltinOptions, name) else "2"
            number = getattr(getattr(schema, f"BuiltinOptions{union}"), name)
            setattr(operator, f"builtinOptions{union}Type", number)
            setattr(operator, f"builtinOptions{union}", create_table(name, **fields))
        self.table.operators.append(operator)
        return outputs

    def output(self, *tensors):
        self.table.outputs += tensors
        return self.model

    def signature(self, key, inputs, outputs):
        inputs, outputs = (
            [
                create_table("TensorMap", name=name, tensorIndex=index)
                for name, index in indices.items()
            ]
            for indices in (inputs, outputs)
        )
        fields = {"signatureKey": key, "subgraphIndex": self.index}
        self.model.root.signatureDefs.append(
            create_table("SignatureDef", inputs=inputs, outputs=outputs, **fields)
        )
        return self.model

    def _resolve_operand(self, operand):
        """Return the tensor index of `operand`: -1 for None, and a new weight for an array."""
        if operand is None:
            return -1
        return operand if isinstance(operand, int) else self.weight(operand)

    def _register_opcode(self, kind, version):
        number, codes = getattr(schema.BuiltinOperator, kind), self.model.root.operatorCodes
        registered = [(code.builtinCode, code.version) for code in codes]
        if (number, version) in registered:
            return registered.index((number, version))
        deprecated_code = min(number, schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES)
        codes.append(
            create_table(
                "OperatorCode",
                builtinCode=number,
                deprecatedBuiltinCode=deprecated_code,
                version=version,
            )
        )
        return len(codes) - 1


def write_add(path):
    """Write a model that computes y = x + 2."""
    graph = Model().graph()
    x = graph.input("x", [1])
    y = graph.op("ADD", [x, np.array([2], "f4")], "y", AddOptions={})
    graph.output(y)
    return graph.signature("serving_default", {"x": x}, {"y": y}).save(path)


def write_dense(path, scale=1.0, offset_buffers=False):
    """Write two dense layers. `scale` multiplies the second layer's weights."""
    graph = Model().graph()

    def add_layer(source, name, weights):
        result = graph.tensor(name, [1, len(weights)])
        return graph.op(
            "FULLY_CONNECTED", [source, weights, None], result, FullyConnectedOptions={}
        )

    x = graph.input("x", [1, 8])
    activated = graph.op("TANH", [add_layer(x, "first", sample_normal(8, 8))], "bent")
    second = add_layer(activated, "second", sample_normal(4, 8, seed=1) * np.float32(scale))
    y = graph.op("LOGISTIC", [second], "y")
    graph.output(y)
    return graph.signature("serving_default", {"x": x}, {"y": y}).save(path, offset_buffers)


def write_tanh(path, dtype="float32"):
    """Write a model that computes y = tanh(x), where `dtype` is "float32" or "int8"."""
    graph, quantized = Model().graph(), dtype == "int8"
    x = graph.input("x", [1, 512], dtype, scale=1 / 32 if quantized else None)
    y = graph.tensor("y", [1, 512], dtype, scale=1 / 128 if quantized else None)
    return graph.output(graph.op("TANH", [x], y)).save(path)


def write_running_sum(path, writes=True):
    """Write a model that outputs its input plus a variable, and stores that sum if `writes`."""
    model = Model()
    graph, start = model.graph(), model.graph("start")

    def add_handle(owner):
        resource = owner.tensor("total", [], "resource")
        return owner.op("VAR_HANDLE", [], resource, VarHandleOptions={"sharedName": "total"})

    start.op("ASSIGN_VARIABLE", [add_handle(start), np.zeros(4, "f4")], [])
    graph.op("CALL_ONCE", [], [], CallOnceOptions={"initSubgraphIndex": start.index})
    x, total = graph.input("x", [4]), add_handle(graph)
    before = graph.op("READ_VARIABLE", [total], graph.tensor("before", [4]))
    y = graph.op("ADD", [x, before], "y", AddOptions={})
    graph.op("ASSIGN_VARIABLE", [total, y if writes else before], [])
    return graph.output(y).save(path)


def write_nnpackage(directory):
    """Write an nnpackage that contains the model of `write_add`."""
    write_add(directory / "add.tflite")
    (directory / "metadata").mkdir()
    version = {"major-version": "1", "minor-version": "0", "patch-version": "0"}
    manifest = version | {"models": ["add.tflite"], "model-types": ["tflite"]}
    (directory / "metadata/MANIFEST").write_text(json.dumps(manifest))
    return directory
