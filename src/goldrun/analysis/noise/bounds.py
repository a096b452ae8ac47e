"""Computes and caches the largest error that noise causes in each output of a case.

The cache persists across jobs and runs, so that a gross error needs no second simulation. It can
only confirm a failure.
"""

import functools
import math
from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np

from goldrun.analysis.noise.envelope import compute_absolute_error, compute_l2_norm
from goldrun.analysis.noise.simulator import SampleSet
from goldrun.base.code_keys import SourceIndex
from goldrun.base.files import write_atomically
from goldrun.base.hashes import FileCache, compute_digest
from goldrun.comparison.verdict import Verdict

GROSS_ERROR_FACTOR = 20  # multiple of the noise bound that no further sample would explain

NoiseBounds = dict[str, float]  # largest L2 error by output; omitted if noise changes its shape


def compute_noise_bounds(samples: SampleSet) -> NoiseBounds:
    """Return the largest L2 error of any perturbed sample, for each numeric output."""
    bounds = {}
    with np.errstate(all="ignore"):
        for label, expected in samples.unperturbed.items():
            perturbed = [sample.get(label) for sample in samples.perturbed]
            arrays = [item.array for item in perturbed if item and item.shape == expected.shape]
            if expected.dtype != "string" and len(arrays) == len(perturbed):
                bounds[label] = max(
                    compute_l2_norm(compute_absolute_error(item, expected.array)) for item in arrays
                )
    return bounds


def is_gross_error(verdict: Verdict, bounds: NoiseBounds) -> bool:
    """Return whether the failure in `verdict` is too large for further samples to explain."""
    if verdict.fault == "shape":
        return verdict.output in bounds
    error = math.sqrt((verdict.mse or 0) * verdict.elements)
    limit = GROSS_ERROR_FACTOR * bounds.get(verdict.output, math.inf)
    return verdict.status == "fail" and 0 < limit < error


class NoiseBoundsCache:
    def __init__(self, directory: Path | None, *key_parts: object) -> None:
        self._path = None
        if directory:
            self._path = directory / f"{compute_digest(_hash_sources(), *key_parts)}.msgpack"

    def read(self) -> NoiseBounds:
        """Return the cached bounds, or {} if the entry is missing or unreadable."""
        with suppress(OSError, msgspec.DecodeError):
            if self._path:
                return msgspec.msgpack.decode(self._path.read_bytes(), type=NoiseBounds)
        return {}

    def write(self, bounds: NoiseBounds) -> None:
        """Store `bounds` atomically, unless the cache has no directory."""
        if self._path:
            write_atomically(self._path, msgspec.msgpack.encode(bounds))


@functools.cache
def _hash_sources() -> str:
    """Return a hash of the code that determines the noise, including the operator tables."""
    packages = ["goldrun.analysis.noise", "goldrun.graph"]
    return compute_digest(SourceIndex(FileCache()).hash_modules(packages))
