"""Run `goldrun` or `snakemake` in a fork of a process that has already imported their libraries.

Importing Snakemake takes most of a small command's time. The command is otherwise the real one: it
has its own process, and so do its jobs (see `support.job_server`) and their workers.
"""

import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from support.job_server import start_server, write_client

# The interpreter reads these as it starts, so a fork cannot follow a change in them.
STARTUP_VARIABLE_PREFIXES = ("PYTHON", "LANG", "LC_", "LD_", "HOME", "TMPDIR", "XDG_")

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["support.preload"])


def can_fork(environment):
    """Return whether `environment` starts the interpreter as this process's does."""
    changed = {name for name, _ in set(environment.items()) ^ set(os.environ.items())}
    return not any(name.startswith(STARTUP_VARIABLE_PREFIXES) for name in changed)


def run_forked(module, arguments, directory, environment, timeout):
    """Run `python -m MODULE ARGUMENTS`, and return its exit status and its merged output."""
    with tempfile.NamedTemporaryFile() as output:
        process = _context.Process(
            target=_run_module,
            args=(module, arguments, directory, environment, output.name, write_client()),
        )
        process.start()
        process.join(timeout)
        if process.is_alive():
            process.kill()
            raise subprocess.TimeoutExpired(arguments, timeout)
        return subprocess.CompletedProcess(
            arguments, process.exitcode, Path(output.name).read_text()
        )


def _run_module(module, arguments, directory, environment, output_path, client_path):
    from goldrun import TELEMETRY_OPT_OUTS

    os.chdir(directory)
    os.environ.clear()
    os.environ.update(environment | TELEMETRY_OPT_OUTS)
    descriptor = os.open(output_path, os.O_WRONLY | os.O_APPEND)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(descriptor, stream.fileno())
    sys.argv = [module, *arguments]
    server_pid = start_server(client_path)
    try:
        runpy.run_module(module, run_name="__main__")
    finally:
        os.kill(server_pid, signal.SIGKILL)
