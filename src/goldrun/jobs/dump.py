"""The dump job, which runs a single case and fails if that produces no dump."""

import shutil

from goldrun.base.errors import GoldrunError
from goldrun.jobs import run as run_job
from goldrun.pipeline.plan.single_dump import JOB_NAME
from goldrun.pipeline.results.directories import RunDirectory, load_record
from goldrun.pipeline.results.stages import BlockedCase, JobResult


def main(run: RunDirectory) -> None:
    """Execute the single case of `run`, and raise GoldrunError if it produces no dump."""
    shutil.rmtree(run.timeouts, ignore_errors=True)  # this directory persists between runs
    run_job.main(run, JOB_NAME, run.get_dump_list_path(JOB_NAME))
    (stage,) = load_record(run.get_dump_list_path(JOB_NAME), JobResult).batches[0].results
    if isinstance(stage, BlockedCase):
        raise GoldrunError(stage.error.message)
