"""Test the workflow as a module of another one, and under a generic cluster scheduler."""

import pytest
from support import models
from support.workspace import ROOT

OUTER_SNAKEFILE = f"""
module goldrun:
    snakefile: {str(ROOT / "workflow/Snakefile")!r}
    config: {{"models": [{{"path": "built/m.onnx"}}], "seeds": 2}}

use rule * from goldrun as goldrun_*

rule all:
    default_target: True
    input: rules.goldrun_gate.output

rule convert:
    input: "source.onnx"
    output: "built/m.onnx"
    shell: "cp {{input}} {{output}}"
"""


def test_module_checks_the_models_that_the_outer_workflow_builds(workspace):
    workspace.write("Snakefile", OUTER_SNAKEFILE)
    models.write_dense(workspace / "source.onnx")
    workspace.run_outer_workflow("goldrun_record")
    for expected_count in (workspace.count_cases("m"), 0):
        workspace.run_outer_workflow()
        assert workspace.read_statuses() == {"identical"}
        assert workspace.count_inferences() == expected_count
    models.write_dense(workspace / "source.onnx", scale=2)
    for _ in range(2):
        workspace.run_outer_workflow(status=1)
        assert workspace.read_seed_statuses() == {"fail"}


def test_failed_cluster_job_is_retried_with_more_memory_and_reported_as_an_error(recorded):
    pytest.importorskip("snakemake_executor_plugin_cluster_generic")
    # The script corrupts the config, then runs the job, unless its queue is "offline".
    recorded.write(
        "submit",
        'echo "$1 $2 $3" >> submitted; echo "models: broken" > config/config.yaml\n'
        'if [ "$3" != offline ] && sh "$4" > /dev/null 2>&1\n'
        "then echo success; else echo failed; fi",
    )
    recorded.write(
        "site/config.yaml", "default-resources: [queue='normal']\njobs: 4\nlatency-wait: 1"
    )
    targets = {"working": {}, "failing": {"resources": {"queue": "offline"}}}
    # Edge cases would add to the estimates of `mem_mb`.
    recorded.write_config(models=["models/a.onnx"], seeds=1, edges=False, targets=targets)
    recorded.goldrun(
        "check", "--executor", "cluster-generic", "--profile", "site",
        "--cluster-generic-submit-cmd", "sh submit {rule} {resources.mem_mb} {resources.queue}",
        "--cluster-generic-status-cmd", "echo", "--seconds-between-status-checks", "1",
        status=1,
    )  # fmt: skip
    assert sorted((recorded / "submitted").read_text().splitlines()) == [
        "compare 1000 normal", "run 1000 normal",
        "run 1000 offline", "run 2000 offline", "run 4000 offline",
    ]  # fmt: skip
    assert [row["status"] for row in recorded.read_rows()] == ["error", "identical"]
