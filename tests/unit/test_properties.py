"""Property tests: the kernel against a scalar oracle, and round trips of tensor files."""

import cmath
import math
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from goldrun.api import Absent, Map, Quantization, Sequence, Tensor, compare, dump, load
from goldrun.comparison import kernel, scan
from goldrun.comparison.outputs import compare_outputs
from goldrun.comparison.scale import scale_limits
from goldrun.comparison.tensors import DetailLevel
from goldrun.comparison.tolerance import Policy, Tolerance, resolve_limits
from goldrun.tensors.arrays import get_numpy_dtype
from goldrun.tensors.dtypes import DTYPES, get_item_size
from goldrun.tensors.hdf5 import read, write
from goldrun.tensors.values import BLOCK_SIZE, get_structure, iterate_tensors

NUMERIC_DTYPES = [name for name in DTYPES if name != "string"]
SHAPES = st.lists(st.integers(0, 5), max_size=4).map(tuple)
SEEDS = st.integers(0, 2**32)


def sample_bit_patterns(dtype, shape, rng):
    """Return an array of random bit patterns, which include NaN, infinities and subnormals."""
    byte_limit = 2 if dtype == "bool" else 2 ** min(8, DTYPES[dtype].bits)
    octets = rng.integers(0, byte_limit, math.prod(shape) * get_item_size(dtype), np.uint8)
    return octets.view(get_numpy_dtype(dtype)).reshape(shape)


@st.composite
def draw_pair(draw):
    dtype, rng = draw(st.sampled_from(NUMERIC_DTYPES)), np.random.default_rng(draw(SEEDS))
    shape = draw(SHAPES | st.integers(1, 70).map(lambda size: (size,)))
    golden, other = sample_bit_patterns(dtype, shape, rng), sample_bit_patterns(dtype, shape, rng)
    if DTYPES[dtype].kind in ("float", "complex") and draw(st.booleans()):
        real = rng.normal(size=shape) * 10.0 ** draw(st.integers(-6, 2))
        noise = 1 + rng.normal(size=shape) * 10.0 ** draw(st.integers(-7, 0))
        golden, other = (np.asarray(x).astype(get_numpy_dtype(dtype)) for x in (real, real * noise))
    changed = rng.random(shape) < draw(st.sampled_from([0, 0.05, 1]))
    candidate = golden.copy()
    candidate[changed] = other[changed]
    return dtype, golden, candidate


def to_scalars(array, dtype):
    kind = DTYPES[dtype].kind
    return list(map({"float": float, "complex": complex}.get(kind, int), array.reshape(-1)))


def compute_expected_errors(dtype, golden, candidate, limits):
    """Return the mismatch count, maximum error and relative L2 error, element by element."""
    mismatch_count, errors, magnitudes = 0, [], []
    for g, c in zip(to_scalars(golden, dtype), to_scalars(candidate, dtype), strict=True):
        if isinstance(g, int):
            mismatch_count += abs(c - g) > limits.steps
        elif not all(map(math.isfinite, (g.real, g.imag, c.real, c.imag))):
            parts = ((g.real, c.real), (g.imag, c.imag))
            mismatch_count += not all(a == b or (a != a and b != b) for a, b in parts)
            continue
        else:
            mismatch_count += abs(c - g) > limits.atol + limits.rtol * abs(g)
        errors.append(abs(c - g))
        magnitudes.append(abs(g))
    golden_norm, error_norm = math.hypot(*magnitudes), math.hypot(*errors)
    if golden_norm:
        rel_l2 = error_norm / golden_norm
    elif error_norm:
        rel_l2 = math.inf
    else:
        rel_l2 = 0
    return mismatch_count, max(errors, default=0), rel_l2


@settings(max_examples=1500)
@given(
    draw_pair(),
    st.sampled_from([Tolerance(), Tolerance("onnx"), Tolerance(atol=0.01, steps=2)]),
    st.sampled_from([3, 16, 1 << 15]),
    st.sampled_from([1, kernel.MIN_FLOAT32_BLOCK_SIZE]),
)
def test_kernel_agrees_with_the_oracle(pair, tolerance, block_size, min_float32_block_size):
    with mock.patch.object(kernel, "MIN_FLOAT32_BLOCK_SIZE", min_float32_block_size):
        assert_matches_oracle(pair, tolerance, block_size)


