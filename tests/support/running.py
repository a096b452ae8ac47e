"""Run one model in a worker, without the workflow."""

import importlib.util
from pathlib import Path

import pytest

from goldrun.analysis.inputs.generate import generate_inputs
from goldrun.analysis.inputs.infer import infer_input_spec
from goldrun.base.hashes import FileCache
from goldrun.config.input_settings import InputSettings
from goldrun.graph.formats import identify_model, read_graph
from goldrun.runtimes.runnable import Runnable
from goldrun.runtimes.session import Session
from goldrun.runtimes.worker import Worker


def create_worker_or_skip(runtime_config):
    """Return a worker, or skip the test if the package of its runtime is not installed."""
    plugin = runtime_config.plugin
    needs_package = plugin.package and not plugin.needs_older_python
    if needs_package and not importlib.util.find_spec(plugin.package):
        pytest.skip(f"needs {plugin.package}")
    return Worker(runtime_config)


def session(worker, path, variant=None, timeout=60, signature=""):
    """Return a session that runs the model at `path`, or its `variant`, on `worker`."""
    model_file = identify_model(Path(variant.path if variant else path), FileCache())
    return Session(worker, Runnable(model_file, str(path), timeout, variant, signature))


def generate_seed_inputs(path, seed=0):
    return generate_inputs(infer_input_spec(read_graph(path), InputSettings()), seed)


def run_once(runtime_config, path, inputs=None, **session_options):
    with create_worker_or_skip(runtime_config) as worker:
        return session(worker, path, **session_options).run(inputs or generate_seed_inputs(path))
