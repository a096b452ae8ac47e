"""Count the real runtime bugs that goldrun and Polygraphy detect, each with no input settings.

A bug is a directory with case.json, config.yaml, a model and optionally witness.npz, an input that
triggers the bug. The config's target `buggy` must fail. In case.json, `needs` names the release
that this target runs, and `torch` is true if the reference needs PyTorch. goldrun installs both,
as `packages`.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import yaml
from bugs import in_onnxruntime, in_openvino, layout, plain_run
from harness import read_report_rows, run_goldrun, write_config
from polygraphy.backend.onnx.util import get_input_metadata
from polygraphy.comparator import Comparator, DataLoader, RunResults
from polygraphy.logger import G_LOGGER

from goldrun.runtimes.catalog import RuntimeConfig
from goldrun.runtimes.environments import EnvironmentBuildError, provide_python

POLYGRAPHY_ITERATIONS = 8
DETECTED, MISSED = "detected", "missed"
TORCH_PACKAGES = ["torch", "transformers", "onnxscript"]


class PlainRunError(Exception):
    """Report that a model could not be run without goldrun."""


def set_packages(target, packages):
    """Make `target` run in an environment with `packages`, instead of its own `python`."""
    target.pop("python", None)
    target["packages"] = packages


def create_project(bug_directory, project):
    """Copy `bug_directory` to the goldrun project `project`, and return its config."""
    shutil.copytree(bug_directory, project, copy_function=shutil.copyfile, dirs_exist_ok=True)
    project.chmod(0o700)  # `bug_directory` may be read-only
    case = json.loads((bug_directory / "case.json").read_text())
    config = yaml.safe_load((bug_directory / "config.yaml").read_text()) | {"explain": False}
    if "needs" in case:
        packages = [case["needs"]]
        if case["needs"].startswith("onnxruntime==1.17."):
            packages.append("numpy<2")  # its metadata lacks this upper bound
        set_packages(config["targets"]["buggy"], packages)
    if case.get("torch"):
        set_packages(config["reference"], TORCH_PACKAGES)
    write_config(project, **config)
    return config


def iterate_projects(directories):
    """Yield a temporary project and its config for each bug in or below `directories`."""
    case_files = sorted(path for directory in directories for path in directory.rglob("case.json"))
    for case_file in case_files:
        with tempfile.TemporaryDirectory(prefix="goldrun-bench-") as directory:
            project = Path(directory, case_file.resolve().parent.name)
            yield project, create_project(case_file.parent, project)


def check_with_goldrun(project):
    """Return the outcome and the failing cases. Only `fail` is a detection; `error` is not."""
    run_goldrun(project, "record", expected_status=None)
    check = run_goldrun(project, "check", expected_status=None)
    if not (project / "results/report/summary.csv").exists():
        sys.exit(f"goldrun wrote no report:\n{check.output}")
    (summary,) = (row for row in read_report_rows(project) if row["target"] == "buggy")
    rows = [row for row in read_report_rows(project, "results.csv") if row["target"] == "buggy"]
    failing_cases = list(dict.fromkeys(row["case"] for row in rows if row["status"] == "fail"))
    outcomes = {"fail": DETECTED, "pass": MISSED, "identical": MISSED}
    return outcomes.get(summary["status"], summary["status"]), failing_cases


def run_without_goldrun(project, model, target, input_sets):
    """Return the outputs for each of `input_sets`, from the Python that goldrun would use."""
    settings = dict(target)
    runtime_config = RuntimeConfig(
        settings["runtime"],
        python=settings.pop("python", ""),
        packages=tuple(settings.pop("packages", ())),
    )
    if runtime_config.runtime not in plain_run.LOADERS:
        raise PlainRunError(f"plain_run.py does not support runtime {runtime_config.runtime!r}")
    python = project / provide_python(runtime_config)
    with tempfile.TemporaryDirectory() as directory:
        stems = [f"{directory}/{index:04}" for index in range(len(input_sets))]
        for stem, inputs in zip(stems, input_sets, strict=True):
            np.savez(stem, **inputs)
        command = [python, plain_run.__file__, project / model, json.dumps(settings), directory]
        process = subprocess.run(command, capture_output=True, text=True)
        if process.returncode:
            raise PlainRunError(process.stderr.strip().rpartition("\n")[2])
        return [dict(np.load(f"{stem}.out")) for stem in stems]


def run_reference_and_target(project, config, input_sets):
    model = config["models"][0]
    targets = config.get("reference", {"runtime": "onnxruntime"}), config["targets"]["buggy"]
    return [run_without_goldrun(project, model, target, input_sets) for target in targets]


def check_with_polygraphy(project, config):
    loader = DataLoader(iterations=POLYGRAPHY_ITERATIONS)
    loader.input_metadata = get_input_metadata(onnx.load(project / config["models"][0]).graph)
    try:
        expected, actual = run_reference_and_target(project, config, list(loader))
    except (PlainRunError, EnvironmentBuildError) as error:
        print(f"{project.name}, on Polygraphy's inputs: {error}", file=sys.stderr)
        return "error"
    results = RunResults()
    results.add(actual, runner_name="buggy")
    results.add(expected, runner_name="reference")
    return MISSED if Comparator.compare_accuracy(results) else DETECTED


def is_close(expected, actual):
    """Return whether the arrays are equal, or for floats within 0.1% of the largest magnitude."""
    if expected.shape != actual.shape or expected.dtype.kind != "f":
        return np.array_equal(expected, actual)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return np.allclose(actual, expected, rtol=0, atol=1e-3 * scale, equal_nan=True)


def reproduce_bug(project, config):
    """Run the project's triggering input, and return whether the bug occurs on this CPU."""
    path = project / layout.TRIGGER_FILE_NAME
    if not path.exists():
        return "no input"
    try:
        (expected,), (actual,) = run_reference_and_target(project, config, [np.load(path)])
    except (PlainRunError, EnvironmentBuildError) as error:
        print(f"{project.name}, on {path.name}: {error}", file=sys.stderr)
        return "error"
    matches = all(is_close(expected[name], actual[name]) for name in expected)
    return "not reproduced" if matches else "reproduced"


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def measure_detection(directories):
    print_row("bug", "goldrun", "failing cases", "Polygraphy")
    print_row(*["---"] * 4)
    goldrun_outcomes, polygraphy_outcomes = [], []
    for project, config in iterate_projects(directories):
        outcome, failing_cases = check_with_goldrun(project)
        goldrun_outcomes.append(outcome)
        polygraphy_outcomes.append(check_with_polygraphy(project, config))
        print_row(project.name, outcome, ", ".join(failing_cases), polygraphy_outcomes[-1])
    print(
        f"Of {len(goldrun_outcomes)} bugs, goldrun detects {goldrun_outcomes.count(DETECTED)} "
        f"and Polygraphy {polygraphy_outcomes.count(DETECTED)}."
    )


