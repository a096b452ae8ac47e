"""Define the interface of a runtime plugin, and load plugins by name.

A plugin describes a runtime to the planner and the jobs. It imports neither the runtime itself,
nor numpy, nor pydantic. The class that runs models in the worker is a `protocol.Runtime`.
"""

from __future__ import annotations

import functools
import importlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol, runtime_checkable

from goldrun.base.errors import GoldrunError, suggest_name

if TYPE_CHECKING:  # a worker may import this module, and has no msgspec
    from goldrun.base.hashes import FileCache

ENTRY_POINT_GROUP = "goldrun.runtimes"
# These are entry points too. They are listed here, since scanning would slow down every job.
BUILT_IN_PLUGINS = {
    "onnxruntime": "goldrun.runtimes.onnxruntime.plugin:PLUGIN",
    "onnx-reference": "goldrun.runtimes.onnx_reference.plugin:PLUGIN",
    "litert": "goldrun.runtimes.litert.plugin:PLUGIN",
    "openvino": "goldrun.runtimes.openvino.plugin:PLUGIN",
    "onert": "goldrun.runtimes.onert.plugin:PLUGIN",
    "command": "goldrun.runtimes.command.plugin:PLUGIN",
    "python": "goldrun.runtimes.python.plugin:PLUGIN",
}
CPU_NAMES = ("cpu", "cpuexecutionprovider", "ruy", "xnnpack")  # of devices, providers and backends

Settings = dict[str, Any]
CommandStage = Literal["setup", "command", "teardown"]


@dataclass(frozen=True)
class Setting:
    """Declare the values that one of a runtime's config keys accepts."""

    type: Any = str  # any type that pydantic validates; a `list[str]` also accepts one string
    is_file: bool = False  # it names local files, so a URL is an error
    is_command: bool = False  # it is an argument list, so one string is an error
    min_length: int = 0
    ignore_case: bool = False  # the value is converted to lower case


@dataclass(frozen=True)
class RuntimeConfig:
    """Hold a runtime's name, settings and environment."""

    runtime: str
    settings: dict[str, Any] = field(default_factory=dict)
    threads: int = 1
    python: str = ""
    env: dict[str, str] = field(default_factory=dict)
    devices: tuple[str, ...] = ()  # a pool, from which each job acquires one device
    retries: int = 0
    give_up: bool = True  # enables the circuit breaker for timeouts
    packages: tuple[str, ...] = ()  # requirements of an environment that goldrun builds
    python_version: str = ""  # of that environment
    is_source_model: bool = False  # it is a Python function that serves as the reference

    @property
    def plugin(self) -> RuntimePlugin:
        """Return the plugin of `runtime`, or one with only defaults if `runtime` is empty."""
        return load_plugin(self.runtime) if self.runtime else RuntimeInfo("", ())


