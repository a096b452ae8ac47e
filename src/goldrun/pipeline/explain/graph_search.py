"""Localization of the faulty node, where the target and the reference both run a graph."""

from contextlib import suppress

from goldrun.analysis.localization.bisection import (
    find_first_failing_tensor,
    minimize_failing_subgraph,
)
from goldrun.analysis.localization.bodies import trace_failing_body
from goldrun.analysis.localization.distance import INCOMPARABLE_ERROR
from goldrun.analysis.localization.explanation import Explanation, Suspect
from goldrun.analysis.localization.suspects import (
    DOMINANCE_RATIO,
    NEGLIGIBLE_FRACTION,
    SuspectSearch,
)
from goldrun.analysis.localization.traced import TracedCase
from goldrun.base.errors import GoldrunError
from goldrun.base.text import format_count, format_list, format_shape
from goldrun.pipeline.explain.context import LocalizationContext
from goldrun.pipeline.explain.intermediates import capture_intermediates
from goldrun.pipeline.explain.optimizers import (
    disable_passes,
    find_faulty_pass,
    format_pass_advice,
    has_optimizer_passes,
)
from goldrun.pipeline.explain.reproducer import is_reproduced_on, write_reproducer
from goldrun.runtimes.probe import TensorsByName
from goldrun.runtimes.session import Session
from goldrun.tensors.values import Tensor

MAX_RANKED_NODES = 15


def search_graph(context: LocalizationContext) -> None:
    """Locate the faulty node or optimizer pass, and write a reproducer for it."""
    explanation, runtime_config = context.explanation, context.pair.runtime_config
    if _try_known_passes(context):
        return
    traced, is_masked = capture_intermediates(context)
    explanation.output_error, explanation.curve = traced.output_error, traced.get_error_curve()
    boundary = _locate_node(context, traced, is_masked)
    explanation.tensor = explanation.ranking[0].tensor
    locations, scratch = list[str](), context.scratch_directory
    with suppress(GoldrunError):  # on error, report the node that contains the body
        while explanation.finding != "optimized":
            scratch /= "body"
            if not (body := trace_failing_body(traced, explanation.ranking[0].tensor, scratch)):
                break
            body_case, location = body
            boundary = _locate_node(context, body_case, is_masked=False)
            traced = body_case
            locations.insert(0, location)
    top = explanation.ranking[0]
    explanation.node, explanation.op = top.node, top.op
    if isinstance(value := traced.actual[top.tensor], Tensor):
        explanation.dtype = value.dtype
    if locations:
        explanation.summary += f" It is in {', in '.join(locations)}."
    if (written := write_reproducer(context, traced, top.tensor, boundary)) is None:
        explanation.notes.append("These nodes no longer fail when extracted from the model.")
        return
    explanation.reproducer = written[0]
    explanation.optimizer = find_faulty_pass(
        runtime_config,
        lambda other_config: is_reproduced_on(*written, traced, context, other_config),
    )
    if explanation.optimizer:
        explanation.summary += f" {format_pass_advice(runtime_config, explanation.optimizer)}"


def _try_known_passes(context: LocalizationContext) -> bool:
    """Return whether disabling a pass in `context.known_causes` fixes the case, and record it."""
    pair, explanation = context.pair, context.explanation
    for name in (
        sorted(context.known_causes.optimizers) if has_optimizer_passes(pair.runtime_config) else ()
    ):
        assert pair.runnable is not None
        worker = context.target_workers.get_worker(disable_passes(pair.runtime_config, [name]))
        with suppress(GoldrunError):
            if not context.list_failing_outputs(Session(worker, pair.runnable).run(context.inputs)):
                explanation.finding, explanation.optimizer = "optimized", name
                explanation.summary = format_pass_advice(pair.runtime_config, name)
                return True
    return False


