"""The notices of a check, which the terminal, `summary.md` and the page all show."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from goldrun.base.text import format_count, format_list
from goldrun.report.report_data import ReportData
from goldrun.report.summaries import PairSummary
from goldrun.runtimes.offload import Offload
from goldrun.runtimes.precision import format_precision_substitution


class Notice(NamedTuple):
    title: str  # may name a target, but no model or output
    items: list[str]
    line_limit: int = 3  # the number of items in a one-line rendering
    advice: str = ""
    description: str = ""  # omitted from a one-line rendering

    def format_help(self) -> str:
        """Return the description and the advice, or "" if there is neither."""
        return " ".join(f"{text}." for text in (self.description, self.advice) if text)

    def format_line(self) -> str:
        """Return the notice as one line of plain text."""
        line = f"{self.title}: {format_list(self.items, self.line_limit)}"
        return f"{line}. {self.advice}" if self.advice else line


def list_notices(report: ReportData) -> list[Notice]:
    """Return the notices that have items, in the order in which they are shown."""
    pairs, near_count = report.pairs, len(report.rows_near_tolerance)
    near_tolerance = [format_count(near_count, "output")] if near_count else []
    unselected = [f"{model} on {target}" for target, model in report.unselected_failures]
    notices = [
        *_list_precision_notices(pairs),
        *_list_offload_notices(pairs),
        *_list_retry_notices(pairs),
        *(
            Notice(f"Operators that fail to load on {target}", [text])
            for target, text in report.operators.format_unsupported_by_target()
        ),
        *_list_noise_notices(report.results),
        Notice("Changed since the goldens were recorded", report.changed_models, line_limit=5),
        Notice("Passed, but with an error above half of the tolerance", near_tolerance),
        *_list_coverage_notices(report),
        Notice(f"Outside the selection, {len(unselected):,} failed when last checked", unselected),
        Notice(
            "In the baseline, but no longer failing",
            [_format_pair(summary) for summary in pairs if summary.resolved_entries],
            advice="`goldrun baseline` removes these entries",
            description="The check fails if one of these failures recurs",
        ),
    ]
    return [notice for notice in notices if notice.items]


def _list_precision_notices(pairs: list[PairSummary]) -> Iterator[Notice]:
    """Yield a notice for each target whose runtime did not use the requested precision."""
    model_counts = Counter(
        (summary.pair.target, format_precision_substitution(summary.info.runtime_metadata))
        for summary in pairs
        if summary.info
    )
    for (target, message), model_count in model_counts.items():
        if message:
            yield Notice(
                f"Precision on {target}", [f"{message} ({format_count(model_count, 'model')})"]
            )


def _list_offload_notices(pairs: list[PairSummary]) -> Iterator[Notice]:
    """Yield a notice for each target and accelerator, with the operators that fell back."""
    groups: dict[tuple[str, str], dict[str, Offload]] = defaultdict(dict)
    for summary in pairs:
        if offload := summary.offload:
            groups[summary.pair.target, offload.by][summary.pair.model] = offload
    for (target, accelerator), models in groups.items():
        offloaded_count = sum(offload.taken for offload in models.values())
        fallbacks = sum((Counter(offload.fell_back) for offload in models.values()), Counter[str]())
        nodes = format_count(offloaded_count + fallbacks.total(), "node")
        text = f"{accelerator} ran {offloaded_count:,} of {nodes}"
        if names := [model for model, offload in models.items() if not offload.taken]:
            text += (
                f", and no node of {format_count(len(names), 'model')} ({format_list(names, 3)})"
            )
        if operators := [f"{op} ({node_count:,})" for op, node_count in fallbacks.most_common()]:
            text += f". Not offloaded: {format_list(operators)}"
        yield Notice(f"Offloaded on {target}", [text])


def _list_retry_notices(pairs: list[PairSummary]) -> list[Notice]:
    """Return a notice with the total retry count for each target that had retries."""
    retries = Counter[str]()
    for summary in pairs:
        retries[summary.pair.target] += summary.table_row["retries"]
    return [Notice(f"Retries on {target}", [f"{total:,}"]) for target, total in (+retries).items()]


def _list_noise_notices(results: pd.DataFrame) -> Iterator[Notice]:
    """Yield the notices on outputs that pass because of a model's rounding noise."""
    passes = results[(results["status"] == "pass") & results["noise_used"].notna()]
    inconclusive, conclusive = passes[passes["inconclusive"]], passes[~passes["inconclusive"]]
    if len(conclusive):
        text = format_count(len(conclusive.drop_duplicates(["pair", "case"])), "case")
        if tie_count := int(conclusive["ties"].sum()):
            text += f", with {format_count(tie_count, 'tie')} that rounding can flip"
        if (noise_used := conclusive["noise_used"].max()) >= 0.005:
            text += f"; the largest error is {noise_used:.0%} of the noise limit"
        yield Notice("Passed within the model's simulated rounding noise", [text])
    cases = (f"{row.model} {row.case} on {row.target}" for row in inconclusive.itertuples())
    yield Notice("Inconclusive, as rounding noise could hide an error", list(dict.fromkeys(cases)))


def _list_coverage_notices(report: ReportData) -> Iterator[Notice]:
    """Yield the notices on what the check did not cover."""
    plan = report.plan
    outputs = (
        f"{pair.model} {output} {reason}"
        for pair in plan.pairs
        for output, reason in pair.input_independent_outputs.items()
    )
    title = "Outputs that do not depend on the inputs"
    yield Notice(title, list(dict.fromkeys(outputs)), description="An error may go undetected")
    parts = (f"{part} in {pair.model}" for pair in plan.pairs for part in pair.uncovered)
    description = "An error in these parts cannot be detected"
    yield Notice("Not covered by any case", list(dict.fromkeys(parts)), description=description)
    if models := {pair.model for pair in plan.pairs if pair.lacks_edge_cases}:
        advice = f"`{shlex.join(plan.options.build_command('record'))}` adds them"
        title = (
            f"No edge cases or multi-call cases recorded for {format_count(len(models), 'model')}"
        )
        yield Notice(title, [advice])
    stateless = [_format_pair(summary) for summary in report.pairs if summary.pair.stateless]
    title = "Only the first call was compared, as the target cannot keep variables between calls"
    yield Notice(title, stateless, line_limit=5)
    yield Notice("Not checked, with goldens but not in the config", plan.unlisted, line_limit=5)
    if plan.selection:
        yield Notice("Only a selection ran", [plan.selection])


def _format_pair(summary: PairSummary) -> str:
    """Return the label `MODEL on TARGET` for `summary`."""
    return f"{summary.pair.model} on {summary.pair.target}"
