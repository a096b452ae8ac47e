"""The Python API, which runs a check, and reads, writes and compares tensors."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from goldrun.base.errors import GoldrunError
from goldrun.base.files import replace_atomically
from goldrun.cli.operations.check import CheckResult, run_check
from goldrun.comparison.formatting import format_verdicts
from goldrun.comparison.outputs import compare_outputs
from goldrun.comparison.tolerance import OutputRule, Policy, Tolerance
from goldrun.comparison.verdict import Verdict
from goldrun.config.request import Request
from goldrun.tensors.arrays import Array
from goldrun.tensors.hdf5.read import read_values
from goldrun.tensors.hdf5.write import write_values
from goldrun.tensors.ports import Quantization
from goldrun.tensors.torch_conversion import to_numpy
from goldrun.tensors.values import Absent, Map, Sequence, Tensor, Value, from_python, rename_value

__all__ = [
    "Absent", "CheckResult", "Comparison", "GoldrunError", "Map", "Quantization",
    "Sequence", "Tensor", "Tolerance", "Verdict", "assert_matches", "check",
    "compare", "dump", "load",
]  # fmt: skip

FilePath = str | PathLike[str]
Outputs = FilePath | Value | Array | Mapping[str, Any] | Iterable[Any]
ToleranceLike = Tolerance | str | Mapping[str, Any]


@dataclass(frozen=True)
class Comparison:
    """Holds the result of `compare`. It is true if every output matches, and prints as a diff."""

    verdicts: list[Verdict]

    def __bool__(self) -> bool:
        return all(verdict.status != "fail" for verdict in self.verdicts)

    def __str__(self) -> str:
        return format_verdicts(self.verdicts)


def check(
    configfile: FilePath | None = None,
    *,
    directory: FilePath = ".",
    models: str | Iterable[str] = (),
    targets: str | Iterable[str] = (),
    flags: Iterable[str] = (),
) -> CheckResult:
    """Run `goldrun check` in `directory`, passing `flags` to Snakemake.

    Raises GoldrunError if the check could not run.
    """
    request = Request(_to_name_tuple(models), _to_name_tuple(targets))
    config_path = Path(configfile) if configfile else None
    return run_check(Path(directory), config_path, request, _to_name_tuple(flags))


def load(path: FilePath) -> list[Value]:
    """Return the values in the tensor file at `path`. Large tensors are read lazily."""
    return read_values(Path(path))


def dump(path: FilePath, outputs: Outputs) -> None:
    """Write `outputs` atomically to an HDF5 tensor file at `path`."""
    with replace_atomically(Path(path)) as temporary_path:
        write_values(temporary_path, _to_values(outputs))


def compare(
    golden: Outputs,
    candidate: Outputs,
    tolerance: ToleranceLike = "default",
    *,
    outputs: Mapping[str, ToleranceLike] | None = None,
    ignore: Iterable[str] = (),
    unordered: Iterable[str] = (),
) -> Comparison:
    """Compare the outputs in `candidate` with those in `golden`.

    Each side is a file, a tensor or array, a list of them, or a mapping of them by name. `outputs`
    sets tolerances by name or glob, and `ignore` names the outputs to skip. `unordered` names the
    outputs whose rows correspond to each other and may be in any order.
    """
    rules = {
        name: OutputRule(_to_tolerance(override)) for name, override in (outputs or {}).items()
    }
    rules |= {name: OutputRule(ignore=True) for name in _to_name_tuple(ignore)}
    policy = Policy(_to_tolerance(tolerance), rules, unordered=_to_name_tuple(unordered))
    return Comparison(compare_outputs(_to_values(golden), _to_values(candidate), policy))


def assert_matches(
    golden: Outputs,
    candidate: Outputs,
    tolerance: ToleranceLike = "default",
    *,
    outputs: Mapping[str, ToleranceLike] | None = None,
    ignore: Iterable[str] = (),
    unordered: Iterable[str] = (),
) -> None:
    """Raise AssertionError, with the text of `goldrun diff`, unless `compare` finds a match."""
    __tracebackhide__ = True
    comparison = compare(
        golden, candidate, tolerance, outputs=outputs, ignore=ignore, unordered=unordered
    )
    if not comparison:
        raise AssertionError(f"the candidate does not match the golden\n{comparison}")


def _to_name_tuple(names: str | Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _to_tolerance(tolerance: ToleranceLike) -> Tolerance:
    if isinstance(tolerance, Tolerance):
        return tolerance
    return Tolerance(tolerance) if isinstance(tolerance, str) else Tolerance(**tolerance)


def _to_values(outputs: Outputs) -> list[Value]:
    """Convert a file, a mapping, a list or a single value to a list of values."""
    if isinstance(outputs, str | PathLike):
        return load(outputs)
    if isinstance(outputs, Mapping):
        return [rename_value(_to_value(item), name) for name, item in outputs.items()]
    if isinstance(outputs, list | tuple):
        return [_to_value(item) for item in outputs]
    return [_to_value(outputs)]


def _to_value(item: Any) -> Value:
    return item if isinstance(item, Value) else from_python(to_numpy(item))
