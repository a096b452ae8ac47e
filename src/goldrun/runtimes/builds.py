"""Identify the build of a runtime from its files, without importing it."""

import glob
import importlib.util
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from goldrun.base.errors import GoldrunError
from goldrun.base.files import get_stat_key, list_files_recursively
from goldrun.base.hashes import FileCache, compute_digest
from goldrun.base.text import format_single_line
from goldrun.runtimes.catalog import RuntimeConfig
from goldrun.runtimes.environments import (
    get_worker_variables,
    hash_requirements,
    list_installed_packages,
    provide_python,
)
from goldrun.runtimes.programs import substitute_placeholders
from goldrun.runtimes.redaction import find_secrets, redact_settings, redact_text

CODE_SUFFIXES = {".so", ".dll", ".dylib", ".pyd", ".py"}
# Prefixes of the environment variables that configure runtimes and their libraries.
RUNTIME_VARIABLE_PREFIXES = (
    "ORT_", "OV_", "OPENVINO_", "ONEDNN_", "DNNL_", "MKL_", "MLAS_", "TF_", "TFLITE_", "XNN",
    "ONERT_", "OP_BACKEND", "BACKENDS", "EXECUTOR", "RUY_", "LD_LIBRARY_PATH", "LD_PRELOAD",
    "DYLD_", "NVIDIA_TF32", "NUM_THREADS", "FP16_ENABLE", "CPU_MEMORY_PLANNER", "USE_SCHEDULER",
    "PROFILING_MODE", "USE_MMAPED_DATA", "ACL_", "NCNN_",
)  # fmt: skip
LOCATE_MODULE_SCRIPT = (
    "import importlib.util as u, sys; del sys.path[0]; s = u.find_spec(sys.argv[1]); "
    "print(s.origin if s and s.origin else '')"
)
COMMAND_TIMEOUT_SECONDS = 120
ENVIRONMENT_SOURCE = "the reference's `env` or `packages`"
SOURCE_HASH_LENGTH = 16  # the length of a source's hash in a manifest

Command = tuple[str, ...]


@dataclass(frozen=True)
class Fingerprint:
    """List the configured files and command that identify a build which goldrun cannot inspect."""

    files: tuple[str, ...] = ()
    command: tuple[str, ...] = ()


@dataclass(frozen=True)
class Build:
    """Hold the identity of a runtime on one host, and the inputs that it was computed from."""

    key: str | None  # None if the build is not fully identified, so no result may be reused
    file_signatures: dict[str, str] = field(default_factory=dict)
    commands: tuple[Command, ...] = ()
    command_output: bytes = b""

    def is_unchanged(self) -> bool:
        """Return False if a file or a command's output has changed since `key` was computed."""
        if any(get_stat_key(path) != recorded for path, recorded in self.file_signatures.items()):
            return False
        try:
            return _run_fingerprint_commands(self.commands) == self.command_output
        except FingerprintError:
            return False


class RuntimeMissingError(GoldrunError):
    pass


class FingerprintError(GoldrunError):
    """Report that a fingerprint's command failed, or that its files are missing."""


def identify_build(
    runtime_config: RuntimeConfig, fingerprint: Fingerprint | None, cache: FileCache
) -> Build:
    """Return the runtime's build on this host, apart from the libraries that a worker reports."""
    plugin, files = runtime_config.plugin, _list_runtime_files(runtime_config)
    if fingerprint is None and (not plugin.package or plugin.uses_device(runtime_config.settings)):
        return Build(None)
    fingerprint = fingerprint or Fingerprint()
    files += [path for pattern in fingerprint.files for path in _glob_files(pattern)]
    commands = (
        *expand_for_each_device(fingerprint.command, runtime_config),
        *plugin.list_build_commands(runtime_config),
    )
    output = _run_fingerprint_commands(commands)
    variable_names = (name for name in os.environ if name.startswith(RUNTIME_VARIABLE_PREFIXES))
    variables = {name: os.environ[name] for name in variable_names}
    signatures = {str(path): get_stat_key(path) for path in files}
    hashes = [(path.name, cache.get_hash(path)) for path in files]
    key = compute_digest(hashes, output, variables, list_installed_packages(runtime_config))
    return Build(key, signatures, commands, output)


def hash_model_sources(
    runtime_config: RuntimeConfig, fingerprint: Fingerprint | None, model: Path, cache: FileCache
) -> dict[str, str]:
    """Return the hash of each part of the source model that `model` was exported from, if any."""
    plugin, fingerprint = runtime_config.plugin, fingerprint or Fingerprint()
    if not plugin.runs_source_model:
        return {}
    files = [path for pattern in fingerprint.files for path in _glob_files(pattern)]
    files = plugin.list_companion_files(model) + files
    hashes = plugin.hash_sources(runtime_config.settings, files, cache)
    variables = redact_settings({"options": runtime_config.env})
    hashes[ENVIRONMENT_SOURCE] = compute_digest(
        (variables, hash_requirements(runtime_config.packages))
    )
    if fingerprint.command:
        output = _run_fingerprint_commands([fingerprint.command])
        hashes["the fingerprint command's output"] = compute_digest(output)
    return {name: file_hash[:SOURCE_HASH_LENGTH] for name, file_hash in hashes.items()}


