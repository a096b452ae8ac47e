"""Generate the inputs of an edge case, using only exact arithmetic so all machines agree."""

import numpy as np

from goldrun.analysis.inputs.generate import create_rng, generate_inputs
from goldrun.storage.edge_case_spec import EdgeCase, SamplingSpec
from goldrun.storage.input_spec import InputSpec
from goldrun.tensors.arrays import Array
from goldrun.tensors.values import Tensor, Value

KNOT_SPACING = 16


def generate_edge_case_inputs(input_spec: InputSpec, edge_case: EdgeCase) -> list[Value]:
    """Generate inputs with the sizes and seed of `edge_case`, then apply its `draws`."""
    input_spec = input_spec.pin_sizes(edge_case.sizes)
    values, sizes = (
        generate_inputs(input_spec, edge_case.seed),
        input_spec.resolve_sizes(edge_case.seed),
    )
    draws = {name: draw for draw in edge_case.draws for name in draw.inputs}
    for index, (spec, value) in enumerate(zip(input_spec.inputs, values, strict=True)):
        if (draw := draws.get(spec.name)) and isinstance(value, Tensor) and value.size:
            rng = create_rng(edge_case.seed, f"edge:{spec.name}")
            if draw.kind == "from-end":
                array = _make_indices_negative(value.array, draw, sizes.get(spec.bound, 0))
            else:
                array = _apply_draw(draw, value.array, rng)
            values[index] = Tensor(array.astype(value.array.dtype), spec.name, spec.quantization)
    return values


def _apply_draw(draw: SamplingSpec, base: Array, rng: np.random.Generator) -> Array:
    """Return the values that `draw` specifies, given the array `base` that the seed generated."""
    shape, size = base.shape, base.size
    if draw.kind in ("normal", "one-sided", "smooth"):
        samples = (
            _sample_smooth(shape, rng) if draw.kind == "smooth" else rng.standard_normal(shape)
        )
        samples = np.abs(samples) if draw.kind == "one-sided" else samples
        return np.asarray(samples * draw.scale + draw.offset)
    if draw.kind in ("magnitudes", "positive-magnitudes"):
        return _sample_magnitudes(draw, base, rng).reshape(shape)
    if draw.kind == "scaled":
        return np.asarray(base * draw.scale)
    if draw.kind == "mirrored":
        return np.atleast_1d(base)[..., ::-1].reshape(shape)
    points = np.array([float(p) if isinstance(p, str) else p for p in draw.points], base.dtype)
    if draw.kind == "in-order":
        return np.resize(points, shape)
    if draw.kind == "points":
        return rng.permutation(np.tile(points, size // len(points) + 1)[:size]).reshape(shape)
    result = np.atleast_1d(base).copy()
    if draw.kind == "sprinkled":
        indices = rng.permutation(size)[: max(size // 4, min(len(points), (size + 1) // 2))]
        result.flat[indices] = points  # numpy repeats them as needed
    elif draw.kind == "last-row":
        result[-1] = points[0]
    else:
        for axis in range(result.ndim):
            result[(0,) * axis + (slice(None),) + (0,) * (result.ndim - axis - 1)] = points[0]
        if len(result) > 1:
            result[0] = points[0]
    return result.reshape(shape)


def _sample_magnitudes(draw: SamplingSpec, base: Array, rng: np.random.Generator) -> Array:
    """Sample values whose base-2 exponents evenly cover the range in `draw.points`."""
    size, (low, high) = base.size, map(int, draw.points)
    exponents = rng.permutation(high - 1 - np.arange(size) % (high - low))
    if base.dtype.kind in "iu":
        samples = rng.integers(1 << exponents, 2 << exponents)
    else:
        samples = np.ldexp(1 + rng.random(size), exponents)
    if draw.kind == "magnitudes":
        samples = samples * rng.choice([-1, 1], size)
    return np.asarray(samples)


def _make_indices_negative(indices: Array, draw: SamplingSpec, dynamic_size: int) -> Array:
    """Subtract the axis size (`draw.points[0]`, else `dynamic_size`) from every other index."""
    negative = indices - int(draw.points[0] if draw.points else dynamic_size)
    return np.where(np.arange(indices.size).reshape(indices.shape) % 2, indices, negative)


def _sample_smooth(shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Sample random knots, and interpolate them linearly along each long axis."""
    knots = [size // KNOT_SPACING + 2 if size > KNOT_SPACING else size for size in shape]
    field = rng.standard_normal(knots)
    for axis, size in enumerate(shape):
        if size > KNOT_SPACING:
            knot, offset = np.divmod(np.arange(size), KNOT_SPACING)
            weight = (offset / KNOT_SPACING).reshape([-1] + [1] * (len(shape) - axis - 1))
            field = field.take(knot, axis) * (1 - weight) + field.take(knot + 1, axis) * weight
    return np.asarray(field)
