"""Converts other libraries' tensors to numpy arrays."""

import sys
from typing import Any

from goldrun.tensors.arrays import get_numpy_dtype
from goldrun.tensors.dtypes import DTYPES, get_item_size


def to_numpy(item: Any) -> Any:
    """Convert a torch tensor, or each one in a list, to numpy. Return other objects unchanged.

    numpy itself rejects a tensor that has a gradient, is on a device, or has a non-native dtype.
    """
    torch = sys.modules.get("torch")
    if isinstance(item, list):
        return list(map(to_numpy, item))
    if torch is None or not isinstance(item, torch.Tensor):
        return item
    dtype = str(item.dtype).removeprefix("torch.")
    if dtype not in DTYPES or DTYPES[dtype].native:
        return item.numpy(force=True)
    bits_type = getattr(torch, f"int{8 * get_item_size(dtype)}")
    return item.detach().view(bits_type).numpy(force=True).view(get_numpy_dtype(dtype))
