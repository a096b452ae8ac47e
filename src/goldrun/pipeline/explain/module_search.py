"""Localization of the faulty module, where a Python function is the reference."""

from msgspec.structs import replace

from goldrun.analysis.localization.distance import INCOMPARABLE_ERROR, compute_relative_error
from goldrun.analysis.localization.modules import ModuleCall, ModuleComparison
from goldrun.analysis.noise.runtime_selection import select_simulation_runtime
from goldrun.base.errors import GoldrunError
from goldrun.base.text import format_number
from goldrun.graph.formats import join_editable_titles
from goldrun.pipeline.explain.context import LocalizationContext
from goldrun.runtimes.probe import Probe
from goldrun.runtimes.session import Session


def diagnose_export(context: LocalizationContext) -> bool:
    """Return whether the export differs from its source model, and if so, record where.

    Otherwise the default runtime of the export's format becomes the reference of `context`.
    """
    pair, explanation = context.pair, context.explanation
    assert pair.original is not None and pair.reference is not None
    if (runtime_config := select_simulation_runtime(pair.original.file.path, None)) is None:
        raise GoldrunError(f"goldrun looks inside {join_editable_titles('and')} models only")
    worker = context.target_workers.get_worker(runtime_config)
    outputs = Session(worker, pair.original).run(context.inputs)
    if not (failed_outputs := context.list_failing_outputs(outputs)):
        context.pair = replace(pair, reference=runtime_config)
        return False
    context.begin_search()
    explanation.finding, explanation.summary = "module", "The export differs from its source model."
    golden = {value.name: value for value in context.golden}
    errors = (
        compute_relative_error(golden[value.name], value)
        for value in outputs
        if value.name in golden and value.name in failed_outputs
    )
    explanation.output_error = max(errors, default=INCOMPARABLE_ERROR)
    source = Session(context.reference_workers.get_worker(pair.reference), pair.original)
    try:
        trace = source.run_on_implementation(pair.reference.plugin.module_tracer, context.inputs)
    except GoldrunError as error:
        explanation.summary += f" Its modules cannot be traced: {error}"
        return True
    probe = Probe(worker, pair.original, context.scratch_directory)
    inputs = {value.name: value for value in context.inputs}
    exported = inputs | probe.run(inputs, probe.list_intermediate_names())
    comparison = ModuleComparison(trace, exported, explanation.output_error)
    step_matches = map(comparison.get_match, comparison.calls)
    explanation.curve = [(match.tensor, match.error) for match in step_matches if match.tensor]
    if step := comparison.find_first_difference():
        _report_step(context, comparison, step)
    else:
        explanation.summary += " No module's output differs, so check the code between the modules."
    return True


def _report_step(
    context: LocalizationContext, comparison: ModuleComparison, step: ModuleCall
) -> None:
    """Record `step` in the explanation as the first module where the export differs."""
    explanation = context.explanation
    match = comparison.get_match(step)
    next_step = comparison.find_consumer(step)
    explanation.node = step.name or step.kind
    explanation.op = step.kind
    explanation.tensor = match.tensor
    if next_step is not None and "BatchNorm" in next_step.kind:
        detail = f" or in {next_step}, which exporters fold into it"
    else:
        detail = f": the error is {format_number(match.error)}"
    explanation.summary = (
        f"The export differs from its source model, first in {step}{detail}. "
        "If the source is correct, export it again."
    )
