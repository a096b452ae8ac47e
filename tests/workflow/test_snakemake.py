"""Test the workflow under plain Snakemake, and each use of Snakemake's internals."""

import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
from support import models
from support.workspace import GOLDRUN, ROOT, SNAKEMAKE, wait_until

from goldrun import api

OUTER_SNAKEFILE = f"""
module goldrun:
    snakefile: {str(ROOT / "workflow/Snakefile")!r}
    config: {{"models": ["models"], "seeds": 3}} | config

use rule * from goldrun as goldrun_*

rule all:
    default_target: True
    input: rules.goldrun_gate.output

rule plot:
    input: "results/dumps/default/a/seed-2.h5"
    output: "plot.h5"
    shell: "cp {{input}} {{output}}"

onerror:
    open("cleaned up", "w").close()
"""
DUMP_PATH = "results/dumps/default/a/seed-2.h5"


def count_weight_dependent_cases(workspace):
    """Return the number of cases of model a whose output changes if its weights are scaled."""
    return len(workspace.read_manifest("a")["cases"].keys() - {"edge-batch-0", "edge-zeros"})


def test_dry_run_lists_the_target_and_files_of_each_job(recorded):
    recorded.write_config(models=["models"], seeds=3, targets={"fast lane": {}})
    jobs = {job.partition(":")[0]: job for job in recorded.snakemake("-n").split("rule ")}
    assert "target=fast_lane" in jobs["run"] and "models/a.onnx, models/b.onnx" in jobs["run"]
    assert "goldens/b/seed-2/input.h5" in jobs["run"]
    assert "goldens/b/seed-2/expected.h5" in jobs["compare"]


def test_dump_requested_by_path_is_rebuilt_only_after_a_model_change(recorded):
    golden = (recorded / "goldens/a/seed-2/expected.h5").read_bytes()
    recorded.snakemake(DUMP_PATH)
    assert list((recorded / "results/dumps").rglob("*.h5")) == [recorded / DUMP_PATH]
    assert (recorded / DUMP_PATH).read_bytes() == golden
    assert "Nothing to be done" in recorded.snakemake(DUMP_PATH)
    os.utime(models.write_dense(recorded / "models/a.onnx", scale=2), (0, 0))
    shutil.rmtree(recorded / ".snakemake")
    recorded.snakemake(DUMP_PATH)
    assert (recorded / DUMP_PATH).read_bytes() != golden


def test_dump_of_an_unknown_case_is_rejected(recorded):
    assert "no case 'seed-9'" in recorded.snakemake(DUMP_PATH.replace("2", "9"), status=2)


def test_delete_all_output_removes_only_the_dumps_that_goldrun_wrote(recorded):
    recorded.snakemake()
    user_dump = recorded / "results/dumps/board/a/mine.h5"
    api.dump(user_dump, [1])
    recorded.snakemake("--delete-all-output", "-n")
    dump_paths = list((recorded / "results/dumps").rglob("*.h5"))
    assert len(dump_paths) == recorded.count_cases("a", "b") + 1
    recorded.snakemake("--delete-all-output")
    assert list((recorded / "results/dumps").rglob("*.h5")) == [user_dump]


def test_delete_all_output_rejects_a_user_file_at_a_dump_path(recorded):
    recorded.write(DUMP_PATH, "mine")
    assert "needs the path" in recorded.snakemake(DUMP_PATH, "--delete-all-output", status=2)


def test_dump_overwritten_since_the_last_check_is_not_reused(recorded):
    recorded.goldrun("check")
    model = (recorded / "models/a.onnx").read_bytes()
    models.write_dense(recorded / "models/a.onnx", scale=2)
    recorded.snakemake(DUMP_PATH)
    (recorded / "models/a.onnx").write_bytes(model)
    recorded.goldrun("check")
    assert recorded.count_inferences() == 1
    assert api.compare(recorded / "goldens/a/seed-2/expected.h5", recorded / DUMP_PATH)


def test_select_in_the_config_limits_the_check(recorded):
    assert "Only a selection" in recorded.snakemake("--config", "select={model: 'b*'}")
    assert {row["model"] for row in recorded.read_rows()} == {"b"}