def _locate_node(
    context: LocalizationContext, traced: TracedCase, is_masked: bool
) -> TensorsByName:
    """Set the finding and the ranking, and return the input tensors of the faulty subgraph."""
    ranking: list[Suspect] = []
    if not is_masked:
        suspects = SuspectSearch(traced, context.known_causes.operators)
        if not suspects.is_sufficient():
            context.begin_search()
            suspects.examine_remaining_nodes()
        ranking = suspects.rank_suspects()
    threshold = (
        NEGLIGIBLE_FRACTION * traced.output_error
        if traced.output_error < INCOMPARABLE_ERROR
        else 0.0
    )
    masked = [node for node in ranking if node.effect is not None and node.effect <= threshold]
    contributing = [node for node in ranking if node not in masked]
    explanation = context.explanation
    if contributing and contributing[0].effect:
        boundary: TensorsByName = traced.correct_values
        _report_suspects(explanation, traced, contributing)
    else:
        context.begin_search()
        boundary = _bisect_graph(explanation, traced, is_masked)
    explanation.harmless = [node for node in masked if node.own_error > traced.output_error][
        :MAX_RANKED_NODES
    ]
    return boundary


def _report_suspects(explanation: Explanation, traced: TracedCase, suspects: list[Suspect]) -> None:
    """Set the ranking, finding and summary of `explanation` from the sorted `suspects`."""
    explanation.ranking, top = suspects[:MAX_RANKED_NODES], suspects[0]
    comparable = [
        node for node in suspects[1:] if DOMINANCE_RATIO * (node.effect or 0) > (top.effect or 0)
    ]
    description = (
        f"its error is {_format_error(top.own_error)} in isolation, "
        f"and {_format_error(top.effect)} at the output"
    )
    if top.own_error >= INCOMPARABLE_ERROR:
        expected = traced.expected[top.tensor]
        actual = traced.measure_error(top.tensor, traced.correct_values)[1]
        if (
            isinstance(expected, Tensor)
            and isinstance(actual, Tensor)
            and expected.shape != actual.shape
        ):
            description = (
                f"its output shape is {format_shape(actual.shape)}, not "
                f"{format_shape(expected.shape)}"
            )
    explanation.finding = "spread" if comparable else "node"
    if comparable:
        explanation.summary = (
            f"No single node is the cause: the error accumulates over {len(suspects):,} nodes. "
            f"'{top.node}' ({top.op}) adds the most: {description}."
        )
        explanation.several_ops = any(node.op != top.op for node in comparable)
    else:
        note = traced.find_responsible_node(top.tensor)[1]
        summary = f"'{top.node}' ({top.op}) causes the error: {description}. {note}"
        explanation.summary = summary.strip()
        explanation.several_ops = False


def _bisect_graph(explanation: Explanation, traced: TracedCase, is_masked: bool) -> TensorsByName:
    """Describe a minimal failing subgraph in `explanation`; return its boundary tensors."""
    if (divergence := find_first_failing_tensor(traced)) is None:
        raise GoldrunError("no node fails in isolation, and no subgraph reproduces the failure")
    graph, (tensor_name, error) = traced.target.graph, divergence
    boundary = minimize_failing_subgraph(traced, tensor_name, error)
    node = graph.producers[tensor_name]
    subgraph, _ = graph.find_nodes_between(boundary, [tensor_name])
    explanation.finding = "optimized"
    explanation.ranking = [Suspect(node.name, node.op, tensor_name, error)]
    observation = (
        "Exposing every tensor masks the failure" if is_masked else "No node fails in isolation"
    )
    explanation.summary = (
        f"{observation}, so the cause is how nodes are optimized together. "
        f"The first wrong result is that of {node}, with an error of {_format_error(error)}. "
        f"Reproducing it takes {format_count(len(subgraph), 'node')}: "
        f"{format_list((member.op for member in subgraph), 10)}."
    )
    return boundary


def _format_error(error: float | None) -> str:
    """Return `error` to two significant digits, or a note that it cannot be measured."""
    return (
        "too large to measure" if error is None or error >= INCOMPARABLE_ERROR else f"{error:.2g}"
    )
