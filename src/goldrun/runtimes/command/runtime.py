"""Run a program that reads its inputs from files and writes its outputs to files."""

import tempfile
from dataclasses import replace
from pathlib import Path

from goldrun.base.errors import GoldrunError
from goldrun.runtimes.programs import run_program, substitute_placeholders
from goldrun.runtimes.protocol import Load
from goldrun.tensors import raw
from goldrun.tensors.hdf5.read import read_values
from goldrun.tensors.hdf5.write import write_values
from goldrun.tensors.npz import read_numpy, write_npz
from goldrun.tensors.ports import Port
from goldrun.tensors.values import Tensor, Value, rename_value

SUFFIXES = {"h5": ".h5", "npz": ".npz"}  # of the formats that also store dtypes and shapes
# The separator between the program's path argument and a tensor's index.
SEPARATORS = {"onert_run": ".", "circle-interpreter": ""}


class CommandRuntime:
    def __init__(self, load: Load) -> None:
        self._load = load
        self._exchange_format = load.settings.get("exchange", "h5")
        if self._exchange_format not in SUFFIXES and not load.outputs:
            raise GoldrunError("raw files need a model whose graph says how to split them")
        if "setup" in load.settings:
            run_program(
                substitute_placeholders(load.settings["setup"], load.placeholders), "setup: "
            )

    def describe(self) -> dict[str, str]:
        """Return the program's name and an empty version, which is unknown."""
        return {"version": "", "program": self._load.settings["command"][0]}

    def run(self, inputs: list[Value]) -> list[Value]:
        """Write `inputs` to temporary files, run the command, and read its outputs."""
        # Each case has a new directory, so that an earlier case's output is never read.
        with tempfile.TemporaryDirectory(prefix="goldrun-") as directory:
            suffix = SUFFIXES.get(self._exchange_format, "")
            input_path = Path(directory, f"input{suffix}")
            output_path = Path(directory, f"output{suffix}")
            self._write_inputs(input_path, inputs)
            placeholders = self._load.placeholders | {
                "input": str(input_path),
                "output": str(output_path),
                "input_count": str(len(inputs)),
            }
            command = substitute_placeholders(self._load.settings["command"], placeholders)
            run_program(command)
            try:
                return self._read_outputs(output_path, inputs)
            except GoldrunError as error:
                cause = str(error).replace(f"{directory}/", "")
                raise GoldrunError(f"{command[0]} exited with status 0, but {cause}") from error

    def _write_inputs(self, path: Path, inputs: list[Value]) -> None:
        """Write `inputs` in the exchange format, to `path` or to files with that prefix."""
        if self._exchange_format == "h5":
            write_values(path, inputs)
        elif self._exchange_format == "npz":
            names = [port.name for port in self._load.inputs] or [value.name for value in inputs]
            write_npz(path, list(map(rename_value, inputs, names)))
        elif self._exchange_format == "tflite_run":
            path.write_bytes(raw.concatenate_values(inputs))
        else:
            raw.write_numbered_files(f"{path}{SEPARATORS[self._exchange_format]}", inputs)

    def _read_outputs(self, path: Path, inputs: list[Value]) -> list[Value]:
        """Parse the program's output at `path`, using `inputs` to resolve dynamic shapes."""
        input_ports, output_ports = self._resolve_ports(inputs)
        if self._exchange_format in SEPARATORS:
            return raw.read_numbered_files(
                f"{path}{SEPARATORS[self._exchange_format]}", output_ports
            )
        if not path.is_file():
            raise GoldrunError("it wrote no output file")
        if self._exchange_format == "h5":
            return read_values(path)
        if self._exchange_format == "npz":
            indices = {port.name: index for index, port in enumerate(output_ports)}
            return sorted(read_numpy(path), key=lambda value: indices.get(value.name, len(indices)))
        return raw.decode_dump(path.read_bytes(), input_ports, output_ports, path)[1]

    def _resolve_ports(self, inputs: list[Value]) -> tuple[list[Port], list[Port]]:
        """Return the input and output ports, with dynamic dimensions resolved from `inputs`."""
        sizes: dict[int | str, int] = {}
        input_ports = []
        for port, value in zip(self._load.inputs, inputs, strict=False):
            if isinstance(value, Tensor):
                sizes.update(zip(port.shape or (), value.shape, strict=False))
                port = replace(port, shape=value.shape)
            input_ports.append(port)
        tensors = (value for value in inputs if isinstance(value, Tensor))
        batch_size = next((tensor.shape[0] for tensor in tensors if tensor.shape), 1)

        def resolve_shape(port: Port) -> Port:
            """Return `port` with the dynamic dimensions that the inputs determine."""
            if port.shape is None:
                return port
            shape = [
                sizes.get(dim, dim) if isinstance(dim, str) and dim else dim for dim in port.shape
            ]
            if shape[:1] == [""]:  # any other unnamed dimension remains unknown
                shape[0] = batch_size
            return replace(port, shape=tuple(shape))

        return input_ports, list(map(resolve_shape, self._load.outputs))
