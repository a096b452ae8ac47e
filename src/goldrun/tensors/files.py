"""Reads a tensor file in any self-describing format."""

from pathlib import Path

from goldrun.tensors.hdf5 import HDF5_SUFFIXES
from goldrun.tensors.hdf5.read import read_record, read_values
from goldrun.tensors.ports import Port
from goldrun.tensors.values import Value

TENSOR_SUFFIXES = (*HDF5_SUFFIXES, ".npz", ".npy", ".pb")


def read_tensor_file(
    path: Path, port: Port | None = None, record: int | None = None, max_bytes: int | None = None
) -> list[Value]:
    """Read `path` in the format that its suffix selects; the default is HDF5.

    `max_bytes` limits NumPy files, which are loaded entirely. HDF5 tensors are read lazily.
    """
    suffix = path.suffix.lower()
    if suffix in (".npz", ".npy"):
        from goldrun.tensors.npz import read_numpy

        return read_numpy(path, max_bytes)
    if suffix == ".pb":
        from goldrun.tensors.onnx_pb import read_pb

        return [read_pb(path, port)]
    return read_values(path) if record is None else read_record(path, record)
