"""The entry point of the `goldrun` command. It imports nothing slow before it blocks signals."""

import signal

from goldrun.base.encoding import configure_encoding


def main() -> None:
    """Block SIGINT and SIGTERM, configure the text encoding, and run the command line."""
    # An interrupted check must replace the previous report, so these signals stay pending until
    # the subcommand can handle them.
    signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM))
    configure_encoding()
    from goldrun.cli.commands import run_command_line

    run_command_line()
