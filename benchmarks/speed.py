"""Time goldrun and comparable tools, as complete processes on the same cores."""

import argparse
import itertools
import os
import shutil
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

from harness import PASSING_STATUSES, measure_commands, read_report_rows, run_goldrun, write_config
from workloads import write_convnet, write_convnets, write_dense_nets, write_noisy_dumps

PEERS_DIRECTORY = Path(__file__).resolve().parent / "peers"
CORE_COUNT = len(os.sched_getaffinity(0))
SMALL_MODEL_CONFIG = {
    "models": ["models/*.onnx"],
    "seeds": 10,
    "edges": False,
    "reference": {"optimization": "none"},
}
MINILM = ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def measure_median_seconds(repeat_count, *benchmarks):
    """Return each benchmark's median time. They are interleaved, so that drift affects all."""
    samples: list[list[float]] = [[] for _ in benchmarks]
    for _ in range(repeat_count):
        for benchmark, seconds in zip(benchmarks, samples, strict=True):
            os.sync()
            seconds.append(benchmark().seconds)
    return [statistics.median(seconds) for seconds in samples]


def print_comparison(workload, seconds, baseline, baseline_seconds, goal):
    """Print a table row. A `goal` that starts with ">" is a speedup; any other is a time ratio."""
    if goal.startswith(">"):
        ratio = f"{baseline_seconds / seconds:.2f}x faster"
    else:
        ratio = f"{seconds / baseline_seconds:.2f}x its time"
    cells = workload, f"{seconds:.2f} s", f"{baseline}: {baseline_seconds:.2f} s", ratio, goal
    print(f"| {' | '.join(cells)} |", flush=True)


def run_from_clean_state(directory, command, expected_status=0):
    """Delete all that `command` could reuse from an earlier run, and then run it."""
    output_names = ["results", "history", ".snakemake"]
    if command == "record":
        output_names.append("goldens")
    for name in output_names:
        shutil.rmtree(directory / name, ignore_errors=True)
    os.sync()
    return run_goldrun(directory, command, expected_status=expected_status)


def read_failing_models(directory):
    return {
        row["model"] for row in read_report_rows(directory) if row["status"] not in PASSING_STATUSES
    }


def run_polygraphy(directory, action):
    """Run `action`, "record" or "check", on all models, with one process for each core."""
    command = (
        sys.executable,
        PEERS_DIRECTORY / "polygraphy_api.py",
        action,
        ".",
        SMALL_MODEL_CONFIG["seeds"],
    )
    return measure_commands(
        directory, *((*command, index, CORE_COUNT) for index in range(CORE_COUNT))
    )


def compare_with_polygraphy(directory, options, model_count, check_goal, record_goal):
    write_convnets(directory, options.seed, model_count)
    write_config(directory, **SMALL_MODEL_CONFIG)
    record, polygraphy_record, check, polygraphy_check = measure_median_seconds(
        options.repeats,
        lambda: run_from_clean_state(directory, "record"),
        lambda: run_polygraphy(directory, "record"),
        lambda: run_from_clean_state(directory, "check"),
        lambda: run_polygraphy(directory, "check"),
    )
    peer = "Polygraphy's API"
    print_comparison(
        f"check, {model_count:,} small models x 10 seeds", check, peer, polygraphy_check, check_goal
    )
    print_comparison(
        "record, same cases", record, f"{peer}, recording", polygraphy_record, record_goal
    )


def measure_thousand_models(directory, options):
    compare_with_polygraphy(directory, options, 1000, ">= 8x", "<= 2x")


def measure_small_models(directory, options):
    compare_with_polygraphy(directory, options, 200, ">= 4x", "<= 2.5x")
    (directory / "idle").mkdir()
    (directory / "idle/Snakefile").write_text("rule all:\n  output: touch('done')\n")
    change_indices = itertools.count(1)

    def check_changed_model(scale_step, expected_status):
        scale = 1 + scale_step * next(change_indices)
        write_convnet(directory / "models/net00007.onnx", options.seed, 7, scale)
        return run_goldrun(directory, "check", expected_status=expected_status)

    def run_snakemake():
        return measure_commands(
            directory / "idle", (sys.executable, "-m", "snakemake", "--cores", CORE_COUNT)
        )

    run_snakemake()
    cached, baseline = measure_median_seconds(
        options.repeats, lambda: run_goldrun(directory, "check"), run_snakemake
    )
    print_comparison("check, all results cached", cached, "Snakemake alone", baseline, "<= 1.5x")
    for outcome, scale_step, status in (
        ("still passes", 2e-7, 0),
        ("fails, and is explained", 0.1, 1),
    ):
        run_check = partial(check_changed_model, scale_step, status)
        check, baseline = measure_median_seconds(options.repeats, run_check, run_snakemake)
        print_comparison(
            f"check, one model changed: {outcome}", check, "Snakemake alone", baseline, "<= 2.5x"
        )
    goldrun_failures = read_failing_models(directory)
    polygraphy_failures = set(run_polygraphy(directory, "check").output.split())
    if not goldrun_failures == polygraphy_failures == {"net00007"}:
        sys.exit(
            f"expected only net00007 to fail, but goldrun fails {goldrun_failures} "
            f"and Polygraphy {polygraphy_failures}"
        )


