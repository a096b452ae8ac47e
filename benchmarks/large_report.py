"""Measure the time and memory of the report job on synthetic results."""

import argparse
import hashlib
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from goldrun.base.host import generate_id, get_cpu_info, get_timestamp
from goldrun.comparison.tolerance import Policy
from goldrun.comparison.verdict import Verdict
from goldrun.config.project import RunOptions
from goldrun.pipeline.results.directories import ResultsDirectory, RunDirectory, save_record
from goldrun.pipeline.results.records import CheckPlan, Pair
from goldrun.pipeline.results.stages import (
    Batch,
    Case,
    CaseStage,
    Dump,
    EvaluatedCase,
    JobResult,
    RunInfo,
)
from goldrun.runtimes.catalog import RuntimeConfig

MODELS_PER_SHARD = 100


def create_case_result(name: str, fails: bool) -> EvaluatedCase:
    hashes = [hashlib.sha256(random.randbytes(8)).hexdigest() for _ in range(3)]
    metrics = ("max_abs", "mean_abs", "mse", "rel_l2", "cosine", "tolerance_used")
    verdict = Verdict(
        "logits",
        "fail" if fails else "pass",
        "float32",
        (1, 1000),
        1000,
        f"7 of 1,000 elements are out of tolerance, by up to {random.random()}" * fails,
        7 * fails,
        **{metric: random.random() / 3 + fails for metric in metrics},
    )
    case = Case(name, hashes[0], hashes[1], "", hashes[0][:24], 4000)
    return EvaluatedCase(case, Dump(hashes[2], random.random()), (verdict,))


def write_check(directory: Path, model_count: int, case_count: int) -> RunDirectory:
    """Write the plan and the results of a check in which 1% of the models fail."""
    paths = (str(directory / name) for name in ("goldens", "results", "history"))
    options, run_id = RunOptions("", *paths, 90, "all", 0, None), generate_id()
    run = ResultsDirectory(options.results).get_run("check", run_id)
    case_names = [f"seed-{seed}" for seed in range(case_count)]
    info = RunInfo({"version": "1.0"}, "node7", get_cpu_info(), get_timestamp(), 0.01)
    for start in range(0, model_count, MODELS_PER_SHARD):
        batches = []
        for index in range(start, min(model_count, start + MODELS_PER_SHARD)):
            results: list[CaseStage] = [
                create_case_result(name, index % 100 == 0) for name in case_names
            ]
            batches.append(Batch("cpu", f"net{index}", "", "", results, info))
        save_record(run.get_shard_path(f"cpu/{start}"), None)
        save_record(run.get_verdicts_path(f"cpu/{start}"), JobResult(batches))
    pairs = [
        Pair("cpu", f"net{index}", case_names, RuntimeConfig("onnxruntime"), Policy())
        for index in range(model_count)
    ]
    save_record(run.finished_batches, JobResult([]))
    save_record(run.plan, CheckPlan(run_id, get_timestamp(), options, ["cpu"], pairs, ""))
    return run


def measure_report_job(model_count: int, case_count: int) -> None:
    with tempfile.TemporaryDirectory() as directory:
        run = write_check(Path(directory), model_count, case_count)
        job = subprocess.Popen([sys.executable, "-m", "goldrun.jobs", "report", run.plan])
        start_time = time.monotonic()
        _, status, usage = os.wait4(job.pid, 0)
        assert status == 0
        page_size = Path(directory, "results/report/index.html").stat().st_size
        print(
            f"{model_count * case_count:,} cases: {time.monotonic() - start_time:.1f} s "
            f"({usage.ru_utime + usage.ru_stime:.1f} s of CPU), "
            f"{usage.ru_maxrss / 1e6:.2f} GB resident, a page of {page_size / 1e6:.1f} MB"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model_count", type=int, nargs="?", default=10_000)
    parser.add_argument("case_count", type=int, nargs="?", default=100, help="for each model")
    arguments = parser.parse_args()
    measure_report_job(arguments.model_count, arguments.case_count)
