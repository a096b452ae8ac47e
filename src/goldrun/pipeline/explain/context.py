"""The state that all localization strategies share."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from goldrun.analysis.localization.explanation import Explanation
from goldrun.analysis.noise.comparator import Comparator
from goldrun.comparison.outputs import NO_DETAILS, compare_outputs
from goldrun.config.project import RunOptions
from goldrun.pipeline.results.directories import ResultsDirectory
from goldrun.pipeline.results.records import Pair
from goldrun.pipeline.results.stages import EvaluatedCase
from goldrun.runtimes.worker import WorkerCache
from goldrun.storage.manifest import EXPECTED, INPUT
from goldrun.storage.reading import open_golden
from goldrun.storage.store import GoldenStore
from goldrun.tensors.values import Value


class SearchLimitError(Exception):
    """Signals that no known cause explains the failure, and no more searches are allowed."""


@dataclass
class KnownCauses:
    """Holds the causes of failures in other models on the same target."""

    operators: set[str] = field(default_factory=set)
    optimizers: set[str] = field(default_factory=set)

    def add_explanation(self, explanation: Explanation) -> None:
        """Record the optimizer pass or single operator that `explanation` names as cause."""
        if explanation.optimizer:
            self.optimizers.add(explanation.optimizer)
        elif explanation.op and not explanation.several_ops and explanation.finding != "module":
            self.operators.add(explanation.op)


@dataclass
class LocalizationContext:
    options: RunOptions
    pair: Pair
    result: EvaluatedCase
    explanation: Explanation
    output_directory: Path  # for the reproducer
    scratch_directory: Path
    target_workers: WorkerCache
    reference_workers: WorkerCache
    comparator: Comparator
    known_causes: KnownCauses
    may_search: bool
    store: GoldenStore

    @cached_property
    def inputs(self) -> list[Value]:
        """Return the failing case's input values from the golden store."""
        return self.read_stored_values(INPUT, self.result.case.input)

    @cached_property
    def golden(self) -> list[Value]:
        """Return the failing case's expected outputs from the golden store."""
        return self.read_stored_values(EXPECTED, self.result.case.expected)

    @cached_property
    def outputs(self) -> list[Value]:
        """Return the target's outputs as the check dumped them."""
        pair, dump, results = self.pair, self.result.dump, ResultsDirectory(self.options.results)
        path = results.get_dump_path(pair.target, pair.model, self.result.case.name)
        return open_golden(path, dump.sha256).read_values()

    @cached_property
    def failed_outputs(self) -> list[str]:
        """Return the names of the outputs that failed in the check."""
        return [verdict.output for verdict in self.result.verdicts if verdict.status == "fail"]

    def read_stored_values(self, file_name: str, sha256: str) -> list[Value]:
        """Return the values in the case's stored file `file_name`, whose hash is `sha256`."""
        model, case = self.pair.model, self.result.case.name
        return self.store.open_tensor_file(model, case, file_name, sha256).read_values()

    def list_failing_outputs(self, outputs: list[Value]) -> list[str]:
        """Compare `outputs` with the golden, and return the names of those that fail."""
        verdicts = self.comparator.compare_case(self.result.case.name, self.golden, outputs)
        return [verdict.output for verdict in verdicts if verdict.status == "fail"]

    def is_still_failing(self, outputs: list[Value]) -> bool:
        """Return whether `outputs` fail, skipping the noise simulation if they equal the dump."""
        verdicts = compare_outputs(self.outputs, outputs, self.pair.policy, NO_DETAILS)
        is_identical = all(verdict.status == "identical" for verdict in verdicts)
        is_deterministic = not any(verdict.unsteady for verdict in self.result.verdicts)
        return (is_identical and is_deterministic) or bool(self.list_failing_outputs(outputs))

    def begin_search(self) -> None:
        """Mark the explanation as searched, or raise SearchLimitError if not `may_search`."""
        if not self.may_search:
            raise SearchLimitError
        self.explanation.searched = True
