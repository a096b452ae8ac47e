"""PyTorch as the reference, in an environment of its own."""

import os
import shutil
from pathlib import Path

import msgspec
import pytest
import yaml
from support.workspace import ROOT, Workspace

TORCH_PYTHON = ROOT / ".envs/torch/bin/python"
REFERENCE = """
import torch
from torch_models import Net

def load(_):
    net = Net()
    net.load_state_dict(torch.load("weights.pt"))
    return net

def load_bfloat16(path):
    return load(path).bfloat16()

def load_wrapped(path):
    return torch.nn.DataParallel(torch.compile(load(path), backend="eager"))

def load_captured(path):
    batch = {"x": {0: torch.export.Dim.AUTO}}
    example = (torch.ones(2, 3, 12, 12),)
    return torch.export.export(load(path).eval(), example, dynamic_shapes=batch).module()

def load_mismatched(path):
    return torch.nn.Conv2d(3, 4, 1)
"""
RETRAIN = """
import torch
weights = torch.load("weights.pt")
weights["blocks.1.mix.weight"][2] *= 1.05
torch.save(weights, "weights.pt")
"""


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    if not TORCH_PYTHON.exists():
        pytest.skip("needs torch, which `make torch` installs")
    workspace = Workspace(tmp_path_factory.mktemp("exported"))
    workspace.env.pop("PYTHONDONTWRITEBYTECODE", None)
    workspace.call(
        TORCH_PYTHON, shutil.copy(ROOT / "tests/support/torch_models.py", workspace.path)
    )
    workspace.write("ref.py", REFERENCE)
    return workspace


@pytest.fixture
def project(exported, workspace):
    shutil.copytree(exported.path, workspace.path, dirs_exist_ok=True)
    return workspace


def build_torch_target(name):
    return {"runtime": "python", "function": f"ref.py:{name}", "python": str(TORCH_PYTHON)}


def test_retrained_weights_make_goldens_stale_and_the_old_export_fail(project):
    pytest.importorskip("openvino")
    targets = {"default": {}, "intel": {"runtime": "openvino"}}
    project.write_config(
        models=["net.onnx"], seeds=2, reference=build_torch_target("load"), targets=targets
    )
    project.goldrun("record")
    project.goldrun("check")
    project.call(TORCH_PYTHON, "-c", RETRAIN)
    assert "weights.pt changed" in project.goldrun("check", status=1)
    assert project.read_statuses() == {"stale"}
    project.goldrun("record", "--replace", "--reason=retrained")
    output = project.goldrun("check", "--target=default", status=1)
    assert project.read_explanation("default", "net")["node"] == "blocks.1.mix"
    assert "goldrun approve" not in output


@pytest.fixture(scope="module")
def module_targets(exported, tmp_path_factory):
    """Return a workspace in which torch modules were checked as targets."""
    workspace = Workspace(tmp_path_factory.mktemp("module targets"))
    shutil.copytree(exported.path, workspace.path, dirs_exist_ok=True)
    names = ("bfloat16", "mismatched", "wrapped", "captured")
    targets = {name: build_torch_target(f"load_{name}") for name in names}
    targets["bfloat16"]["tolerance"] = {"rel_l2": 0.05}
    workspace.write_config(models=["net.onnx"], seeds=2, targets=targets)
    workspace.goldrun("record")
    workspace.goldrun("check", status=1)
    return workspace


def test_bfloat16_module_has_a_small_nonzero_error(module_targets):
    errors = [float(row["rel_l2"]) for row in module_targets.read_rows(target="bfloat16")]
    assert min(errors) > 1e-4 and max(errors) < 0.05


def test_module_with_mismatched_outputs_reports_both_sides(module_targets):
    message = module_targets.read_rows(target="mismatched", case="seed-0")[0]["message"]
    assert "the outputs logits, features" in message and "gave a value [2, 4, 12, 12]" in message


@pytest.mark.parametrize("target", ["wrapped", "captured"])
def test_wrapped_or_captured_module_passes_without_an_adapter(module_targets, target):
    assert module_targets.read_statuses(target=target) <= {"pass", "identical"}
    case_count = len(module_targets.read_manifest("net")["cases"])
    assert len(module_targets.read_rows(target=target)) == 2 * case_count


def test_hugging_face_example_passes(project):
    shutil.copytree(ROOT / "examples/huggingface", project.path, dirs_exist_ok=True)
    config = yaml.safe_load((project / "config.yaml").read_text())
    config["reference"]["python"] = str(TORCH_PYTHON)
    config["models"][0]["path"] = "decoder.onnx"
    project.write_config(**config)
    project.goldrun("record")
    project.goldrun("check")
    shapes = {row["output"]: row["shape"] for row in project.read_rows(case="prompt-fox")}
    assert (shapes["logits"], shapes["logits (call 8)"]) == ("[1, 7, 50]", "[1, 1, 50]")


def test_assert_matches_accepts_torch_tensors(exported):
    site_packages = Path(msgspec.__file__).parents[1]
    script = f"""
import sys, torch
sys.path += [{str(ROOT / "src")!r}, {str(site_packages)!r}]
from goldrun.api import assert_matches, compare
x = torch.arange(4.0, requires_grad=True)
assert_matches({{"y": x.detach().numpy() * 2}}, {{"y": x * 2}})
(comparison,) = compare(x.bfloat16(), x.bfloat16() + 1).verdicts
print(comparison.dtype, comparison.status, comparison.max_abs)
"""
    assert exported.call(TORCH_PYTHON, "-c", script).endswith(f"bfloat16 fail 1.0{os.linesep}")
