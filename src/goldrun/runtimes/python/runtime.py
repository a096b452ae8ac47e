"""Run the callable that a user's function returns: a PyTorch module, or any other runtime."""

import platform
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from goldrun.base.errors import GoldrunError
from goldrun.base.text import format_list
from goldrun.runtimes.functions import load_function
from goldrun.runtimes.protocol import Load
from goldrun.runtimes.python.arguments import (
    MismatchError,
    bind_arguments,
    build_unused_error,
    find_extra_keywords,
    get_parameters,
    ignores_extra_keywords,
)
from goldrun.runtimes.python.hugging_face import unpack_cache
from goldrun.runtimes.python.pytorch import TorchCallable, cast_to_export_dtype
from goldrun.runtimes.python.source_tracker import SourceTracker
from goldrun.runtimes.python.torch_settings import TorchImportHook, describe_tf32
from goldrun.tensors.ports import Port
from goldrun.tensors.torch_conversion import to_numpy
from goldrun.tensors.values import Value, from_python, to_python

IGNORED_PATH_MESSAGE = (
    "the function does not run the file that it is given, so it cannot run a part of the model. "
    "If it is a PyTorch model, make it the `reference`, and goldrun names the module"
)
_trackers: dict[str, SourceTracker] = {}  # by function

sys.meta_path.insert(0, TorchImportHook())


class PythonFunction:
    def __init__(self, load: Load) -> None:
        self._load, function = load, load.settings["function"]
        self._tracker = _trackers.setdefault(function, SourceTracker())
        self._tracker.start_model(load.path)
        with self._tracker.track():
            self._callable = load_function(function)(load.path)
        self.module = None
        if TorchCallable.can_wrap(self._callable):
            self.module = TorchCallable(self._callable, load)
        elif callable(self._callable):
            self._parameters = get_parameters(getattr(self._callable, "forward", self._callable))
        else:
            typename = type(self._callable).__name__
            raise GoldrunError(
                f"{function} returned {typename}; it has to return something to call"
            )

    def describe(self) -> dict[str, str]:
        """Return the function, the Python, torch and transformers versions, and TF32 use."""
        metadata = {
            "version": platform.python_version(),
            "function": self._load.settings["function"],
        }
        for name in ("torch", "transformers"):
            if name in sys.modules:
                metadata[name] = str(sys.modules[name].__version__)
        if "torch" in sys.modules:
            metadata |= describe_tf32(sys.modules["torch"])
        return metadata

    def sources(self) -> list[str]:
        return self._tracker.list_sources(self._load.path)

    def reset(self) -> None:
        """Call the `reset` method of the user's callable, if it has one."""
        if callable(reset := getattr(self._callable, "reset", None)):
            reset()

    def run(self, inputs: list[Value]) -> list[Value]:
        """Call the user's callable on `inputs`, and record the files that it opens."""
        try:
            with self._tracker.track():
                return self._compute_outputs(inputs)
        except MismatchError as error:
            if self._load.piece:
                raise GoldrunError(IGNORED_PATH_MESSAGE) from error
            raise

    def _compute_outputs(self, inputs: list[Value]) -> list[Value]:
        """Call the user's callable, and convert its result to the model's named outputs."""
        arrays = {value.name or str(index): to_python(value) for index, value in enumerate(inputs)}
        result = self.module.call(arrays) if self.module else self._call_with_arrays(arrays)
        ports = self._load.outputs
        outputs = _match_outputs(dict(flatten_result(result, "", ports)), ports)
        dtypes = {port.name: port.dtype for port in ports}
        values = []
        for name, item in outputs.items():
            if self.module:
                item = cast_to_export_dtype(item, dtypes.get(name, ""))
            values.append(from_python(to_numpy(item), name))
        return values

    def _call_with_arrays(self, inputs: dict[str, Any]) -> Any:
        """Call a non-torch callable on `inputs`; raise if it ignores some in `**kwargs`."""
        parameters = self._parameters
        arguments, keywords = bind_arguments(inputs, parameters)
        extra_names = find_extra_keywords(keywords, parameters)
        if parameters and extra_names and ignores_extra_keywords(self._callable, parameters):
            raise build_unused_error(extra_names, parameters)
        return self._callable(*arguments, **keywords)


def flatten_result(result: Any, label: str, ports: list[Port]) -> Iterator[tuple[str, Any]]:
    """Yield each array in `result`, in export order, labelled by its path of keys and indices."""
    containers = {port.name for port in ports if port.containers}
    is_only_output = not label and len(ports) == len(containers) == 1
    if label in containers or (is_only_output and isinstance(result, list)):
        yield label, result
        return
    result = unpack_cache(result)
    if isinstance(result, Mapping):
        items = result.items()
    elif hasattr(result, "_asdict"):
        items = result._asdict().items()
    elif hasattr(result, "__dataclass_fields__"):
        items = vars(result).items()
    elif isinstance(result, list | tuple):
        items = dict(enumerate(result)).items()
    else:
        if result is not None:
            yield label, result
        return
    for key, item in items:
        yield from flatten_result(item, f"{label}.{key}" if label else str(key), ports)


def _match_outputs(outputs: dict[str, Any], ports: list[Port]) -> dict[str, Any]:
    """Key `outputs` by the names of `ports`: by label where one matches, otherwise in order."""
    if not ports:
        return outputs
    names = [port.name for port in ports]
    unmatched_names = [name for name in names if name not in outputs]
    unmatched_items = [item for label, item in outputs.items() if label not in names]
    if unmatched_names and len(unmatched_names) != len(unmatched_items):
        shapes = {label: list(getattr(item, "shape", ())) for label, item in outputs.items()}
        labels = (f"{label or 'a value'} {shape}" for label, shape in shapes.items())
        raise MismatchError(
            f"the model has the outputs {format_list(names, 12)}, and the function's callable gave "
            f"{format_list(labels, 12) or 'none'}. Return as many, or a mapping with the model's "
            "names"
        )
    matched = outputs | dict(zip(unmatched_names, unmatched_items, strict=False))
    return {name: matched[name] for name in names}
