"""Pytest hooks for `--fail-on-skip`, which CI uses so that no test stops running unnoticed."""

import pytest

# Substrings of the skip reasons that name something which a CI machine cannot install.
ALLOWED_SKIP_REASONS = (
    "needs a GPU",
    "needs scrontab",  # Debian 12 builds Slurm without it
    "needs the test input shared/",  # not part of the repository
)


def pytest_addoption(parser):
    parser.addoption("--fail-on-skip", action="store_true", help="Fail tests that are skipped.")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return fail_if_skipped((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return fail_if_skipped((yield), collector.config)


def fail_if_skipped(report, config):
    """Turn a skipped report into a failed one, unless its reason is in ALLOWED_SKIP_REASONS."""
    if report.skipped and config.getoption("--fail-on-skip"):
        reason = str(report.longrepr)
        if not any(allowed in reason for allowed in ALLOWED_SKIP_REASONS):
            report.outcome, report.longrepr = "failed", f"skipped under --fail-on-skip: {reason}"
    return report
