"""The report job, which writes a check's report, updates the history and sends notifications."""

from goldrun.pipeline.results.collect import collect_results
from goldrun.pipeline.results.directories import RunDirectory, load_record
from goldrun.pipeline.results.records import CheckPlan
from goldrun.report.publishing import publish_report


def main(run: RunDirectory) -> None:
    """Publish the report of `run`, and write its summary text and exit status."""
    plan = load_record(run.plan, CheckPlan)
    has_passed, text = publish_report(plan, collect_results(run, plan))
    run.write_outcome(text, 0 if has_passed else 1)