def test_regenerate_in_the_config_fails_for_a_changed_model(recorded):
    models.write_dense(recorded / "models/a.onnx", scale=2)
    output = recorded.snakemake("record", "--config", "regenerate=true", status=1)
    file_count = 2 * recorded.count_cases("a", "b")
    assert f"{file_count - count_weight_dependent_cases(recorded)} of {file_count}" in output


def test_replace_in_the_config_requires_a_reason(recorded):
    output = recorded.snakemake("record", "--config", "replace={all: true}", status=2)
    assert "`reason` is required" in output


def test_replace_in_the_config_logs_its_reason_in_the_manifest(recorded):
    models.write_dense(recorded / "models/a.onnx", scale=2)
    settings = ("select={model: a}", "replace={reason: retrained}")
    output = recorded.snakemake("record", "--config", *settings)
    assert f"Replaced {recorded.count_cases('a')} goldens" in output
    assert recorded.read_manifest("a")["log"][0]["reason"] == "retrained"


def test_outer_workflow_uses_a_dump_and_reruns_cases_only_if_it_forces_the_run_rule(recorded):
    recorded.write("Snakefile", OUTER_SNAKEFILE)
    recorded.run_outer_workflow("all", "plot")
    assert api.compare(recorded / "goldens/a/seed-2/expected.h5", recorded / "plot.h5")
    inference_counts = {"goldrun_report": 0, "goldrun_run": recorded.count_cases("a", "b")}
    for rule, expected_count in inference_counts.items():
        recorded.run_outer_workflow("-R", rule)
        assert recorded.read_statuses() == {"identical"}
        assert recorded.count_inferences() == expected_count


MODULE_TEMPLATE = f"""
module NAME:
    snakefile: {str(ROOT / "workflow/Snakefile")!r}
    config: {{"models": ["built/a.onnx"], "seeds": 3, "results": "NAME"}}

use rule * from NAME as NAME_*
"""
TWO_MODULE_SNAKEFILE = f"""
{MODULE_TEMPLATE.replace("NAME", "one")}
{MODULE_TEMPLATE.replace("NAME", "two")}

rule convert:
    input: "models/a.onnx"
    output: "built/a.onnx"
    shell: "cp {{input}} {{output}}"

rule ship:
    input: rules.one_gate.output, rules.two_gate.output
    output: touch("shipped")

rule plot:
    input: "one/dumps/default/a/seed-2.h5"
    output: "plot.h5"
    shell: "cp {{input}} {{output}}"
"""


def test_existing_outputs_of_an_outer_workflow_do_not_skip_a_dump_or_a_check(recorded):
    recorded.write("Snakefile", TWO_MODULE_SNAKEFILE)
    golden = recorded / "goldens/a/seed-2/expected.h5"
    recorded.run_outer_workflow("plot.h5")
    assert api.compare(golden, recorded / "plot.h5")
    recorded.run_outer_workflow("shipped")
    models.write_dense(recorded / "models/a.onnx", scale=2)
    recorded.run_outer_workflow("plot.h5")
    assert not api.compare(golden, recorded / "plot.h5")
    summary = (
        f"{count_weight_dependent_cases(recorded)} of {recorded.count_cases('a')} cases failed"
    )
    for _ in range(2):
        assert summary in recorded.run_outer_workflow("shipped", status=1)


def test_config_error_fails_an_outer_workflow_and_runs_its_exit_handlers(recorded):
    exit_handler = "import atexit; atexit.register(open, 'ended', 'w')"
    recorded.write("Snakefile", OUTER_SNAKEFILE + exit_handler)
    # Not forked, since the test is about the interpreter's own shutdown.
    snakemake = (sys.executable, "-m", "snakemake", "--cores", "2")
    assert "unknown key 'sedes'" in recorded.call(*snakemake, "--config", "sedes=1", status=1)
    assert (recorded / "ended").exists()


