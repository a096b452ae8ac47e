"""Provide a worker's Python environment: goldrun's own, the user's, or one built with uv."""

import functools
import importlib.util
import logging
import os
import platform
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from goldrun.base.errors import GoldrunError, describe_error
from goldrun.base.files import acquire_file_lock
from goldrun.base.hashes import compute_digest, hash_file
from goldrun.runtimes.catalog import RuntimeConfig
from goldrun.runtimes.redaction import find_secrets, redact_text

LOGGER = logging.getLogger(__name__)
PYTHON_VERSIONS = ("3.14", "3.13", "3.12", "3.11", "3.10")  # supported by a worker, newest first
# With another value, the same requirement can resolve to another build.
INDEX_VARIABLES = (
    "UV_INDEX", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS",
    "UV_TORCH_BACKEND", "UV_PRERELEASE", "UV_EXCLUDE_NEWER",
)  # fmt: skip
# The path in `dist/a.whl`, `./a.whl[extra]` or `a @ file:///dist/a.whl`.
LOCAL_PATH = re.compile(
    r"(?:[^@/]*@\s*)?(?:file://)?([./][^\[;]*|[^:@\[;]*\.(?:whl|tar\.gz|zip))\s*(?:[\[;].*)?"
)
URL_CREDENTIALS = re.compile(r"(?<=://)[^/@\s]+(?=@)")
COMPLETION_MARKER = "goldrun-complete"
MAX_REASON_LENGTH = 1500
FIND_MODULE_SCRIPT = "import importlib.util as u, sys; sys.exit(not u.find_spec(sys.argv[1]))"


class EnvironmentBuildError(GoldrunError):
    """Report that uv could not provide the Python version or install the packages."""


@dataclass(frozen=True)
class EnvironmentSpec:
    requirements: tuple[str, ...]
    python_version: str  # empty: the newest for which all requirements have wheels
    runtime_module: str
    runtime_requirement: str  # installed only if no requirement provides `runtime_module`


def get_environment_spec(runtime_config: RuntimeConfig) -> EnvironmentSpec | None:
    """Return the environment that goldrun builds for `runtime_config`, if it builds one."""
    if runtime_config.python:
        return None
    plugin, python_version = runtime_config.plugin, runtime_config.python_version
    requirements = runtime_config.packages
    if not (requirements or python_version):
        # A build of the runtime that the user has made importable is the one under test.
        if not plugin.needs_older_python or "PYTHONPATH" in runtime_config.env:
            return None
        if importlib.util.find_spec(plugin.package):
            return None
    if not requirements and plugin.install:
        requirements = (plugin.install,)
    requirements = (*requirements, *plugin.worker_requirements)
    return EnvironmentSpec(requirements, python_version, plugin.package, plugin.install)


def provide_python(runtime_config: RuntimeConfig) -> str:
    """Return the path of the worker's interpreter, and build its environment if that is missing."""
    spec = get_environment_spec(runtime_config)
    if spec is None:
        return runtime_config.python or sys.executable
    result = _build_if_missing(spec)
    if isinstance(result, EnvironmentBuildError):
        raise result
    return str(result / "bin" / "python")


def needs_building(runtime_config: RuntimeConfig) -> bool:
    """Return whether `provide_python` would have to run the installer."""
    spec = get_environment_spec(runtime_config)
    return spec is not None and not _is_complete(_get_cache_directory(spec))


def list_installed_packages(runtime_config: RuntimeConfig) -> list[str]:
    """Return the Python version and each NAME-VERSION in the environment that goldrun built."""
    if get_environment_spec(runtime_config) is None:
        return []
    directory = Path(provide_python(runtime_config)).parent.parent
    paths = directory.glob("lib/python*/site-packages/*.dist-info")
    return sorted(f"{path.parts[-3]}/{path.stem}" for path in paths)


def get_worker_variables(runtime_config: RuntimeConfig) -> dict[str, str]:
    """Return the environment variables of the worker process, including the target's `env`."""
    variables = dict(os.environ)
    is_built = get_environment_spec(runtime_config) is not None
    if runtime_config.python or is_built:
        variables.pop("PYTHONPATH", None)
        variables.pop("PYTHONHOME", None)
    if is_built:  # so that a `command` finds the programs that its packages install
        script_directory = str(Path(provide_python(runtime_config)).parent)
        variables["PATH"] = os.pathsep.join([script_directory, *os.get_exec_path()])
    return variables | runtime_config.env


@functools.cache
def hash_requirements(requirements: tuple[str, ...]) -> list[str]:
    """Return each requirement, or the hash of its file if it names one that exists."""
    paths = map(find_local_path, requirements)
    return [
        hash_file(path) if path and path.is_file() else requirement
        for requirement, path in zip(requirements, paths, strict=True)
    ]


def find_local_path(requirement: str) -> Path | None:
    """Return the file or directory that `requirement` names, or None for a name or a URL."""
    match = LOCAL_PATH.fullmatch(requirement)
    return Path(match[1].strip()) if match else None


@functools.cache
def _get_cache_directory(spec: EnvironmentSpec) -> Path:
    """Return the cache directory of `spec`. It depends on each local wheel's content."""
    from platformdirs import user_cache_path

    indexes = {name: os.environ[name] for name in INDEX_VARIABLES if name in os.environ}
    key = compute_digest(spec, hash_requirements(spec.requirements), indexes, platform.machine())
    cache = os.environ.get("GOLDRUN_CACHE_DIR") or user_cache_path("goldrun")
    return Path(cache, "environments", key).absolute()


