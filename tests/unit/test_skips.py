"""The pytest option `--fail-on-skip`."""

import subprocess
import sys

import pytest
from support.workspace import ROOT

SKIPPED_TEST = "import pytest\ndef test_it():\n    pytest.skip({reason!r})"
SKIPPED_MODULE = "import pytest\npytest.skip({reason!r}, allow_module_level=True)"


@pytest.mark.parametrize(
    ("source", "reason", "expected_summary"),
    [
        (SKIPPED_TEST, "needs torch", "1 failed"),
        (SKIPPED_MODULE, "needs torch", "1 error"),
        (SKIPPED_TEST, "needs a GPU", "1 skipped"),
    ],
)
def test_fail_on_skip_allows_only_listed_reasons(source, reason, expected_summary, tmp_path):
    (tmp_path / "test_it.py").write_text(source.format(reason=reason))
    command = [sys.executable, "-m", "pytest", "-p", "support.skips", "--fail-on-skip"]
    environment = {"PYTHONPATH": str(ROOT / "tests"), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert expected_summary in process.stdout.splitlines()[-1]
