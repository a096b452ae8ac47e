"""The exchange layouts, each of which finds, reads and writes cases in a directory."""

import glob
import json
import re
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from goldrun.analysis.inputs.case_files import read_pb_directory
from goldrun.base.errors import GoldrunError
from goldrun.base.text import format_count, get_natural_sort_key
from goldrun.graph.formats import FORMATS, detect_format
from goldrun.graph.graph import Graph
from goldrun.graph.tflite.nnpackage import MANIFEST, TEST_CASES, list_package_files
from goldrun.tensors import raw
from goldrun.tensors.hdf5.read import read_values
from goldrun.tensors.hdf5.write import write_values
from goldrun.tensors.npz import read_numpy, write_npz
from goldrun.tensors.ports import Port
from goldrun.tensors.text import read_numbers, write_numbers
from goldrun.tensors.values import Tensor, Value

CaseValues = tuple[list[Value], list[Value]]  # inputs, expected outputs
CasePaths = tuple[str, Path | None, Path]  # key within the directory, inputs, outputs
Shapes = list[tuple[int, ...] | None]
UNNAMED_CASE_KEY = "imported"  # the key of an unnamed case


class ExchangeFormat:
    expected_files: str

    def find_cases(self, directory: Path) -> Iterator[CasePaths]:
        """Yield the key, input path and output path of each case in `directory`."""
        raise NotImplementedError

    def read_case(
        self, inputs: Path | None, outputs: Path, graph: Graph, shapes: Shapes
    ) -> CaseValues:
        """Return a case's inputs and expected outputs. `shapes` is from the export's index."""
        raise NotImplementedError

    def write_case(
        self, directory: Path, index: int, name: str, case: CaseValues, graph: Graph
    ) -> str:
        """Write `case`, and return the key under which `find_cases` yields it."""
        raise NotImplementedError

    def write_model(self, directory: Path, model: Path, graph: Graph) -> None:
        """Copy `model` to `directory`, if the layout includes the model."""


class Hdf5(ExchangeFormat):
    expected_files = "input.h5 and expected.h5"
    suffix, input_stem = ".h5", "input"

    def find_cases(self, directory: Path) -> Iterator[CasePaths]:
        """Yield a case for each input file in `directory` or its direct subdirectories."""
        pattern = re.compile(rf"(?:(.+)[._])?inputs?{re.escape(self.suffix)}")
        paths = [*directory.glob(f"*{self.suffix}"), *directory.glob(f"*/*{self.suffix}")]
        for path in _sort_naturally(paths):
            if match := pattern.fullmatch(path.name):
                prefix = path.name[: path.name.rindex("input")]
                stems = ("expected", "output", "outputs")
                candidates = [path.with_name(f"{prefix}{stem}{self.suffix}") for stem in stems]
                output_path = next(filter(Path.exists, candidates), candidates[0])
                key_parts = (path.parent.name if path.parent != directory else "", match[1])
                yield "-".join(filter(None, key_parts)) or UNNAMED_CASE_KEY, path, output_path

    def read_case(
        self, inputs: Path | None, outputs: Path, graph: Graph, shapes: Shapes
    ) -> CaseValues:
        """Read one input file and one output file. Raise GoldrunError if `inputs` is None."""
        if inputs is None:
            raise GoldrunError(f"{outputs} contains only outputs. Name its inputs with --input")
        return self._read_file(inputs), self._read_file(outputs)

    def write_case(
        self, directory: Path, index: int, name: str, case: CaseValues, graph: Graph
    ) -> str:
        """Write the input and expected files to the subdirectory `name`, and return `name`."""
        (directory / name).mkdir(parents=True, exist_ok=True)
        for stem, values in zip((self.input_stem, "expected"), case, strict=True):
            self._write_file(directory / name / f"{stem}{self.suffix}", values)
        return name

    def _read_file(self, path: Path) -> list[Value]:
        """Return the values in the HDF5 file at `path`."""
        return read_values(path)

    def _write_file(self, path: Path, values: list[Value]) -> None:
        """Write `values` to `path` as an HDF5 file."""
        write_values(path, values)


class Npz(Hdf5):
    expected_files = "inputs.npz and expected.npz"
    suffix, input_stem = ".npz", "inputs"

    def _read_file(self, path: Path) -> list[Value]:
        """Return the values in the NumPy file at `path`."""
        return read_numpy(path)

    def _write_file(self, path: Path, values: list[Value]) -> None:
        """Write `values` to `path` as an `.npz` archive."""
        write_npz(path, values)


