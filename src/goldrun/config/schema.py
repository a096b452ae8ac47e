"""The config keys, with their types and defaults. Plugins add their runtimes' keys."""

import functools
import inspect
import json
from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, Literal, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetPydanticSchema,
    ValidationError,
    WrapValidator,
    create_model,
    model_validator,
)

from goldrun.comparison.tolerance import Tolerance
from goldrun.config import shorthand
from goldrun.config.input_settings import DimSetting, InputSetting
from goldrun.config.packages import validate_python_version, validate_requirement
from goldrun.config.project import (
    DEFAULT_BASELINE,
    DEFAULT_TARGET,
    EdgeCaseFilter,
    FailureKind,
    Notify,
    Xfail,
)
from goldrun.config.request import Replacement
from goldrun.config.shorthand import create_key_validator
from goldrun.runtimes.builds import Fingerprint
from goldrun.runtimes.catalog import (
    BUILT_IN_PLUGINS,
    Setting,
    collect_built_in_settings,
    load_plugin,
    scan_entry_points,
)
from goldrun.runtimes.runnable import PortChange, Variant

MAX_CALLS = 10_000


def _accept(expand: Any, input_type: Any = Any) -> BeforeValidator:
    """Return a validator that applies `expand` first, and declares `input_type` in the schema."""
    return BeforeValidator(expand, json_schema_input_type=input_type)


PositiveInt = Annotated[int, Field(gt=0)]
Seconds = Annotated[float, Field(gt=0, le=1e8)]
NonEmptyString = Annotated[str, Field(min_length=1)]
StringList = Annotated[list[NonEmptyString], _accept(shorthand.to_list, str | list[str])]
Arguments = Annotated[
    list[str], Field(min_length=1), _accept(shorthand.validate_arguments, list[str])
]
Seeds = Annotated[
    tuple[Annotated[int, Field(ge=0, lt=2**63)], ...], _accept(shorthand.expand_seeds)
]
Resources = Annotated[dict[str, int | str], AfterValidator(shorthand.validate_resources)]
ToleranceEntry = Annotated[
    Tolerance,
    _accept(create_key_validator(Tolerance, "preset")),
    _accept(shorthand.normalize_tolerance, str | Tolerance),
]
PortEntry = Annotated[
    PortChange, _accept(create_key_validator(PortChange, "name"), str | PortChange)
]
Requirement = Annotated[NonEmptyString, AfterValidator(validate_requirement)]
Lowercase = BeforeValidator(shorthand.to_lowercase)


class Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, defer_build=True)

    @classmethod
    def __get_pydantic_json_schema__(cls, core: Any, handler: Any) -> Any:
        reference = handler(core)
        schema = handler.resolve_ref_schema(reference)
        if {"path", "runtime"} & set(cls.model_fields):
            schema["type"] = ["object", "string"]
        return reference

    @model_validator(mode="before")
    @classmethod
    def _normalize_entry(cls, data: Any) -> Any:
        """Expand a bare string, reject unknown keys, and drop the keys whose value is None."""
        if isinstance(data, str) and "path" in cls.model_fields:
            return {"path": data}
        if isinstance(data, str) and "runtime" in cls.model_fields:
            return {"runtime": data}
        data = shorthand.reject_unknown_keys(data, cls.model_fields)
        if isinstance(data, dict):
            return {key: value for key, value in data.items() if value is not None}
        return data


def _validate_as(result_type: type, title: str, **field_types: Any) -> GetPydanticSchema:
    """Return an annotation that validates an entry into the Struct or dataclass `result_type`.

    The entry has the fields and defaults of `result_type`, which jobs use without pydantic.
    `field_types` replace the types of some fields, to accept their shorthands.
    """
    fields: dict[str, Any] = {}
    for name, parameter in inspect.signature(result_type).parameters.items():
        default = ... if parameter.default is parameter.empty else parameter.default
        field_type = field_types.get(name, parameter.annotation)
        if get_origin(field_type) is dict:
            default = {}  # a signature does not expose a default factory
        fields[name] = field_type, default

    def build_result(entry: Entry) -> Any:
        """Convert the validated `entry` to `result_type`, with lists as tuples."""
        return result_type(
            **{key: tuple(value) if isinstance(value, list) else value for key, value in entry}
        )

    entry_type = create_model(title, __base__=Entry, **fields)
    return GetPydanticSchema(
        lambda _, handler: handler.generate_schema(
            Annotated[entry_type, AfterValidator(build_result)]
        )
    )