def confirm_bugs(directories):
    print_row("bug", layout.TRIGGER_FILE_NAME)
    print_row(*["---"] * 2)
    for project, config in iterate_projects(directories):
        print_row(project.name, reproduce_bug(project, config))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", type=Path, nargs="+", help="bugs, or directories of bugs")
    parser.add_argument(
        "--envs", type=Path, help="the GOLDRUN_CACHE_DIR in which the releases are installed"
    )
    parser.add_argument(
        "--write", action="store_true", help="first write the bugs of bugs/ to the first directory"
    )
    parser.add_argument(
        "--confirm", action="store_true", help="only run each witness.npz, without goldrun"
    )
    options = parser.parse_args()
    G_LOGGER.module_severity = G_LOGGER.CRITICAL + 1
    if options.envs:
        os.environ["GOLDRUN_CACHE_DIR"] = str(options.envs.resolve())
    if options.write:
        for build_bug in (*in_onnxruntime.BUG_BUILDERS, *in_openvino.BUG_BUILDERS):
            name = build_bug.__name__.removeprefix("build_")
            layout.write_bug(build_bug(), options.directories[0] / name)
    for directory in options.directories:
        if not any(directory.rglob("case.json")):
            parser.error(f"there is no case.json in or below {directory}")
    if options.confirm:
        confirm_bugs(options.directories)
    else:
        measure_detection(options.directories)


if __name__ == "__main__":
    main()
