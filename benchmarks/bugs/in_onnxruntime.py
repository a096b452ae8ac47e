"""Build reproducers for bugs in onnxruntime's CPU provider."""

import numpy as np

from bugs.layout import ONNX_REFERENCE, Bug, parse_model, sample_normal

REPOSITORY_URL = "https://github.com/microsoft/onnxruntime"


def build_attention_single_query():
    return Bug(
        description="A causal mask is not applied when there is only one query.",
        source=f"{REPOSITORY_URL}/issues/29020",
        requirement="onnxruntime==1.23.2",
        op="Attention",
        model=parse_model(
            """cross_attention (
                float[batch, queries, 16] hidden, float[batch, keys, 16] memory
            ) => (float[batch, queries, 16] context) {
                query = MatMul(hidden, to_query)
                key = MatMul(memory, to_key)
                value = MatMul(memory, to_value)
                context = Attention<is_causal=1, q_num_heads=2, kv_num_heads=2>(query, key, value)
            }""",
            opset=23,
            **dict(
                zip(("to_query", "to_key", "to_value"), sample_normal(3, 16, 16) / 4, strict=True)
            ),
        ),
        triggering_inputs={"hidden": sample_normal(2, 1, 16), "memory": sample_normal(2, 5, 16)},
    )


def build_average_of_last_window():
    return Bug(
        description="A last window that extends past the padding is divided by the kernel size.",
        source=f"{REPOSITORY_URL}/issues/16203",
        requirement="onnxruntime==1.23.2",
        op="AveragePool",
        model=parse_model(
            """subsample (float[batch, 4, frames] audio) => (float[batch, 8, steps] pooled) {
                features = Conv<pads=[1, 1]>(audio, weight)
                pooled = AveragePool<
                    kernel_shape=[7], strides=[3], pads=[3, 3], ceil_mode=1, count_include_pad=1
                >(features)
            }""",
            weight=sample_normal(8, 4, 3) / 3,
        ),
        triggering_inputs={"audio": sample_normal(2, 4, 9)},
    )


def build_layernorm_far_from_zero():
    return Bug(
        description="The variance suffers cancellation when a row's mean is relatively large.",
        source=f"{REPOSITORY_URL}/issues/28463",
        requirement="onnxruntime==1.23.2",
        op="LayerNormalization",
        model=parse_model(
            """sensor_encoder (
                float[batch, steps, 32] readings
            ) => (float[batch, steps, 8] embedding) {
                normalized = LayerNormalization(readings, scale, shift)
                embedding = MatMul(normalized, weight)
            }""",
            scale=1 + sample_normal(2, 32)[0] / 10,
            shift=sample_normal(32) / 10,
            weight=sample_normal(32, 8) / 6,
        ),
        triggering_inputs={"readings": 4000 + sample_normal(2, 5, 32)},
        reference=ONNX_REFERENCE,
    )


def build_nearest_resize_tie():
    return Bug(
        description="For some input sizes, a coordinate halfway between pixels is misrounded.",
        source=f"{REPOSITORY_URL}/issues/28291",
        requirement="onnxruntime==1.23.2",
        op="Resize",
        model=parse_model(
            """thumbnail (float[batch, 3, height, width] image) => (float[batch, 3, 6, 6] small) {
                leading = Shape<end=2>(image)
                sizes = Concat<axis=0>(leading, sides)
                small = Resize<mode="nearest", nearest_mode="round_prefer_ceil">(image, , , sizes)
            }""",
            sides=[6, 6],
        ),
        triggering_inputs={"image": sample_normal(1, 3, 20, 20)},
    )


def build_pad_fused_into_maxpool():
    return Bug(
        description="Zero padding is fused into MaxPool, which changes all-negative windows.",
        source=f"{REPOSITORY_URL}/issues/24737",
        requirement="onnxruntime==1.23.2",
        op="MaxPool",
        model=parse_model(
            """stem (
                float[batch, 3, height, width] image
            ) => (float[batch, 8, rows, columns] pooled) {
                features = Conv<pads=[1, 1, 1, 1]>(image, weight)
                padded = Pad(features, pads)
                pooled = MaxPool<kernel_shape=[3, 3], strides=[2, 2]>(padded)
            }""",
            weight=sample_normal(8, 3, 3, 3) / 5,
            pads=[0, 0, 1, 1, 0, 0, 1, 1],
        ),
        triggering_inputs={"image": sample_normal(1, 3, 16, 16)},
    )


def build_reverse_length_zero():
    return Bug(
        description="A sequence of length 0 is returned as zeros instead of unchanged.",
        source=f"{REPOSITORY_URL}/issues/28490",
        requirement="onnxruntime==1.23.2",
        op="ReverseSequence",
        model=parse_model(
            """backward_features (
                float[batch, steps, 8] frames, int64[batch] lengths
            ) => (float[batch, steps, 4] features) {
                backward = ReverseSequence<batch_axis=0, time_axis=1>(frames, lengths)
                projected = MatMul(backward, weight)
                features = Tanh(projected)
            }""",
            weight=sample_normal(8, 4) / 3,
        ),
        triggering_inputs={"frames": sample_normal(3, 5, 8), "lengths": np.array([4, 0, 2])},
    )


BUG_BUILDERS = (
    build_attention_single_query,
    build_average_of_last_window,
    build_layernorm_far_from_zero,
    build_nearest_resize_tie,
    build_pad_fused_into_maxpool,
    build_reverse_length_zero,
)