@pytest.mark.parametrize(
    ("command", "signal_number"),
    [
        ((*GOLDRUN, "check"), signal.SIGINT),
        ((*GOLDRUN, "check"), signal.SIGTERM),
        ((*GOLDRUN, "check"), signal.SIGKILL),
        (SNAKEMAKE, signal.SIGTERM),
    ],
    ids=["SIGINT", "SIGTERM", "SIGKILL", "snakemake"],
)
def test_signal_to_the_main_process_stops_its_jobs(recorded, command, signal_number):
    slow_command = ["sh", "-c", "echo >> started; sleep 1; exit 1", "{output}"]
    target = {"command": slow_command, "max_parallel": 1}
    recorded.write_config(models=["models"], seeds=3, targets={"t": target})
    process, started = recorded.start(*command), recorded / "started"
    wait_until(started.exists)
    process.send_signal(signal_number)
    assert process.wait(30) != 0
    time.sleep(2.2)
    assert len(started.read_text()) <= 2
    assert not recorded.has_passing_report()


def test_local_check_runs_no_slurm_command(recorded):
    pytest.importorskip("snakemake_executor_plugin_slurm")
    for name in ("sinfo", "squeue", "sacct", "scontrol"):
        recorded.write(f"bin/{name}", f"#!/bin/sh\necho {name} >> calls").chmod(0o755)
    recorded.env["PATH"] = f"{recorded / 'bin'}:{recorded.env['PATH']}"
    case_count = recorded.count_cases("a", "b")
    assert recorded.goldrun("check").startswith(f"Running {case_count} cases in 1 shard\nPASS")
    assert not (recorded / "calls").exists()


def collect_memory_requests(workspace, command):
    """Run `command` on a scheduler that fails every job, and return each job's memory request.

    A request is a pair of `mem_mb` and `mem_mb_per_cpu`.
    """
    pytest.importorskip("snakemake_executor_plugin_cluster_generic")
    submit = "sh submit {resources.mem_mb} {resources.mem_mb_per_cpu}"
    workspace.write("submit", 'echo "$1 $2" >> submitted; echo failed')
    workspace.write("site/config.yaml", "default-resources: [mem_mb_per_cpu=1800]\nlatency-wait: 1")
    output = workspace.goldrun(
        command, "--executor", "cluster-generic", "--profile", "site", "--retries", "0",
        "--cluster-generic-submit-cmd", submit, "--cluster-generic-status-cmd", "echo",
        "--seconds-between-status-checks", "1", status=1,
    )  # fmt: skip
    assert "Some jobs did not finish" in output
    lines = (workspace / "submitted").read_text().splitlines()
    return [tuple(map(int, line.split())) for line in lines]


def test_model_memory_overrides_the_site_default_in_a_single_submission(recorded):
    entry = {"path": "models/a.onnx", "resources": {"mem_mb": 9000, "threads": 2}}
    recorded.write_config(models=[entry], seeds=1)
    assert collect_memory_requests(recorded, "check") == [(9000, 4500)]


def test_record_requests_enough_memory_for_the_outputs(workspace):
    text = "g (float[1] x) => (float[?] y) { y = Expand(x, size) }"
    model_path = models.save(workspace / "m.onnx", text, size=[250_000_000])
    workspace.write_config(models=[str(model_path)], seeds=1)
    ((memory, memory_per_cpu),) = collect_memory_requests(workspace, "record")
    assert memory == memory_per_cpu > 4100


def test_snakemake_error_is_printed(recorded):
    output = recorded.goldrun("check", "--resources", "mem_mb=lots", status=2)
    assert "Snakemake could not run" in output and "mem_mb" in output


@pytest.mark.downloads
@pytest.mark.skipif(not shutil.which("conda"), reason="needs conda")
def test_target_runs_in_its_conda_environment(recorded):
    target = {"runtime": "onnxruntime", "conda": str(ROOT / "workflow/envs/onnxruntime.yaml")}
    recorded.write_config(models=["models"], seeds=3, targets={"host": {}, "forge": target})
    recorded.goldrun("check")
    versions = {row["target"]: row["version"] for row in recorded.read_rows("summary.csv")}
    (package_record,) = recorded.path.glob(".snakemake/conda/*/conda-meta/onnxruntime-[0-9]*.json")
    assert package_record.name.startswith(f"onnxruntime-{versions['forge']}-")
    assert versions["forge"] in recorded.goldrun("run", "a", "--target", "forge")


