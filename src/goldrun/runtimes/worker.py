"""Control a worker process, which isolates the job from a runtime's errors, crashes and hangs."""

import os
import signal
import socket
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Self

from goldrun import TELEMETRY_OPT_OUTS
from goldrun.base.errors import GoldrunError, describe_error
from goldrun.base.hashes import compute_digest
from goldrun.base.package import PACKAGE
from goldrun.runtimes import pool, wire
from goldrun.runtimes.catalog import RuntimeConfig
from goldrun.runtimes.environments import get_worker_variables, provide_python
from goldrun.runtimes.programs import format_exit_status, substitute_placeholders
from goldrun.runtimes.redaction import find_secrets, read_redacted_tail, redact_text
from goldrun.runtimes.teardown import Teardown, TeardownGuardian
from goldrun.tensors.values import Value

# Loads goldrun without its parent directory, so that a target's Python uses only its own packages.
BOOTSTRAP_SCRIPT = """
import importlib.util, sys
del sys.path[0]
spec = importlib.util.spec_from_file_location("goldrun", sys.argv[1])
sys.modules["goldrun"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["goldrun"])
importlib.import_module("goldrun.runtimes.serve").serve(int(sys.argv[2]))
"""
# Leads the worker's process group, and kills it when the job's end of a pipe closes. That
# happens however the job dies, and even if the worker hangs in native code.
GUARDIAN_COMMAND = ("/bin/sh", "-c", "read line; kill -s KILL 0")
# NUM_THREADS is read by onert.
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUM_THREADS")
SHUTDOWN_TIMEOUT_SECONDS = 60
MAX_ERROR_LENGTH = 2000


class RunError(GoldrunError):
    """Report that a runtime could not load or run a model."""

    def add_device_prefix(self, device: str | None) -> Self:
        """Return a copy of this error whose message starts with `device`, if given."""
        return type(self)(f"on {device}: {self}" if device else str(self))


class RunAbortedError(RunError):
    """Report a non-zero exit status, a crash or a timeout, which a retry may resolve."""


class RunTimeoutError(RunAbortedError):
    pass


