"""The report of a real check: its page in a browser, and its CSV, JUnit and Markdown files."""

import shutil
import sys
from pathlib import Path

import junitparser
import onnx
import pytest
from support import models
from support.large_report import publish_large_report
from support.workspace import ROOT, Workspace

# Names with characters that are special in HTML, XML, CSV, Markdown or a shell.
SPECIAL_MODEL = "-=<img src=x onerror=alert(1)> `$(touch pwned)` \"'|"
SPECIAL_OUTPUT = "=HYPERLINK(1)</script><script>alert(2)</script>\x07]]>"


@pytest.fixture(scope="module")
def regressed(tmp_path_factory):
    """Return a workspace in which two of three models passed one check and failed the next."""
    workspace = Workspace(tmp_path_factory.mktemp("regressed"))

    def write_special_model(scale):
        model = onnx.load(models.write_dense(workspace / "special.onnx", scale))
        model.graph.node[-1].output[0] = model.graph.output[0].name = SPECIAL_OUTPUT
        model.graph.node[2].name = "<b>node</b>"
        onnx.save(model, workspace / "special.onnx")

    write_special_model(1)
    models.write_embedding(workspace / "passing.onnx")
    # On zeros the faulty convnet's output is constant, so its image would look like a blank canvas.
    convnet = {
        "path": str(ROOT / "examples/models/convnet.onnx"),
        "edges": {"exclude": ["edge-zeros"]},
    }
    other_models = ["passing.onnx", {"path": "special.onnx", "name": SPECIAL_MODEL}]
    workspace.write_config(models=[convnet, *other_models], seeds=3)
    workspace.goldrun("record")
    workspace.goldrun("check")

    write_special_model(2)
    shutil.copy(ROOT / "examples/models/faulty/convnet.onnx", workspace.path)
    convnet["variants"] = {"default": "convnet.onnx"}
    workspace.write_config(models=[convnet, *other_models], seeds=3)
    workspace.goldrun("check", status=1)
    return workspace


@pytest.fixture
def page(regressed, visit):
    return visit(regressed / "results/report/index.html")


def read_column(page, name):
    number = {"model": 2, "case": 4, "output": 5}[name]
    return page.locator(f"#results tbody td:nth-child({number})").all_text_contents()


def count_cases(workspace, model_names=("convnet", "passing", SPECIAL_MODEL)):
    return sum(len(workspace.read_manifest(name)["cases"]) for name in model_names)


def count_failed_cases(workspace, **filters):
    """Count the failed rows of results.csv. Each model has one output, so one row per case."""
    return len(workspace.read_rows(status="fail", **filters))


def test_every_seed_of_the_changed_models_fails(regressed):
    for seed in range(3):
        rows = regressed.read_rows(case=f"seed-{seed}", status="fail")
        assert {row["model"] for row in rows} == {"convnet", f"'{SPECIAL_MODEL}"}
    assert regressed.read_statuses(model="passing") <= {"identical", "pass"}


def test_overview_shows_counts_and_changes(regressed, page):
    case_count, failed_count = count_cases(regressed), count_failed_cases(regressed)
    assert f"FAIL {failed_count} of {case_count} cases failed" in page.inner_text("h1")
    assert page.inner_text("#compared") == f"{case_count} of {case_count}"
    assert "2 newly failing" in page.inner_text("#changes")
    assert page.locator("#grid tbody th").all_inner_texts()[-1] == "passing"
    assert page.locator("#grid table").bounding_box()["y"] < 500
    assert "model file changed" in page.inner_text("#differences")


def test_failure_card_shows_the_faulty_node_charts_and_images(page):
    card = page.locator(".card", has_text="convnet")
    assert "Faulty node: pad2" in card.inner_text()
    assert "would pass with" in card.inner_text()
    assert card.locator(".histogram").count() == card.locator(".depth").count() == 1
    count_values = """canvas => new Set(
        canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data
    ).size"""
    value_counts = [canvas.evaluate(count_values) for canvas in card.locator("canvas").all()]
    assert len(value_counts) == 3
    assert min(value_counts) > 20


def test_cause_shows_its_reproducer_command(page):
    assert "The smallest reproducer has 1 node of convnet" in page.inner_text("body")
    assert "repro.onnx" in page.inner_text(".reproduce code")


