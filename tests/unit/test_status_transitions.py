"""Status transitions and baseline matching over a sequence of checks."""

import json
import random
import shutil

import numpy as np
import pytest
from support.history import (
    CRASH,
    FAILING,
    GOLDEN,
    MISSING,
    PASSING,
    UNFINISHED,
    HistoryFixture,
    compute_verdicts,
    get_transitions,
)

from goldrun.base.errors import GoldrunError
from goldrun.comparison.verdict import Verdict
from goldrun.pipeline.results.messages import mask_names
from goldrun.pipeline.results.stages import CaseError
from goldrun.report.placeholder_pages import publish_early_failure
from goldrun.runtimes.offload import Offload


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


CATEGORY_BY_TRANSITION = {
    ("passed", "failed"): "newly failing",
    ("accepted", "failed"): "newly failing",
    ("failed", "failed"): "still failing",
    ("failed", "accepted"): "now expected to fail",
    ("failed", "passed"): "fixed",
    ("accepted", "passed"): "fixed",
}
STATES_BY_PRIORITY = ("failed", "untested", "accepted", "passed")


class Oracle:
    """A reference implementation of the history and the baseline that never prunes its state."""

    def __init__(self):
        self.model_states, self.baseline = {}, {}

    def apply_check(self, outcomes):
        """Update the state, and return the expected model names of each transition category."""
        transitions = {}
        for model, cases in outcomes.items():
            states = [self.apply_case(model, index, outcome) for index, outcome in enumerate(cases)]
            state = min(states, key=STATES_BY_PRIORITY.index)
            if state == "untested":
                continue
            previous_state = self.model_states.get(model, "passed")
            self.model_states[model] = state
            if category := CATEGORY_BY_TRANSITION.get((previous_state, state)):
                transitions.setdefault(category, set()).add(model)
        return transitions

    def apply_case(self, model, index, outcome):
        """Remove the baseline entry of the case if it is resolved, and return the case's state."""
        if outcome in (MISSING, UNFINISHED):
            return "untested"
        accepted = self.baseline.get((model, index))
        if outcome is PASSING or (outcome is FAILING and accepted is CRASH):
            self.baseline[model, index] = None
        if outcome is PASSING:
            return "passed"
        return "accepted" if outcome is accepted else "failed"

    def accept_failures(self, outcomes):
        for model, cases in outcomes.items():
            for index, outcome in enumerate(cases):
                if outcome not in (MISSING, UNFINISHED):
                    self.baseline[model, index] = None if outcome is PASSING else outcome


@pytest.mark.parametrize(
    ("seed", "history_setting"), [(0, {"keep": 1}), (1, {"keep": 2}), (2, "history"), (3, False)]
)
def test_transitions_of_random_checks_match_the_oracle(seed, history_setting):
    rng, names, oracle = random.Random(seed), list("abcdef"), Oracle()
    history = HistoryFixture(names, history=history_setting)
    true_outcomes = {name: [PASSING, PASSING] for name in names}
    history.run_check(true_outcomes)
    untested_outcomes = {"interrupted": UNFINISHED, "missing": MISSING}
    seen_categories = set()
    for _ in range(30):
        for name in rng.sample(names, 2):
            true_outcomes[name] = rng.choices([PASSING, FAILING, CRASH], [4, 2, 1], k=2)
        kind = rng.choice(["full", "full", "partial", "interrupted", "missing", "early failure"])
        if kind == "early failure":
            publish_early_failure(history.project.options, "an invalid config")
            continue
        selected_names = rng.sample(names, 2) if kind == "partial" else names
        outcomes = {name: true_outcomes[name] for name in selected_names}
        if kind in untested_outcomes:
            outcomes = {
                name: [untested_outcomes[kind] if rng.random() < 0.5 else case for case in cases]
                for name, cases in outcomes.items()
            }
        report = history.run_check(outcomes, "--model some" if kind == "partial" else "")
        assert get_transitions(report) == oracle.apply_check(outcomes)
        seen_categories |= set(get_transitions(report))
        if rng.random() < 0.3:
            history.accept_failures()
            oracle.accept_failures(outcomes)
    assert seen_categories >= {"newly failing", "fixed", "still failing"}


