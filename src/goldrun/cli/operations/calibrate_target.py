"""Measurement of one target's errors against the goldens, to propose a tolerance for it."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

from goldrun.base.errors import GoldrunError
from goldrun.base.hashes import FileCache
from goldrun.cli.operations.calibrate import Calibration, OutputNoise
from goldrun.cli.operations.comparator import create_comparator
from goldrun.comparison.outputs import pair_outputs, reorder_rows
from goldrun.comparison.rows import compute_row_metrics, get_row_width
from goldrun.comparison.tolerance import matches_pattern, round_up
from goldrun.comparison.verdict import Verdict
from goldrun.config.project import Model, Project, Target
from goldrun.pipeline.plan.fingerprints import Fingerprints
from goldrun.runtimes.session import Session
from goldrun.runtimes.worker import WorkerCache
from goldrun.storage.reading import read_case_tensors
from goldrun.storage.store import GoldenStore
from goldrun.tensors.calls import split_call_suffix
from goldrun.tensors.values import Tensor, Value

MIN_ROW_WIDTH = 8
# `centered_rel_l2` is proposed if it exceeds `rel_l2` by this factor, due to an offset in the rows.
MIN_CENTERED_ERROR_RATIO = 2


@dataclass
class TargetDeviation(OutputNoise):
    """Accumulates a target's maximum errors in a group of outputs."""

    centered_rel_l2: float = 0.0
    has_failed: bool = field(default=False, init=False)

    def add_case(
        self, verdict: Verdict, case: str, golden: Value | None, actual: Value | None
    ) -> None:
        """Update the maximum errors with one output of `case`, including its row-centered error."""
        self.add_verdict(verdict, case)
        self.has_failed |= verdict.status == "fail" or verdict.inconclusive
        if not (verdict.rel_l2 and isinstance(golden, Tensor) and isinstance(actual, Tensor)):
            return
        if "float" in golden.dtype and get_row_width(golden) >= MIN_ROW_WIDTH:
            centered = compute_row_metrics(golden, actual).centered_rel_l2
            self.centered_rel_l2 = max(self.centered_rel_l2, centered)

    def propose_tolerance(self, margin: float) -> dict[str, int | float]:
        """Return tolerance criteria, or none if the outputs already pass."""
        criteria = self.compute_criteria(margin) if self.has_failed else {}
        has_offset = MIN_CENTERED_ERROR_RATIO * self.rel_l2 < self.centered_rel_l2 < float("inf")
        if "rel_l2" in criteria and has_offset:
            criteria["centered_rel_l2"] = round_up(self.centered_rel_l2 * margin)
        return criteria


def calibrate_target(
    project: Project,
    store: GoldenStore,
    model: Model,
    target: Target,
    workers: WorkerCache,
    max_cases: int | None,
) -> Calibration:
    """Run `model` on `target`, and measure its errors against up to `max_cases` goldens."""
    runtime_config = model.get_runtime_config(target)
    assert runtime_config is not None
    goldens = store.read_manifest(model.name).cases
    cases = [(name, golden) for name, golden in goldens.items() if not golden.is_extreme][
        :max_cases
    ]
    if not cases:
        raise GoldrunError("it has no goldens. Run `goldrun record` first")
    runnable = Fingerprints(FileCache()).get_runnable(model, target)
    session, deviations = (
        Session(workers.get_worker(runtime_config), runnable),
        dict[str, TargetDeviation](),
    )
    session.load()
    with create_comparator(project, store, model, target, session.runtime_metadata) as comparator:
        for case, golden in cases:
            inputs, expected = read_case_tensors(store, model.name, case, golden)
            outputs = session.run(inputs)
            verdicts = comparator.compare_case(case, expected, outputs)
            pairs = {
                name: values
                for name, *values in reorder_rows(
                    pair_outputs(expected, outputs), comparator.policy
                )
            }
            keys = _get_config_keys(verdicts)
            for verdict in verdicts:
                deviation = deviations.setdefault(
                    keys[verdict.output], TargetDeviation(verdict.dtype)
                )
                deviation.add_case(verdict, case, *pairs[verdict.output])
    return Calibration(len(cases), [target.name], outputs=dict(deviations))


def _get_config_keys(verdicts: list[Verdict]) -> dict[str, str]:
    """Return the config key of each output: its name, or a glob for a numbered group.

    Numbered outputs of one dtype, such as a decoder's cache, share a glob and thus one tolerance.
    """
    base_names = {verdict.output: split_call_suffix(verdict.output)[0] for verdict in verdicts}
    groups = defaultdict(set)
    for verdict in verdicts:
        name = base_names[verdict.output]
        groups[re.sub(r"[0-9].*", "*", name), verdict.dtype].add(name)
    keys: dict[str, str] = {}
    for (glob, _), names in groups.items():
        matching_names = {name for name in base_names.values() if matches_pattern(name, glob)}
        keys |= {
            name: glob if len(names) > 2 and matching_names == names else name for name in names
        }
    return {output: keys[name] for output, name in base_names.items()}
