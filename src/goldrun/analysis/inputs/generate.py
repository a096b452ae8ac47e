"""Generate a case's inputs from an input spec and a seed, with one random stream per input."""

import hashlib
import math

import numpy as np

from goldrun.analysis.inputs.nnfw import NnfwStream
from goldrun.storage.input_spec import InputSpec, TensorSpec
from goldrun.tensors.arrays import Array, get_numpy_dtype
from goldrun.tensors.dtypes import DTYPES, get_integer_range
from goldrun.tensors.values import Map, Sequence, Tensor, Value, rename_value

WORDS = ["", "the", "cat", "Sat", "on mat", "naïve", "猫", "42", "3.5", "a,b"]
SEQUENCE_LENGTH = 3


def generate_inputs(input_spec: InputSpec, seed: int) -> list[Value]:
    """Return one named value for each input in `input_spec`, determined by `seed`."""
    sizes, shapes, nnfw_stream = (
        input_spec.resolve_sizes(seed),
        input_spec.resolve_shapes(seed),
        NnfwStream(seed),
    )
    values = []
    for spec in input_spec.inputs:
        generator = ValueGenerator(spec, seed, nnfw_stream)
        if spec.bound:
            size = sizes[spec.bound]
            generator.high = max(0, size if spec.kind == "lengths" else size - 1)
        value = generator.generate_value(spec.containers, shapes[spec.name])
        values.append(rename_value(value, spec.name))
    return values


def create_rng(seed: int, name: str) -> np.random.Generator:
    """Return a random generator whose stream depends only on `seed` and `name`."""
    key = hashlib.sha256(f"{seed}:{name}".encode()).digest()
    return np.random.Generator(np.random.PCG64(int.from_bytes(key)))


