"""Distinguish weights from the constants that configure an operator, in any format."""

from typing import Any

import numpy as np

from goldrun.base.errors import GoldrunError
from goldrun.graph.model_format import ModelFormat
from goldrun.tensors.arrays import Array

MAX_INDEX_COUNT = 16  # elements of a shape, or of a list of axes or paddings
MAX_ATTRIBUTE_BYTES = 256


class OpaqueWeightsError(GoldrunError):
    """The model may hold weights in a form that cannot be replaced."""


def contains_weights(content: bytes, model_format: ModelFormat[Any]) -> bool:
    """Return whether the serialized model `content` has weights, or may have them."""

    def reject_weight(_: Array) -> Array:
        """Raise OpaqueWeightsError, to stop the traversal at the first weight."""
        raise OpaqueWeightsError

    try:
        model_format.replace_weights(content, reject_weight)
    except OpaqueWeightsError:
        return True
    return False


def is_index_list(array: Array) -> bool:
    """Return whether `array` is int32 or int64, with at most MAX_INDEX_COUNT elements."""
    return array.dtype in (np.int32, np.int64) and array.size <= MAX_INDEX_COUNT
