"""Recording of cases that consist of several calls to a stateful model."""

from functools import cached_property

from goldrun.analysis.inputs.categories import InputClassifier
from goldrun.analysis.inputs.generate import generate_inputs
from goldrun.analysis.inputs.missing_inputs import fill_missing_inputs
from goldrun.analysis.inputs.next_call import compute_next_inputs
from goldrun.analysis.inputs.settings import SettingError
from goldrun.base.errors import GoldrunError
from goldrun.graph.feedback import infer_feedback, resolve_feedback_patterns
from goldrun.pipeline.record.reference import Reference
from goldrun.runtimes.calls import CallPlan, CallRunner
from goldrun.runtimes.catalog import load_plugin
from goldrun.storage.input_spec import InputSpec
from goldrun.tensors.calls import add_call_suffix
from goldrun.tensors.values import Tensor, Value, rename_value

SEED_STRIDE = 1_000_003  # between the calls of a case, so that none repeats another case's data


class MultiCallRunner:
    def __init__(self, reference: Reference) -> None:
        self._reference, self._model = reference, reference.task.model
        self._classifier: InputClassifier | None = None
        self._has_run = False

    @cached_property
    def feedback(self) -> dict[str, str]:
        """Map each state input to the output that feeds it in the next call."""
        graph = self._reference.inputs.graph
        if self._model.feedback is None:
            return infer_feedback(graph)
        try:
            return resolve_feedback_patterns(graph, self._model.feedback)
        except GoldrunError as error:
            raise SettingError(error) from error

    @cached_property
    def _has_variables(self) -> bool:
        """Return whether the graph has variables, which keep their values across calls."""
        return self._reference.inputs.graph.has_variables()

    @property
    def has_state(self) -> bool:
        """Return whether the model has variables, or outputs that feed back into inputs."""
        return self._has_variables or bool(self.feedback)

    def describe_uncovered_state(self) -> list[str]:
        """Return a note if `calls` is set without state, or no case exercises the state."""
        model = self._model
        if model.feedback is not None or model.calls == 1:
            return []
        if model.calls:
            # A user's function may hold state that the graph does not show.
            if not (self._reference.task.runtime_config.plugin.runs_source_model or self.has_state):
                return ["any state (no output is evidently fed back; set `feedback`)"]
        elif not (model.seeds or self._has_run) and self.has_state:
            return ["its state over several calls (set `calls`)"]
        return []

    def get_classifier(self, input_spec: InputSpec) -> InputClassifier:
        """Return the classifier of the inputs, cached for the latest `input_spec`."""
        if self._classifier is None or self._classifier.input_spec != input_spec:
            growing_axes = self._find_growing_axes(input_spec)
            self._classifier = InputClassifier(input_spec, self.feedback, growing_axes)
        return self._classifier

    def run_case(
        self, call_count: int, input_spec: InputSpec, seed: int | None, provided: list[list[Value]]
    ) -> tuple[list[Value], list[Value]]:
        """Return the inputs and outputs of all calls. `provided` has the user's inputs by call."""
        runtime = self._reference.task.runtime_config.runtime
        if self._has_variables and not load_plugin(runtime).keeps_state:
            raise GoldrunError(f"the reference ({runtime}) cannot keep variables between calls")
        classifier = self.get_classifier(input_spec)
        self._has_run = True
        plan = CallPlan(
            call_count,
            self.feedback,
            classifier.frozen_states,
            classifier.cache_axes,
            self._has_variables,
        )
        session = self._reference.session
        return session.run_as_case(lambda: self._run_calls(plan, classifier, seed, provided))

    def _run_calls(
        self,
        plan: CallPlan,
        classifier: InputClassifier,
        seed: int | None,
        provided: list[list[Value]],
    ) -> tuple[list[Value], list[Value]]:
        """Run each call of `plan`, and return the inputs and outputs to store for the case."""
        calls, inputs, outputs = CallRunner(plan, self._reference.session.run_inference), [], []
        for index in range(plan.calls):
            user_inputs = provided[index] if index < len(provided) else []
            if index == 0:
                updates = fill_missing_inputs(user_inputs, classifier, seed or 0)
            else:
                call_seed = None if seed is None else seed + index * SEED_STRIDE
                updates = compute_next_inputs(
                    classifier, calls.inputs, calls.outputs, user_inputs, call_seed
                )
            calls.run_next_call(updates)
            inputs += [
                rename_value(value, add_call_suffix(value.name, index + 1)) for value in updates
            ]
            outputs += calls.get_outputs_to_store()
        return [*inputs, plan.to_tensor()], outputs

    def _find_growing_axes(self, input_spec: InputSpec) -> dict[str, int]:
        """Return, by state input, the axis whose size changes in one run of the reference.

        Names alone do not distinguish a growing cache from a sliding one.
        """
        dynamic_names = [
            spec.name
            for spec in input_spec.inputs
            if spec.name in self.feedback and any(isinstance(dim, str) for dim in spec.shape)
        ]
        if not dynamic_names:
            return {}
        input_shapes, outputs = (
            input_spec.resolve_shapes(0),
            self._reference.run(generate_inputs(input_spec, 0)),
        )
        output_shapes = {value.name: value.shape for value in outputs if isinstance(value, Tensor)}
        growing_axes = {}
        for name in dynamic_names:
            sizes = zip(
                input_shapes[name], output_shapes.get(self.feedback[name], ()), strict=False
            )
            for axis, (input_size, output_size) in enumerate(sizes):
                if input_size != output_size:
                    growing_axes[name] = axis
        return growing_axes
