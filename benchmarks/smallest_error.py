"""Find the smallest error in one layer's weights that goldrun detects, with no tolerance set."""

import argparse
import contextlib
import tempfile
from bisect import bisect_left
from pathlib import Path

from faults import Fault, find_middle_layer, inject_fault
from harness import run_goldrun, write_config
from mutation import FAULT_COUNTS

from goldrun.base.hashes import FileCache
from goldrun.cli.operations.comparator import create_comparator
from goldrun.config.loading import load_project
from goldrun.pipeline.plan.fingerprints import Fingerprints
from goldrun.runtimes.session import Session
from goldrun.runtimes.worker import Worker
from goldrun.storage.factory import open_store
from goldrun.storage.reading import read_case_tensors

TARGETS = {"float32": {}, "bfloat16": {"runtime": "openvino", "precision": "bf16"}}
RELATIVE_ERRORS = {
    "float32": (1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2),
    "bfloat16": (0.01, 0.03, 0.1, 0.2, 0.3, 0.5, 1),
}
SCALED_MODEL = Path("scaled.onnx")


def find_smallest_detected_error(project, target, node):
    """Bisect RELATIVE_ERRORS with one comparator, so that the noisy model is built only once."""
    (model,), store = project.models, open_store(project.options.goldens)
    with Worker(model.get_runtime_config(target)) as worker:
        session = Session(worker, Fingerprints(FileCache()).get_runnable(model, model.reference))
        session.load()
    with (
        create_comparator(project, store, model, target, session.runtime_metadata) as comparator,
        Worker(model.get_runtime_config(target)) as worker,
    ):

        def compare_cases(error):
            inject_fault(Path(model.path), Fault("scaled weights", node, error), SCALED_MODEL, None)
            session = Session(worker, Fingerprints(FileCache()).get_runnable(model, target))
            for case, golden in store.read_manifest(model.name).cases.items():
                inputs, expected = read_case_tensors(store, model.name, case, golden)
                yield from comparator.compare_case(case, expected, session.run(inputs))

        def is_detected(error):
            return any(verdict.status == "fail" for verdict in compare_cases(error))

        for verdict in compare_cases(0):
            if verdict.status == "fail" or verdict.inconclusive:
                return f"none; with no error: {verdict.message}"
        errors = RELATIVE_ERRORS[target.name]
        index = bisect_left(errors, True, key=is_detected)
    return f"{errors[index] * 100:g}%" if index < len(errors) else f"over {errors[-1]:.0%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", type=Path, help="the output directory of real_models.py")
    parser.add_argument("models", nargs="*", default=list(FAULT_COUNTS))
    parser.add_argument("--seeds", type=int, default=2)
    options = parser.parse_args()
    print(f"| model | {' | '.join(TARGETS)} |", "|---|---|---|", sep="\n")
    for path in [options.zoo.resolve() / f"{name}.onnx" for name in options.models]:
        with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
            node = find_middle_layer(path)
            inject_fault(path, Fault("scaled weights", node, 0), SCALED_MODEL, None)
            entry = {"path": str(path), "variants": dict.fromkeys(TARGETS, str(SCALED_MODEL))}
            write_config(Path(), models=[entry], targets=TARGETS, seeds=options.seeds, edges=False)
            run_goldrun(directory, "record")
            project = load_project(None)
            cells = [
                find_smallest_detected_error(project, project.select_single_target(name), node)
                for name in TARGETS
            ]
        print(f"| {path.stem} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
