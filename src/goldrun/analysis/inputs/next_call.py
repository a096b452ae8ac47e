"""Compute the inputs of a case's next call, apart from the state that is fed back."""

from collections.abc import Mapping

import numpy as np

from goldrun.analysis.inputs.categories import InputCategory, InputClassifier
from goldrun.analysis.inputs.missing_inputs import generate_default_input, resolve_sizes
from goldrun.storage.input_spec import InputSpec, TensorSpec
from goldrun.tensors.dtypes import DTYPES
from goldrun.tensors.values import Tensor, Value

Values = Mapping[str, Value]


def compute_next_inputs(
    classifier: InputClassifier,
    previous: Values,
    outputs: Values,
    provided: list[Value],
    seed: int | None,
) -> list[Value]:
    """Return the inputs that differ from `previous`. Data is resampled only if `seed` is set."""
    changed = {value.name: value for value in provided}
    token_spec = classifier.token_spec
    if token_spec and token_spec.name not in changed:
        changed |= _select_next_tokens(token_spec, classifier, previous, outputs)
    cache_names = [name for name in classifier.cache_axes if name not in classifier.frozen_states]
    caches = [
        Tensor(output.array, name)
        for name in cache_names
        if isinstance(output := outputs.get(classifier.feedback[name]), Tensor)
    ]
    input_spec = _resolve_next_sizes([*changed.values(), *caches], classifier, previous)
    shapes = input_spec.resolve_shapes(0)
    for spec in input_spec.inputs:
        old_value, category = previous[spec.name], classifier.classify(spec)
        if (
            spec.name in changed
            or category is InputCategory.STATE
            or not isinstance(old_value, Tensor)
        ):
            continue
        is_resampled = (
            category is InputCategory.DATA and seed is not None and token_spec in (None, spec)
        )
        if category is InputCategory.POSITIONS:
            changed[spec.name] = _advance_positions(old_value, shapes[spec.name])
        elif (
            is_resampled
            or category is InputCategory.CACHE_SWITCH
            or shapes[spec.name] != old_value.shape
        ):
            value = generate_default_input(spec, input_spec, classifier, seed or 0)
            changed[spec.name] = (
                _extend_mask(old_value, value) if category is InputCategory.MASK else value
            )
    return [value for name, value in changed.items() if not _are_equal(value, previous[name])]


def _resolve_next_sizes(
    changed: list[Value], classifier: InputClassifier, previous: Values
) -> InputSpec:
    """Return the input spec of the next call. Sums of sizes, like a mask's, are recomputed."""
    dims = classifier.input_spec.dims
    previous_sizes = resolve_sizes(list(previous.values()), classifier, {}, 0).resolve_sizes(0)
    sizes = {name: size for name, size in previous_sizes.items() if not dims[name].sum_of}
    if token_spec := classifier.token_spec:
        # Positions and segments have the length of the tokens, even if the dimension names differ.
        new_tokens = (v for v in changed if v.name == token_spec.name and isinstance(v, Tensor))
        length = next((value.shape[-1] for value in new_tokens), 1)
        aligned_specs = [
            token_spec,
            *classifier.find_inputs(InputCategory.POSITIONS, InputCategory.SEGMENTS),
        ]
        last_dims = (spec.shape[-1] for spec in aligned_specs if spec.shape)
        sizes |= {dim: length for dim in last_dims if isinstance(dim, str)}
    return resolve_sizes(changed, classifier, sizes, 0)


def _select_next_tokens(
    token_spec: TensorSpec, classifier: InputClassifier, previous: Values, outputs: Values
) -> dict[str, Tensor]:
    """Return the argmax of the first output that scores the vocabulary, or {} if there is none."""
    prompt = previous[token_spec.name]
    assert isinstance(prompt, Tensor)
    length = 1 if isinstance(token_spec.shape[-1], str) else token_spec.shape[-1]
    shape = (*prompt.shape[:-1], length)
    states = classifier.feedback.values()
    for name, scores in outputs.items():
        if name in states or not isinstance(scores, Tensor) or not scores.shape:
            continue
        max_id = int(token_spec.high or 0)
        is_logits = "logits" in name.lower() or scores.shape[-1] == max_id + 1
        if is_logits and DTYPES[scores.dtype].kind in ("float", "int"):
            token_ids = scores.array.argmax(-1).reshape(*shape[:-1], -1)[..., -length:]
            if token_ids.shape == shape:
                array = np.minimum(token_ids, max_id).astype(prompt.array.dtype)
                return {token_spec.name: Tensor(array, token_spec.name)}
    return {}


def _advance_positions(positions: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Return position IDs of `shape` that continue from the last one in each row."""
    last = positions.array[..., -1:] if shape else positions.array
    array = np.broadcast_to(last + 1 + (np.arange(shape[-1]) if shape else 0), shape)
    return Tensor(array.astype(positions.array.dtype), positions.name)


def _extend_mask(mask: Tensor, new_mask: Value) -> Value:
    """Return `new_mask` with `mask` copied over its start, so masked positions stay masked."""
    if isinstance(new_mask, Tensor) and mask.shape[:-1] == new_mask.shape[:-1]:
        array, overlap = new_mask.array.copy(), min(mask.shape[-1], new_mask.shape[-1])
        array[..., :overlap] = mask.array[..., :overlap]
        return Tensor(array, mask.name, mask.quantization)
    return new_mask


def _are_equal(a: Value, b: Value) -> bool:
    """Return whether `a` and `b` are both tensors, with equal shapes and elements."""
    return isinstance(a, Tensor) and isinstance(b, Tensor) and np.array_equal(a.array, b.array)
