"""Builds reproducer candidates: the failing subgraph with its original or with synthetic data."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from goldrun.analysis.localization.distance import cast_like, compute_relative_error, is_real_valued
from goldrun.analysis.localization.synthetic import SyntheticData
from goldrun.analysis.localization.traced import TracedCase
from goldrun.base.errors import GoldrunError
from goldrun.base.host import generate_id
from goldrun.comparison.outputs import NO_DETAILS, compare_outputs
from goldrun.comparison.tolerance import Policy, Tolerance
from goldrun.comparison.verdict import Verdict
from goldrun.graph.formats import detect_format
from goldrun.graph.graph import Graph
from goldrun.graph.subgraph import extract_subgraph
from goldrun.runtimes.probe import Probe, TensorsByName
from goldrun.tensors.values import Value, rename_value


@dataclass(frozen=True)
class Candidate:
    model_path: Path
    inputs: list[Value]
    expected: Value

    def run_and_compare(self, probe: Probe, preset: str) -> Verdict:
        """Run the subgraph on `probe`, and compare its output under the tolerance `preset`."""
        outputs = probe.create_subgraph_session(self.model_path).run(self.inputs)
        return compare_outputs([self.expected], outputs, Policy(Tolerance(preset)), NO_DETAILS)[0]


@dataclass(frozen=True)
class CandidateBuilder:
    """Extracts the subgraph that computes `output_name` from the tensors in `boundary`."""

    traced: TracedCase
    output_name: str
    boundary: TensorsByName
    scratch_directory: Path

    def build_original(self) -> Candidate:
        """Build a candidate that keeps the failing case's own tensors and weights."""
        traced, name = self.traced, self.output_name
        path, inputs = self._extract_subgraph(traced.target.graph, self.boundary, traced.actual)
        return Candidate(path, inputs, rename_value(traced.correct_values[name], name))

    def build_synthetic(self, seed: int, keep_inputs: bool, keep_weights: bool) -> Candidate:
        """Build a candidate whose inputs or weights are replaced by random data.

        Raise GoldrunError unless the target and the reference can be given equal data.
        """
        traced, name, reference = self.traced, self.output_name, self.traced.reference
        if reference is None or name not in reference.graph.producers:
            raise GoldrunError(f"the reference cannot compute '{name}'")
        original, data = self.build_original(), SyntheticData(seed)
        boundary = {key: traced.expected[key] for key in self.boundary if key in traced.expected}
        reference_path, reference_inputs = self._extract_subgraph(
            reference.graph, boundary, traced.expected
        )
        inputs = original.inputs
        if not keep_inputs:
            for value in inputs:
                source = boundary.get(value.name)
                if source is None or compute_relative_error(value, cast_like(source, value)):
                    raise GoldrunError(f"the variant converts input '{value.name}'")
            generated = {
                key: data.generate_input(rename_value(boundary[key], key), reference.graph)
                for key in dict.fromkeys(value.name for value in (*inputs, *reference_inputs))
            }
            inputs = [cast_like(generated[value.name], value) for value in inputs]
            reference_inputs = [generated[value.name] for value in reference_inputs]
        if not keep_weights:
            target_keys = _write_synthetic_weights(original.model_path, data)
            if target_keys != _write_synthetic_weights(reference_path, data):
                # Different synthetic weights in the two models would fail on any runtime.
                raise GoldrunError("the target's weights differ from the reference's")
        (expected,) = reference.create_subgraph_session(reference_path).run(reference_inputs)
        if _is_finite(traced.expected[name]) and not _is_finite(expected):
            raise GoldrunError("the synthetic data is outside the operators' domain")
        expected = rename_value(cast_like(expected, original.expected), name)
        return Candidate(original.model_path, inputs, expected)

    def _extract_subgraph(
        self, graph: Graph, boundary: TensorsByName, results: TensorsByName
    ) -> tuple[Path, list[Value]]:
        """Write the subgraph to a unique scratch file, and return its path and inputs."""
        # A unique path, since a `command` target may cache a compiled model by its path.
        directory = self.scratch_directory / f"candidate-{generate_id()}"
        path, _, inputs = extract_subgraph(graph, boundary, [self.output_name], directory, results)
        return path.rename(path.with_stem(directory.name)), inputs


def _write_synthetic_weights(model_path: Path, data: SyntheticData) -> set[str]:
    """Rewrite the model file, and return the keys of the weights that it held."""
    weight_keys: set[str] = set()
    map_weight = partial(data.generate_weight, weight_keys=weight_keys)
    content = detect_format(model_path).replace_weights(model_path.read_bytes(), map_weight)
    model_path.write_bytes(content)
    return weight_keys


def _is_finite(value: Value) -> bool:
    """Return False only if `value` is a float tensor that contains NaN or infinity."""
    return not is_real_valued(value) or bool(np.isfinite(value.array).all())
