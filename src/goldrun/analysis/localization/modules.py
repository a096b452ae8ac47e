"""Finds the first module of a PyTorch reference whose output differs in the exported model."""

import json
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from goldrun.analysis.localization.distance import (
    INCOMPARABLE_ERROR,
    compute_relative_error,
    is_real_valued,
)
from goldrun.runtimes.probe import TensorsByName
from goldrun.tensors.arrays import Array
from goldrun.tensors.quantize import dequantize
from goldrun.tensors.values import Tensor, Value

SAMPLE_SIZE = 4096  # elements compared to pair tensors
MAX_MATCH_ERROR = 0.5  # relative error below which two tensors count as the same tensor
MIN_TOLERANCE, MAX_TOLERANCE = 3e-6, 1e-4  # bounds of the error attributed to rounding


@dataclass(frozen=True, eq=False)
class ModuleCall:
    """Describes one call of a module. `input_indices` and `output_indices` index the trace."""

    name: str
    kind: str
    input_indices: list[int]
    output_indices: list[int]

    def __str__(self) -> str:
        return f"'{self.name}' ({self.kind})" if self.name else f"the top module ({self.kind})"

    def contains(self, other: ModuleCall) -> bool:
        """Return whether the module of `other` is nested in this call's module."""
        return other is not self and (not self.name or other.name.startswith(f"{self.name}."))


@dataclass(frozen=True)
class TensorMatch:
    tensor: str  # name in the exported model; empty if no tensor has the same size
    error: float


class ModuleComparison:
    """Pairs traced and exported tensors by value, since exporters drop most module names."""

    def __init__(self, trace: list[Value], exported: TensorsByName, output_error: float) -> None:
        header, *self._traced = trace
        assert isinstance(header, Tensor)
        self.calls = [
            ModuleCall(call["name"], call["kind"], call["reads"], call["gives"])
            for call in json.loads(header.array.item())
            if call["gives"]
        ]
        self._tolerance = min(max(output_error / 30, MIN_TOLERANCE), MAX_TOLERANCE)
        self._exported: dict[int, dict[str, Array]] = {}
        for name, value in exported.items():
            if is_real_valued(value):
                self._exported.setdefault(value.size, {})[name] = dequantize(value).array.ravel()

    @cached_property
    def _matches(self) -> list[TensorMatch]:
        """Return the closest exported tensor for each traced tensor, in trace order."""
        return [self._find_best_match(value) for value in self._traced if isinstance(value, Tensor)]

    def get_match(self, call: ModuleCall) -> TensorMatch:
        """Match the first output only: others, such as attention weights, are rarely exported."""
        return self._matches[call.output_indices[0]]

    def find_first_difference(self) -> ModuleCall | None:
        """Return the first module call whose output differs in the exported model."""
        for call in self.calls:
            match = self.get_match(call)
            input_errors = (self._matches[index].error for index in call.input_indices)
            has_correct_input = any(error <= self._tolerance for error in input_errors)
            is_comparable = has_correct_input or match.error < MAX_MATCH_ERROR
            if is_comparable and match.tensor and not self._is_exported_correctly(call):
                return call
        return None

    def find_consumer(self, call: ModuleCall) -> ModuleCall | None:
        """Return the first module call that reads the first output of `call`."""
        index = call.output_indices[0]
        return next((other for other in self.calls if index in other.input_indices), None)

    def _is_exported_correctly(self, call: ModuleCall) -> bool:
        """Return whether `call`, its consumer or a parent matches: exporters may fuse them."""
        parents = (other for other in self.calls if other.contains(call))
        related = filter(None, (call, self.find_consumer(call), *parents))
        return any(self.get_match(other).error <= self._tolerance for other in related)

    def _find_best_match(self, tensor: Tensor) -> TensorMatch:
        """Return the exported tensor of equal size whose values are closest to `tensor`."""
        flat, stride = tensor.array.ravel(), tensor.size // SAMPLE_SIZE | 1
        candidates = self._exported.get(tensor.size, {})
        with np.errstate(all="ignore"):
            sample_errors = {
                name: np.nan_to_num(np.abs(other[::stride] - flat[::stride])).sum(dtype=float)
                for name, other in candidates.items()
            }
        matches = (
            TensorMatch(name, compute_relative_error(Tensor(flat), Tensor(candidates[name])))
            for name in sorted(sample_errors, key=sample_errors.__getitem__)[:2]
        )
        return min(
            matches, key=lambda match: match.error, default=TensorMatch("", INCOMPARABLE_ERROR)
        )
