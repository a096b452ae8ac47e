"""Resolution of a `reference` or `targets` entry into a target."""

from pathlib import Path

from goldrun.base.errors import GoldrunError
from goldrun.base.hashes import hash_file
from goldrun.config.discovery import create_missing_file_error
from goldrun.config.packages import find_runtime_in_packages, validate_environment_keys
from goldrun.config.project import DEFAULT_TARGET, REFERENCE, Target
from goldrun.config.schema import RuntimeEntry
from goldrun.runtimes.catalog import BUILT_IN_PLUGINS, RuntimeConfig, load_plugin, scan_entry_points
from goldrun.runtimes.functions import parse_function_spec


def build_target(name: str, entry: RuntimeEntry | None) -> Target:
    """Resolve `entry`, or raise GoldrunError if its settings cannot work."""
    if entry is None:
        return Target(name, RuntimeConfig(""))
    settings = entry.get_settings()
    # A target that is named after one runtime and silently ran another would pass wrongly.
    runtime = entry.runtime or find_runtime_by_name(name)
    if settings and not runtime:
        runtime = _find_runtime_with_settings(*settings)
    runtime = runtime or find_runtime_in_packages(entry.packages)
    python = str(Path(entry.python).expanduser()) if entry.python.startswith("~") else entry.python
    validate_environment_keys(python, entry.conda, entry.packages, entry.python_version)
    runtime_config = RuntimeConfig(
        runtime,
        settings,
        entry.threads,
        str(get_conda_link(entry.conda) / "bin" / "python") if entry.conda else python,
        entry.env,
        tuple(entry.devices),
        entry.retries,
        entry.give_up,
        tuple(entry.packages),
        entry.python_version,
        is_source_model=name == REFERENCE and RuntimeConfig(runtime).plugin.runs_source_model,
    )
    _validate_runtime_config(runtime_config)
    return Target(
        name,
        runtime_config,
        getattr(entry, "tolerance", None),
        entry.fingerprint,
        entry.max_parallel,
        entry.resources,
        entry.conda,
        getattr(entry, "min_offloaded", None),
    )


def _validate_runtime_config(runtime_config: RuntimeConfig) -> None:
    """Raise GoldrunError if the runtime rejects the settings, or the `devices` have no effect."""
    plugin = runtime_config.plugin
    for key in runtime_config.settings:
        if key not in plugin.settings:
            raise GoldrunError(
                f"'{key}' is a setting of {_find_runtime_with_settings(key)}. "
                f"{runtime_config.runtime} takes {', '.join(plugin.settings) or 'none'}"
            )
    plugin.validate_settings(runtime_config)
    command = plugin.get_command(runtime_config.settings, "command")
    templates = [*command, *runtime_config.env.values()]
    if runtime_config.devices and "{device}" not in " ".join(templates):
        raise GoldrunError(
            'devices: put "{device}" in `command` or `env`, or every job would use the same one'
        )
    if len(set(runtime_config.devices)) < len(runtime_config.devices):
        raise GoldrunError("devices: list each one once")
    for path in map(Path, plugin.list_required_files(runtime_config.settings)):
        if not path.is_file():
            raise create_missing_file_error(path)


def require_function_file(function: str) -> None:
    """Raise GoldrunError if the Python file that `function` refers to does not exist."""
    file = parse_function_spec(function)[0]
    if not file.is_file():
        raise create_missing_file_error(file)


def get_conda_link(file: str) -> Path:
    """Return the symlink to the conda environment of `file`, which exists after its first use."""
    if not Path(file).is_file():
        raise create_missing_file_error(Path(file))
    return Path(".snakemake", "goldrun-envs", hash_file(Path(file))[:16])


def find_runtime_by_name(target_name: str) -> str:
    """Return the built-in or plugin runtime that is named `target_name`, or an empty string."""
    if target_name.lower() in BUILT_IN_PLUGINS:
        return target_name.lower()
    if target_name in (DEFAULT_TARGET, REFERENCE):
        return ""  # avoids the entry point scan for most configs
    return target_name.lower() if target_name.lower() in scan_entry_points() else ""


def _find_runtime_with_settings(*keys: str) -> str:
    """Return the first built-in runtime that has the most of the settings `keys`."""
    return max(BUILT_IN_PLUGINS, key=lambda name: len(load_plugin(name).settings.keys() & keys))
