"""Time goldrun on large models and large tensors, each against a baseline from the same run."""

import argparse
import json
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import psutil
from faults import Fault, find_middle_layer, inject_fault
from harness import GOLDRUN, measure_commands, read_report_rows, run_goldrun, write_config
from speed import (
    CORE_COUNT,
    PEERS_DIRECTORY,
    measure_median_seconds,
    print_comparison,
    run_from_clean_state,
    run_selected_workloads,
)
from workloads import write_convnets

from goldrun import api

HEADER = '<ir_version: 8, opset_import: ["": 17]>'
GIGABYTE_OUTPUT_SIGNATURE = (
    f"{HEADER} g (float[16000, 1] a, float[1, 15625] b) => (float[16000, 15625] y)"
)


def run_bare_inference(directory, model):
    """Run only the inference of the recorded cases, with one process for each core."""
    cases = sorted(directory.glob("goldens/*/*/input.h5"))
    files = [directory / f"{path.parent.name}.npz" for path in cases]
    for path, file in zip(cases, files, strict=True):
        np.savez(file, **{value.name: value.array for value in api.load(path)})
    command = sys.executable, PEERS_DIRECTORY / "bare_cases.py", model
    return measure_commands(
        directory, *((*command, *files[index::CORE_COUNT]) for index in range(CORE_COUNT))
    )


def measure_smollm2(directory, options):
    model = options.zoo / "smollm2.onnx"
    write_config(directory, models=[{"path": str(model), "calls": 1}], seeds=8, edges=False)
    record, check, baseline = measure_median_seconds(
        options.repeats,
        lambda: run_from_clean_state(directory, "record"),
        lambda: run_from_clean_state(directory, "check"),
        lambda: run_bare_inference(directory, model),
    )
    print_comparison("check, SmolLM2-135M x 8 seeds", check, "bare inference", baseline, "<= 1.5x")
    print_comparison("record, same cases", record, "bare inference", baseline, "<= 2.5x")


def compare_edge_case_overhead(directory, options, title, models):
    """Time `models` with and without edge cases, and return the project that has them."""
    edge_project, baseline_project = directory / "with", directory / "without"
    write_config(edge_project, models=[str(models)], edges=True)
    write_config(baseline_project, models=[str(models)], edges=False)
    for command in ("record", "check"):
        seconds, baseline = measure_median_seconds(
            options.repeats,
            partial(run_from_clean_state, edge_project, command),
            partial(run_from_clean_state, baseline_project, command),
        )
        print_comparison(
            f"{command} with edge cases, {title}", seconds, "without", baseline, "<= 3x"
        )
    return edge_project


def measure_edge_cases(directory, options):
    project = compare_edge_case_overhead(
        directory / "a", options, "SmolLM2", options.zoo / "smollm2.onnx"
    )
    size = sum(path.stat().st_size for path in project.glob("goldens/**/*") if path.is_file())
    print(f"| SmolLM2's default goldens | {size / 1e6:.1f} MB | | | <= 80 MB |")
    compare_edge_case_overhead(directory / "b", options, "MiniLM", options.zoo / "minilm.onnx")
    write_convnets(directory, options.seed, 200)
    compare_edge_case_overhead(directory / "c", options, "200 small models", directory / "models")


def measure_peak_memory(directory, *arguments):
    """Run goldrun, and return the peak resident bytes of all its processes together."""
    peak = 0
    with psutil.Popen([*GOLDRUN, *arguments], cwd=directory, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                tree = process, *process.children(recursive=True)
                peak = max(peak, sum(member.memory_info().rss for member in tree))
            time.sleep(0.01)
    if process.returncode:
        sys.exit(f"goldrun {arguments[0]} exited with {process.returncode}")
    return peak


def measure_gigabyte_output(directory, options):
    onnx.save(
        onnx.parser.parse_model(GIGABYTE_OUTPUT_SIGNATURE + "{ y = Add(a, b) }"),
        directory / "wide.onnx",
    )
    write_config(directory, models=["wide.onnx"], seeds=2, edges=False)
    for command, goal in (("record", "<= 2.5 GB"), ("check", "")):
        peak = measure_peak_memory(directory, command) / 1e9
        print(
            f"| {command} outputs of 1 GB, all processes together | {peak:.2f} GB | the output: "
            f"1 GB | {peak:.2f}x its size | {goal} |",
            flush=True,
        )


def measure_explain(directory, options):
    model, rng = options.zoo / "minilm.onnx", np.random.default_rng(options.seed)
    fault = Fault("weights off by 1%", find_middle_layer(model))
    inject_fault(model, fault, directory / "bad.onnx", rng)
    entry = {"path": str(model), "variants": {"t": "bad.onnx"}}
    write_config(directory, models=[entry], targets={"t": {}}, explain=False)
    run_goldrun(directory, "record")
    check, explain = measure_median_seconds(
        options.repeats,
        lambda: run_from_clean_state(directory, "check", expected_status=1),
        lambda: run_goldrun(directory, "explain", "minilm", expected_status=None),
    )
    explanation = json.loads((directory / "results/explain/t/minilm/explain.json").read_text())
    if explanation["node"] != fault.node:
        sys.exit(f"{fault} was missed: {explanation['summary']}")
    print_comparison("explain a wrong layer of MiniLM", explain, "the check", check, "<= 5 s")


def write_residual_model(path, seed, activation):
    """Write a 3 MB model of 12 residual blocks, and return its path."""
    blocks = " ".join(
        f"m{index} = MatMul(x{index}, w{index}) a{index} = {activation}(m{index}) "
        f"x{index + 1} = Add(x{index}, a{index})"
        for index in range(12)
    )
    model = onnx.parser.parse_model(
        f"{HEADER} g (float[16, 256] x0) => (float[16, 256] x12) {{ {blocks} }}"
    )
    weights = np.random.default_rng(seed).standard_normal((12, 256, 256), "f4") / 32
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(array, f"w{index}") for index, array in enumerate(weights)
    )
    onnx.save(model, path)
    return str(path)


def measure_shared_cause(directory, options):
    entries = []
    for index in range(25):
        seed = [options.seed, index]
        original = write_residual_model(directory / f"net{index}.onnx", seed, "Tanh")
        variant = write_residual_model(directory / f"bad{index}.onnx", seed, "Softsign")
        entries.append({"path": original, "variants": {"t": variant}})
    full_project, single_project = directory / "full", directory / "single"
    for project, models in ((full_project, entries), (single_project, entries[:1])):
        write_config(project, models=models, targets={"t": {}})
        run_goldrun(project, "record")
    seconds, baseline = measure_median_seconds(
        options.repeats,
        lambda: run_from_clean_state(full_project, "check", expected_status=1),
        lambda: run_from_clean_state(single_project, "check", expected_status=1),
    )
    operators = [row["op"] for row in read_report_rows(full_project)]
    if operators != ["Tanh"] * 25:
        sys.exit(f"expected all 25 failures to be attributed to Tanh, found {operators}")
    print_comparison(
        "check 25 models that fail for one cause", seconds, "one model", baseline, "<= 3x"
    )


WORKLOADS = {
    "smollm2": measure_smollm2,
    "edges": measure_edge_cases,
    "gigabyte": measure_gigabyte_output,
    "explain": measure_explain,
    "one_cause": measure_shared_cause,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--zoo",
        type=lambda text: Path(text).resolve(),
        required=True,
        help="the output directory of `real_models.py DIRECTORY minilm smollm2`",
    )
    run_selected_workloads(WORKLOADS, WORKLOADS, parser)
