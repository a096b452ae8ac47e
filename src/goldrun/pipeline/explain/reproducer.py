"""Write the failing subgraph with its input and expected output, on synthetic data if possible."""

from contextlib import suppress
from dataclasses import replace

from goldrun.analysis.localization.candidates import Candidate, CandidateBuilder
from goldrun.analysis.localization.distance import compute_relative_error
from goldrun.analysis.localization.explanation import Reproducer
from goldrun.analysis.localization.scripts import write_script
from goldrun.analysis.localization.traced import TracedCase
from goldrun.base.errors import GoldrunError
from goldrun.comparison.verdict import Verdict
from goldrun.graph.formats import FORMATS
from goldrun.graph.weights import contains_weights
from goldrun.pipeline.explain.context import LocalizationContext
from goldrun.pipeline.explain.files import list_reproducer_files
from goldrun.runtimes.catalog import RuntimeConfig
from goldrun.runtimes.probe import Probe, TensorsByName
from goldrun.storage.manifest import EXPECTED, INPUT, Manifest
from goldrun.tensors.hdf5.write import write_values
from goldrun.tensors.values import Value

SEEDS = (0, 1)
MAX_ERROR_RATIO = 10  # between two relative L2 errors that count as the same failure


def write_reproducer(
    context: LocalizationContext, traced: TracedCase, output_name: str, boundary: TensorsByName
) -> tuple[Reproducer, Candidate] | None:
    """Return None if the subgraph passes in isolation. A real input is never written."""
    builder = CandidateBuilder(traced, output_name, boundary, context.scratch_directory)
    original = builder.build_original()
    for preset in ("default", "exact"):
        if (verdict := original.run_and_compare(traced.target, preset)).status == "fail":
            break
    else:
        return None
    graph, store = traced.target.graph, context.store
    model, case = context.pair.model, context.result.case.name
    is_real_input = _has_real_input(store.read_manifest(model), case)
    has_public_inputs = not is_real_input and _are_case_inputs(original.inputs, context)

    def find_synthetic(keep_inputs: bool, keep_weights: bool) -> tuple[Candidate, Verdict] | None:
        """Return the first synthetic candidate that fails alike and its result, or None."""
        with suppress(GoldrunError):
            for seed in SEEDS:
                candidate = builder.build_synthetic(seed, keep_inputs, keep_weights)
                result = candidate.run_and_compare(traced.target, preset)
                if _is_same_failure(verdict, result):
                    return candidate, result
        return None

    has_weights = contains_weights(original.model_path.read_bytes(), FORMATS[graph.format])
    if has_public_inputs and not has_weights:
        match: tuple[Candidate, Verdict] | None = original, verdict
    else:
        match = find_synthetic(keep_inputs=False, keep_weights=False)
    if not match and has_public_inputs:
        match = find_synthetic(keep_inputs=True, keep_weights=False)
    is_private = match is None
    if not match and is_real_input and has_weights:
        match = find_synthetic(keep_inputs=False, keep_weights=True)
    candidate, verdict = match or (original, verdict)
    reproducer = Reproducer(
        list(map(str, graph.find_nodes_between(boundary, [output_name])[0])),
        preset,
        verdict.message,
        f"repro.{graph.format}",
        rel_l2=verdict.rel_l2,
        private=is_private,
    )
    if is_real_input and not match:
        reproducer.golden = store.format_location(model, case, INPUT)
        return reproducer, candidate
    return reproducer, _write_files(context, reproducer, candidate, verdict)


def is_reproduced_on(
    reproducer: Reproducer,
    candidate: Candidate,
    traced: TracedCase,
    context: LocalizationContext,
    runtime_config: RuntimeConfig,
) -> bool:
    """Return whether the reproducer fails on `runtime_config` about as much as on the target."""
    assert context.pair.runnable is not None
    worker = context.target_workers.get_worker(runtime_config)
    probe = Probe(worker, context.pair.runnable, context.scratch_directory, traced.target.graph)
    try:
        verdict = candidate.run_and_compare(probe, reproducer.tolerance)
    except GoldrunError:
        return True  # a model that cannot run without the passes is not fixed
    if verdict.fault == "values" and verdict.rel_l2 is not None and reproducer.rel_l2:
        return verdict.rel_l2 > reproducer.rel_l2 / MAX_ERROR_RATIO
    return verdict.status == "fail"


def _has_real_input(manifest: Manifest, case: str) -> bool:
    """Return whether `case` has an input from a file, or a tensor configured as `value`."""
    golden = manifest.cases[case]
    if golden.imported or (golden.seed is None and golden.edge is None):
        return True
    input_spec = manifest.recipes.get(golden.recipe)
    return input_spec is not None and any(
        tensor_spec.kind == "value" for tensor_spec in input_spec.inputs
    )


def _are_case_inputs(values: list[Value], context: LocalizationContext) -> bool:
    """Return False for an intermediate tensor, which can expose weights such as an embedding's."""
    case_inputs = context.read_stored_values(INPUT, context.result.case.input)
    return all(
        any(not compute_relative_error(value, other) for other in case_inputs) for value in values
    )


def _is_same_failure(original: Verdict, synthetic: Verdict) -> bool:
    """Return whether `synthetic` fails like `original`, in kind and in error magnitude."""
    if synthetic.status != "fail" or synthetic.fault != original.fault:
        return False
    if original.fault != "values" or not original.rel_l2:
        return True
    return 1 / MAX_ERROR_RATIO < (synthetic.rel_l2 or 0) / original.rel_l2 < MAX_ERROR_RATIO


def _write_files(
    context: LocalizationContext, reproducer: Reproducer, candidate: Candidate, verdict: Verdict
) -> Candidate:
    """Move `candidate` to the output directory, and set the size and script of `reproducer`."""
    output_directory = context.output_directory
    model_path = candidate.model_path.rename(output_directory / reproducer.model)
    for weights_path in list_reproducer_files(candidate.model_path.parent):
        weights_path.rename(output_directory / weights_path.name)
    write_values(output_directory / INPUT, candidate.inputs)
    write_values(output_directory / EXPECTED, [candidate.expected])
    reproducer.script = write_script(
        model_path,
        context.pair.runtime_config,
        candidate.inputs,
        candidate.expected,
        verdict,
        reproducer.describe_privacy(),
    )
    reproducer.bytes = sum(path.stat().st_size for path in list_reproducer_files(output_directory))
    return replace(candidate, model_path=model_path)
