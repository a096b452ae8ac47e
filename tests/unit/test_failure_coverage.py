"""An xfail or a baseline entry covers its own failure and no other."""

import numpy as np
import pytest
from msgspec.structs import replace
from support.history import HistoryFixture, compute_verdicts

from goldrun.base.errors import GoldrunError
from goldrun.base.host import get_cpu_info
from goldrun.comparison.diagnosis import diagnose_failures
from goldrun.comparison.outputs import compare_outputs
from goldrun.comparison.tolerance import Policy, Tolerance
from goldrun.config.project import Xfail
from goldrun.pipeline.results.adjustments import allow_quantization_noise
from goldrun.pipeline.results.baseline import HEADER, read_baseline
from goldrun.pipeline.results.collect import PairResults
from goldrun.pipeline.results.failures import Failure
from goldrun.pipeline.results.records import Pair
from goldrun.pipeline.results.stages import Case, Dump, EvaluatedCase, RunInfo
from goldrun.report.statuses import build_status_rows
from goldrun.runtimes.catalog import RuntimeConfig
from goldrun.tensors.ports import Quantization
from goldrun.tensors.values import Tensor, from_python

INPUT = np.sin(np.arange(600, dtype="f4") ** 2).reshape(20, 30) * 2
LABELS = np.arange(600)


def run_model(tanh_error=0.0, sigmoid_error=0.0):
    hidden = np.tanh(INPUT) + tanh_error
    return (1 / (1 + np.exp(-hidden)) + sigmoid_error).astype("f4")


GOLDEN = run_model()


def perturb(array, relative_error=1e-6, seed=0):
    noise = np.random.default_rng(seed).normal(0, relative_error, array.shape)
    return (array * (1 + noise)).astype(array.dtype)


def set_element(array, value, index=7):
    array = array.copy()
    array.flat[index] = value
    return array


def build_outputs(outputs):
    if isinstance(outputs, Tensor):
        return [outputs]
    named = outputs if isinstance(outputs, dict) else {"y": outputs}
    return [from_python(value, name) for name, value in named.items()]


def compare_case(candidate, golden=GOLDEN, policy=None):
    expected, actual = build_outputs(golden), build_outputs(candidate)
    policy = policy or Policy()
    verdicts = compare_outputs(expected, actual, policy)
    verdicts = diagnose_failures(verdicts, expected, actual, policy)
    return EvaluatedCase(Case("seed-0"), Dump("", 0), tuple(verdicts))


def get_failures(result):
    return [Failure.from_verdict("seed-0", verdict) for verdict in result.verdicts if verdict.fault]


def is_covered(result, accepted_failures):
    pairs = zip(get_failures(result), accepted_failures, strict=True)
    return not any(failure.describe_regression(accepted) for failure, accepted in pairs)


def get_xfail_statuses(result, covers):
    pair = Pair(
        "npu", "m", ["seed-0"], RuntimeConfig("onnxruntime"), Policy(), xfail=Xfail("r", covers)
    )
    rows = build_status_rows(PairResults(pair, [result], {}))
    return {row.status for row in rows} - {"identical"}


STRUCTURAL_CHANGES = {
    "wider dtype": ("type", lambda y: y.astype("f8")),
    "narrower dtype": ("type", lambda y: y.astype("f2")),
    "extra axis": ("shape", lambda y: y[None]),
    "transposed": ("shape", lambda y: y.T),
    "cropped": ("shape", lambda y: y[:, :-1]),
    "padded": ("shape", lambda y: np.pad(y, 1)[1:, 1:]),
    "flat and cropped": ("shape", lambda y: y.reshape(-1)[:-1]),
    "sequence": ("shape", lambda y: [y]),
    "renamed": ("outputs", lambda y: {"z": y}),
}


@pytest.mark.parametrize("name", STRUCTURAL_CHANGES)
def test_structural_failure_does_not_mask_wrong_values(name):
    kind, convert = STRUCTURAL_CHANGES[name]
    accepted = get_failures(compare_case(convert(GOLDEN)))
    unsigned = [
        Failure(case=failure.case, output=failure.output, kind=failure.kind, cause=failure.cause)
        for failure in accepted
    ]
    rebuilt = compare_case(convert(perturb(GOLDEN)))
    assert is_covered(rebuilt, accepted) and is_covered(rebuilt, unsigned)
    assert get_xfail_statuses(rebuilt, (kind,)) == {"xfail"}
    for other_kind, output in [("nan", set_element(GOLDEN, np.nan)), ("values", GOLDEN * 1.1)]:
        result = compare_case(convert(output))
        assert not is_covered(result, accepted) and not is_covered(result, unsigned)
        assert "fail" in get_xfail_statuses(result, (kind,))
        assert get_xfail_statuses(result, (kind, other_kind)) == {"xfail"}


def test_different_quantization_parameters_are_compared_as_real_values():
    def quantize(values, scale):
        return Tensor(np.rint(values / scale).astype("u1"), "y", Quantization((scale,)))

    golden = quantize(GOLDEN, 1 / 256)
    for output, expected in [(GOLDEN, "xfail"), (GOLDEN * 1.2, "fail")]:
        result = compare_case(quantize(output, 1 / 100), golden)
        assert get_xfail_statuses(result, ("type",)) == {expected}


