"""Run ONNX's operator tests in one `goldrun check`, and compare with an independent script."""

import argparse
import re
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from harness import PASSING_STATUSES, read_report_rows, run_goldrun, write_config
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

PLAIN_SCRIPT = Path(__file__).resolve().parent / "peers" / "plain_onnx_test.py"
CONTAINER_CONVERTERS = {
    "map_type": numpy_helper.from_dict,
    "sequence_type": numpy_helper.from_list,
    "optional_type": numpy_helper.from_optional,
}


def convert_to_proto(value, value_info):
    if isinstance(value, onnx.TensorProto):
        return value
    convert = CONTAINER_CONVERTERS.get(value_info.type.WhichOneof("value"))
    if convert:
        return convert(value, value_info.name)
    return numpy_helper.from_array(np.asarray(value), value_info.name)


def write_values(directory, prefix, values, value_infos):
    for index, (value, value_info) in enumerate(zip(values, value_infos, strict=False)):
        proto = convert_to_proto(value, value_info)
        (directory / f"{prefix}_{index}.pb").write_bytes(proto.SerializeToString())


def write_tests(directory):
    """Write ONNX's operator tests in the onnx-test layout, and return their count."""
    with warnings.catch_warnings(action="ignore"):
        tests = collect_testcases(None)
    for test in tests:
        for index, (inputs, outputs) in enumerate(test.data_sets):
            data_directory = directory / test.name / f"test_data_set_{index}"
            data_directory.mkdir(parents=True)
            write_values(data_directory, "input", inputs, test.model.graph.input)
            write_values(data_directory, "output", outputs, test.model.graph.output)
        onnx.save(test.model, directory / test.name / "model.onnx")
    return len(tests)


def get_outcome(row):
    if row["status"] != "error":
        return row["status"]
    return "error at load" if row["message"].startswith("cannot load") else "error at run"


def needs_review(row, plain_outcome):
    """Return whether the plain script contradicts `row`, or cannot confirm its failure."""
    if row["status"] in PASSING_STATUSES:
        return plain_outcome == "fail"
    if plain_outcome == "special types":
        return get_outcome(row) != "error at load"
    return plain_outcome == "pass"


def main(directory):
    print(f"{write_tests(directory / 'tests'):,} models")
    write_config(directory, models=["tests/*/model.onnx"], seeds=0, tolerance="onnx", explain=False)
    import_run = run_goldrun(directory, "import", "onnx-test", expected_status=None)
    check_run = run_goldrun(directory, "check", expected_status=None)
    print(f"{import_run.output}import {import_run.seconds:.0f} s, check {check_run.seconds:.0f} s")
    rows = {row["model"].removesuffix("__model"): row for row in read_report_rows(directory)}
    command = [sys.executable, PLAIN_SCRIPT, directory / "tests"]
    process = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True)
    plain_outcomes = dict(line.split(" ", 1) for line in process.stdout.splitlines())
    counts = Counter((get_outcome(row), plain_outcomes[name]) for name, row in rows.items())
    print("| goldrun | plain script | models |\n|---|---|---|")
    for (goldrun_outcome, plain_outcome), count in sorted(counts.items()):
        print(f"| {goldrun_outcome} | {plain_outcome} | {count:,} |")
    for name, row in rows.items():
        if needs_review(row, plain_outcomes[name]):
            message = re.sub(r"\s+", " ", row["message"])[:170]
            print(f"{name} ({plain_outcomes[name]}): {row['status']} {message}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "directory", type=Path, nargs="?", help="a new directory, to keep the results"
    )
    with tempfile.TemporaryDirectory(prefix="goldrun-bench-") as temp_directory:
        main(parser.parse_args().directory or Path(temp_directory))
