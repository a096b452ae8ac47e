"""The search for edge cases on which the reference gives a well-defined result."""

import dataclasses
from contextlib import suppress
from functools import cached_property

from msgspec.structs import replace

from goldrun.analysis.edge_cases.candidate import EdgeCaseCandidate, is_small_graph
from goldrun.analysis.edge_cases.generate import generate_edge_case_inputs
from goldrun.analysis.edge_cases.selection import select_edge_cases
from goldrun.analysis.edge_cases.sizes import SizeEdgeCases
from goldrun.analysis.edge_cases.validity import (
    describe_undefined_shapes,
    describe_undefined_values,
)
from goldrun.analysis.inputs.sizes import estimate_case_bytes, estimate_max_element_count
from goldrun.base.errors import GoldrunError
from goldrun.base.text import format_single_line
from goldrun.pipeline.record import edge_case_quality as edge_quality
from goldrun.pipeline.record.coverage import find_uncovered_branches
from goldrun.pipeline.record.edge_case_quality import Trial
from goldrun.pipeline.record.input_search import InputSearch
from goldrun.pipeline.record.reference import Reference
from goldrun.pipeline.record.secondary_reference import find_disagreements
from goldrun.pipeline.record.seeds import SeedRunner
from goldrun.runtimes.worker import RunError, RunTimeoutError
from goldrun.storage.edge_case_spec import EdgeCase
from goldrun.storage.input_spec import InputSpec
from goldrun.storage.manifest import EdgeCaseList
from goldrun.tensors.values import Value

# A model's edge cases may total BUDGET_BYTES, or the size of BUDGET_SEEDS seeds if that is more.
BUDGET_BYTES = 32_000_000
BUDGET_SEEDS = 6
MAX_INTERMEDIATE_ELEMENTS = 1 << 26  # attention is quadratic in the sequence length
MAX_TIMEOUTS = 2


class RejectedCaseError(GoldrunError):
    """An edge case is unsuitable as a golden. The message is the reason."""


