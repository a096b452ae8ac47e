"""Generates the noise tables that the noisy graph takes as inputs and tiles over its tensors.

A sample therefore depends only on its index, and the same graph also runs without noise.
"""

import zlib
from functools import cache
from typing import Literal, NamedTuple

import numpy as np

from goldrun.tensors.dtypes import DTYPES
from goldrun.tensors.values import Tensor

NoiseKind = Literal[  # these strings seed the random streams
    "operand",  # of a layer
    "sum",
    "terms",  # scaled by the square root of the term count of a sum
    "function",
    "stored",  # a value that is only rounded to the reduced precision
    "hybrid",  # an operand that the kernel quantizes on the fly
    "absolute",
    "gate",  # absolute, times the operator's input
    "fading",  # absolute, but a small fraction of an input near zero
    "underflow",
    "step",  # of a quantized tensor
]
ADDITIVE_KINDS: tuple[NoiseKind, ...] = ("absolute", "gate", "fading", "underflow", "step")
TABLE_LENGTH = 4093  # a prime, so that no row of a tensor repeats its neighbour's noise
# Samples exceed the expected rounding error by this factor, so that they are an upper bound.
SAFETY_FACTOR = 4.0
HALF_ULPS = {"operand": 10, "sum": 10, "function": 2}
MANTISSA_BITS = {"float16": 10, "tf32": 10, "bfloat16": 7}
HYBRID_ERROR = 2.0**-7
STEP_FRACTION = 1 / 8  # of the quantized elements change by one step
FADING_SLOPE = 2.0**14  # the noise is multiplied by tanh(FADING_SLOPE * input)
INDEPENDENT_SAMPLE_COUNT = (
    4  # each such group is followed by its negation, to cross any nearby threshold
)


class NoiseTable(NamedTuple):
    kind: NoiseKind
    dtype: str  # of the tensors that it perturbs

    @property
    def name(self) -> str:
        """Return the name of the table's graph input, which also seeds its samples."""
        return f"goldrun.noise.{self.kind}.{self.dtype}"

    @property
    def input_dtype(self) -> str:
        """Return the dtype of the table's graph input: float32, unless it perturbs float64."""
        return "float64" if self.dtype == "float64" else "float32"

    @cache  # noqa: B019 - tables are few, and every case uses the same samples
    def generate_sample(self, sample_index: int | None, precision: str) -> Tensor:
        """Return the table's values for `sample_index`, or neutral values for None."""
        noise = np.zeros(TABLE_LENGTH)
        if sample_index is not None:
            group_index, index_in_group = divmod(sample_index, INDEPENDENT_SAMPLE_COUNT)
            seed = [zlib.crc32(self.name.encode()), group_index // 2, index_in_group]
            noise = np.random.default_rng(seed).uniform(-1, 1, TABLE_LENGTH) * (-1) ** group_index
        if self.kind == "step":
            noise = np.sign(noise) * (np.abs(noise) < STEP_FRACTION)
        else:
            noise *= SAFETY_FACTOR * self._compute_amplitude(precision)
        neutral_value = 0 if self.kind in (*ADDITIVE_KINDS, "terms") else 1
        return Tensor((noise + neutral_value).astype(self.input_dtype), self.name)

    def _compute_amplitude(self, precision: str) -> float:
        """Return the expected rounding error of this noise kind in `precision`."""
        dtype_bits = DTYPES[self.dtype].mantissa_bits
        # 16-bit floats are accumulated in float32.
        half_ulp = 2.0 ** -(max(dtype_bits, 23) + 1)
        if self.kind in ("absolute", "gate", "fading", "terms"):
            return 2 * half_ulp
        if self.kind == "underflow":
            return 2.0**-25
        if self.kind == "hybrid":
            return HYBRID_ERROR
        precision_bits = MANTISSA_BITS.get(precision, dtype_bits)
        if precision == "tf32" and self.kind != "operand":
            precision_bits = dtype_bits
        if (mantissa_bits := min(dtype_bits, precision_bits)) < 23:
            # Most kernels are fused, and round once where the graph has several operators.
            return 2.0 ** -(mantissa_bits + 1) * (1 if self.kind == "operand" else 0.5)
        return HALF_ULPS.get(self.kind, 1) * half_ulp


def compute_site_offset(site_index: int) -> int:
    """Return the table index at which a site's noise starts."""
    return site_index * 1543 % TABLE_LENGTH
