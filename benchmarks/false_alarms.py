"""Compare correct runtimes with each other, with default settings. Every pair should pass."""

import argparse
import sys
import tempfile
from collections import Counter
from fnmatch import fnmatchcase
from pathlib import Path

from harness import PASSING_STATUSES, read_report_rows, run_goldrun, write_config

TARGETS = {
    ".onnx": {
        "unoptimized": {"optimization": "none"},
        "basic": {"optimization": "basic"},
        "extended": {"optimization": "extended"},
        "openvino": {"runtime": "openvino"},
    },
    ".tflite": {"reference": {"kernels": "reference"}, "optimized": {"kernels": "optimized"}},
}


def check_model(path, options, directory):
    """Yield each target's status, and its table row without the model's column."""
    targets = {
        name: target
        for name, target in TARGETS[path.suffix].items()
        if not options.targets or name in options.targets
    }
    write_config(
        directory,
        models=[str(path)],
        targets=targets,
        seeds=options.seeds if path.stat().st_size < 50e6 else options.large_seeds,
        edges=options.edges,
        explain=False,
        keep_dumps="failed",
    )
    record = run_goldrun(directory, "record", expected_status=None)
    if not any(directory.glob("goldens/*/*/expected.h5")):
        yield "not recorded", f"| | not recorded | | | {format_tail(record.output)} |"
        return
    run_goldrun(directory, "check", expected_status=None)
    results = read_report_rows(directory, "results.csv")
    for summary in read_report_rows(directory):
        target, status = summary["target"], summary["status"]
        noise = format_noise_usage(summary, results)
        message = "" if status in PASSING_STATUSES else format_tail(summary["message"])
        error = float(summary["rel_l2"] or "nan")
        yield status, f"| {target} | {status} | {error:.1e} | {noise} | {message} |"


def format_noise_usage(summary, results):
    """Return how many of a target's cases needed simulated noise, and the largest `noise_used`."""
    rows = [row for row in results if row["target"] == summary["target"] and row["noise_used"]]
    if not rows:
        return ""
    case_count = len({row["case"] for row in rows})
    max_usage = max(float(row["noise_used"]) for row in rows)
    return f"{case_count} of {summary['cases']}, at most {max_usage:.2g}"


def format_tail(text):
    """Return the last 300 characters of `text`, on one line."""
    return " ".join(text.split())[-300:]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", type=Path, help="the output directory of real_models.py")
    parser.add_argument("models", nargs="*", default=["*"], help="globs, as in 'mediapipe/*'")
    parser.add_argument("--edges", action="store_true", help="record the edge cases too")
    parser.add_argument("--targets", nargs="+", help="default: all targets")
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--large-seeds", type=int, default=3, help="for models over 50 MB")
    options = parser.parse_args()
    zoo = options.zoo.resolve()
    status_counts: Counter[str] = Counter()
    print("| model | target | status | relative L2 | cases that needed simulated noise | |")
    print("|---|---|---|---|---|---|")
    for path in sorted(path for path in zoo.rglob("*") if path.suffix in TARGETS):
        name = str(path.relative_to(zoo).with_suffix(""))
        if "int8" in name or not any(fnmatchcase(name, glob) for glob in options.models):
            continue
        with tempfile.TemporaryDirectory(prefix="goldrun-bench-") as directory:
            for status, line in check_model(path, options, Path(directory)):
                status_counts[status] += 1
                print(f"| {name} {line}", flush=True)
    print(", ".join(f"{count} {status}" for status, count in status_counts.most_common()))
    return int("fail" in status_counts)


if __name__ == "__main__":
    sys.exit(main())
