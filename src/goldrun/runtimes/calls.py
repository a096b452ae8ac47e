"""Run a case of several calls, in which each runtime's outputs feed back into its inputs."""

from collections.abc import Callable

import msgspec
import numpy as np
from msgspec import Struct

from goldrun.base.errors import GoldrunError
from goldrun.tensors.calls import CALL_PLAN, FIRST_CALL_ONLY, add_call_suffix, split_call_suffix
from goldrun.tensors.values import Absent, Tensor, Value, rename_value

# Takes a call's inputs, and whether it continues the previous call without a reset.
InferenceFunction = Callable[[list[Value], bool], list[Value]]


class CallPlan(Struct, frozen=True, omit_defaults=True):
    """Describe a case's calls. It is stored with the inputs, so a replay needs only that file."""

    calls: int
    feedback: dict[str, str] = {}  # by input: the output that it receives on the next call
    held: list[str] = []  # the feedback inputs that retain the first call's output
    growing: dict[str, int] = {}  # by input: the axis along which its cache grows
    has_variables: bool = False  # the model has internal state, which the runtime must preserve

    def to_tensor(self) -> Tensor:
        """Encode the plan as JSON in a scalar string tensor named CALL_PLAN."""
        return Tensor(np.array(msgspec.json.encode(self).decode(), object), CALL_PLAN)


def find_call_plan(inputs: list[Value]) -> CallPlan | None:
    """Decode the plan stored among `inputs`, or return None if there is none."""
    for value in inputs:
        if value.name == CALL_PLAN and isinstance(value, Tensor):
            return msgspec.json.decode(value.array.item(), type=CallPlan)
    return None


def select_call_values(values: list[Value], call_number: int) -> list[Value]:
    """Return the values of call `call_number`, from 1, under the model's tensor names."""
    call_values = []
    for value in values:
        name, number = split_call_suffix(value.name)
        if number == call_number and name not in (CALL_PLAN, FIRST_CALL_ONLY):
            call_values.append(rename_value(value, name))
    return call_values


class CallRunner:
    """Execute the calls of one case, one at a time."""

    def __init__(self, plan: CallPlan, run_inference: InferenceFunction) -> None:
        self._plan, self._run_inference, self._call_count = plan, run_inference, 0
        self.inputs: dict[str, Value] = {}  # of the latest call
        self.outputs: dict[str, Value] = {}

    def run_next_call(self, changed_inputs: list[Value]) -> None:
        """Run the next call. An input that is neither changed nor fed back retains its value."""
        inputs = self.inputs | {value.name: value for value in changed_inputs}
        if self._call_count:
            inputs |= self._get_feedback_inputs()
        try:
            outputs = self._run_inference(list(inputs.values()), self._call_count > 0)
        except GoldrunError as error:
            error.args = (f"call {self._call_count + 1}: {error}",)
            raise
        self.inputs, self.outputs = inputs, {value.name: value for value in outputs}
        self._call_count += 1

    def _get_feedback_inputs(self) -> dict[str, Value]:
        """Return the latest outputs that feed the next call, keyed by input name."""
        inputs = {}
        for name, output in self._plan.feedback.items():
            if output not in self.outputs:
                raise GoldrunError(
                    f"call {self._call_count} gave no '{output}' to feed to '{name}'"
                )
            if self._call_count == 1 or name not in self._plan.held:
                inputs[name] = rename_value(self.outputs[output], name)
        return inputs

    def get_outputs_to_store(self) -> list[Value]:
        """Return the latest outputs. Between the first and last call, omit a cache's old part."""
        plan, number, outputs = self._plan, self._call_count, dict(self.outputs)
        feedback = plan.feedback if number > 1 else {}
        for name, output in feedback.items():
            if name in plan.held:
                outputs.pop(output, None)
            elif name in plan.growing and output in outputs and number < plan.calls:
                axis = plan.growing[name]
                outputs[output] = _slice_new_entries(outputs[output], self.inputs[name], axis)
        return [
            rename_value(value, add_call_suffix(name, number)) for name, value in outputs.items()
        ]


def run_calls(
    plan: CallPlan, inputs: list[Value], run_inference: InferenceFunction, keeps_state: bool
) -> list[Value]:
    """Run each call of `plan`, or only the first if the runtime cannot preserve its variables."""
    runner, outputs = CallRunner(plan, run_inference), []
    for number in range(1, plan.calls + 1):
        runner.run_next_call(select_call_values(inputs, number))
        outputs += runner.get_outputs_to_store()
        if plan.has_variables and not keeps_state:
            return [*outputs, Absent(FIRST_CALL_ONLY)]
    return outputs


def _slice_new_entries(cache: Value, previous: Value, axis: int) -> Value:
    """Return the part of `cache` beyond the length of `previous` along `axis`."""
    if not (isinstance(cache, Tensor) and isinstance(previous, Tensor) and axis < len(cache.shape)):
        return cache
    new_entries = cache.array[(slice(None),) * axis + (slice(previous.shape[axis], None),)]
    return Tensor(new_entries, cache.name, cache.quantization)
