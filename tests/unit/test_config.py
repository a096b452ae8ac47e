"""Loading and validation of the config file and of model sheets."""

import json
import re
from pathlib import Path

import pytest
from support.workspace import ROOT

from goldrun.api import GoldrunError, Tolerance
from goldrun.config import schema
from goldrun.config.loading import load_project


@pytest.fixture
def load_config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("m/a.onnx", "m/sub/a.onnx", "m/notes.txt", "odd/模 {x} [1].onnx", "t/t.tflite"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()

    def load_text(text):
        Path("c.yaml").write_text(text)
        return load_project(Path("c.yaml"))

    return load_text


def test_minimal_config_gets_default_target_seeds_and_timeout(load_config):
    project = load_config("models: [m/a.onnx]")
    assert [target.name for target in project.targets] == ["default"]
    assert (project.models[0].seeds, project.models[0].timeout) == (tuple(range(8)), 600)


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("m", ["a", "sub__a"]),
        ("m/*", ["a", "sub__a"]),
        ("m/*.onnx", ["a"]),
        ("m/**/*.onnx", ["a", "sub__a"]),
        ("odd/模 {x} [1].onnx", ["模 {x} [1]"]),
    ],
)
def test_path_pattern_determines_model_names(load_config, pattern, names):
    assert [model.name for model in load_config(f"models: ['{pattern}']").models] == names


def test_explicit_entry_overrides_a_glob_match(load_config):
    project = load_config("models: [m, {path: m/a.onnx, seeds: [5]}]")
    assert {model.name: model.seeds[0] for model in project.models} == {"a": 5, "sub__a": 0}


def test_non_latin_model_name_is_preserved(load_config):
    name = "نیم\u200cفاصله\u3000模型"
    assert load_config(f"models: [{{path: m/a.onnx, name: {name}}}]").models[0].name == name


def test_model_name_is_normalized_to_nfc(load_config):
    assert load_config("models: [{path: m/a.onnx, name: cafe\u0301}]").models[0].name == "caf\xe9"


def test_target_named_after_a_runtime_uses_that_runtime(load_config):
    (target,) = load_config("models: [m/a.onnx]\ntargets: {OpenVINO: }").targets
    assert target.runtime_config.runtime == "openvino"


def test_scientific_notation_is_parsed_as_a_number(load_config):
    project = load_config(
        "models: [{path: m/a.onnx, inputs: {x: {fill: 1e-5}}}]\ntolerance: {atol: 1e-5}"
    )
    assert project.tolerance.atol == project.models[0].input_settings.inputs["x"].fill == 0.00001


def test_most_specific_tolerance_takes_precedence(load_config):
    project = load_config("""
        models: [m/a.onnx, {path: m/sub/a.onnx, name: b, tolerance: Exact,
                            outputs: {y: {tolerance: {atol: 3}}}}]
        tolerance: onnx
        targets: {plain: {}, loose: {tolerance: {rel_l2: 2}}}""")
    (a, b), (plain, loose) = project.models, project.targets
    assert project.build_policy(a, plain).get_tolerance("y") == Tolerance("onnx")
    assert project.build_policy(a, loose).get_tolerance("y") == Tolerance(rel_l2=2)
    assert project.build_policy(b, loose).get_tolerance("z") == Tolerance("exact")
    assert project.build_policy(b, loose).get_tolerance("y") == Tolerance(atol=3)


MINIMAL_CONFIG = "models: [m/a.onnx]\n"
EXCESSIVE_ALIASES = "a: &a [1,1,1,1,1,1,1,1,1]\n" + "".join(
    f"{new}: &{new} [{', '.join([f'*{old}'] * 9)}]\n"
    for old, new in zip("abcdefghi", "bcdefghij", strict=True)
)
ERRORS_BY_CONFIG = {
    MINIMAL_CONFIG + "sedes: 3": "c.yaml: unknown key 'sedes'. Did you mean 'seeds'?",
    MINIMAL_CONFIG
    + "tolerance: {atoll: 1}": "c.yaml: tolerance: unknown key 'atoll'. Did you mean 'atol'?",
    MINIMAL_CONFIG + "tolerance: 0.1": "say what 0.1 limits",
    MINIMAL_CONFIG + "tolerance: {atol: -1}": "0 or more",
    MINIMAL_CONFIG + "seeds: 1\nseeds: 2": "line 3: 'seeds' is given twice",
    MINIMAL_CONFIG + "seeds: 99999999999": "from 0 to 1,000,000",
    MINIMAL_CONFIG
    + "targets: {t: {runtime: onnxrt}}": "targets.t: no runtime 'onnxrt'. Did you mean",
    MINIMAL_CONFIG
    + "targets: {t: {runtime: litert, optimization: none}}": "is a setting of onnxruntime",
    MINIMAL_CONFIG + "targets: {t: {runtime: command, command: x y}}": "never go through a shell",
    MINIMAL_CONFIG
    + "targets: {t: {runtime: command, command: [x, {model}]}}": "put placeholders in quotes",
    MINIMAL_CONFIG
    + "targets: {t: {command: [x, '{inputs}', '{output}']}}": "Did you mean 'input'?",
    MINIMAL_CONFIG + "targets: {../t: {}}": "invalid target name",
    MINIMAL_CONFIG + "targets: {t: {runtime: litert}}": "no target can run m/a.onnx",
    MINIMAL_CONFIG + "results: goldens/r": "`results` is inside `goldens`",
    MINIMAL_CONFIG + "goldens: results/g": "`goldens` is inside `results`",
    "models: [{path: m/a.onnx, inputs: {x: {rnage: [0, 1]}}}]": "models[0].inputs.x: unknown key",
    "models: [{path: m/a.onnx, name: ../../x}]": "invalid model name",
    "models: [{path: m/a.onnx, cases: {../x: m/notes.txt}}]": "invalid case name",
    "models: [{path: m/a.onnx, variants: {int8: m/a.onnx}}]": "there is no target 'int8'",
    "models: [{path: m/a.onnx, variants: {default: gone.onnx}}]": "'gone.onnx' does not exist",
    "models: [m/a.onnx, m/sub/a.onnx]": "models[1]: two models are named 'a'",
    "models: [m/*.tflite]": "models[0]: 'm/*.tflite' matches no file",
    "models: [m/aa.onnx]": "Did you mean 'a.onnx'?",
    "models: [*.onnx]": "in quotes",
    "seeds: 3": "models: this key is required",
    "version https://git-lfs.github.com/spec/v1\noid sha256:0": "git lfs pull",
    MINIMAL_CONFIG + "targets: {default: {}, t: litert}": "targets.t: it applies to no model",
    "models: [{path: m/a.onnx, targets: a}]\ntargets: {a: , b: }": "b: it applies to no model",
    "models: [{path: m, variants: {default: 'x/{stem}.onnx'}}]": "no model has a file at",
    "models: [{path: m, exclude: '*.onnx'}]": "`exclude` leaves no model",
    "models: [{path: m, xfail: {default: {reason: r, covers: all}}}]": "'values', 'nan'",
    "": "should hold keys",
    EXCESSIVE_ALIASES: "exceeds the limits",
    "models: " + "[" * 50 + "]" * 50: "exceeds the limits",
}