class Worker:
    def __init__(
        self, runtime_config: RuntimeConfig, timeout_directory: Path | None = None
    ) -> None:
        """Share timeouts with other jobs in `timeout_directory`. None disables the breaker."""
        self.runtime_config, self.timeout_directory = runtime_config, timeout_directory
        self.device: str | None = None  # acquired from the pool until `stop`
        self._teardown: tuple[list[str], float] | None = None
        self._teardown_guardian: TeardownGuardian | None = None
        self.model_owner: object = None  # the owner of the model that is loaded
        self.has_served_request = False
        self._processes: tuple[subprocess.Popen[bytes], subprocess.Popen[bytes]] | None = None

    def __enter__(self) -> Worker:
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        self.stop(interrupted=not isinstance(error, Exception | None))

    @property
    def is_alive(self) -> bool:
        """Return whether the process was started and not yet stopped, without polling it."""
        return self._processes is not None

    @property
    def teardown(self) -> tuple[list[str], float] | None:
        """Return the command and its timeout. It runs at `unload`, or when the job is killed."""
        return self._teardown

    @teardown.setter
    def teardown(self, teardown: tuple[list[str], float]) -> None:
        """Register a (command, timeout) pair with the process that outlives the job."""
        command, timeout = self._teardown = teardown
        environment = self._build_environment()
        self._provide_teardown_guardian().register(
            Teardown(
                list(map(os.fsencode, command)),
                {os.fsencode(name): os.fsencode(value) for name, value in environment.items()},
                min(timeout, SHUTDOWN_TIMEOUT_SECONDS),
                self.runtime_config.retries,
                {
                    os.fsencode(secret): name
                    for secret, name in find_secrets(self.runtime_config).items()
                },
                os.fsencode(pool.get_lease_directory(self.device) if self.device else ""),
            )
        )

    def acquire_placeholders(self) -> dict[str, str]:
        """Return the {device} placeholder, if there is a pool, after acquiring a device."""
        if self.runtime_config.devices and self.device is None:
            self.device = pool.acquire_device(self.runtime_config.devices)
        return {"device": self.device} if self.device else {}

    def switch_device(self, devices: Sequence[str]) -> None:
        """Stop the worker, release its device, and wait to acquire one of `devices`."""
        self.stop()
        self.device = pool.acquire_device(devices)

    def start(self) -> None:
        """Spawn the worker, and a guardian process that kills it if the job dies."""
        python, environment = provide_python(self.runtime_config), self._build_environment()
        self._secrets = find_secrets(self.runtime_config)
        self._connection, worker_socket = socket.socketpair()
        self._output_file = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        # The guardian holds this pipe, so that after a kill the teardown starts only once the
        # worker's process group has been killed too.
        has_teardown = bool(
            self.runtime_config.plugin.get_command(self.runtime_config.settings, "teardown")
        )
        teardown_pipes = [self._provide_teardown_guardian().fileno()] if has_teardown else []
        guardian = subprocess.Popen(
            GUARDIAN_COMMAND, stdin=subprocess.PIPE, pass_fds=teardown_pipes, process_group=0
        )
        script_arguments = [str(PACKAGE / "__init__.py"), str(worker_socket.fileno())]
        with worker_socket:
            try:
                process = subprocess.Popen(
                    [python, "-u", "-c", BOOTSTRAP_SCRIPT, *script_arguments],
                    stdin=subprocess.DEVNULL,
                    stdout=self._output_file,
                    stderr=self._output_file,
                    env=environment,
                    pass_fds=[worker_socket.fileno()],
                    process_group=guardian.pid,
                )
            except OSError as error:
                guardian.communicate()
                raise RunError(f"cannot start {error.filename}: {error.strerror}") from error
        self._processes, self.has_served_request = (guardian, process), False

    def send_request(
        self,
        request: wire.Message,
        values: list[Value],
        timeout: float,
        while_waiting: Callable[[], object] | None = None,
    ) -> tuple[wire.Message, list[Value]]:
        """Send `request` and return the response. Call `while_waiting`, which must not raise."""
        if self._processes is None:
            self.start()
        if os.fstat(self._output_file.fileno()).st_size and self.has_served_request:
            self._output_file.seek(0)  # the worker shares this file offset
            self._output_file.truncate()
        self.has_served_request = True
        self._connection.settimeout(timeout)
        try:
            wire.send_message(self._connection, request, values)
            if while_waiting:
                while_waiting()
            response, outputs = wire.receive_message(self._connection)
        except TimeoutError as error:
            raise RunTimeoutError(self._abort_process(f"timed out after {timeout:g} s")) from error
        except (EOFError, ConnectionError) as error:
            raise RunAbortedError(self._abort_process(self._describe_exit())) from error
        except Exception as error:
            cause = f"cannot pass the tensors: {describe_error(error)}"
            raise RunError(self._abort_process(cause)) from error
        except BaseException:
            self._kill_process()
            raise
        if "error" in response:
            error_type = RunAbortedError if response["aborted"] else RunError
            message = redact_text(response["error"], self._secrets)[:MAX_ERROR_LENGTH].strip()
            raise error_type(self._append_output_tail(message))
        for key, value in response.get("metadata", {}).items():
            if isinstance(value, str):
                response["metadata"][key] = redact_text(value, self._secrets)
        return response, outputs

    def unload(self) -> None:
        """Mark the model as unloaded, and run its pending teardown."""
        self.model_owner, pending_teardown, self._teardown = None, self._teardown, None
        if pending_teardown:
            self._provide_teardown_guardian().run_registered()

    def stop(self, interrupted: bool = False) -> None:
        """Unload the model, kill the process, run any teardown and release the device."""
        if self.is_alive and self.has_served_request and not interrupted:
            with suppress(RunError):
                self.send_request({"unload": True}, [], SHUTDOWN_TIMEOUT_SECONDS)
        if not interrupted:
            self.unload()
        self._kill_process()
        if self._teardown_guardian:
            self._teardown_guardian.close()
        if self.device is not None:
            pool.release_device(self.device)
        self.device = self._teardown = self._teardown_guardian = None

    def _provide_teardown_guardian(self) -> TeardownGuardian:
        """Return the process that runs teardowns, starting it on first use."""
        self._teardown_guardian = self._teardown_guardian or TeardownGuardian()
        return self._teardown_guardian

    def _build_environment(self) -> dict[str, str]:
        """Return the worker's environment variables, acquiring a pool device if needed."""
        env = self.runtime_config.env
        values = substitute_placeholders(env.values(), self.acquire_placeholders())
        variables = get_worker_variables(self.runtime_config)
        variables |= dict.fromkeys(THREAD_VARIABLES, str(self.runtime_config.threads))
        return variables | dict(zip(env, values, strict=True)) | TELEMETRY_OPT_OUTS

    def _abort_process(self, cause: str) -> str:
        """Kill the process, whose last message may be incomplete, and return the error text."""
        message = self._append_output_tail(cause)
        self._kill_process()
        return message

    def _kill_process(self) -> None:
        """Kill the worker's process group, and close its socket and output file."""
        if self._processes is None:
            return
        (guardian, process), self._processes, self.model_owner = self._processes, None, None
        with suppress(ProcessLookupError):
            os.killpg(guardian.pid, signal.SIGKILL)
        process.kill()
        guardian.communicate()
        process.wait()
        self._connection.close()
        self._output_file.close()

    def _describe_exit(self) -> str:
        """Wait up to 10 seconds for the process, and return how it ended, for a message."""
        assert self._processes is not None
        try:
            return f"the runtime {format_exit_status(self._processes[1].wait(timeout=10))}"
        except subprocess.TimeoutExpired:
            return "the runtime closed its connection"

    def _append_output_tail(self, cause: str) -> str:
        """Append the end of the process's output to `cause`, unless `cause` already quotes it."""
        tail = read_redacted_tail(self._output_file, self._secrets)
        return f"{cause}\nlast output: {tail}" if tail and tail[-40:] not in cause else cause


class WorkerCache:
    """Cache workers, so that compatible runtime configs reuse one process."""

    def __init__(self, timeout_directory: Path | None = None) -> None:
        self._timeout_directory = timeout_directory
        self._workers: dict[str, Worker] = {}

    def __enter__(self) -> WorkerCache:
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        for worker in self._workers.values():
            worker.__exit__(error_type, error, traceback)

    def get_worker(self, runtime_config: RuntimeConfig) -> Worker:
        """Return a worker, which uses `runtime_config` until a compatible one is requested."""
        # Any other setting may persist after its model, such as a library or a denormal mode.
        process_settings = dict(runtime_config.settings)
        for name in runtime_config.plugin.per_model_keys:
            process_settings.pop(name, None)
        key = compute_digest(replace(runtime_config, settings=process_settings))
        worker = self._workers.setdefault(key, Worker(runtime_config, self._timeout_directory))
        for other_worker in self._workers.values():
            if other_worker is not worker and (other_worker.device or other_worker.teardown):
                other_worker.stop()  # two jobs that each hold a device could deadlock
        if worker.runtime_config != runtime_config:
            worker.runtime_config, worker.model_owner = runtime_config, None
        return worker
