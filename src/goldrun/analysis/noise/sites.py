"""Finds the sites in a graph where runtimes may round differently.

A sum is perturbed in its operand as well as in its result, so that cancellation yields realistic
noise. Arithmetic on masks, positions and shapes is exact, and is not perturbed.
"""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from goldrun.analysis.noise.tables import NoiseKind, NoiseTable
from goldrun.graph.operator_spec import Function, OperatorSpec, Rounding, Trait
from goldrun.tensors.dtypes import DTYPES

PERTURBED_DTYPES = ("float16", "bfloat16", "float32", "float64")
MIN_MASK_FILL = 1e4  # a constant factor of this size turns a mask into a bias
CONTRACTIONS = (Rounding.CONTRACTION, Rounding.RECURRENCE)
SUMS = (
    *CONTRACTIONS, Rounding.SUM, Rounding.SUM_OF_OPERANDS, Rounding.REDUCTION,
    Rounding.NORMALIZATION, Rounding.TREE_ENSEMBLE,
)  # fmt: skip
# The result of these is real-valued data if an operand is a constant.
WEIGHTED = (*CONTRACTIONS, Rounding.DEQUANTIZATION, Rounding.RESCALING, Rounding.TREE_ENSEMBLE)
# The result of these is real-valued data even if they read only masks or positions.
REAL_VALUED = (
    Rounding.NORMALIZATION, Rounding.SOFTMAX, Rounding.GATED, Rounding.ABSOLUTE,
    Rounding.ABSOLUTE_EXCEPT_NEAR_ZERO,
)  # fmt: skip
# The noise in the result of each approximated function.
APPROXIMATION_NOISE: dict[Rounding, tuple[NoiseKind, ...]] = {
    Rounding.RELATIVE: ("function",),
    Rounding.SOFTMAX: ("function",),
    Rounding.ABSOLUTE: ("function", "absolute"),
    Rounding.ABSOLUTE_EXCEPT_NEAR_ZERO: ("function", "fading"),
    Rounding.GATED: ("function", "gate"),
}


class Operation(NamedTuple):
    spec: OperatorSpec
    inputs: list[str]
    outputs: list[str]
    only_copies: bool = False  # a nearest resize or a plain scatter, which does no arithmetic
    axis: int = -1


class Sites(NamedTuple):
    operand_noise: dict[int, NoiseKind]  # by operand index
    result_noise: list[NoiseKind]  # applied to each result


class IndexChoice(NamedTuple):
    """Describes an index tensor that noise may change. The noisy graph adds it as an output."""

    name: str
    tensor: str
    axis: int | None  # the ranked axis; None if the indices are independent
    has_tuples: bool  # the last axis holds the coordinates of one index


@dataclass
class NoisyModel:
    path: Path
    tables: list[NoiseTable]  # its additional inputs
    choices: list[IndexChoice]
    choices_by_output: dict[str, frozenset[str]]  # by output, the choices that it depends on
    integer_kernel_outputs: set[str]  # the outputs downstream of an integer kernel
    has_discontinuity: bool  # arbitrarily small noise may cause a large difference