@settings(max_examples=30)
@given(SEEDS, st.sampled_from(["float32", "float16", "bfloat16"]), st.integers(-2, 2))
def test_float32_path_agrees_with_the_oracle_at_the_limit(seed, dtype, exponent):
    rng, tolerance = np.random.default_rng(seed), Tolerance(atol=1e-3, rtol=0.25)
    golden = (rng.normal(size=kernel.MIN_FLOAT32_BLOCK_SIZE) * 10.0**exponent).astype(
        get_numpy_dtype(dtype)
    )
    golden_float64 = golden.astype("f8")
    candidate = (golden_float64 + 1e-3 + 0.25 * abs(golden_float64)).astype(golden.dtype)
    with mock.patch.object(kernel.Kernel, "_add_wide", side_effect=AssertionError):
        assert_matches_oracle((dtype, golden, candidate), tolerance, scan.BLOCK_SIZE)


def assert_matches_oracle(pair, tolerance, block_size):
    dtype, golden, candidate = pair
    limits = scale_limits(resolve_limits(tolerance, dtype, False), Tensor(golden))
    with np.errstate(all="ignore"):
        try:
            mismatch_count, max_error, rel_l2 = compute_expected_errors(
                dtype, golden, candidate, limits
            )
        except OverflowError:
            return  # the oracle overflows float64
    with mock.patch.object(scan, "BLOCK_SIZE", block_size):
        (verdict,) = compare(golden, candidate, tolerance).verdicts
    assert (verdict.status == "identical") == (golden.tobytes() == candidate.tobytes())
    assert verdict.mismatches == mismatch_count
    element_pairs = zip(to_scalars(golden, dtype), to_scalars(candidate, dtype), strict=True)
    if mismatch_count and not any(
        cmath.isfinite(g) and cmath.isfinite(c) for g, c in element_pairs
    ):
        assert verdict.status == "fail" and verdict.max_abs is verdict.rel_l2 is None
    elif math.isfinite(max_error) and not math.isnan(rel_l2):
        assert verdict.max_abs == (
            max_error if isinstance(max_error, int) else pytest.approx(max_error)
        )
        assert verdict.rel_l2 == pytest.approx(rel_l2, rel=1e-4, abs=1e-30)
        exceeds_rel_l2 = limits.rel_l2 is not None and rel_l2 > limits.rel_l2
        if exceeds_rel_l2 and limits.floor and max_error <= limits.floor and rel_l2 <= 0.25:
            values = to_scalars(golden, dtype) + to_scalars(candidate, dtype)
            exceeds_rel_l2 = not all(isinstance(x, float) and x >= -limits.floor for x in values)
        has_region = bool(limits.gross_rtol) and has_gross_error_region(
            golden, candidate, dtype, limits
        )
        assert (verdict.status == "fail") == bool(mismatch_count or exceeds_rel_l2 or has_region)


def has_gross_error_region(golden, candidate, dtype, limits):
    element_pairs = zip(to_scalars(golden, dtype), to_scalars(candidate, dtype), strict=True)
    is_gross_error = [
        abs(c - g) > limits.gross_rtol * abs(g) + limits.floor for g, c in element_pairs
    ]
    is_gross_error = np.reshape(is_gross_error, golden.shape)
    regions = [is_gross_error]
    for axis in range(is_gross_error.ndim):
        regions.extend(np.moveaxis(is_gross_error, axis, 0))
    return any(
        region.size >= 4 and region.sum() >= min(region.size, max(8, region.size / 4))
        for region in regions
    )


@settings(max_examples=300)
@given(draw_pair())
def test_proposed_tolerance_passes(pair):
    _, golden, candidate = pair
    (verdict,) = compare(golden, candidate).verdicts
    if verdict.status == "fail" and verdict.details.would_pass:
        assert compare(golden, candidate, verdict.details.would_pass)