def test_api_check_returns_the_tables_of_a_failed_check(recorded):
    models.write_dense(recorded / "models/a.onnx", scale=2)
    result = api.check(directory=recorded.path)
    assert not result.green and "FAIL" in str(result) and result.report.is_file()
    assert dict(result.summary[["model", "status"]].values) == {"a": "fail", "b": "identical"}
    assert list(result.results) == list(recorded.read_rows()[0])
    assert len(result.results) == recorded.count_cases("a", "b")
    assert result.results["rel_l2"].max() == result.summary["rel_l2"].max() > 0.1


def test_api_check_skips_a_failing_model_that_is_not_selected(recorded):
    models.write_dense(recorded / "models/a.onnx", scale=2)
    assert api.check(directory=recorded.path, models="b").green


def test_api_check_raises_for_an_unknown_model(recorded):
    with pytest.raises(api.GoldrunError, match="no model matches 'zz'"):
        api.check(directory=recorded.path, models=["zz"])


def test_snakemake_report_shows_the_jobs_of_a_finished_check(recorded):
    recorded.goldrun("check")
    assert "Missing metadata" not in recorded.snakemake("--report", "snakemake.html")
    page = (recorded / "snakemake.html").read_text()
    assert '"run": {"input"' in page and '"compare": {"input"' in page


def test_rule_graph_is_complete_after_a_check_that_reused_every_result(recorded):
    recorded.goldrun("check")
    recorded.goldrun("check")
    graph = recorded.snakemake("--rulegraph")
    assert 'label = "run"' in graph and 'label = "compare"' in graph
    assert recorded.has_passing_report()


# What `snakedeploy deploy-workflow` writes, with a path instead of a repository.
DEPLOYED_SNAKEFILE = f"""
configfile: "config/config.yaml"

module goldrun:
    snakefile: {str(ROOT / "workflow/Snakefile")!r}
    config: config

use rule * from goldrun
"""


def test_default_target_of_a_deployed_copy_is_the_check(recorded):
    recorded.write("workflow/Snakefile", DEPLOYED_SNAKEFILE)
    models.write_dense(recorded / "models/a.onnx", scale=2)
    failure_count = count_weight_dependent_cases(recorded)
    case_count = recorded.count_cases("a", "b")
    assert f"{failure_count} of {case_count} cases failed" in recorded.run_outer_workflow(status=1)


def test_config_error_stops_an_outer_rule_although_the_last_check_passed(recorded):
    ship_rule = 'rule ship:\n    input: rules.goldrun_gate.output\n    output: touch("shipped")\n'
    recorded.write("Snakefile", OUTER_SNAKEFILE + ship_rule)
    recorded.run_outer_workflow()
    output = recorded.run_outer_workflow("shipped", "--config", "select={model: zz}", status=1)
    assert "no model matches 'zz'" in output and not (recorded / "shipped").exists()


def test_explain_job_succeeds_and_logs_the_failure_of_its_child(workspace):
    plan_path = workspace.write("run/plan.msgpack", "corrupt")
    output_path = workspace / "run/0.done"
    command = (sys.executable, "-m", "goldrun.jobs", "explain", plan_path, output_path)
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "explanations are incomplete: exit status 1" in process.stderr and output_path.exists()


def test_verbose_logs_the_cached_results_and_the_snakemake_output(recorded):
    assert "cached" not in recorded.goldrun("check")
    models.write_dense(recorded / "models/a.onnx", scale=2)
    output = recorded.goldrun("check", "--verbose", status=1)
    a_count, b_count = recorded.count_cases("a"), recorded.count_cases("b")
    assert f"goldrun: a on default: 0 of {a_count} cases have a cached result" in output
    assert f"goldrun: b on default: {b_count} of {b_count} cases have a cached result" in output
    assert "rule run" in output
