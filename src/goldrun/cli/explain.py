"""The `goldrun explain` command."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from goldrun.base.text import format_count, format_number, format_table
from goldrun.cli import options

if TYPE_CHECKING:
    from goldrun.analysis.localization.explanation import Explanation

MAX_RANKED_NODES = 8


@click.command()
@click.argument("model")
@options.add_config_options
@click.option("--target", help="Default: each target on which the model fails.")
@click.option(
    "--case", "case_name", help="Default: the worst, or a smaller one with the same failure."
)
def explain(model: str, configfile: Path | None, target: str | None, case_name: str | None) -> int:
    """Find the node that causes a failure, and write a reproducer.

    It uses the results of the last check. Exit status 1 means that no node was identified.
    """
    from goldrun.cli.operations.explain import explain_model
    from goldrun.pipeline.results.directories import ResultsDirectory

    project, status = options.load_project(configfile, (model,)), 0
    for pair_results, explanation in explain_model(project, model, target, case_name):
        pair = pair_results.pair
        if explanation:
            directory = ResultsDirectory(project.options.results).get_explanation_directory(
                pair.target, pair.model
            )
            options.print_lines(*_format_explanation(explanation, directory))
            status = max(status, int(explanation.node is None))
            continue
        case_error = next((result.error for result in pair_results.results if result.error), None)
        reason = case_error.message if case_error else "no output differs"
        options.print_lines(f"{pair.model} on {pair.target}: nothing to explain; {reason}")
        status = max(status, int(case_error is not None))
    return status


def _format_explanation(explanation: Explanation, directory: Path) -> list[str]:
    """Return the lines with the summary, node ranking and reproducer of `explanation`."""
    lines = [
        f"{explanation.model} on {explanation.target}, case {explanation.case}",
        f"  {explanation.summary}",
    ]
    lines += [f"  {note}" for note in explanation.notes]
    if len(explanation.ranking) > 1:
        rows = [
            (entry.node, entry.op, format_number(entry.own_error), format_number(entry.effect))
            for entry in explanation.ranking[:MAX_RANKED_NODES]
        ]
        lines.append(format_table([("node", "operator", "local error", "effect"), *rows], "    "))
    if explanation.reproducer:
        node_count = format_count(len(explanation.reproducer.nodes), "node")
        lines.append(f"  A reproducer of {node_count} fails: {explanation.reproducer.message}")
        lines.append(f"  {explanation.reproducer.describe_privacy()}")
    return [*lines, f"  Files: {directory}"]
