"""Time each command, dtype and runtime, at a typical size and at ten times that size."""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import run_goldrun, write_config
from workloads import write_convnet, write_convnets

from goldrun.api import compare, dump
from goldrun.tensors.arrays import get_numpy_dtype

LAYOUTS = ("onnx-test", "nnpackage", "h5", "raw", "npz")
DTYPES = ("float32", "float64", "float16", "bfloat16", "float8_e4m3fn", "int64", "uint8", "int4",
          "bool", "complex64", "string")  # fmt: skip


def measure_each_command(directory, model_count):
    """Run the commands in sequence, and yield the label and measurement of each."""
    write_convnets(directory, 1, model_count)
    yield "--help", run_goldrun(directory, "--help")
    yield "init", run_goldrun(directory, "init", *sorted((directory / "models").iterdir()))
    yield "run", run_goldrun(directory, "run", "models/net00000.onnx", "--dump", "out.h5")
    yield "record", run_goldrun(directory, "record")
    yield "verify", run_goldrun(directory, "verify")
    yield "verify --regenerate", run_goldrun(directory, "verify", "--regenerate")
    yield "prune", run_goldrun(directory, "prune")
    yield "calibrate 10% of the models", run_goldrun(directory, "calibrate", "--model", "*0")
    for runtime in ("onnxruntime", "openvino", "onnx-reference"):
        write_config(directory, models=["models"], targets={runtime: {}}, explain=False)
        yield (
            f"check 10% of the models on {runtime}",
            run_goldrun(directory, "check", "--model", "*0"),
        )
    write_config(directory, models=["models"])
    for index in range(model_count):
        write_convnet(directory / f"models/net{index:05}.onnx", 1, index, scale=1.1)
    yield "check, all failing", run_goldrun(directory, "check", expected_status=1)
    yield "explain", run_goldrun(directory, "explain", "net00000", expected_status=1)
    yield "approve --all", run_goldrun(directory, "approve", "--all", "--reason", "new")
    yield "approve --undo", run_goldrun(directory, "approve", "--undo")
    for layout in LAYOUTS:
        yield f"export {layout}", run_goldrun(directory, "export", layout)
        shutil.rmtree(directory / "goldens")
        yield f"import {layout}", run_goldrun(directory, "import", layout, f"export/{layout}")


def time_api(directory, dtype, element_count):
    """Return the seconds that two dumps and one failing comparison take."""
    rng = np.random.default_rng(0)
    numpy_dtype = str if dtype == "string" else get_numpy_dtype(dtype)
    golden, candidate = (rng.integers(0, 3, element_count).astype(numpy_dtype) for _ in range(2))
    start_time = time.perf_counter()
    dump(directory / "g.h5", golden)
    dump(directory / "c.h5", candidate)
    assert not compare(directory / "g.h5", directory / "c.h5")
    return time.perf_counter() - start_time


def main():
    with tempfile.TemporaryDirectory(prefix="goldrun-bench-") as temp_directory:
        typical = dict(measure_each_command(Path(temp_directory, "100"), 100))
        large = dict(measure_each_command(Path(temp_directory, "1000"), 1000))
        print("| command | 100 models | 1,000 models |\n|---|---|---|")
        for name in typical:
            print(f"| {name} | {typical[name].seconds:.2f} s | {large[name].seconds:.2f} s |")
        print("\n| two dumps, one failing compare | 1M elements | 10M elements |\n|---|---|---|")
        for dtype in DTYPES:
            times = (time_api(Path(temp_directory), dtype, size) for size in (10**6, 10**7))
            print("| {} | {:.2f} s | {:.2f} s |".format(dtype, *times))


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    main()
