"""Propose edge cases of size: 0, 1, small, odd, unequal, near vector widths, and long."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, cycle

from goldrun.analysis.edge_cases.candidate import EdgeCaseCandidate, is_small_graph
from goldrun.analysis.inputs.dims import AxisRole, find_position_limit
from goldrun.analysis.inputs.infer import InputAnalysis
from goldrun.graph.graph import contains_operator
from goldrun.graph.operator_spec import Category, Trait
from goldrun.storage.edge_case_spec import EdgeCase

AXIS_LABELS = {
    AxisRole.BATCH: "batch",
    AxisRole.SEQUENCE: "sequence",
    AxisRole.PAST: "past",
    AxisRole.HEIGHT: "height",
    AxisRole.WIDTH: "width",
    AxisRole.CHANNELS: "channels",
    AxisRole.SAMPLES: "samples",
    AxisRole.PLAIN: "size",
}
IMAGE_AXES = (AxisRole.HEIGHT, AxisRole.WIDTH)
FLEXIBLE_AXES = (AxisRole.SEQUENCE, AxisRole.PLAIN, AxisRole.PAST)
LONG_LENGTH = 131  # exceeds the 128 tokens within which relative positions are distinguished
INTERPOLATION_SIZES = [(12, 36), (20, 28), (44, 52), (30, 50)]

Sizes = dict[str, int]


class SizeEdgeCases:
    def __init__(self, analysis: InputAnalysis) -> None:
        self._analysis, self._is_small = analysis, is_small_graph(analysis.graph)
        self._ranges = {n: dim.range for n, dim in analysis.input_spec.dims.items() if dim.range}
        self._axes = {
            name: axis
            for name, axis in analysis.axis_roles.items()
            if axis is not AxisRole.FIXED and (name in analysis.free_dims or name in self._ranges)
        }
        self._unit_batch = dict.fromkeys(self._find_dims(AxisRole.BATCH), 1)
        self._inner_dims = [name for name in self._axes if name not in self._unit_batch]

    def propose_cases(self) -> Iterator[EdgeCaseCandidate]:
        """Yield cases that vary the dynamic dimensions, within their configured ranges."""
        if self._is_small:
            candidates = self._propose_small_model_cases()
        else:
            candidates = self._propose_large_model_cases()
        for candidate in chain(self._propose_common_cases(), candidates):
            candidate.variants[:] = [
                case for case in candidate.variants if self._is_allowed(case.sizes)
            ]
            if candidate.variants:
                yield candidate

    def list_value_case_sizes(self) -> list[Sizes]:
        """Return sizes for the value edge cases: small, but with room for each special value."""
        variants = [self._unit_batch]
        if self._is_small:
            element_count = sum(
                map(math.prod, self._analysis.input_spec.resolve_shapes(0).values())
            )
            batch_size = 2 if self._inner_dims or element_count > 4096 else 8
            batch = dict.fromkeys(self._unit_batch, batch_size)
            variants = [batch | _assign_sizes(self._inner_dims, *s) for s in ((42, 18), (32,))]
        return [sizes for sizes in variants if self._is_allowed(sizes)]

    def _propose_common_cases(self) -> Iterator[EdgeCaseCandidate]:
        """Yield the cases for any model size: axes of length 1, and an empty cache."""
        yield _build_case("batch-1", "a batch of one", self._unit_batch)
        if past_dims := self._find_dims(AxisRole.PAST):
            empty = self._unit_batch | dict.fromkeys(past_dims, 0)
            yield _build_case("past-0", "a prompt, with nothing cached", empty)
            tokens = dict.fromkeys(self._find_dims(AxisRole.SEQUENCE), 1)
            yield _build_case("single-token", "one step of decoding", self._unit_batch | tokens)
        for axis in (AxisRole.SEQUENCE, AxisRole.PLAIN, *(IMAGE_AXES if self._is_small else ())):
            ones = dict.fromkeys(self._find_dims(axis), 1)
            yield _build_case(f"{AXIS_LABELS[axis]}-1", "an axis of one element", ones)

    def _propose_large_model_cases(self) -> Iterator[EdgeCaseCandidate]:
        """Yield cases that avoid tiny images, which a deep network would downsample to size 0."""
        if image_dims := self._find_dims(*IMAGE_AXES):
            for label, sides in (("odd", [(97, 131)]), ("small", [(32, 64), (64, 96)])):
                variants = [self._unit_batch | _assign_sizes(image_dims, *s) for s in sides]
                yield _build_case(f"sides-{label}", f"a picture with {label} sides", *variants)
        if sample_dims := self._find_dims(AxisRole.SAMPLES):
            sizes = self._unit_batch | _assign_sizes(sample_dims, 4001)
            yield _build_case("samples-odd", "an odd number of samples", sizes)
        if not (dims := self._find_dims(*FLEXIBLE_AXES)):
            return
        ones = self._unit_batch | _assign_sizes(dims, 1)
        yield _build_case("sizes-1", "every axis has one element", ones)
        unequal = self._unit_batch | _assign_sizes(dims, 3, 5, 2, 7)
        yield _build_case("sizes-small", "short axes, each of another size", unequal)
        limit = find_position_limit(self._analysis.graph) or LONG_LENGTH
        is_covered = any(limit in self._analysis.input_spec.dims[name].sizes for name in dims)
        if not (self._analysis.has_value_dependent_cost or is_covered):
            long_dims = self._find_dims(AxisRole.PAST) or dims
            base = self._unit_batch | _assign_sizes(dims, 2)
            max_length = limit if long_dims == dims else limit - 2
            lengths = dict.fromkeys(min(size, max_length) for size in (1024, LONG_LENGTH, 67))
            variants = [base | _assign_sizes(long_dims, size) for size in lengths]
            yield _build_case("long", "far positions, up to the end of their table", *variants)

    def _propose_small_model_cases(self) -> Iterator[EdgeCaseCandidate]:
        """Yield cases with empty, odd, equal and long axes, for a small graph."""
        all_dims, nodes = list(self._axes), self._analysis.graph.all_nodes
        interpolates = contains_operator(nodes, Category.INTERPOLATION)
        inner_dims = self._inner_dims or all_dims
        if contains_operator(nodes, Trait.DEFINED_ON_EMPTY):
            for name in list(dict.fromkeys(inner_dims + all_dims))[:3]:
                variants = [{name: 0}, _assign_sizes(self._find_dims(self._axes[name]), 0)]
                candidate = _build_case(f"{name}-0", "an axis with no elements", *variants)
                yield replace(candidate, may_be_infinite=True)
        odd = (_assign_sizes(inner_dims, *s) for s in ((13, 19, 11, 7), (37, 43, 41), (13,)))
        yield _build_case("sizes-odd", "odd sizes, each another", *odd)
        dims = (dim for spec in self._analysis.input_spec.inputs for dim in spec.shape)
        static_size = next((dim for dim in dims if isinstance(dim, int) and 1 < dim <= 32), 4)
        equal = _assign_sizes(all_dims, static_size)
        yield _build_case("sizes-equal", "axes that can be mistaken for each other", equal)
        if self._inner_dims:
            yield from self._propose_non_batch_cases()
        for sides in INTERPOLATION_SIZES if interpolates else ():
            reason = "a scale that no float holds, which puts coordinates halfway between pixels"
            yield _build_case(f"sizes-{sides[0]}", reason, _assign_sizes(self._inner_dims, *sides))
        if inner_dims:
            # Coordinates are computed in floats, whose error grows along the axis.
            lengths = [257] if interpolates else [4099, 1031, 257]
            if limit := find_position_limit(self._analysis.graph):
                lengths = [limit]
            long_dims = self._find_dims(self._axes[inner_dims[-1]])
            base = _assign_sizes(inner_dims, 9)
            variants = [base | _assign_sizes(long_dims, size) for size in lengths]
            yield _build_case(
                "long", "an axis of many blocks, or to the end of its table", *variants
            )

    def _propose_non_batch_cases(self) -> Iterator[EdgeCaseCandidate]:
        """Yield cases with short or unaligned non-batch axes, and one with a batch of 17."""
        inner_dims = self._inner_dims
        yield _build_case("sizes-1", "every axis has one element", dict.fromkeys(self._axes, 1))
        smallest = [_assign_sizes(inner_dims, size) for size in (2, 3, 4, 5, 7, 8, 11, 16, 32)]
        yield _build_case("sizes-smallest", "the shortest axes above 1 that it takes", *smallest)
        for label, reason, *choices in (
            ("small", "axes shorter than a window or a vector", (3, 4, 2), (5, 6, 4), (3,)),
            ("even", "even sizes that 4 does not divide", (10, 6, 14), (34, 38), (10,)),
            ("past-vector", "one element more, or less, than whole vectors", (65, 31, 17), (65,)),
        ):
            variants = [_assign_sizes(inner_dims, *sizes) for sizes in choices]
            yield _build_case(f"sizes-{label}", reason, *variants)
        for name in inner_dims[:3]:
            if len(self._find_dims(self._axes[name])) > 1:
                yield _build_case(f"{name}-1", "one element, beside longer axes", {name: 1})
        if batch := dict.fromkeys(self._unit_batch, 17):
            variants = [batch | _assign_sizes(inner_dims, size) for size in (9, 32)]
            yield _build_case("batch-17", "more rows than one block holds", *variants)

    def _find_dims(self, *axes: AxisRole) -> list[str]:
        """Return the names of the resizable dimensions whose role is one of `axes`."""
        return [name for name, axis in self._axes.items() if axis in axes]

    def _is_allowed(self, sizes: Sizes) -> bool:
        """Return whether `sizes` is non-empty and within the ranges that the config sets."""
        ranges = ((size, self._ranges.get(name, (size, size))) for name, size in sizes.items())
        return bool(sizes) and all(low <= size <= high for size, (low, high) in ranges)


def _assign_sizes(names: list[str], *sizes: int) -> Sizes:
    """Map `names` to `sizes` in order, repeating `sizes` as needed."""
    return dict(zip(names, cycle(sizes)))


def _build_case(label: str, reason: str, *variants: Sizes) -> EdgeCaseCandidate:
    """Build a case with one variant for each mapping of dimension names to sizes."""
    return EdgeCaseCandidate(label, [EdgeCase(reason, sizes) for sizes in variants])
