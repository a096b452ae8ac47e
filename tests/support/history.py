"""Synthetic check results, processed by the real report, history and baseline code."""

import time
from pathlib import Path

import numpy as np

from goldrun.base.host import generate_id, get_cpu_info, get_timestamp
from goldrun.cli.operations.baseline import accept_last_check
from goldrun.comparison.diagnosis import diagnose_failures
from goldrun.comparison.outputs import compare_outputs
from goldrun.comparison.tolerance import Policy
from goldrun.config.loading import load_project
from goldrun.pipeline.results.baseline import read_baseline
from goldrun.pipeline.results.collect import collect_results
from goldrun.pipeline.results.directories import ResultsDirectory, save_record
from goldrun.pipeline.results.failures import group_by_case
from goldrun.pipeline.results.records import CheckPlan, Pair
from goldrun.pipeline.results.stages import (
    Batch,
    BlockedCase,
    Case,
    CaseError,
    Dump,
    EvaluatedCase,
    JobResult,
    PlannedCase,
    RunInfo,
)
from goldrun.report.publishing import publish_report
from goldrun.report.report_data import ReportData
from goldrun.runtimes.catalog import RuntimeConfig
from goldrun.tensors.values import Tensor
from support import models
from support.workspace import Workspace

GOLDEN = np.linspace(1, 2, 64, dtype="f4")
NOTIFY_COMMAND = ["sh", "-c", 'echo "$GOLDRUN_STATUS" >> notified']


def compute_verdicts(candidate, golden=GOLDEN, policy=None, names=("y",)):
    """Compare `candidate` with `golden`, and return one verdict per output name in `names`."""
    policy = policy or Policy()
    expected = [Tensor(np.asarray(golden), name) for name in names]
    actual = [Tensor(np.asarray(candidate), name) for name in names]
    verdicts = compare_outputs(expected, actual, policy)
    return tuple(diagnose_failures(verdicts, expected, actual, policy))


PASSING = compute_verdicts(GOLDEN)
FAILING = compute_verdicts(GOLDEN * np.float32(1.1))
CRASH = CaseError("run", "the runtime crashed with SIGSEGV")
MISSING = CaseError("missing", "no golden")
UNFINISHED = None


class HistoryFixture(Workspace):
    """A project in the working directory whose checks have predefined results."""

    def __init__(self, model_names, **config):
        super().__init__(Path.cwd())
        for name in model_names:
            models.write_dense(self / f"{name}.onnx")
        notify = {"command": NOTIFY_COMMAND, "when": "change"}
        self.write_config(models=["*.onnx"], notify=notify, **config)
        self.project = load_project(None)
        self.terminal_output = ""

    def run_check(self, outcomes, selection="", builds=None, publish=False, offload=None):
        """Add a check to the history, and return its `ReportData`.

        Args:
            outcomes: The cases of each model, as a tuple of verdicts, a `CaseError` or
                `UNFINISHED` each.
            selection: The command-line options that made this a partial check.
            builds: The runtime build of each model. By default it differs in every check.
            publish: Whether to also write the report and send notifications.
            offload: The `Offload` that every model reports.
        """
        time.sleep(0.002)  # run ids have a resolution of one millisecond
        options, pairs, batches = self.project.options, [], []
        baseline = read_baseline(Path(options.baseline))
        info = RunInfo({"version": "1"}, "host", get_cpu_info(), get_timestamp(), 0.1, offload)
        for model, cases in outcomes.items():
            case_names = [f"seed-{seed}" for seed in range(len(cases))]
            pair = Pair(
                "default",
                model,
                case_names,
                RuntimeConfig("onnxruntime"),
                Policy(),
                build=str((builds or {}).get(model, generate_id()[::-1])),
                baseline=group_by_case(baseline.get(("default", model), [])),
            )
            pairs.append(pair)
            results = list(map(_build_result, case_names, cases, strict=True))
            batches.append(Batch("default", model, "", "", results, info))
        plan = CheckPlan(generate_id(), get_timestamp(), options, ["default"], pairs, selection)
        run = ResultsDirectory(options.results).get_run("check", plan.id)
        save_record(run.finished_batches, JobResult(batches))
        save_record(run.plan, plan)
        report = ReportData(plan, collect_results(run, plan))
        if publish:
            _, self.terminal_output = publish_report(plan, collect_results(run, plan))
        else:
            report.history.add_run(report.run, {}, {})
        return report

    def accept_failures(self, reason="known"):
        """Add the failures of the last check to the baseline."""
        return accept_last_check(self.project, (), (), reason, dry_run=False)

    def read_notifications(self):
        """Return the GOLDRUN_STATUS of each call of the `notify` command."""
        path = self / "notified"
        return path.read_text().split() if path.exists() else []


def get_transitions(report):
    """Return the model names in each category of status change, such as "newly failing"."""
    return {
        category: {transition.now.model for transition in transitions}
        for category, transitions in report.changes.list_groups()
    }


def _build_result(case_name, outcome):
    case = Case(case_name, "input", "expected")
    if isinstance(outcome, tuple):
        return EvaluatedCase(case, Dump("", 0.01), outcome)
    return BlockedCase(case, outcome) if outcome else PlannedCase(case)
