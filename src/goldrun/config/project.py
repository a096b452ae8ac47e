"""The resolved, immutable config. Jobs receive these types, never the user's file."""

from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from goldrun.base.errors import GoldrunError, suggest_name
from goldrun.comparison.tolerance import OutputRule, Policy, Tolerance
from goldrun.config.input_settings import InputSettings
from goldrun.config.patterns import CaseGlob, PathPattern
from goldrun.graph.formats import FORMATS, get_format_name
from goldrun.runtimes.builds import Fingerprint
from goldrun.runtimes.catalog import RuntimeConfig
from goldrun.runtimes.runnable import Variant

DEFAULT_CONFIG = Path("config/config.yaml")
DEFAULT_BASELINE = "config/baseline.yaml"
REFERENCE = ""  # the name of the reference, which no target can have
DEFAULT_TARGET = "default"
ALL_TARGETS = "*"

FailureKind = Literal["values", "nan", "shape", "type", "outputs", "error", "offloaded"]


class ConfigError(GoldrunError):
    pass


class Target(Struct, frozen=True, omit_defaults=True):
    name: str
    runtime_config: RuntimeConfig  # if `runtime` is empty, each format's default runtime applies
    tolerance: Tolerance | None = None
    fingerprint: Fingerprint | None = None
    max_parallel: int | None = None
    resources: dict[str, Any] = {}
    conda: str = ""  # the environment file that provides the runtime's `python`
    min_offloaded: float | None = None

    def resolve_runtime_config(self, path: str) -> RuntimeConfig | None:
        """Return the runtime config for the file `path`, or None if its format is unsupported."""
        runtime_config, format_name = self.runtime_config, get_format_name(Path(path))
        if runtime_config.runtime:
            return runtime_config if runtime_config.plugin.takes(format_name) else None
        if format_name not in FORMATS:
            return None
        return replace(runtime_config, runtime=FORMATS[format_name].default_runtime)


class CaseFiles(Struct, frozen=True, omit_defaults=True):
    files: dict[str, str]  # by input name; "" for one file that holds them all
    record: int = 0
    error: str = ""  # the reason that its files are unusable
    prepare: str = ""  # the function that converts its file to inputs


class Xfail(Struct, frozen=True, omit_defaults=True):
    """Describes an expected failure."""

    reason: str
    covers: tuple[str, ...] = ("values",)  # each is a `FailureKind`
    cases: tuple[str, ...] = ()  # globs; if empty, every case


class EdgeCaseFilter(Struct, frozen=True, omit_defaults=True):
    """Selects a model's edge cases by globs of their names."""

    only: tuple[str, ...] = ("*",)
    exclude: tuple[str, ...] = ()

    def matches_name(self, name: str) -> bool:
        """Return whether `name` matches a glob in `only` and none in `exclude`."""
        is_included = any(fnmatchcase(name, pattern) for pattern in self.only)
        return is_included and not any(fnmatchcase(name, pattern) for pattern in self.exclude)


class Model(Struct, frozen=True, omit_defaults=True):
    name: str
    path: str
    seeds: tuple[int, ...]
    input_settings: InputSettings
    timeout: float
    reference: Target
    cases: dict[str, CaseFiles] = {}
    variants: dict[str, Variant] = {}
    tolerance: Tolerance | None = None
    outputs: dict[str, OutputRule] = {}
    xfail: dict[str, Xfail | None] = {}
    targets: tuple[str, ...] | None = None
    stores_intermediate_tensors: bool = False
    signature: str = ""
    resources: dict[str, Any] = {}
    case_globs: tuple[CaseGlob, ...] = ()
    edge_case_filter: EdgeCaseFilter | None = None
    calls: int | None = None  # None: only a stateful model gets separate multi-call cases
    feedback: dict[str, str] | None = None  # None: inferred from the model
    tolerances_by_target: dict[str, dict[str, Tolerance]] = {}  # by target, then by output
    unordered: tuple[str, ...] = ()
    parent_name: str = ""  # the configured model, if this is an additional signature of it

    def get_path(self, target: Target) -> str:
        """Return the path of the variant for `target`, or else of the model itself."""
        variant = self.variants.get(target.name)
        return variant.path if variant else self.path

    def get_runtime_config(self, target: Target) -> RuntimeConfig | None:
        """Return the runtime config on `target`, or None if the target does not apply."""
        if self.targets and target.name not in (REFERENCE, *self.targets):
            return None
        runtime_config = target.resolve_runtime_config(self.get_path(target))
        if runtime_config is None and target.name in self.variants:
            # A missing nnpackage has no format, but must still be reported as an error.
            return (
                target.runtime_config
                if target.runtime_config.runtime
                else target.resolve_runtime_config(self.path)
            )
        return runtime_config

    def get_xfail(self, target: str) -> Xfail | None:
        """Return the expected failure on `target`, defaulting to the one for all targets."""
        return self.xfail.get(target, self.xfail.get(ALL_TARGETS))

    def matches_case_glob(self, name: str) -> bool:
        """Return whether a glob under `cases`, after `exclude`, could produce this case name."""
        return any(case_glob.matches_name(name) for case_glob in self.case_globs)


