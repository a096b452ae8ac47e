"""Validation and description of outputs before they become a golden."""

import zlib

import numpy as np

from goldrun.base.errors import GoldrunError
from goldrun.comparison.outputs import NO_DETAILS, compare_outputs, compare_value
from goldrun.comparison.tolerance import Policy, Tolerance
from goldrun.runtimes.probe import Probe
from goldrun.storage.manifest import Golden
from goldrun.tensors.arrays import view_bytes
from goldrun.tensors.dtypes import DTYPES
from goldrun.tensors.values import Tensor, Value, iterate_tensors


def describe_golden(input_hash: str, expected_hash: str, outputs: list[Value]) -> Golden:
    """Return a manifest entry with each output's checksum and the names of constant outputs."""
    checksums, constant = {}, []
    for index, value in enumerate(outputs):
        name, checksum = value.name or str(index), 0
        for _, tensor in iterate_tensors(value, ""):
            if tensor.dtype == "string":
                checksum = zlib.crc32(repr(tensor.array.tolist()).encode(), checksum)
                continue
            for block in tensor.blocks():
                checksum = zlib.crc32(view_bytes(block), checksum)
        checksums[name] = f"{checksum:08x}"
        if isinstance(value, Tensor) and _is_constant(value):
            constant.append(name)
    return Golden(input_hash, expected_hash, checksums=checksums, constant=constant)


def _is_constant(tensor: Tensor) -> bool:
    """Return whether `tensor` is empty, or has several elements that are all equal."""
    size = tensor.size
    if size < 2 or tensor.block(0, 1)[0] != tensor.block(size - 1, size)[0]:
        return not size
    return all((block == tensor.block(0, 1)[0]).all() for block in tensor.blocks())


def reject_all_nan_outputs(outputs: list[Value], policy: Policy) -> None:
    """Raise GoldrunError if an output is entirely NaN and `policy` does not allow that."""
    for value in outputs:
        if not isinstance(value, Tensor) or DTYPES[value.dtype].kind not in ("float", "complex"):
            continue
        rule = policy.get_rule(value.name)
        if rule.allow_nan or rule.ignore or not value.size or not np.isnan(value.block(0, 1)[0]):
            continue
        if all(np.isnan(block).all() for block in value.blocks()):
            raise GoldrunError(
                f"the output '{value.name}' is entirely NaN, so it would test nothing. Give the "
                "inputs a `range` that the model accepts, or allow it with "
                f"`outputs: {{{value.name!r}: {{allow_nan: true}}}}`"
            )


def describe_mismatch(expected: list[Value], actual: list[Value], policy: Policy) -> str:
    """Return the name and message of the first output that fails under `policy`, or ""."""
    comparisons = compare_outputs(expected, actual, policy, NO_DETAILS)
    return next((f"'{c.output}': {c.message}" for c in comparisons if c.status == "fail"), "")


def find_nondeterministic_node(probe: Probe, inputs: list[Value]) -> str:
    """Return the first node whose result differs between two runs on `inputs`, or ""."""
    names, inputs_by_name = probe.list_intermediate_names(), {value.name: value for value in inputs}
    first, second = probe.run_cases([inputs_by_name, inputs_by_name], names)
    for name in names:
        if (
            compare_value("", first[name], second[name], Tolerance("exact"), NO_DETAILS).status
            == "fail"
        ):
            return str(probe.graph.producers[name])
    return ""


def find_empty_outputs(outputs: list[Value], policy: Policy) -> set[str]:
    """Return the names of the outputs that have no elements although `policy` requires some."""
    empty = (
        v.name for v in outputs if not any(tensor.size for _, tensor in iterate_tensors(v, ""))
    )
    return set(filter(policy.requires_nonempty, empty))
