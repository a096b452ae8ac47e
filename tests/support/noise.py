"""Compares outputs with one recorded case as a check does, in the test's process."""

from pathlib import Path

from goldrun.analysis.noise.comparator import Comparator
from goldrun.analysis.noise.conclusiveness import find_inconclusive_reason
from goldrun.analysis.noise.simulator import NoiseSimulator
from goldrun.base.hashes import FileCache
from goldrun.comparison.tolerance import Policy, Tolerance
from goldrun.graph.formats import detect_format, identify_model
from goldrun.runtimes.catalog import RuntimeConfig
from goldrun.runtimes.runnable import Runnable, Variant
from goldrun.runtimes.session import Session
from goldrun.runtimes.worker import Worker
from goldrun.tensors.values import Tensor


def create_runnable(path, original_path=None, **variant_fields):
    """Return the model at `path`, as a variant of the one at `original_path` if that is given."""
    variant = Variant(str(path), **variant_fields) if original_path else None
    model_file = identify_model(Path(path), FileCache())
    return Runnable(model_file, str(original_path or path), 60, variant)


class GoldenCase:
    """Holds a model and the golden for `inputs`, and is its comparators' `CaseSource`."""

    def __init__(self, path, **inputs):
        self.model = create_runnable(path)
        self.reference = RuntimeConfig(detect_format(path).default_runtime)
        self.recorded_model_sha256 = self.model.file.sha256
        self._inputs = [
            value if isinstance(value, Tensor) else Tensor(value, name)
            for name, value in inputs.items()
        ]
        self.golden = self.run_model(self.reference)
        self.extreme = False
        self._comparators = {}

    def __enter__(self):
        return self

    def __exit__(self, *exception_info):
        for comparator in self._comparators.values():
            comparator.close()

    def read_inputs(self, case):
        return self._inputs

    def get_input_sha256(self, case):
        return case

    def get_model_sha256(self, case):
        return self.recorded_model_sha256

    def is_extreme(self, case):
        return self.extreme

    def run_model(self, runtime_config, model=None):
        with Worker(runtime_config) as worker:
            return Session(worker, model or self.model).run(self._inputs)

    def copy_golden_arrays(self):
        return {value.name: value.array.copy() for value in self.golden}

    def compare(self, candidate, tolerance="default", model=None):
        if isinstance(candidate, dict):
            candidate = [
                Tensor(candidate[value.name], value.name, value.quantization)
                for value in self.golden
            ]
        tolerance = Tolerance(tolerance) if isinstance(tolerance, str) else Tolerance(**tolerance)
        if tolerance not in self._comparators:
            self._comparators[tolerance] = Comparator(
                Policy(tolerance), model or self.model, self.model, self.reference, self
            )
        return self._comparators[tolerance].compare_case("case", self.golden, candidate)

    def accepts(self, candidate, *arguments):
        """Return whether every output of `candidate` passes conclusively."""
        verdicts = self.compare(candidate, *arguments)
        return not any(verdict.status == "fail" or verdict.inconclusive for verdict in verdicts)

    def find_inconclusive_reason(self):
        with NoiseSimulator(self.model, self.reference) as simulator:
            return find_inconclusive_reason(simulator, self._inputs, self.golden)
