"""Expansion of a TFLite model's additional signatures into models named MODEL__SIGNATURE."""

import re
from contextlib import suppress
from pathlib import Path

from goldrun.base.hashes import FileCache
from goldrun.config.input_settings import InputSettings
from goldrun.config.project import Model, Target
from goldrun.graph.formats import detect_format
from goldrun.runtimes.runnable import Variant


def add_signature_models(
    models: list[Model], targets: list[Target], cache: FileCache
) -> list[Model]:
    """Return `models`, each followed by a model for every additional signature in its file.

    A signature that has its own entry is skipped, so that entry provides its settings.
    """
    configured = {(model.path, model.signature) for model in models}
    used_names = {model.name.casefold() for model in models}
    expanded = []
    for model in models:
        expanded.append(model)
        if model.signature or not (model.seeds and _can_select_signature(model, model.reference)):
            continue
        target_names = tuple(t.name for t in targets if _can_select_signature(model, t))
        if not target_names:
            continue
        for name, key in list_signature_models(model, cache).items():
            if (model.path, key) not in configured and name.casefold() not in used_names:
                used_names.add(name.casefold())
                expanded.append(_build_signature_model(model, name, key, target_names))
    return expanded


def list_signature_models(model: Model, cache: FileCache) -> dict[str, str]:
    """Return the keys of the additional signatures in the model's file, by derived model name."""
    keys: list[str] = []
    model_format = detect_format(Path(model.path))
    if model_format.has_signatures and not model.signature:
        with suppress(OSError):
            keys = cache.get_or_compute(Path(model.path), model_format.list_signatures)
    return {f"{model.name}__{re.sub(r'[^A-Za-z0-9_.-]', '_', key)[:40]}": key for key in keys}


def _can_select_signature(model: Model, target: Target) -> bool:
    """Return whether both the file format and runtime on `target` support signatures."""
    if not detect_format(Path(model.get_path(target))).has_signatures:
        return False
    runtime_config = model.get_runtime_config(target)
    return runtime_config is not None and runtime_config.plugin.supports_signatures


def _build_signature_model(model: Model, name: str, key: str, targets: tuple[str, ...]) -> Model:
    """Copy `model` for the signature `key`, without settings that name the main graph's tensors."""
    variants = {
        target: Variant(
            variant.path, pair_by=variant.pair_by, quantize=variant.quantize, cast=variant.cast
        )
        for target, variant in model.variants.items()
        if target in targets
    }
    return Model(
        name,
        model.path,
        model.seeds,
        InputSettings(generator=model.input_settings.generator),
        model.timeout,
        model.reference,
        variants=variants,
        tolerance=model.tolerance,
        targets=targets,
        stores_intermediate_tensors=model.stores_intermediate_tensors,
        signature=key,
        resources=model.resources,
        edge_case_filter=model.edge_case_filter,
        parent_name=model.name,
    )
