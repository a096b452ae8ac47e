"""Build reproducers for bugs in OpenVINO's CPU plugin."""

import numpy as np

from bugs.layout import Bug, parse_model, sample_normal

REPOSITORY_URL = "https://github.com/openvinotoolkit/openvino"


def build_cumsum_wide_integers():
    return Bug(
        description="A cumulative sum of int64 is computed in 32 bits.",
        source=f"{REPOSITORY_URL}/issues/35837",
        requirement="openvino==2025.2.0",
        op="CumSum",
        model=parse_model(
            """event_times (int64[batch, events] gaps) => (int64[batch, events] times) {
                times = CumSum(gaps, axis)
            }""",
            axis=1,
        ),
        triggering_inputs={"gaps": np.array([[2**33, 2**34, 5, 7]])},
    )


def build_hardmax_ties():
    return Bug(
        description="With static shapes, a tie between maxima does not resolve to the first index.",
        source=f"{REPOSITORY_URL}/issues/33398",
        requirement="openvino==2025.2.0",
        op="Hardmax",
        model=parse_model(
            """router (float[6, 20] scores) => (float[6, 8] embedding) {
                choice = Hardmax(scores)
                embedding = MatMul(choice, experts)
            }""",
            experts=sample_normal(20, 8),
        ),
        triggering_inputs={"scores": np.minimum(sample_normal(6, 20).round(), 1)},
    )


def build_onehot_from_the_end():
    return Bug(
        description="A negative index gives a row of zeros instead of counting from the end.",
        source=f"{REPOSITORY_URL}/pull/31539",
        requirement="openvino==2025.2.0",
        op="OneHot",
        model=parse_model(
            """conditioning (
                float[batch, 8] noise, int64[batch] label
            ) => (float[batch, 8] conditioned) {
                encoded = OneHot(label, classes, off_and_on)
                embedding = MatMul(encoded, table)
                conditioned = Add(noise, embedding)
            }""",
            classes=10,
            off_and_on=np.float32([0, 1]),
            table=sample_normal(10, 8),
        ),
        triggering_inputs={"noise": sample_normal(3, 8), "label": np.array([2, -1, -10])},
    )


def build_softplus_very_negative():
    return Bug(
        description="Softplus loses precision for very negative inputs, and Log amplifies that.",
        source=f"{REPOSITORY_URL}/issues/23673",
        requirement="openvino==2025.2.0",
        op="Softplus",
        model=parse_model(
            """poisson_head (float[batch, 16] features) => (float[batch, 4] log_rate) {
                score = Gemm(features, weight, bias)
                rate = Softplus(score)
                log_rate = Log(rate)
            }""",
            weight=sample_normal(16, 4) / 4,
            bias=sample_normal(4) / 10,
        ),
        triggering_inputs={"features": 20 * sample_normal(5, 16)},
    )


BUG_BUILDERS = (
    build_cumsum_wide_integers,
    build_hardmax_ties,
    build_onehot_from_the_end,
    build_softplus_very_negative,
)
