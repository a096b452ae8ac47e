"""Hashes of every random stream that a stored input spec, edge case or noise sample depends on.

NumPy does not guarantee the streams of `Generator` across versions. If an upgrade fails a test
here, stored goldens can no longer be regenerated: restore the stream, and do not update the hash.
"""

import hashlib
from typing import get_args

import numpy as np
import pytest

from goldrun.analysis.edge_cases.candidate import EdgeCaseCandidate
from goldrun.analysis.edge_cases.generate import generate_edge_case_inputs
from goldrun.analysis.inputs.generate import generate_inputs
from goldrun.analysis.noise import tables
from goldrun.pipeline.record.edge_case_quality import _perturb_last_bit
from goldrun.storage.edge_case_spec import EdgeCase, SamplingKind, SamplingSpec
from goldrun.storage.input_spec import DimensionSpec, GeneratorKind, InputSpec, TensorSpec
from goldrun.tensors.values import Tensor

# Large enough to reach the rare rejection and tail branches of the ziggurat normal sampler.
SHAPE = [40, 1000]
SEEDS = (0, 1, 2, 3)

# (kind, dtype, further fields of TensorSpec, expected hash). Each row takes another sampling path.
INPUT_STREAMS = [
    ("normal", "float32", {}, "3c4013f7e4c8"),
    ("normal", "float64", {}, "2accd921776a"),
    ("normal", "complex64", {}, "baf0d80f5004"),
    ("normal", "int16", {"low": -300, "high": 300}, "ddbdbff00e4d"),
    ("uniform", "float32", {"low": -1, "high": 3}, "69558f2106d9"),
    ("integers", "int8", {"low": -128, "high": 127}, "4598d9f2da80"),
    ("integers", "int64", {"low": 0, "high": 30521}, "70127b054716"),
    ("integers", "int64", {"low": -(2**50), "high": 2**50}, "fbbc8a083777"),
    ("integers", "uint64", {"low": 0, "high": 2**64 - 1}, "824d1e159944"),
    ("mask", "int64", {"low": 0, "high": 1}, "57c041a87e31"),
    ("lengths", "int64", {"low": 1, "high": 500}, "09aa641c439b"),
    ("distinct", "int64", {"low": 0, "high": 1999, "value": 1}, "f6764826c8e5"),
    ("boxes", "float32", {"low": 0, "high": 1}, "4b3d0d2a8156"),
    ("edges", "float32", {}, "a55478614610"),
    ("text", "string", {}, "e90e98a36fe8"),
    ("nnfw", "float32", {}, "4fcd6f1c200d"),
    ("fill", "float32", {"value": 2}, "9066e2ab4378"),
    ("value", "int32", {"value": [1, 2]}, "6dabb124aa16"),
    ("choice", "int32", {"value": [4, 5, 6]}, "e89fabdd154f"),
    ("increasing", "int32", {}, "f98625d12e6c"),
]
# (kind, dtype, points, expected hash)
EDGE_CASE_STREAMS = [
    ("normal", "float32", [], "1444a6685a61"),
    ("one-sided", "float32", [], "6ab6882c1e26"),
    ("smooth", "float32", [], "fc3b8f10718c"),
    ("magnitudes", "float32", [-20, 20], "a1727906973d"),
    ("magnitudes", "int64", [0, 40], "0136abbe10d3"),
    ("positive-magnitudes", "float32", [-20, 20], "93704c7d9844"),
    ("points", "float32", [0, 1, "inf"], "7b99815e7bb4"),
    ("in-order", "float32", [1, 2, 3], "8dc460b7d57a"),
    ("sprinkled", "float32", [0, "-inf"], "a04cea7e4c08"),
    ("lanes", "float32", [0], "89e6b80ed380"),
    ("last-row", "float32", [0], "e82d3dcc35b7"),
    ("from-end", "int64", [100], "5aee312952e7"),
    ("scaled", "float32", [], "3ad28d303968"),
    ("mirrored", "float32", [], "b5392d20523b"),
]
# (kind, expected hash). The name of a kind is part of its seed.
NOISE_STREAMS = [
    ("operand", "6a8173017683"),
    ("sum", "b56c3782d498"),
    ("terms", "4fe672ccf68a"),
    ("function", "a82176175003"),
    ("stored", "18fd6c755248"),
    ("hybrid", "e7810849d3a7"),
    ("absolute", "715ed9378bf2"),
    ("gate", "f569c720e436"),
    ("fading", "ea81abe0e1e6"),
    ("underflow", "7fb68b34ae2f"),
    ("step", "553201fe474b"),
]


def assert_hash(tensors, expected_hash):
    content = b"".join(
        "\0".join(tensor.array.flat).encode()
        if tensor.dtype == "string"
        else tensor.array.tobytes()
        for tensor in tensors
    )
    actual_hash = hashlib.sha256(content).hexdigest()[:12]
    assert actual_hash == expected_hash, f"the stream differs with NumPy {np.__version__}"


def test_every_kind_has_a_hash():
    assert {row[0] for row in INPUT_STREAMS} == set(get_args(GeneratorKind))
    assert {row[0] for row in EDGE_CASE_STREAMS} == set(get_args(SamplingKind))
    assert {row[0] for row in NOISE_STREAMS} == set(get_args(tables.NoiseKind))


@pytest.mark.parametrize(("kind", "dtype", "fields", "expected_hash"), INPUT_STREAMS)
def test_input_stream_is_unchanged(kind, dtype, fields, expected_hash):
    input_spec = InputSpec([TensorSpec("x", dtype, SHAPE, kind, "", **fields)])
    assert_hash([generate_inputs(input_spec, seed)[0] for seed in SEEDS], expected_hash)


@pytest.mark.parametrize(("kind", "dtype", "points", "expected_hash"), EDGE_CASE_STREAMS)
def test_edge_case_stream_is_unchanged(kind, dtype, points, expected_hash):
    input_spec = InputSpec([TensorSpec("x", dtype, SHAPE, "uniform", "", low=0, high=99)])
    edge_case = EdgeCase("", draws=[SamplingSpec(["x"], kind, points, scale=2.0)], seed=840)
    assert_hash(generate_edge_case_inputs(input_spec, edge_case), expected_hash)


@pytest.mark.parametrize(("kind", "expected_hash"), NOISE_STREAMS)
def test_noise_stream_is_unchanged(kind, expected_hash):
    samples = [
        tables.NoiseTable(kind, dtype).generate_sample(sample_index, "")
        for dtype in ("float32", "float64")
        for sample_index in range(16)
    ]
    assert_hash(samples, expected_hash)


def test_perturbation_stream_for_edge_case_selection_is_unchanged():
    assert_hash([_perturb_last_bit(Tensor(np.ones(SHAPE, "float32"), "x"))], "e85998e59a27")


def test_edge_case_seed_is_unchanged():
    assert EdgeCaseCandidate("zeros", []).seed == 7659120


def test_dimension_size_stream_is_unchanged():
    input_spec = InputSpec([], {"sequence": DimensionSpec("", range=(1, 1000))})
    sizes = [input_spec.resolve_sizes(seed)["sequence"] for seed in range(6)]
    assert sizes == [1000, 1, 885, 847, 801, 338]
