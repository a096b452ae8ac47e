"""Small images of tensors and their errors, as byte arrays that the page draws."""

import base64
from dataclasses import dataclass

import numpy as np

from goldrun.base.text import format_number
from goldrun.tensors.arrays import Array
from goldrun.tensors.dtypes import DTYPES
from goldrun.tensors.values import Tensor

MAX_ELEMENTS = 1 << 24
MIN_IMAGE_SIDE, MAX_IMAGE_SIDE = 8, 64
MAX_HEATMAP_SHAPE = (48, 128)


@dataclass(frozen=True)
class Image:
    title: str
    caption: str
    width: int
    height: int
    channels: int  # 0 for a heatmap
    data: str


def render_images(golden: Tensor, candidate: Tensor) -> list[Image]:
    """Return a heatmap of the error, after both tensors if they are shaped like images."""
    is_numeric = {DTYPES[golden.dtype].kind, DTYPES[candidate.dtype].kind} <= {
        "float",
        "int",
        "bool",
    }
    if golden.shape != candidate.shape or not is_numeric or not 1 < golden.size <= MAX_ELEMENTS:
        return []
    with np.errstate(all="ignore"):
        dtype = "float64" if DTYPES[golden.dtype].bits > 32 else "float32"
        expected, actual = golden.array.astype(dtype), candidate.array.astype(dtype)
        is_equal = (expected == actual) | (np.isnan(expected) & np.isnan(actual))
        error = np.where(is_equal, 0, np.abs(actual - expected))
        is_finite = np.isfinite(error)
        error[~is_finite] = error[is_finite].max(initial=0) or 1
        return _render_image_tensors(expected, actual, error) or [_render_flat_heatmap(error)]


def _render_image_tensors(golden: Array, candidate: Array, error: Array) -> list[Image]:
    """Return both tensors and their difference as images, or [] if they are not shaped like any.

    Show the worst item of a batch: in color if it has three channels, or else its worst channel.
    """
    if error.ndim not in (3, 4):
        return []
    shape, is_batch = error.shape, error.ndim == 4
    channels_last = shape[-1] in (1, 3, 4) or (is_batch and _is_square_image(shape[1:]))
    if min(shape[-3:-1] if channels_last else shape[-2:]) < MIN_IMAGE_SIDE:
        return []
    if not (is_batch or channels_last or (shape[0] in (1, 3) and _is_square_image(shape[1:]))):
        return []
    item = int(error.reshape(len(error), -1).max(axis=1).argmax()) if is_batch else None
    golden, candidate, error = (
        np.moveaxis(array if item is None else array[item], -1 if channels_last else 0, -1)
        for array in (golden, candidate, error)
    )
    caption = "" if item is None else f"item {item}"
    if error.shape[-1] != 3:
        channel = int(error.max(axis=(0, 1)).argmax())
        caption = f"{caption}, channel {channel}".removeprefix(", ")
        golden, candidate = golden[..., [channel]], candidate[..., [channel]]
    finite = golden[np.isfinite(golden)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 1.0)
    rows, columns = (
        np.linspace(0, size - 1, min(size, MAX_IMAGE_SIDE)).astype(int) for size in golden.shape[:2]
    )
    images = []
    for title, array in (("Golden", golden), ("Candidate", candidate)):
        intensities = (array[rows][:, columns] - low) / (high - low or 1)
        images.append(_encode_image(title, caption, intensities, array.shape[-1]))
    pooled_error = _apply_max_pooling(error.max(axis=-1), (MAX_IMAGE_SIDE, MAX_IMAGE_SIDE))
    return [*images, _render_heatmap("Difference", "all channels", pooled_error)]


def _is_square_image(shape: tuple[int, ...]) -> bool:
    """Return whether `shape` is (n, n), or (n, n, channels) with `channels` other than n."""
    return shape[0] == shape[1] and shape[2:] != shape[:1]


def _render_flat_heatmap(error: Array) -> Image:
    """Return a heatmap whose columns are the last axis longer than 1, and whose rows the rest."""
    *row_axes, column_axis = (axis for axis, size in enumerate(error.shape) if size > 1)
    caption = f"axis {column_axis} across"
    if row_axes:
        noun = "axes" if len(row_axes) > 1 else "axis"
        caption = f"{noun} {', '.join(map(str, row_axes))} down, {caption}"
    pooled_error = _apply_max_pooling(
        error.reshape(-1, error.shape[column_axis]), MAX_HEATMAP_SHAPE
    )
    return _render_heatmap("Error by position", caption, pooled_error)


def _render_heatmap(title: str, caption: str, error: Array) -> Image:
    """Return an image of `error`, normalized to its maximum on a square-root scale."""
    max_error = float(error.max())
    intensities = np.sqrt(error / (max_error or 1))  # so that one outlier does not hide the rest
    return _encode_image(title, f"{caption}; 0 to {format_number(max_error)}", intensities, 0)


def _apply_max_pooling(error: Array, max_shape: tuple[int, int]) -> Array:
    """Shrink `error` to at most `max_shape`, so that a single large element stays visible."""
    for axis, size in enumerate(max_shape):
        if error.shape[axis] > size:
            error = np.maximum.reduceat(error, np.arange(size) * error.shape[axis] // size, axis)
    return error


def _encode_image(title: str, caption: str, intensities: Array, channels: int) -> Image:
    """Return an image with `intensities`, from 0 to 1, as base64 of one byte each."""
    levels = np.ceil(np.nan_to_num(intensities).clip(0, 1) * 255).astype(np.uint8)
    data = base64.b64encode(levels.tobytes()).decode()
    return Image(title, caption, intensities.shape[1], intensities.shape[0], channels, data)
