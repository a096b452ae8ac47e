"""A working directory in which the real commands run."""

import csv
import hashlib
import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
import yaml

from support.forked import can_fork, run_forked

ROOT = Path(__file__).resolve().parents[2]
COMMAND_TIMEOUT_SECONDS = 500
GOLDRUN = (sys.executable, "-m", "goldrun")
SNAKEMAKE_FLAGS = ("-s", str(ROOT / "Snakefile"), "--cores", "2")
SNAKEMAKE = (sys.executable, "-m", "snakemake", *SNAKEMAKE_FLAGS)


def find_shared_input(*parts):
    """Return the path of a test input outside the repository, or skip the test without it."""
    path = ROOT.parent.joinpath("shared", *parts)
    if not path.exists():
        pytest.skip(f"needs the test input shared/{'/'.join(parts)} beside the checkout")
    return path


def hash_files(directory):
    """Return the SHA-256 of each file by its relative path, excluding `.goldrun` directories."""
    return {
        str(path.relative_to(directory)): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in sorted(directory.rglob("*"))
        if path.is_file() and ".goldrun" not in path.parts
    }


def wait_until(condition, timeout=60):
    """Poll `condition` for up to `timeout` seconds, and return its first true result."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out after {timeout} s"
        time.sleep(0.005)
    return result


def kill_group(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def check_process(process, expected_status):
    """Assert the exit status and that there was no crash, and return the output."""
    output = process.stdout
    assert expected_status is None or process.returncode == expected_status, output
    assert "Traceback" not in output and "a bug in goldrun" not in output, output
    return output


class Workspace:
    """A project directory. Each command runs in it with `env`, preceded by `prefix`."""

    def __init__(self, path):
        self.path, self.env, self.prefix = Path(path), dict(os.environ), ()
        self.path.mkdir(parents=True, exist_ok=True)

    def __truediv__(self, name):
        return self.path / name

    def write_config(self, **keys):
        self.write("config/config.yaml", yaml.safe_dump(keys, allow_unicode=True, sort_keys=False))

    def write(self, name, text):
        (path := self / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def call(self, *command, status=0):
        """Run `command` in a new process, assert its exit `status`, and return its output."""
        process = subprocess.run(
            [*self.prefix, *map(str, command)],
            cwd=self.path,
            env=self.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=COMMAND_TIMEOUT_SECONDS,
        )
        return check_process(process, status)

    def run_module(self, module, *arguments, status=0):
        """Run `python -m MODULE ARGUMENTS` like `call`, but in a fork where that is equivalent."""
        if self.prefix or not can_fork(self.env):
            return self.call(sys.executable, "-m", module, *arguments, status=status)
        arguments = list(map(str, arguments))
        process = run_forked(module, arguments, self.path, self.env, COMMAND_TIMEOUT_SECONDS)
        return check_process(process, status)

    def goldrun(self, *arguments, status=0):
        return self.run_module("goldrun", *arguments, status=status)

    def snakemake(self, *arguments, status=0):
        """Run plain Snakemake on goldrun's Snakefile."""
        return self.run_module("snakemake", *SNAKEMAKE_FLAGS, *arguments, status=status)

    def run_outer_workflow(self, *arguments, status=0):
        """Run plain Snakemake on the workspace's own Snakefile."""
        return self.run_module("snakemake", "--cores", "2", *arguments, status=status)

    def start(self, *command):
        """Start `command` in a new process group, and return its process."""
        return subprocess.Popen(
            [*self.prefix, *command],
            cwd=self.path,
            env=self.env,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def read_rows(self, name="results.csv", **expected):
        with (self / "results/report" / name).open(newline="") as file:
            rows = list(csv.DictReader(file))
        return [row for row in rows if all(row[key] == value for key, value in expected.items())]

    def read_statuses(self, **expected):
        return {row["status"] for row in self.read_rows(**expected)}

    def read_seed_statuses(self, **expected):
        """Return the statuses of the seeds alone. An edge case may not depend on the weights."""
        rows = self.read_rows(**expected)
        return {row["status"] for row in rows if row["case"].startswith("seed-")}

    def has_passing_report(self):
        """Return whether the report has the word PASS. Its script has PASS inside identifiers."""
        return bool(re.search(r"\bPASS\b", (self / "results/report/index.html").read_text()))

    def count_inferences(self):
        """Return the number of cases that the last check ran rather than reused."""
        (progress,) = (self / "results/work").glob("check-*/progress")
        return progress.stat().st_size

    def count_cases(self, *models):
        """Return the number of recorded cases of `models`, including edge cases."""
        return sum(len(self.read_manifest(model)["cases"]) for model in models)

    def hash_goldens(self):
        return hash_files(self / "goldens")

    def hash_tensor_files(self, store="goldens"):
        digests = hash_files(self / store)
        return {name: digest for name, digest in digests.items() if name.endswith(".h5")}

    def read_manifest(self, model):
        return json.loads((self / "goldens" / model / "manifest.json").read_text())

    def read_explanation(self, target, model):
        return json.loads((self / "results/explain" / target / model / "explain.json").read_text())
