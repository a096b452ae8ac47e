"""Convert between Hugging Face's cache objects and the flat tensors of an export."""

import re
import sys
from collections import defaultdict
from collections.abc import Container
from typing import Any

PAST_INPUT = re.compile(r"past_key_values\.([0-9]+)\.(decoder\.|encoder\.)?(key|value)")
CACHE_PARAMETERS = ("past_key_values", "cache")  # transformers 5 renamed the first to the second


def gather_cache(tensors: dict[str, Any], parameters: Container[str]) -> dict[str, Any]:
    """Replace the `past_key_values.*` tensors with one cache, if a parameter takes a cache."""
    parameter = next((name for name in CACHE_PARAMETERS if name in parameters), None)
    matches = {name: match for name in tensors if (match := PAST_INPUT.fullmatch(name))}
    if not matches or parameter is None:
        return tensors
    layers: dict[int, list[Any]] = defaultdict(list)
    for name in sorted(matches, key=lambda name: (int(matches[name][1]), name)):
        layers[int(matches[name][1])].append(tensors[name])
    other_tensors = {name: tensor for name, tensor in tensors.items() if name not in matches}
    return other_tensors | {parameter: _build_cache([tuple(layer) for layer in layers.values()])}


def _build_cache(layers: list[tuple[Any, ...]]) -> Any:
    """Build a cache from each layer's key and value, or from two such pairs with an encoder."""
    transformers = sys.modules.get("transformers")
    if transformers is None:
        return tuple(layers)
    caches = [transformers.DynamicCache() for _ in layers[0][::2]]
    for index, layer in enumerate(layers):
        for cache, key, value in zip(caches, layer[::2], layer[1::2], strict=True):
            cache.update(key, value, index)
    return caches[0] if len(caches) == 1 else transformers.EncoderDecoderCache(*caches)


def unpack_cache(result: Any) -> Any:
    """Return each layer's keys and values if `result` is a cache, and otherwise `result`.

    A layer also yields its sliding window's size, as a scalar or None, which is not an output.
    """
    if hasattr(result, "get_seq_length"):
        return [[part for part in layer if getattr(part, "ndim", 0)] for layer in result]
    return result
