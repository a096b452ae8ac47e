"""Test the tracking of the files that a Python function's results depend on."""

import shutil

import numpy as np
import pytest
from support import models
from support.workspace import Workspace

from goldrun.api import load
from goldrun.base.hashes import FileCache
from goldrun.storage.manifest import Recording
from goldrun.storage.sources import describe_changed_sources

SCALING = "g (float[3] x) => (float[3] y) { scaled = Mul(x, w)\n y = Identity(scaled) }"
COMPUTED_PATH_REFERENCE = """import sys, pathlib, numpy
sys.path.insert(0, "src")
import net
def load(path):
    stem = pathlib.Path(path).stem
    pathlib.Path(f"{stem}.json").write_text(str(numpy.random.rand()))
    weight = numpy.load(f"runs/{stem}.npy")
    return lambda x: net.scale(x, weight)
"""
CHECKPOINT_RUNTIME = """import numpy
def load(path):
    weight = numpy.float32(open(path.replace(".onnx", ".ckpt")).read())
    return lambda x: x * weight
"""
READER_TEMPLATE = """import sys, numpy, onnxruntime
sys.path.insert(0, "src")
def load(_path):
    return lambda x: {}
"""
WEIGHT_READERS = {
    "text": "x * numpy.loadtxt('text' + '.csv', 'float32')",
    "lazy": "x * numpy.load('lazy' + '.npy')",
    "imported": "x * __import__('network').WEIGHT",
    "mapped": "x * numpy.memmap('mapped' + '.raw', 'float32')[0]",
    "compiled": "onnxruntime.InferenceSession('source.onnx').run(None, {'x': x})",
}


def read_affected_statuses(workspace, **filters):
    """Return the statuses of the cases whose output depends on the weight, as it is not zero."""
    rows = workspace.read_rows(**filters)
    return {row["status"] for row in rows if row["case"] not in ("edge-zeros", "edge-zero-row")}


def test_files_with_computed_paths_are_tracked_as_sources(tmp_path):
    workspace = Workspace(tmp_path / "first")
    workspace.write("ref.py", COMPUTED_PATH_REFERENCE)
    workspace.write("src/net.py", "def scale(x, weight): return x * weight")
    (workspace / "runs").mkdir()
    for name in "ab":
        models.save(workspace / f"{name}.onnx", SCALING, w=np.float32(2))
        np.save(workspace / f"runs/{name}.npy", np.float32(2))
    workspace.write_config(
        models=[{"path": "*.onnx", "layers": True}], seeds=1, reference={"function": "ref.py:load"}
    )
    workspace.goldrun("record", "--cores", "1")
    (recording,) = workspace.read_manifest("b")["recordings"].values()
    assert sorted(recording["opened"]) == ["runs/b.npy", "src/net.py"]
    intermediate_tensors = load(workspace / "goldens/b/seed-0/layers.h5")
    assert [tensor.name for tensor in intermediate_tensors] == ["scaled", "y"]

    workspace = Workspace(shutil.move(workspace.path, tmp_path / "moved"))
    np.save(workspace / "runs/a.npy", np.float32(3))
    assert "runs/a.npy changed since" in workspace.goldrun("check", status=1)
    assert read_affected_statuses(workspace, model="a") == {"stale"}
    assert workspace.read_statuses(model="b") == {"identical"}


def test_changed_weights_make_goldens_stale_with_every_read_method(workspace):
    def write_weights(weight):
        workspace.write("text.csv", str(weight))
        np.save(workspace / "lazy.npy", np.float32(weight))
        np.float32(weight).tofile(workspace / "mapped.raw")
        workspace.write("src/network.py", f"WEIGHT = {weight}")
        models.save(workspace / "source.onnx", SCALING, w=np.float32(weight))

    entries = []
    for name, expression in WEIGHT_READERS.items():
        workspace.write(f"{name}_reference.py", READER_TEMPLATE.format(expression))
        reference = {"function": f"{name}_reference.py:load"}
        entries.append({"path": "m.onnx", "name": name, "reference": reference})
    models.save(workspace / "m.onnx", SCALING, w=np.float32(2))
    workspace.write_config(models=entries, seeds=1)
    write_weights(2)
    workspace.goldrun("record")
    write_weights(3)
    workspace.goldrun("check", status=1)
    for name in WEIGHT_READERS:
        assert read_affected_statuses(workspace, model=name) == {"stale"}
    output = workspace.goldrun("record")
    assert "Stale, and left as they are: text, lazy, imported, mapped, compiled" in output


