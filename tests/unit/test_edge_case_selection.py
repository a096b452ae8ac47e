"""The edge cases that are selected for a graph, and the inputs generated for them."""

import hashlib

import msgspec
import numpy as np
import pytest
from support import models, tflite

from goldrun.analysis.edge_cases.generate import generate_edge_case_inputs
from goldrun.analysis.edge_cases.selection import select_edge_cases
from goldrun.analysis.edge_cases.validity import (
    describe_undefined_shapes,
    describe_undefined_values,
)
from goldrun.analysis.inputs.generate import generate_inputs
from goldrun.analysis.inputs.infer import analyze_inputs
from goldrun.config.input_settings import DimSetting, InputSetting, InputSettings
from goldrun.graph.formats import read_graph
from goldrun.storage.edge_case_spec import EdgeCase, SamplingKind, SamplingSpec
from goldrun.storage.input_spec import InputSpec, TensorSpec

BATCH_INPUT = "float[batch, 12] x"


@pytest.fixture
def analyze_model(tmp_path):
    def analyze(inputs, body, settings=None, **weights):
        text = f"g ({inputs}) => (float[?, ?] y) {{ {body} }}"
        graph = read_graph(models.save(tmp_path / "m.onnx", text, **weights))
        return analyze_inputs(graph, settings or InputSettings())

    return analyze


def generate_edge_cases(analysis, seeds=(0,)):
    """Return the input arrays of each selected edge case, by its label and the input's name."""
    return {
        candidate.name.removeprefix("edge-"): {
            value.name: value.array
            for value in generate_edge_case_inputs(analysis.input_spec, candidate.variants[0])
        }
        for candidate in select_edge_cases(analysis, seeds)
    }


def generate_seed_arrays(analysis, name):
    """Return the arrays of the input `name` for the first eight seeds."""
    cases = (generate_inputs(analysis.input_spec, seed) for seed in range(8))
    return [value.array for case in cases for value in case if value.name == name]


def test_stored_edge_case_generates_the_pinned_bytes():
    input_spec = InputSpec([TensorSpec("x", "float32", [3, 40], "normal", "")])
    digest = hashlib.sha256()
    for kind in SamplingKind.__args__:
        points = [-3, 4] if "magnitudes" in kind or kind == "from-end" else ["-inf", 0.5]
        edge_case = EdgeCase("", draws=[SamplingSpec(["x"], kind, points, 2.0, 1.0)], seed=840)
        stored = msgspec.json.decode(msgspec.json.encode(edge_case), type=EdgeCase)
        digest.update(generate_edge_case_inputs(input_spec, stored)[0].array.tobytes())
    assert digest.hexdigest()[:16] == "c3918a1df860395e"


def test_edge_cases_include_empty_single_odd_and_long_dimensions(analyze_model):
    edge_cases = generate_edge_cases(
        analyze_model("float[batch, length] x", "y = ReduceMax(x, axes)", axes=np.array([1]))
    )
    shapes = {name: case["x"].shape for name, case in edge_cases.items()}
    assert shapes["batch-1"][0] == shapes["sequence-1"][1] == 1
    assert shapes["length-0"][1] == 0 and shapes["sizes-odd"][1] == 13 and shapes["long"][1] > 4096


def test_decoder_gets_empty_past_and_single_token_cases(analyze_model):
    inputs = "float[batch, sequence] x, float[batch, past_length] past, int64[batch, total] mask"
    edge_cases = generate_edge_cases(analyze_model(inputs, "y = Concat<axis=1>(past, x)"))
    assert [array.shape for array in edge_cases["past-0"].values()] == [(1, 48), (1, 0), (1, 48)]
    assert [array.shape for array in edge_cases["single-token"].values()] == [
        (1, 1),
        (1, 7),
        (1, 8),
    ]