def test_each_model_has_two_trend_charts(page):
    assert page.locator("#models svg").count() == 6


def test_search_filter_and_sort_persist_after_reload_until_cleared(regressed, page):
    page.select_option("[name=status]", label="all failures")
    page.fill("[name=q]", "CONV seed")
    page.locator("#results th button", has_text="case").press("Enter")
    assert read_column(page, "case") == ["seed-2", "seed-1", "seed-0"]
    page.reload()
    page.wait_for_selector("body[data-ready]")
    assert read_column(page, "case") == ["seed-2", "seed-1", "seed-0"]
    assert set(read_column(page, "model")) == {"convnet"}
    page.get_by_role("button", name="Clear").click()
    assert len(read_column(page, "case")) == count_cases(regressed)


def test_grid_link_filters_the_results_by_model(regressed, page):
    page.locator("#grid tr", has_text="passing").locator("a").press("Enter")
    page.wait_for_function(
        "count => document.querySelectorAll('#results tbody tr').length == count",
        arg=count_cases(regressed, ["passing"]),
    )
    assert set(read_column(page, "model")) == {"passing"}


def test_search_matches_the_faulty_node(regressed, visit):
    page = visit(regressed / "results/report/index.html", "#q=pad2")
    failed_count = count_failed_cases(regressed, model="convnet")
    assert read_column(page, "model") == ["convnet"] * failed_count
    assert "pad2 Pad" in page.inner_text("#models tbody")


def test_theme_follows_the_system_color_scheme(page):
    get_background = "() => getComputedStyle(document.body).backgroundColor"
    light_background = page.evaluate(get_background)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(get_background) != light_background


def test_special_characters_are_escaped_in_the_page(page):
    assert SPECIAL_MODEL in read_column(page, "model")
    assert SPECIAL_OUTPUT.replace("\x07", "\\x07") in read_column(page, "output")
    assert page.locator("img").count() == 0


def test_copy_button_selects_its_command(page):
    card = page.locator(".card", has_text="onerror")
    card.locator(".copy").first.click()
    command = card.locator(".commands code").first.text_content()
    assert page.evaluate("() => getSelection().toString()") == command


def test_special_characters_are_quoted_in_shell_commands(regressed, page):
    card = page.locator(".card", has_text="onerror")
    replay, _, approve = card.locator(".commands code").all_text_contents()
    regressed.env["PATH"] = f"{Path(sys.executable).parent}:{regressed.env['PATH']}"
    assert "out of tolerance" in regressed.call("sh", "-c", replay, status=1)
    failed_count = count_failed_cases(regressed, model=f"'{SPECIAL_MODEL}")
    output = regressed.call("sh", "-c", f"{approve} --dry-run")
    assert f"Would replace {failed_count} goldens" in output
    assert not (regressed / "pwned").exists()


def test_formula_prefixes_are_escaped_in_csv(regressed):
    row = next(row for row in regressed.read_rows() if "onerror" in row["model"])
    assert row["model"] == f"'{SPECIAL_MODEL}"
    assert row["output"].startswith("'=HYPERLINK")


def test_junit_file_has_every_case_and_preserves_special_characters(regressed):
    (suite,) = junitparser.JUnitXml.fromfile(str(regressed / "results/report/junit.xml"))
    assert suite.tests == len(list(suite)) == count_cases(regressed)
    assert suite.failures == sum(not test.is_passed for test in suite)
    assert suite.failures == count_failed_cases(regressed)
    assert f"default.{SPECIAL_MODEL}" in {test.classname for test in suite}


def test_special_characters_are_quoted_in_markdown(regressed):
    assert f"`` {SPECIAL_MODEL} ``" in (regressed / "results/report/summary.md").read_text()


@pytest.mark.parametrize("failure_rate", [0.01, 1])
def test_page_with_100_000_rows_is_small_and_searchable(tmp_path, visit, failure_rate):
    path = publish_large_report(tmp_path, 2500, failure_rate)
    assert path.stat().st_size < 5_000_000
    page = visit(path, "#results-sort=9d")
    assert "1 to 50 of 100,000" in page.inner_text("#results .pager")
    page.fill("[name=q]", "net2499 nightly")
    assert "of 20" in page.inner_text("#results .pager")
