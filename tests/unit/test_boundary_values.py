"""Comparison of boundary values, such as NaN and integer limits, that other tools get wrong."""

import ml_dtypes
import numpy as np
import pytest
from support.workspace import find_shared_input

from goldrun.api import (
    GoldrunError,
    Map,
    Quantization,
    Sequence,
    Tensor,
    assert_matches,
    compare,
    dump,
)

NAN, INF = np.nan, np.inf
PRESETS = ["default", "exact", "i5diff", "nnfw", "onnx"]


def make_array(dtype, *values):
    return np.array(values, dtype)


def make_f32(*values):
    return make_array("f4", *values)


# name: (golden, candidate, the expected status or a part of the failure message)
BOUNDARY_PAIRS = {
    "NaN vs NaN": (make_f32(NAN), make_f32(NAN), "identical"),
    "1 vs NaN": (make_f32(1), make_f32(NAN), "NaN or infinity"),
    "NaN vs 1": (make_f32(NAN), make_f32(1), "NaN or infinity"),
    "Inf vs Inf": (make_f32(INF), make_f32(INF), "identical"),
    "+Inf vs -Inf": (make_f32(INF), make_f32(-INF), "NaN or infinity"),
    "Inf vs 1": (make_f32(INF), make_f32(1), "NaN or infinity"),
    "1 vs Inf": (make_f32(1), make_f32(INF), "NaN or infinity"),
    "0.0 vs -0.0": (make_f32(0.0), make_f32(-0.0), "pass"),
    "0 vs 5": (make_f32(0), make_f32(5), "1 of 1 elements"),
    "2^53 vs +1": (make_array("i8", 2**53), make_array("i8", 2**53 + 1), "by up to 1 "),
    "id 200000": (make_array("i8", 200000), make_array("i8", 200001), "by up to 1 "),
    "5000 vs 5001": (make_array("i8", 5000), make_array("i8", 5001), "by up to 1 "),
    "int64 min vs max": (
        make_array("i8", -(2**63)),
        make_array("i8", 2**63 - 1),
        f"by up to {2**64 - 1} ",
    ),
    "int64 0 vs min": (make_array("i8", 0), make_array("i8", -(2**63)), f"by up to {2**63} "),
    "uint64 max vs 0": (make_array("u8", 2**64 - 1), make_array("u8", 0), f"by up to {2**64 - 1} "),
    "uint8 0 vs 255": (make_array("u1", 0), make_array("u1", 255), "by up to 255 "),
    "uint8 255 vs 0": (make_array("u1", 255), make_array("u1", 0), "by up to 255 "),
    "int8 limits": (make_array("i1", -128), make_array("i1", 127), "by up to 255 "),
    "int32 limits": (
        make_array("i4", -(2**31)),
        make_array("i4", 2**31 - 1),
        f"by up to {2**32 - 1} ",
    ),
    "empty vs empty": (make_f32(), make_f32(), "identical"),
    "empty vs 3": (make_f32(), make_f32(1, 2, 3), "shape differs"),
    "(0,4) vs (0,5)": (np.zeros((0, 4), "f4"), np.zeros((0, 5), "f4"), "shape differs"),
    "(2,3) vs (3,2)": (np.ones((2, 3), "f4"), np.ones((3, 2), "f4"), "(2,3), candidate (3,2)"),
    "(3,) vs (4,)": (make_f32(1, 2, 3), make_f32(4, 5, 6, 7), "shape differs"),
    "f32 vs f16": (make_f32(1), make_array("f2", 1), "dtype differs"),
    "f32 vs int64 same": (make_f32(1), make_array("i8", 1), "dtype differs"),
    "f32 vs int64 differ": (make_f32(1), make_array("i8", 2), "dtype differs"),
    "int8 vs uint8": (make_array("i1", 1), make_array("u1", 2), "dtype differs"),
    "x vs 2x": (make_f32(1, 2, 3), make_f32(2, 4, 6), "3 of 3 elements"),
    "zeros": (make_f32(0, 0), make_f32(0, 0), "identical"),
    "f16 large": (make_array("f2", 6e4, -6e4), make_array("f2", 6e4, -6e4), "identical"),
    "scalar equal": (np.float32(3), np.float32(3), "identical"),
    "scalar 0": (np.float32(0), np.float32(0), "identical"),
    "scalar differs": (np.float32(3), np.float32(4), "1 of 1 elements"),
    "scalar vs (1,)": (np.float32(3), make_f32(3), "shape differs"),
    "bool": (make_array("?", True), make_array("?", False), "1 of 1 elements"),
    "string equal": (make_array(object, "猫", ""), make_array(object, "猫", ""), "identical"),
    "string differ": (make_array(object, "a"), make_array(object, "b"), "strings differ"),
    "bf16 equal": (
        make_array(ml_dtypes.bfloat16, 1, 2),
        make_array(ml_dtypes.bfloat16, 1, 2),
        "identical",
    ),
    "bf16 differ": (
        make_array(ml_dtypes.bfloat16, 1, 2),
        make_array(ml_dtypes.bfloat16, 1, 3),
        "1 of 2 elements",
    ),
}