def _list_runtime_files(runtime_config: RuntimeConfig) -> list[Path]:
    """Return the code, programs and libraries that the runtime's settings name."""
    plugin = runtime_config.plugin
    modules = list(plugin.list_build_modules(runtime_config.settings))
    if plugin.package:
        modules.append(plugin.package)
    if _is_third_party(runtime_config):
        modules.append(plugin.implementation.partition(":")[0])
    files = [
        path for name in modules for path in list_code_files(name.partition(".")[0], runtime_config)
    ]
    return files + plugin.list_build_files(runtime_config)


def _is_third_party(runtime_config: RuntimeConfig) -> bool:
    """Return whether the runtime's implementation is outside goldrun's own code."""
    return not runtime_config.plugin.implementation.startswith("goldrun.")


def expand_for_each_device(
    command: Sequence[str], runtime_config: RuntimeConfig
) -> tuple[Command, ...]:
    """Return the distinct commands that result from substituting each device in `command`."""
    placeholders = [{"device": device} for device in runtime_config.devices] or [{}]
    commands = (tuple(substitute_placeholders(command, values)) for values in placeholders)
    return tuple(dict.fromkeys(commands)) if command else ()


def require_python(runtime_config: RuntimeConfig) -> str:
    """Return the worker's interpreter, or raise RuntimeMissingError if it is not executable."""
    python = provide_python(runtime_config)
    if not shutil.which(python):
        raise RuntimeMissingError(f"python: '{python}' is not found, or not executable")
    return python


def list_code_files(package: str, runtime_config: RuntimeConfig) -> list[Path]:
    """Return the files of `package` as the worker would import it."""
    module = _locate_module(package, runtime_config)
    if module.stem != "__init__":
        return [module]
    directories = (module.parent, module.parent.with_name(f"{package}.libs"))
    paths = (path for directory in directories for path in list_files_recursively(directory))
    if not _is_third_party(runtime_config):  # any file of a third party may affect results
        paths = (path for path in paths if path.suffix in CODE_SUFFIXES or ".so." in path.name)
    return [path for path in paths if path.parent.name != "__pycache__" and path.is_file()]


def _locate_module(package: str, runtime_config: RuntimeConfig) -> Path:
    """Return the file that the worker imports for `package`; raise if it is missing."""
    python = require_python(runtime_config)
    if python != sys.executable or "PYTHONPATH" in runtime_config.env:
        command = (python, "-c", LOCATE_MODULE_SCRIPT, package)
        try:
            output = _capture_output(command, get_worker_variables(runtime_config))
        except (OSError, subprocess.SubprocessError) as error:
            raise RuntimeMissingError(f"cannot identify the build: {error}") from error
        origin = os.fsdecode(output).strip()
    else:
        spec = importlib.util.find_spec(package)
        origin = (spec.origin or "") if spec else ""
    if origin:
        return Path(origin)
    if package != runtime_config.plugin.package:
        raise RuntimeMissingError(f"the module '{package}' is not installed for {python}")
    name, requirement = runtime_config.runtime, runtime_config.plugin.install
    raise RuntimeMissingError(
        f"the runtime '{name}' is not installed. Add `packages: [{requirement}]` beside "
        f"`runtime`, or install it with: uv pip install --python {python} {requirement}"
    )


def _glob_files(pattern: str) -> list[Path]:
    """Return the files that `pattern` matches, expanding directories; raise if no match."""
    names = [pattern] if Path(pattern).exists() else glob.glob(pattern, recursive=True)  # noqa: PTH207
    if not names:
        raise FingerprintError(f"fingerprint: '{pattern}' matches no file")
    paths = sorted(map(Path, names))
    return [
        file
        for path in paths
        for file in (list_files_recursively(path) if path.is_dir() else [path])
    ]


def _run_fingerprint_commands(commands: Sequence[Command]) -> bytes:
    """Run `commands` in order, and return their outputs joined by NUL bytes."""
    return b"\0".join(map(_run_fingerprint_command, commands))


def _run_fingerprint_command(command: Command) -> bytes:
    """Return the output of `command`, or raise FingerprintError with the cause."""
    try:
        return _capture_output(command)
    except subprocess.CalledProcessError as error:
        output = format_single_line(
            redact_text(error.output.decode(errors="replace"), find_secrets())
        )
        cause = f"exited with status {error.returncode}{': ' if output else ''}{output}"
    except subprocess.TimeoutExpired:
        cause = f"timed out after {COMMAND_TIMEOUT_SECONDS} s"
    except OSError as error:
        cause = f"cannot be started: {error.strerror}"
    raise FingerprintError(f"fingerprint: cannot identify the build, since {command[0]} {cause}")


def _capture_output(command: Command, variables: dict[str, str] | None = None) -> bytes:
    """Run `command` and return its stdout, with stderr unless `variables` is given."""
    return subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL if variables else subprocess.STDOUT,
        env=variables,
        timeout=COMMAND_TIMEOUT_SECONDS,
        check=True,
    ).stdout
