"""Run a user's `prepare` function, which converts a file into a case's inputs."""

from collections.abc import Iterator, Mapping
from typing import Any

from goldrun.base.errors import GoldrunError
from goldrun.runtimes.functions import load_function
from goldrun.runtimes.protocol import Load
from goldrun.tensors.calls import add_call_suffix
from goldrun.tensors.torch_conversion import to_numpy
from goldrun.tensors.values import Tensor, Value


class Preparer:
    """Run the function as a model whose input is a path. A list of mappings has one per call."""

    def __init__(self, load: Load) -> None:
        self._name = load.settings["function"]
        self._prepare = load_function(self._name)

    def describe(self) -> dict[str, str]:
        """Return an empty version, since a `prepare` function has none."""
        return {"version": ""}

    def run(self, inputs: list[Value]) -> list[Value]:
        """Call `prepare` on the path in `inputs[0]`, and return each call's tensors."""
        assert isinstance(inputs[0], Tensor)
        result = self._prepare(inputs[0].array.item())
        if result is None:
            raise GoldrunError(f"{self._name} returned nothing. Return the arrays by input name")
        if isinstance(result, Iterator | tuple):
            result = list(result)
        is_per_call = isinstance(result, list) and all(isinstance(item, Mapping) for item in result)
        calls: list[Any] = result if is_per_call and result else [result]
        mappings = [call if isinstance(call, Mapping) else {"": call} for call in calls]
        return [
            Tensor(to_numpy(array), add_call_suffix(name, call_number))
            for call_number, arrays in enumerate(mappings, 1)
            for name, array in arrays.items()
        ]
