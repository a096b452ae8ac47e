"""Resolution of a config into models, cases and targets."""

import json
from pathlib import Path

import openpyxl
import pytest

from goldrun.base.errors import GoldrunError
from goldrun.base.hashes import FileCache
from goldrun.config.loading import load_project
from goldrun.config.project import Xfail
from goldrun.storage.case_specs import list_case_specs
from goldrun.storage.manifest import create_empty_manifest


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    create_files("m/a.onnx", "m/b.onnx")


def create_files(*names):
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


def load_config(text):
    Path("c.yaml").write_text(text)
    return load_project(Path("c.yaml"))


def load_model_paths(text):
    return {model.name: model.path for model in load_config(text).models}


@pytest.mark.parametrize(
    "name",
    ["onnx_reference", "openvino-cpu", "OpenVINO_GPU", "cuda", "cuda12", "TensorRT", "tflite",
     "CUDAExecutionProvider", "ort-gpu"],
)  # fmt: skip
def test_target_name_that_suggests_another_runtime_is_rejected(name):
    for settings in ("{}", "{optimization: none}"):
        with pytest.raises(GoldrunError, match=f"targets.{name}: its name suggests .*`runtime"):
            load_config(f"models: [m]\ntargets: {{{name}: {settings}}}")
    load_config(f"models: [m]\ntargets: {{{name}: onnxruntime}}")


def test_neutral_and_consistent_target_names_are_accepted():
    create_files("a.tflite")
    project = load_config("""
        models: [{path: m/a.onnx, variants: {tflite: a.tflite}}]
        targets: {default: , int8: , nightly: , export: , input: , ort-1.22: , onnx-reference: ,
                  tflite: , gpu: {providers: [CUDAExecutionProvider]},
                  OpenVINO_GPU: {device: GPU}}""")
    runtimes = [project.models[0].get_runtime_config(target).runtime for target in project.targets]
    assert runtimes[5:] == ["onnxruntime", "onnx-reference", "litert", "onnxruntime", "openvino"]


def test_explicit_entry_inherits_variants_from_its_glob():
    create_files("q/a.onnx", "q/b.onnx", "own.onnx")
    b, a = load_config("""
        models: [{path: m, variants: {int8: "q/{name}.onnx", half: "q/{stem}.onnx"}},
                 {path: m/a.onnx, name: other, variants: {half: own.onnx}}]
        targets: {int8: , half: }""").models
    assert {key: variant.path for key, variant in a.variants.items()} == {
        "int8": "q/a.onnx",
        "half": "own.onnx",
    }
    assert b.variants["half"].path == "q/b.onnx"


def test_model_glob_honors_exclude():
    create_files("m/a_training.onnx", "m/old/c.onnx", "g/g.onnx")
    project = load_config("models: [{path: m, exclude: ['*_training.onnx', old/]}, g/*.onnx]")
    assert [model.name for model in project.models] == ["a", "b", "g"]
    assert project.excluded == ["a_training", "old__c"]
    for path in ["m/x.onnx", "m/y/x.tflite", "g/x.onnx", f"{Path.cwd()}/m/x.onnx"]:
        assert project.matches_model_glob(path)
    for path in ["m/x_training.onnx", "m/old/x.onnx", "g/y/x.onnx", "g/x.tflite", "mm/x.onnx"]:
        assert not project.matches_model_glob(path)


def test_case_glob_honors_exclude():
    create_files("d/img1.npy", "d/img2.npy")
    (model,) = load_config(
        "models: [{path: m/a.onnx, cases: {s: d/img*.npy}, exclude: ['img[23].npy']}]"
    ).models
    assert list(model.cases) == ["s-img1"] and model.matches_case_glob("s-img9")
    assert not any(map(model.matches_case_glob, ["s-img2", "s-img3", "s-x", "img9", "seed-0"]))


