"""Setup and teardown, retries, circuit breakers and device pools, on a mock board."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import models
from support.running import session
from support.workspace import wait_until

from goldrun.base import leases
from goldrun.base.hashes import FileCache, compute_digest
from goldrun.graph.formats import identify_model
from goldrun.runtimes import pool, retries
from goldrun.runtimes.builds import Fingerprint, identify_build
from goldrun.runtimes.catalog import RuntimeConfig
from goldrun.runtimes.circuit_breaker import CircuitBreaker
from goldrun.runtimes.probe import Probe
from goldrun.runtimes.retries import ModelSkippedError, TargetSkippedError
from goldrun.runtimes.runnable import Runnable
from goldrun.runtimes.worker import RunError, RunTimeoutError, Worker
from goldrun.tensors.values import Tensor

# Logs its arguments to the file `calls`, and performs the next action in the file `actions`.
BOARD_SCRIPT = """
printf '%s|%s|%s|%s\\n' "$1" "$2" "$3" "$4" >> calls
action=$(head -n 1 actions); sed -i.old 1d actions
case $action in fail) exit 3;; hang) sleep 60;; silent) exit;; esac
[ "$1" != run ] || cp outputs.npz "$5"
"""
INPUTS = [Tensor(np.ones((1, 8), "f4"), "x")]
ACQUIRE_DEVICE_CODE = """
from goldrun.runtimes import pool
print(pool.acquire_device(["a", "b"]), flush=True)
input()
"""


@pytest.fixture(autouse=True)
def mock_board(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(retries, "MIN_BACKOFF_SECONDS", 0)
    Path("board.sh").write_text(BOARD_SCRIPT)
    np.savez("outputs.npz", y=np.zeros((1, 4), "f4"))
    write_actions()


def write_actions(*actions):
    """Set the action of each following call of the script. An empty action succeeds."""
    Path("actions").write_text("".join(f"{action}\n" for action in actions))


def read_calls(field="stage"):
    """Return the argument `field` of each call of the script."""
    index = ("stage", "model", "setup_id", "device").index(field)
    return [line.split("|")[index] for line in Path("calls").read_text().splitlines()]


def create_config(**fields):
    def build_command(stage):
        return ["sh", "board.sh", stage, "{model}", "{setup_id}", "{device}"]

    settings = {
        "setup": build_command("setup"),
        "command": [*build_command("run"), "{output}"],
        "teardown": build_command("teardown"),
        "exchange": "npz",
    }
    return RuntimeConfig("command", settings, **fields)


def create_session(worker, name="m", timeout=60):
    """Start `worker` and return a session, so that startup does not count toward `timeout`."""
    worker.send_request({"offload": True}, [], 60)
    return session(worker, models.write_dense(f"{name}.onnx"), timeout=timeout)


def create_probe(worker, directory):
    path = models.write_dense("m.onnx")
    return Probe(worker, Runnable(identify_model(path, FileCache()), str(path), 60), directory)


def raise_timeout(*_):
    raise RunTimeoutError("timed out")


def simulate_timeouts(worker, path, timeout_count):
    model_file = identify_model(models.write_dense(path), FileCache())
    retrier = retries.Retrier(worker, Runnable(model_file, "", 1))
    for _ in range(timeout_count):
        with pytest.raises(RunTimeoutError):
            retrier.run_with_retries(raise_timeout)


def test_setup_and_teardown_run_per_model_with_literal_arguments():
    name, device = "a {device} $(touch x) `b` 'c'", "{model}; touch x"
    with Worker(create_config(devices=(device,))) as worker:
        for model in (create_session(worker, name), create_session(worker)):
            assert model.run(INPUTS)[0].name == model.run(INPUTS)[0].name == "y"
    assert read_calls() == ["setup", "run", "run", "teardown"] * 2
    assert read_calls("model")[:4] == [str(Path(f"{name}.onnx").absolute())] * 4
    assert len(set(read_calls("setup_id")[:4])) == 1 and len(set(read_calls("setup_id"))) == 2
    assert set(read_calls("device")) == {device} and not Path("x").exists()


def test_npz_arrays_are_matched_by_name_in_any_order():
    text = "g (float[2] a, float[2] b) => (float[2] s, float[2] d) {s = Add(a, b) d = Sub(a, b)}"
    code = (
        "import sys, numpy as n; x = n.load(sys.argv[1]);"
        "n.savez(sys.argv[2], d=x['a'] - x['b'], s=x['a'] + x['b'])"
    )
    settings = {"command": [sys.executable, "-c", code, "{input}", "{output}"], "exchange": "npz"}
    with Worker(RuntimeConfig("command", settings)) as worker:
        inputs = [Tensor(np.full(2, 1, "f4"), "b"), Tensor(np.full(2, 5, "f4"), "a")]
        outputs = session(worker, models.save("m.onnx", text)).run(inputs)
    assert [(output.name, output.array[0]) for output in outputs] == [("s", 6), ("d", 4)]


def test_each_subgraph_has_a_unique_path(tmp_path):
    with Worker(create_config()) as worker:
        probe = create_probe(worker, tmp_path / "subgraphs")
        for _ in range(3):
            probe.run({"x": INPUTS[0]}, ["y"])
    assert len(set(read_calls("model"))) == 3 and read_calls() == ["setup", "run", "teardown"] * 3
    assert not list((tmp_path / "subgraphs").iterdir())


def test_subgraph_timeouts_trip_the_circuit_breaker(tmp_path, monkeypatch):
    worker = Worker(RuntimeConfig("onnxruntime"))
    monkeypatch.setattr(worker, "send_request", raise_timeout)
    probe = create_probe(worker, tmp_path / "subgraphs")
    for error_type in [RunTimeoutError] * 3 + [TargetSkippedError]:
        with pytest.raises(error_type):
            probe.run({"x": INPUTS[0]}, ["y"])


def test_case_is_retried_with_a_new_setup_after_a_nonzero_exit_or_a_timeout():
    write_actions("fail", "", "", "fail", "", "", "hang")
    with Worker(create_config(retries=3)) as worker:
        model = create_session(worker, timeout=3)
        assert model.run(INPUTS) and model.retries == 3
        assert model.run(INPUTS) and model.retries == 3
    failed_attempts = ["setup", "teardown", *["setup", "run", "teardown"] * 2]
    assert read_calls() == [*failed_attempts, "setup", "run", "run", "teardown"]
    assert len(set(read_calls("setup_id"))) == 4


def test_missing_output_is_not_retried():
    write_actions("", "silent")
    with Worker(create_config(retries=1)) as worker:
        model = create_session(worker)
        with pytest.raises(RunError, match="wrote no output file"):
            model.run(INPUTS)
        assert model.retries == 0


def test_case_fails_at_the_retry_limit_and_the_next_case_runs():
    write_actions("", "fail", "", "fail")
    with Worker(create_config(retries=1)) as worker:
        model = create_session(worker)
        with pytest.raises(RunError, match="setup: sh exited with status 3"):
            model.run(INPUTS)
        assert model.retries == 1
        assert model.run(INPUTS)


def test_failed_setup_is_torn_down_and_not_repeated_for_each_case():
    write_actions("fail")
    with Worker(create_config()) as worker:
        model = create_session(worker)
        for _ in range(3):
            with pytest.raises(RunError, match=r"cannot load m\.onnx: setup: sh exited"):
                model.run(INPUTS)
    assert read_calls() == ["setup", "teardown"]


def test_slow_models_are_skipped_without_tripping_a_responsive_target(tmp_path):
    with Worker(create_config(), tmp_path / "timeouts") as worker:
        for name in "abcd":
            simulate_timeouts(worker, f"{name}.onnx", 2)
            with pytest.raises(ModelSkippedError):
                create_session(worker, name).run(INPUTS)
            simulate_timeouts(worker, "fast.onnx", 1)
            assert create_session(worker, "fast").run(INPUTS)


@pytest.mark.parametrize(("names", "timeout_count"), [("abc", 2), ("abcdef", 1)])
def test_jobs_share_the_circuit_breaker_of_a_target(names, timeout_count, tmp_path):
    for name in names:
        simulate_timeouts(
            Worker(create_config(), tmp_path / "timeouts"), f"{name}.onnx", timeout_count
        )
    with (
        Worker(create_config(), tmp_path / "timeouts") as worker,
        pytest.raises(TargetSkippedError),
    ):
        create_session(worker).run(INPUTS)
    assert not Path("calls").exists()


def test_disabled_circuit_breaker_does_not_trip(tmp_path):
    simulate_timeouts(Worker(create_config(give_up=False), tmp_path / "timeouts"), "a.onnx", 7)


def test_job_switches_from_a_tripped_device_to_another(tmp_path):
    with Worker(create_config(devices=("a", "b")), tmp_path / "timeouts") as worker:
        for name in "abc":
            simulate_timeouts(worker, f"{name}.onnx", 2)
        assert worker.device == "a"
        assert create_session(worker, "a").run(INPUTS) and set(read_calls("device")) == {"b"}
        device_key = compute_digest(worker.runtime_config, "a")[:16]
        assert CircuitBreaker(tmp_path / "timeouts" / device_key).is_device_tripped()


def test_third_job_waits_for_a_pool_of_two_until_a_lease_holder_is_killed():
    def start_job():
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return subprocess.Popen([sys.executable, "-c", ACQUIRE_DEVICE_CODE], text=True, **pipes)

    jobs = [start_job(), start_job()]
    try:
        devices = [job.stdout.readline() for job in jobs]
        assert sorted(devices) == ["a\n", "b\n"]
        lease_directory = pool.get_lease_directory("a")
        old_mtime = lease_directory.stat().st_mtime_ns
        jobs.append(start_job())
        # An attempt to acquire the lease modifies the directory.
        wait_until(lambda: lease_directory.stat().st_mtime_ns != old_mtime)
        jobs[1].kill()
        assert jobs[2].stdout.readline() == devices[1]
    finally:
        for job in jobs:
            job.kill()
            job.communicate()


def test_device_leased_by_another_host_is_unavailable_until_the_lease_expires(monkeypatch):
    lease_directory = pool.get_lease_directory("a")
    lease_directory.mkdir(parents=True)
    (lease_directory / "1_elsewhere_99999999").touch()
    with (
        Worker(create_config(devices=("a", "b"))) as target,
        Worker(target.runtime_config) as reference,
    ):
        assert target.acquire_placeholders() == reference.acquire_placeholders() == {"device": "b"}
    monkeypatch.setattr(leases, "LOCK_EXPIRY_SECONDS", 0.05)
    with Worker(create_config(devices=("a",))) as worker:
        assert worker.acquire_placeholders() == {"device": "a"}
    assert not list(pool.LEASE_ROOT.glob("*/*"))


def test_device_placeholder_is_substituted_in_env():
    settings = {"command": ["sh", "-c", 'echo "gpu $GPU"; exit 1', "{output}"]}
    config = RuntimeConfig("command", settings, env={"GPU": "{device}"}, devices=("0", "1"))
    with Worker(config) as worker, pytest.raises(RunError, match=r"(?s)^on 0: .*gpu 0"):
        create_session(worker).run(INPUTS)


def test_fingerprint_covers_every_device_of_a_pool():
    config = create_config(devices=("0", "1"))
    for device in config.devices:
        Path(f"id-{device}").write_text("old")
    build = identify_build(config, Fingerprint(command=("cat", "id-{device}")), FileCache())
    assert build.is_unchanged()
    Path("id-1").write_text("new")
    assert not build.is_unchanged()
