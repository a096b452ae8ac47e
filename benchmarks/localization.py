"""Measure the accuracy, time and reproducer size of `goldrun explain` on injected faults."""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import onnx
from faults import choose_faults, inject_fault
from harness import read_report_rows, run_goldrun, write_config
from onnx import parser as onnx_parser

FAULTS_PER_MODEL = 25
APPROXIMATE_GELU = {"session_options": {"optimization.enable_gelu_approximation": 1}}


def check_and_explain(directory, original, variant=None, **target):
    """Return explain.json with the command's total `seconds`, or None unless the status is fail."""
    entry = {"path": str(original), "name": "m", "variants": {"t": variant} if variant else {}}
    write_config(directory, models=[entry], targets={"t": target}, explain=False)
    if not (directory / "goldens").exists():
        run_goldrun(directory, "record")
    run_goldrun(directory, "check", expected_status=None)
    if read_report_rows(directory)[0]["status"] != "fail":
        return None
    seconds = run_goldrun(directory, "explain", "m", expected_status=None).seconds
    explanation = json.loads((directory / "results/explain/t/m/explain.json").read_text())
    return explanation | {"seconds": seconds}


def measure_localization(directory, original, rng):
    """Inject faults into `original` one at a time, and print how many are localized."""
    localized_count, seconds, node_counts = 0, [], [0]
    for fault in choose_faults(original, 2 * FAULTS_PER_MODEL, rng):
        inject_fault(original, fault, directory / "faulty.onnx", rng)
        explanation = check_and_explain(directory, original, "faulty.onnx")
        if explanation is None:
            print(f"skipped, since the status is not `fail`: {fault}")
            continue
        seconds.append(explanation["seconds"])
        reproducer = explanation["reproducer"]
        if reproducer:
            node_counts.append(len(reproducer["nodes"]))
        if reproducer and explanation["node"] == fault.node:
            localized_count += 1
        else:
            print(f"missed {fault}: {explanation['summary']}")
        if len(seconds) == FAULTS_PER_MODEL:
            break
    print(
        f"{original.stem}: {localized_count} of {len(seconds)} localized with a reproducer; "
        f"median {np.median(seconds):.1f} s, slowest {max(seconds):.1f} s; "
        f"at most {max(node_counts)} nodes",
        flush=True,
    )


def write_large_model(directory, faulty_layer=None):
    """Write a model with nine layers of 256 MiB in external data, and return its path."""
    nodes = " ".join(f"t{index + 1} = MatMul(t{index}, w{index})" for index in range(9))
    header = '<ir_version: 8, opset_import: ["": 17]> g (float[2, 8192] t0) => (float[2, 8192] t9)'
    model = onnx_parser.parse_model(f"{header} {{ {nodes} }}")
    directory.mkdir()
    with (directory / "weights").open("wb") as file:
        for index in range(9):
            weights = np.random.default_rng(index).standard_normal((8192, 8192), "f4") / 90
            tensor = model.graph.initializer.add(name=f"w{index}", dims=weights.shape, data_type=1)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            external_data = {"location": "weights", "offset": file.tell(), "length": weights.nbytes}
            for key, value in external_data.items():
                tensor.external_data.add(key=key, value=str(value))
            file.write(weights * np.float32(1.01 if index == faulty_layer else 1))
    onnx.save(model, directory / "model.onnx")
    return str(directory / "model.onnx")


def print_explanation(title, explanation):
    print(f"{title}, {explanation['seconds']:.0f} s: {explanation['summary']}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", type=Path, help="the output directory of real_models.py")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    zoo, rng = options.zoo.resolve(), np.random.default_rng(options.seed)
    with tempfile.TemporaryDirectory(prefix="goldrun-bench-") as temp_directory:
        minilm, resnet, large = (
            Path(temp_directory, name) for name in ("minilm", "resnet", "large")
        )
        print_explanation(
            "approximate GELU", check_and_explain(minilm, zoo / "minilm.onnx", **APPROXIMATE_GELU)
        )
        print_explanation(
            "int8", check_and_explain(minilm, zoo / "minilm.onnx", str(zoo / "minilm_int8.onnx"))
        )
        large.mkdir()
        print_explanation(
            "2.25 GiB",
            check_and_explain(
                large, write_large_model(large / "a"), write_large_model(large / "b", 4)
            ),
        )
        resnet.mkdir()
        measure_localization(minilm, zoo / "minilm.onnx", rng)
        measure_localization(resnet, zoo / "resnet50.onnx", rng)


if __name__ == "__main__":
    main()
