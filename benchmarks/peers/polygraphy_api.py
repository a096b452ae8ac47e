"""Run golden tests with Polygraphy's API, with logging off, and save the outputs.

    polygraphy_api.py {record,check} DIRECTORY SEED_COUNT SHARD_INDEX SHARD_COUNT

Prints the models that fail.
"""

import sys
from pathlib import Path

import onnxruntime
from polygraphy.backend.onnxrt import OnnxrtRunner
from polygraphy.comparator import Comparator, DataLoader, RunResults
from polygraphy.logger import G_LOGGER

G_LOGGER.module_severity = G_LOGGER.CRITICAL
action, directory = sys.argv[1], Path(sys.argv[2])
seed_count, shard_index, shard_count = map(int, sys.argv[3:])
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
if action == "record":
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
(directory / "polygraphy").mkdir(exist_ok=True)

for model in sorted(directory.glob("models/*.onnx"))[shard_index::shard_count]:
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    results = Comparator.run(
        [OnnxrtRunner(session, name=action)], DataLoader(iterations=seed_count)
    )
    results.save(str(directory / "polygraphy" / f"{model.stem}.{action}.json"))
    if action == "check":
        results.extend(RunResults.load(str(directory / "polygraphy" / f"{model.stem}.record.json")))
        if not Comparator.compare_accuracy(results):
            print(model.stem)
