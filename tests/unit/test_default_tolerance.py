"""The default tolerance without a model, and the criteria for rows of scores."""

import numpy as np
import pytest
from support.models import sample_normal

from goldrun.api import Quantization, Tensor, compare


def add_at(array, index, delta):
    array = array.copy()
    array[index] += delta
    return array


def test_default_tolerance_scales_with_the_values():
    values = sample_normal(300, 300)
    values[0, 0] = 0
    assert compare(values * 30, add_at(values * 30, (0, 0), 1e-3))
    assert not compare(values, add_at(values, (0, 0), 1e-3))
    assert not compare(values / 1000, add_at(values / 1000, (0, 0), 5e-6))


def test_default_tolerance_does_not_scale_with_mask_values():
    values = sample_normal(300, 300)
    values[0, 0] = 0
    for mask_value in (-1e4, -1e9, -3e38):
        masked = values + np.float32(mask_value) * (np.arange(300) > 30)
        assert not compare(masked, add_at(masked, (0, 0), 1e-3))


@pytest.mark.parametrize(("dtype", "score"), [("f4", 2e-5), ("f2", 5e-3)])
@pytest.mark.parametrize("shape", [(100, 6), (1, 6, 9000), (3, 84, 40)])
def test_gross_error_in_a_column_of_small_values_fails(dtype, score, shape):
    golden = np.random.default_rng(0).uniform(0.5, 1, shape) * 640
    golden[:, 5] *= score / 640
    golden = golden.astype(dtype)
    result = compare(golden, add_at(golden, np.s_[:, 5], -golden[:, 5]))
    assert not result and not result.verdicts[0].rel_l2 > 1e-4
    assert result.verdicts[0].mismatches or "at index 5 of axis 1" in str(result)


def test_sigmoid_rounding_near_zero_passes_and_other_small_errors_fail():
    exact = 1 / (1 + np.exp(10 - sample_normal(999)))
    assert compare(exact, np.round(exact * 2**23) / np.float32(2**23))
    assert not compare(exact, exact * np.float32(1.01))
    assert not compare(sample_normal(999) / 1e5, sample_normal(999) / 1e5 + np.float32(1e-7))


def test_shuffled_logits_fail_only_the_offset_invariant_criteria():
    logits = sample_normal(40, 500) * 8 - 60
    perturbed, shuffled = logits + sample_normal(40, 500, seed=1) / 10, logits[:, ::-1]
    assert compare(logits, shuffled, {"rel_l2": 0.3, "cosine": 0.99})
    for name, limit in (
        ("top1_agreement", 0.9),
        ("kl", 0.02),
        ("centered_rel_l2", 0.3),
        ("centered_cosine", 0.99),
    ):
        assert compare(logits, perturbed, {name: limit})
        result = compare(logits, shuffled, {name: limit})
        assert not result and name in str(result)


def test_top1_agreement_does_not_pass_a_mismatching_single_score():
    assert not compare(np.float32([3]), np.float32([4]), {"top1_agreement": 0.9})


def test_kl_is_equal_for_logits_probabilities_and_quantized_scores():
    p, q = np.float32([[0.5, 0.25, 0.25]]), np.float32([[0.25, 0.25, 0.5]])
    divergence = 0.25 * np.log(2)
    quantized = [Tensor((x * 200).astype("u1"), "", Quantization((0.005,), (0,))) for x in (p, q)]
    for pair in ((p, q), (np.log(p) + 7, np.log(q)), quantized):
        assert compare(*pair, {"kl": divergence * 1.01})
        assert not compare(*pair, {"kl": divergence * 0.99})


@pytest.mark.parametrize("shape", [(2000, 5), (1, 6, 9000), (40, 17), (1, 6), (2, 9)])
def test_large_box_coordinates_do_not_loosen_the_score_tolerance(shape):
    golden = (np.random.default_rng(0).uniform(0.1, 1, shape) * 640).astype("f4")
    golden[:, 4] /= 640
    score_index = (0, 4, 0)[: len(shape)]
    assert not compare(golden, add_at(golden, score_index, 0.01))
    assert not compare(golden, add_at(golden, np.s_[:, 4], golden[:, 4] / 100))
    assert compare(golden, add_at(golden, score_index, 1e-5))


def test_statistics_are_absent_without_a_finite_pair_of_elements():
    for golden, candidate in (
        ([1, 2], [np.nan, np.nan]),
        ([np.nan, 2], [1, np.inf]),
        ([np.nan, 2], [np.nan] * 2),
    ):
        (verdict,) = compare(np.float32(golden), np.float32(candidate)).verdicts
        assert verdict.status == "fail" and verdict.details.snr_db is None
        assert verdict.max_abs is verdict.rel_l2 is verdict.cosine is None


def test_statistics_cover_the_finite_pairs_of_elements():
    assert compare(np.float32([1, 2]), np.float32([np.nan, 3])).verdicts[0].max_abs == 1


def test_kl_fails_unnormalized_probabilities():
    unnormalized = np.exp(sample_normal(8, 100))
    golden = unnormalized / unnormalized.sum(axis=1, keepdims=True)
    assert compare(golden, golden * np.float32(1.01), {"kl": 0.01})
    for candidate in (unnormalized, golden / 2):
        assert not compare(golden, candidate, {"kl": 0.01})


def test_unordered_outputs_allow_permuted_rows_but_not_columns():
    golden = {"faces": sample_normal(2, 9, 4), "bodies": sample_normal(2, 9, 4, seed=1)}
    for permutation, should_match in ((np.s_[:, ::-1], True), (np.s_[..., ::-1], False)):
        candidate = {name: boxes[permutation] for name, boxes in golden.items()}
        assert bool(compare(golden, candidate, unordered=["*"])) == should_match
