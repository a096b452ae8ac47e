"""Retry an aborted load or run, and skip the models and devices that keep timing out."""

import time
from collections.abc import Callable
from pathlib import Path

from goldrun.base.hashes import compute_digest
from goldrun.runtimes.circuit_breaker import MAX_TRIPPED_MODELS, CircuitBreaker
from goldrun.runtimes.runnable import Runnable
from goldrun.runtimes.worker import RunAbortedError, RunError, RunTimeoutError, Worker

MIN_BACKOFF_SECONDS, MAX_BACKOFF_SECONDS = 0.25, 30.0  # the delay doubles on each retry
TIMEOUT_ADVICE = "raise `timeout`, or set `give_up: false` beside `runtime`"


class ModelSkippedError(RunError):
    """Report that the model was skipped, since its circuit breaker has tripped."""


class TargetSkippedError(RunError):
    """Report that every device's circuit breaker has tripped, so the model was not tried."""


class Retrier:
    """Apply the retry limit and the circuit breakers to one model on one worker."""

    def __init__(
        self, worker: Worker, model: Runnable, timeout_directory: Path | None = None
    ) -> None:
        """Record timeouts in the worker's directory, or else in `timeout_directory`."""
        self._worker, self._model_key = (
            worker,
            compute_digest(model.file.path, model.signature)[:16],
        )
        self.retry_count = 0
        runtime_config, directory = (
            worker.runtime_config,
            worker.timeout_directory or timeout_directory,
        )
        self._breakers: dict[
            str | None, CircuitBreaker
        ] = {}  # by device; empty if they are disabled
        if directory and runtime_config.give_up:
            for device in runtime_config.devices or [None]:
                self._breakers[device] = CircuitBreaker(
                    directory / compute_digest(runtime_config, device)[:16]
                )

    def run_with_retries[Result](self, operation: Callable[[], Result]) -> Result:
        """Call `operation`, and retry it if it aborts. It must load the model if necessary."""
        worker, delay = self._worker, MIN_BACKOFF_SECONDS
        retry_limit = self.retry_count + worker.runtime_config.retries
        if self._breakers:
            self._check_circuit_breakers()
        while True:
            try:
                return operation()
            except RunAbortedError as error:
                if self.retry_count == retry_limit:
                    if isinstance(error, RunTimeoutError):
                        self.record_timeout()
                    raise error.add_device_prefix(worker.device) from error
            worker.unload()
            time.sleep(delay)
            self.retry_count += 1
            delay = min(2 * delay, MAX_BACKOFF_SECONDS)

    def record_timeout(self) -> None:
        """Count a timeout of this model in the current device's circuit breaker, if any."""
        if self._breakers:
            self._breakers[self._worker.device].record_timeout(self._model_key)

    def record_success(self) -> None:
        """Reset the timeout counts of this model and of the current device."""
        if self._breakers:
            self._breakers[self._worker.device].record_success(self._model_key)

    def _check_circuit_breakers(self) -> None:
        """Switch from a tripped device to another, or raise if none is left or the model trips."""
        worker, breakers = self._worker, self._breakers
        while worker.device not in breakers or breakers[worker.device].is_device_tripped():
            devices = [name for name in breakers if name and not breakers[name].is_device_tripped()]
            if not devices:
                raise TargetSkippedError(
                    f"not run: gave up on this target, since {MAX_TRIPPED_MODELS} or more models "
                    "timed out with no result in between. Check the device. "
                    f"If it is slow, {TIMEOUT_ADVICE}"
                )
            worker.switch_device(devices)
        if breakers[worker.device].is_model_tripped(self._model_key):
            cause = "not run: gave up on this model, since it keeps timing out"
            error = ModelSkippedError(f"{cause}. If it is slow, {TIMEOUT_ADVICE}")
            raise error.add_device_prefix(worker.device)
