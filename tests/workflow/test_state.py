"""Test stateful models over multiple calls, and models with multiple signatures."""

import shutil
import sys

import numpy as np
import pytest
from support import models, tflite
from support.workspace import Workspace, find_shared_input

from goldrun.api import load

DECODER = """decoder (int64[batch, sequence] input_ids, int64[batch, total] attention_mask,
        int64[batch, sequence] position_ids, float[batch, past_length, 4] past_key)
    => (float[batch, sequence, 12] logits, float[batch, total, 4] present_key) {{
    word = Gather(words, input_ids)
    position = Gather(offset, position_ids)
    key = Add(word, position)
    present_key = Concat<axis = 1>(past_key, key)
    {cache_read}
    mask = Cast<to = 1>(attention_mask)
    mask_3d = Unsqueeze(mask, two)
    masked = Mul(cache, mask_3d)
    context = ReduceSum(masked, one)
    mixed = Add(key, context)
    logits = MatMul(mixed, head)
}}"""
# Halves the cached keys once the sequence is longer than 7.
FAULTY_CACHE_READ = """length = Shape<start = 1, end = 2>(present_key)
    long = Greater(length, seven)
    halved = Mul(present_key, half)
    cache = Where(long, halved, present_key)"""
DECODER_ENTRY = {
    "path": "lm.onnx",
    "calls": 6,
    "cases": {"prompt": "prompt.npz"},
    "variants": {"bad": "bad.onnx"},
    "outputs": {"logits": {"tolerance": "default"}},
}
STREAM = """stream (float[batch, 6] chunk, float[batch, 6] state)
    => (float[batch, 6] y, float[batch, 6] stateN) {
    y = Add(chunk, state)
    decayed = Mul(state, decay)
    stateN = Add(decayed, chunk)
}"""


def write_decoder(path, cache_read="cache = Identity(present_key)"):
    tables = {"words": (12, 4), "offset": (128, 4), "head": (4, 12)}
    weights = {name: models.sample_normal(*shape, seed=len(name)) for name, shape in tables.items()}
    constants = {"one": [1], "two": [2], "seven": [7], "half": np.float32(0.5)}
    return models.save(path, DECODER.format(cache_read=cache_read), **weights, **constants)


def load_arrays_by_name(path):
    return {value.name: value.array for value in load(path)}


@pytest.fixture(scope="module")
def recorded_decoder(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("decoder"))
    write_decoder(workspace / "lm.onnx")
    write_decoder(workspace / "bad.onnx", FAULTY_CACHE_READ)
    np.savez(workspace / "prompt.npz", input_ids=[[3, 1, 4, 1, 5]])
    targets = {"good": {"runtime": "onnxruntime"}, "bad": {}}
    workspace.write_config(models=[DECODER_ENTRY], seeds=0, targets=targets)
    workspace.goldrun("record")
    return workspace


@pytest.fixture
def decoder_copy(recorded_decoder, workspace):
    shutil.copytree(recorded_decoder.path, workspace.path, dirs_exist_ok=True)
    return workspace


def test_decoder_is_recorded_with_its_generated_tokens_as_inputs(recorded_decoder):
    inputs = load_arrays_by_name(recorded_decoder / "goldens/lm/prompt/input.h5")
    golden = load_arrays_by_name(recorded_decoder / "goldens/lm/prompt/expected.h5")
    assert inputs["past_key"].shape == (1, 0, 4)
    assert inputs["position_ids"].tolist() == [[0, 1, 2, 3, 4]]
    assert inputs["position_ids (call 4)"].tolist() == [[7]]
    assert inputs["attention_mask (call 4)"].tolist() == [[1] * 8]
    assert inputs["input_ids (call 2)"].item() == golden["logits"][0, -1].argmax()
    assert not any(name.startswith("past_key (") for name in inputs)
    lengths = [array.shape[1] for name, array in golden.items() if name.startswith("present_key")]
    assert lengths == [5, 1, 1, 1, 1, 10]


def test_cache_defect_fails_from_the_first_affected_call(decoder_copy):
    workspace = decoder_copy
    assert "It diverges at call 4 of 6." in workspace.goldrun("check", status=1)
    assert workspace.read_statuses(target="good") == {"identical"}
    failed_outputs = [row["output"] for row in workspace.read_rows(status="fail")]
    assert failed_outputs == [f"logits (call {call})" for call in (4, 5, 6)]
    assert workspace.read_explanation("bad", "lm")["tensor"] == "cache"
    assert "Error by call" in (workspace / "results/report/index.html").read_text()


def test_decoder_goldens_are_regenerated_identically(decoder_copy):
    assert "2 of 2 regenerated" in decoder_copy.goldrun("verify", "--regenerate")


def test_decoder_goldens_can_be_exported(decoder_copy):
    decoder_copy.goldrun("export", "npz", "--to=out")
    assert list((decoder_copy / "out/lm").rglob("*.npz"))


def test_changed_call_count_makes_goldens_stale(decoder_copy):
    decoder_copy.write_config(models=[DECODER_ENTRY | {"calls": 7}], seeds=0, targets={"bad": {}})
    decoder_copy.goldrun("check", status=1)
    assert decoder_copy.read_statuses() == {"stale"}


