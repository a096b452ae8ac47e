"""Validate a target's `function`, and list the files that it depends on."""

from dataclasses import replace
from pathlib import Path

from goldrun.base.errors import GoldrunError
from goldrun.base.hashes import FileCache, compute_digest
from goldrun.runtimes.builds import require_python
from goldrun.runtimes.catalog import RuntimeConfig, RuntimeInfo, Setting, Settings
from goldrun.runtimes.functions import (
    find_dependencies,
    find_sibling_checkpoints,
    parse_function_spec,
)

PREPARER = "goldrun.runtimes.python.preparer:Preparer"
LIST_PACKAGES_SCRIPT = (
    "import importlib.metadata as m, sys; del sys.path[0]; "
    "print(sorted(f'{dist.name} {dist.version}' for dist in m.distributions()))"
)


class PythonPlugin(RuntimeInfo):
    anonymous = keeps_state = runs_user_code = runs_source_model = True
    module_tracer = "goldrun.runtimes.python.module_trace:ModuleTrace"

    def validate_settings(self, runtime_config: RuntimeConfig) -> None:
        """Raise GoldrunError unless `function` is set."""
        if "function" not in runtime_config.settings:
            raise GoldrunError("give the `function` that loads the model, as in ref.py:load")

    def uses_device(self, settings: Settings) -> bool:
        """Return False, since the settings do not identify the function's device."""
        return False

    def list_required_files(self, settings: Settings) -> list[str]:
        """Return the Python file that the `function` setting names."""
        return [str(parse_function_spec(settings["function"])[0])]

    def list_build_files(self, runtime_config: RuntimeConfig) -> list[Path]:
        """Return the function's file, its local imports and the data files they name."""
        require_python(runtime_config)
        return find_dependencies(runtime_config.settings["function"])

    def list_build_commands(self, runtime_config: RuntimeConfig) -> list[tuple[str, ...]]:
        """Return a command that prints the worker's installed packages and versions."""
        return [(require_python(runtime_config), "-c", LIST_PACKAGES_SCRIPT)]

    def list_companion_files(self, model: Path) -> list[Path]:
        """Return the checkpoints beside `model` that have its stem."""
        return find_sibling_checkpoints(model)

    def hash_sources(
        self, settings: Settings, files: list[Path], cache: FileCache
    ) -> dict[str, str]:
        """Return the hashes of `files`, the function's dependencies and its name."""
        function = settings["function"]
        hashes = super().hash_sources(settings, [*find_dependencies(function), *files], cache)
        return hashes | {"the function's name": compute_digest(parse_function_spec(function)[1])}


def build_preparer_config(reference: RuntimeConfig, function: str) -> RuntimeConfig:
    """Return a config that runs the `prepare` function in the environment of `reference`."""
    return replace(reference, runtime="python", settings={"prepare": function}, devices=())


PLUGIN = PythonPlugin(
    "goldrun.runtimes.python.runtime:PythonFunction",
    (),
    settings={"function": Setting(is_file=True)},
)