class Notify(Struct, frozen=True):
    command: tuple[str, ...]
    when: Literal["always", "red", "change"] = "red"


class RunOptions(Struct, frozen=True):
    """Holds the settings that apply to the entire run."""

    file: str
    goldens: str
    results: str
    history: str  # empty: history is disabled
    history_keep: int
    keep_dumps: Literal["all", "failed"]
    explain: int | None  # maximum number of searches per target; None: unlimited
    notify: Notify | None
    baseline: str = DEFAULT_BASELINE

    def build_command(self, *arguments: str) -> list[str]:
        """Return the goldrun command line that runs `arguments` with this config file."""
        if self.file and Path(self.file) != DEFAULT_CONFIG:
            return ["goldrun", *arguments, "--configfile", self.file]
        return ["goldrun", *arguments]


class Project(Struct, frozen=True):
    options: RunOptions
    models: list[Model]
    targets: list[Target]
    tolerance: Tolerance
    excluded: list[str] = []  # the names that the excluded files would have had
    patterns: list[PathPattern] = []  # the directories and globs under `models`

    def matches_model_glob(self, path: str) -> bool:
        """Return whether a directory or glob, after `exclude`, matches `path`, existing or not."""
        return any(pattern.matches_path(Path(path)) for pattern in self.patterns)

    def build_policy(self, model: Model, target: Target) -> Policy:
        """Return the configured tolerances. `Comparator` adds the runtime's reported precision."""
        variant = model.variants.get(target.name)
        variant_tolerance = variant.tolerance if variant else None
        tolerance = variant_tolerance or model.tolerance or target.tolerance or self.tolerance
        output_tolerances = model.tolerances_by_target.get(target.name, {})
        return Policy(tolerance, model.outputs, output_tolerances, model.unordered)

    def select_models(self, patterns: tuple[str, ...]) -> list[Model]:
        """Return the models whose own or parent name matches `patterns`, or all if empty."""
        selected = select_names([model.name for model in self.models], patterns, "model")
        return [
            model
            for model in self.models
            if not selected.isdisjoint((model.name, model.parent_name))
        ]

    def select_targets(self, patterns: tuple[str, ...]) -> list[Target]:
        """Return the targets whose names match `patterns`, or all if it is empty."""
        selected = select_names([target.name for target in self.targets], patterns, "target")
        return [target for target in self.targets if target.name in selected]

    def select_single_target(self, name: str | None) -> Target:
        """Return the only target that matches `name`, or raise GoldrunError. None matches all."""
        targets = self.select_targets((name,) if name else ())
        if len(targets) > 1:
            raise GoldrunError(f"name one --target of {', '.join(t.name for t in targets)}")
        return targets[0]


def select_names(names: list[str], patterns: tuple[str, ...], noun: str) -> set[str]:
    """Return the `names` that match `patterns`, or all names if there are no patterns.

    An exact name is not treated as a glob. A pattern with no match raises GoldrunError.
    """
    selected = set() if patterns else set(names)
    for pattern in patterns:
        matches = [pattern] if pattern in names else [n for n in names if fnmatchcase(n, pattern)]
        if not matches:
            raise GoldrunError(f"no {noun} matches '{pattern}'. {suggest_name(pattern, names)}")
        selected.update(matches)
    return selected
