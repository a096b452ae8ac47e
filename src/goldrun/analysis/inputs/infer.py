"""Infer a model's input spec from its graph, with the config's settings taking precedence."""

import math
from dataclasses import dataclass, replace

from goldrun.analysis.inputs import data_roles, roles
from goldrun.analysis.inputs.arguments import infer_argument_role
from goldrun.analysis.inputs.dims import (
    AxisRole,
    choose_dims,
    search_valid_sizes,
    shorten_sequences,
)
from goldrun.analysis.inputs.roles import ModelInput, Role
from goldrun.analysis.inputs.settings import (
    CONFIGURED,
    SettingError,
    apply_setting,
    resolve_shapes,
)
from goldrun.analysis.inputs.uses import Use, find_uses
from goldrun.base.errors import GoldrunError, suggest_name
from goldrun.base.text import format_shape
from goldrun.config.input_settings import InputSetting, InputSettings
from goldrun.graph.graph import Graph, translate_parse_errors
from goldrun.storage.input_spec import (
    LATEST_GENERATOR_VERSIONS,
    DimensionSpec,
    InputSpec,
    TensorSpec,
)
from goldrun.tensors.dtypes import DTYPES, get_integer_range, get_item_size

MAX_CASE_BYTES = 8 << 30
ROLE_DETECTORS = (
    roles.infer_index_role,
    roles.infer_mask_role,
    infer_argument_role,
    roles.infer_length_role,
    data_roles.infer_switch_role,
    data_roles.infer_box_role,
    roles.infer_duration_role,
    roles.infer_domain_role,
    data_roles.infer_cast_role,
    data_roles.infer_unnormalized_role,
)


@dataclass(frozen=True)
class InputAnalysis:
    """Hold an input spec and the results of the graph analysis that produced it."""

    graph: Graph
    input_spec: InputSpec
    axis_roles: dict[str, AxisRole]
    free_dims: list[str]  # the dimensions that neither the config nor the weights determine
    uses: dict[str, list[Use]]
    roles: dict[str, Role]
    has_value_dependent_cost: bool  # as in a speech synthesis model

    @property
    def tensor_specs(self) -> list[TensorSpec]:
        """Return the specs of the inputs that are plain tensors, not containers."""
        return [spec for spec in self.input_spec.inputs if not spec.containers]

    def is_unconstrained(self, spec: TensorSpec) -> bool:
        """Return whether `spec` still has a default range that nothing in the model requires."""
        role = self.roles[spec.name]
        is_unchanged = (role.kind, role.low, role.high) == (spec.kind, spec.low, spec.high)
        return role.unconstrained and is_unchanged

    def is_configured(self, spec: TensorSpec) -> bool:
        """Return whether the config, not inference, determines the values of input `spec`."""
        return self.roles[spec.name].configured

    def has_configured_range(self, spec: TensorSpec) -> bool:
        """Return whether input `spec` is configured, and sampled randomly from a range."""
        is_sampled = spec.kind in ("uniform", "normal", "integers")
        return self.is_configured(spec) and is_sampled and spec.low is not None


def infer_input_spec(graph: Graph, settings: InputSettings) -> InputSpec:
    """Return the spec for generating the inputs of `graph`, with `settings` applied."""
    return analyze_inputs(graph, settings).input_spec


def analyze_inputs(graph: Graph, settings: InputSettings) -> InputAnalysis:
    """Infer the input spec of `graph`, and return it with each input's role and uses."""
    with translate_parse_errors(graph.path):
        return _analyze_inputs(graph, settings)


def _analyze_inputs(graph: Graph, settings: InputSettings) -> InputAnalysis:
    """Implement `analyze_inputs`, without translating the errors of a malformed model."""
    names = [port.name for port in graph.inputs]
    for name in settings.inputs:
        if name not in names:
            raise SettingError(
                f"inputs: the model has no input '{name}'. {suggest_name(name, names)}"
            )
    input_settings = {name: settings.inputs.get(name, InputSetting()) for name in names}
    uses = {name: find_uses(graph, name) for name in names}
    shapes, pinned = resolve_shapes(graph, input_settings, uses)
    dims, axes = choose_dims(graph, shapes, uses)
    for name, setting in settings.dims.items():
        if name not in dims:
            raise SettingError(
                f"dims: the model has no dynamic dimension '{name}'. {suggest_name(name, dims)}"
            )
        if name in pinned and setting.sizes != (pinned[name],):
            raise SettingError(f"dims: '{name}' is {pinned[name]} in a shape under `inputs`")
        dims[name] = DimensionSpec(CONFIGURED, list(setting.sizes), setting.range)
    dims |= {name: DimensionSpec(CONFIGURED, [size]) for name, size in pinned.items()}

    tensor_specs, input_roles, has_duration = [], {}, False
    for port in graph.inputs:
        model_input = ModelInput(graph, port, uses[port.name], shapes.get)
        inferred = _infer_role(model_input, settings.generator)
        role = apply_setting(port, input_settings[port.name], inferred)
        role = role if role is inferred else replace(role, configured=True)
        input_roles[port.name] = role
        has_duration |= bool(port.dtype and roles.infer_duration_role(model_input))
        tensor_specs.append(
            TensorSpec(
                port.name, port.dtype, shapes[port.name], role.kind, role.reason, role.low,
                role.high, role.bound, role.value, port.quantization, port.containers,
                port.key_dtype, LATEST_GENERATOR_VERSIONS.get(role.kind, 1),
            )
        )  # fmt: skip
    input_spec = InputSpec(tensor_specs, dims)
    free_dims = {n: axis for n, axis in axes.items() if n not in settings.dims and n not in pinned}
    _tie_lengths_to_batch(input_spec, free_dims)
    _limit_distinct_indices(input_spec, free_dims)
    _validate_case_size(input_spec)
    shorten_sequences(graph, input_spec, free_dims, has_duration)
    search_valid_sizes(graph, input_spec, free_dims)
    searchable_dims = [name for name, axis in free_dims.items() if axis is not AxisRole.FIXED]
    return InputAnalysis(
        graph, input_spec, axes | free_dims, searchable_dims, uses, input_roles, has_duration
    )


