"""Capture of all intermediate tensors of a failing case, on the target and on the reference."""

from goldrun.analysis.localization.distance import compute_relative_error
from goldrun.analysis.localization.traced import TracedCase
from goldrun.base.errors import GoldrunError
from goldrun.pipeline.explain.context import LocalizationContext
from goldrun.runtimes.probe import Probe
from goldrun.runtimes.protocol import bind
from goldrun.runtimes.session import Session
from goldrun.storage.manifest import LAYERS
from goldrun.tensors.values import Tensor, Value, rename_value


def capture_intermediates(context: LocalizationContext) -> tuple[TracedCase, bool]:
    """Return the traced case, and whether exposing every tensor masks the failure."""
    pair = context.pair
    assert pair.runnable is not None and pair.original is not None
    pair.runnable.file.check_unchanged()
    worker = context.target_workers.get_worker(pair.runtime_config)
    target = Probe(worker, pair.runnable, context.scratch_directory / "target")
    session = Session(worker, pair.runnable, target.graph)
    golden, dumped = (
        {value.name: value for value in side} for side in (context.golden, context.outputs)
    )
    if not (
        failed_outputs := [
            name for name in context.failed_outputs if name in golden and name in dumped
        ]
    ):
        raise GoldrunError("an output is missing or extra, and the others match")
    error = max(compute_relative_error(golden[name], dumped[name]) for name in failed_outputs)
    reference, expected = _capture_reference_tensors(context, target)
    names = [port.name for port in target.graph.outputs]
    inputs = bind(
        session.convert_inputs(context.inputs), [port.name for port in target.graph.inputs]
    )
    actual = target.run(inputs, [*target.list_intermediate_names(), *names])
    exposed = session.convert_outputs([actual[name] for name in names])
    failed_values = {
        name: value
        for name, value in zip(names, exposed, strict=True)
        if value.name in failed_outputs
    }
    exposed_error = max(
        (compute_relative_error(golden[value.name], value) for value in failed_values.values()),
        default=0.0,
    )
    is_masked = exposed_error < error / 10 or not context.is_still_failing(exposed)
    if is_masked and not context.is_still_failing(session.run(context.inputs)):
        raise GoldrunError("the case passes when rerun, so the failure is intermittent")
    compare_shapes = pair.original.file == pair.runnable.file or any(
        _get_shape(golden[name]) != _get_shape(dumped[name]) for name in failed_outputs
    )
    traced = TracedCase(
        target,
        reference,
        inputs,
        expected,
        actual,
        failed_outputs,
        list(failed_values),
        error,
        compare_shapes,
    )
    if len(target.graph.nodes) > 1 and not set(traced.errors) - set(names):
        raise GoldrunError("the two models share no tensor names, except at most their outputs")
    return traced, is_masked


def _capture_reference_tensors(
    context: LocalizationContext, target: Probe
) -> tuple[Probe | None, dict[str, Value]]:
    """Return the reference's probe and tensors, or else None and the stored tensors."""
    pair, stored_sha256 = context.pair, context.result.case.intermediates
    assert pair.original is not None and pair.runnable is not None
    inputs = {value.name: value for value in context.inputs}
    try:
        if pair.reference is None:
            raise GoldrunError("it does not support this format")
        worker = context.reference_workers.get_worker(pair.reference)
        shared_graph = target.graph if pair.original.file == pair.runnable.file else None
        probe = Probe(worker, pair.original, context.scratch_directory / "reference", shared_graph)
        intermediates = probe.run(inputs, probe.list_intermediate_names())
        names = [port.name for port in probe.graph.outputs]
        exposed = [
            rename_value(intermediates[name], name) for name in names if name in intermediates
        ]
        session = Session(worker, pair.original, probe.graph)
        if not context.list_failing_outputs(exposed) or not context.list_failing_outputs(
            session.run(context.inputs)
        ):
            return probe, inputs | intermediates
        has_model_changed = all(
            recording.model_sha256 != pair.original.file.sha256 for recording in pair.recordings
        )
        reason = "the model file has changed" if has_model_changed else "it gives other outputs"
    except GoldrunError as error:
        reason = str(error)
    message = f"the current reference no longer reproduces the golden ({reason})"
    if not stored_sha256:
        raise GoldrunError(
            f"{message}, and no intermediate tensors were stored. Record with `layers: true`, "
            "or list the recorded model with the new one as its variant"
        )
    context.explanation.notes.append(f"The stored intermediate tensors were used, since {message}.")
    return None, inputs | {
        value.name: value for value in context.read_stored_values(LAYERS, stored_sha256)
    }


def _get_shape(value: Value) -> tuple[int, ...] | None:
    """Return the shape of `value`, or None if it is not a tensor."""
    return value.shape if isinstance(value, Tensor) else None