def test_edge_cases_respect_input_settings(analyze_model):
    dims = {"batch": DimSetting((3,)), "length": DimSetting(range=(2, 20))}
    settings = InputSettings(dims, {"x": InputSetting(range=(1, 2)), "z": InputSetting(fill=5)})
    edge_cases = generate_edge_cases(
        analyze_model("float[batch, length] x, float[1] z", "y = Max(x, z)", settings)
    )
    assert {"sizes-odd", "range-ends"} <= set(edge_cases)
    for case in edge_cases.values():
        assert case["x"].shape[0] == 3 and 2 <= case["x"].shape[1] <= 20
        assert 1 <= case["x"].min() <= case["x"].max() <= 2 and case["z"] == 5


def test_nan_case_is_selected_only_if_the_graph_tests_for_nan(analyze_model):
    assert "nan" not in generate_edge_cases(analyze_model(BATCH_INPUT, "y = Relu(x)"))
    edge_cases = generate_edge_cases(
        analyze_model(
            BATCH_INPUT, "r = Relu(x) gap = IsNaN(r) y = Where(gap, z, r)", z=np.float32(0)
        )
    )
    assert 0 < np.isnan(edge_cases["nan"]["x"]).mean() < 1


def test_quantizer_gets_exact_half_steps(analyze_model):
    edge_cases = generate_edge_cases(
        analyze_model(BATCH_INPUT, "y = QuantizeLinear(x, scale)", scale=np.float32(0.1))
    )
    assert set(edge_cases["halves"]["x"].astype("f8").ravel() / float(np.float32(0.1)) % 1) == {0.5}


def test_comparison_gets_its_exact_threshold(analyze_model):
    edge_cases = generate_edge_cases(
        analyze_model(BATCH_INPUT, "y = Greater(x, bar)", bar=np.float32(0.3))
    )
    assert np.float32(0.3) in edge_cases["thresholds"]["x"]


@pytest.mark.parametrize("operator", ["Add", "Sub", "Mul", "Max"])
@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_integer_inputs_are_large_and_do_not_overflow(analyze_model, operator, dtype):
    edge_cases = generate_edge_cases(
        analyze_model(f"{dtype}[64] a, {dtype}[64] b", f"y = {operator}(a, b)")
    )
    apply = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Max": np.maximum}[operator]
    results = [
        apply(case["a"].astype(object), case["b"].astype(object)) for case in edge_cases.values()
    ]
    max_magnitude = max(abs(result).max() for result in results)
    assert max_magnitude <= np.iinfo(dtype).max + (operator == "Max")
    assert max_magnitude > 2**24 or (operator, dtype) == ("Mul", "int32")


@pytest.mark.parametrize(("to", "dtype"), [(2, "u1"), (3, "i1"), (6, "i4")])
def test_float_inputs_stay_in_the_range_of_the_cast_type(analyze_model, to, dtype):
    limits = np.iinfo(dtype)
    for case in generate_edge_cases(analyze_model(BATCH_INPUT, f"y = Cast<to={to}>(x)")).values():
        assert limits.min <= case["x"].min() <= case["x"].max() <= limits.max


def test_divisors_are_nonzero_and_include_negative_values(analyze_model):
    edge_cases = generate_edge_cases(analyze_model("int32[16] a, int32[16] b", "y = Mod(a, b)"))
    assert all(case["b"].all() for case in edge_cases.values())
    assert edge_cases["domain-ends"]["b"].min() < 0


def test_scatter_indices_are_distinct_and_include_negative_values(analyze_model):
    analysis = analyze_model(
        "float[4, 8] x, int64[4, n] at, float[4, n] new", "y = ScatterElements<axis=1>(x, at, new)"
    )
    indices = generate_edge_cases(analysis)["indices-negative"]["at"]
    assert -8 <= indices.min() < 0 <= indices.max() < 8
    assert all(len(set(row)) == len(row) for row in indices % 8)
    oversized_inputs = generate_edge_case_inputs(analysis.input_spec, EdgeCase("", {"n": 9}))
    assert "repeated" in describe_undefined_values(analysis, oversized_inputs)


