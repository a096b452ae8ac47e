"""A workspace that runs `goldrun split` in the test process."""

import contextlib
from pathlib import Path

import numpy as np
import onnx

from goldrun.cli.operations.split import split_models
from goldrun.config.loading import load_project
from goldrun.pipeline.split.index import read_index
from support.workspace import Workspace


class SplitWorkspace(Workspace):
    """A model zoo whose single-operator models are written to the sibling directory `ops`."""

    @property
    def output(self):
        return Workspace(self / "../ops")

    @property
    def index(self):
        return read_index(self.output.path)

    def split_models(self, output_directory="../ops"):
        with contextlib.chdir(self.path):
            return split_models(None, Path(output_directory), ())

    def list_operators(self):
        return sorted(entry.op for entry in self.index.operators.values())

    def list_typed_operators(self):
        return sorted(f"{entry.op} {entry.dtype}" for entry in self.index.operators.values())

    def list_test_names(self, operator):
        return [name for name, entry in self.index.operators.items() if entry.op == operator]

    def get_model_path(self, operator):
        (name,) = self.list_test_names(operator)
        return self.output / self.index.operators[name].file

    def load_graph(self, operator):
        return onnx.load(self.get_model_path(operator)).graph

    def load_real_inputs(self, operator):
        """Return the inputs that `operator` received in its source model."""
        return dict(np.load(self.output / "cases" / f"{self.get_model_path(operator).stem}.npz"))

    def load_output_project(self):
        with contextlib.chdir(self.output.path):
            return load_project(None)

    def load_model_config(self, operator):
        name = self.get_model_path(operator).stem
        return next(model for model in self.load_output_project().models if model.name == name)
