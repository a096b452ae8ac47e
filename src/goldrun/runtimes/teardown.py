"""Run a target's `teardown` in a process that outlives the job.

Only this process runs the command, so it runs once, whenever the job is killed.
"""

import logging
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from goldrun.base.errors import describe_error
from goldrun.base.leases import generate_lease_name, keep_lease_alive
from goldrun.base.log import configure_logging
from goldrun.runtimes.programs import format_exit_status
from goldrun.runtimes.redaction import read_redacted_tail

LOGGER = logging.getLogger("goldrun.runtimes.teardown")


class Teardown(Struct):
    command: list[bytes]
    environment: dict[bytes, bytes]
    timeout: float
    retries: int
    secrets: dict[bytes, str]
    lease_directory: bytes  # of the pool device that the command uses; empty without a pool


class TeardownGuardian:
    """Control the process that runs a registered teardown on request or at EOF."""

    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout
        self._requests, self._replies = self._process.stdin, self._process.stdout

    def fileno(self) -> int:
        """Return the request pipe. A process that inherits it delays the EOF until it exits."""
        return self._requests.fileno()

    def register(self, teardown: Teardown) -> None:
        """Send the `teardown` to run on request, or when the job exits or is killed."""
        self._send_request(teardown)

    def run_registered(self) -> None:
        """Run the pending teardown, if any, and wait until it finishes."""
        self._send_request(None)

    def close(self) -> None:
        """Run the teardown that is still registered, if any, and wait for the process to exit."""
        self._process.communicate()

    def _send_request(self, request: Teardown | None) -> None:
        """Send a teardown to register, or None to run it, and wait for the reply."""
        with suppress(BrokenPipeError):
            self._requests.write(msgspec.json.encode(request) + b"\n")
            self._requests.flush()
        if not self._replies.readline():
            LOGGER.warning("the teardown process %s", format_exit_status(self._process.wait()))


def serve_requests() -> None:
    """Read teardowns from stdin, and run each one at the next request or at EOF."""
    # A scheduler signals every process of a job. Unlike SIG_IGN, a handler is not inherited.
    for signal_number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: None)
    decoder = msgspec.json.Decoder(Teardown | None)
    with ExitStack() as cleanups:
        for line in sys.stdin.buffer:
            if not line.endswith(b"\n"):
                break  # the job was killed while writing
            cleanups.close()
            if teardown := decoder.decode(line):
                if teardown.lease_directory:
                    _extend_device_lease(Path(os.fsdecode(teardown.lease_directory)), cleanups)
                cleanups.callback(_run_teardown, teardown)
            with suppress(BrokenPipeError):
                os.write(sys.stdout.fileno(), b"\n")


def _extend_device_lease(lease_directory: Path, cleanups: ExitStack) -> None:
    """Add a lease to the job's, so that no job acquires the device before the teardown ends."""
    lease = lease_directory / generate_lease_name()
    lease.touch()
    cleanups.callback(lease.unlink, missing_ok=True)
    cleanups.enter_context(keep_lease_alive(lease))


def _run_teardown(teardown: Teardown) -> None:
    """Run the command and only log a failure, which changes no result. Never retry a timeout."""
    secrets = {os.fsdecode(secret): name for secret, name in teardown.secrets.items()}
    for _ in range(teardown.retries + 1):
        with tempfile.TemporaryFile() as output_file:
            timed_out = False
            try:
                status = _run_command(teardown, output_file.fileno())
                if status == 0:
                    return
                cause = format_exit_status(status)
            except subprocess.TimeoutExpired:
                cause, timed_out = f"timed out after {teardown.timeout:g} s", True
            except OSError as error:
                cause = f"cannot be started: {describe_error(error)}"
            message = f"teardown: {os.fsdecode(teardown.command[0])} {cause}"
            if tail := read_redacted_tail(output_file, secrets):
                message += f"\nlast output: {tail}"
        LOGGER.warning("%s", message)
        if timed_out:
            return


def _run_command(teardown: Teardown, output_descriptor: int) -> int:
    """Run the teardown and return its exit status; on timeout, kill it and raise."""
    with subprocess.Popen(
        teardown.command,
        stdin=subprocess.DEVNULL,
        stdout=output_descriptor,
        stderr=output_descriptor,
        env=teardown.environment,
        process_group=0,
    ) as process:
        try:
            return process.wait(teardown.timeout)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            raise


if __name__ == "__main__":
    configure_logging()
    serve_requests()
