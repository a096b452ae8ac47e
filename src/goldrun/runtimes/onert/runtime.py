"""Run models with onert's low-level API, since its high-level API fails on uint8."""

import ctypes
import os
from importlib.metadata import version
from typing import Any

import numpy as np
from onert.native import libnnfw_api_pybind as nnfw

from goldrun.base.errors import GoldrunError
from goldrun.runtimes.protocol import Load
from goldrun.tensors.values import Tensor, Value, to_python

VERSION = version("onert")


class Onert:
    def __init__(self, load: Load) -> None:
        if load.signature:
            raise GoldrunError("onert cannot select a signature")
        self._load = load
        self._backends = load.settings.get("backends", "cpu")
        self._session: Any = nnfw.infer.nnfw_session(load.path, self._backends)
        self._shapes: list[tuple[int, ...]] | None = None
        # onert detects an unsupported operator only in `prepare`, so loading includes that step.
        declared_shapes = [port.shape or () for port in load.inputs]
        if declared_shapes and all(
            isinstance(dim, int) for shape in declared_shapes for dim in shape
        ):
            self._prepare_session([tuple(map(int, shape)) for shape in declared_shapes])

    def describe(self) -> dict[str, str]:
        """Return onert's version and the configured `backends`."""
        return {"version": VERSION, "backends": self._backends}

    def run(self, inputs: list[Value]) -> list[Value]:
        """Run `inputs` by position, preparing a session again if their shapes changed."""
        arrays = list(map(to_python, inputs))
        shapes = [array.shape for array in arrays]
        for port, value in zip(self._load.inputs, inputs, strict=True):
            # onert does not validate the dtype of an input buffer.
            if not isinstance(value, Tensor) or value.dtype != port.dtype:
                raise GoldrunError(f"'{port.name}' must be {port.dtype}, and is {value}")
        if shapes != self._shapes:
            self._prepare_session(shapes)
        for index, array in enumerate(arrays):
            self._session.set_input(index, array)
        self._session.run()
        output_count = self._session.output_size()
        return [Tensor(np.array(self._session.get_output(index))) for index in range(output_count)]

    def _prepare_session(self, shapes: list[tuple[int, ...]]) -> None:
        """Prepare a session for `shapes`. Each can be prepared once, so it may be replaced."""
        if self._shapes is not None:
            self._session = nnfw.infer.nnfw_session(self._load.path, self._backends)
        self._shapes = []
        for index, shape in enumerate(shapes):
            tensor_info = self._session.input_tensorinfo(index)
            if tuple(tensor_info.dims[: tensor_info.rank]) != shape:
                tensor_info.dims = list(shape)
                self._session.set_input_tensorinfo(index, tensor_info)
        self._session.set_prepare_config(nnfw.prepare_config.ENABLE_INTERNAL_OUTPUT_ALLOC)
        self._session.prepare()
        for backend in filter(None, self._backends.split(";")):
            _require_backend_loaded(backend)
        self._shapes = shapes


def _require_backend_loaded(backend: str) -> None:
    """Raise GoldrunError if `backend` is not loaded, since onert silently skips it."""
    library = f"libbackend_{backend}.so"
    try:
        ctypes.CDLL(library, os.RTLD_NOLOAD)
    except OSError:
        raise GoldrunError(
            f"onert could not load the backend '{backend}'. "
            f"Install {library} and what it links to, or take it out of `backends`"
        ) from None