class ValueGenerator:
    def __init__(self, spec: TensorSpec, seed: int, nnfw_stream: NnfwStream) -> None:
        self.spec, self.seed, self.nnfw_stream = spec, seed, nnfw_stream
        self.rng = create_rng(seed, spec.name)
        self.low, self.high = spec.low, spec.high

    def generate_value(self, containers: tuple[str, ...], shape: tuple[int, ...]) -> Value:
        """Generate tensors of `shape`, nested in `containers` from outermost to innermost."""
        if not containers:
            return self._generate_tensor(shape)
        outer, inner = containers[0], containers[1:]
        if outer == "sequence":
            return Sequence([self.generate_value(inner, shape) for _ in range(SEQUENCE_LENGTH)])
        if outer == "map":
            keys = sorted(WORDS[1:5]) if self.spec.key_dtype == "string" else [0, 1, 2, 3]
            return Map(Tensor(keys), self._generate_tensor((len(keys),)))
        return self.generate_value(inner, shape)

    def _generate_tensor(self, shape: tuple[int, ...]) -> Tensor:
        """Generate an unnamed tensor of `shape` with the sampler that `spec.kind` selects."""
        spec, dtype = self.spec, get_numpy_dtype(self.spec.dtype)
        size = math.prod(shape)
        if not size:
            array = np.empty(shape, dtype)
        elif spec.kind in ("fill", "value"):
            array = np.resize(np.array(spec.value, dtype), shape)
        elif spec.kind == "mask":
            array = self._sample_mask(shape)
        elif spec.kind == "distinct":
            array = self._sample_distinct(shape)
        elif spec.kind == "integers":
            array = self._sample_integers(size, shape[-1] if shape else 1)
        else:
            sample = getattr(self, f"_sample_{spec.kind}")
            array = sample(size)
            if dtype.kind == "c" and spec.kind in ("normal", "uniform"):
                array = array + 1j * sample(size)
        return Tensor(array.astype(dtype, copy=False).reshape(shape), "", spec.quantization)

    def _sample_normal(self, size: int) -> Array:
        """Sample N(0, 1), or a normal distribution clipped to the range at 3 deviations."""
        is_double = DTYPES[self.spec.dtype].mantissa_bits > 23
        samples = self.rng.standard_normal(size, np.float64 if is_double else np.float32)
        if self.low is None or self.high is None:
            return np.abs(samples) if self.spec.dtype == "float8_e8m0fnu" else samples
        mean, stddev = self.low / 2 + self.high / 2, self.high / 6 - self.low / 6
        samples = np.clip(mean + stddev * samples.astype(np.float64), self.low, self.high)
        return np.rint(samples) if DTYPES[self.spec.dtype].kind in ("int", "bool") else samples

    def _sample_uniform(self, size: int) -> Array:
        """Return `size` floats, distributed uniformly between `low` and `high`."""
        assert self.low is not None and self.high is not None
        fraction = self.rng.random(size)
        return self.low * (1 - fraction) + self.high * fraction

    def _sample_integers(self, size: int, row_length: int) -> Array:
        """Return a shuffled stratified sample of the range, with its bounds in an unpadded row."""
        assert self.low is not None and self.high is not None
        low, high = int(self.low), int(self.high)
        dtype = np.uint64 if high >= 2**63 else np.int64
        if high - low > 2**40:
            samples = self.rng.integers(low, high, size, dtype, endpoint=True)
        else:
            offsets = (np.arange(size) + self.rng.random(size)) / size * (high - low + 1)
            offsets = np.minimum(offsets.astype(dtype), high - low)
            samples = self.rng.permutation(offsets) + dtype(low)
        if row_length >= 8:
            samples[self.rng.choice(row_length, 2, replace=False)] = low, high
        elif self.seed % 4 < 2:
            samples[0] = (high, low)[self.seed % 4]
        return samples

    def _sample_distinct(self, shape: tuple[int, ...]) -> Array:
        """Sample indices that are unique along axis `spec.value`, if the range is large enough."""
        axis, index_count = self.spec.value, int(self.high or 0) + 1
        moved_shape = np.moveaxis(np.empty(shape), axis, -1).shape
        permutation = self.rng.permutation(index_count)
        starts = self.rng.integers(index_count, size=(*moved_shape[:-1], 1))
        indices = permutation[(starts + np.arange(moved_shape[-1])) % index_count]
        return np.moveaxis(indices, -1, axis)

    def _sample_choice(self, size: int) -> Array:
        """Return `size` copies of the entry of `spec.value` that the seed selects."""
        return np.full(size, self.spec.value[self.seed % len(self.spec.value)])

    def _sample_boxes(self, size: int) -> Array:
        """Sample rows of (x1, y1, x2, y2)."""
        return np.sort(self._sample_uniform(size).reshape(-1, 2, 2), axis=1)

    def _sample_lengths(self, size: int) -> Array:
        """Sample lengths. The first is the maximum, as models size their masks by the longest."""
        longest = int(self.high or 0)
        lengths = self.rng.integers((longest + 1) // 2, max(longest, (longest + 1) // 2 + 1), size)
        lengths[0] = longest
        return lengths

    def _sample_mask(self, shape: tuple[int, ...]) -> Array:
        """Sample a padding mask: each row is unmasked up to a random length, then masked."""
        width = shape[-1] if shape else 1
        row_count = math.prod(shape) // width
        self.high, unmasked = width, self.spec.high
        lengths = self._sample_lengths(row_count + 1)
        # A single row is padded for every other seed.
        lengths = lengths[1:] if row_count == 1 and self.seed % 2 == 0 else lengths[:-1]
        return np.where(np.arange(width) < lengths[:, None], unmasked or 0, self.spec.low or 0)

    def _sample_increasing(self, size: int) -> Array:
        """Return `size` consecutive values from 1 or `low`, wrapping within the range."""
        if self.low is None or self.high is None:
            return np.arange(1, size + 1)
        first = 1 if self.low <= 1 <= self.high else self.low
        span = min(math.floor(self.high - self.low) + 1, 2**62)
        return np.asarray(self.low + (first - self.low + np.arange(size)) % span)

    def _sample_edges(self, size: int) -> Array:
        """Sample the bounds of the range or dtype, and special values such as 0, 1 and -1."""
        dtype = self.spec.dtype
        specials: list[float]
        low: float
        high: float
        if DTYPES[dtype].kind in ("int", "bool"):
            low, high = get_integer_range(dtype)
            specials = [0, 1, -1]
        else:
            import ml_dtypes

            info = ml_dtypes.finfo(get_numpy_dtype(dtype))  # type: ignore[no-untyped-call]
            low, high = float(info.min), float(info.max)
            magnitudes = [float(info.smallest_subnormal), float(info.smallest_normal), 1.0]
            specials = [0.0, -0.0, *magnitudes, *(-magnitude for magnitude in magnitudes)]
        if self.low is not None and self.high is not None:
            low, high = self.low, self.high
        in_range = [value for value in specials if low <= value <= high]
        values = np.array([low, high, *in_range], get_numpy_dtype(dtype))
        return self.rng.permutation(np.resize(np.roll(values, -self.seed), size))

    def _sample_text(self, size: int) -> Array:
        """Sample `size` strings from the vocabulary in `spec.value`, or else from WORDS."""
        words = np.array(self.spec.value or WORDS, object)
        return np.asarray(words[self.rng.integers(len(words), size=size)])

    def _sample_nnfw(self, size: int) -> Array:
        """Return the next `size` values of the random stream that reproduces ONE's tools."""
        return self.nnfw_stream.sample(self.spec.dtype, size, self.spec.generator_version)
