"""Criteria that treat a tensor as rows of scores along its last axis of length greater than 1."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from goldrun.comparison import scan
from goldrun.comparison.scale import MASK_THRESHOLD
from goldrun.tensors.arrays import Array
from goldrun.tensors.values import Tensor

PROBABILITY_SUM_TOLERANCE = 0.05  # quantized probabilities do not sum to exactly 1
MIN_PROBABILITY = 1e-9


@dataclass(frozen=True)
class RowMetrics:
    """Holds the value of each criterion in `ROW_CRITERIA`, under the same name."""

    top1_agreement: float
    kl: float
    centered_rel_l2: float
    centered_cosine: float


def get_row_width(tensor: Tensor) -> int:
    """Return the length of the last axis that is longer than 1, or 1 if there is none."""
    return next((dim for dim in reversed(tensor.shape) if dim > 1), 1)


def count_top_k_mismatches(golden: Tensor, candidate: Tensor, k: int) -> tuple[int, int]:
    """Return the number of rows whose top-`k` indices differ, and the total number of rows."""
    mismatch_count = 0
    for pair in zip(_iter_row_blocks(golden), _iter_row_blocks(candidate), strict=True):
        top_indices = [
            np.sort(np.argsort(-rows, axis=1, kind="stable")[:, :k], axis=1) for rows in pair
        ]
        mismatch_count += int((top_indices[0] != top_indices[1]).any(axis=1).sum())
    return mismatch_count, golden.size // get_row_width(golden)


def compute_row_metrics(golden: Tensor, candidate: Tensor) -> RowMetrics:
    """Compute top-1 agreement, KL divergence and mean-centered errors over all rows."""
    row_count = golden.size // get_row_width(golden)
    agreement_count, divergence, sums = 0, 0.0, np.zeros(4)
    with np.errstate(all="ignore"):
        are_probabilities = all(
            rows.min() >= 0 and np.abs(rows.sum(axis=1) - 1).max() <= PROBABILITY_SUM_TOLERANCE
            for rows in _iter_row_blocks(golden)
        )
        for expected, actual in zip(
            _iter_row_blocks(golden), _iter_row_blocks(candidate), strict=True
        ):
            expected, actual = (
                np.where(np.isnan(rows), -math.inf, rows) for rows in (expected, actual)
            )
            agreement_count += int((expected.argmax(axis=1) == actual.argmax(axis=1)).sum())
            log_p, log_q = (
                _compute_log_probabilities(rows, are_probabilities) for rows in (expected, actual)
            )
            divergence += float(
                np.where(log_p > -math.inf, np.exp(log_p) * (log_p - log_q), 0).sum()
            )
            divergence += (
                _compute_unnormalized_kl_term(expected, actual) if are_probabilities else 0
            )
            expected, actual = _center_rows(expected, expected), _center_rows(actual, expected)
            sums += [
                (expected * expected).sum(),
                (actual * actual).sum(),
                (expected * actual).sum(),
                ((actual - expected) ** 2).sum(),
            ]
        gg, cc, gc, dd = sums
        rel_l2 = float(np.sqrt(dd / gg)) if dd else 0.0
        cosine = float(np.nan_to_num(gc / np.sqrt(gg * cc))) if dd else 1.0
    return RowMetrics(agreement_count / row_count, divergence / row_count, rel_l2, cosine)


def _iter_row_blocks(tensor: Tensor) -> Iterator[Array]:
    """Yield the dequantized rows of `tensor`, one block at a time."""
    width = get_row_width(tensor)
    step = max(1, scan.BLOCK_SIZE // width) * width
    for start in range(0, tensor.size, step):
        block = tensor.block(start, min(start + step, tensor.size))
        values = np.abs(block) if block.dtype.kind == "c" else block.astype(np.float64)
        if quantization := tensor.quantization:
            channel_stride = math.prod(
                tensor.shape[(quantization.axis or 0) % max(1, len(tensor.shape)) + 1 :]
            )
            channels = np.arange(start, start + block.size) // channel_stride
            values -= np.take(quantization.zero_point or (0,), channels, mode="wrap")
            values *= np.take(quantization.scale, channels, mode="wrap")
        yield values.reshape(-1, width)


def _compute_log_probabilities(rows: Array, are_probabilities: bool) -> Array:
    """Return the log-softmax of each row, or its normalized log if `are_probabilities`."""
    if are_probabilities:
        rows = np.log(np.maximum(rows, MIN_PROBABILITY))
    rows = rows - rows.max(axis=1, keepdims=True)
    return np.asarray(rows - np.log(np.exp(rows).sum(axis=1, keepdims=True)))


def _compute_unnormalized_kl_term(golden: Array, candidate: Array) -> float:
    """Return the KL term for rows that do not sum to 1, as after a Softmax without its division."""
    ratio = np.maximum(candidate, MIN_PROBABILITY).sum(axis=1)
    ratio /= np.maximum(golden, MIN_PROBABILITY).sum(axis=1)
    return float((ratio - 1 - np.log(ratio)).sum())


def _center_rows(rows: Array, golden: Array) -> Array:
    """Subtract each row's mean, excluding elements that are masked in both `rows` and `golden`."""
    is_included = np.isfinite(rows) & ((rows > MASK_THRESHOLD) | (golden > MASK_THRESHOLD))
    is_included |= np.isfinite(rows) & ~is_included.any(axis=1, keepdims=True)
    values = np.where(is_included, rows, 0)
    mean = values.sum(axis=1, keepdims=True) / np.maximum(1, is_included.sum(axis=1, keepdims=True))
    return np.where(is_included, values - mean, 0)
