"""Reproduce the random stream of ONE's tools: one libstdc++ minstd_rand for all inputs."""

import ctypes
import functools
from collections.abc import Callable

import numpy as np

from goldrun.storage.input_spec import LATEST_GENERATOR_VERSIONS
from goldrun.tensors.arrays import Array

MODULUS, MULTIPLIER = 2147483647, 48271
BATCH_SIZE = 1 << 14


@functools.cache
def _compute_multiplier_powers() -> Array:
    """Return MULTIPLIER to the powers 1 to BATCH_SIZE, modulo MODULUS."""
    powers = np.array([MULTIPLIER], np.int64)
    while powers.size < BATCH_SIZE:
        powers = np.concatenate([powers, powers * powers[-1] % MODULUS])
    return powers


@functools.cache
def _load_logf() -> Callable[[float], float]:
    """Load the C library's logf, because numpy's log rounds 10% of the samples differently."""
    function = ctypes.CDLL(None).logf
    function.argtypes, function.restype = [ctypes.c_float], ctypes.c_float
    return function


class NnfwStream:
    def __init__(self, seed: int) -> None:
        self._state = seed % MODULUS or 1
        self._unused_samples = np.empty(0, np.float32)  # normal samples are generated in pairs

    def sample(
        self, dtype: str, size: int, version: int = LATEST_GENERATOR_VERSIONS["nnfw"]
    ) -> Array:
        """Return `size` values, which the caller casts to `dtype`.

        Version 2 equals ONE's RandomGenerator on x86-64, where a cast from float to an integer
        type truncates and then wraps. Version 1 exists for stored input specs: it samples uint32
        and uint64 like int32, rounds the 8-bit scaling once, and clamps int8 samples at 0.
        """
        if dtype in ("int32", "int64", "bool") or (version == 1 and dtype in ("uint32", "uint64")):
            return self._sample_integers(2 if dtype == "bool" else 100, size)
        normal = self._sample_normal(size)
        if dtype not in ("uint8", "int8"):
            return normal.astype(np.int64) if "int" in dtype else normal
        limits, shifted = np.iinfo(dtype), normal + np.float32(5)
        if version == 1:
            scaled, lower_bound = shifted * np.float32(25.5), 0
        else:
            scaled, lower_bound = shifted * np.float32(255) / np.float32(10), limits.min
        truncated = np.maximum(scaled, lower_bound).astype(np.int64)
        return np.where(scaled > 255, limits.max, truncated).astype(dtype)

    def _sample_integers(self, limit: int, size: int) -> Array:
        """Return `size` integers in [0, `limit`), by libstdc++'s rejection sampling."""
        step, chunks = (MODULUS - 2) // limit, []
        while size:
            states = self._state * _compute_multiplier_powers() % MODULUS
            accepted = np.flatnonzero(states - 1 < step * limit)[:size]
            chunks.append((states[accepted] - 1) // step)
            self._state, size = int(states[accepted[-1]]), size - accepted.size
        return np.concatenate(chunks)

    def _sample_normal(self, size: int) -> Array:
        """Return `size` normal samples with standard deviation 2, by the polar method."""
        chunks, sample_count = [self._unused_samples], self._unused_samples.size
        while sample_count < size:
            states = self._state * _compute_multiplier_powers() % MODULUS
            uniform = np.minimum(
                (states - 1).astype(np.float32) / np.float32(2**31), np.float32(1 - 2**-24)
            )
            x, y = 2 * uniform[0::2] - 1, 2 * uniform[1::2] - 1
            radius = x * x + y * y
            accepted = np.flatnonzero((radius <= 1) & (radius > 0))[
                : (size - sample_count + 1) // 2
            ]
            logs = np.array(list(map(_load_logf(), radius[accepted].tolist())), np.float32)
            factor = np.sqrt(-2 * logs / radius[accepted])
            chunks.append(
                np.stack([y[accepted] * factor, x[accepted] * factor], axis=1).reshape(-1) * 2
            )
            self._state, sample_count = (
                int(states[2 * accepted[-1] + 1]),
                sample_count + 2 * accepted.size,
            )
        samples = np.concatenate(chunks)
        self._unused_samples = samples[size:]
        return samples[:size]
