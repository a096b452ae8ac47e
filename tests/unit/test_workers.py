"""A worker's lifecycle: sharing, the order of calls, and recovery from a partial message."""

import os
import subprocess
import sys

import numpy as np
import pytest
from support import models
from support.running import generate_seed_inputs, session

from goldrun.api import Tensor
from goldrun.runtimes import wire
from goldrun.runtimes.catalog import RuntimeConfig
from goldrun.runtimes.worker import RunError, Worker, WorkerCache

LOGGING_RUNTIME = """
import resource

class CallLogger:
    def __init__(self, load):
        self.load = load
        self.log_call("load")
    def log_call(self, method):
        with open(self.load.settings["log_path"], "a") as file:
            print(method, self.load.path, file=file)
    def describe(self):
        return {}
    def reset(self):
        self.log_call("reset")
    def run(self, inputs):
        self.log_call("run")
        if self.load.path == "low-memory":
            pages = int(open("/proc/self/statm").read().split()[0])
            limit = pages * resource.getpagesize() + (16 << 20)
            resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        return inputs
    def close(self):
        self.log_call("close")
        if self.load.path == "a":
            raise OSError("close failed")
"""


@pytest.fixture
def logging_worker(tmp_path):
    (tmp_path / "call_logger.py").write_text(LOGGING_RUNTIME)
    return Worker(RuntimeConfig("python", env={"PYTHONPATH": str(tmp_path)}))


def load_model(worker, path, log_path):
    load = {"path": path, "settings": {"log_path": str(log_path)}, "inputs": [], "outputs": []}
    worker.send_request({"implementation": "call_logger:CallLogger", "load": load}, [], 60)


def test_reset_precedes_each_case_and_close_follows_each_model(logging_worker, tmp_path):
    log_path = tmp_path / "calls.log"
    with logging_worker as worker:
        for path, case_count in (("a", 2), ("b", 1)):
            load_model(worker, path, log_path)
            for _ in range(case_count):
                worker.send_request({}, [], 60)
    assert ", ".join(log_path.read_text().splitlines()) == (
        "load a, reset a, run a, reset a, run a, close a, load b, reset b, run b, close b"
    )


def test_worker_restarts_after_a_memory_error_while_receiving_an_input(logging_worker, tmp_path):
    log_path = tmp_path / "calls.log"
    large_input = Tensor(np.ones(100 << 20, "u1"))
    with logging_worker as worker:
        load_model(worker, "low-memory", log_path)
        worker.send_request({}, [], 60)
        with pytest.raises(RunError, match="MemoryError") as raised:
            worker.send_request({}, [large_input], 60)
        assert "Traceback" not in str(raised.value)
        load_model(worker, "b", log_path)
        _, (output,) = worker.send_request({}, [large_input], 60)
        assert output.size == large_input.size


def test_session_recovers_from_a_memory_error_while_receiving_an_output(tmp_path, monkeypatch):
    def raise_memory_error(_):
        raise MemoryError

    path = models.write_dense(tmp_path / "m.onnx")
    with Worker(RuntimeConfig("onnxruntime")) as worker:
        model = session(worker, path)
        model.load()
        with monkeypatch.context() as patch, pytest.raises(RunError, match="MemoryError"):
            patch.setattr(wire, "get_numpy_dtype", raise_memory_error)
            model.run(generate_seed_inputs(path))
        assert model.run(generate_seed_inputs(path))[0].shape == (2, 4)


@pytest.mark.parametrize("flush_settings", [(1, 0), (0, 1)])
def test_process_wide_setting_does_not_affect_another_target(flush_settings, tmp_path):
    path = models.save(tmp_path / "m.onnx", "g (float[4] x) => (float[4] y) { y = Add(x, x) }")
    with WorkerCache() as workers:
        for flush in flush_settings:
            options = {"session.set_denormal_as_zero": flush}
            worker = workers.get_worker(RuntimeConfig("onnxruntime", {"session_options": options}))
            (y,) = session(worker, path).run([Tensor(np.full(4, 1e-40, "f4"), "x")])
            assert y.array.any() == (not flush)


def test_targets_that_differ_in_a_per_model_setting_share_a_worker():
    unoptimized = RuntimeConfig("onnxruntime", {"optimization": "none"})
    optimized = RuntimeConfig("onnxruntime", {"optimization": "all"})
    with WorkerCache() as workers:
        assert workers.get_worker(unoptimized) is workers.get_worker(optimized)


@pytest.mark.parametrize("env", [{}, {"ORT_DISABLE_TELEMETRY": "0"}])
def test_worker_disables_telemetry_regardless_of_the_environment(env, tmp_path, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    (tmp_path / "spy.py").write_text(
        "import os\n"
        "class Spy:\n"
        "    def __init__(self, load): pass\n"
        "    def describe(self): return dict(os.environ)\n"
    )
    load = {"path": "", "settings": {}, "inputs": [], "outputs": []}
    with Worker(RuntimeConfig("python", env=env | {"PYTHONPATH": str(tmp_path)})) as worker:
        response, _ = worker.send_request({"implementation": "spy:Spy", "load": load}, [], 60)
    assert response["metadata"].get("ORT_DISABLE_TELEMETRY") == "1"


@pytest.mark.parametrize("env", [{}, {"ORT_DISABLE_TELEMETRY": "0"}])
def test_import_disables_telemetry_regardless_of_the_environment(env, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    code = "import os, goldrun; print(os.environ['ORT_DISABLE_TELEMETRY'])"
    assert subprocess.check_output([sys.executable, "-c", code], env=os.environ | env) == b"1\n"
