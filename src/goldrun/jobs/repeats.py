"""Repeated execution of a case, to detect nondeterministic outputs such as those of a race."""

import time

from msgspec.structs import replace

from goldrun.comparison.outputs import NO_DETAILS, compare_outputs
from goldrun.comparison.tolerance import Policy
from goldrun.comparison.verdict import Verdict
from goldrun.pipeline.results.stages import Dump, Severity, Task, get_verdict_severity
from goldrun.runtimes.catalog import RuntimeConfig, load_plugin
from goldrun.runtimes.session import Session
from goldrun.tensors.values import Value

MAX_REPEATED_CASES = 3
MIN_REPEATS, MAX_REPEATS = 2, 100
TIME_LIMIT_SECONDS = 0.4  # per case, enforced only after MIN_REPEATS


def select_cases_to_repeat(task: Task) -> set[str]:
    """Return the names of the largest cases, since runtimes run small inputs on one thread."""
    if not _can_race(task.runtime_config):
        return set()
    cases = [result.case for result in task.batch.results]
    return {case.name for case in sorted(cases, key=lambda case: -case.size)[:MAX_REPEATED_CASES]}


def _can_race(runtime_config: RuntimeConfig) -> bool:
    """Return whether the runtime uses several threads or a device, so that a race is possible."""
    return runtime_config.threads > 1 or load_plugin(runtime_config.runtime).uses_device(
        runtime_config.settings
    )


class Repeater:
    """Repeats an inference, and retains the outputs that are furthest from the golden."""

    def __init__(self, golden: list[Value], first_outputs: list[Value], policy: Policy) -> None:
        self._golden, self._first_outputs, self._policy = golden, first_outputs, policy
        self.worst_outputs = first_outputs
        self.repeat_count = 0
        self.nondeterministic_outputs: tuple[str, ...] = ()

    def repeat_inference(self, session: Session, inputs: list[Value]) -> None:
        """Rerun `inputs` until an output is nondeterministic, or a count or time limit is hit."""
        deadline = time.monotonic() + TIME_LIMIT_SECONDS
        while not self.nondeterministic_outputs and self.repeat_count < MAX_REPEATS:
            if self.repeat_count >= MIN_REPEATS and time.monotonic() > deadline:
                return
            self._add_outputs(session.run(inputs))

    def _add_outputs(self, outputs: list[Value]) -> None:
        """Compare one repeat's `outputs` with the first run's, and update the worst outputs."""
        self.repeat_count += 1
        verdicts = compare_outputs(self._first_outputs, outputs, self._policy, NO_DETAILS)
        if any(verdict.status != "identical" for verdict in verdicts):
            self.nondeterministic_outputs = tuple(
                verdict.output for verdict in verdicts if verdict.status == "fail"
            )
            self.worst_outputs = max(self.worst_outputs, outputs, key=self._compute_severity)

    def _compute_severity(self, outputs: list[Value]) -> Severity:
        """Compare `outputs` with the golden, and return the highest severity among them."""
        return max(
            map(
                get_verdict_severity,
                compare_outputs(self._golden, outputs, self._policy, NO_DETAILS),
            )
        )


def mark_nondeterministic(verdict: Verdict, dump: Dump, policy: Policy) -> Verdict:
    """Return `verdict` as failed if its output differed between the repeats of `dump`.

    Under a default tolerance, repeats may differ by what rounding explains in the worst one.
    """
    if verdict.output not in dump.nondeterministic_outputs:
        return verdict
    allows_noise = policy.get_tolerance(verdict.output).allows_noise(verdict.dtype)
    if allows_noise and verdict.status != "fail":
        return verdict
    # A baseline stores and compares this message if the dtype or shape differs too.
    reason = f"unsteady: run {dump.repeats + 1} of the same input differs from the first"
    message = "; ".join(filter(None, [reason, verdict.message]))
    return replace(verdict, status="fail", message=message, unsteady=True)
