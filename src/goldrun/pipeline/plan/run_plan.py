"""The jobs of a run, and the files that specify their work."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

from msgspec import Struct

from goldrun.pipeline.results.batch_files import AnyBatch, save_batches
from goldrun.pipeline.results.directories import RunDirectory, save_record
from goldrun.pipeline.results.ownership import remove_dumps
from goldrun.pipeline.results.run_cleanup import remove_run_files

Rule = Literal["run", "compare", "explain", "record_shard"]
# Snakemake checks each file several times. Above this count, a job declares a directory or list.
MAX_DECLARED_FILES = 64
ESTIMATED_EXPLAIN_SECONDS = 60.0
ESTIMATED_SEARCH_COUNT = 10  # on each target, unless `explain` asks for more


class Job(Struct, frozen=True):
    """Holds the properties of a job that Snakemake needs."""

    rule: Rule  # the first rule of the job; a compare job follows each run job
    resources: dict[str, Any]
    conda: str = ""
    models: list[str] = []
    inputs: list[str] = []
    goldens: list[str] = []
    target: str = ""  # of an explain job


@dataclass
class RunPlan:
    directory: RunDirectory
    overview: Any = None  # for the job that ends the run
    finished_batches: list[AnyBatch] = field(default_factory=list)
    jobs: dict[str, Job] = field(default_factory=dict)
    shards: dict[str, Any] = field(default_factory=dict)
    outdated_dumps: list[str] = field(default_factory=list)
    cases_to_run: int = 0

    def add_job(self, target: str, job: Job, shard: Any = None) -> str:
        """Register `job` and its optional `shard`, and return its name, TARGET/NUMBER."""
        # The name becomes wildcards, which Slurm's plugin hands to a shell.
        name = f"{re.sub('[^A-Za-z0-9_.-]', '_', target) or 'reference'}/{len(self.jobs)}"
        self.jobs[name] = job
        if shard is not None:
            self.shards[name] = shard
        return name

    def list_job_names(self, *rules: Rule) -> list[str]:
        """Return the names of the jobs whose rule is one of `rules`."""
        return [name for name, job in self.jobs.items() if job.rule in rules]

    def write(self, replaced: list[RunDirectory]) -> None:
        """Write the plan's files, then delete the `replaced` runs and the outdated dumps."""
        directory = self.directory
        for name, shard in self.shards.items():
            save_record(directory.get_shard_path(name), shard)
        save_batches(directory.finished_batches, self.finished_batches)
        save_record(directory.jobs, self.jobs)
        directory.logs.mkdir(exist_ok=True)
        directory.progress.touch()
        save_record(directory.plan, self.overview)
        for previous_run in replaced:
            previous_run.plan.unlink(missing_ok=True)
            remove_run_files(previous_run)
        remove_dumps(self.outdated_dumps)
        # Release the contents, since a large plan would stay in memory for the whole run.
        self.shards, self.finished_batches, self.overview = {}, [], None
