"""The errors that a model's simulated rounding noise explains, and those that must fail."""

import numpy as np
import onnx
import pytest
from support import tflite
from support.models import sample_normal, save, write_dense
from support.noise import GoldenCase, create_runnable

from goldrun.analysis.noise.precision import detect_variant_precision
from goldrun.analysis.noise.simulator import NoiseSimulator
from goldrun.api import Quantization, Tensor, compare
from goldrun.runtimes.calls import CallPlan
from goldrun.runtimes.catalog import RuntimeConfig

LAYER_NORM_MODEL = "m (float[n, 64] x) => (float[n, 64] y) { y = LayerNormalization(x, gain) }"


def compute_layer_norm(x):
    x = x.astype("f8")
    return ((x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)).astype("f4")


@pytest.fixture(scope="module")
def cancellation_case(tmp_path_factory):
    """Yield a case and its input, whose mean of 3000 amplifies rounding errors by cancellation."""
    path = save(
        tmp_path_factory.mktemp("noise") / "m.onnx", LAYER_NORM_MODEL, gain=np.ones(64, "f4")
    )
    x = sample_normal(16, 64) + np.float32(3000)
    with GoldenCase(path, x=x) as case:
        yield case, x


def test_cancellation_error_passes_as_rounding_noise(cancellation_case):
    case, x = cancellation_case
    correct = {"y": compute_layer_norm(x)}
    assert not compare(case.golden, correct)
    (verdict,) = case.compare(correct)
    assert verdict.status == "pass" and not verdict.inconclusive and 0 < verdict.noise_used < 1
    assert "within this model's rounding" in verdict.message


def test_case_with_moderate_cancellation_is_conclusive(cancellation_case):
    case, _ = cancellation_case
    assert case.find_inconclusive_reason() == ""


def test_scaled_output_fails_despite_cancellation(cancellation_case):
    case, x = cancellation_case
    assert not case.accepts({"y": compute_layer_norm(x) * np.float32(1.02)})


def test_one_pass_variance_fails_despite_cancellation(cancellation_case):
    case, x = cancellation_case
    variance = (x * x).mean(1) - x.mean(1) ** 2 + 9  # the constant keeps it positive
    candidate = (x - x.mean(1, keepdims=True)) / np.sqrt(variance)[:, None]
    assert not case.accepts({"y": candidate})


@pytest.mark.parametrize("error", [0.1, np.nan, np.inf])
def test_single_element_error_fails_despite_cancellation(cancellation_case, error):
    case, x = cancellation_case
    candidate = compute_layer_norm(x)
    candidate[3, 5] += error
    assert not case.accepts({"y": candidate})


def test_missing_row_fails_despite_cancellation(cancellation_case):
    case, x = cancellation_case
    assert not case.accepts({"y": compute_layer_norm(x)[:-1]})


def test_explicit_tolerance_is_not_widened_by_noise(cancellation_case):
    case, x = cancellation_case
    (verdict,) = case.compare({"y": compute_layer_norm(x)}, {"rel_l2": 1e-6})
    assert verdict.status == "fail" and verdict.noise is None


def test_noise_is_not_considered_if_the_model_changed(cancellation_case, monkeypatch):
    case, x = cancellation_case
    monkeypatch.setattr(case, "recorded_model_sha256", "another")
    (verdict,) = case.compare({"y": compute_layer_norm(x)})
    assert verdict.status == "fail" and "not the recorded one" in verdict.message


def test_noise_is_not_considered_if_the_golden_is_not_reproduced(cancellation_case, monkeypatch):
    case, x = cancellation_case
    monkeypatch.setattr(case, "golden", [Tensor(case.golden[0].array * 2, "y")])
    (verdict,) = case.compare({"y": compute_layer_norm(x) * 2})
    assert verdict.status == "fail" and "does not reproduce this golden" in verdict.message


def test_output_still_fails_if_the_simulation_cannot_run(tmp_path):
    with GoldenCase(write_dense(tmp_path / "m.onnx"), x=sample_normal(4, 8)) as case:
        case.reference = RuntimeConfig("onnxruntime", python=str(tmp_path / "missing"))
        (verdict,) = case.compare({"y": case.copy_golden_arrays()["y"] + np.float32(1e-3)})
    assert verdict.status == "fail" and "cannot be simulated" in verdict.message


