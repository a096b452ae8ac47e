"""Input inference and generation, input settings, and case files."""

import h5py
import numpy as np
import onnxruntime
import pytest
from onnx import numpy_helper
from support import models, tflite
from support.workspace import find_shared_input

from goldrun.analysis.inputs.case_files import read_case
from goldrun.analysis.inputs.generate import generate_inputs
from goldrun.analysis.inputs.infer import infer_input_spec
from goldrun.analysis.inputs.nnfw import NnfwStream
from goldrun.api import GoldrunError, dump
from goldrun.config.input_settings import DimSetting, InputSetting, InputSettings
from goldrun.graph.formats import read_graph


@pytest.fixture
def generate_cases(tmp_path):
    """Return a function that generates eight cases for a model, given as ONNX text or a path."""

    def generate(model, settings=None, **weights):
        path = (
            models.save(tmp_path / "m.onnx", model, **weights) if isinstance(model, str) else model
        )
        input_spec = infer_input_spec(read_graph(path), settings or InputSettings())
        return [
            {value.name: value.array for value in generate_inputs(input_spec, seed)}
            for seed in range(8)
        ]

    return generate


def concatenate_input(cases, name):
    return np.concatenate([case[name].reshape(-1) for case in cases])


ENCODER = """g (int32[batch, sequence] a, int64[batch, sequence] b) => (float[?, ?, 4] y) {
    wide = Cast<to = 7>(a)
    rows = Gather(table, wide)
    real = Cast<to = 1>(b)
    hidden = Sub(one, real)
    bias = Mul(hidden, huge)
    column = Unsqueeze(bias, last)
    scores = Add(rows, column)
    y = Softmax<axis = 1>(scores)
}"""
ENCODER_WEIGHTS = {
    "table": models.sample_normal(5000, 4),
    "one": np.float32(1),
    "huge": np.float32(-1e4),
    "last": np.array([2]),
}


def test_indices_masks_and_dimensions_are_inferred_from_the_graph(generate_cases):
    cases = generate_cases(ENCODER, **ENCODER_WEIGHTS)
    assert (concatenate_input(cases, "a").min(), concatenate_input(cases, "a").max()) == (0, 4999)
    assert set(concatenate_input(cases, "b")) == {0, 1}
    for case in cases:
        assert case["a"].shape == case["b"].shape and min(case["a"].shape) > 1
        assert case["b"][:, 0].all() and (np.diff(case["b"]) <= 0).all()
    assert len({case["a"].shape for case in cases}) > 1


@pytest.mark.parametrize("operator", ["Log(x)", "Sqrt(x)", "Div(one, x)"])
def test_inputs_stay_in_the_domain_of_the_operator(generate_cases, operator):
    cases = generate_cases(
        f"g (float[64] x) => (float[64] y) {{ y = {operator} }}", one=np.float32(1)
    )
    values = concatenate_input(cases, "x")
    assert (abs(values) if "Div" in operator else values).min() > 0


def test_shape_axis_and_count_inputs_are_valid(generate_cases, tmp_path):
    cases = generate_cases(
        """g (float[4, 6] x, int64[2] shape, int64[1] k, int64[1] axes)
        => (float[?, ?] a, float[?, ?] b, float[?, ?] c) {
            a = Reshape(x, shape)
            b, indices = TopK(x, k)
            c = ReduceSum(x, axes)
        }"""
    )
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    assert all(output.size for case in cases for output in session.run(None, case))


FLOAT_MODEL = "g (float[50] x) => (float[50] y) { y = Neg(x) }"
FLOAT_AND_INTEGER_MODEL = (
    "g (int32[50] w, float[50] x) => (float[50] y, int32[50] z) { y = Neg(x) z = Neg(w) }"
)


def test_unconstrained_inputs_are_signed_and_varied(generate_cases):
    floats = concatenate_input(generate_cases(FLOAT_MODEL), "x")
    assert floats.min() < 0 < floats.max()
    assert len(set(floats)) == 400
    integers = concatenate_input(generate_cases(FLOAT_AND_INTEGER_MODEL), "w")
    assert len(set(integers)) > 300


def test_random_stream_of_an_input_is_independent_of_other_inputs(generate_cases):
    expected = concatenate_input(generate_cases(FLOAT_MODEL), "x")
    actual = concatenate_input(generate_cases(FLOAT_AND_INTEGER_MODEL), "x")
    assert np.array_equal(actual, expected)


def test_quantized_inputs_cover_their_range(generate_cases, tmp_path):
    cases = generate_cases(tflite.write_tanh(tmp_path / "m.tflite", "int8"))
    assert set(concatenate_input(cases, next(iter(cases[0])))) == set(range(-128, 128))


def test_initializers_listed_as_inputs_are_not_generated(generate_cases):
    assert list(
        generate_cases(find_shared_input("cases", "initializer_as_input", "model.onnx"))[0]
    ) == ["x"]


DYNAMIC_SIZE_MODEL = "g (float[n] x) => (float[n] y) { y = Neg(x) }"


