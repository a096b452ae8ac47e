"""The `goldrun` command group, and the conversion of exceptions to exit statuses."""

import gc
import logging
import os
import signal
import sys

import click

from goldrun import __version__
from goldrun.base.errors import EXIT_COULD_NOT_RUN, GoldrunError, describe_error
from goldrun.base.log import configure_logging
from goldrun.base.text import escape_control_characters
from goldrun.cli import (
    approve,
    baseline,
    calibrate,
    check,
    diff,
    exchange,
    explain,
    init,
    maintenance,
    options,
    record,
    run,
    split,
)

LOGGER = logging.getLogger(__name__)
COMMANDS = (
    init.init, record.record, check.check, explain.explain, approve.approve, baseline.baseline,
    maintenance.verify, maintenance.prune, calibrate.calibrate, split.split, diff.diff, run.run,
    exchange.import_, exchange.export,
)  # fmt: skip
for command in COMMANDS:
    if all(parameter.name != "verbose" for parameter in command.params):
        options.verbose_option(command)


class OrderedGroup(click.Group):
    """Lists its commands in registration order instead of alphabetically."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        """Return the command names in the order of their registration."""
        return list(self.commands)


@click.group(cls=OrderedGroup, commands=COMMANDS, context_settings={"max_content_width": 100})
@click.help_option("-h", "--help")
@click.version_option(__version__, prog_name="goldrun")
@click.pass_context
def goldrun(context: click.Context) -> None:
    """Golden-data testing of neural-network inference.

    Exit status: 0 if all cases passed, 1 if any did not, 2 if the command could not run.
    """
    if context.invoked_subcommand != check.check.name:  # `launch_workflow` unblocks them later
        signal.pthread_sigmask(signal.SIG_UNBLOCK, (signal.SIGINT, signal.SIGTERM))


def run_command_line() -> None:
    """Run the command in `sys.argv`, report any error, and exit with its status."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # numpy's thread pool only slows startup
    gc.set_threshold(1_000_000)  # imports and plans allocate many objects but little garbage
    configure_logging()
    try:
        status = goldrun.main(prog_name="goldrun", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        status = EXIT_COULD_NOT_RUN
    except click.Abort:
        LOGGER.error("interrupted")
        status = EXIT_COULD_NOT_RUN
    except Exception as error:
        if os.environ.get("GOLDRUN_TRACEBACK"):
            sys.excepthook(type(error), error, error.__traceback__)
        is_user_error = isinstance(error, GoldrunError | OSError | MemoryError)
        hint = (
            "" if is_user_error else " (a bug in goldrun; set GOLDRUN_TRACEBACK=1 for a traceback)"
        )
        LOGGER.error("%s%s", escape_control_characters(describe_error(error)), hint)
        status = EXIT_COULD_NOT_RUN
    gc.freeze()  # skips a full garbage collection at exit
    sys.exit(status)