def _get_field_type(setting: Setting) -> Any:
    """Return the pydantic type of `setting`, with the shorthands that the common keys have."""
    if setting.is_command:
        return Arguments
    field_type: Any = {str: NonEmptyString, list[str]: StringList}.get(setting.type, setting.type)
    if setting.min_length:
        field_type = Annotated[field_type, Field(min_length=setting.min_length)]
    return Annotated[field_type, Lowercase] if setting.ignore_case else field_type


def _hide_invalid_value(value: Any, validate: Callable[[Any], Any]) -> Any:
    """Validate `value`, and omit it from the error message, since it may be a secret."""
    try:
        return validate(value)
    except ValidationError as error:
        raise ValueError(error.errors()[0]["msg"].removeprefix("Input ")) from None


@functools.cache
def _add_settings[EntryType: RuntimeEntry](
    base: type[EntryType], runtime: str = ""
) -> type[EntryType]:
    """Return a subclass of `base` with the settings of `runtime`, or of all built-in runtimes."""
    settings = load_plugin(runtime).settings if runtime else collect_built_in_settings()
    fields: dict[str, Any] = {}
    for key, setting in settings.items():
        if hasattr(base, key) or key in base.model_fields.keys() - base.declared_settings.keys():
            raise ValueError(f"the runtime '{runtime}' declares the reserved key '{key}'")
        field_type = _get_field_type(setting)
        if runtime:
            field_type = Annotated[field_type, WrapValidator(_hide_invalid_value)]
        fields[key] = field_type | None, None
    entry_type = create_model(base.__name__, __base__=base, __doc__=base.__doc__, **fields)
    entry_type.declared_settings = {**base.declared_settings, **settings}
    entry_type.plugin_name = runtime
    return entry_type


def _set_plugin_runtimes(targets: Any) -> Any:
    """Set `runtime` in each of `targets` that is named after an installed plugin and has none."""
    if not isinstance(targets, dict):
        return targets
    targets = dict(targets)
    for name, entry in targets.items():
        lacks_runtime = isinstance(entry, dict) and entry and not entry.get("runtime")
        if lacks_runtime and _is_installed_plugin(str(name).lower()):
            targets[name] = entry | {"runtime": name}
    return targets


def _is_installed_plugin(runtime: str) -> bool:
    """Return whether `runtime` comes from an entry point. A built-in name causes no scan."""
    return runtime not in ("", DEFAULT_TARGET, *BUILT_IN_PLUGINS) and runtime in scan_entry_points()


@_add_settings
class RuntimeEntry(Entry):
    """Select and configure a runtime. Each runtime accepts only its own settings."""

    declared_settings: ClassVar[Mapping[str, Setting]] = {}
    plugin_name: ClassVar[str] = ""  # of the installed plugin whose settings this class includes

    runtime: Annotated[str, Lowercase] = ""
    threads: Annotated[int, Field(gt=0, le=4096)] = 1
    python: str = ""
    conda: str = ""
    packages: Annotated[list[Requirement], _accept(shorthand.to_list, str | list[str])] = []
    python_version: Annotated[str, _accept(validate_python_version, str)] = ""
    env: dict[str, str] = {}
    fingerprint: Annotated[Fingerprint, _accept(shorthand.expand_fingerprint)] | None = None
    max_parallel: PositiveInt | None = None
    resources: Resources = {}
    devices: Annotated[StringList, Field(min_length=1)] = []
    retries: Annotated[int, Field(ge=0, le=100)] = 0
    give_up: bool = True

    @model_validator(mode="wrap")
    @classmethod
    def _validate_with_plugin(cls, data: Any, validate: Callable[[Any], Any]) -> Any:
        """Validate the entry of an installed plugin with a subclass that has its settings."""
        runtime = shorthand.to_lowercase(data.get("runtime")) if isinstance(data, dict) else None
        if not cls.plugin_name and isinstance(runtime, str) and _is_installed_plugin(runtime):
            return _add_settings(cls, runtime).model_validate(data)
        return validate(data)

    def get_settings(self) -> dict[str, Any]:
        """Return the runtime's settings that this entry sets."""
        return self.model_dump(include=set(self.declared_settings), exclude_none=True)


class TargetEntry(RuntimeEntry):
    min_offloaded: Annotated[float, Field(gt=0, le=1)] | None = None
    tolerance: ToleranceEntry | None = None


class OutputEntry(Entry):
    tolerance: ToleranceEntry | None = None
    tolerance_on: dict[str, ToleranceEntry] = {}
    ignore: bool = False
    allow_nan: bool = False
    allow_empty: bool = False