@pytest.mark.parametrize("pair_name", BOUNDARY_PAIRS)
def test_boundary_pair_in_files_has_the_same_result_under_every_preset(pair_name, tmp_path):
    golden, candidate, expected = BOUNDARY_PAIRS[pair_name]
    dump(tmp_path / "g.h5", golden)
    dump(tmp_path / "c.h5", candidate)
    for preset in PRESETS:
        (verdict,) = compare(tmp_path / "g.h5", tmp_path / "c.h5", preset).verdicts
        if expected in ("identical", "pass"):
            assert verdict.status == expected
        else:
            assert verdict.status == "fail" and expected in verdict.message


def test_tiny_values_against_zeros_fail_by_relative_l2():
    assert "relative L2" in str(compare(make_f32(1e-7, 2e-7), make_f32(0, 0)))
    assert not compare(make_f32(1e-30, 2e-30), make_f32(0, 0))


def test_mismatch_is_detected_next_to_large_mask_values():
    assert not compare(make_f32(-3.4e38, -3.4e38, 1), make_f32(-3.4e38, -3.4e38, 1.1))


@pytest.mark.parametrize("scale", [1e38, 1e-40])
def test_statistics_are_correct_at_float32_limits(scale):
    golden = make_f32(*[3 * scale, -3 * scale] * 50)
    (verdict,) = compare(golden, -golden).verdicts
    assert (verdict.rel_l2, verdict.cosine) == pytest.approx((2, -1))
    assert verdict.max_abs == pytest.approx(6 * scale, rel=1e-4)


@pytest.mark.parametrize(
    ("preset", "golden", "candidate", "should_match"),
    [
        ("i5diff", 0, 0.001, False),
        ("i5diff", 0, 0.000999, True),
        ("nnfw", 0, 0.001, True),
        ("nnfw", 2**24, 2**24 + 2, True),
        ("nnfw", 2**24, 2**24 + 4, False),
        ("onnx", 1000, 1000.9, True),
        ("onnx", 0, 1e-6, False),
    ],
)
def test_preset_applies_its_threshold(preset, golden, candidate, should_match):
    assert bool(compare(make_f32(golden), make_f32(candidate), preset)) == should_match


def test_float_criteria_never_apply_to_integers():
    loose_tolerance = {"atol": 100, "rtol": 1, "max_mismatch_share": 0.9}
    assert not compare(make_array("i4", 1, 2, 3), make_array("i4", 1, 2, 4), loose_tolerance)
    assert not compare(make_array("i8", 200000), make_array("i8", 200001), {"steps": 1})


def make_quantized(value, scale, zero_point=0):
    return Tensor(make_array("u1", value), "y", Quantization((scale,), (zero_point,)))


@pytest.mark.parametrize(("scale", "zero_point"), [(0.25, 0), (0.5, 3)])
def test_different_quantization_is_reported(scale, zero_point):
    comparison = compare(make_quantized(1, 0.5), make_quantized(1, scale, zero_point))
    assert "quantization differs" in str(comparison)


def test_quantized_error_is_measured_in_steps_and_real_units():
    golden, candidate = make_quantized(1, 0.5), make_quantized(4, 0.5)
    assert "3 steps (1.5 in real units)" in str(compare(golden, candidate))
    assert compare(golden, candidate, {"steps": 3})


def test_containers_match_only_with_equal_keys_and_structure():
    def make_labeled_scores(*keys):
        return Sequence([Map(Tensor(make_array("i8", *keys)), Tensor(make_f32(0.25, 0.75)))])

    assert compare(make_labeled_scores(3, 7), make_labeled_scores(3, 7))
    assert not compare(
        make_labeled_scores(3, 7), make_labeled_scores(3, 8), {"atol": 9, "steps": 9}
    )
    assert "structure differs" in str(compare(make_labeled_scores(3, 7), Sequence([])))


