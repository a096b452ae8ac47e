"""Generate the inputs that a case omits, with sizes that match the inputs it provides."""

import numpy as np

from goldrun.analysis.inputs.categories import InputCategory, InputClassifier
from goldrun.analysis.inputs.generate import generate_inputs
from goldrun.analysis.inputs.settings import CONFIGURED
from goldrun.storage.input_spec import InputSpec, TensorSpec
from goldrun.tensors.arrays import Array, get_numpy_dtype
from goldrun.tensors.values import Tensor, Value


def fill_missing_inputs(
    provided: list[Value], classifier: InputClassifier, seed: int = 0
) -> list[Value]:
    """Return all inputs of a first call in the model's order, generating those not `provided`."""
    input_spec = resolve_sizes(provided, classifier, dict.fromkeys(classifier.past_dims, 0), seed)
    values = {value.name: value for value in provided}
    for spec in input_spec.inputs:
        if spec.name not in values:
            values[spec.name] = generate_default_input(spec, input_spec, classifier, seed)
    return [values[spec.name] for spec in input_spec.inputs]


def resolve_sizes(
    provided: list[Value], classifier: InputClassifier, defaults: dict[str, int], seed: int
) -> InputSpec:
    """Return the input spec with each size taken from `provided`, else `defaults`, else `seed`."""
    input_spec = classifier.input_spec
    shapes = {value.name: value.shape for value in provided if isinstance(value, Tensor)}
    sizes: dict[str, int] = {}
    for spec in input_spec.inputs:
        for dim, size in zip(spec.shape, shapes.get(spec.name, ()), strict=False):
            if isinstance(dim, str):
                sizes.setdefault(dim, size)
    sizes = defaults | sizes
    # Exporters give one axis several names, so dimensions with equal specs get the same size.
    for name, size in list(sizes.items()):
        dim_spec = input_spec.dims[name]
        for other_name, other_spec in input_spec.dims.items():
            is_alias = other_spec == dim_spec and dim_spec.why != CONFIGURED
            if is_alias or dim_spec.sum_of == [other_name]:
                sizes.setdefault(other_name, size)
    dims = input_spec.dims
    seed_sizes = {
        n: size for n, size in input_spec.resolve_sizes(seed).items() if not dims[n].sum_of
    }
    return input_spec.pin_sizes(seed_sizes | sizes)


def generate_default_input(
    spec: TensorSpec, input_spec: InputSpec, classifier: InputClassifier, seed: int
) -> Value:
    """Return a neutral value for a state or control input, and a random value for any other.

    `input_spec` must have one size for each dimension.
    """
    sizes = input_spec.resolve_sizes(seed)
    shape = tuple(sizes[dim] if isinstance(dim, str) else dim for dim in spec.shape)
    past_length = max((sizes[dim] for dim in classifier.past_dims), default=0)
    content: Array | int | float
    match (
        InputCategory.DATA
        if spec.why == CONFIGURED or spec.containers
        else classifier.classify(spec)
    ):
        case InputCategory.STATE:
            content = spec.quantization.zero_point[0] if spec.quantization else 0
        case InputCategory.SEGMENTS:
            content = 0
        case InputCategory.MASK if spec.kind == "mask":
            content = spec.high or 0
        case InputCategory.POSITIONS:
            content = past_length + (np.arange(shape[-1]) if shape else 0)
        case InputCategory.CACHE_SWITCH:
            content = past_length > 0
        case InputCategory.LENGTHS:
            content = sizes[spec.bound] if spec.bound else spec.high or 0
        case _:
            return generate_inputs(InputSpec([spec], input_spec.dims), seed)[0]
    return Tensor(
        np.full(shape, content, get_numpy_dtype(spec.dtype)), spec.name, spec.quantization
    )
