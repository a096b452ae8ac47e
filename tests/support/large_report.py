"""A report of any size, generated from synthetic results by the real report code."""

import random

from goldrun.base.host import generate_id, get_cpu_info, get_timestamp
from goldrun.comparison.tolerance import Policy
from goldrun.comparison.verdict import Verdict
from goldrun.config.project import RunOptions
from goldrun.pipeline.results.collect import PairResults
from goldrun.pipeline.results.records import CheckPlan, Pair
from goldrun.pipeline.results.stages import Case, Dump, EvaluatedCase, RunInfo
from goldrun.report.publishing import publish_report
from goldrun.runtimes.catalog import RuntimeConfig

TARGETS = ["default", "nightly"]


def generate_verdict(rng, name, is_failing):
    tolerance_used = rng.uniform(1, 900) if is_failing else rng.uniform(0, 0.5)
    status, message, mismatch_count = "pass", "", 0
    if is_failing:
        status, mismatch_count = "fail", rng.randrange(1, 999)
        message = (
            f"{mismatch_count} of 1,000 elements are out of tolerance, by up to {rng.random()}"
        )
    metrics = {
        "tolerance_used": tolerance_used,
        "max_abs": rng.random() * tolerance_used / 1e3,
        "rel_l2": rng.random() * tolerance_used / 1e4,
    }
    return Verdict(name, status, "float32", (1, 1000), 1000, message, mismatch_count, **metrics)


def publish_large_report(directory, model_count, failure_rate):
    """Publish a report with 2 targets, 10 cases and 2 outputs per model, and return its path."""
    rng = random.Random(0)
    info = RunInfo({"version": "1.0"}, "node7", get_cpu_info(), get_timestamp(), 0.01)
    case_names = [f"seed-{seed}" for seed in range(10)]
    pair_results = []
    for index in range(model_count):
        for target in TARGETS:
            is_failing = rng.random() < failure_rate
            results = [
                EvaluatedCase(
                    Case(case_name),
                    Dump("", rng.random() / 50),
                    tuple(generate_verdict(rng, name, is_failing) for name in ("logits", "boxes")),
                )
                for case_name in case_names
            ]
            model = f"zoo__net{index}"
            pair = Pair(target, model, case_names, RuntimeConfig("onnxruntime"), Policy())
            pair_results.append(PairResults(pair, results, dict.fromkeys(case_names, info)))
    paths = (str(directory / name) for name in ("goldens", "results", "history"))
    options = RunOptions("", *paths, 90, "all", 0, None)
    pairs = [results.pair for results in pair_results]
    plan = CheckPlan(generate_id(), get_timestamp(), options, TARGETS, pairs, "")
    publish_report(plan, pair_results)
    return directory / "results/report/index.html"
