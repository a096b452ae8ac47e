"""Seed cases, and the correction of a model's inferred input spec against its reference."""

from dataclasses import replace

from goldrun.analysis.inputs.generate import generate_inputs
from goldrun.analysis.inputs.infer import InputAnalysis
from goldrun.base.text import format_shape
from goldrun.pipeline.record.input_search import InputSearch
from goldrun.pipeline.record.range_search import search_input_range
from goldrun.pipeline.record.reference import Reference
from goldrun.runtimes.worker import RunError
from goldrun.tensors.values import Tensor, Value

SEARCH_SEED_COUNT = 4


class SeedRunner:
    def __init__(self, reference: Reference) -> None:
        self._reference = reference
        self._corrected_analysis: InputAnalysis | None = None
        self._is_tuned = False
        # An external program may as well have failed because its device disconnected.
        self._can_search = not reference.task.runtime_config.plugin.runs_external_program

    @property
    def input_analysis(self) -> InputAnalysis:
        """Return the corrected input analysis if there is one, or else the inferred one."""
        return self._corrected_analysis or self._reference.inputs.input_analysis

    def run_seed(self, seed: int) -> tuple[list[Value], list[Value]]:
        """Return the inputs and outputs for `seed`. `input_analysis` then has their input spec."""
        if self._reference.task.model.edge_case_filter and not self._is_tuned:
            self._tune_input_spec()
        return self._run_with_search(seed)

    def _tune_input_spec(self) -> None:
        """Correct the input spec using the first seeds, so that all of a model's jobs agree."""
        analysis = self.input_analysis
        if analysis.input_spec.dims or any(spec.kind == "choice" for spec in analysis.tensor_specs):
            self._run_with_search(0)
            self._run_with_search(1)
        input_spec = search_input_range(self._reference, self.input_analysis)
        self._corrected_analysis = replace(self.input_analysis, input_spec=input_spec)
        self._is_tuned = True

    def _run_with_search(self, seed: int) -> tuple[list[Value], list[Value]]:
        """Run `seed`. If the reference rejects it, search for a valid input spec and retry."""
        self._reference.session.load()
        inputs = generate_inputs(self.input_analysis.input_spec, seed)
        try:
            return inputs, self._reference.run(inputs)
        except RunError as error:
            if not self._reference.worker.is_alive:
                raise
            if not self._search_input_spec(seed):
                raise RunError(f"{error}\n{_format_inputs_hint(inputs)}") from error
        inputs = generate_inputs(self.input_analysis.input_spec, seed)
        return inputs, self._reference.run(inputs)

    def _search_input_spec(self, seed: int) -> bool:
        """Adopt an input spec that runs, and return True. After one failure, never search again."""
        if not self._can_search:
            return False
        analysis, seeds = (
            self.input_analysis,
            list(dict.fromkeys([seed, *range(SEARCH_SEED_COUNT)])),
        )
        if input_spec := InputSearch(self._reference, analysis, seeds).find_input_spec():
            free_dims = [name for name in analysis.free_dims if not input_spec.dims[name].sum_of]
            self._corrected_analysis = replace(analysis, input_spec=input_spec, free_dims=free_dims)
        else:
            self._can_search = False
        return self._can_search


def _format_inputs_hint(inputs: list[Value]) -> str:
    """Return the shapes and ranges of `inputs` as a config snippet for the user to correct."""
    lines = ["It was fed the inputs below. Put them in the model's entry, and correct them:"]
    lines.append("  inputs:")
    for value in inputs:
        if isinstance(value, Tensor):
            shape = format_shape(value.shape)[1:-1].replace(",", ", ")
            bounds = ""
            if value.size and value.array.dtype.kind in "iuf":
                bounds = f", range: [{value.array.min():.6g}, {value.array.max():.6g}]"
            lines.append(f"    {value.name!r}: {{shape: [{shape}]{bounds}}}  # {value.dtype}")
    return "\n".join(lines)