def test_case_dominated_by_noise_is_inconclusive(tmp_path):
    path = save(tmp_path / "m.onnx", LAYER_NORM_MODEL, gain=np.ones(64, "f4"))
    x = sample_normal(16, 64) + np.float32(2e5)
    with GoldenCase(path, x=x) as case:
        (verdict,) = case.compare({"y": compute_layer_norm(x)})
        assert verdict.inconclusive and "inconclusive: this model's rounding" in verdict.message
        assert "could mask an error" in case.find_inconclusive_reason()


def test_old_opsets_branches_and_empty_tensors_are_simulated(tmp_path):
    text = """<ir_version: 6, opset_import: ["": 9]>
        m (float[n, 64] x, float[2, k, 3] empty, bool go) => (float[n, 64] y, float[2, k, 3] e) {
            e = Sigmoid(empty)
            y = If(go) <then_branch = a () => (float[n, 64] t) {
                mean = ReduceMean<axes = [1]>(x)  t = Sub(x, mean) },
                else_branch = b () => (float[n, 64] f) { f = Identity(x) }>
        }"""
    x, empty = sample_normal(8, 64) + np.float32(3000), np.zeros((2, 0, 3), "f4")
    with GoldenCase(save(tmp_path / "m.onnx", text), x=x, empty=empty, go=np.bool_(True)) as case:
        correct = {"y": (x - x.mean(1, "f8", keepdims=True)).astype("f4"), "e": empty}
        assert not compare(case.golden, correct) and case.accepts(correct)


def test_absolute_error_near_zero_passes_only_after_a_sigmoid(tmp_path):
    text = "m (float[n] x) => (float[n] y) {{ y = {}(x) }}"
    with GoldenCase(
        save(tmp_path / "a.onnx", text.format("Sigmoid")), x=sample_normal(99) - 12
    ) as case:
        assert case.accepts({"y": case.copy_golden_arrays()["y"] + np.float32(6e-8)})
        assert not case.accepts({"y": np.zeros(99, "f4")})
    with GoldenCase(
        save(tmp_path / "b.onnx", text.format("Abs")), x=sample_normal(99) / 1e5
    ) as case:
        assert not case.accepts({"y": case.copy_golden_arrays()["y"] + np.float32(6e-8)})


@pytest.fixture(params=["Erf", "Tanh", "TANH"])
def activation_path(request, tmp_path):
    """Return the path of a model of one activation. An upper-case name is a TFLite operator."""
    operator = request.param
    if operator.isupper():
        return tflite.write_tanh(tmp_path / "m.tflite")
    text = f"m (float[1, n] x) => (float[1, n] y) {{ y = {operator}(x) }}"
    return save(tmp_path / "m.onnx", text)


def test_zero_activation_of_a_tiny_input_fails(activation_path):
    with GoldenCase(activation_path, x=sample_normal(1, 512) / 2**26) as case:
        (verdict,) = case.compare({"y": np.zeros((1, 512), "f4")})
        assert verdict.status == "fail" and "does not explain" in verdict.message


def test_absolute_error_in_the_activation_of_a_small_input_passes(activation_path):
    with GoldenCase(activation_path, x=sample_normal(1, 512) / 2**12) as case:
        assert case.accepts({"y": case.copy_golden_arrays()["y"] + np.float32(6e-8)})


def test_exact_operators_allow_no_noise(tmp_path):
    text = """m (float[8] x, int32[2] a, int32[2] b) =>
        (int8[8] q, float[8] r, int32[2] d, int64 i) {
        q = QuantizeLinear(x, scale, zero)
        scaled = Mul(x, twenty)  r = Round(scaled)
        d = Div(a, b)
        i = ArgMax<keepdims = 0>(x)
    }"""
    weights = {"scale": np.float32(0.25), "zero": np.int8(0), "twenty": np.float32(20)}
    inputs = {"a": np.int32([2**30 + 1, 7]), "b": np.int32([1, 2])}
    x = np.float32([0.125, 0.375, 0.625, 0.875, 0.875, 0, 0, 0])
    with GoldenCase(save(tmp_path / "m.onnx", text, **weights), x=x, **inputs) as case:
        for name in "qrdi":
            candidate = case.copy_golden_arrays()
            candidate[name].flat[0] += 1
            assert [
                verdict.output for verdict in case.compare(candidate) if verdict.status == "fail"
            ] == [name]


