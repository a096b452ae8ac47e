"""`generator: nnfw` equals ONE's generator, and stored input specs keep their bytes."""

import hashlib

import msgspec
import pytest
from support import models

from goldrun.analysis.inputs.generate import generate_inputs
from goldrun.analysis.inputs.infer import infer_input_spec
from goldrun.base.hashes import compute_digest
from goldrun.config.input_settings import InputSettings
from goldrun.graph.formats import read_graph
from goldrun.storage.input_spec import InputSpec, TensorSpec

SEED, ELEMENT_COUNT = 42, 1_000_000
# SHA-256 prefixes of the output of a C++ program with the arithmetic of ONE's RandomGenerator,
# compiled with g++ 12 for x86-64.
COMPILED_HASHES = {
    "bool": "bd71995487eee46e",
    "int8": "048ac439123a6eea",
    "uint8": "03da87dade84c6ae",
    "int16": "2d7d0c7a14517493",
    "uint16": "2d7d0c7a14517493",
    "int32": "c2c9fb15f4937878",
    "uint32": "5d4c6232e9e46d78",
    "int64": "b28c684e2bf713b0",
    "uint64": "cda3538803eb387b",
    "float16": "1ca3aac1a2ab092f",
    "float32": "38c3bad0b9ae8d65",
    "float64": "8a6054ebbba95b6b",
}
# The dtypes for which version 1 differs from those.
VERSION_1_HASHES = {
    "int8": "845895e5ba035151",
    "uint8": "d8017e353a735f98",
    "uint32": "c2c9fb15f4937878",
    "uint64": "b28c684e2bf713b0",
}


def hash_input(input_spec):
    (tensor,) = generate_inputs(input_spec, SEED)
    return hashlib.sha256(tensor.array.tobytes()).hexdigest()[:16]


@pytest.mark.parametrize("dtype", COMPILED_HASHES)
def test_new_input_spec_matches_compiled_generator(dtype, tmp_path):
    onnx_type = {"float32": "float", "float64": "double"}.get(dtype, dtype)
    port = f"{onnx_type}[{ELEMENT_COUNT}]"
    path = models.save(tmp_path / "m.onnx", f"g ({port} x) => ({port} y) {{ y = Identity(x) }}")
    input_spec = infer_input_spec(read_graph(path), InputSettings(generator="nnfw"))
    stored_spec = msgspec.json.decode(msgspec.json.encode(input_spec), type=InputSpec)
    assert hash_input(stored_spec) == COMPILED_HASHES[dtype]


@pytest.mark.parametrize("dtype", VERSION_1_HASHES)
def test_input_spec_without_version_keeps_its_bytes(dtype):
    tensor_fields = {
        "name": "x",
        "dtype": dtype,
        "shape": [ELEMENT_COUNT],
        "kind": "nnfw",
        "why": "",
    }
    input_spec = msgspec.convert({"inputs": [tensor_fields]}, InputSpec)
    assert hash_input(input_spec) == VERSION_1_HASHES[dtype]


def test_input_spec_without_version_keeps_its_manifest_key():
    input_spec = InputSpec([TensorSpec("x", "int8", [4], "nnfw", "")])
    assert compute_digest(input_spec) == "13f5dbe18768d7250893a412"
