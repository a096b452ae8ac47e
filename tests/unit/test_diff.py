"""`goldrun diff`, on goldrun's files and on those of ONE's tools."""

import json
import shutil
import subprocess

import h5py
import numpy as np
import pytest

from goldrun.api import GoldrunError, assert_matches, compare, dump, load

VALUES = np.arange(6, dtype="f4").reshape(2, 3)


def write_foreign_file(path, *arrays, names=(), **storage):
    """Write `arrays` in the HDF5 layout of ONE's tools, without using goldrun."""
    with h5py.File(path, "w") as file:
        group = file.create_group("value")
        for index, array in enumerate(arrays):
            group.create_dataset(str(index), data=array, **storage)
        for index, name in enumerate(names):
            file.require_group("name").attrs[str(index)] = name
    return path


@pytest.mark.parametrize("names", [(), ["/a/y"], [np.bytes_(b"/a/y")]])
@pytest.mark.parametrize("dtype", [">f4", "<f4"])
@pytest.mark.parametrize("storage", [{}, {"chunks": (7, 50), "compression": "gzip"}])
def test_foreign_file_is_read_in_any_byte_order_and_storage_layout(tmp_path, names, dtype, storage):
    array = np.arange(30_000, dtype="f4").reshape(100, 300)
    path = write_foreign_file(tmp_path / "one.h5", array.astype(dtype), names=names, **storage)
    (verdict,) = compare(path, {"/a/y": array}).verdicts
    assert (verdict.output, verdict.status) == ("/a/y", "identical")


def test_datasets_are_loaded_in_numeric_order(tmp_path):
    path = write_foreign_file(tmp_path / "many.h5", *np.arange(12, dtype="f4"))
    assert [float(tensor.array) for tensor in load(path)] == list(range(12))


def test_dump_writes_the_layout_of_the_one_tools(tmp_path):
    dump(tmp_path / "goldrun.h5", {"/a/y": VALUES, "flag": np.array([True])})
    with h5py.File(tmp_path / "goldrun.h5") as file:
        assert {key: item.dtype.str for key, item in file["value"].items()} == {
            "0": ">f4",
            "1": "|u1",
        }
        assert dict(file["name"].attrs) == {"0": "/a/y", "1": "flag"}
        assert not any(item.attrs for item in (file["value"], *file["value"].values()))


@pytest.mark.skipif(not shutil.which("h5diff"), reason="needs h5diff, from hdf5-tools")
def test_h5diff_compares_a_dumped_file(tmp_path):
    integer_arrays = [np.array([1, 2], dtype) for dtype in ("i4", "i8", "u1")]
    foreign_path = write_foreign_file(
        tmp_path / "foreign.h5", VALUES.astype(">f4"), *integer_arrays
    )
    for offset, status in ((0.0005, 0), (0.002, 1)):
        dump(tmp_path / "goldrun.h5", [VALUES + np.float32(offset), *integer_arrays])
        command = ["h5diff", "-d", "0.001", "-v", tmp_path / "goldrun.h5", foreign_path, "/value"]
        process = subprocess.run(command, capture_output=True, text=True)
        assert process.returncode == status and "not comparable" not in process.stdout


def add_external_link(file):
    file["value/0"] = h5py.ExternalLink("other.h5", "/value/0")


INVALID_FILE_WRITERS = {
    "no group /value": lambda file: file.create_group("data"),
    "without gaps": lambda file: file.create_dataset("value/1", data=VALUES),
    "is a link": add_external_link,
    "another file": lambda f: f.create_dataset("value/0", (4,), "f4", external=[("x.bin", 0, 16)]),
    "limit": lambda file: file.create_dataset("value/0", (2**30, 2**20), "f4", chunks=(9, 9)),
}


@pytest.mark.parametrize("expected_message", INVALID_FILE_WRITERS)
def test_invalid_file_is_rejected(tmp_path, expected_message):
    with h5py.File(tmp_path / "bad.h5", "w") as file:
        INVALID_FILE_WRITERS[expected_message](file)
    with pytest.raises(GoldrunError, match=expected_message):
        load(tmp_path / "bad.h5")


def test_truncated_file_is_rejected(tmp_path):
    dump(tmp_path / "complete.h5", VALUES)
    content = (tmp_path / "complete.h5").read_bytes()
    load(tmp_path / "complete.h5")
    for size in [*range(0, len(content), 97), len(content) - 1]:
        (tmp_path / "truncated.h5").write_bytes(content[:size])
        with pytest.raises(GoldrunError, match="cannot read"):
            load(tmp_path / "truncated.h5")


@pytest.fixture
def diff_workspace(workspace):
    """Return a workspace with g.h5, near.h5 (offset by 0.0005) and far.h5 (offset by 0.002)."""
    dump(workspace / "g.h5", {"y": VALUES})
    dump(workspace / "near.h5", {"other": VALUES + np.float32(0.0005)})
    dump(workspace / "far.h5", {"y": VALUES + np.float32(0.002)})
    return workspace


@pytest.mark.parametrize(
    ("arguments", "expected_status"),
    [
        ("-d 0.001 g.h5 near.h5", 0),
        ("-d 0.001 -v g.h5 far.h5 /value", 1),
        ("g.h5 far.h5 --atol 0.01", 0),
    ],
)
def test_exit_status_follows_the_tolerance(diff_workspace, arguments, expected_status):
    diff_workspace.goldrun("diff", *arguments.split(), status=expected_status)


def test_json_names_the_output_and_the_likely_cause(diff_workspace):
    report = json.loads(diff_workspace.goldrun("diff", "g.h5", "far.h5", "--json", status=1))
    (output,) = report["outputs"]
    assert output["output"] == "y" and "offset" in output["cause"]


def test_text_file_exits_with_status_2(diff_workspace):
    path = diff_workspace.write("t.h5", "text")
    assert "not an HDF5 file" in diff_workspace.goldrun("diff", "g.h5", path, status=2)


def test_files_without_tensors_exit_with_status_2(workspace):
    path = write_foreign_file(workspace / "none.h5")
    assert "nothing to compare" in workspace.goldrun("diff", path, path, status=2)


def test_directories_match_only_if_no_file_is_missing(workspace):
    for name in ("g/x.h5", "g/sub/y.h5", "c/x.h5"):
        dump(workspace / name, VALUES)
    assert "missing from c" in workspace.goldrun("diff", "g", "c", status=1)
    dump(workspace / "c/sub/y.h5", VALUES)
    assert "2 of 2 files match" in workspace.goldrun("diff", "g", "c")


def test_empty_directories_exit_with_status_2(workspace):
    (workspace / "empty").mkdir()
    workspace.goldrun("diff", "empty", "empty", status=2)


def test_api_matches_unordered_outputs_with_the_same_row_permutation():
    golden = {"boxes": np.arange(12.0).reshape(3, 4), "labels": np.array([5, 6, 7])}
    shuffled = {name: rows[[2, 0, 1]] for name, rows in golden.items()}
    assert not compare(golden, shuffled)
    assert_matches(golden, shuffled, unordered=["boxes", "labels"])
    assert not compare(golden, shuffled | {"labels": golden["labels"]}, unordered="*")
