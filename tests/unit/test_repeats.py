"""Repeated inference detects nondeterministic outputs that a single run would miss."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest

from goldrun.api import Tensor
from goldrun.comparison.outputs import compare_outputs
from goldrun.comparison.tolerance import Policy, Tolerance
from goldrun.jobs.repeats import Repeater, mark_nondeterministic
from goldrun.pipeline.results.stages import Dump


def create_outputs(value):
    return [Tensor(np.float32([value, 2]), "y")]


@pytest.mark.parametrize(
    ("values", "tolerance", "is_nondeterministic"),
    [
        ([1] * 30 + [1.5], Tolerance(), True),
        ([1.5], Tolerance(), True),
        ([1.000001, 0.999999], Tolerance(), False),
        ([1.08, 0.92], Tolerance(atol=0.1), True),
    ],
)
def test_repeats_that_differ_beyond_the_tolerance_fail(values, tolerance, is_nondeterministic):
    golden, policy = create_outputs(1), Policy(tolerance)
    outputs = map(create_outputs, itertools.chain(values, itertools.repeat(1)))
    repeater = Repeater(golden, next(outputs), policy)
    repeater.repeat_inference(SimpleNamespace(run=lambda inputs: next(outputs)), [])
    (verdict,) = compare_outputs(golden, repeater.worst_outputs, policy)
    dump = Dump("", 0, repeats=1, nondeterministic_outputs=repeater.nondeterministic_outputs)
    verdict = mark_nondeterministic(verdict, dump, policy)
    assert (verdict.status == "fail") == verdict.unsteady == is_nondeterministic
    assert verdict.message.startswith("unsteady") == is_nondeterministic