def test_quantized_value_may_differ_only_near_a_rounding_boundary(tmp_path):
    text = """m (float[1, 1, 8, 8] x) => (int8[1, 1, 16, 16] q, float[1, 1, 16, 16] real) {
        real = Resize<mode = "linear">(x, "", twice)
        q = QuantizeLinear(real, scale, zero)
    }"""
    weights = {"twice": np.float32([1, 1, 2, 2]), "scale": np.float32(1), "zero": np.int8(0)}
    x = np.round(sample_normal(1, 1, 8, 8) * 40)
    with GoldenCase(save(tmp_path / "m.onnx", text, **weights), x=x) as case:
        real, q = (case.copy_golden_arrays()[name] for name in ("real", "q"))
        rounded_half_up = np.floor(real + 0.5).astype("i1")
        assert (rounded_half_up != q).any() and case.accepts({"real": real, "q": rounded_half_up})
        assert not case.accepts({"real": real, "q": np.trunc(real).astype("i1")})
        q.flat[np.abs(real % 1 - 0.25).argmin()] += 1
        assert not case.accepts({"real": real, "q": q})


def test_float16_variant_passes_with_the_default_tolerance(tmp_path):
    path = save(tmp_path / "m.onnx", LAYER_NORM_MODEL, gain=np.ones(64, "f4"))
    half_text = LAYER_NORM_MODEL.replace("float[", "float16[")
    variant = create_runnable(
        save(tmp_path / "h.onnx", half_text, gain=np.ones(64, "f2")), path, cast=True
    )
    with GoldenCase(path, x=sample_normal(16, 64) + np.float32(20)) as case:
        outputs = case.run_model(case.reference, variant)
        assert not compare(case.golden, outputs, "float16")
        (verdict,) = case.compare(outputs, model=variant)
        assert verdict.status == "pass" and "in float16" in verdict.message
        assert case.accepts(outputs, "float16") and not case.accepts(outputs, "float32")
        assert not case.accepts({"y": outputs[0].array * np.float32(1.1)}, "float16")


def test_model_with_functions_and_external_weights_is_simulated_without_new_files(tmp_path):
    text = """<ir_version: 10, opset_import: ["": 21, "own": 1]>
        m (float[n, 64] x) => (float[n, 64] y) { y = own.Norm(x, gain) }
        <domain: "own", opset_import: ["": 21]>
        Norm (a, g) => (b) { b = LayerNormalization(a, g) }"""
    path = save(tmp_path / "m.onnx", text, gain=np.ones(64, "f4"))
    onnx.save(onnx.load(path), path, save_as_external_data=True, size_threshold=0, location="w")
    files_before = sorted(tmp_path.iterdir())
    x = sample_normal(16, 64) + np.float32(3000)
    with GoldenCase(path, x=x) as case:
        assert case.compare({"y": compute_layer_norm(x)})[0].noise_used < 1
    assert sorted(tmp_path.iterdir()) == files_before


@pytest.mark.parametrize("row_count", [16, -1])
def test_tflite_cancellation_error_passes_and_scaled_output_fails(tmp_path, row_count):
    graph, weights = tflite.Model().graph(), sample_normal(32, 64)
    weights -= weights.mean(1, keepdims=True)
    x, y = graph.input("x", (row_count, 64)), graph.tensor("y", (row_count, 32))
    graph.op("FULLY_CONNECTED", [x, weights, None], y, FullyConnectedOptions={})
    graph.output(y)
    path = graph.signature("main", {"in": x}, {"out": y}).save(tmp_path / "m.tflite")
    input_value = sample_normal(16, 64, seed=1) + np.float32(1000)
    with GoldenCase(path, **{"in": input_value}) as case:
        correct = (input_value.astype("f8") @ weights.T).astype("f4")
        assert not compare(case.golden, {"out": correct}) and case.accepts({"out": correct})
        assert not case.accepts({"out": correct * np.float32(1.02)})


def test_tflite_integer_kernels_may_differ_by_a_step_but_not_by_a_bias(tmp_path):
    graph, rng = tflite.Model().graph(), np.random.default_rng(0)
    x, y = graph.input("x", (64, 4), "int8", 0.1), graph.tensor("y", (64, 32), "int8", 0.07)
    weights = graph.weight(rng.integers(-5, 5, (32, 4), "i1"), scale=0.1)
    bias = graph.weight(np.zeros(32, "i4"), scale=0.01)
    graph.op("FULLY_CONNECTED", [x, weights, bias], y, version=4, FullyConnectedOptions={})
    path = graph.output(y).save(tmp_path / "m.tflite")
    input_value = Tensor(rng.integers(-50, 50, (64, 4), "i1"), "x", Quantization((0.1,), (0,)))
    with GoldenCase(path, x=input_value) as case:
        assert case.accepts(case.run_model(RuntimeConfig("litert", {"kernels": "reference"})))
        golden = case.copy_golden_arrays()["y"]
        assert case.accepts({"y": golden + (rng.random(golden.shape) < 0.03).astype("i1")})
        assert not case.accepts({"y": golden + (rng.random(golden.shape) < 0.5).astype("i1")})
        golden[0, 0] += 2
        assert not case.accepts({"y": golden})