FailureKinds = Annotated[
    list[Annotated[FailureKind, Lowercase]], Field(min_length=1), _accept(shorthand.to_list)
]
XfailEntry = Annotated[
    Xfail,
    _validate_as(Xfail, "XfailEntry", reason=NonEmptyString, covers=FailureKinds, cases=StringList),
]
EdgeCaseGlobs = Annotated[
    list[Annotated[str, AfterValidator(shorthand.validate_edge_case_glob)]],
    _accept(shorthand.to_list, str | list[str]),
]
EdgesEntry = Annotated[
    EdgeCaseFilter,
    _validate_as(EdgeCaseFilter, "EdgesEntry", only=EdgeCaseGlobs, exclude=EdgeCaseGlobs),
]
EdgeCaseSetting = Annotated[
    EdgesEntry, _accept(shorthand.expand_edge_cases, bool | str | list[str] | EdgesEntry)
]
Ports = dict[str, PortEntry]
VariantEntry = Annotated[
    Variant,
    _validate_as(
        Variant,
        "VariantEntry",
        path=NonEmptyString,
        inputs=Ports,
        outputs=Ports,
        tolerance=ToleranceEntry | None,
    ),
]
NotifyWhen = Annotated[Literal["always", "red", "change"], Lowercase]
NotifyEntry = Annotated[
    Notify, _validate_as(Notify, "NotifyEntry", command=Arguments, when=NotifyWhen)
]
ReplaceEntry = Annotated[Replacement, _validate_as(Replacement, "ReplaceEntry")]


class ModelEntry(Entry):
    path: NonEmptyString
    name: NonEmptyString | None = None
    exclude: StringList = []
    seeds: Seeds | None = None
    edges: EdgeCaseSetting | None = None
    dims: dict[str, Annotated[DimSetting, _accept(shorthand.expand_dim)]] = {}
    inputs: dict[
        str, Annotated[InputSetting, _accept(create_key_validator(InputSetting), InputSetting)]
    ] = {}
    generator: Annotated[Literal["default", "nnfw"], Lowercase] | None = None
    cases: Annotated[dict[str, dict[str, NonEmptyString]], _accept(shorthand.expand_cases)] = {}
    variants: dict[str, VariantEntry] = {}
    tolerance: ToleranceEntry | None = None
    outputs: dict[str, OutputEntry] = {}
    unordered: StringList = []
    xfail: Annotated[
        dict[str, XfailEntry | None],
        _accept(shorthand.expand_xfail, str | bool | dict[str, str | bool | XfailEntry]),
    ] = {}
    targets: Annotated[StringList, Field(min_length=1)] | None = None
    timeout: Seconds | None = None
    reference: RuntimeEntry | None = None
    layers: bool = False
    signature: str = ""
    calls: Annotated[int, Field(gt=0, le=MAX_CALLS)] | None = None
    feedback: dict[str, NonEmptyString] | None = None
    resources: Resources = {}


class HistoryEntry(Entry):
    path: str = "history"
    keep: PositiveInt = 90


class SelectEntry(Entry):
    model: StringList = []
    target: StringList = []


class RunEntry(Entry):
    """Holds the keys that a run needs even to report that it could not start."""

    goldens: NonEmptyString = "goldens"
    results: NonEmptyString = "results"
    baseline: NonEmptyString = DEFAULT_BASELINE
    history: Annotated[HistoryEntry, _accept(shorthand.expand_history)] | None = None
    keep_dumps: Annotated[Literal["all", "failed"], Lowercase] = "all"
    explain: bool | Annotated[int, Field(ge=0)] = True
    notify: Annotated[NotifyEntry, _accept(shorthand.expand_notify)] | None = None


class ConfigEntry(RunEntry):
    """A goldrun config."""

    models: Annotated[list[ModelEntry], Field(min_length=1), _accept(shorthand.to_list)]
    seeds: Seeds = tuple(range(8))
    edges: EdgeCaseSetting = Field(default_factory=EdgeCaseFilter)
    generator: Annotated[Literal["default", "nnfw"], Lowercase] = "default"
    timeout: Seconds = 600
    tolerance: ToleranceEntry = Tolerance()
    reference: RuntimeEntry | None = None
    targets: (
        Annotated[
            dict[str, TargetEntry], Field(min_length=1), BeforeValidator(_set_plugin_runtimes)
        ]
        | None
    ) = None
    select: SelectEntry = Field(default_factory=SelectEntry)
    replace: ReplaceEntry | None = None
    regenerate: bool = False


if __name__ == "__main__":
    print(json.dumps(ConfigEntry.model_json_schema(), indent=1))
