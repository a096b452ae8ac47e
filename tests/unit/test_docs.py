"""Links and examples in the documentation."""

import re

import pytest
from support.workspace import ROOT

from goldrun.config.reading import parse_yaml, validate_entry
from goldrun.config.schema import ConfigEntry

PAGES = [ROOT / "README.md", ROOT / "config/README.md", *sorted((ROOT / "docs").glob("*.md"))]


def extract_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture(params=PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def page(request):
    return request.param


def test_relative_links_resolve(page):
    for path in re.findall(r"\]\(([^)#]+)[^)]*\)", page.read_text()):
        assert (page.parent / path).exists()


def test_config_examples_are_valid(page):
    for text in extract_code_blocks(page, "yaml"):
        if text.startswith("    fingerprint"):
            text = f"targets:\n  t:\n{text}"
        elif text.startswith("    "):
            text = f"models:\n  - path: m.onnx\n{text}"
        if not text.startswith("on:"):
            validate_entry(ConfigEntry, {"models": ["m.onnx"]} | parse_yaml(text, page), page)


def test_python_example_writes_a_golden(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (example,) = extract_code_blocks(ROOT / "docs/comparison.md", "python")
    exec(example, {})
    assert (tmp_path / "golden.h5").exists()