@dataclass
class SiteFinder:
    """Selects the noise for each operation. Visit the operations in execution order."""

    precision: str
    dtypes: dict[str, str] = field(default_factory=dict)
    constants: dict[str, float | None] = field(default_factory=dict)  # a scalar's value
    quantized: set[str] = field(default_factory=set)
    data_tensors: set[str] = field(default_factory=set)  # depend on reals, not only on indices
    perturbed_tensors: set[str] = field(default_factory=set)
    _after_integer_kernel: set[str] = field(default_factory=set)
    choices: list[IndexChoice] = field(default_factory=list)
    _tensor_choices: dict[str, frozenset[str]] = field(default_factory=dict)
    _has_discontinuity: bool = False
    _products: set[str] = field(default_factory=set)

    def is_float(self, name: str) -> bool:
        """Return whether tensor `name` has a float dtype that noise can be applied to."""
        return self.dtypes.get(name) in PERTURBED_DTYPES

    def visit_input(self, name: str) -> list[NoiseKind]:
        """Register the graph input `name`, and return the kinds of noise to apply to it."""
        if self.is_float(name) or name in self.quantized:
            self.data_tensors.add(name)
        if not self.is_float(name) or self.precision not in ("float16", "bfloat16"):
            return []
        self.perturbed_tensors.add(name)
        return ["stored", *self._get_underflow_noise(name)]

    def visit_operation(self, op: Operation, is_nested: bool = False) -> Sites:
        """Return the noise sites of `op`, and propagate its inputs' properties to its outputs."""
        if op.spec.matches(Rounding.SHAPE) or not op.outputs:
            return Sites({}, [])
        is_data = not self.data_tensors.isdisjoint(op.inputs) or self._is_data_source(op)
        sites = self._select_sites(op) if is_data and not op.only_copies else Sites({}, [])
        is_perturbed = not self.perturbed_tensors.isdisjoint(op.inputs)
        if is_data:
            self.data_tensors.update(op.outputs)
        if is_perturbed or sites.operand_noise or sites.result_noise:
            self.perturbed_tensors.update(op.outputs)
        is_integer_kernel = "step" in sites.result_noise or "hybrid" in sites.operand_noise.values()
        if is_integer_kernel or not self._after_integer_kernel.isdisjoint(op.inputs):
            self._after_integer_kernel.update(op.outputs)
        is_discrete = not all(map(self.is_float, filter(None, op.outputs)))
        is_discontinuous = op.spec.matches(Trait.DISCONTINUOUS) or (
            is_discrete and not op.spec.matches(Function.IS_NAN)
        )
        if is_discontinuous and (is_perturbed or sites.operand_noise):
            self._has_discontinuity = True
        self._propagate_choices(op, is_perturbed and not is_nested)
        return sites

    def build_model(
        self, path: Path, tables: list[NoiseTable], outputs: dict[str, str]
    ) -> NoisyModel:
        """Describe the noisy model at `path`. `outputs` maps output names to tensor names."""
        by_output = {name: self._tensor_choices.get(outputs[name], frozenset()) for name in outputs}
        quantized = {name for name in outputs if outputs[name] in self._after_integer_kernel}
        has_discontinuity = self._has_discontinuity or bool(quantized)
        return NoisyModel(path, tables, self.choices, by_output, quantized, has_discontinuity)

    def _is_data_source(self, op: Operation) -> bool:
        """Return whether the result of `op` is real-valued data although no operand is."""
        if op.spec.matches(Rounding.LOOKUP):
            return op.inputs[0] in self.constants and self.is_float(op.inputs[0])
        if op.spec.matches(*WEIGHTED):
            return any(name in self.constants for name in op.inputs)
        return op.spec.matches(*REAL_VALUED)

    def _select_sites(self, op: Operation) -> Sites:
        """Return the noise for the operands and results of `op`, by how it rounds."""
        result, rounding = next(filter(None, op.outputs), ""), op.spec.rounding
        if rounding is Rounding.RESCALING:
            return Sites({1: "function"}, [])
        if result in self.quantized:
            return Sites({}, ["step"] if op.spec.matches(Trait.FIXED_POINT, *CONTRACTIONS) else [])
        if not any(map(self.is_float, op.outputs)):
            return Sites({}, [])
        if rounding in APPROXIMATION_NOISE:
            return Sites({}, list(APPROXIMATION_NOISE[rounding]))
        if rounding is Rounding.RECURRENCE:
            return Sites(self._select_operand_noise(op), ["sum", "absolute"])
        if rounding in SUMS:
            terms: list[NoiseKind] = ["terms"] if rounding is Rounding.REDUCTION else []
            underflow = self._get_underflow_noise(result)
            return Sites(self._select_operand_noise(op), ["sum", *terms, *underflow])
        return self._select_arithmetic_sites(op, result)

    def _select_operand_noise(self, op: Operation) -> dict[int, NoiseKind]:
        """Return the noise kind for each operand of the summation `op` to perturb, by index."""
        float_indices = [index for index, name in enumerate(op.inputs) if self.is_float(name)]
        variable_indices = [
            index for index in float_indices if op.inputs[index] not in self.constants
        ]
        if op.spec.matches(Rounding.TREE_ENSEMBLE):
            return {}
        if op.spec.matches(Rounding.SUM_OF_OPERANDS):
            return dict.fromkeys(variable_indices, "sum")
        if not op.spec.matches(*CONTRACTIONS):
            return {0: "sum"} if 0 in variable_indices else {}
        is_hybrid = not self.quantized.isdisjoint(op.inputs)
        return dict.fromkeys(variable_indices[:1], "hybrid" if is_hybrid else "operand")

    def _select_arithmetic_sites(self, op: Operation, result: str) -> Sites:
        """Select sites where a compiler may fuse two exact operations or invert a divisor."""
        is_half = self._is_half_precision(result)
        if op.spec.matches(Rounding.ADDITION):
            fused = [index for index, name in enumerate(op.inputs) if name in self._products]
            # Adding a mask absorbs the scores identically in every runtime.
            is_rounded = is_half and self.data_tensors.issuperset(op.inputs)
            return Sites(dict.fromkeys(fused, "function"), ["stored"] if is_rounded else [])
        if not op.spec.matches(Rounding.PRODUCT, Rounding.DIVISION):
            return Sites({}, [])
        factors = op.inputs[1:] if op.spec.matches(Rounding.DIVISION) else op.inputs
        if any(_is_exact_factor(self.constants.get(name)) for name in factors):
            return Sites({}, [])
        if op.spec.matches(Rounding.DIVISION) or not self._products.isdisjoint(op.inputs):
            return Sites({}, ["function"])
        if is_half:
            return Sites({}, ["stored", *self._get_underflow_noise(result)])
        self._products.add(result)
        return Sites({}, [])

    def _is_half_precision(self, name: str) -> bool:
        """Return whether tensor `name` or the simulated precision has a 16-bit dtype."""
        return self.precision in ("float16", "bfloat16") or DTYPES[self.dtypes[name]].bits == 16

    def _get_underflow_noise(self, name: str) -> list[NoiseKind]:
        """Return underflow noise if tensor `name` or the precision is float16, or else []."""
        return ["underflow"] if "float16" in (self.precision, self.dtypes.get(name)) else []

    def _propagate_choices(self, op: Operation, can_flip: bool) -> None:
        """Register the index output of `op`, and record the choices that its outputs depend on."""
        names = frozenset[str]().union(*(self._tensor_choices.get(name, ()) for name in op.inputs))
        if can_flip and (indices := op.spec.index_output):
            name, tensor = f"goldrun.choice.{len(self.choices)}", op.outputs[indices.output_index]
            axis = op.axis if indices.is_ranked else None
            self.choices.append(IndexChoice(name, tensor, axis, indices.has_tuples))
            names |= {name}
        if names:
            self._tensor_choices.update(dict.fromkeys(filter(None, op.outputs), names))


def _is_exact_factor(factor: float | None) -> bool:
    """Return whether `factor` is a mask fill or a power of two, so that it adds no noise."""
    if factor is None:
        return False
    return abs(factor) >= MIN_MASK_FILL or abs(math.frexp(factor)[0]) == 0.5
