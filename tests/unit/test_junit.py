"""junit.xml has only the attributes of Jenkins' junit-10.xsd, and a bounded size."""

from xml.etree import ElementTree

import pytest
from support.history import CRASH, FAILING, PASSING, HistoryFixture

from goldrun.report import junit

ALLOWED_ATTRIBUTES = {
    "testsuites": {"name", "time", "tests", "failures", "errors"},
    "testsuite": {"name", "time", "tests", "failures", "errors", "skipped", "timestamp"},
    "testcase": {"name", "time", "classname"},
    "failure": {"type", "message"},
    "error": {"type", "message"},
}


@pytest.mark.parametrize(
    ("limit_name", "limit"),
    [("MAX_BYTES", junit.MAX_BYTES), ("MAX_BYTES", 4000), ("MAX_TEST_COUNT", 5)],
)
def test_size_limits_preserve_counts_and_failing_models(limit_name, limit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(junit, limit_name, limit)
    outcomes = {"a": [FAILING] * 50, "b": [PASSING] * 100 + [CRASH], "c<&": [PASSING, FAILING]}
    HistoryFixture("a").run_check(outcomes, publish=True)
    path = tmp_path / "results/report/junit.xml"
    root = ElementTree.parse(path).getroot()
    assert all(set(element.attrib) <= ALLOWED_ATTRIBUTES[element.tag] for element in root.iter())
    for element in (root, root[0]):
        assert [element.get(key) for key in ("tests", "failures", "errors")] == ["153", "51", "1"]
    tests = root.findall("*/testcase")
    assert path.stat().st_size <= junit.MAX_BYTES
    assert {test.get("classname") for test in tests if len(test)} >= {
        f"default.{model}" for model in outcomes
    }
    test_names = [test.get("name") for test in tests]
    merged_counts = [int(name.split()[0]) for name in test_names if "more" in name]
    assert bool(merged_counts) == (limit < 5000)
    assert len(tests) - len(merged_counts) + sum(merged_counts) == 153
