"""Row matching for outputs whose rows correspond to each other but may be in any order."""

import math

import numpy as np

from goldrun.base.errors import GoldrunError
from goldrun.base.text import format_list, format_shape
from goldrun.tensors.arrays import Array
from goldrun.tensors.dtypes import DTYPES
from goldrun.tensors.values import Tensor

LABEL_WEIGHT = 1e3  # so that rows pair by their exact columns first


def align_rows(goldens: list[Tensor], candidates: list[Tensor]) -> list[Tensor]:
    """Return `candidates` with each row moved to the index of the nearest golden row."""
    if any(
        (golden.shape, golden.dtype) != (candidate.shape, candidate.dtype)
        for golden, candidate in zip(goldens, candidates, strict=True)
    ):
        return candidates
    leading_shape = _find_leading_shape(goldens)
    if not all(tensor.size for tensor in goldens):
        return candidates
    shape = (math.prod(leading_shape[:-1]), leading_shape[-1], -1)
    with np.errstate(all="ignore"):
        columns = [
            _normalize_columns(golden, candidate, shape)
            for golden, candidate in zip(goldens, candidates, strict=True)
        ]
        golden_rows, candidate_rows = (
            np.concatenate(side, axis=2) for side in zip(*columns, strict=True)
        )
        order = np.array(
            [_match_rows(*rows) for rows in zip(golden_rows, candidate_rows, strict=True)]
        )
    return [
        Tensor(
            np.take_along_axis(tensor.array.reshape(shape), order[..., None], 1).reshape(
                tensor.shape
            ),
            tensor.name,
            tensor.quantization,
            bare=tensor.bare,
        )
        for tensor in candidates
    ]


def _find_leading_shape(tensors: list[Tensor]) -> tuple[int, ...]:
    """Return the common leading lengths. The last counts rows; earlier axes keep their order."""
    shapes = [tensor.shape for tensor in tensors]
    common_lengths: list[int] = []
    for lengths in zip(*shapes, strict=False):
        if len(set(lengths)) > 1:
            break
        common_lengths.append(lengths[0])
    # Floats of one shape, such as two sets of boxes, have columns. Values with indices have none.
    are_same_shape_floats = len(set(shapes)) == 1 and all(
        DTYPES[tensor.dtype].kind == "float" for tensor in tensors
    )
    if (len(shapes) == 1 and len(common_lengths) > 1) or (
        are_same_shape_floats and len(common_lengths) > 2
    ):
        common_lengths.pop()
    if not common_lengths:
        descriptions = format_list(
            f"'{tensor.name}' {format_shape(tensor.shape)}" for tensor in tensors
        )
        raise GoldrunError(f"unordered: {descriptions} share no leading axis, so they have no rows")
    if (
        len(common_lengths) > 1
        and all(len(shape) == len(common_lengths) for shape in shapes)
        and common_lengths[-1] == 1
    ):
        common_lengths.pop()
    return tuple(common_lengths)


def _normalize_columns(
    golden: Tensor, candidate: Tensor, shape: tuple[int, ...]
) -> tuple[Array, Array]:
    """Return both tensors as numbers, with each column divided by its standard deviation."""
    stacked = np.stack([golden.array.reshape(shape), candidate.array.reshape(shape)])
    kind = DTYPES[golden.dtype].kind
    if kind == "complex":
        stacked = np.concatenate([stacked.real, stacked.imag], axis=3)
    elif kind != "float" and not golden.quantization:
        labels = np.unique(stacked, return_inverse=True)[1].reshape(stacked.shape) * LABEL_WEIGHT
        return labels[0], labels[1]
    stacked = stacked.astype(np.float64)
    deviation = np.where(np.isfinite(stacked[0]), stacked[0], 0).std(axis=1, keepdims=True)
    stacked = np.nan_to_num(
        stacked / np.where(deviation > 0, deviation, 1), nan=1e9, posinf=2e9, neginf=-2e9
    )
    return stacked[0], stacked[1]


def _match_rows(golden: Array, candidate: Array) -> Array:
    """Return each golden row's candidate index.

    The closest pairs are matched first, so that one wrong row does not displace the others.
    """

    def compute_distances(row: int) -> Array:
        """Return the squared distance from golden row `row` to every candidate row."""
        return np.asarray(((candidate - golden[row]) ** 2).sum(axis=1))

    min_distances = [float(compute_distances(row).min()) for row in range(len(golden))]
    order, is_matched = np.zeros(len(golden), np.intp), np.zeros(len(golden), bool)
    for row in np.argsort(min_distances, kind="stable"):
        unmatched = np.flatnonzero(~is_matched)
        order[row] = unmatched[compute_distances(row)[unmatched].argmin()]
        is_matched[order[row]] = True
    return order
