"""The `goldrun run` command."""

from pathlib import Path
from typing import Any

import click

from goldrun.cli import options

FILE_OPTION: dict[str, Any] = {"type": options.PATH, "metavar": "FILE"}
PREFIX_OPTION: dict[str, Any] = {"type": options.LocalPath(readable=False), "metavar": "PREFIX"}


@click.command()
@click.argument("model")
@click.option("--seed", type=click.IntRange(0), help="Generate the inputs; 0 by default.")
@click.option("--load", "-l", **FILE_OPTION, help="Inputs from .h5, .npz, .npy or .pb files.")
@click.option("--load:raw", "load_raw", **PREFIX_OPTION, help="Inputs from PREFIX.0, PREFIX.1, ...")
@click.option(
    "--input", "-i", "load_joined", **FILE_OPTION, help="Inputs from one file of their bytes."
)
@click.option("--case", help="Replay a golden's case, and compare with it.")
@click.option("--dump", **FILE_OPTION, help="Outputs as HDF5, or as .npz.")
@click.option("--dump:raw", "dump_raw", **PREFIX_OPTION, help="Outputs to PREFIX.0, PREFIX.1, ...")
@click.option("--dump:concat", "dump_joined", **FILE_OPTION, help="The outputs' bytes in one file.")
@click.option(
    "--dump:tflite_run", "dump_both", **FILE_OPTION, help="A header, the inputs, the outputs."
)
@click.option("--dump-input", **FILE_OPTION, help="The inputs as HDF5.")
@click.option("--runtime", help="Default: the default runtime of the model's format.")
@click.option("--set", "settings", multiple=True, metavar="KEY=VALUE", help="A runtime's setting.")
@click.option("--target", help="Run it as this target of the config does.")
@click.option(
    "--runs", "run_count", default=1, type=click.IntRange(1), help="The number of runs to time."
)
@options.add_config_options
def run(
    model: str,
    configfile: Path | None,
    runtime: str | None,
    settings: tuple[str, ...],
    target: str | None,
    run_count: int,
    **files: Any,
) -> int:
    """Run a single inference without the workflow.

    MODEL is a file, or the name of a model in the config. A dump overwrites no file
    except an earlier dump.
    """
    from goldrun.cli.operations.infer import InferenceFiles, InferenceSpec, run_single_inference

    inference = InferenceSpec.from_arguments(model, configfile, target, runtime, settings)
    lines, status = run_single_inference(inference, InferenceFiles(**files), run_count)
    options.print_lines(*lines)
    return status