class EdgeCaseSearch:
    def __init__(self, reference: Reference, seed_runner: SeedRunner) -> None:
        self._reference, self._model = reference, reference.task.model
        self._seed_trial = self._create_trial(EdgeCase(""), *seed_runner.run_seed(0))
        self._analysis = seed_runner.input_analysis
        self._graph, self._input_spec = self._analysis.graph, self._analysis.input_spec
        self._remaining_bytes = max(BUDGET_BYTES, BUDGET_SEEDS * self._seed_trial.byte_count)
        self._max_case_bytes = self._remaining_bytes * 3 // 4
        self._timeout_count = 0
        self._accepted: dict[str, Trial] = {}

    def run(self, inputs_key: str) -> tuple[dict[str, Trial], EdgeCaseList]:
        """Try every candidate, and return the accepted trials by name with the manifest entry."""
        assert self._model.edge_case_filter is not None
        candidates, rejections = select_edge_cases(self._analysis, self._model.seeds), {}
        for candidate in candidates:
            try:
                if self._model.edge_case_filter.matches_name(candidate.name):
                    self._accepted[candidate.name] = trial = self._try_variants(candidate)
                    self._remaining_bytes -= trial.byte_count
            except RejectedCaseError as error:
                rejections[candidate.name] = format_single_line(str(error), 300)
        rejections |= find_disagreements(self._reference, self._seed_trial, self._accepted)
        trials = {name: trial for name, trial in self._accepted.items() if name not in rejections}
        names = [candidate.name for candidate in candidates if candidate.name not in rejections]
        inputs = [trial.inputs for trial in trials.values()]
        uncovered = find_uncovered_branches(self._reference, self._input_spec, inputs)
        return trials, EdgeCaseList(inputs_key, names, rejections, uncovered)

    def _try_variants(self, candidate: EdgeCaseCandidate) -> Trial:
        """Return the first valid variant of `candidate`, or raise the first rejection."""
        errors = []
        for edge_case in candidate.variants:
            edge_case = replace(edge_case, seed=candidate.seed)
            if candidate.needs_size_search:
                edge_case = self._fit_sizes_to_branch(edge_case)
            elif not edge_case.sizes:
                edge_case = replace(edge_case, sizes=self._value_case_sizes)
            try:
                return self._run_and_validate(candidate, edge_case)
            except RejectedCaseError as error:
                errors.append(error)
        raise errors[0]

    def _run_and_validate(self, candidate: EdgeCaseCandidate, edge_case: EdgeCase) -> Trial:
        """Run `edge_case` on the reference. Raise RejectedCaseError if it is unsuitable."""
        reference, seed_trial = self._reference, self._seed_trial
        if self._timeout_count >= MAX_TIMEOUTS:
            raise RejectedCaseError(f"skipped after {MAX_TIMEOUTS} timeouts of the reference")
        for name, other in {"seed-0": seed_trial, **self._accepted}.items():
            if self._get_duplicate_key(edge_case) == self._get_duplicate_key(other.edge_case):
                raise RejectedCaseError(f"it duplicates {name}")
        if not edge_case.draws:
            self._check_sizes(edge_case)
        inputs = generate_edge_case_inputs(self._input_spec, edge_case)
        _reject_if(describe_undefined_values(self._analysis, inputs))
        try:
            trial = self._create_trial(edge_case, inputs, reference.run_trial(inputs))
            self._check_budget(trial.byte_count)
            policy = reference.task.policy
            _reject_if(edge_quality.describe_nonfinite_output(trial, seed_trial, candidate, policy))
            if edge_quality.has_oversized_window(trial, seed_trial, self._graph):
                raise RejectedCaseError("a window is larger than its input")
            _reject_if(edge_quality.describe_ill_conditioning(trial, reference))
            _reject_if(edge_quality.describe_amplified_noise(trial, reference))
        except RunError as error:
            if isinstance(error, RunTimeoutError):
                self._timeout_count += 1
            raise RejectedCaseError(f"the reference failed on it: {error}") from error
        return trial

    def _create_trial(
        self, edge_case: EdgeCase, inputs: list[Value], outputs: list[Value]
    ) -> Trial:
        """Return a `Trial` of the latest run, with large outputs moved to a temporary file."""
        outputs = self._reference.spill_large_outputs(outputs)
        return Trial(edge_case, inputs, outputs, self._reference.session.run_seconds)

    def _get_duplicate_key(self, edge_case: EdgeCase) -> object:
        """Return a key that is equal for edge cases with the same values and sizes."""
        return edge_case.draws, self._input_spec.resolve_sizes(0) | edge_case.sizes

    def _check_sizes(self, edge_case: EdgeCase) -> None:
        """Raise RejectedCaseError if the sizes of `edge_case` are illegal or too large."""
        input_spec = self._input_spec.pin_sizes(edge_case.sizes)
        sizes, seed_sizes = (
            input_spec.resolve_sizes(edge_case.seed),
            self._input_spec.resolve_sizes(0),
        )
        shapes = input_spec.resolve_shapes(edge_case.seed)
        _reject_if(describe_undefined_shapes(self._graph, shapes))
        if (
            is_small_graph(self._graph)
            and not self._graph.accepts_shapes(shapes)
            and self._accepts_seed_shapes
        ):
            raise RejectedCaseError("the operators' shapes are incompatible")
        if any(size > 2 * seed_sizes[name] for name, size in sizes.items()):
            self._check_budget(estimate_case_bytes(self._graph, input_spec, edge_case.seed))
            element_count = estimate_max_element_count(self._graph, shapes)
            if element_count > MAX_INTERMEDIATE_ELEMENTS:
                raise RejectedCaseError(f"a node would produce {element_count:,} elements")

    def _check_budget(self, byte_count: int) -> None:
        """Raise RejectedCaseError if `byte_count` exceeds the per-case or remaining budget."""
        if byte_count > min(self._remaining_bytes, self._max_case_bytes):
            raise RejectedCaseError(f"it would take {byte_count / 1e6:,.0f} MB")

    @cached_property
    def _accepts_seed_shapes(self) -> bool:
        """Return whether the graph accepts the input shapes of seed 0."""
        return self._graph.accepts_shapes(self._input_spec.resolve_shapes(0))

    @cached_property
    def _value_case_sizes(self) -> dict[str, int]:
        """Return the first proposed sizes that run, for edge cases that set only values."""
        for sizes in SizeEdgeCases(self._analysis).list_value_case_sizes():
            edge_case = EdgeCase("", sizes)
            with suppress(RunError, RejectedCaseError):
                self._check_sizes(edge_case)
                inputs = generate_edge_case_inputs(self._input_spec, edge_case)
                _reject_if(describe_undefined_values(self._analysis, inputs))
                self._reference.run_trial(inputs)
                return sizes
        return {}

    def _fit_sizes_to_branch(self, edge_case: EdgeCase) -> EdgeCase:
        """Return `edge_case` with sizes that the branch it selects accepts, if any are found."""
        with suppress(RunError):
            self._reference.run_trial(generate_edge_case_inputs(self._input_spec, edge_case))
            return edge_case
        values = {name: draw.points for draw in edge_case.draws for name in draw.inputs}
        specs = [replace(s, value=values.get(s.name, s.value)) for s in self._input_spec.inputs]
        analysis = dataclasses.replace(
            self._analysis, input_spec=InputSpec(specs, self._input_spec.dims)
        )
        search = InputSearch(self._reference, analysis, [edge_case.seed])
        if input_spec := search.find_input_spec(sizes_only=True):
            return replace(edge_case, sizes=input_spec.resolve_sizes(edge_case.seed))
        return edge_case


def _reject_if(reason: str) -> None:
    """Raise RejectedCaseError unless `reason` is empty."""
    if reason:
        raise RejectedCaseError(reason)