def test_noise_accumulates_over_the_calls_of_a_case(tmp_path):
    text = """m (float[n, 64] x, float[n, 64] sum) => (float[n, 64] y) {
        unit = LayerNormalization(x, gain)  y = Add(sum, unit) }"""
    path = save(tmp_path / "m.onnx", text, gain=np.ones(64, "f4"))
    x = sample_normal(16, 64) + np.float32(3000)
    with GoldenCase(path, x=x, sum=x * 0, plan=CallPlan(2, {"sum": "y"}).to_tensor()) as case:
        correct = {"y": compute_layer_norm(x), "y (call 2)": compute_layer_norm(x) * 2}
        assert [verdict.noise_used < 1 for verdict in case.compare(correct)] == [True, True]
        assert not case.accepts(correct | {"y (call 2)": correct["y"] * np.float32(2.1)})


def test_float16_variant_may_overflow_only_on_extreme_values(tmp_path):
    text = "m (float[4, 8] x) => (float[4, 8] y) {{ {} }}"
    original_path = save(
        tmp_path / "m.onnx", text.format("y = MatMul(x, w)"), w=sample_normal(8, 8)
    )
    body = text.format("a = Cast<to = 10>(x)  b = MatMul(a, w)  y = Cast<to = 1>(b)")
    variant = create_runnable(
        save(tmp_path / "v.onnx", body, w=sample_normal(8, 8).astype("f2")), original_path
    )
    with GoldenCase(original_path, x=sample_normal(4, 8) * 2**20) as case:
        overflowed = {"y": np.full((4, 8), np.inf, "f4")}
        assert case.compare(overflowed, "default", variant)[0].status == "fail"
        case.extreme = True
        (verdict,) = case.compare(overflowed, "default", variant)
        assert verdict.status == "pass" and verdict.inconclusive
        assert case.compare(overflowed, "float32", variant)[0].status == "fail"


def test_sampling_stops_early_once_the_error_is_explained(tmp_path, monkeypatch):
    text = """m (float[n, 64] x) => (float[n, 64] y, float[n, 64] r) {
        y = LayerNormalization(x, gain)  r = Round(y) }"""
    path = save(tmp_path / "m.onnx", text, gain=np.ones(64, "f4"))
    x = sample_normal(16, 64) + 3000
    sample_counts, original_add_samples = [], NoiseSimulator.add_samples

    def add_samples(simulator, samples, inputs, sample_count):
        sample_counts.append(sample_count)
        original_add_samples(simulator, samples, inputs, sample_count)

    monkeypatch.setattr(NoiseSimulator, "add_samples", add_samples)
    with GoldenCase(path, x=x) as case:
        assert case.accepts(case.copy_golden_arrays() | {"y": compute_layer_norm(x)})
        assert max(sample_counts) == 4
        assert not case.accepts(case.copy_golden_arrays() | {"y": compute_layer_norm(x) * 2})
        assert max(sample_counts) == 16


def test_variant_precision_ignores_a_cast_of_the_output(tmp_path):
    text = "m (float[4, 8] x) => (float[4, 8] y) {{ {} }}"
    original_path = save(
        tmp_path / "m.onnx", text.format("y = MatMul(x, w)"), w=sample_normal(8, 8)
    )
    output_cast_model = text.format("a = MatMul(x, w)  b = Cast<to = 10>(a)  y = Cast<to = 1>(b)")
    float16_model = text.format("a = Cast<to = 10>(x)  b = MatMul(a, w)  y = Cast<to = 1>(b)")
    for body, dtype, precision in ((output_cast_model, "f4", ""), (float16_model, "f2", "float16")):
        variant = save(tmp_path / "v.onnx", body, w=sample_normal(8, 8).astype(dtype))
        assert detect_variant_precision(create_runnable(variant, original_path)) == precision
