"""The entry point of each rule, `python -m goldrun.jobs JOB INPUT [OUTPUT]`, also for replays."""

import fcntl
import gc
import importlib
import logging
import os
import sys
import threading
from pathlib import Path

from goldrun.base.encoding import configure_encoding
from goldrun.base.errors import EXIT_COULD_NOT_RUN, GoldrunError, describe_error
from goldrun.base.log import configure_logging
from goldrun.jobs import LOCAL_JOB_VARIABLE
from goldrun.pipeline.results.directories import RunDirectory

LOGGER = logging.getLogger("goldrun.jobs")
USAGE = """usage: python -m goldrun.jobs {record,run,compare} SHARD OUTPUT
       python -m goldrun.jobs dump SHARD
       python -m goldrun.jobs explain PLAN OUTPUT
       python -m goldrun.jobs {report,conclude_record} PLAN"""


def main(job: str = "", *paths: str) -> int:
    """Execute `job` on the input and output in `paths`, and return the exit status."""
    # Set before numpy loads: its thread pool would only compete with the other jobs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(100_000)
    match job, [Path(path) for path in paths]:
        case (("record" | "run" | "compare"), [shard, output]):
            return _execute_job(job, shard.parent.parent.parent, _get_job_name(shard), output)
        case "dump", [shard]:
            return _execute_job(job, shard.parent.parent)
        case (("report" | "conclude_record"), [plan]):
            return _execute_job(job, plan.parent)
        case "explain", [plan, output]:
            if not (child_pid := os.fork()):
                return _execute_job(job, plan.parent, _get_job_name(output))
            # Explanations are optional, so even a crash of the child must not block the report.
            if status := os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1]):
                LOGGER.warning("explanations are incomplete: exit status %d", status)
            output.touch()
            return 0
    sys.exit(USAGE)


def _get_job_name(path: Path) -> str:
    """Return TARGET/NUMBER from the `path` of a job's shard or output."""
    return f"{path.parent.name}/{path.stem}"


def _execute_job(job: str, run_directory: Path, *arguments: str | Path) -> int:
    """Call `main` of the module named `job`, and return the exit status."""
    run = RunDirectory(run_directory)
    if os.environ.pop(LOCAL_JOB_VARIABLE, "") and run.liveness_lock.exists():
        threading.Thread(target=_exit_when_unlocked, args=(run.liveness_lock,), daemon=True).start()
    try:
        importlib.import_module(f"goldrun.jobs.{job}").main(run, *arguments)
    except (GoldrunError, OSError) as error:
        LOGGER.error("%s", describe_error(error))
        return EXIT_COULD_NOT_RUN
    return 0


def _exit_when_unlocked(path: Path) -> None:
    """Exit when the main process releases its lock on `path`, on an interrupt or by dying."""
    with path.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_SH)
    os._exit(EXIT_COULD_NOT_RUN)


if __name__ == "__main__":
    configure_encoding()
    configure_logging()
    status = main(*sys.argv[1:])
    sys.stdout.flush()
    os._exit(status)  # freeing a large plan object by object takes longer than a small job