def test_each_output_gets_its_own_status():
    golden = {"a": make_f32(1), "b": make_f32(1), "c": make_f32(1), "z": make_f32(1)}
    candidate = {"new": make_f32(1), "c": make_f32(1), "b": make_f32(2), "a": make_array("i4", 1)}
    statuses = {verdict.output: verdict.status for verdict in compare(golden, candidate).verdicts}
    assert statuses == {"a": "fail", "b": "fail", "c": "identical", "z": "fail", "new": "fail"}


def test_output_rule_overrides_tolerance_or_ignores_the_output():
    golden, candidate = (
        {"p.0": make_f32(1), "y": make_f32(1)},
        {"p.0": make_f32(2), "y": make_f32(1)},
    )
    assert compare(golden, candidate, outputs={"p.*": {"atol": 1}})
    assert compare(golden, candidate, ignore=["p.*"])


def test_invalid_ignore_pattern_is_rejected():
    golden, candidate = (
        {"p.0": make_f32(1), "y": make_f32(1)},
        {"p.0": make_f32(2), "y": make_f32(1)},
    )
    with pytest.raises(GoldrunError, match="matches no output"):
        compare(golden, candidate, ignore=["q"])
    with pytest.raises(GoldrunError, match="every output is ignored"):
        compare(golden, candidate, ignore=["*"])


def test_empty_output_lists_are_rejected():
    with pytest.raises(GoldrunError, match="nothing to compare"):
        compare([], [])


def add_at(array, index, delta):
    array = array.copy()
    array[index] += delta
    return array


IMAGE = np.random.default_rng(0).normal(size=(1, 4, 9, 11)).astype("f4")
NOISE = np.random.default_rng(1).normal(size=IMAGE.shape).astype("f4")
CANDIDATES_BY_CAUSE = {
    "transposed layout": IMAGE.transpose(0, 2, 3, 1),
    "factor": IMAGE * np.float32(255),
    "offset": IMAGE + np.float32(0.5),
    "zero": np.zeros_like(IMAGE),
    "channel": add_at(IMAGE, np.s_[:, 2], IMAGE[:, 1]),
    "border": add_at(add_at(IMAGE, np.s_[..., 0], 1), np.s_[..., -1, :], 2),
}


@pytest.mark.parametrize("cause", CANDIDATES_BY_CAUSE)
def test_likely_cause_is_identified(cause):
    assert cause in compare(IMAGE, CANDIDATES_BY_CAUSE[cause]).verdicts[0].details.cause


def test_random_noise_has_no_likely_cause():
    assert compare(IMAGE, IMAGE + NOISE).verdicts[0].details.cause == ""


def test_swapped_outputs_are_identified():
    assert "swapped outputs" in str(compare({"a": IMAGE, "b": NOISE}, {"a": NOISE, "b": IMAGE}))


def test_assert_matches_raises_with_the_diff_text():
    ascending = Tensor.filled((2, 2), lambda index: index, name="y")
    assert_matches(ascending, {"y": make_f32(0, 1, 2, 3).reshape(2, 2)})
    with pytest.raises(AssertionError, match=r"3 of 4 elements are out of tolerance"):
        assert_matches(ascending, Tensor.filled((2, 2), 1, name="y"))


@pytest.mark.parametrize(
    ("case", "expected_message"),
    [
        ("shape_not_comparable", "golden (2,3), candidate (3,2)"),
        ("missing_output", "output 'z' is missing from the candidate"),
        ("int64_exact", "2 of 2 elements differ, by up to 1 "),
    ],
)
def test_shared_mismatching_pair_fails(case, expected_message):
    result = compare(
        find_shared_input("cases", case, "golden.h5"),
        find_shared_input("cases", case, "candidate.h5"),
    )
    assert not result and expected_message in str(result)


def test_shared_uint8_pair_passes_one_step_and_fails_wraparound():
    directory = find_shared_input("cases", "uint8_one_step")
    verdicts = compare(directory / "golden.h5", directory / "candidate.h5", {"steps": 1}).verdicts
    results = {verdict.output: (verdict.status, verdict.max_abs) for verdict in verdicts}
    assert results == {"near": ("pass", 1), "wrapped": ("fail", 255)}


@pytest.mark.parametrize("padding", [0, 5000, 40_000])
def test_failure_message_quotes_the_element_that_most_exceeds_its_limit(padding):
    ones = [1] * padding
    golden, candidate = make_f32(*ones, 100, 0), make_f32(*ones, 100.005, 0.001)
    (verdict,) = compare(golden, candidate, {"atol": 1e-5, "rtol": 1e-4}).verdicts
    assert f"the worst by 0.001 at [{padding + 1}] (golden 0, candidate 0.001)" in verdict.message
