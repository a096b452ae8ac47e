"""Index choices that rounding noise can change, and unordered rows."""

import numpy as np
import pytest
from support import tflite
from support.models import sample_normal, save
from support.noise import GoldenCase

from goldrun.api import GoldrunError, Tensor
from goldrun.comparison.outputs import compare_outputs
from goldrun.comparison.tolerance import Policy

# The second and third logits are almost equal, as are the fifth and sixth.
LOGITS = np.float32([[3, 2, 1.9999999, 1, 0.5, 0.49999997, -1, -2]])
BOXES = sample_normal(8, 4)
GOLDEN_BOXES = sample_normal(2, 6, 4)
GOLDEN_LABELS = np.arange(12).reshape(2, 6) % 3


def test_top_k_tie_passes_only_with_consistent_gathered_rows(tmp_path):
    text = """m (float[1, 8] x) => (float[1, 5] scores, int64[1, 5] indices, float[1, 5, 4] boxes) {
        p = Sigmoid(x)
        scores, indices = TopK(p, k)
        boxes = Gather(table, indices)
    }"""
    with GoldenCase(
        save(tmp_path / "m.onnx", text, k=np.int64([5]), table=BOXES), x=LOGITS
    ) as case:

        def build_outputs(*indices, boxes=None):
            scores = (1 / (1 + np.exp(-LOGITS)))[:, indices]
            return {
                "scores": scores,
                "indices": np.int64([indices]),
                "boxes": BOXES[[boxes or indices]],
            }

        verdicts = case.compare(build_outputs(0, 2, 1, 3, 5))
        assert [(verdict.status, verdict.ties) for verdict in verdicts[1:]] == [("pass", 3)] * 2
        assert not case.accepts(build_outputs(1, 0, 2, 3, 4))
        assert not case.accepts(build_outputs(0, 1, 1, 3, 4))
        assert not case.accepts(build_outputs(0, 1, 2, 3, 6))
        assert not case.accepts(build_outputs(0, 2, 1, 3, 4, boxes=(0, 1, 2, 3, 4)))
        assert not case.accepts(build_outputs(0, 1, 2, 3, 4, boxes=(0, 2, 1, 3, 4)))
        perturbed = build_outputs(0, 2, 1, 3, 4)
        perturbed["boxes"][0, 1, 0] += 0.01
        assert not case.accepts(perturbed)


def test_arg_max_may_differ_only_at_a_tie_in_both_formats(tmp_path):
    text = """m (float[3, 3] x) => (int64[3] y) {
        p = Tanh(x)  y = ArgMax<axis = 1, keepdims = 0>(p) }"""
    graph = tflite.Model().graph()
    activated = graph.op("TANH", [graph.input("x", (3, 3))], "p")
    y = graph.tensor("y", (3,), "int64")
    graph.op("ARG_MAX", [activated, np.int32([1])], y, ArgMaxOptions={"outputType": 4})
    graph.output(y).save(tmp_path / "m.tflite")
    x = np.float32([[0.5, 0.49999997, 0], [0.5, 0.499, 0], [0, 0, 1]])
    for path in (save(tmp_path / "m.onnx", text), tmp_path / "m.tflite"):
        with GoldenCase(path, x=x) as case:
            assert case.accepts({"y": np.int64([1, 0, 2])})
            assert not case.accepts({"y": np.int64([2, 0, 2])})
            assert not case.accepts({"y": np.int64([0, 1, 2])})


def test_score_at_the_suppression_threshold_may_change_the_shape(tmp_path):
    text = """m (float[1, 1, 4] x) => (int64[n, 3] selected) {
        p = Sigmoid(x)  selected = NonMaxSuppression(boxes, p, max_count, max_iou, min_score) }"""
    weights = {
        "max_count": np.int64([9]),
        "max_iou": np.float32([0.5]),
        "min_score": np.float32([0.5]),
    }
    boxes = np.float32([[[0, 2 * i, 1, 2 * i + 1] for i in range(4)]])
    path = save(tmp_path / "m.onnx", text, boxes=boxes, **weights)
    with GoldenCase(path, x=np.float32([[[2, 1, 0, -1]]])) as case:

        def build_outputs(*rows):
            return {"selected": np.int64([[0, 0, row] for row in rows])}

        assert case.golden[0].shape == (2, 3)
        (verdict,) = case.compare(build_outputs(0, 1, 2))
        assert (verdict.status, verdict.ties) == ("pass", 1)
        for rows in ((0, 1, 3), (0, 2, 1), (0, 2), (0,), (0, 1, 2, 3)):
            assert not case.accepts(build_outputs(*rows))


def compare_detections(boxes, labels, unordered=("boxes", "labels")):
    """Return whether `boxes` and `labels` match `GOLDEN_BOXES` and `GOLDEN_LABELS`."""
    golden = [Tensor(GOLDEN_BOXES, "boxes"), Tensor(GOLDEN_LABELS, "labels")]
    candidate = [Tensor(boxes, "boxes"), Tensor(labels, "labels")]
    verdicts = compare_outputs(golden, candidate, Policy(unordered=unordered))
    return all(verdict.status != "fail" for verdict in verdicts)


def test_unordered_outputs_must_share_one_row_permutation():
    boxes, labels = GOLDEN_BOXES, GOLDEN_LABELS
    order, repeated = [3, 1, 5, 0, 2, 4], [0, 0, 2, 3, 4, 5]
    assert compare_detections(boxes[:, order] + np.float32(1e-6), labels[:, order])
    assert compare_detections(boxes[:, order], labels, unordered=("boxes",))
    assert not compare_detections(boxes[:, order], labels[:, order], unordered=())
    assert not compare_detections(boxes[:, order], labels)
    assert not compare_detections(boxes[:, repeated], labels[:, repeated])
    assert not compare_detections(boxes[::-1], labels[::-1])


def test_unordered_pattern_that_matches_no_output_is_rejected():
    with pytest.raises(GoldrunError, match="unordered: 'box' matches no output"):
        compare_detections(GOLDEN_BOXES, GOLDEN_LABELS, unordered=("box",))


@pytest.mark.parametrize(("operator", "is_inconclusive"), [("Softmax", True), ("Relu", False)])
def test_tie_among_many_values_is_inconclusive_unless_exact(tmp_path, operator, is_inconclusive):
    text = f"""m (float[1, 500] x) => (int64[1] y) {{
        p = {operator}(x)  y = ArgMax<axis = 1, keepdims = 0>(p) }}"""
    with GoldenCase(save(tmp_path / "m.onnx", text), x=np.zeros((1, 500), "f4")) as case:
        assert bool(case.find_inconclusive_reason()) == is_inconclusive
        (verdict,) = case.compare({"y": np.int64([499])})
        assert verdict.inconclusive == is_inconclusive
        assert (verdict.status == "fail") != is_inconclusive
