"""Partitioning of workloads into shards, and estimation of each shard's resources."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from goldrun.base.hashes import compute_digest
from goldrun.config.project import Model, Target

# A shard's duration: long enough to amortize job overhead, short enough to repeat cheaply.
LOCAL_SECONDS = (0.5, 120.0)
CLUSTER_SECONDS = (60.0, 600.0)
CASE_OVERHEAD_SECONDS = 0.0007
BASE_MEMORY_MB = 1000
MIN_RUNTIME_MINUTES = 10
TIME_MARGIN = 5
MAX_NOISE_RUNS = 17  # per case; all their outputs are in memory at once


@dataclass(frozen=True)
class Capacity:
    slots: int  # cores of this machine, or jobs that a cluster may run at once
    remote: bool = False


@dataclass
class Workload[Task]:
    """Holds the cases of one model that one target must process."""

    task: Task
    model: Model
    target: Target
    case_count: int
    model_bytes: int
    case_seconds: float | None = None  # as last measured
    prepare_seconds: float | None = None
    tensor_bytes: int = 0
    tail_case_count: int = 1  # this many trailing cases stay in one job
    noise_bytes: int = 0  # of the model that the compare job may have to simulate
    noise_seconds: float = 0.0  # per case, on the reference

    def estimate_costs(self) -> tuple[float, float]:
        """Return the estimated seconds to prepare the model and to run one case."""
        prepare_seconds = self.prepare_seconds or 0.002 + self.model_bytes / 3e8
        run_seconds = self.model_bytes / 1e9 if self.case_seconds is None else self.case_seconds
        return prepare_seconds, run_seconds + CASE_OVERHEAD_SECONDS + self.tensor_bytes / 5e8

    def estimate_seconds(self, case_count: int) -> float:
        """Return the estimated time to prepare the model and run `case_count` cases."""
        prepare_seconds, case_seconds = self.estimate_costs()
        return prepare_seconds + case_count * case_seconds


type WorkloadSlice[Task] = tuple[Workload[Task], slice]


def split_into_shards[Task](
    workloads: list[Workload[Task]], capacity: Capacity
) -> list[list[WorkloadSlice[Task]]]:
    """Partition `workloads` into shards of similar duration, each for a single target."""
    groups: dict[tuple[str, str], list[Workload[Task]]] = defaultdict(list)
    for workload in workloads:
        # The job count is what limits such a target, so its models share jobs despite resources.
        target = workload.target
        is_limited = target.max_parallel or target.runtime_config.devices
        requested = None if is_limited else (target.resources, workload.model.resources)
        groups[target.name, compute_digest(requested)].append(workload)
    shard_seconds = _choose_shard_seconds(workloads, capacity)
    shards = []
    for group in groups.values():
        total_seconds = sum(workload.estimate_seconds(workload.case_count) for workload in group)
        # A device's speed is unknown before its first run, so use every device of a pool.
        device_count = len(group[0].target.runtime_config.devices)
        job_limits = filter(None, (workload.target.max_parallel for workload in group))
        shard_count = min(
            [device_count or max(1, round(total_seconds / shard_seconds)), *job_limits]
        )
        shards += _fill_shards(group, total_seconds / shard_count, shard_count)
    return shards


def _choose_shard_seconds[Task](workloads: list[Workload[Task]], capacity: Capacity) -> float:
    """Return the shard duration that fills the job slots evenly, within fixed bounds."""
    min_seconds, max_seconds = CLUSTER_SECONDS if capacity.remote else LOCAL_SECONDS
    total_seconds = 0.0
    for workload in workloads:
        slot_count = 1 if capacity.remote else workload.target.runtime_config.threads
        total_seconds += workload.estimate_seconds(workload.case_count) * slot_count
    slot_seconds = total_seconds / capacity.slots
    return max(min_seconds, slot_seconds / max(1, math.ceil(slot_seconds / max_seconds)))


def _fill_shards[Task](
    workloads: list[Workload[Task]], shard_seconds: float, shard_count: int
) -> list[list[WorkloadSlice[Task]]]:
    """Pack `workloads` in order into up to `shard_count` shards of `shard_seconds` each."""
    shards: list[list[WorkloadSlice[Task]]] = [[]]
    free_seconds = shard_seconds
    # `setup` runs once for each model, unless that would leave jobs with nothing to do.
    keep_models_intact = len(workloads) >= shard_count and any(
        "setup" in workload.target.runtime_config.settings for workload in workloads
    )
    for workload in workloads:
        (prepare_seconds, case_seconds), start = workload.estimate_costs(), 0
        while start < workload.case_count:
            batch_size = workload.case_count - start
            # Split a model only if reloading it is cheap compared with running its cases.
            can_split = len(shards) < shard_count and not keep_models_intact
            max_seconds = max(free_seconds + shard_seconds / 20, 4 * prepare_seconds)
            if can_split and workload.estimate_seconds(batch_size) > max_seconds:
                run_seconds = max(free_seconds - prepare_seconds, prepare_seconds)
                batch_size = min(batch_size, max(1, round(run_seconds / case_seconds)))
            if workload.case_count - start - batch_size < workload.tail_case_count:
                batch_size = workload.case_count - start
            shards[-1].append((workload, slice(start, start + batch_size)))
            start, free_seconds = (
                start + batch_size,
                free_seconds - workload.estimate_seconds(batch_size),
            )
            if free_seconds < case_seconds / 2 and len(shards) < shard_count:
                shards.append([])
                free_seconds = shard_seconds
    return [shard for shard in shards if shard]


def estimate_resources[Task](shard: list[WorkloadSlice[Task]]) -> dict[str, Any]:
    """Return the Snakemake resources of `shard`. The "estimated_" ones grow with each retry."""
    workloads = [workload for workload, _ in shard]
    seconds = sum(workload.estimate_seconds(cases.stop - cases.start) for workload, cases in shard)
    minutes = (TIME_MARGIN * seconds + max(workload.model.timeout for workload in workloads)) / 60
    memory_bytes = max(
        4 * workload.model_bytes + 8 * workload.tensor_bytes for workload in workloads
    )
    resources: dict[str, Any] = {
        "threads": max(workload.target.runtime_config.threads for workload in workloads),
        "estimated_mem_mb": BASE_MEMORY_MB + memory_bytes // 1_000_000,
        "estimated_runtime": max(MIN_RUNTIME_MINUTES, math.ceil(minutes)),
    }
    resources |= _estimate_compare_resources(shard, resources)
    requested: dict[str, Any] = {}
    for workload in workloads:
        for key, value in (workload.target.resources | workload.model.resources).items():
            previous = requested.get(key, value)
            are_integers = isinstance(value, int) and isinstance(previous, int)
            requested[key] = max(value, previous) if are_integers else value
    return resources | requested


def _estimate_compare_resources[Task](
    shard: list[WorkloadSlice[Task]], resources: dict[str, Any]
) -> dict[str, int]:
    """Return the compare job's resources, allowing for a noise simulation of each case."""
    memory_bytes = max(
        4 * workload.noise_bytes + (MAX_NOISE_RUNS + 20) * workload.tensor_bytes
        for workload, _ in shard
    )
    seconds = sum(
        workload.noise_bytes / 5e7
        + MAX_NOISE_RUNS * workload.noise_seconds * (cases.stop - cases.start)
        for workload, cases in shard
    )
    memory_mb = BASE_MEMORY_MB + memory_bytes // 1_000_000
    return {
        "compare_mem_mb": max(resources["estimated_mem_mb"], memory_mb),
        "compare_runtime": resources["estimated_runtime"] + round(seconds / 60),
    }
