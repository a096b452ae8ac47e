"""Validate the commands of a target, and list the programs and files that they name."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, get_args

from goldrun.base.errors import GoldrunError, suggest_name
from goldrun.runtimes.builds import RuntimeMissingError, expand_for_each_device
from goldrun.runtimes.catalog import CommandStage, RuntimeConfig, RuntimeInfo, Setting, Settings
from goldrun.runtimes.environments import get_worker_variables

CASE_PLACEHOLDERS = ("input", "output", "input_count")
PLACEHOLDERS = ("model", "device", "setup_id", *CASE_PLACEHOLDERS)
PLACEHOLDER = re.compile(r"(?<!\$)\{(\w+)\}")  # ${name} is a shell variable
WORD_SEPARATORS = re.compile(r"""[\s=,;&|<>()'"]+""")  # in `--script=run.py` or a shell command
SETTINGS = {
    "command": Setting(is_command=True),
    "setup": Setting(is_command=True),
    "teardown": Setting(is_command=True),
    "exchange": Setting(Literal["h5", "npz", "onert_run", "circle-interpreter", "tflite_run"]),
}


class CommandPlugin(RuntimeInfo):
    settings = SETTINGS
    name_keywords = ("tvm", "iree", "ncnn", "mnn", "executorch", "pytorch", "snpe", "rknn")
    worker_requirements = ("numpy", "h5py", "msgspec")
    anonymous = starts_afresh = runs_user_code = runs_external_program = True

    def validate_settings(self, runtime_config: RuntimeConfig) -> None:
        """Raise GoldrunError if `command` lacks `{output}`, or a placeholder is invalid."""
        if "{output}" not in " ".join(self.get_command(runtime_config.settings, "command")):
            raise GoldrunError(
                'give a `command` that writes to "{output}", '
                'as in [PROGRAM, "{model}", --load, "{input}", --dump, "{output}"]'
            )
        for stage in get_args(CommandStage):
            command = self.get_command(runtime_config.settings, stage)
            for name in PLACEHOLDER.findall(" ".join(command)):
                _validate_placeholder(name, stage, runtime_config)

    def uses_device(self, settings: Settings) -> bool:
        """Return False, since the settings do not identify the program's device."""
        return False

    def get_command(self, settings: Settings, stage: CommandStage) -> Sequence[str]:
        return tuple(settings.get(stage, ()))

    def list_build_files(self, runtime_config: RuntimeConfig) -> list[Path]:
        """Return each command's executable, and the existing files in its arguments."""
        files = []
        for stage in get_args(CommandStage):
            command = self.get_command(runtime_config.settings, stage)
            for program, *arguments in expand_for_each_device(command, runtime_config):
                files += [_find_program(program, runtime_config), *_find_argument_files(arguments)]
        return files


def _validate_placeholder(name: str, stage: CommandStage, runtime_config: RuntimeConfig) -> None:
    """Raise GoldrunError if the placeholder `name` is misspelled, or has no value in `stage`."""
    if name not in PLACEHOLDERS and (hint := suggest_name(name, PLACEHOLDERS)).startswith("Did"):
        raise GoldrunError(f"{stage}: there is no placeholder {{{name}}}. {hint}")
    if name in CASE_PLACEHOLDERS and stage != "command":
        raise GoldrunError(f"{stage} runs once for each model, so {{{name}}} belongs in `command`")
    if name == "device" and not runtime_config.devices:
        raise GoldrunError(f"{stage}: {{device}} needs `devices`, the list to take it from")


def _find_program(name: str, runtime_config: RuntimeConfig) -> Path:
    """Return the executable that `name` resolves to on the worker's PATH."""
    path = shutil.which(name, path=get_worker_variables(runtime_config).get("PATH"))
    if path is None:
        raise RuntimeMissingError(f"the program '{name}' is not found, or not executable")
    return Path(path)


def _find_argument_files(arguments: Sequence[str]) -> list[Path]:
    """Return the existing files that `arguments`, or words within them, name."""
    words = [word for text in arguments for word in (text, *WORD_SEPARATORS.split(text))]
    return [path for path in map(Path, dict.fromkeys(words)) if path.is_file()]


PLUGIN = CommandPlugin("goldrun.runtimes.command.runtime:CommandRuntime", ())