def test_partial_check_preserves_failures_of_unselected_models():
    history = HistoryFixture("ab", history={"keep": 2})
    first_start_time = history.run_check(
        {"a": [FAILING], "b": [PASSING]}, publish=True
    ).plan.started
    for _ in range(3):
        history.run_check({"b": [PASSING]}, "--model b", publish=True)
    assert history.terminal_output.startswith("PARTIAL")
    assert "a on default" in history.terminal_output
    report = history.run_check({"a": [FAILING], "b": [PASSING]}, publish=True)
    assert get_transitions(report) == {"still failing": {"a"}}
    assert not report.causes[0].new
    assert history.read_rows("summary.csv")[0]["since"] == first_start_time
    assert history.read_notifications() == ["red"]


def test_first_failure_after_a_missing_golden_sends_a_notification():
    history = HistoryFixture("a")
    for outcome in (MISSING, MISSING, FAILING, FAILING, CRASH):
        report = history.run_check({"a": [outcome]}, publish=True)
    assert history.read_notifications() == ["red"] * 3
    assert report.cause_count_text == "1 problem, which is new"


def test_status_change_with_the_same_build_is_flaky():
    history = HistoryFixture("a")
    transitions = [
        get_transitions(history.run_check({"a": [outcome]}, builds={"a": build}))
        for outcome, build in [(PASSING, 1), (FAILING, 1), (PASSING, 1), (FAILING, 2), (PASSING, 3)]
    ]
    assert list(map(list, transitions[1:])) == [
        ["newly failing", "flaky"], ["flaky"], ["newly failing"], ["fixed"],
    ]  # fmt: skip


def test_reduced_offloading_is_reported_and_sends_a_notification():
    history = HistoryFixture("a")
    for offloaded_count in (9, 9, 6):
        offload = Offload("Npu", offloaded_count, {"Erf": 10 - offloaded_count})
        report = history.run_check({"a": [PASSING]}, publish=True, offload=offload)
    assert get_transitions(report) == {"with reduced offloading": {"a"}}
    assert history.read_notifications() == ["green"]
    page = (history / "results/report/index.html").read_text()
    assert "60.0%" in page
    assert "Not offloaded: Erf (4)" in page


def test_page_shows_the_message_of_a_passing_output():
    history = HistoryFixture("a")
    verdict = Verdict("y", "pass", "int64", message="1 tie: rounding can flip it", ties=1)
    history.run_check({"a": [(verdict,)]}, publish=True)
    assert "1 tie: rounding" in (history / "results/report/index.html").read_text()


def test_history_in_the_released_format_is_read_in_full_and_user_files_are_preserved():
    history = HistoryFixture("ab", history={"keep": 2})
    for day in range(1, 41):
        pair = {"target": "default", "model": "b", "status": "pass"}
        if day == 1:
            pair |= {"model": "a", "status": "fail", "failing_since": "2020-01-01T00:00:00Z"}
        name = f"20200101-0000{day:02}-0000000"
        run = {"format": 1, "id": name, "when": "2020-01-02T00:00:00Z", "green": day > 1}
        history.write(
            f"history/{name}/run.json", json.dumps(run | {"summary": "", "pairs": [pair]})
        )
    user_file = history.write(f"history/{name}/summary.csv", "user data")
    for _ in range(3):
        report = history.run_check({"a": [FAILING], "b": [PASSING]}, publish=True)
        assert get_transitions(report) == {"still failing": {"a"}}
        assert report.causes[0].since == "2020-01-01T00:00:00Z"
    assert user_file.read_text() == "user data"
    assert len(list((history / "history").iterdir())) == 3


def offset_first_element(offset):
    return GOLDEN + np.float32(offset) * (np.arange(64) == 0)


