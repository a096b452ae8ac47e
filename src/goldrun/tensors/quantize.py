"""Converts between quantized integers and real values."""

import numpy as np

from goldrun.tensors.arrays import Array, get_numpy_dtype
from goldrun.tensors.dtypes import get_integer_range
from goldrun.tensors.ports import Quantization
from goldrun.tensors.values import Tensor


def dequantize(tensor: Tensor, dtype: str = "float32") -> Tensor:
    """Return the real values of `tensor` as `dtype`, or `tensor` if it is not quantized."""
    if tensor.quantization is None:
        return tensor
    scale, zero_point = _reshape_parameters(tensor.quantization, len(tensor.shape))
    real_values = (tensor.array.astype(np.float64) - zero_point) * scale
    return Tensor(real_values.astype(get_numpy_dtype(dtype)), tensor.name)


def quantize(tensor: Tensor, dtype: str, quantization: Quantization) -> Tensor:
    """Convert real values to the integer `dtype`, rounding half to even and saturating."""
    scale, zero_point = _reshape_parameters(quantization, len(tensor.shape))
    rounded = np.rint(np.nan_to_num(tensor.array.astype(np.float64)) / scale) + zero_point
    clipped = np.clip(rounded, *get_integer_range(dtype)).astype(get_numpy_dtype(dtype))
    return Tensor(clipped, tensor.name, quantization)


def _reshape_parameters(quantization: Quantization, rank: int) -> tuple[Array, Array]:
    """Return the scale and the zero point, shaped to broadcast against a tensor of `rank`."""
    shape = [1] * rank
    if len(quantization.scale) > 1:
        shape[quantization.axis or 0] = -1
    return np.reshape(quantization.scale, shape), np.reshape(quantization.zero_point, shape)
