"""The `goldrun diff` command."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from goldrun.base.errors import GoldrunError
from goldrun.base.text import format_count
from goldrun.cli import options

if TYPE_CHECKING:
    from goldrun.comparison.verdict import Verdict

PRESETS = click.Choice(
    ["default", "exact", "i5diff", "nnfw", "onnx", "float16", "bfloat16", "tf32"],
    case_sensitive=False,
)


@click.command()
@click.argument("golden", type=options.PATH)
@click.argument("candidate", type=options.PATH)
@click.argument("group", type=click.Choice(["/value"]), required=False, metavar="")
@click.option("-d", "delta", type=float, help="As i5diff: by position, failing at |d| >= this.")
@click.option("--preset", type=PRESETS)
@click.option("--atol", type=float, help="Each element: |c - g| <= atol + rtol * |g|.")
@click.option("--rtol", type=float)
@click.option("--rel-l2", type=float, help="The maximum relative L2 error of a tensor.")
@click.option("--cosine", type=float, help="The minimum cosine similarity.")
@click.option("--top-k", type=int, help="Each row's K largest must have the same indices.")
@click.option(
    "--top1-agreement", type=float, help="The minimum fraction of rows with equal argmax."
)
@click.option("--kl", type=float, help="The maximum mean KL divergence of the rows, in nats.")
@click.option("--centered-rel-l2", type=float, help="As --rel-l2, with each row's mean subtracted.")
@click.option("--centered-cosine", type=float, help="As --cosine, with each row's mean subtracted.")
@click.option(
    "--unordered", multiple=True, metavar="GLOB", help="Outputs whose rows may be in any order."
)
@click.option("--max-mismatch-share", type=float, help="The fraction of elements that may fail.")
@click.option("--steps", type=int, help="The maximum error in quantization steps.")
@click.option("--ignore", multiple=True, metavar="GLOB", help="Skip these outputs.")
@click.option("--by-position", is_flag=True, help="Pair the outputs by index, not by name.")
@click.option("--json", "as_json", is_flag=True, help="Print all statistics as JSON.")
@click.option("-v", "--verbose", is_flag=True, help="Print the statistics of passing outputs too.")
def diff(
    golden: Path,
    candidate: Path,
    group: str | None,
    delta: float | None,
    preset: str | None,
    ignore: tuple[str, ...],
    unordered: tuple[str, ...],
    by_position: bool,
    as_json: bool,
    verbose: bool,
    **criteria: Any,
) -> int:
    """Compare two tensor files, or two directories of them."""
    from goldrun.cli.operations.diff import diff_paths
    from goldrun.comparison.tensors import DetailLevel
    from goldrun.comparison.tolerance import OutputRule, Policy, Tolerance

    if delta is not None:
        if preset or criteria["atol"] is not None:
            raise GoldrunError(
                "-d sets the tolerance, so it cannot be used with --preset or --atol"
            )
        preset, criteria["atol"], by_position = "i5diff", delta, True
    try:
        tolerance = Tolerance(preset or "default", **criteria)
    except ValueError as error:
        raise GoldrunError(error) from error
    policy = Policy(
        tolerance, {pattern: OutputRule(ignore=True) for pattern in ignore}, unordered=unordered
    )
    detail_level = DetailLevel(
        for_passes=as_json or verbose, process_count=os.process_cpu_count() or 1
    )
    verdicts_by_file = diff_paths(golden, candidate, policy, detail_level, by_position)
    failed_files = [
        name
        for name, verdicts in verdicts_by_file.items()
        if any(verdict.status == "fail" for verdict in verdicts)
    ]
    if as_json:
        _print_json(verdicts_by_file, bool(failed_files))
    else:
        _print_text(verdicts_by_file, failed_files, verbose)
    return int(bool(failed_files))


def _print_json(verdicts_by_file: dict[str, list[Verdict]], has_failed: bool) -> None:
    """Print the overall status and the comparison of every output as one JSON object."""
    import msgspec

    outputs = []
    for name, verdicts in verdicts_by_file.items():
        for verdict in verdicts:
            fields: dict[str, Any] = {"file": name} if name else {}
            fields |= msgspec.structs.asdict(verdict)
            if details := fields.pop("details"):
                fields |= msgspec.structs.asdict(details)
            outputs.append(fields)
    status = "fail" if has_failed else "pass"
    if all(output["status"] == "identical" for output in outputs):
        status = "identical"
    click.echo(msgspec.json.format(msgspec.json.encode({"status": status, "outputs": outputs})))


def _print_text(
    verdicts_by_file: dict[str, list[Verdict]], failed_files: list[str], verbose: bool
) -> None:
    """Print the comparisons; for directories, only the failed files unless `verbose`."""
    from goldrun.comparison.formatting import format_verdicts

    if "" in verdicts_by_file:
        options.print_lines(format_verdicts(verdicts_by_file[""], verbose))
        return
    for name in verdicts_by_file if verbose else failed_files:
        first_verdict = verdicts_by_file[name][0]
        text = (
            format_verdicts(verdicts_by_file[name], verbose)
            if first_verdict.output
            else first_verdict.message
        )
        options.print_lines(f"== {name}", text, "")
    match_count = len(verdicts_by_file) - len(failed_files)
    options.print_lines(f"{match_count:,} of {format_count(len(verdicts_by_file), 'file')} match")