@given(SEEDS, st.sampled_from([7, 1 << 15]))
def test_statistics_follow_their_definitions(seed, block_size):
    rng = np.random.default_rng(seed)
    golden = rng.normal(size=(3, 20)).astype("f4")
    candidate = golden + rng.normal(0, 0.3, golden.shape).astype("f4")
    with mock.patch.object(scan, "BLOCK_SIZE", block_size):
        (verdict,) = compare(golden, candidate).verdicts
    g, c, details = golden.astype("f8"), candidate.astype("f8"), verdict.details
    error = abs(c - g)
    expected = {
        verdict.mean_abs: error.mean(),
        verdict.mse: (error**2).mean(),
        verdict.cosine: (g * c).sum() / np.linalg.norm(g) / np.linalg.norm(c),
        details.mape: 100 * (error / abs(g)).mean(),
        details.mpeir: error.max() / np.ptp(g),
        details.snr_db: 10 * np.log10((g**2).sum() / (error**2).sum()),
        details.top5: len({*g.argsort(None)[-5:]} & {*c.argsort(None)[-5:]}) / 5,
    }
    assert list(expected) == pytest.approx(list(expected.values()), rel=1e-4)
    assert details.largest_abs.index == np.unravel_index(error.argmax(), g.shape)
    assert details.largest_rel.index == np.unravel_index((error / abs(g)).argmax(), g.shape)
    assert sum(details.histogram) == golden.size


@st.composite
def draw_tensor(draw):
    dtype, shape = draw(st.sampled_from(list(DTYPES))), draw(SHAPES)
    if dtype == "string":
        size = math.prod(shape)
        texts = draw(st.lists(st.text(max_size=4), min_size=size, max_size=size))
        return Tensor(np.array(texts, object).reshape(shape))
    scales = [None, Quantization((0.1,), (3,)), Quantization((0.5, 0.25), (0, 1), 0)]
    quantization = draw(st.sampled_from(scales)) if "int" in dtype else None
    return Tensor(
        sample_bit_patterns(dtype, shape, np.random.default_rng(draw(SEEDS))), "", quantization
    )


VALUES = st.recursive(
    draw_tensor() | st.builds(Absent) | st.builds(Map, draw_tensor(), draw_tensor()),
    lambda inner: st.builds(Sequence, st.lists(inner, max_size=3)),
    max_leaves=4,
)


def get_content(value):
    return get_structure(value), [
        (
            tensor.dtype,
            tensor.shape,
            tensor.quantization,
            tensor.array.tolist() if tensor.dtype == "string" else tensor.array.tobytes(),
        )
        for _, tensor in iterate_tensors(value, "")
    ]


@settings(max_examples=400)
@given(st.dictionaries(st.text(max_size=6), VALUES, min_size=1, max_size=12), st.booleans())
def test_file_round_trip_preserves_values_and_bytes(tmp_path_factory, values_by_name, is_large):
    directory = tmp_path_factory.mktemp("round-trip")
    with (
        mock.patch("goldrun.tensors.values.BLOCK_SIZE", 7 if is_large else BLOCK_SIZE),
        mock.patch.object(
            read, "MAX_EAGER_FILE_BYTES", 0 if is_large else read.MAX_EAGER_FILE_BYTES
        ),
    ):
        dump(directory / "a.h5", values_by_name)
        loaded = load(directory / "a.h5")
        write._layout_cache.clear()
        dump(directory / "b.h5", loaded)
    for (name, value), loaded_value in zip(values_by_name.items(), loaded, strict=True):
        value.name = name
        assert get_content(loaded_value) == get_content(value)
    assert (directory / "a.h5").read_bytes() == (directory / "b.h5").read_bytes()


def test_parallel_comparison_finds_the_mismatch_in_every_chunk(tmp_path):
    golden = np.random.default_rng(0).normal(size=2_000_003).astype("f4")
    candidate = golden.copy()
    candidate[[0, 1_000_001, -1]] += 1
    dump(tmp_path / "g.h5", golden)
    dump(tmp_path / "c.h5", candidate)
    with mock.patch.object(scan, "MIN_PARALLEL_SIZE", 1000):
        loaded_pair = load(tmp_path / "g.h5"), load(tmp_path / "c.h5")
        (verdict,) = compare_outputs(*loaded_pair, Policy(), DetailLevel(process_count=3))
    assert verdict.mismatches == 3
    worst_indices = {element.index for element in verdict.details.worst[:3]}
    assert worst_indices == {(0,), (1_000_001,), (2_000_002,)}