def test_dimension_setting_accepts_a_number_a_list_or_a_range(generate_cases):
    def generate_sizes(dim):
        return [
            case["x"].size for case in generate_cases(DYNAMIC_SIZE_MODEL, InputSettings({"n": dim}))
        ]

    assert set(generate_sizes(DimSetting((1,)))) == {1}
    assert generate_sizes(DimSetting((3, 9)))[:4] == [3, 9, 3, 9]
    sizes = generate_sizes(DimSetting(range=(10, 99)))
    assert (min(sizes), max(sizes)) == (10, 99) and len(set(sizes)) > 2


@pytest.fixture
def generate_input(generate_cases):
    """Return a function that generates one float32 input from the fields of `InputSetting`."""

    def generate(**fields):
        settings = InputSettings(inputs={"x": InputSetting(**fields)})
        return generate_cases(DYNAMIC_SIZE_MODEL, settings)[0]["x"]

    return generate


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"shape": (3,), "pattern": "increasing"}, [1, 2, 3]),
        ({"shape": (2,), "fill": 7}, [7, 7]),
        ({"value": [1, -2]}, [1, -2]),
    ],
)
def test_deterministic_setting_generates_exact_values(generate_input, fields, expected):
    assert generate_input(**fields).tolist() == expected


def test_range_setting_bounds_the_values(generate_input):
    values = generate_input(shape=(999,), range=(5, 6))
    assert 5 <= values.min() < 5.1 and 5.9 < values.max() <= 6


def test_normal_distribution_has_unit_standard_deviation(generate_input):
    assert generate_input(shape=(999,), distribution="normal").std() == pytest.approx(1, abs=0.1)


def test_edges_pattern_includes_the_limits_of_the_dtype(generate_input):
    limits = np.finfo("f4")
    values = generate_input(shape=(20,), pattern="edges")
    assert {0, limits.max, limits.min, limits.smallest_subnormal} <= set(values)


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        (InputSettings(inputs={"aa": InputSetting(fill=1)}), "no input 'aa'. Did you mean 'a'"),
        (InputSettings({"bach": DimSetting((2,))}), "Did you mean 'batch'"),
        (InputSettings(inputs={"a": InputSetting(range=(0, 2**40))}), "int32 holds integers"),
        (InputSettings(inputs={"a": InputSetting(shape=(2,))}), "is incompatible with"),
        (InputSettings({"batch": DimSetting((10**10,))}), "the limit is 8"),
    ],
)
def test_invalid_setting_is_rejected(generate_cases, settings, expected_message):
    with pytest.raises(GoldrunError, match=expected_message):
        generate_cases(ENCODER, settings, **ENCODER_WEIGHTS)


def test_nnfw_stream_matches_the_one_tools():
    floats = [1.78266037, 0.461369038, -4.97308874, 0.730218887, 1.78068221, -1.73374617]
    for seed in (0, 1):
        assert NnfwStream(seed).sample("float32", 6).tolist() == np.array(floats, "f4").tolist()
    assert NnfwStream(1).sample("int32", 8).tolist() == [0, 8, 60, 89, 96, 18, 51, 39]
    assert NnfwStream(1).sample("bool", 8).tolist() == [0, 0, 1, 1, 1, 0, 1, 0]
    assert NnfwStream(1).sample("uint8", 6).tolist() == [172, 139, 0, 146, 172, 83]


def test_case_file_is_read_in_every_format(tmp_path):
    ports = read_graph(models.write_dense(tmp_path / "m.onnx")).inputs
    x = models.sample_normal(3, 8)
    np.savez(tmp_path / "c.npz", x=x)
    np.save(tmp_path / "c.npy", x.astype("f8"))
    dump(tmp_path / "c.h5", x)
    (tmp_path / "c.pb").write_bytes(numpy_helper.from_array(x).SerializeToString())
    (tmp_path / "c.bin").write_bytes(x.tobytes())
    with h5py.File(tmp_path / "set.h5", "w") as file:
        file["value/0/0"], file["value/1/0"] = x * 2, np.frombuffer(x.tobytes(), "u1")
    for name in ("c.npz", "c.npy", "c.h5", "c.pb", "c.bin", "set.h5"):
        (value,) = read_case({"": str(tmp_path / name)}, ports, record=int(name == "set.h5"))
        assert (value.name, value.dtype, value.array.tolist()) == ("x", "float32", x.tolist())


@pytest.mark.parametrize(
    ("file_name", "expected_message"),
    [
        ("text.csv", "not a tensor file"),
        ("shape.npy", r"\(3,7\), but the model takes \(batch,8\)"),
        ("pickle.npy", "never"),
    ],
)
def test_invalid_case_file_is_rejected(tmp_path, file_name, expected_message):
    ports = read_graph(models.write_dense(tmp_path / "m.onnx")).inputs
    np.save(tmp_path / "shape.npy", models.sample_normal(3, 7))
    np.save(tmp_path / "pickle.npy", np.array([{}], object))
    (tmp_path / "text.csv").write_text("0.5," * 8)
    with pytest.raises(GoldrunError, match=expected_message):
        read_case({"": str(tmp_path / file_name)}, ports)
