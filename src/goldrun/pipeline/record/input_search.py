"""The search for inputs that the reference accepts, when it rejects the inferred ones.

It first finds any inputs that run, with nearly every size set to 1. It then restores as much of
each dimension's and each input's inferred range as the reference accepts.
"""

import math
import time
from collections.abc import Iterator
from itertools import islice, product

from msgspec.structs import replace

from goldrun.analysis.edge_cases.validity import describe_undefined_shapes
from goldrun.analysis.inputs.dims import AxisRole
from goldrun.analysis.inputs.generate import generate_inputs
from goldrun.analysis.inputs.infer import InputAnalysis
from goldrun.pipeline.record.reference import Reference
from goldrun.runtimes.worker import RunError
from goldrun.storage.input_spec import DimensionSpec, InputSpec, TensorSpec
from goldrun.tensors.dtypes import DTYPES

TIMEOUT_SECONDS = 90
CANDIDATE_SIZES = [
    2, 3, 4, 8, 16, 28, 32, 48, 64, 80, 96, 128, 160, 224, 256, 299, 320, 384, 512, 576, 640, 768,
    1024, 1536, 2048, 3000, 4000, 8000, 16000, 48000,
]  # fmt: skip
MAX_ELEMENTS = 1 << 24
MAX_SIZES_PER_DIM = 4
REASON = "found by trying the reference"  # part of the input spec's stored hash


