"""On a cluster, the node that would run a case decides whether its result is reused."""

import pytest
from support import models

# The submit host has neither variable, and so cannot compute the fingerprint.
SUBMIT_SCRIPT = """#!/bin/sh
. ./node.sh
export FACTOR BUILD
sh "$1" > /dev/null 2>&1 &
echo $!
"""
RUNTIME_SOURCE = """import os
def load(_path):
    return lambda x: x * int(os.environ["FACTOR"])
"""


def test_result_is_reused_only_if_the_node_has_the_same_build(workspace):
    pytest.importorskip("snakemake_executor_plugin_cluster_generic")
    models.save(workspace / "m.onnx", "g (float[3] x) => (float[3] y) { y = Add(x, x) }")
    workspace.write("runtime.py", RUNTIME_SOURCE)
    workspace.write("submit.sh", SUBMIT_SCRIPT).chmod(0o755)
    target = {"function": "runtime.py:load", "fingerprint": {"command": ["printenv", "BUILD"]}}

    def run_check(variables, partition, status):
        workspace.write("node.sh", variables)
        targets = {"t": target | {"resources": {"partition": partition}}}
        # An explanation would be one more cluster job.
        workspace.write_config(models=["m.onnx"], seeds=2, targets=targets, explain=False)
        flags = ["--executor=cluster-generic", "--cluster-generic-submit-cmd=./submit.sh"]
        return workspace.goldrun(
            "check", *flags, "--seconds-between-status-checks=1", status=status
        )

    workspace.write_config(models=["m.onnx"], seeds=2)
    workspace.goldrun("record")
    case_count = workspace.count_cases("m")
    all_ran = f"{case_count} cases ran, and 0 were reused"
    all_reused = f"0 cases ran, and {case_count} were reused"
    assert all_ran in run_check("FACTOR=2 BUILD=1", "main", status=0)
    assert all_reused in run_check("FACTOR=2 BUILD=1", "main", status=0)
    assert all_ran in run_check("FACTOR=3 BUILD=2", "main", status=1)
    assert all_ran in run_check("FACTOR=2 BUILD=2", "other", status=0)
