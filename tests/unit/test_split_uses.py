"""Grouping of nodes into distinct operator uses, and repeated splits."""

import numpy as np
import pytest
from support import models, tflite
from support.splitting import SplitWorkspace

from goldrun.config.project import ConfigError


@pytest.fixture
def zoo(tmp_path):
    zoo = SplitWorkspace(tmp_path / "my zoo")
    zoo.write_config(models=["models"])
    return zoo


def list_node_groups(zoo, operator):
    return sorted(zoo.index.operators[name].origins["m"] for name in zoo.list_test_names(operator))


@pytest.mark.parametrize("size", [3, 5000])
def test_constant_indices_are_grouped_by_sign_and_arguments_by_value(zoo, size):
    tensor_type, up = f"float[{size}]", np.arange(size)
    models.save(
        zoo / "models/m.onnx",
        f"""m ({tensor_type} x) => ({tensor_type} e) {{
            a = Gather(x, up)  b = Gather(a, down)  c = Gather(b, back)
            d = ScatterND(c, up2, c)  e = ScatterND(d, down2, c)
        }}""",
        up=up, down=up[::-1], back=-1 - up, up2=up[:, None], down2=up[::-1, None],
    )  # fmt: skip
    zoo.split_models()
    assert list_node_groups(zoo, "Gather") == [["a", "b"], ["c"]]
    assert list_node_groups(zoo, "ScatterND") == [["d"], ["e"]]


def test_symmetric_and_asymmetric_weights_are_different_uses(zoo):
    zero_points = {"a": 0, "b": 128, "c": 9, "d": 77}
    nodes = (
        f"w{name} = DequantizeLinear(w, s, z{name})  {name} = MatMul(x, w{name})"
        for name in zero_points
    )
    models.save(
        zoo / "models/m.onnx",
        f"m (float[2, 4] x) => (float[2, 4] y) {{ {'  '.join(nodes)}  y = Sum(a, b, c, d) }}",
        w=np.arange(16, dtype="u1").reshape(4, 4),
        s=np.float32(0.1),
        **{f"z{name}": np.uint8(zero) for name, zero in zero_points.items()},
    )
    zoo.split_models()
    assert list_node_groups(zoo, "MatMul") == [["a"], ["b"], ["c", "d"]]


def test_branches_are_grouped_by_structure_regardless_of_names(zoo):
    nodes = (
        f"""{name} = If(go) <then_branch = t () => (float[4] t{name}) {{ t{name} = Sub(x, w) }},
                         else_branch = e () => (float[4] e{name}) {{ e{name} = Neg({operand}) }}>"""
        for name, operand in zip("abc", "xxw", strict=True)
    )
    header = "m (float[4] x, float[4] w, bool go) => (float[4] y)"
    models.save(zoo / "models/m.onnx", f"{header} {{ {'  '.join(nodes)}  y = Sum(a, b, c) }}")
    zoo.split_models()
    assert list_node_groups(zoo, "If") == [["a", "b"], ["c"]]


def test_skip_reason_is_identical_in_repeated_splits(zoo):
    models.save(
        zoo / "models/m.onnx",
        """<ir_version: 8, opset_import: ["": 17, "vendor": 1]>
        m (float[4] x) => (float[4] y) { a = Cos(x)  y = vendor.Custom(a) }""",
    )
    (first,) = zoo.split_models().skipped_operators
    assert "vendor:Custom" in first.why and zoo.split_models().skipped_operators == [first]


def test_previously_extracted_operators_use_the_current_targets(zoo):
    models.write_dense(zoo / "models/a.onnx")
    tflite.write_add(zoo / "models/b.tflite")

    def split_with_targets(*names):
        targets = {name: {"runtime": "onnxruntime"} for name in names}
        entries = [
            {"path": "models/a.onnx", "targets": list(names)},
            {"path": "models/b.tflite", "targets": ["board"]},
        ]
        zoo.write_config(
            models=entries, targets=targets | {"board": {"command": ["true", "{output}"]}}
        )
        zoo.split_models()
        return zoo.load_model_config("Tanh").targets

    assert split_with_targets("old") == ("old",)
    assert split_with_targets("renamed", "new") == ("renamed", "new")
    sheet = zoo.output / "config/models/1.csv"
    edited = sheet.read_text() + "\n"
    sheet.write_text(edited)
    with pytest.raises(ConfigError, match="third: it applies to no model"):
        split_with_targets("renamed", "new", "third")
    assert sheet.read_text() == edited