def test_streaming_model_gets_multi_call_cases_by_default(workspace):
    for name, decay in (("m", 0.5), ("bad", 0.51)):
        models.save(workspace / f"{name}.onnx", STREAM, decay=np.float32(decay))
    entry = {"path": "m.onnx", "variants": {"default": "bad.onnx"}}
    workspace.write_config(models=[entry | {"inputs": {"state": {"fill": 0}}}], seeds=1)
    workspace.goldrun("record")
    inputs = load_arrays_by_name(workspace / "goldens/m/calls-0/input.h5")
    golden = load_arrays_by_name(workspace / "goldens/m/calls-0/expected.h5")
    chunks = [array for name, array in inputs.items() if name.startswith("chunk")]
    assert len({chunk.tobytes() for chunk in chunks}) == 4
    assert np.allclose(golden["y (call 3)"], chunks[2] + chunks[1] + chunks[0] / 2, atol=1e-6)
    assert "It diverges at call 2 of 4." in workspace.goldrun("check", status=1)
    assert workspace.read_statuses(case="seed-0") == {"identical"}

    hashes = workspace.hash_goldens()
    shutil.rmtree(workspace / "goldens/m/calls-1")
    assert "1 restored" in workspace.goldrun("record")
    assert workspace.hash_goldens() == hashes
    workspace.write_config(models=[entry | {"inputs": {"state": {"fill": 0}}, "calls": 1}], seeds=1)
    workspace.goldrun("check")


def test_feedback_from_an_unknown_output_is_rejected(workspace):
    models.save(workspace / "m.onnx", STREAM, decay=np.float32(1))
    workspace.write_config(models=[{"path": "m.onnx", "feedback": {"state": "staten"}}], seeds=1)
    assert "no output 'staten'. Did you mean 'stateN'" in workspace.goldrun("record", status=2)


@pytest.fixture(scope="module")
def running_sum(tmp_path_factory):
    """Return a checked workspace whose model has a variable, and the output of its check."""
    workspace = Workspace(tmp_path_factory.mktemp("running sum"))
    tflite.write_running_sum(workspace / "m.tflite")
    tflite.write_running_sum(workspace / "bad.tflite", writes=False)
    command = [
        sys.executable,
        "-m",
        "goldrun",
        "run",
        "{model}",
        "--load={input}",
        "--dump={output}",
    ]
    targets = {"good": {"runtime": "litert"}, "bad": {"runtime": "litert"}}
    targets["board"] = {"runtime": "command", "command": command}
    entry = {"path": "m.tflite", "variants": {"bad": "bad.tflite"}}
    # The command target starts an interpreter per case, so edge cases would add several seconds.
    workspace.write_config(models=[entry], seeds=1, targets=targets, keep_dumps="all", edges=False)
    workspace.goldrun("record")
    return workspace, workspace.goldrun("check", status=1)


def test_unwritten_variable_fails_after_the_first_call(running_sum):
    workspace, output = running_sum
    assert "how the target stores its variables" in output
    assert {row["target"] for row in workspace.read_rows(status="fail")} == {"bad"}
    assert workspace.read_statuses(output="y") == {"identical"}
    for target in ("good", "bad"):
        assert len(workspace.read_rows(target=target, case="calls-0")) == 4


def test_stateless_command_is_compared_on_the_first_call_and_cannot_be_approved(running_sum):
    workspace, output = running_sum
    assert "cannot keep variables between calls: m on board" in output
    assert len(workspace.read_rows(target="board", case="calls-0")) == 1
    output = workspace.goldrun("approve", "--target=board", "--all", "--reason=no", status=None)
    assert "only the first of its calls" in output


def write_two_signature_model(path, factor=2.0, second="double"):
    model = tflite.Model()
    for key, kind, operand in (("main", "ADD", 1.0), (second, "MUL", factor)):
        if key:
            graph = model.graph(key)
            x = graph.input("x", [4])
            options = {f"{kind.title()}Options": {}}
            y = graph.op(kind, [x, np.full(4, operand, "f4")], "y", **options)
            graph.output(y)
            graph.signature(key, {"x": x}, {"y": y})
    return model.save(path)


def test_every_signature_is_checked_and_a_missing_one_is_reported(workspace):
    write_two_signature_model(workspace / "m.tflite")
    write_two_signature_model(workspace / "bad.tflite", 2.1)
    entry = {"path": "m.tflite", "variants": {"default": "bad.tflite"}}
    # Simulate a store of an earlier release: no edge cases, and only the first signature.
    workspace.write_config(models=[entry], seeds=1, edges=False)
    workspace.goldrun("record")
    shutil.rmtree(workspace / "goldens/m__double")
    workspace.write_config(models=[entry], seeds=1)
    assert "Not covered by any case: the signature 'double' in m" in workspace.goldrun("check")
    workspace.goldrun("record")
    assert "Not covered by any case" not in workspace.goldrun("check", status=1)
    assert workspace.read_statuses(model="m") == {"identical"}
    assert workspace.read_statuses(model="m__double", case="seed-0") == {"fail"}
    summary_rows = workspace.read_rows("summary.csv")
    assert {row["model"]: row["status"] for row in summary_rows} == {
        "m": "identical",
        "m__double": "fail",
    }
    write_two_signature_model(workspace / "m.tflite", second="")
    assert "the signature of m__double has goldens" in workspace.goldrun("check", status=1)


@pytest.mark.parametrize("name", ["state_not_written", "second_signature"])
def test_shared_project_fails_only_on_its_faulty_target(workspace, name):
    shutil.copytree(find_shared_input("projects", name), workspace.path, dirs_exist_ok=True)
    workspace.goldrun("record", "--configfile=config.yaml")
    workspace.goldrun("check", "--configfile=config.yaml", status=1)
    assert "fail" in workspace.read_statuses(target="faulty")
    assert workspace.read_statuses(target="healthy") == {"identical"}
