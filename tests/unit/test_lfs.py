"""A Git LFS pointer is reported as such for every kind of input file."""

import onnx
import pytest
from support import models, tflite
from support.running import generate_seed_inputs, run_once

from goldrun.analysis.inputs.case_files import read_case
from goldrun.api import GoldrunError, load
from goldrun.graph.formats import read_graph
from goldrun.runtimes.catalog import RuntimeConfig
from goldrun.runtimes.runnable import Variant
from goldrun.tensors.hdf5.read import count_records
from goldrun.tensors.ports import Port

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12345\n"
EXPECTED_MESSAGE = "is a Git LFS pointer. Run `git lfs pull`"


@pytest.mark.parametrize("suffix", [".h5", ".npz", ".npy", ".pb", ".bin"])
def test_pointer_as_tensor_file_is_reported(suffix, tmp_path):
    (path := tmp_path / f"case{suffix}").write_text(POINTER)
    with pytest.raises(GoldrunError, match=EXPECTED_MESSAGE):
        read_case({"": str(path)}, [Port("x", "uint8", ("n",))])
    with pytest.raises(GoldrunError, match=EXPECTED_MESSAGE):
        load(path)
    with pytest.raises(GoldrunError, match=EXPECTED_MESSAGE):
        count_records(path)


@pytest.mark.parametrize("name", ["m.onnx", "weights.bin", "variant.onnx", "variant.ort"])
def test_pointer_as_model_weights_or_variant_is_reported(name, tmp_path):
    path = models.write_dense(tmp_path / "m.onnx")
    inputs = generate_seed_inputs(path)
    save_options = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
    onnx.save(onnx.load(path), path, **save_options)
    (tmp_path / name).write_text(POINTER)
    variant = Variant(str(tmp_path / name)) if name.startswith("variant") else None
    with pytest.raises(GoldrunError, match=f"{name} {EXPECTED_MESSAGE}"):
        run_once(RuntimeConfig("onnxruntime"), path, inputs, variant=variant)


def test_pointer_in_an_nnpackage_is_reported(tmp_path):
    (tflite.write_nnpackage(tmp_path) / "add.tflite").write_text(POINTER)
    with pytest.raises(GoldrunError, match=EXPECTED_MESSAGE):
        read_graph(tmp_path)