@pytest.mark.parametrize(
    ("body", "height", "expected_message"),
    [
        ("y = MaxPool<kernel_shape=[3, 3]>(x)", 2, "window"),
        ('y = Pad<mode="reflect">(x, pads)', 2, "pads from more"),
        ("y = ReduceMean(x)", 0, "empty"),
    ],
)
def test_shape_with_undefined_behavior_is_reported(analyze_model, body, height, expected_message):
    graph = analyze_model("float[1, 1, h, w] x", body, pads=np.array([0, 0, 2, 2] * 2)).graph
    assert expected_message in describe_undefined_shapes(graph, {"x": (1, 1, height, 5)})
    assert not describe_undefined_shapes(graph, {"x": (1, 1, 3, 5)})


def test_quantized_tflite_input_gets_its_extreme_values(tmp_path):
    graph = read_graph(tflite.write_tanh(tmp_path / "m.tflite", "int8"))
    edge_cases = generate_edge_cases(analyze_inputs(graph, InputSettings()))
    assert (
        set(edge_cases["extremes"]["x"].flat) == {-128, 127} and not edge_cases["zeros"]["x"].any()
    )


def test_each_branch_is_covered_by_a_seed_or_an_edge_case(analyze_model):
    body = "wide = Equal(rate, high) minus = Neg(x) y = Where(wide, x, minus)"
    analysis = analyze_model(f"{BATCH_INPUT}, int64 rate", body, high=np.int64(16000))
    assert set(map(int, generate_seed_arrays(analysis, "rate"))) == {16000, 8000}
    assert generate_edge_cases(analysis, seeds=(0,))["rate-8000"]["rate"] == 8000
    assert "rate-8000" not in generate_edge_cases(analysis, seeds=(0, 1))


def test_input_divided_by_255_gets_pixel_values(analyze_model):
    analysis = analyze_model(BATCH_INPUT, "unit = Div(x, top) y = Tanh(unit)", top=np.float32(255))
    values = np.concatenate(generate_seed_arrays(analysis, "x"))
    assert 0 <= values.min() < 10 and 245 < values.max() <= 255


def test_roi_align_gets_valid_boxes_and_batch_indices(analyze_model):
    analysis = analyze_model(
        "float[2, 1, 16, 16] x, float[n, 4] at, int64[n] of", "y = RoiAlign(x, at, of)"
    )
    boxes = np.concatenate(generate_seed_arrays(analysis, "at"))
    assert (boxes[:, :2] <= boxes[:, 2:]).all() and 0 <= boxes.min() < 12 < boxes.max() <= 16
    assert set(np.concatenate(generate_seed_arrays(analysis, "of"))) == {0, 1}


def test_rotary_embedding_gets_cosines_between_minus_one_and_one(analyze_model):
    inputs = "float[1, 2, 3, 8] x, float[50, 4] cos, float[50, 4] sin, int64[1, 3] at"
    cosines = np.array(
        generate_seed_arrays(analyze_model(inputs, "y = RotaryEmbedding(x, cos, sin, at)"), "cos")
    )
    assert -1 <= cosines.min() < -0.9 and 0.9 < cosines.max() <= 1


def test_input_of_unknown_rank_gets_its_shape_from_the_convolution(analyze_model):
    analysis = analyze_model("float[] x", "y = Conv(x, w)", w=models.sample_normal(4, 3, 3, 3))
    assert {(array.ndim, array.shape[1]) for array in generate_seed_arrays(analysis, "x")} == {
        (4, 3)
    }


def test_position_bucket_table_does_not_limit_sequence_length(analyze_model):
    body = """length = Shape<start=1>(x) end = Squeeze(length) steps = Range(one, end, one)
        real = Cast<to=1>(steps) scaled = Log(real) bucket = Cast<to=7>(scaled)
        y = Gather(table, bucket)"""
    analysis = analyze_model(
        "float[1, sequence] x", body, one=np.int64(1), table=models.sample_normal(32, 8)
    )
    assert max(array.shape[1] for array in generate_seed_arrays(analysis, "x")) > 32
