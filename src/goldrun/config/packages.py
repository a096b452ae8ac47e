"""Validation of `packages` and `python_version`, which describe an environment to build."""

import re
from typing import Any

from goldrun.base.errors import GoldrunError
from goldrun.runtimes.catalog import BUILT_IN_PLUGINS, load_plugin
from goldrun.runtimes.environments import PYTHON_VERSIONS, find_local_path

PYTHON_VERSION = re.compile(r"3\.([0-9]+)(\.[0-9]+)?")
MIN_MINOR_VERSION = int(PYTHON_VERSIONS[-1].removeprefix("3."))


def validate_python_version(value: Any) -> str:
    """Return `value` as a version string, or raise ValueError if a worker cannot run on it."""
    version = "3.10" if value == 3.1 else str(value)  # YAML reads an unquoted 3.10 as a number
    match = PYTHON_VERSION.fullmatch(version)
    if not match or int(match[1]) < MIN_MINOR_VERSION:
        raise ValueError(f'should be {PYTHON_VERSIONS[-1]} or later, as in "3.12"; found {value!r}')
    return version


def validate_requirement(requirement: str) -> str:
    """Return `requirement`, or raise ValueError if it is not one requirement."""
    requirement = requirement.strip()
    if requirement.startswith("-") or "\n" in requirement:
        raise ValueError(
            f"{requirement!r} is not a requirement such as onnxruntime==1.20.1. "
            "Give the installer's options as environment variables, such as UV_INDEX"
        )
    if requirement.startswith(tuple("<>=!~")):
        raise ValueError(
            f"{requirement!r} names no package. Put a requirement that has a comma in quotes"
        )
    return requirement


def validate_environment_keys(python: str, conda: str, packages: list[str], version: str) -> None:
    """Raise GoldrunError if the keys name two environments, or a package file that is missing."""
    choices = {"`python`": python, "`conda`": conda}
    choices["`packages`" if packages else "`python_version`"] = version or "".join(packages)
    keys = [key for key, value in choices.items() if value]
    if len(keys) > 1:
        raise GoldrunError(f"{keys[1]} brings its own Python, so leave out {keys[0]}")
    for path in filter(None, map(find_local_path, packages)):
        if path.is_dir():
            raise GoldrunError(
                f"packages: {path} is a directory, whose changes goldrun cannot track. "
                "Build a wheel of it, and list that file"
            )


def find_runtime_in_packages(packages: list[str]) -> str:
    """Return the first built-in runtime that one of `packages` is a distribution of, if any."""
    requirements = [str(find_local_path(package) or package) for package in packages]
    names = [text.rpartition("/")[2].lower().replace("_", "-") for text in requirements]
    for runtime in BUILT_IN_PLUGINS:
        plugin = load_plugin(runtime)
        if plugin.install and plugin.is_implied_by_package:
            pattern = re.compile(rf"{plugin.install}\b")
            if any(map(pattern.match, names)):
                return runtime
    return ""
