"""Fixtures for tests in a real browser."""

import shutil
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--no-sandbox"])


@pytest.fixture
def visit(browser):
    """Yield a function that opens a report page.

    Fail the test on a console message, a script error, a dialog or a request for another URL.
    """
    page = browser.new_page(viewport={"width": 1280, "height": 800})
    errors = []

    def reject_dialog(dialog):
        errors.append(dialog.message)
        dialog.dismiss()

    def validate_request(request):
        if "index.html" not in request.url:
            errors.append(request.url)

    def open_page(path, fragment=""):
        page.goto(Path(path).as_uri() + fragment)
        page.wait_for_selector("body[data-ready]")
        return page

    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("dialog", reject_dialog)
    page.on("request", validate_request)
    yield open_page
    page.close()
    assert errors == []
