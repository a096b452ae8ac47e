"""Selection of the failing case that `explain` localizes."""

import numpy as np
import pytest
from support.history import GOLDEN, PASSING, compute_verdicts

from goldrun.comparison.tolerance import Policy
from goldrun.pipeline.results.collect import PairResults
from goldrun.pipeline.results.records import Pair
from goldrun.pipeline.results.stages import Case, Dump, EvaluatedCase
from goldrun.runtimes.catalog import RuntimeConfig

WORST, SIMILAR, MINOR = (
    compute_verdicts(GOLDEN * np.float32(scale)) for scale in (1.1, 1.08, 1.01)
)
OTHER_OUTPUT = compute_verdicts(GOLDEN * np.float32(1.08), names=("z",))


@pytest.mark.parametrize(
    ("size", "other_case", "verdicts", "expected_case"),
    [
        (10**7, "seed-1", SIMILAR, "seed-1"),
        (10**4, "seed-1", SIMILAR, "seed-0"),
        (10**7, "edge-zeros", SIMILAR, "seed-0"),
        (10**7, "seed-1", MINOR, "seed-0"),
        (10**7, "seed-1", OTHER_OUTPUT, "seed-0"),
        (10**7, "seed-1", PASSING, "seed-0"),
    ],
)
def test_smaller_case_replaces_a_large_one_only_if_it_fails_similarly(
    size, other_case, verdicts, expected_case
):
    results = [
        EvaluatedCase(Case(other_case, size=1000), Dump("", 0), verdicts),
        EvaluatedCase(Case("seed-0", size=size), Dump("", 0), WORST),
    ]
    pair = Pair("t", "m", [other_case, "seed-0"], RuntimeConfig("onnxruntime"), Policy())
    assert PairResults(pair, results, {}).select_failure_to_explain().case.name == expected_case
