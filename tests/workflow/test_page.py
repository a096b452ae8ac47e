"""Details of the report page for synthetic results, in a real browser."""

import contextlib
import re

import numpy as np
import pytest
from support.history import (
    CRASH,
    FAILING,
    GOLDEN,
    PASSING,
    UNFINISHED,
    HistoryFixture,
    compute_verdicts,
)

from goldrun.comparison.tolerance import Policy, Tolerance
from goldrun.pipeline.results.stages import CaseError

LONG_NAME = "mobilenet_v2_1.0_224_quantized_per_channel"
ONES = np.ones(64, "i1")


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """Return the page of the last of five checks, in which 70 models crash."""
    directory = tmp_path_factory.mktemp("history")
    drift = [compute_verdicts(GOLDEN * np.float32(1 + error)) for error in (2e-7, 2e-6, 2e-5)]
    crashes = {
        f"crash{index}": [CaseError("run", f"node 'n{index}' crashed")] for index in range(70)
    }
    last_outcomes = crashes | {
        LONG_NAME: [drift[2]],
        "late": [PASSING],
        "nan": [compute_verdicts(GOLDEN * np.float32("nan"))],
        "five": [compute_verdicts(GOLDEN * 2, names="vwxyz")],
        "interrupted": [FAILING, UNFINISHED],
    }
    with contextlib.chdir(directory):
        history = HistoryFixture("a")
        history.run_check({LONG_NAME: [drift[0]]})
        history.run_check({LONG_NAME: [drift[1]]})
        history.run_check({LONG_NAME: [CRASH], "late": [PASSING]})
        history.run_check({LONG_NAME: [compute_verdicts(GOLDEN[1:])]})
        history.run_check(last_outcomes, publish=True)
    return directory / "results/report/index.html"


@pytest.fixture(scope="module")
def small_errors_report(tmp_path_factory):
    """Return the page of a check whose outputs fail by the smallest possible differences."""
    directory = tmp_path_factory.mktemp("small_errors")
    exact = Policy(Tolerance("exact"))
    outcomes = {
        "steps": [compute_verdicts(ONES + (np.arange(64) > 0).astype("i1"), ONES, exact)],
        "exact": [compute_verdicts(GOLDEN * np.float32(1 + 2e-7), policy=exact)],
        "text": [compute_verdicts(np.array(["cat "], object), np.array(["cat"], object))],
    }
    with contextlib.chdir(directory):
        HistoryFixture("a").run_check(outcomes, publish=True)
    return directory / "results/report/index.html"


def open_card(page, model):
    card = page.locator(".card", has=page.locator(f"summary b:text-is('{model}')")).first
    card.evaluate("card => card.open = true")
    return card


def find_trend_chart(page, model):
    page.fill("[name=model]", model)
    return page.locator("#models svg").first


def test_heading_reports_unfinished_cases(report, visit):
    assert "did not finish" in visit(report).inner_text("h1")


def test_similar_crashes_are_one_cause_that_links_to_its_rows(report, visit):
    page = visit(report)
    assert "70 models" in page.inner_text("#causes")
    assert page.locator(".card").count() < 12
    page.locator(".cause h2", has_text="crashed").locator("a").click()
    assert "of 70 rows" in page.inner_text("#results .pager")


def test_long_list_of_changes_can_be_expanded(report, visit):
    page = visit(report)
    page.locator("#changes summary").first.click()
    assert page.locator("#changes a", has_text="crash69 on").is_visible()


def test_file_links_resolve_in_the_current_and_the_archived_page(report):
    (archived_page,) = (report.parents[2] / "history").glob("*/index.html")
    links = re.findall(r'<a href="([^#"]+)"', archived_page.read_text())
    assert links
    for directory in (archived_page.parent, report.parent):
        assert all((directory / link).exists() for link in links)


def test_card_of_a_nan_output_omits_undefined_metrics(report, visit):
    metrics = open_card(visit(report), "nan").locator("dt").all_inner_texts()
    assert "NaN, Inf" in metrics
    assert not {"relative L2", "cosine", "SNR"} & set(metrics)


def test_card_without_a_diagnosis_states_that_the_cause_is_unknown(report, visit):
    text = open_card(visit(report), "nan").inner_text()
    assert "Cause not identified" in text
    assert "every target" in text


def test_card_counts_the_outputs_that_it_omits(report, visit):
    assert "2 more outputs" in open_card(visit(report), "five").inner_text()


def test_histogram_counts_every_error_as_over_an_exact_tolerance(small_errors_report, visit):
    page = visit(small_errors_report)
    assert "63 over" in open_card(page, "steps").locator(".histogram").inner_text()
    assert "within" not in open_card(page, "exact").locator(".histogram").inner_text()


def test_card_shows_trailing_whitespace_in_strings(small_errors_report, visit):
    card = open_card(visit(small_errors_report), "text")
    assert card.locator(".string").all_text_contents() == ['"cat"', '"cat "']


def test_status_count_links_to_a_table_that_counts_rows_and_cases(report, visit):
    page = visit(report)
    link = page.locator(".counts a", has_text="fail")
    assert link.locator("b").inner_text() == "3"
    link.click()
    assert "of 7 rows, in 3 cases" in page.inner_text("#results .pager")


def test_trend_chart_has_a_log_scale_and_marks_runs_without_a_value(report, visit):
    chart = find_trend_chart(visit(report), LONG_NAME)
    heights = [float(point.get_attribute("cy")) for point in chart.locator("circle").all()]
    assert heights[0] - heights[1] == pytest.approx(heights[1] - heights[2], rel=0.3)
    assert chart.locator(".cross").count() == 2
    assert chart.locator(".limit").count() == 1


def test_trend_chart_leaves_gaps_for_runs_without_the_model(report, visit):
    chart = find_trend_chart(visit(report), "late")
    assert [point.get_attribute("cx") for point in chart.locator("circle").all()] == ["60", "116"]


def test_theme_persists_after_reload(report, visit):
    page = visit(report)
    page.get_by_role("button", name="Light / dark").click()
    page.reload()
    page.wait_for_selector("body[data-ready]")
    assert page.evaluate("getComputedStyle(document.documentElement).colorScheme") == "dark"


def test_search_persists_after_reload_and_is_cleared_by_back_navigation(report, visit):
    page = visit(report)
    page.locator("[name=q]").press_sequentially("five")
    page.reload()
    page.wait_for_selector("body[data-ready]")
    assert 0 <= page.locator("#results").bounding_box()["y"] < 700
    page.get_by_role("link", name="All results", exact=True).click()
    assert "of 5 rows" in page.inner_text("#results .pager")
    page.go_back()
    page.wait_for_function("() => !document.querySelector('[name=q]').value")
    assert page.url == report.as_uri()


def test_layout_fits_a_narrow_viewport(report, visit):
    page = visit(report)
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    row = page.locator("#grid tr", has_text=LONG_NAME)
    assert row.bounding_box()["height"] < 80
    assert row.locator(".badge").bounding_box()["x"] < 300
    axis_label = open_card(page, "nan").locator(".histogram .muted").first
    assert axis_label.bounding_box()["height"] >= 12