class Nnpackage(Hdf5):
    """An nnpackage holds one test case. Additional cases are written to subdirectories."""

    expected_files = "metadata/tc/input.h5 and expected.h5"

    def find_cases(self, directory: Path) -> Iterator[CasePaths]:
        """Yield the HDF5 cases under the package's `metadata/tc` directory."""
        return super().find_cases(directory / TEST_CASES)

    def write_case(
        self, directory: Path, index: int, name: str, case: CaseValues, graph: Graph
    ) -> str:
        """Write case 0 to `metadata/tc` and any other to a subdirectory; return its key."""
        super().write_case(directory / TEST_CASES, index, name if index else "", case, graph)
        return name if index else UNNAMED_CASE_KEY

    def write_model(self, directory: Path, model: Path, graph: Graph) -> None:
        """Copy a package's files, or a model of a supported format with a new manifest."""
        if model.is_dir():
            for file in list_package_files(model):
                _copy_file(file, directory / file.relative_to(model))
            return
        model_format = detect_format(model)
        if LAYOUTS.get(model_format.exchange_layout) is not self:
            return  # a package cannot list other formats; a converted model can be added later
        _copy_file(model, directory / model.name)
        versions = {"major-version": "1", "minor-version": "0", "patch-version": "0"}
        manifest = versions | {"models": [model.name], "model-types": [model_format.name]}
        (directory / MANIFEST).write_text(json.dumps(manifest, indent=2))


class OnnxTest(ExchangeFormat):
    expected_files = "test_data_set_N/"

    def find_cases(self, directory: Path) -> Iterator[CasePaths]:
        """Yield each `test_data_set*` directory, or `directory` itself if it has outputs."""
        is_data_set = any(directory.glob("output_*.pb"))
        data_sets = [directory] if is_data_set else directory.glob("test_data_set*")
        return ((path.name, path, path) for path in _sort_naturally(data_sets))

    def read_case(
        self, inputs: Path | None, outputs: Path, graph: Graph, shapes: Shapes
    ) -> CaseValues:
        """Read a data set's input and output `.pb` files; `inputs` defaults to `outputs`."""
        return (
            read_pb_directory(inputs or outputs, "input", graph.inputs),
            read_pb_directory(outputs, "output", graph.outputs),
        )

    def write_case(
        self, directory: Path, index: int, name: str, case: CaseValues, graph: Graph
    ) -> str:
        """Write a `.pb` file per value to `test_data_set_{index}`, and return that name."""
        from goldrun.tensors.onnx_pb import write_pb

        data_set = directory / f"test_data_set_{index}"
        data_set.mkdir(parents=True)
        for stem, values, ports in zip(
            ("input", "output"), case, (graph.inputs, graph.outputs), strict=True
        ):
            ports_by_name = {port.name: port for port in ports}
            for tensor_index, value in enumerate(values):
                path = data_set / f"{stem}_{tensor_index}.pb"
                write_pb(path, value, ports_by_name.get(value.name))
        return data_set.name

    def write_model(self, directory: Path, model: Path, graph: Graph) -> None:
        """Copy an ONNX model as `model.onnx` with its external weights; skip other formats."""
        if LAYOUTS.get(FORMATS[graph.format].exchange_layout) is self:
            _copy_file(model, directory / "model.onnx")
            for name in graph.list_external_files():
                if not (directory / name).resolve().is_relative_to(directory.resolve()):
                    raise GoldrunError(f"{model} keeps weights outside its directory, in {name}")
                _copy_file(model.parent / name, directory / name)