def test_missing_variant_or_unreadable_case_affects_only_its_model():
    create_files("q/a.onnx", "d/a.npy", "h/damaged.h5")
    Path("h/gone.npy").symlink_to("nowhere")
    a, b = load_config("""models:
        - {path: m, seeds: 0, variants: {default: "q/{stem}.onnx"},
           cases: {own: "d/{stem}.npy", all: h/*}}""").models
    assert b.variants["default"].path == "q/b.onnx"
    for model, invalid_cases in ((a, []), (b, ["own"])):
        cases = list_case_specs(model, create_empty_manifest(), FileCache())
        assert [case.name for case in cases if case.error] == [
            *invalid_cases,
            "all-damaged",
            "all-gone",
        ]


def test_recorded_name_is_stable_when_a_file_with_the_same_stem_is_added_or_removed():
    def write_manifest(name, path):
        manifest = f"goldens/{name}/manifest.json"
        create_files(manifest)
        Path(manifest).write_text(json.dumps({"recordings": {"r": {"model_path": path}}}))

    create_files("m/a.tflite", "m/b.tflite")
    write_manifest("a", "m/a.tflite")
    write_manifest("b.onnx", "m/b.onnx")
    onnx_paths = {"a.onnx": "m/a.onnx", "b.onnx": "m/b.onnx"}
    assert load_model_paths("models: [m]") == onnx_paths | {
        "a": "m/a.tflite",
        "b.tflite": "m/b.tflite",
    }
    for name in "ab":
        Path(f"m/{name}.tflite").unlink()
    assert load_model_paths("models: [m]") == onnx_paths


def test_xfail_forms_are_resolved_per_target():
    (model,) = load_config("""
        models:
          - path: m/a.onnx
            xfail: {"*": off a little, b: {reason: r, covers: [NaN], cases: seed-*}, c: false}
        targets: {a: , b: , c: }""").models
    assert [model.get_xfail(name) for name in "abc"] == [
        Xfail("off a little", ("values",)),
        Xfail("r", ("nan",), ("seed-*",)),
        None,
    ]


def test_allow_empty_is_set_per_output():
    (model,) = load_config("models: [{path: m/a.onnx, outputs: {y: {allow_empty: true}}}]").models
    assert model.outputs["y"].allow_empty


ROWS = [
    ["notes", "path", "name", "xfail", "atol"],
    ["#12 is open", "m/a.onnx", "café €", False, 1.125],
    ["", "m/b.onnx", "no", "no", 0.5],
    ["", "m/b.onnx", "zero", 0, 0.5],
    ["", "# m/c.onnx", "", "", ""],
    ["", "m/b.onnx", "known", "#7", 0.5],
]


def write_workbook(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save("s.xlsx")


@pytest.mark.parametrize("file_format", ["xlsx", "utf-8", "utf-8-sig", "cp1252", "utf-16"])
def test_workbook_and_text_encodings_are_parsed_identically(file_format):
    if file_format == "xlsx":
        write_workbook(ROWS)
    else:
        text = "\r\n".join("\t".join(map(str, row)) for row in ROWS)
        Path("s.txt").write_bytes(text.replace("1.125", "1,1250").encode(file_format))
    models = load_config(f"models: [s.{'xlsx' if file_format == 'xlsx' else 'txt'}]").models
    assert [(model.name, model.get_xfail("default"), model.tolerance.atol) for model in models] == [
        ("café €", None, 1.125),
        ("no", None, 0.5),
        ("zero", None, 0.5),
        ("known", Xfail("#7"), 0.5),
    ]


def test_formula_error_in_a_workbook_is_rejected():
    write_workbook([["path"], ["m/a.onnx"], ["#N/A"]])
    with pytest.raises(GoldrunError, match="row 3: path: '#N/A'"):
        load_config("models: [s.xlsx]")


def test_text_file_with_xlsx_suffix_is_rejected():
    Path("s.xlsx").write_text("path")
    with pytest.raises(GoldrunError, match="not an Excel workbook"):
        load_config("models: [s.xlsx]")