class InputSearch:
    def __init__(
        self, reference: Reference, input_analysis: InputAnalysis, seeds: list[int]
    ) -> None:
        self._reference, self._analysis, self._seeds = reference, input_analysis, seeds
        self._inferred = input_analysis.input_spec
        self._deadline = time.monotonic() + min(TIMEOUT_SECONDS, reference.task.runnable.timeout)

    def find_input_spec(self, sizes_only: bool = False) -> InputSpec | None:
        """Return a variant of the inferred input spec that runs with every seed, or None."""
        for tensor_specs in [self._inferred.inputs] if sizes_only else self._propose_values():
            for sizes in self._propose_sizes():
                dims = {name: DimensionSpec(REASON, [size]) for name, size in sizes.items()}
                input_spec = InputSpec(tensor_specs, self._inferred.dims | dims)
                if input_spec != self._inferred and self._can_run(input_spec):
                    return self._restore_values(self._restore_sizes(input_spec))
        return None

    def _can_run(self, input_spec: InputSpec) -> bool:
        """Return whether every seed runs before the deadline, with sizes that are well defined."""
        for seed in self._seeds:
            element_count = sum(map(math.prod, input_spec.resolve_shapes(seed).values()))
            if element_count > MAX_ELEMENTS or time.monotonic() > self._deadline:
                return False
            try:
                self._reference.run_trial(generate_inputs(input_spec, seed))
            except RunError:
                return False
        distinct = {tuple(input_spec.resolve_shapes(seed).items()) for seed in self._seeds}
        return not any(
            describe_undefined_shapes(self._analysis.graph, dict(shapes)) for shapes in distinct
        )

    def _propose_values(self) -> Iterator[list[TensorSpec]]:
        """Yield ever simpler tensor specs: first one branch per switch, then safe numbers too."""
        inferred, proposed = self._inferred.inputs, []
        branch_count = max((len(s.value) for s in inferred if s.kind == "choice"), default=1)
        for fill_value, branch in product((None, 0, 1), range(branch_count)):
            tensor_specs = [self._simplify(spec, branch, fill_value) for spec in inferred]
            if tensor_specs not in proposed:
                proposed.append(tensor_specs)
                yield tensor_specs

    def _simplify(self, spec: TensorSpec, branch: int, fill_value: int | None) -> TensorSpec:
        """Fix a switch to `branch` and integers to `fill_value`. With 1, make floats positive."""
        if self._analysis.is_configured(spec) or spec.kind in ("text", "nnfw"):
            return spec
        if spec.kind == "choice":
            return replace(spec, why=REASON, value=[spec.value[branch % len(spec.value)]])
        if fill_value is None or spec.kind in ("fill", "value"):
            return spec
        if DTYPES[spec.dtype].kind == "float" and spec.kind != "mask":
            if fill_value == 0:
                return spec
            return replace(spec, kind="uniform", why=REASON, low=0.1, high=0.9)
        value = spec.high if spec.kind == "mask" else fill_value
        return replace(spec, kind="fill", why=REASON, low=None, high=None, bound="", value=value)

    def _propose_sizes(self) -> Iterator[dict[str, int]]:
        """Yield size overrides: none, then all ones, then each candidate size for each group."""
        yield {}
        free_dims, axes = self._analysis.free_dims, self._analysis.axis_roles
        if not free_dims:
            return
        ones = dict.fromkeys(free_dims, 1)
        yield ones
        dims_by_axis: dict[AxisRole, list[str]] = {}
        for name in free_dims:
            # An image's height and width change together.
            axis = AxisRole.HEIGHT if axes[name] is AxisRole.WIDTH else axes[name]
            dims_by_axis.setdefault(axis, []).append(name)
        non_batch = [name for name in free_dims if axes[name] is not AxisRole.BATCH]
        groups = [*dims_by_axis.values(), *([name] for name in free_dims[:6]), non_batch, free_dims]
        for size, group in product(CANDIDATE_SIZES, dict.fromkeys(map(tuple, groups))):
            if group and (size <= 64 or axes[group[0]] is not AxisRole.BATCH):
                yield ones | dict.fromkeys(group, size)

    def _restore_sizes(self, input_spec: InputSpec) -> InputSpec:
        """Give each fixed dimension its inferred sizes, alone or tied to another, or a subset."""
        inferred, axes = self._inferred.dims, self._analysis.axis_roles
        fixed_dims = {name: dim for name, dim in input_spec.dims.items() if dim != inferred[name]}

        def list_fixed() -> list[str]:
            """Return the free dimensions that are still fixed, with batch dimensions last."""
            names = (n for n in self._analysis.free_dims if input_spec.dims[n] is fixed_dims.get(n))
            return sorted(names, key=lambda name: axes[name] is AxisRole.BATCH)

        def can_run_with(dims: dict[str, DimensionSpec]) -> bool:
            """Return whether the reference runs with `dims` overriding the input spec."""
            return self._can_run(InputSpec(input_spec.inputs, input_spec.dims | dims))

        def try_update(dims: dict[str, DimensionSpec]) -> bool:
            """Apply `dims` to the spec if the reference accepts them; return whether it did."""
            if succeeded := can_run_with(dims):
                input_spec.dims |= dims
            return succeeded

        for name in list_fixed():
            try_update({name: inferred[name]})
        summands = {name for dim in inferred.values() for name in dim.sum_of}
        for leader, follower in product(reversed(list_fixed()), self._analysis.free_dims):
            is_independent = not (follower in summands or input_spec.dims[follower].sum_of)
            if leader != follower and leader in list_fixed() and is_independent:
                tied = DimensionSpec(f"the same as {leader}, {REASON}", sum_of=[leader])
                if try_update({leader: inferred[leader], follower: tied}):
                    summands.add(leader)
        for name in list_fixed():
            (min_size,) = input_spec.dims[name].sizes
            max_size = max(4 * min_size, *inferred[name].sizes)
            valid_sizes = (
                size
                for size in reversed(CANDIDATE_SIZES)
                if min_size < size <= max_size
                and can_run_with({name: DimensionSpec(REASON, [size])})
            )
            if sizes := list(islice(valid_sizes, MAX_SIZES_PER_DIM)):
                try_update({name: DimensionSpec(REASON, [*sizes, min_size][:MAX_SIZES_PER_DIM])})
        return input_spec

    def _restore_values(self, input_spec: InputSpec) -> InputSpec:
        """Give each simplified input its inferred tensor spec, where the reference accepts it."""
        for index, inferred in enumerate(self._inferred.inputs):
            specs = [*input_spec.inputs[:index], inferred, *input_spec.inputs[index + 1 :]]
            if specs != input_spec.inputs and self._can_run(InputSpec(specs, input_spec.dims)):
                input_spec = InputSpec(specs, input_spec.dims)
        return input_spec