class Raw(ExchangeFormat):
    """tflite_run's files: one dump with a header, inputs and outputs, or a file for each."""

    expected_files = "NAME.dump, or NAME.input and NAME.output"

    def find_cases(self, directory: Path) -> Iterator[CasePaths]:
        """Yield a case per `.dump` or `.output` file, with its `.input` file if it exists."""
        paths = [*directory.glob("*.output"), *directory.glob("*.dump")]
        dumps = {path.stem: path for path in paths}
        for path in _sort_naturally(dumps.values()):
            inputs = path.with_suffix(".input")
            yield path.stem, inputs if inputs.exists() else None, path

    def read_case(
        self, inputs: Path | None, outputs: Path, graph: Graph, shapes: Shapes
    ) -> CaseValues:
        """Decode the dump at `outputs`, and read `inputs` only if the dump has no inputs."""
        input_ports, output_ports = _resolve_ports(graph, shapes)
        values, expected = raw.decode_dump(outputs.read_bytes(), input_ports, output_ports, outputs)
        if values is None:
            if inputs is None:
                raise GoldrunError(
                    f"{outputs} contains only outputs. Put its inputs in "
                    f"{outputs.with_suffix('.input').name}, or name them with --input"
                )
            values = raw.split_values(inputs.read_bytes(), input_ports, inputs)
        return values, expected

    def write_case(
        self, directory: Path, index: int, name: str, case: CaseValues, graph: Graph
    ) -> str:
        """Write the case's `.dump`, `.input` and `.output` files, and return `name`."""
        (directory / f"{name}.dump").write_bytes(raw.encode_dump(*case))
        for suffix, values in zip(("input", "output"), case, strict=True):
            (directory / f"{name}.{suffix}").write_bytes(raw.concatenate_values(values))
        return name


class Csv(ExchangeFormat):
    """tflite-micro's test data: a file for each tensor, with its type at the end of the name."""

    expected_files = "NAME_input0_TYPE.csv and NAME_golden_TYPE.csv"
    _golden_pattern = re.compile(r"(.+)_golden0?_[a-z0-9_]+\.csv")

    def find_cases(self, directory: Path) -> Iterator[CasePaths]:
        """Yield a case for each CSV file of a first output, keyed by its name prefix."""
        for path in _sort_naturally(directory.glob("*_golden*.csv")):
            if match := self._golden_pattern.fullmatch(path.name):
                yield match[1], None, path

    def read_case(
        self, inputs: Path | None, outputs: Path, graph: Graph, shapes: Shapes
    ) -> CaseValues:
        """Read the input and golden CSV files that share the name prefix of `outputs`."""
        if (match := self._golden_pattern.fullmatch(outputs.name)) is None:
            raise GoldrunError(f"{outputs} is not named as in {self.expected_files}")
        prefix = outputs.with_name(match[1])
        input_ports, output_ports = _resolve_ports(graph, shapes)
        values = self._read_tensors(prefix, "input", input_ports)
        return values, self._read_tensors(prefix, "golden", output_ports)

    def write_case(
        self, directory: Path, index: int, name: str, case: CaseValues, graph: Graph
    ) -> str:
        """Write a CSV file per tensor with `name` as its prefix, and return `name`."""
        for side, values in zip(("input", "golden"), case, strict=True):
            for tensor_index, value in enumerate(values):
                number = "" if (side, len(values)) == ("golden", 1) else tensor_index
                dtype = value.dtype if isinstance(value, Tensor) else ""
                write_numbers(directory / f"{name}_{side}{number}_{dtype}.csv", value)
        return name

    def _read_tensors(self, prefix: Path, side: str, ports: list[Port]) -> list[Value]:
        """Read the files PREFIX_SIDE*.csv, one for each of `ports`."""
        pattern = f"{glob.escape(prefix.name)}_{side}*_*.csv"
        paths = _sort_naturally(prefix.parent.glob(pattern))
        if len(paths) != len(ports):
            raise GoldrunError(
                f"the model needs {format_count(len(ports), 'file')} named {pattern}, "
                f"and {prefix.parent} has {len(paths)}"
            )
        return list(map(read_numbers, paths, ports, strict=False))


LAYOUTS: dict[str, ExchangeFormat] = {
    "onnx-test": OnnxTest(),
    "nnpackage": Nnpackage(),
    "h5": Hdf5(),
    "raw": Raw(),
    "npz": Npz(),
    "csv": Csv(),
}


def _resolve_ports(graph: Graph, shapes: Shapes) -> tuple[list[Port], list[Port]]:
    """Return the input ports and output ports, with the `shapes` from an export's index."""
    ports = [*graph.inputs, *graph.outputs]
    if len(shapes) == len(ports):
        ports = [replace(port, shape=shape) for port, shape in zip(ports, shapes, strict=True)]
    return ports[: len(graph.inputs)], ports[len(graph.inputs) :]


def _sort_naturally(paths: Iterable[Path]) -> list[Path]:
    """Return `paths` sorted with digits compared as numbers, so that 2 precedes 10."""
    return sorted(paths, key=lambda path: get_natural_sort_key(str(path)))


def _copy_file(source: Path, destination: Path) -> None:
    """Copy `source` to `destination`, creating any missing parent directories."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, destination)