def _infer_role(model_input: ModelInput, generator: str) -> Role:
    """Return the first role that a detector finds for the input, or its dtype's default."""
    port = model_input.port
    if not port.dtype:
        raise GoldrunError(f"the input '{port.name}' has a type that goldrun cannot generate")
    kind = DTYPES[port.dtype].kind
    if kind == "string":
        return _infer_text_role(model_input)
    if generator == "nnfw":
        return Role("nnfw", "the random stream of ONE's tools")
    role = next(filter(None, (detect(model_input) for detect in ROLE_DETECTORS)), None)
    if kind in ("float", "complex"):
        return role or Role("normal", "plain data", unconstrained=True)
    low, high = get_integer_range(port.dtype)
    if role and role.kind in ("integers", "lengths") and not role.bound:
        assert role.low is not None and role.high is not None
        return Role(role.kind, role.reason, max(low, role.low), min(high, role.high))
    if role:
        return role
    if port.quantization or DTYPES[port.dtype].bits <= 16:
        return Role("integers", "covers its type's range", low, high, unconstrained=True)
    if any(word in port.name.lower() for word in ("id", "index", "indices", "token", "label")):
        return Role("integers", "is named as an index, into no table that was found", 0, 99)
    return Role("integers", "plain data", max(low, -1000), 1000, unconstrained=True)


def _infer_text_role(model_input: ModelInput) -> Role:
    """Return the role of a string input, with the vocabulary of a node that looks it up."""
    for use in model_input.uses:
        for key in ("keys_strings", "cats_strings", "pool_strings", "classes_strings"):
            if words := use.node.attributes.get(key):
                vocabulary = [word.decode(errors="replace") for word in words[:200]]
                return Role("text", f"is looked up at {use.node}", value=vocabulary)
    return Role("text", "plain data")


def _tie_lengths_to_batch(input_spec: InputSpec, free_dims: dict[str, AxisRole]) -> None:
    """Give each lengths input one entry per batch row, even if its dimension has another name."""
    batch_dim = next((name for name, axis in free_dims.items() if axis is AxisRole.BATCH), None)
    for spec in input_spec.inputs:
        row_dim = spec.shape[0] if spec.kind == "lengths" and spec.shape else None
        if batch_dim and isinstance(row_dim, str) and free_dims.get(row_dim) is AxisRole.PLAIN:
            input_spec.dims[row_dim], free_dims[row_dim] = (
                input_spec.dims[batch_dim],
                AxisRole.BATCH,
            )


def _limit_distinct_indices(input_spec: InputSpec, free_dims: dict[str, AxisRole]) -> None:
    """Cap the number of distinct indices at the size of the axis that they index."""
    for spec in input_spec.inputs:
        name = spec.shape[spec.value] if spec.kind == "distinct" and not spec.bound else None
        if isinstance(name, str) and name in free_dims:
            dim, limit = input_spec.dims[name], int(spec.high or 0) + 1
            input_spec.dims[name] = DimensionSpec(dim.why, [min(size, limit) for size in dim.sizes])


def _validate_case_size(input_spec: InputSpec) -> None:
    """Raise SettingError if the inputs of any seed would exceed MAX_CASE_BYTES."""
    seed_count = max((len(dim.sizes) for dim in input_spec.dims.values()), default=1)
    for seed in range(max(1, seed_count)):
        shapes = input_spec.resolve_shapes(seed)
        sizes = {
            s.name: math.prod(shapes[s.name]) * get_item_size(s.dtype) for s in input_spec.inputs
        }
        if sum(sizes.values()) > MAX_CASE_BYTES:
            largest = max(sizes, key=sizes.__getitem__)
            raise SettingError(
                f"inputs: '{largest}' of shape {format_shape(shapes[largest])} makes a case of "
                f"{sum(sizes.values()) >> 30:,} GiB; the limit is {MAX_CASE_BYTES >> 30}. "
                "Set smaller `dims`"
            )
