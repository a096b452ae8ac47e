"""An alert is sent again until the `notify` command accepts it."""

import shutil
from pathlib import Path

import pytest
from support.history import FAILING, PASSING, HistoryFixture

from goldrun.report import notify, publishing
from goldrun.report.placeholder_pages import publish_early_failure

WORKING_SCRIPT = '#!/bin/sh\necho "$GOLDRUN_STATUS" >> notified\ncat > message\n'


def write_script(text):
    Path("send").write_text(text)
    Path("send").chmod(0o755)


def create_history(**config):
    history = HistoryFixture("a", **config)
    write_script(WORKING_SCRIPT)
    history.run_check({"a": [PASSING]}, publish=True)
    return history


@pytest.fixture(autouse=True)
def use_script_as_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("support.history.NOTIFY_COMMAND", ["./send"])


@pytest.mark.parametrize("history_setting", ["history", False])
@pytest.mark.parametrize(
    "script", ["#!/bin/sh\nexit 1\n", "#!/bin/sh\nexec sleep 9\n", "#!/missing/interpreter\n"]
)
def test_failed_alert_is_resent_once_by_the_next_run(script, history_setting, monkeypatch):
    history = create_history(history=history_setting)
    write_script(script)
    with monkeypatch.context() as patch:
        patch.setattr(notify, "TIMEOUT_SECONDS", 0.1)
        history.run_check({"a": [FAILING]}, publish=True)
    assert "notify: " in history.terminal_output
    write_script(WORKING_SCRIPT)
    if history_setting:
        shutil.rmtree("results")
    for _ in range(2):
        history.run_check({"a": [FAILING]}, publish=True)
        assert history.read_notifications() == ["red"]
    assert "## Newly failing" in Path("message").read_text()


def test_alert_is_resent_after_an_interrupt_before_delivery(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    history = create_history()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(publishing, "send_alerts", interrupt)
        history.run_check({"a": [FAILING]}, publish=True)
    history.run_check({"a": [FAILING]}, publish=True)
    assert history.read_notifications() == ["red"]
    assert "## Newly failing" in Path("message").read_text()


def test_backlog_of_early_failure_alerts_is_delivered_in_full():
    history = create_history()
    write_script("#!/bin/sh\nexit 1\n")
    errors = [f"`config error {index}`" for index in range(notify.MAX_RESENT_ALERTS + 2)]
    for error in errors:
        publish_early_failure(history.project.options, error)
    write_script(WORKING_SCRIPT.replace("cat >", "cat >>"))
    for _ in range(3):
        history.run_check({"a": [PASSING]}, publish=True)
    assert history.read_notifications() == ["green", "green"]
    assert [Path("message").read_text().count(error) for error in errors] == [1] * len(errors)