def measure_minilm(directory, options):
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download(*MINILM), directory / "minilm.onnx")
    entry = {"path": "minilm.onnx", "dims": {"batch_size": 2, "sequence_length": 128}}
    write_config(
        directory, models=[entry], edges=False, seeds=list(range(options.seed, options.seed + 512))
    )
    bare_command = (
        sys.executable,
        PEERS_DIRECTORY / "bare_inference.py",
        "minilm.onnx",
        512 // CORE_COUNT,
    )
    record, check, baseline = measure_median_seconds(
        options.repeats,
        lambda: run_from_clean_state(directory, "record"),
        lambda: run_from_clean_state(directory, "check"),
        lambda: measure_commands(directory, *[bare_command] * CORE_COUNT),
    )
    print_comparison(
        "check, MiniLM 2 x 128 tokens, 512 seeds", check, "bare inference", baseline, "<= 1.15x"
    )
    print_comparison("record, same cases", record, "bare inference", baseline, "<= 1.2x")


def measure_diff(directory, options):
    write_noisy_dumps(directory / "g.h5", directory / "c.h5", options.seed, 1 << 28)
    h5diff = ("h5diff", "-d", "0.001", "g.h5", "c.h5", "/value")
    arguments = ("diff", "-d", "0.001", "g.h5", "c.h5")
    text_seconds, json_seconds, h5diff_seconds = measure_median_seconds(
        options.repeats,
        lambda: run_goldrun(directory, *arguments),
        lambda: run_goldrun(directory, *arguments, "--json"),
        lambda: measure_commands(directory, h5diff),
    )
    print_comparison("diff, two 1 GiB dumps", text_seconds, "h5diff", h5diff_seconds, ">= 4x")
    print_comparison(
        "diff --json: every statistic", json_seconds, "h5diff", h5diff_seconds, ">= 4x"
    )
    peak = run_goldrun(directory, *arguments, "--json").peak_megabytes
    print(f"| diff, its largest process | {peak:.0f} MB | | | < 300 MB |")


def measure_scaling(directory, options):
    seconds_per_case = {}
    for model_count in (1_000, 10_000):
        zoo = directory / str(model_count)
        write_convnets(zoo, options.seed, model_count)
        write_config(zoo, **SMALL_MODEL_CONFIG)
        record, check = run_from_clean_state(zoo, "record"), run_from_clean_state(zoo, "check")
        cached, planning = run_goldrun(zoo, "check"), run_goldrun(zoo, "check", "--dry-run")
        seconds_per_case[model_count] = check.seconds / model_count / 10
        peak = max(run.peak_megabytes for run in (record, check, cached))
        print(
            f"| {model_count:,} models x 10 seeds | check {check.seconds:.1f} s, record "
            f"{record.seconds:.1f} s, all results cached {cached.seconds:.1f} s | planning "
            f"{planning.seconds:.1f} s | largest process {peak:.0f} MB | < 10 s, < 1 GB |",
            flush=True,
        )
        shutil.rmtree(zoo)
    ratio = seconds_per_case[10_000] / seconds_per_case[1_000]
    print(f"| time per case, 10,000 against 1,000 models | | | {ratio:.2f}x | <= 1.3x |")


def measure_million_cases(directory, options):
    """Run a million cases. This needs 20 GB and 4 million inodes, so it is not a default."""
    seconds_per_model = {}
    for model_count in (100, 1_000):
        zoo = directory / str(model_count)
        write_dense_nets(zoo, options.seed, model_count)
        write_config(zoo, **SMALL_MODEL_CONFIG | {"seeds": 1_000})
        runs = {
            "record": run_from_clean_state(zoo, "record"),
            "check": run_from_clean_state(zoo, "check"),
        }
        runs["all results cached"] = run_goldrun(zoo, "check")
        seconds_per_model[model_count] = {
            name: run.seconds / model_count for name, run in runs.items()
        }
        for name, run in runs.items():
            growth = seconds_per_model[model_count][name] / seconds_per_model[100][name]
            print(
                f"| {model_count * 1000:,} cases: {name} | {run.seconds:.0f} s, "
                f"{run.cpu_seconds:.0f} s of CPU | largest process {run.peak_megabytes:.0f} MB "
                f"| {growth:.2f}x per case | <= 1.3x, < 1.5 GB |",
                flush=True,
            )


def run_selected_workloads(workloads, default_workloads, parser):
    parser.add_argument(
        "workloads",
        nargs="*",
        help=f"of {', '.join(workloads)}; default: {', '.join(default_workloads)}",
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print("| workload | goldrun | peer | ratio | goal |\n|---|---|---|---|---|")
    for name in options.workloads or default_workloads:
        with tempfile.TemporaryDirectory(prefix="goldrun-bench-") as directory:
            workloads[name](Path(directory), options)


DEFAULT_WORKLOADS = {
    "small": measure_small_models,
    "thousand": measure_thousand_models,
    "heavy": measure_minilm,
    "diff": measure_diff,
    "scale": measure_scaling,
}
WORKLOADS = DEFAULT_WORKLOADS | {"million": measure_million_cases}

if __name__ == "__main__":
    run_selected_workloads(
        WORKLOADS, DEFAULT_WORKLOADS, argparse.ArgumentParser(description=__doc__)
    )