@runtime_checkable
class RuntimePlugin(Protocol):
    """Describe a runtime. An entry point in the group `goldrun.runtimes` names an instance.

    The values and method bodies here are the defaults, which `RuntimeInfo` inherits.
    """

    implementation: str  # "module:class" of the `protocol.Runtime`
    formats: tuple[str, ...]  # empty: it accepts any file
    package: str  # the import name of the library that runs the model
    install: str  # the name of that library for pip

    # Configuration
    settings: Mapping[str, Setting] = {"options": Setting(dict[str, Any])}
    per_model_keys: tuple[str, ...] = ()  # settings that can change without restarting the worker
    name_keywords: tuple[str, ...] = ()  # words in a target's name that suggest this runtime
    is_implied_by_package: bool = True  # listing `install` in `packages` selects this runtime
    needs_older_python: bool = False  # if so, goldrun builds an environment by default
    worker_requirements: tuple[str, ...] = ("numpy",)  # of every environment that goldrun builds

    # Capabilities
    anonymous: bool = False  # it cannot name tensors, so goldrun reads the names from the model
    renames: bool = False  # it may change tensor names, so it is given the model's
    overwrites_outputs: bool = False  # it corrupts an output that also feeds a later node
    starts_afresh: bool = False  # each case starts with no state, so no model needs a reload
    keeps_state: bool = False  # a model's variables persist from one `run` to the next
    supports_signatures: bool = False  # it can run each signature of a TFLite model
    runs_user_code: bool = False  # that code receives the model's path, and may read nearby files
    runs_source_model: bool = False  # it may ignore the model file and run its source model
    runs_external_program: bool = False  # its thread count and causes of failure are unknown

    # Analyses
    reproducer_keys: tuple[str, ...] = ()  # the settings that `render_reproducer` applies
    calibration_settings: Sequence[Settings] = ()  # the alternatives that `calibrate` compares
    max_calibration_bytes: int | None = None  # `calibrate` skips this runtime for a larger model
    intermediate_settings: Mapping[str, Any] = {}  # tried first to read intermediate tensors
    module_tracer: str = ""  # "module:class" of a Runtime that traces a source model's modules

    def takes(self, model_format: str) -> bool:
        """Return whether the runtime can load a model in `model_format`."""
        return not self.formats or model_format in self.formats

    def validate_settings(self, runtime_config: RuntimeConfig) -> None:
        """Raise GoldrunError if the settings have valid types but cannot work."""
        return

    def uses_device(self, settings: Settings) -> bool:
        """Return whether `settings` select a device, whose results are repeated and not cached.

        By default, any setting or option other than a CPU's name may select one.
        """
        values = [value for key, value in settings.items() if key != "options"]
        return selects_device([*values, *settings.get("options", {}).values()])

    def get_requested_precision(self, settings: Settings) -> str:
        """Return the floating-point precision that `settings` request: "f32", "f16" or "bf16"."""
        return "f32"

    def get_command(self, settings: Settings, stage: CommandStage) -> Sequence[str]:
        """Return the user's command for `stage`, with its placeholders, or an empty sequence."""
        return ()

    def list_required_files(self, settings: Settings) -> list[str]:
        """Return the files that must exist when the config is loaded."""
        values = [
            settings.get(key, []) for key, setting in self.settings.items() if setting.is_file
        ]
        return [path for value in values for path in ([value] if isinstance(value, str) else value)]

    def list_build_files(self, runtime_config: RuntimeConfig) -> list[Path]:
        """Return the files outside `package` whose content identifies the build."""
        paths = map(Path, self.list_required_files(runtime_config.settings))
        return list(filter(Path.is_file, paths))

    def list_build_modules(self, settings: Settings) -> list[str]:
        """Return the Python modules other than `package` whose files identify the build."""
        return []

    def list_build_commands(self, runtime_config: RuntimeConfig) -> list[tuple[str, ...]]:
        """Return the commands whose output identifies the build."""
        return []

    def list_companion_files(self, model: Path) -> list[Path]:
        """Return the files beside `model` that the runtime may read."""
        return []

    def hash_sources(
        self, settings: Settings, files: list[Path], cache: FileCache
    ) -> dict[str, str]:
        """Return the hash of each part of the source model, including `files`, by its name."""
        return {
            str(path): cache.get_hash(path) for path in files if path.parent.name != "__pycache__"
        }

    def get_simulation_settings(self, settings: Settings) -> Settings:
        """Return the settings with which noise is simulated. They must not select a device."""
        return {}

    def get_secondary_reference(
        self, runtime_config: RuntimeConfig, model_format: str
    ) -> tuple[RuntimeConfig, str] | None:
        """Return a runtime that cross-checks this one on edge cases, and its name in messages."""
        return None

    def render_reproducer(self, settings: Settings, threads: int) -> tuple[str, list[str]] | None:
        """Return the import statement of `repro.py`, and the lines that run the model.

        The lines read the path `model` and the dict `inputs`, and assign the output to `got`.
        They must insert each setting with `repr`, since a secret is an `EnvironmentLookup`.
        """
        return None

    def list_optimizer_passes(self, settings: Settings) -> Sequence[str]:
        """Return the graph optimizations that `settings` enable, in the order of application."""
        return ()

    def disable_optimizer_passes(self, settings: Settings, passes: Sequence[str]) -> Settings:
        """Return a copy of `settings` that also disables `passes`."""
        return settings


class RuntimeInfo(RuntimePlugin):
    """Implement `RuntimePlugin` with defaults, which keywords or a subclass override."""

    def __init__(
        self,
        implementation: str,
        formats: tuple[str, ...],
        package: str = "",
        install: str = "",
        settings: Mapping[str, Setting] | Sequence[str] | None = None,
        **overrides: Any,
    ) -> None:
        """Create a plugin. `settings` may also be a sequence of the built-in runtimes' keys."""
        self.implementation, self.formats = implementation, formats
        self.package, self.install = package, install
        if isinstance(settings, Sequence):
            built_in = collect_built_in_settings()
            settings = {key: built_in.get(key, Setting(Any)) for key in settings}
        if settings is not None:
            self.settings = settings
        for name, value in overrides.items():
            if not hasattr(self, name):
                raise TypeError(f"RuntimeInfo has no attribute '{name}'")
            setattr(self, name, value)


def selects_device(names: Iterable[object]) -> bool:
    """Return whether any of `names` selects a device other than the CPU."""
    return any(str(name).strip().lower() not in CPU_NAMES for name in names)


@functools.cache
def load_plugin(name: str) -> RuntimePlugin:
    """Load the plugin of the runtime `name`, or raise GoldrunError if there is none."""
    entry_point = BUILT_IN_PLUGINS.get(name) or scan_entry_points().get(name)
    if entry_point is None:
        raise GoldrunError(
            f"no runtime '{name}'. {suggest_name(name, BUILT_IN_PLUGINS | scan_entry_points())}"
        )
    module, _, attribute = entry_point.partition(":")
    plugin: RuntimePlugin = attrgetter(attribute)(importlib.import_module(module))
    return plugin


@functools.cache
def scan_entry_points() -> dict[str, str]:
    """Return the "module:attribute" of each installed plugin, by the name of its runtime."""
    from importlib.metadata import entry_points

    installed = entry_points(group=ENTRY_POINT_GROUP)
    return {
        name: f"{installed[name].module}:{installed[name].attr}" for name in sorted(installed.names)
    }


def collect_built_in_settings() -> dict[str, Setting]:
    """Return the settings of all built-in runtimes. A shared key has identical declarations."""
    plugins = map(load_plugin, BUILT_IN_PLUGINS)
    return {key: setting for plugin in plugins for key, setting in plugin.settings.items()}
