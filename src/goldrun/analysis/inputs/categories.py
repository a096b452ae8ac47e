"""Classify each model input by its purpose in normal use: data, state, mask and so on."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

from goldrun.storage.input_spec import InputSpec, TensorSpec
from goldrun.tensors.dtypes import DTYPES


class InputCategory(Enum):
    DATA = auto()
    STATE = auto()
    MASK = auto()
    POSITIONS = auto()
    SEGMENTS = auto()
    CACHE_SWITCH = auto()  # selects a merged decoder's prompt branch or next-token branch
    LENGTHS = auto()
    SETTING = auto()  # one value for the whole case, such as a sampling rate


NAME_PATTERNS = {
    InputCategory.POSITIONS: r"position|(^|[_.])pos(_ids)?(:0)?$",
    InputCategory.SEGMENTS: r"token_type|segment_ids",
    InputCategory.CACHE_SWITCH: r"use_cache|use_past",
}


@dataclass(frozen=True)
class InputClassifier:
    input_spec: InputSpec
    feedback: dict[str, str]  # input name -> the output that it receives on the next call
    cache_axes: dict[str, int]  # input name -> the axis along which its cache grows

    def classify(self, spec: TensorSpec) -> InputCategory:
        """Return the category of input `spec`, from its feedback, name, kind and dtype."""
        name = spec.name.lower()
        if spec.name in self.feedback:
            return InputCategory.STATE
        if spec.kind == "mask" or "mask" in name:
            return InputCategory.MASK
        is_integer = spec.dtype and DTYPES[spec.dtype].kind in ("int", "bool")
        for category, pattern in NAME_PATTERNS.items():
            if is_integer and re.search(pattern, name):
                return category
        if spec.kind == "lengths":
            return InputCategory.LENGTHS
        is_constant = spec.kind in ("choice", "fill", "value") or (is_integer and not spec.shape)
        return InputCategory.SETTING if is_constant else InputCategory.DATA

    def find_inputs(self, *categories: InputCategory) -> list[TensorSpec]:
        """Return the specs of the inputs that belong to any of `categories`."""
        return [spec for spec in self.input_spec.inputs if self.classify(spec) in categories]

    @cached_property
    def frozen_states(self) -> list[str]:
        """List the states that a merged decoder computes only once, from the encoder's output."""
        states = (
            self.find_inputs(InputCategory.STATE)
            if self.find_inputs(InputCategory.CACHE_SWITCH)
            else []
        )
        return [spec.name for spec in states if re.search("encoder|cross", spec.name.lower())]

    @cached_property
    def past_dims(self) -> list[str]:
        """List the dynamic dimensions along which a cache grows."""
        shapes = {spec.name: spec.shape for spec in self.input_spec.inputs}
        dims = (
            shapes[name][axis]
            for name, axis in self.cache_axes.items()
            if name not in self.frozen_states
        )
        return [dim for dim in dict.fromkeys(dims) if isinstance(dim, str)]

    @cached_property
    def token_spec(self) -> TensorSpec | None:
        """Return the token ID input of a decoder: a model with a growing cache or position IDs."""
        if not (self.past_dims or (self.feedback and self.find_inputs(InputCategory.POSITIONS))):
            return None
        data = self.find_inputs(InputCategory.DATA)
        return next((s for s in data if s.kind == "integers" and 0 < len(s.shape) < 3), None)
