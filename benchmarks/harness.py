"""Provide what all benchmarks use: timed subprocesses, config files and report rows."""

import csv
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import yaml

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed program has compiled bytecode
GOLDRUN = (sys.executable, "-m", "goldrun")
PASSING_STATUSES = ("identical", "pass")
# Writes a command's CPU time, and the peak memory of its largest process, to a file. A direct child
# of the benchmark would inherit the benchmark's own peak memory.
RESOURCE_USAGE_SCRIPT = (
    "import os, resource, sys; status = os.spawnvp(os.P_WAIT, sys.argv[2], sys.argv[2:]); "
    "usage = resource.getrusage(resource.RUSAGE_CHILDREN); "
    "print(usage.ru_maxrss, usage.ru_utime + usage.ru_stime, file=open(sys.argv[1], 'w')); "
    "sys.exit(status)"
)


@dataclass
class Measurement:
    seconds: float
    peak_megabytes: float  # of the largest process
    output: str
    cpu_seconds: float


def measure_commands(directory, *commands, expected_status=0):
    """Run `commands` concurrently in `directory`, and measure them together.

    Exit if a command's exit status differs from `expected_status`, unless that is None.
    """
    wrapper = [sys.executable, "-SIc", RESOURCE_USAGE_SCRIPT]
    with tempfile.TemporaryDirectory() as usage_directory, tempfile.TemporaryFile("a+") as log:
        start_time = time.perf_counter()
        processes = [
            subprocess.Popen(
                [*wrapper, f"{usage_directory}/{index}", *map(str, command)],
                cwd=directory,
                stdout=log,
                stderr=log,
            )
            for index, command in enumerate(commands)
        ]
        statuses = [process.wait() for process in processes]
        seconds = time.perf_counter() - start_time
        log.seek(0)
        output = log.read()
        if expected_status is not None and set(statuses) != {expected_status}:
            sys.exit(
                f"{commands[0]} exited with {statuses}, expected {expected_status}:\n"
                f"{output[-3000:]}"
            )
        usages = (map(float, path.read_text().split()) for path in Path(usage_directory).iterdir())
        peak_kilobytes, cpu_seconds = zip(*usages, strict=True)
    return Measurement(seconds, max(peak_kilobytes) / 1024, output, sum(cpu_seconds))


def run_goldrun(directory, *arguments, expected_status=0):
    return measure_commands(directory, (*GOLDRUN, *arguments), expected_status=expected_status)


def write_config(directory, **config):
    (directory / "config").mkdir(parents=True, exist_ok=True)
    (directory / "config/config.yaml").write_text(yaml.safe_dump(config))


def read_report_rows(directory, file_name="summary.csv"):
    with (directory / "results/report" / file_name).open(newline="") as file:
        return list(csv.DictReader(file))