def _is_complete(directory: Path) -> bool:
    """Return False if the build was interrupted, or its base interpreter has been removed."""
    return (directory / COMPLETION_MARKER).exists() and (directory / "bin" / "python").exists()


@functools.cache
def _build_if_missing(spec: EnvironmentSpec) -> Path | EnvironmentBuildError:
    """Build `spec` unless it is cached. A failure is returned, so that it is cached too."""
    try:
        directory = _get_cache_directory(spec)
        if not _is_complete(directory):
            directory.parent.mkdir(parents=True, exist_ok=True)
            with acquire_file_lock(directory.with_suffix(".lock")):
                if not _is_complete(directory):
                    _build_environment(spec, directory)
    except (GoldrunError, OSError) as error:
        reason = URL_CREDENTIALS.sub("<redacted>", describe_error(error))
        message = f"cannot install {_format_requirements(spec)}: {reason}"
        return EnvironmentBuildError(redact_text(message, find_secrets()))
    return directory


def _build_environment(spec: EnvironmentSpec, directory: Path) -> None:
    """Recreate `directory` as a virtual environment with the packages of `spec`."""
    LOGGER.info("installing %s", _format_requirements(spec))
    shutil.rmtree(directory, ignore_errors=True)
    python = str(directory / "bin" / "python")
    requirements = tuple(map(_make_absolute, spec.requirements))
    version = spec.python_version or _choose_python_version(requirements)
    install = ("pip", "install", "--python", python, "--compile-bytecode", "--")
    _run_uv("venv", "--no-project", "--python", version, str(directory))
    _run_uv(*install, *requirements)
    # Checked afterwards, since a distribution of another name, such as onnxruntime-gpu, may
    # provide the module, and the usual one would overwrite its files.
    if spec.runtime_module:
        command = [python, "-I", "-c", FIND_MODULE_SCRIPT, spec.runtime_module]
        if subprocess.run(command, check=False).returncode:
            _run_uv(*install, *requirements, spec.runtime_requirement)
    _require_versions(requirements, directory)
    (directory / COMPLETION_MARKER).touch()


def _format_requirements(spec: EnvironmentSpec) -> str:
    """Join the requirements of `spec` with commas, redacting credentials in URLs."""
    return URL_CREDENTIALS.sub("<redacted>", ", ".join(spec.requirements))


def _make_absolute(requirement: str) -> str:
    """Return `requirement` with its local path, if it has one, made absolute."""
    path = find_local_path(requirement)
    if path is None or path.is_absolute():
        return requirement
    return f"{path.absolute()}{requirement.partition(path.name)[2]}"


def _require_versions(requirements: tuple[str, ...], directory: Path) -> None:
    """Raise EnvironmentBuildError if an override in uv's configuration has replaced a version."""
    from importlib.metadata import distributions

    from packaging.requirements import InvalidRequirement, Requirement

    search_path = list(map(str, directory.glob("lib/python*/site-packages")))
    for text in requirements:
        try:
            requirement = Requirement(text)
        except InvalidRequirement:  # a path or a URL
            continue
        for installed in distributions(name=requirement.name, path=search_path):
            is_allowed = requirement.specifier.contains(installed.version, prereleases=True)
            if not (is_allowed or requirement.marker):
                raise EnvironmentBuildError(
                    f"uv installed {requirement.name} {installed.version} instead. "
                    "Remove the override from uv's configuration"
                )


def _choose_python_version(requirements: tuple[str, ...]) -> str:
    """Return the newest version that has wheels of all `requirements`, installed ones first."""
    downloadable_version = ""
    for version in PYTHON_VERSIONS:
        resolve = ("pip", "compile", "--only-binary=:all:", f"--python-version={version}", "-")
        if _try_uv(*resolve, "--no-python-downloads", stdin="\n".join(requirements)):
            if _try_uv("python", "find", "--no-project", version):
                return version
            downloadable_version = downloadable_version or version
    return downloadable_version or PYTHON_VERSIONS[0]


def _try_uv(*arguments: str, stdin: str = "") -> bool:
    """Run uv, and return whether it succeeded."""
    try:
        _run_uv(*arguments, stdin=stdin)
    except EnvironmentBuildError:
        return False
    return True


def _run_uv(*arguments: str, stdin: str = "") -> None:
    """Run uv, and raise EnvironmentBuildError with its reason if it fails."""
    from uv import find_uv_bin

    process = subprocess.run(
        [find_uv_bin(), "--quiet", "--color=never", *arguments],
        input=stdin,
        cwd="/",  # the cache is shared, so no project's own uv settings may apply
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        env={"UV_PYTHON_SEARCH_PATH": _get_interpreter_search_path()} | dict(os.environ),
        check=False,
    )
    if process.returncode:
        reason = " ".join(process.stderr.split()).removeprefix("error: ")
        raise EnvironmentBuildError(reason[:MAX_REASON_LENGTH])


def _get_interpreter_search_path() -> str:
    """Return where uv looks for Pythons: beside goldrun's own, and on PATH.

    A shim of pyenv fails unless its version is selected, so the versions replace the shims.
    """
    directories = [Path(sys.base_prefix, "bin")]
    for directory in map(Path, os.get_exec_path()):
        versions = sorted(directory.parent.glob("versions/*/bin"))
        directories += versions if directory.name == "shims" and versions else [directory]
    return os.pathsep.join(map(str, directories))