def test_weights_cached_across_models_or_selected_by_env_are_tracked(workspace):
    source = """import functools, os, numpy
load_weight = functools.cache(lambda: numpy.load(os.environ["WEIGHT_FILE"]))
def load(_path):
    return lambda x: x * load_weight()
"""
    workspace.write("ref.py", source)
    for name, weight in (("first", 2), ("second", 3)):
        models.save(workspace / f"{name}.onnx", SCALING, w=np.float32(2))
        np.save(workspace / f"weight{weight}.npy", np.float32(weight))

    def write_config(weight_file):
        reference = {"function": "ref.py:load", "env": {"WEIGHT_FILE": weight_file}}
        workspace.write_config(models=["*.onnx"], seeds=1, reference=reference)

    write_config("weight2.npy")
    workspace.goldrun("record", "--cores=1")
    write_config("weight3.npy")
    workspace.goldrun("check", status=1)
    assert read_affected_statuses(workspace) == {"stale"}
    write_config("weight2.npy")
    np.save(workspace / "weight2.npy", np.float32(4))
    workspace.goldrun("check", status=1)
    assert read_affected_statuses(workspace) == {"stale"}


@pytest.mark.parametrize(("name", "is_changed"), [("gone.pt", True), ("unmounted/a.pt", False)])
def test_missing_external_file_is_a_change_if_its_directory_exists(name, is_changed, tmp_path):
    sources = {"ref.py": "1"}
    recording = Recording("", "", "", "", sources=sources, opened={str(tmp_path / name): "2"})
    assert bool(describe_changed_sources(sources, recording, FileCache())) == is_changed


def test_goldens_that_an_edited_reference_reproduces_are_kept(workspace):
    models.save(workspace / "m.onnx", SCALING, w=np.float32(2))
    source = READER_TEMPLATE.format("2 * x") + "import os\nassert 'OFFLINE' not in os.environ\n"
    workspace.write("ref.py", source)
    workspace.write_config(models=["m.onnx"], seeds=2, reference={"function": "ref.py:load"})
    workspace.goldrun("record")
    goldens = workspace.hash_goldens()
    workspace.write("ref.py", f"{source}# a comment")
    workspace.goldrun("check")
    assert workspace.hash_goldens() == goldens and workspace.read_statuses() == {"identical"}

    workspace.env["OFFLINE"] = "1"
    assert "The reference could not be rerun" in workspace.goldrun("check", status=1)
    assert workspace.read_statuses() == {"stale"}

    tensor_files = workspace.hash_tensor_files()
    del workspace.env["OFFLINE"]
    case_count = len(workspace.read_manifest("m")["cases"])
    assert f"{case_count} reproduced by the changed reference" in workspace.goldrun("record")
    workspace.env["OFFLINE"] = "1"
    workspace.goldrun("check")
    assert workspace.hash_tensor_files() == tensor_files


def test_moved_source_is_unchanged_but_swapped_or_removed_sources_are_changed():
    recording = Recording("", "", "", "", sources={"best.pt": "1", "last.pt": "2"})

    def describe_changes(sources):
        return describe_changed_sources(sources, recording, FileCache())

    assert describe_changes({"runs/best.pt": "1", "last.pt": "2"}) == ""
    assert describe_changes({"best.pt": "2", "last.pt": "1"}) == "best.pt, last.pt"
    assert describe_changes({"best.pt": "1"}) == "last.pt"


def test_target_reruns_when_a_checkpoint_next_to_the_model_changes(workspace):
    models.save(workspace / "m.onnx", SCALING, w=np.float32(2))
    workspace.write("runtime.py", CHECKPOINT_RUNTIME)
    workspace.write("m.ckpt", "2")
    target = {"function": "runtime.py:load", "fingerprint": "runtime.py"}
    workspace.write_config(models=["m.onnx"], seeds=1, targets={"custom": target})
    workspace.goldrun("record")
    workspace.goldrun("check")
    workspace.write("m.ckpt", "3.0")
    workspace.goldrun("check", status=1)
    assert read_affected_statuses(workspace) == {"fail"}


def test_cases_completed_before_the_circuit_breaker_trips_are_reported_as_discarded(workspace):
    models.save(workspace / "m.onnx", SCALING, w=np.float32(2))
    workspace.write(
        "ref.py",
        "import os, time\n"
        "def run(x):\n"
        "    time.sleep(60 * os.path.exists('ran'))\n"
        "    open('ran', 'w').close()\n"
        "    return 2 * x\n"
        "def load(path): return run",
    )
    # The reference is scripted: its first call succeeds and every later call times out.
    workspace.write_config(
        models=["m.onnx"], seeds=4, reference={"function": "ref.py:load"}, timeout=4, edges=False
    )
    output = workspace.goldrun("record", "--cores", "1", status=1)
    assert "it ran, but was discarded" in output and "timed out after 4 s" in output
    assert not workspace.hash_tensor_files()
