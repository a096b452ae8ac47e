"""A PyTorch module receives its inputs, and computes, as its export does."""

from dataclasses import asdict

import numpy as np
import pytest
from support import models
from support.workspace import ROOT

from goldrun.runtimes.catalog import RuntimeConfig
from goldrun.runtimes.protocol import Load
from goldrun.runtimes.worker import RunError, Worker
from goldrun.tensors.ports import Port
from goldrun.tensors.values import Tensor

TORCH = ROOT / ".envs/torch/bin/python"
X, SHIFT = models.sample_normal(2, 4), models.sample_normal(2, 4, seed=1)


@pytest.fixture(scope="module")
def run_module(tmp_path_factory):
    if not TORCH.exists():
        pytest.skip("needs torch, which `make torch` installs")
    settings = {"function": f"{ROOT}/tests/support/torch_cases.py:load"}
    directory = tmp_path_factory.mktemp("torch")

    def run_module(name, inputs, output_names=("y",), is_source_model=True):
        ports = [Port(output_name, "float32") for output_name in output_names]
        load = Load(str(directory / name), settings, outputs=ports, is_source_model=is_source_model)
        request = {
            "implementation": worker.runtime_config.plugin.implementation,
            "load": asdict(load),
        }
        worker.send_request(request, [], 300)
        tensors = [Tensor(array, input_name) for input_name, array in inputs.items()]
        _, outputs = worker.send_request({}, tensors, 300)
        return [output.array for output in outputs]

    with Worker(RuntimeConfig("python", settings, python=str(TORCH))) as worker:
        yield run_module


def test_past_key_values_are_passed_to_a_decoder(run_module):
    names = ("logits", "present.0.key", "present.0.value")
    tokens = np.array([[1, 5, 7]])
    logits, _, _ = run_module("decoder", {"input_ids": tokens}, names)
    _, key, value = run_module("decoder", {"input_ids": tokens[:, :2]}, names)
    past = {"past_key_values.0.key": key, "past_key_values.0.value": value}
    last_logits, _, _ = run_module("decoder", {"input_ids": tokens[:, 2:]} | past, names)
    np.testing.assert_allclose(last_logits[:, 0], logits[:, 2], atol=1e-5)


def test_a_sliding_window_size_is_not_an_output(run_module):
    outputs = run_module("sliding", {"input_ids": np.array([[1, 5]])}, ("logits", "key", "value"))
    assert [output.shape for output in outputs] == [(1, 2, 9), (1, 2, 2, 4), (1, 2, 2, 4)]


def test_an_input_that_a_decoder_ignores_is_an_error(run_module):
    with pytest.raises(RunError, match=r"never reads the inputs past\.0\.key"):
        run_module("decoder", {"input_ids": np.array([[1]]), "past.0.key": X})


@pytest.mark.parametrize("name", ["scaler", "compiled"])
def test_an_input_in_kwargs_is_an_error_only_if_it_is_not_read(run_module, name):
    np.testing.assert_allclose(run_module(name, {"x": X, "bias": SHIFT})[0], 3 * X + SHIFT)
    with pytest.raises(RunError, match="never reads the inputs mask"):
        run_module(name, {"x": X, "bias": SHIFT, "mask": X})


def test_bfloat16_module_is_upcast_as_the_reference_but_not_as_a_target(run_module):
    np.testing.assert_array_equal(run_module("bfloat16", {"x": X})[0], 3 * X)
    (bfloat16_output,) = run_module("bfloat16", {"x": X}, is_source_model=False)
    assert 1e-4 < abs(bfloat16_output - 3 * X).max() < 0.05


def test_padded_positions_of_an_encoder_are_computed(run_module):
    inputs = {
        "x": models.sample_normal(2, 3, 4),
        "attention_mask": np.array([[1, 1, 1], [1, 1, 0]]),
    }
    assert run_module("encoder", inputs)[0][1, 2].all()


def test_a_float64_input_keeps_its_precision(run_module):
    (actual,) = run_module("timestamp", {"x": X, "seconds": np.array([1e9 + 0.5])})
    np.testing.assert_allclose(actual, 3 * X + 0.5)


@pytest.mark.parametrize(("name", "factor"), [("program", -3), ("exported", -3), ("aot", 3)])
def test_a_captured_program_is_called_as_it_was_exported(run_module, name, factor):
    (actual,) = run_module(name, {"shift": SHIFT, "image": X})
    np.testing.assert_allclose(actual, factor * X + SHIFT, atol=1e-6)


def test_tf32_is_disabled_by_default(run_module):
    assert not run_module("tf32", {"x": X})[0].any()
