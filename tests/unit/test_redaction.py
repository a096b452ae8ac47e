"""Redaction of secrets, and the telemetry opt-outs."""

from types import SimpleNamespace

import msgspec
import pytest
from support import models
from support.running import run_once

from goldrun.report.history_entries import build_run_record
from goldrun.report.latest_statuses import LatestStatuses, PairStatus
from goldrun.report.runs import PairEntry
from goldrun.runtimes import redaction
from goldrun.runtimes.catalog import RuntimeConfig
from goldrun.runtimes.redaction import find_secrets, redact_settings, redact_text
from goldrun.runtimes.worker import MAX_ERROR_LENGTH, RunError
from goldrun.storage.manifest import Recording
from goldrun.storage.provenance import compare_recordings

SECRET = "Zq7xW9vKp2mZq7xW"


def get_load_error(tmp_path, body, **env):
    (tmp_path / "target.py").write_text(f"import os, sys\ndef load(_path):\n    {body}\n")
    config = RuntimeConfig("python", {"function": f"{tmp_path}/target.py:load"}, env=env)
    with pytest.raises(RunError) as raised:
        run_once(config, models.write_dense(tmp_path / "m.onnx"))
    return str(raised.value)


@pytest.mark.parametrize(
    "settings",
    [
        {"session_options": {"vendor.anything": SECRET}},
        {"provider_options": {"VendorProvider": {"apiKey": 987654321}}},
        {"delegate_options": {"server": f"https://user:{SECRET}@host/"}},
        {"options": {"credentials": {"type": SECRET}, "items": [SECRET]}},
    ],
)
def test_secrets_in_option_maps_are_redacted(settings):
    redacted = redact_settings(settings)
    assert SECRET not in str(redacted) and "987654321" not in str(redacted)
    assert "<redacted:" in str(redacted) and redact_settings(redacted) == redacted


def test_non_secret_options_are_not_redacted():
    options = {
        "a": 1, "b": True, "c": "true", "d": "LATENCY", "gpu_mem_limit": 2147483648,
        "KEY_CACHE_PRECISION": "bf16", "arena_extend_strategy": "kSameAsRequested",
        "CACHE_DIR": "/var/cache/models", "execution_mode": "ORT_PARALLEL",
    }  # fmt: skip
    settings = {"options": options, "function": "reference.py:load"}
    assert redact_settings(settings) == settings
    secrets = find_secrets(RuntimeConfig("", settings, env={"A": "1"}))
    assert redact_text("took 1 s", secrets) == "took 1 s"


def test_recordings_differ_only_if_the_secret_changed():
    def create_recording(settings):
        return Recording("", "m.onnx", "", "", runtime="openvino", settings=settings)

    settings = {"options": {"license": SECRET}}
    stored = create_recording(redact_settings(settings))
    assert compare_recordings(stored, create_recording(settings)) == []
    changed = create_recording({"options": {"license": SECRET + "2"}})
    (difference,) = compare_recordings(stored, changed)
    assert difference[0] == "options" and SECRET not in str(difference)


def test_secret_in_a_stored_history_entry_is_redacted():
    settings = {"options": {"license": SECRET}, "threads": 1}
    environment = msgspec.Raw(msgspec.json.encode({"settings": str(settings)}))
    entry = PairEntry("t", "m", "fail", None, None, None, circumstances=environment)
    plan = SimpleNamespace(id="1", started="", selection="")
    totals = SimpleNamespace(passed=True, format_status_counts=str)
    latest_statuses = LatestStatuses([], {"t": {"m": PairStatus("0", entry)}})
    build_run_record(plan, [], totals, latest_statuses, None)
    assert msgspec.json.decode(entry.circumstances) == {"settings": str(redact_settings(settings))}


def test_escaped_forms_and_url_passwords_are_redacted(monkeypatch):
    monkeypatch.setenv("PACKAGE_INDEX", "https://user:swordfish@host/")
    secrets = find_secrets(RuntimeConfig("", env={"A": "ab/cd+ef\\gh", "AUTH": f"Bearer {SECRET}"}))
    text = f"ab%2Fcd%2Bef%5Cgh 'ab/cd+ef\\\\gh' swordfish {SECRET}"
    expected = "<redacted:A> '<redacted:A>' <redacted:PACKAGE_INDEX> <redacted:AUTH>"
    assert redact_text(text, secrets) == expected


def test_an_error_is_redacted_before_it_is_truncated(tmp_path, monkeypatch):
    monkeypatch.setenv("CI_JOB_TOKEN", SECRET)
    body = f"raise OSError(os.environ['CI_JOB_TOKEN'] * {MAX_ERROR_LENGTH})"
    message = get_load_error(tmp_path, body)
    assert "<redacted:CI_JOB_TOKEN>" in message and SECRET[:3] not in message


def test_the_output_of_a_crash_is_redacted_before_it_is_truncated(tmp_path):
    body = f"print(os.environ['VENDOR'] * {redaction.TAIL_READ_BYTES}); os._exit(3)"
    message = get_load_error(tmp_path, body, VENDOR=SECRET)
    assert "<redacted:VENDOR>" in message and SECRET[-3:] not in message


def test_openvino_telemetry_is_disabled_in_a_python_function(tmp_path, monkeypatch):
    pytest.importorskip("openvino_telemetry")
    monkeypatch.delenv("OPENVINO_TELEMETRY_OPTOUT")
    # The static method reads the variable. No Telemetry object exists, so nothing can be sent.
    code = "import openvino_telemetry as t; raise SystemError(t.Telemetry.opted_out_by_env())"
    assert "SystemError: True" in get_load_error(tmp_path, code)


def test_openvino_telemetry_is_disabled_in_a_command(tmp_path, monkeypatch):
    monkeypatch.delenv("OPENVINO_TELEMETRY_OPTOUT")
    path = models.write_dense(tmp_path / "m.onnx")
    command = ["sh", "-c", "echo opt-out=$OPENVINO_TELEMETRY_OPTOUT; exit 1"]
    with pytest.raises(RunError, match="opt-out=1"):
        run_once(RuntimeConfig("command", {"command": command}), path)