@pytest.mark.parametrize(
    ("text", "expected_message"), ERRORS_BY_CONFIG.items(), ids=range(len(ERRORS_BY_CONFIG))
)
def test_invalid_config_error_names_file_key_and_fix(load_config, text, expected_message):
    with pytest.raises(GoldrunError, match=re.escape(expected_message)) as raised:
        load_config(text)
    assert str(raised.value).startswith("c.yaml")


PLAIN_SHEET = "path,name,seeds,atol\nm/a.onnx,one,3,0.001\nm/sub/a.onnx,two,,\n"
SHEET_DIALECTS = [
    "\ufeff" + PLAIN_SHEET.replace("\n", "\r\n"),
    PLAIN_SHEET.replace("\n", "\r"),
    PLAIN_SHEET.replace(",", ";").replace("0.001", "0,001"),
    PLAIN_SHEET.replace(",", "\t").replace("0.001", "1,00E-03"),
    PLAIN_SHEET.replace("path,name,seeds,atol", " Path , NAME,Seeds,ATol"),
    "Our models, 2027\n\n" + PLAIN_SHEET.replace("\n", "\n,,,\n\n"),
    "sep=;\n" + PLAIN_SHEET.replace(",", ";").replace("\n", ";;\n"),
    PLAIN_SHEET.replace("0.001", '"0,001"').replace(",3,", ",3.0,"),
]


@pytest.mark.parametrize("text", SHEET_DIALECTS)
def test_sheet_dialects_are_parsed_identically(load_config, text):
    Path("plain.csv").write_text(PLAIN_SHEET)
    Path("saved.csv").write_bytes(text.encode())
    plain = load_config("models: [plain.csv]").models
    assert [(model.name, len(model.seeds), model.tolerance) for model in plain] == [
        ("one", 3, Tolerance(atol=0.001)),
        ("two", 8, None),
    ]
    assert load_config("models: [saved.csv]").models == plain


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (PLAIN_SHEET.replace("atol", "atoll").encode(), "Did you mean 'atol'"),
        (PLAIN_SHEET.replace("0.001", "0,001").encode(), "in quotes"),
        (PLAIN_SHEET.replace("0.001", '"1,000"').encode(), "thousands or decimals"),
        (PLAIN_SHEET.replace("m/a.onnx", "m/b.onnx").encode(), "s.csv, row 2"),
        (PLAIN_SHEET.replace(",", ";").replace("0.001", "1.200").encode(), "thousands or decimals"),
        (PLAIN_SHEET.replace("path", "file").encode(), "no header row"),
        (
            PLAIN_SHEET.replace("m/a.onnx", "#N/A").encode(),
            "row 2: path: '#N/A' is a formula's error",
        ),
        (b"path,xfail\nm/a.onnx,TRUE", "say why it fails"),
        (b"path,xfail\nm/a.onnx,yes", "say why it fails"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_invalid_sheet_is_rejected(load_config, content, expected_message):
    Path("s.csv").write_bytes(content)
    with pytest.raises(GoldrunError, match=expected_message):
        load_config("models: [s.csv]")


def test_published_schema_is_up_to_date():
    published = json.loads((ROOT / "workflow/schemas/config.schema.json").read_text())
    assert published == schema.ConfigEntry.model_json_schema(), "run `make schema`"


def test_every_key_is_documented():
    text = (ROOT / "config/README.md").read_text()
    definitions = schema.ConfigEntry.model_json_schema()["$defs"]
    entries = [definition for name, definition in definitions.items() if name.endswith("Entry")]
    keys = set(schema.ConfigEntry.model_fields).union(*(entry["properties"] for entry in entries))
    assert not [key for key in keys if f"`{key}`" not in text]
