"""The shell commands that a report suggests."""

import json
import shlex
from functools import partial
from pathlib import Path

from goldrun.analysis.localization.explanation import Reproducer
from goldrun.config.project import RunOptions
from goldrun.pipeline.results.records import Pair
from goldrun.report.statuses import ACCEPTED_STATUSES, StatusRow
from goldrun.runtimes.redaction import redact_settings
from goldrun.storage.manifest import EXPECTED, INPUT

APPROVE_WARNING = "it changes the golden for every target"
ENVIRONMENT_KEYS = ("python", "packages", "python_version")
YAML_KEYWORDS = ("true", "false", "yes", "no", "on", "off", "null")


def suggest_commands(options: RunOptions, pair: Pair, row: StatusRow) -> dict[str, str]:
    """Return the commands that reproduce or resolve the failure in `row`, by purpose."""
    join, model, case = partial(_join_command, options), pair.model, row.result.case.name
    model_flag, target_flag = f"--model={model}", f"--target={pair.target}"
    match row.result.error.kind if row.result.error else None:
        case "missing":
            return {"record": join("record")} if case else {}
        case "vanished":
            return {"prune": join("prune", model_flag)}
        case "golden":
            return {"verify": join("verify", model_flag)}
        case "stale":
            return {"replace": join("record", "--replace", model_flag, "--reason=WHY")}
        case "unfinished":
            return {"resume": join("check")}
    commands = {"replay": join("run", target_flag, f"--case={case}", model=model)}
    if row.result.failed:
        commands["explain"] = join("explain", target_flag, model=model)
        # Such goldens are the source model's outputs, which the export's must not replace.
        from_source = pair.imported or (pair.reference and pair.reference.plugin.runs_source_model)
        if row.status not in ACCEPTED_STATUSES and not from_source:
            commands["approve"] = join("approve", model_flag, target_flag, "--reason=WHY")
    return commands


def format_reproduce_command(
    options: RunOptions, pair: Pair, case: str, reproducer: Reproducer, directory: Path
) -> str:
    """Return a command that runs the reproducer in `directory` and compares its outputs.

    It spells out the target's settings, unless the target has `env` or a secret.
    """
    target_flag, config = f"--target={pair.target}", pair.runtime_config
    if reproducer.golden:
        return _join_command(options, "run", target_flag, f"--case={case}", model=pair.model)
    files = [str(directory / reproducer.model), f"--load={directory / INPUT}", "--dump=got.h5"]
    has_url = any("://" in requirement for requirement in config.packages)
    if config.env or has_url or redact_settings(config.settings) != config.settings:
        run = options.build_command("run", *files, target_flag)
    else:
        environment = {key: getattr(config, key) for key in ENVIRONMENT_KEYS}
        settings = config.settings | {key: value for key, value in environment.items() if value}
        if config.threads > 1:
            settings["threads"] = config.threads
        flags = (f"--set={key}={_to_yaml(value)}" for key, value in settings.items())
        run = ["goldrun", "run", *files, f"--runtime={config.runtime}", *flags]
    preset = [] if reproducer.tolerance == "default" else [f"--preset={reproducer.tolerance}"]
    diff = ["goldrun", "diff", *preset, str(directory / EXPECTED), "got.h5"]
    return f"{shlex.join(run)} && {shlex.join(diff)}"


def _join_command(options: RunOptions, *arguments: str, model: str = "") -> str:
    """Return a shell-quoted goldrun command, with `model` as its positional argument."""
    command = [*options.build_command(*arguments)]
    if model:
        command += ["--", model] if model.startswith("-") else [model]
    return shlex.join(command)


def _to_yaml(value: object) -> str:
    """Return `value` as inline YAML: a bare identifier if that is safe, or else JSON."""
    if isinstance(value, str) and value.isidentifier() and value.lower() not in YAML_KEYWORDS:
        return value
    return json.dumps(value, ensure_ascii=False)
