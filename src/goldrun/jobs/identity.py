"""The cache keys of a run job's dumps, computed on the host that executes the job."""

import time
from contextlib import suppress

from msgspec.structs import replace

from goldrun.pipeline.results.dependencies import DependencySnapshots, list_library_paths
from goldrun.pipeline.results.directories import ResultsDirectory
from goldrun.pipeline.results.stages import Batch, JobSpec, Task
from goldrun.runtimes.builds import Build
from goldrun.runtimes.environments import get_worker_variables
from goldrun.runtimes.session import Session


class JobIdentity:
    """Computes a job's cache keys. Builds come from the plan, or on a cluster from the node."""

    def __init__(self, spec: JobSpec, results: ResultsDirectory) -> None:
        self._started_ns, self._is_remote = time.time_ns(), spec.is_remote
        self._snapshots = DependencySnapshots(results)
        self._builds: list[Build] = list(spec.builds)
        self._node_keys: dict[int, tuple[str, str | None]] = {}  # run and build key, by id(task)
        self._libraries: set[str] = set()  # of all tasks, since they share workers
        self._sources: dict[int, frozenset[str]] = {}  # by id(task)
        if spec.is_remote:
            from goldrun.pipeline.plan.fingerprints import Fingerprints

            self._fingerprints = Fingerprints(self._snapshots.file_cache)

    def can_reuse(self, task: Task) -> bool:
        """Return whether the earlier dumps of `task` are valid on this node.

        Raise GoldrunError if the node lacks the runtime, or its fingerprint cannot be computed.
        """
        if not self._is_remote:
            return False
        build = self._fingerprints.identify_build(task.runtime_config, task.fingerprint)
        if build not in self._builds:
            self._builds.append(build)
        run_key = self._fingerprints.compute_run_key(task.setup_key, task.runtime_config, build.key)
        self._node_keys[id(task)] = run_key, build.key
        return self._snapshots.can_reuse(task.batch, run_key)

    def add_dependencies(self, task: Task, session: Session) -> None:
        """Record the files that the worker loaded while `session` ran the cases of `task`."""
        if session.libraries:
            variables = get_worker_variables(task.runtime_config)
            self._libraries |= list_library_paths(session.libraries, variables)
        self._sources[id(task)] = frozenset(session.sources)

    def add_keys(self, tasks: list[Task], batches: list[Batch]) -> list[Batch]:
        """Return `batches` with their run keys, which are empty if a build changed meanwhile."""
        is_unchanged = all(build.is_unchanged() for build in self._builds)
        hashed_paths = {path for build in self._builds for path in build.file_signatures}
        libraries = frozenset(self._libraries - hashed_paths)
        keyed_batches = []
        for task, batch in zip(tasks, batches, strict=True):
            if batch.info and id(task) in self._sources:  # this job executed it
                run_key, build_key = self._node_keys.get(id(task), (task.batch.run_key, None))
                snapshot_id = ""
                if run_key and is_unchanged:
                    sources = self._sources[id(task)]
                    paths = libraries | sources if sources else libraries
                    snapshot_id = self._snapshots.save_snapshot(paths, self._started_ns)
                info = replace(batch.info, build=build_key, dependencies=snapshot_id)
                batch = replace(batch, info=info, run_key=run_key if snapshot_id else "")
            keyed_batches.append(batch)
        with suppress(OSError):
            self._snapshots.file_cache.save()
        return keyed_batches
