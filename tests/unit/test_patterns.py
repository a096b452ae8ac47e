"""Path matching by a glob and its `exclude` patterns."""

from pathlib import Path

import pytest

from goldrun.config.patterns import PathPattern


@pytest.mark.parametrize(
    ("text", "exclude", "path", "expected"),
    [
        ("zoo/*.onnx", (), "zoo/a.onnx", True),
        ("zoo/*.onnx", (), "zoo/old/a.onnx", False),
        ("zoo", (), "zoo/old/a.onnx", True),
        ("zoo", ("old",), "zoo/old/a.onnx", False),
        ("zoo", ("zoo",), "zoo/a.onnx", True),
        ("zoo", ("package/**",), "zoo/package", False),
        ("zoo", ("v[1]/*.onnx",), "zoo/v[1]/a.onnx", False),
        ("zoo", ("v[1]/*.onnx",), "zoo/v1/a.onnx", False),
    ],
)
def test_pattern_matches_a_path_unless_excluded(text, exclude, path, expected):
    assert PathPattern(text, exclude).matches_path(Path(path)) == expected
