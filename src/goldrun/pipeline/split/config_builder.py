"""The config of a split project, derived from the source project's config."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

import yaml

from goldrun.config.loading import ConfigSource
from goldrun.config.project import DEFAULT_TARGET, REFERENCE, Model, Project, Target
from goldrun.config.targets import build_target
from goldrun.graph.formats import FORMATS, detect_format, get_format_name
from goldrun.pipeline.split.directory import SHEET_DIRECTORY
from goldrun.pipeline.split.paths import rebase_paths
from goldrun.pipeline.split.rows import NewOperator, Row
from goldrun.runtimes.catalog import RuntimeConfig, load_plugin

INHERITED_KEYS = ("seeds", "edges", "timeout", "tolerance", "keep_dumps", "explain")
CONFIG_HEADER = """\
# One-operator models, from `goldrun split`. split.json says where each came from.
# Splitting again leaves this file, or a sheet, alone once you have edited it.
"""


def select_reference_config(model: Model) -> RuntimeConfig:
    """Return the model's reference, or its format's default if that cannot run one operator."""
    runtime_config = model.reference.resolve_runtime_config(model.path)
    if runtime_config is None or runtime_config.plugin.runs_user_code:
        return RuntimeConfig(detect_format(Path(model.path)).default_runtime)
    return runtime_config


class SplitConfigBuilder:
    def __init__(
        self,
        source: ConfigSource,
        project: Project,
        output_directory: Path,
        operator_formats: set[str],
        incompatible_targets: set[str],
    ) -> None:
        self._source_config, self._project = source.read_merged_config(), project
        self._edge_settings = source.load_config().edges
        self._path_prefix = os.path.relpath(Path.cwd(), output_directory.resolve())
        self._reference = build_target(REFERENCE, source.load_config().reference)
        reason = "its function cannot run single-operator models"
        self.dropped_targets = dict.fromkeys(sorted(incompatible_targets), reason)
        self._formats_by_target: dict[str, set[str]] = {}
        for target in project.targets:
            if target.name in incompatible_targets:
                continue
            if formats := operator_formats & self._get_supported_formats(target):
                self._formats_by_target[target.name] = formats
            else:
                self.dropped_targets[target.name] = "it runs only variants, or other formats"
        if unsupported := operator_formats.difference(*self._formats_by_target.values()):
            self._formats_by_target.setdefault(DEFAULT_TARGET, unsupported)

    def build_config(self) -> str:
        """Return the YAML text of the split project's config."""
        source = self._source_config
        config: dict[str, Any] = {"models": [f"{SHEET_DIRECTORY}/*.csv"], "keep_dumps": "failed"}
        config |= {key: source[key] for key in INHERITED_KEYS if key in source}
        if not config.get("seeds"):  # the source project has only named cases
            config.pop("seeds", None)
        if isinstance(config.get("tolerance"), dict):  # chosen for a full model's accumulated error
            del config["tolerance"]
        if source.get("reference") and self._has_shared_reference:
            config["reference"] = self._rebase_entry(source["reference"])
        targets = source.get("targets") or {}
        config["targets"] = {
            name: {}
            if name in self.dropped_targets
            else self._rebase_entry(targets.get(name) or {})
            for name in self._formats_by_target
        }
        return CONFIG_HEADER + yaml.safe_dump(config, sort_keys=False, allow_unicode=True)

    def build_row(self, operator: NewOperator) -> Row:
        """Return the sheet row of `operator`, with a reference if that is not the shared one."""
        row = operator.to_row(list(self._edge_settings.only), list(self._edge_settings.exclude))
        model = next(m for m in self._project.models if m.name == operator.source_model)
        runtime_config = select_reference_config(model)
        shared = self._reference if self._has_shared_reference else build_target(REFERENCE, None)
        if runtime_config != shared.resolve_runtime_config(model.path):
            row["reference"] = self._rebase_entry(_to_config_entry(runtime_config, model.reference))
        return self.apply_targets(row)

    def apply_targets(self, row: Row) -> Row:
        """Return `row` with a `targets` cell only if a target accepts its file but must skip it."""
        format_name, formats = Path(row["path"]).suffix[1:], self._formats_by_target
        row = {column: cell for column, cell in row.items() if column != "targets"}
        accepting = (t.name for t in self._project.targets if t.resolve_runtime_config(row["path"]))
        if any(name in formats and format_name not in formats[name] for name in accepting):
            row["targets"] = [name for name in formats if format_name in formats[name]]
        return row

    @property
    def _has_shared_reference(self) -> bool:
        """Return whether the split project can reuse the reference, which runs no user code."""
        return not self._reference.runtime_config.plugin.runs_user_code

    def _get_supported_formats(self, target: Target) -> set[str]:
        """Return the formats of the operators that `target` should run.

        Models excluded from it count too, to show which operators it lacks, unless it is a program
        that accepts any file. A target that runs only variants tests a conversion, and gets none.
        """
        models = [model for model in self._project.models if target.name not in model.variants]
        assigned_models = [model for model in models if model.get_runtime_config(target)]
        if not assigned_models:
            return set()
        if target.runtime_config.runtime and not load_plugin(target.runtime_config.runtime).formats:
            return {get_format_name(Path(model.path)) for model in assigned_models}
        return {name for name in FORMATS if target.resolve_runtime_config(f"model.{name}")}

    def _rebase_entry(self, entry: Any) -> Any:
        """Return a target's config `entry` with paths relative to the output directory."""
        return rebase_paths(entry, self._path_prefix) if isinstance(entry, dict) else entry


def _to_config_entry(runtime_config: RuntimeConfig, reference: Target) -> dict[str, Any]:
    """Return the non-default settings of `runtime_config` as a `reference` entry."""
    defaults = asdict(RuntimeConfig(""))
    entry = {key: value for key, value in asdict(runtime_config).items() if value != defaults[key]}
    if runtime_config.python and reference.conda:
        del entry["python"]
        entry["conda"] = reference.conda
    settings: dict[str, Any] = entry.pop("settings", {})
    return entry | settings
