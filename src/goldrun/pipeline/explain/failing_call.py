"""Narrowing a case of several calls to the first one that fails."""

from dataclasses import dataclass

from msgspec.structs import replace

from goldrun.analysis.noise.comparator import CaseSource
from goldrun.base.errors import GoldrunError
from goldrun.base.hashes import compute_digest
from goldrun.pipeline.explain.context import LocalizationContext
from goldrun.runtimes.calls import CallPlan, CallRunner, select_call_values
from goldrun.runtimes.session import Session
from goldrun.tensors.calls import split_call_suffix
from goldrun.tensors.values import Value


@dataclass(frozen=True)
class SingleCallSource:
    """Provides a single call as a case, since the store has only the case with all calls."""

    source: CaseSource
    call_number: int
    values: list[Value]

    def read_inputs(self, case: str) -> list[Value]:
        """Return the inputs of the single call, regardless of `case`."""
        return self.values

    def get_input_sha256(self, case: str) -> str:
        """Return a digest of the full case's input hash and the call number."""
        return compute_digest(self.source.get_input_sha256(case), self.call_number)

    def is_extreme(self, case: str) -> bool:
        """Return whether the full case is an edge case with extreme values."""
        return self.source.is_extreme(case)

    def get_model_sha256(self, case: str) -> str:
        """Return the SHA-256 of the model on which the full case was recorded."""
        return self.source.get_model_sha256(case)


def narrow_to_call(context: LocalizationContext, plan: CallPlan) -> bool:
    """Narrow `context` to the first failing call. Return whether it fails on reference state."""
    pair, explanation = context.pair, context.explanation
    assert pair.runnable is not None and pair.original is not None
    call_number = min(split_call_suffix(name)[1] for name in context.failed_outputs)
    if call_number == 1:
        inputs, golden = (
            select_call_values(context.inputs, 1),
            select_call_values(context.golden, 1),
        )
    elif plan.has_variables:
        explanation.summary = "The first call passes, so check how the target stores its variables."
        return False
    else:
        inputs, golden = _replay_on_reference(context, plan, call_number)
        case = replace(context.result.case, intermediates="")  # they belong to the first call
        context.result = replace(context.result, case=case)
    target = Session(context.target_workers.get_worker(pair.runtime_config), pair.runnable)
    context.inputs, context.golden, context.outputs = inputs, golden, target.run(inputs)
    context.comparator.cases = SingleCallSource(context.comparator.cases, call_number, inputs)
    context.failed_outputs = context.list_failing_outputs(context.outputs)
    if context.failed_outputs:
        explanation.notes.append(f"Call {call_number} was searched, with the reference's state.")
    else:
        explanation.summary = (
            f"Given the reference's state, call {call_number} passes, so the error "
            "accumulates in the state that the target feeds back."
        )
    return bool(context.failed_outputs)


def _replay_on_reference(
    context: LocalizationContext, plan: CallPlan, call_number: int
) -> tuple[list[Value], list[Value]]:
    """Run all calls on the reference, and return the inputs and outputs of `call_number`."""
    pair = context.pair
    if pair.reference is None or pair.original is None:
        raise GoldrunError("the reference does not support this format")
    calls = CallRunner(
        plan,
        Session(context.reference_workers.get_worker(pair.reference), pair.original).run_inference,
    )
    recorded_outputs = []
    for call in range(1, plan.calls + 1):
        calls.run_next_call(select_call_values(context.inputs, call))
        recorded_outputs += calls.get_outputs_to_store()
        if call == call_number:
            inputs, outputs = list(calls.inputs.values()), list(calls.outputs.values())
    if context.list_failing_outputs(recorded_outputs):
        raise GoldrunError("the current reference no longer reproduces the golden")
    return inputs, outputs