@pytest.mark.parametrize(
    ("accepted", "equivalent", "other"),
    [
        (
            FAILING,
            compute_verdicts(GOLDEN * np.float32(1.1001)),
            compute_verdicts(GOLDEN * np.float32(1.3)),
        ),
        (FAILING, FAILING, compute_verdicts(GOLDEN * np.float32(1.1), names=("y", "z"))),
        (FAILING, FAILING, compute_verdicts(np.where(GOLDEN > 1, GOLDEN, np.float32("nan")))),
        (FAILING, FAILING, CRASH),
        tuple(CaseError("run", f"exited with status {status}") for status in (1, 1, 139)),
        (
            compute_verdicts(offset_first_element(9)),
            compute_verdicts(offset_first_element(9.01)),
            compute_verdicts(offset_first_element(9) + np.float32(0.1)),
        ),
        (compute_verdicts(GOLDEN[1:]), compute_verdicts(GOLDEN[1:]), compute_verdicts(GOLDEN[2:])),
        (
            CaseError("run", "/tmp/a1/x.cc:12 no kernel for Conv at 0x7f12"),
            CaseError("run", "/tmp/b2/x.cc:15 no kernel for Conv at 0x7fab"),
            CaseError("run", "/tmp/a1/x.cc:12 no kernel for Relu at 0x7f12"),
        ),
    ],
)
def test_baseline_does_not_mask_a_new_failure(accepted, equivalent, other):
    history = HistoryFixture(["1e5"])
    history.run_check({"1e5": [accepted, PASSING]})
    history.accept_failures("yes: #1\nbecause")
    assert history.run_check({"1e5": [equivalent, PASSING]}).totals.counts == {
        "xfail": 1,
        "identical": 1,
    }
    assert not history.run_check({"1e5": [other, PASSING]}).totals.passed
    assert not history.run_check({"1e5": [equivalent, equivalent]}).totals.passed


def test_resolved_entry_is_listed_and_no_longer_covers_the_failure():
    history = HistoryFixture("a")
    history.run_check({"a": [FAILING]})
    history.accept_failures()
    history.run_check({"a": [PASSING]}, publish=True)
    assert "In the baseline, but no longer failing: a on default" in history.terminal_output
    shutil.rmtree(history / "results")
    assert not history.run_check({"a": [FAILING]}).totals.passed
    history.accept_failures()
    assert history.run_check({"a": [FAILING]}).totals.passed


def test_baseline_rejects_cases_that_were_not_evaluated():
    history = HistoryFixture("a")
    kinds = ("missing", "stale", "golden", "setup", "unfinished", "abandoned")
    history.run_check({"a": [FAILING, *(CaseError(kind, "message") for kind in kinds)]})
    update = history.accept_failures()
    assert (len(update.added), len(update.rejected)) == (1, len(kinds))


def test_baseline_does_not_overwrite_a_user_file():
    history = HistoryFixture("a")
    history.run_check({"a": [FAILING]})
    user_file = history.write("config/baseline.yaml", "models: [user.onnx]\n")
    with pytest.raises(GoldrunError, match="not a baseline that goldrun wrote"):
        history.accept_failures()
    assert user_file.read_text() == "models: [user.onnx]\n"


def test_mask_names_removes_names_and_numbers_but_not_the_operator():
    text = (
        "cannot load {0}.onnx: no implementation for {1}({2}) node with name '/{0}/n_{2}' [1, {2}]"
    )
    masked_messages = [
        mask_names(text.format(*fields), fields[0])
        for fields in [("bert", "Conv", 11), ("resnet50", "Conv", 22), ("bert", "Conv2D", 11)]
    ]
    assert masked_messages[0] == masked_messages[1] != masked_messages[2]


def test_removing_the_failing_case_is_not_reported_as_a_fix():
    history = HistoryFixture("ab")
    history.run_check({"a": [PASSING, FAILING], "b": [FAILING, FAILING]})
    report = history.run_check({"a": [PASSING], "b": [PASSING]})
    assert get_transitions(report) == {
        "passing only because the failing cases did not run": {"a"},
        "fixed": {"b"},
    }
    assert report.changes.has_changes
