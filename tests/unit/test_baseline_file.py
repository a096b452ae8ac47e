"""Validation of a manually edited baseline."""

import pytest

from goldrun.base.errors import GoldrunError
from goldrun.pipeline.results.baseline import HEADER, read_baseline
from goldrun.pipeline.results.failures import Failure


def test_invalid_entry_error_names_target_model_and_key(tmp_path):
    (path := tmp_path / "b.yaml").write_text(HEADER + "npu:\n  bert:\n  - {reason: old}\n")
    with pytest.raises(GoldrunError, match=r"b\.yaml: npu: bert: .*`check`"):
        read_baseline(path)


def test_entry_with_nan_rel_l2_covers_no_failure():
    current = Failure(case="a", kind="values", rel_l2=1.0)
    accepted = Failure(case="a", kind="values", rel_l2=float("nan"))
    assert "rel_l2" in current.describe_regression(accepted)
