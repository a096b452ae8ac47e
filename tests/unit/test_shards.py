"""Partitioning of workloads into shards, and their resource estimates."""

from hypothesis import given
from hypothesis import strategies as st

from goldrun.config.input_settings import InputSettings
from goldrun.config.project import Model, Target
from goldrun.pipeline.plan.shards import Capacity, Workload, estimate_resources, split_into_shards
from goldrun.runtimes.catalog import RuntimeConfig

UNLIMITED_TARGET = Target("unlimited", RuntimeConfig(""))
SERIAL_TARGET = Target(
    "serial", RuntimeConfig(""), max_parallel=1, resources={"slurm_partition": "arm"}
)


def create_workload(target, case_count, case_seconds, model_bytes=1000, **resources):
    model = Model("m", "m.onnx", (), InputSettings(), 600, UNLIMITED_TARGET, resources=resources)
    return Workload(object(), model, target, case_count, model_bytes, case_seconds)


def estimate_single_shard(workload):
    return estimate_resources([(workload, slice(0, workload.case_count))])


WORKLOADS = st.builds(
    create_workload,
    st.sampled_from([UNLIMITED_TARGET, SERIAL_TARGET]),
    st.integers(1, 500),
    st.floats(0, 30),
    st.integers(0, 10**10),
)


@given(st.lists(WORKLOADS, max_size=20), st.integers(1, 64), st.booleans())
def test_shards_partition_the_cases_and_respect_max_parallel(workloads, slots, remote):
    shards = split_into_shards(workloads, Capacity(slots, remote))
    for workload in workloads:
        indices = list(range(workload.case_count))
        slices = [part for shard in shards for owner, part in shard if owner is workload]
        assert [index for part in slices for index in indices[part]] == indices
    targets_by_shard = [{workload.target.name for workload, _ in shard} for shard in shards]
    assert all(len(targets) == 1 for targets in targets_by_shard)
    assert targets_by_shard.count({SERIAL_TARGET.name}) <= 1


def test_small_workloads_share_shards():
    workloads = [create_workload(UNLIMITED_TARGET, 10, 0.001) for _ in range(200)]
    assert len(split_into_shards(workloads, Capacity(2))) == 2
    assert len(split_into_shards(workloads, Capacity(100, remote=True))) == 1


def test_large_workload_is_split():
    assert len(split_into_shards([create_workload(UNLIMITED_TARGET, 512, 0.1)], Capacity(2))) == 2


def test_resource_estimates_scale_with_the_workload():
    small = estimate_single_shard(create_workload(UNLIMITED_TARGET, 100, 0.1))
    large = estimate_single_shard(create_workload(UNLIMITED_TARGET, 100, 60, 10**9))
    assert small["estimated_mem_mb"] < 4000 < large["estimated_mem_mb"]
    assert small["estimated_runtime"] < 100 < large["estimated_runtime"]


def test_resources_of_the_model_and_the_target_are_passed_through():
    resources = estimate_single_shard(create_workload(SERIAL_TARGET, 1, 1, mem_mb=5))
    assert (resources["mem_mb"], resources["slurm_partition"]) == (5, "arm")
