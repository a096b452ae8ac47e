"""Each runtime uses the configured backend, and returns the model's outputs."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import models, tflite
from support.running import create_worker_or_skip, generate_seed_inputs, run_once, session
from support.workspace import ROOT

from goldrun.analysis.inputs.infer import infer_input_spec
from goldrun.api import Tensor, assert_matches
from goldrun.base.errors import GoldrunError
from goldrun.base.hashes import FileCache
from goldrun.config.input_settings import InputSettings
from goldrun.graph.formats import identify_model, read_graph
from goldrun.runtimes.catalog import RuntimeConfig
from goldrun.runtimes.onnxruntime import providers as ort_providers
from goldrun.runtimes.onnxruntime import runtime as ort
from goldrun.runtimes.probe import Probe
from goldrun.runtimes.protocol import Load
from goldrun.runtimes.runnable import Runnable
from goldrun.runtimes.worker import RunError

ORT, LITERT = RuntimeConfig("onnxruntime"), RuntimeConfig("litert")
UNUSED_PROVIDER = {"providers": ["AzureExecutionProvider", "CPUExecutionProvider"]}
requires_azure = pytest.mark.skipif(
    UNUSED_PROVIDER["providers"][0] not in ort.ort.get_available_providers(),
    reason="needs the Azure provider",
)


@requires_azure
def test_unused_provider_is_an_error_for_a_model_but_not_for_a_subgraph(tmp_path):
    path = models.write_dense(tmp_path / "m.onnx")
    with create_worker_or_skip(RuntimeConfig("onnxruntime", UNUSED_PROVIDER)) as worker:
        with pytest.raises(RunError, match=r"AzureExecutionProvider took no node.*on CPUExec"):
            session(worker, path).run(generate_seed_inputs(path))
        probe = Probe(worker, Runnable(identify_model(path, FileCache()), str(path), 60), tmp_path)
        intermediates = probe.run({"x": generate_seed_inputs(path)[0]}, ["first"])
        assert intermediates["first"].shape == (2, 8)


@requires_azure
def test_unused_provider_is_detected_by_profiling_without_the_assignment_api(tmp_path, monkeypatch):
    (owner,) = (
        base_class
        for base_class in ort.ort.InferenceSession.__mro__
        if "get_provider_graph_assignment_info" in vars(base_class)
    )
    monkeypatch.delattr(owner, "get_provider_graph_assignment_info")
    path = models.write_dense(tmp_path / "m.onnx")
    runtime = ort.OnnxRuntime(Load(str(path), UNUSED_PROVIDER))
    for _ in range(2):
        with pytest.raises(GoldrunError, match=r"took no node.*on CPUExecutionProvider"):
            runtime.run(generate_seed_inputs(path))


@pytest.mark.parametrize("model_path", ["m.onnx", "m.ort"])
def test_provider_with_assigned_nodes_is_accepted(model_path, tmp_path):
    options = ort.ort.SessionOptions()
    assignment_check = ort_providers.AssignmentCheck(ort_providers.CPU, options, model_path)
    ort_session = ort.ort.InferenceSession(models.write_dense(tmp_path / "m.onnx"), options)
    assignment_check.check_after_load(ort_session)
    assert ort_session.run(None, {"x": models.sample_normal(1, 8)})
    assignment_check.check_after_run(ort_session)


def test_boolean_options_are_formatted_for_each_provider():
    options = {"on": True, "off": False, "size": 3}
    qnn_options = ort_providers.format_provider_options("QNNExecutionProvider", options)
    assert qnn_options == {"on": "1", "off": "0", "size": "3"}
    tensorrt_options = ort_providers.format_provider_options("TensorrtExecutionProvider", options)
    assert tensorrt_options["off"] == "False"


def test_missing_onert_backend_is_an_error_for_every_case(tmp_path):
    path = tflite.write_add(tmp_path / "m.tflite")
    with create_worker_or_skip(RuntimeConfig("onert", {"backends": "acl_cl;cpu"})) as worker:
        model = session(worker, path)
        for _ in range(2):
            with pytest.raises(RunError, match="could not load the backend 'acl_cl'"):
                model.run(generate_seed_inputs(path))


def test_onert_accepts_several_available_backends(tmp_path):
    path = tflite.write_add(tmp_path / "m.tflite")
    assert run_once(RuntimeConfig("onert", {"backends": "cpu;ruy"}), path)


def test_onert_applies_the_thread_count(tmp_path):
    graph = tflite.Model().graph()
    operands = [graph.input("x", [256, 512]), models.sample_normal(512, 512), np.zeros(512, "f4")]
    y = graph.op(
        "FULLY_CONNECTED", operands, graph.tensor("y", [256, 512]), FullyConnectedOptions={}
    )
    path = graph.output(y).save(tmp_path / "m.tflite")

    def count_worker_threads(threads):
        env = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
        with create_worker_or_skip(
            RuntimeConfig("onert", {"backends": "ruy"}, threads, env=env)
        ) as worker:
            session(worker, path).run(generate_seed_inputs(path))
            _guardian, process = worker._processes
            return len(list(Path(f"/proc/{process.pid}/task").iterdir()))

    assert count_worker_threads(3) > count_worker_threads(1)


def test_signature_tensors_are_in_graph_order(tmp_path):
    graph = tflite.Model().graph()
    z, a = graph.input("z0", [1]), graph.input("a0", [1])
    difference, total = (graph.op(op, [z, a], op) for op in ("SUB", "ADD"))
    graph.output(difference, total)
    graph.signature("both", {"a": a, "z": z}, {"add": total, "sub": difference})
    path = graph.model.save(tmp_path / "m.tflite")
    unnamed = [Tensor(np.array([value], "f4")) for value in (5, 3)]
    outputs = run_once(LITERT, path, unnamed, signature="both")
    assert [(value.name, value.array.item()) for value in outputs] == [("sub", 2), ("add", 8)]
    assert_matches(outputs[::-1], outputs, "exact")  # a golden in alphabetical order


@pytest.mark.parametrize("names", [["a", "b"], ["y", "y"]])
def test_duplicate_output_is_returned_twice(names, tmp_path):
    graph = tflite.Model().graph()
    x = graph.input("x", [1, 4])
    y = graph.op("TANH", [x], "y")
    graph.output(y, y)
    if names[0] != "y":
        graph.signature("serving_default", {"x": x}, {"b": y, "a": y})
    path = graph.model.save(tmp_path / "m.tflite")
    outputs = run_once(LITERT, path)
    assert [output.name for output in outputs] == names
    assert [port.name for port in read_graph(path).outputs] == names
    assert_matches(outputs, run_once(RuntimeConfig("onert"), path))


@pytest.mark.parametrize("signature", ["", "find"])
def test_empty_tflite_output_keeps_its_shape_and_dtype(signature, tmp_path):
    graph = tflite.Model().graph()
    x = graph.input("x", [8])
    large = graph.op("GREATER", [x, np.array([100], "f4")], graph.tensor("large", [8], "bool"))
    indices = graph.op("WHERE", [large], graph.tensor("indices", [-1, 1], "int64"))
    graph.output(indices)
    path = graph.signature("find", {"x": x}, {"indices": indices}).save(tmp_path / "m.tflite")
    with create_worker_or_skip(LITERT) as worker:
        model = session(worker, path, signature=signature)
        results = [model.run([Tensor(np.full(8, n, "f4"), "x")])[0] for n in (0, 200, 0)]
    assert [result.shape for result in results] == [(0, 1), (8, 1), (0, 1)]
    assert results[0].dtype == "int64"


def test_litert_imports_without_its_distribution_metadata(tmp_path):
    package = Path(pytest.importorskip("ai_edge_litert").__file__).parent
    for source in (package, *Path(np.__file__).parents[1].glob("numpy*"), ROOT / "src/goldrun"):
        (tmp_path / source.name).symlink_to(source)
    code = "import goldrun.runtimes.litert.runtime"
    process = subprocess.run([sys.executable, "-S", "-E", "-c", code], cwd=tmp_path, check=False)
    assert process.returncode == 0


@pytest.mark.parametrize("device", ["CPU", "AUTO"])
def test_openvino_at_f32_does_not_quantize_activations(device, tmp_path):
    path = models.save(
        tmp_path / "m.onnx",
        """<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
        g (float[4, 256] x) => (float[4, 64] y) {
            y = com.microsoft.MatMulNBits<K=256, N=64, bits=4, block_size=32>(x, w, scales) }""",
        w=np.random.default_rng(0).integers(0, 256, (64, 8, 16), np.uint8),
        scales=abs(models.sample_normal(64 * 8)) / 20,
    )
    actual = run_once(RuntimeConfig("openvino", {"device": device}), path)
    assert_matches(run_once(ORT, path), actual)


def test_if_branch_may_shadow_the_output_names_of_its_node(tmp_path):
    path = models.save(
        tmp_path / "m.onnx",
        """g (float[2] x, bool condition) => (float[2] y, float[2] shadowed) {
            y, shadowed = If(condition) <
                then_branch = a () => (float[2] y, float[2] shadowed) {
                    shadowed = Abs(n) y = Neg(shadowed) },
                else_branch = b () => (float[2] y, float[2] shadowed) {
                    shadowed = Constant<value_floats=[1.0, 2.0]>() y = Add(n, shadowed) }>
            n = Neg(x)
        }""",
    )
    graph = read_graph(path)
    assert [node.op for node in graph.nodes] == ["Neg", "If"]
    assert graph.nodes[1].list_consumed_tensors() == ["condition", "n", "n"]
    assert graph.get_constant("shadowed") is None


@pytest.mark.parametrize(
    "body",
    [
        "o = Multinomial<sample_size=16>(p)",
        "o = local.Inner(p)",
        """yes = Constant<value = bool {1}>()
           o = If(yes) <then_branch = a () => (int32[2, 16] r) { r = local.Inner(p) },
                        else_branch = b () => (int32[2, 16] s) { s = local.Inner(p) }>""",
    ],
)
def test_random_operator_in_a_function_is_deterministic(body, tmp_path):
    imports = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    text = f"""<ir_version: 10, opset_import: ["": 21, "local": 1]>
        g (float[2, 8] x) => (int32[2, 16] y) {{ y = local.Outer(x) }}
        {imports} Outer (p) => (o) {{ {body} }}
        {imports} Inner (p) => (o) {{ o = Multinomial<sample_size=16>(p) }}"""
    path = tmp_path / "m.onnx"
    onnx.save(onnx.parser.parse_model(text), path)
    inputs = generate_seed_inputs(path)
    with create_worker_or_skip(ORT) as worker:
        model = session(worker, path)
        assert_matches(model.run(inputs), model.run(inputs), "exact")


def test_shared_tensor_names_in_branches_do_not_invert_a_mask(tmp_path):
    path = models.save(
        tmp_path / "m.onnx",
        """g (bool[2, 8] mask, bool[2, 8] future, float[2, 8] x, bool condition)
            => (float[2, 8] y) {
            y = If(condition) <
                then_branch = a () => (float[2, 8] r) { c = Identity(future) r = Where(c, low, x) },
                else_branch = b () => (float[2, 8] r) { c = Identity(mask) r = Where(c, x, low) }>
        }""",
        low=np.float32(-1e9),
    )
    mask, future, *_ = infer_input_spec(read_graph(path), InputSettings()).inputs
    assert (mask.high, future.high) == (1, 0)
