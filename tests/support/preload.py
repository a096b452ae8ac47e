"""The imports that `support.forked` makes once, before it forks each command."""

import gc
import importlib
import os

from goldrun.cli.operations.launch import parse_flags

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
parse_flags("check", ())
for module in (
    "cli.commands",
    "jobs.workflow.coordinator",
    "jobs.workflow.rule_inputs",
    "jobs.record",
    "jobs.run",
    "jobs.compare",
    "jobs.report",
    "jobs.explain",
    "jobs.conclude_record",
    "pipeline.explain.explainer",
    "graph.onnx.graph",
):
    importlib.import_module(f"goldrun.{module}")
gc.freeze()