@pytest.mark.parametrize(
    ("golden", "candidate", "kinds"),
    [
        (GOLDEN, GOLDEN.astype("f8")[None], {"type", "shape"}),
        (GOLDEN, GOLDEN[:0], {"shape", "values"}),
        (GOLDEN, np.array(["a"]), {"type", "shape", "values"}),
        (GOLDEN, set_element(GOLDEN, np.nan), {"nan"}),
        (GOLDEN, set_element(GOLDEN * 2, np.nan), {"nan", "values"}),
        (GOLDEN, {"y": GOLDEN, "z": GOLDEN * np.nan}, {"outputs", "nan"}),
        (LABELS, LABELS.astype("i4"), {"type"}),
        (LABELS, set_element(LABELS, 0).astype("i4"), {"type", "values"}),
        ([GOLDEN, GOLDEN], [GOLDEN.astype("f8"), -GOLDEN], {"type", "values"}),
    ],
)
def test_xfail_must_cover_every_failure_kind(golden, candidate, kinds):
    result = compare_case(candidate, golden)
    assert get_xfail_statuses(result, tuple(kinds)) == {"xfail"}
    for kind in kinds:
        assert get_xfail_statuses(result, tuple(kinds - {kind})) == {"fail"}


@pytest.mark.parametrize(
    ("accepted", "other"),
    [
        (run_model(tanh_error=0.1), run_model(sigmoid_error=0.022)),
        (run_model(tanh_error=0.1), run_model(tanh_error=0.1, sigmoid_error=0.002)),
        (run_model(tanh_error=0.1)[None], run_model(sigmoid_error=0.022)[None]),
        (set_element(GOLDEN, 5, index=1), set_element(GOLDEN, 5, index=2)),
        (set_element(GOLDEN, np.nan, index=1), set_element(GOLDEN, np.nan, index=2)),
        (set_element(run_model(0.1), np.nan), set_element(run_model(0, 0.022), np.nan)),
        ({"y": GOLDEN, "z": GOLDEN}, {"y": GOLDEN, "z": -GOLDEN}),
    ],
)
def test_entry_does_not_cover_a_different_error_of_similar_magnitude(accepted, other):
    failures = get_failures(compare_case(accepted))
    assert not is_covered(compare_case(other), failures)
    for seed in range(20):
        outputs = accepted if isinstance(accepted, dict) else {"y": accepted}
        rebuilt = {name: perturb(array, 2e-5, seed) for name, array in outputs.items()}
        assert is_covered(compare_case(rebuilt), failures)


@pytest.mark.parametrize("dtype", ["int64", "str"])
def test_entry_does_not_cover_different_wrong_labels(dtype):
    def compare_labels(labels):
        return compare_case(labels.astype(dtype), LABELS.astype(dtype))

    failures = get_failures(compare_labels(LABELS + 1))
    assert is_covered(compare_labels(set_element(LABELS + 1, 7)), failures)
    assert not is_covered(compare_labels(LABELS - 1), failures)


@pytest.mark.parametrize(
    ("tolerance", "noise"),
    [(Tolerance("exact"), 1e-6), (Tolerance("float16"), 1e-3), (Tolerance(rel_l2=0.01), 3e-3)],
)
def test_entry_allows_rounding_noise_within_the_tolerance(tolerance, noise):
    output = GOLDEN if tolerance.preset == "exact" else run_model(tanh_error=0.1)
    accepted, rebuilt = (
        compare_case(perturb(output, noise, seed), policy=Policy(tolerance)) for seed in (0, 1)
    )
    assert is_covered(rebuilt, get_failures(accepted))


@pytest.mark.parametrize(("dtype", "expected"), [("int8", True), ("float32", False)])
def test_only_a_quantized_variant_may_change_its_noise(dtype, expected):
    info = RunInfo({}, "host", get_cpu_info(), "", 0.0, operators=(("MatMul", dtype),))
    output = perturb(GOLDEN, 0.02)
    results = [compare_case(output), compare_case(perturb(output, 0.01, seed=1))]
    results = [allow_quantization_noise(result, info) for result in results]
    assert is_covered(results[1], get_failures(results[0])) == expected


def test_entry_without_signature_is_matched_by_statistics():
    (failure,) = get_failures(compare_case(run_model(tanh_error=0.1)))
    unsigned = [replace(failure, signature="", rounding=0.0)]
    assert is_covered(compare_case(perturb(run_model(tanh_error=0.1))), unsigned)
    assert not is_covered(compare_case(run_model(sigmoid_error=0.022)), unsigned)


def test_baseline_command_adds_missing_signatures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    history = HistoryFixture("a")
    history.run_check({"a": [compute_verdicts(GOLDEN * 2, GOLDEN)]})
    history.accept_failures("first reason")
    path = tmp_path / "config/baseline.yaml"
    expected = path.read_text()
    path.write_text(expected[: expected.index(", rounding:")] + "}\n")
    update = history.accept_failures("second reason")
    assert (update.updated_count, update.removed_count, update.added) == (1, 0, [])
    assert path.read_text() == expected


def test_signature_format_is_stable():
    golden = np.zeros(40_000, "f4")
    (failure,) = get_failures(compare_case(np.arange(40_000, dtype="f4") % 7, golden))
    stored_signature = "55hT/iwUqD9r/+7JofLuyOVrFs1t/QGAVxcb+YPjaNAaLV3dugYBSw=="
    assert not failure.describe_regression(replace(failure, signature=stored_signature))


def test_corrupt_signature_error_names_the_entry(tmp_path):
    entry = "{reason: r, check: c, failures: [{case: a, kind: values, signature: abc}]}"
    (path := tmp_path / "baseline.yaml").write_text(f"{HEADER}npu: {{bert: [{entry}]}}\n")
    with pytest.raises(GoldrunError, match=r"npu: bert: .*signature"):
        read_baseline(path)


def test_large_accepted_errors_do_not_mask_small_new_errors():
    masked = np.where(np.arange(20)[:, None] < 12, np.float32(-1e4), GOLDEN)
    accepted_failures = get_failures(compare_case(masked))
    assert is_covered(compare_case(perturb(masked)), accepted_failures)
    assert not is_covered(compare_case(-np.abs(masked)), accepted_failures)
