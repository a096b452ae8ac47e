"""Input specs and settings keys are the same in every process and release."""

import os
import subprocess
import sys

from support import models

from goldrun.config.input_settings import DimSetting, InputSetting, InputSettings

PRINT_INPUT_SPEC_SCRIPT = """
import pathlib, sys
from goldrun.graph.formats import read_graph
from goldrun.config.input_settings import InputSettings
from goldrun.analysis.inputs.infer import infer_input_spec
print(infer_input_spec(read_graph(pathlib.Path(sys.argv[1])), InputSettings()))
"""


def test_input_spec_does_not_depend_on_the_hash_seed(tmp_path):
    path = models.save(
        tmp_path / "m.onnx",
        """g (float[4] x) => (float[1] p, float[1] q, float[1] r, float[1] s) {
            a, b, c, d = Split<num_outputs=4>(x)
            p = Acosh(a)  q = Asin(b)  r = Atanh(c)  s = Acos(d)
        }""",
    )
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", PRINT_INPUT_SPEC_SCRIPT, path],
            env=os.environ | {"PYTHONHASHSEED": seed},
        )
        for seed in "1234"
    }
    assert len(outputs) == 1
    assert b"Acosh" in outputs.pop()


def test_input_settings_keys_match_the_stored_keys():
    all_settings = [
        InputSettings(),
        InputSettings(generator="nnfw"),
        InputSettings({"batch": DimSetting((1, 4)), "seq": DimSetting(range=(2, 9))}),
        InputSettings(inputs={"x": InputSetting((1, "n"), (0.0, 1.5), "normal")}),
        InputSettings(inputs={"a": InputSetting(fill=1.0), "b": InputSetting(value=[[1, 2.5]])}),
        InputSettings(inputs={"x": InputSetting(pattern="edges")}),
    ]
    assert [settings.compute_key() for settings in all_settings] == [
        "default",
        "0364a1b74efdc6dfe678d959",
        "425a791bc50540f1abf43c64",
        "3cb6bed01145ad44801a4f46",
        "5aca9462dd2e6a709193a1f8",
        "473ed91b54414c475dcaad1e",
    ]
