"""Measure the fraction of injected faults that goldrun and Polygraphy detect by default."""

import argparse
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from faults import choose_faults, inject_fault
from harness import PASSING_STATUSES, read_report_rows, run_goldrun, write_config

FAULT_COUNTS = {
    "minilm": 32, "minilm_int8": 12, "distilgpt2": 20, "resnet50": 20, "whisper_encoder": 14,
    "piper": 12,
}  # fmt: skip
SEED_COUNT, EXTRA_SEED_COUNT = 8, 24
OPTIMIZATION_LEVELS = ("none", "basic", "extended")


def run_polygraphy(path, runner_name):
    """Return Polygraphy's results for the model at `path`, or None if it cannot run the model."""
    from polygraphy.backend.onnxrt import OnnxrtRunner, SessionFromOnnx
    from polygraphy.comparator import Comparator, DataLoader

    runner = OnnxrtRunner(SessionFromOnnx(str(path)), name=runner_name)
    try:
        return Comparator.run([runner], DataLoader(iterations=SEED_COUNT))
    except Exception:
        return None


def fails_in_polygraphy(golden, path):
    from polygraphy.comparator import Comparator

    results = run_polygraphy(path, "candidate")
    if results is None:
        return True
    results.extend(golden)
    return not Comparator.compare_accuracy(results)


def detect_with_polygraphy(directory, original, variants):
    """Return the `variants` that Polygraphy fails, and the reason if it cannot test `original`."""
    golden = run_polygraphy(original, "golden")
    if golden is None:
        return set(), "its inputs are rejected"
    if fails_in_polygraphy(golden, original):
        return set(), "it fails the unchanged model"
    return {
        name for name in variants if fails_in_polygraphy(golden, directory / f"{name}.onnx")
    }, ""


def check_variants(directory, original, variants, seeds, **extra_targets):
    """Check each variant as a target, and return the summary rows by target."""
    entry = {"path": str(original), "variants": {name: f"{name}.onnx" for name in variants}}
    targets = {name: {} for name in variants} | extra_targets
    settings = {"seeds": seeds, "edges": False, "explain": False, "keep_dumps": "failed"}
    write_config(directory, models=[entry], targets=targets, **settings)
    run_goldrun(directory, "record")
    run_goldrun(directory, "check", expected_status=None)
    return {row["target"]: row for row in read_report_rows(directory)}


def measure_model(original, fault_count, rng, directory):
    """Print the table row of `original`. Return its counts, and a line for each missed fault."""
    faults = {
        f"fault{index}": fault
        for index, fault in enumerate(choose_faults(original, fault_count, rng))
    }
    for name, fault in faults.items():
        inject_fault(original, fault, directory / f"{name}.onnx", rng)
    level_targets = {level: {"optimization": level} for level in OPTIMIZATION_LEVELS}
    rows = check_variants(directory, original, faults, SEED_COUNT, unchanged={}, **level_targets)
    assert rows["unchanged"]["status"] == "identical"
    false_alarms = [name for name in level_targets if rows[name]["status"] not in PASSING_STATUSES]
    polygraphy_detected, polygraphy_error = detect_with_polygraphy(directory, original, faults)

    # A fault is equivalent to the original only if extra seeds and Polygraphy find no difference.
    equivalent = [
        name
        for name in faults
        if rows[name]["status"] == "identical" and name not in polygraphy_detected
    ]
    if equivalent:
        extra_seeds = list(range(SEED_COUNT, SEED_COUNT + EXTRA_SEED_COUNT))
        extra_rows = check_variants(directory, original, equivalent, extra_seeds)
        equivalent = [name for name in equivalent if extra_rows[name]["status"] == "identical"]
    observable = [name for name in faults if name not in equivalent]
    missed = [name for name in observable if rows[name]["status"] in PASSING_STATUSES]
    counts = Counter(
        injected=len(faults),
        observable=len(observable),
        goldrun=len(observable) - len(missed),
        polygraphy=len(polygraphy_detected),
        testable_by_polygraphy=0 if polygraphy_error else len(observable),
    )
    print(
        f"| {original.stem} | {len(faults)} | {len(observable)} | {counts['goldrun']} | "
        f"{polygraphy_error or counts['polygraphy']} | {', '.join(false_alarms) or 'none'} |",
        flush=True,
    )
    return counts, [
        f"missed: {original.stem}: {faults[name]}, rel L2 {rows[name]['rel_l2']}" for name in missed
    ]


def main():
    from polygraphy.logger import G_LOGGER

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", type=Path, help="the output directory of real_models.py")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    G_LOGGER.module_severity = G_LOGGER.CRITICAL + 1
    rng = np.random.default_rng(options.seed)
    totals: Counter[str] = Counter()
    missed_lines = []
    print("| model | injected | change an output | goldrun | Polygraphy | false alarms |")
    print("|---|---|---|---|---|---|")
    for name, fault_count in FAULT_COUNTS.items():
        original = options.zoo.resolve() / f"{name}.onnx"
        with tempfile.TemporaryDirectory(prefix="goldrun-bench-") as directory:
            counts, lines = measure_model(original, fault_count, rng, Path(directory))
        totals += counts
        missed_lines += lines
    observable_count = totals["observable"]
    print(
        f"Of {totals['injected']} faults, {observable_count} change an output. goldrun detects "
        f"{totals['goldrun']} ({totals['goldrun'] / observable_count:.1%}). Polygraphy detects "
        f"{totals['polygraphy']} ({totals['polygraphy'] / observable_count:.1%}); "
        f"{totals['testable_by_polygraphy']} are in models that it can test."
    )
    print(*missed_lines, sep="\n")


if __name__ == "__main__":
    main()
