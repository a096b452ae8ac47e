"""The cases that a model's config requests, with their stored state. Must not import numpy."""

from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from goldrun.base.errors import describe_error
from goldrun.base.files import list_files_recursively
from goldrun.base.hashes import FileCache, compute_digest
from goldrun.config.project import CaseFiles, Model
from goldrun.runtimes.builds import hash_model_sources
from goldrun.runtimes.functions import find_dependencies, parse_function_spec
from goldrun.storage.edge_case_spec import EDGE_CASE_PREFIX, EdgeCase
from goldrun.storage.manifest import Golden, Manifest
from goldrun.storage.sources import describe_changed_sources

NEW_EDGE_CASES = f"{EDGE_CASE_PREFIX}*"  # placeholder for the edge cases that a search will find
CALL_CASES = {"calls-0": 0, "calls-1": 1}  # a stateful model's default cases, with seeds
DEFAULT_CALLS = 4


class CaseSpec(Struct, frozen=True, omit_defaults=True, gc=False):
    """Describes a planned case: what the config requests, and its stored golden."""

    name: str
    inputs_key: str = ""  # hash of the config's settings for its inputs
    seed: int | None = None
    files: CaseFiles | None = None
    golden: Golden | None = None
    error: str = ""  # the reason that its files cannot be read
    edge_case: EdgeCase | None = None  # set once it has a golden
    calls: int = 1
    changed_setting: str = ""  # the setting that has changed since its golden was recorded
    changed_sources: str = ""  # of its Python reference, which may still reproduce the golden

    @property
    def is_edge_case(self) -> bool:
        """Return whether this is a generated edge case, not a named or imported case."""
        return (
            self.name.startswith(EDGE_CASE_PREFIX) and self.files is None and bool(self.inputs_key)
        )

    @property
    def is_stale(self) -> bool:
        """Return whether a setting or reference source changed since the golden was made."""
        return bool(self.golden and (self.changed_setting or self.changed_sources))

    @property
    def lacks_intermediate_tensors(self) -> bool:
        """Return whether its golden is current and not imported, but has no `layers.h5`."""
        return bool(
            self.golden and not (self.golden.layers or self.golden.imported or self.is_stale)
        )


def list_case_specs(model: Model, manifest: Manifest, cache: FileCache) -> list[CaseSpec]:
    """Return the model's seed, named, imported and edge cases, in that order."""
    key, goldens = compute_settings_key(model), manifest.cases
    calls = model.calls or (1 if model.feedback is None else DEFAULT_CALLS)
    seed_key = _add_calls_to_key(key, model, calls)
    cases = {f"seed-{s}": CaseSpec(f"seed-{s}", seed_key, s, calls=calls) for s in model.seeds}
    for name, files in model.cases.items():
        case = _build_named_case(name, files, cache)
        inputs_key = _add_calls_to_key(case.inputs_key, model, calls)
        cases[name] = replace(case, inputs_key=inputs_key, calls=calls)
    if not goldens.keys().isdisjoint(CALL_CASES):
        cases |= {
            case.name: case for case in list_multi_call_cases(model) if case.name not in cases
        }
    edge_case_names = _list_edge_case_names(model, manifest)
    edge_cases = {name: CaseSpec(name, key) for name in edge_case_names if name not in cases}
    sources = hash_reference_sources(model, cache) if goldens else {}
    source_changes = {
        recording_id: describe_changed_sources(sources, recording, cache)
        for recording_id, recording in manifest.recordings.items()
        if sources
    }
    for name, golden in goldens.items():
        group = edge_cases if name in edge_cases else cases
        if name not in group:
            if golden.imported:
                cases[name] = CaseSpec(name, golden=golden)
            continue
        case, setting, source = group[name], "", ""
        # An imported case that is not in the config has no settings to compare.
        has_other_settings = case.inputs_key and golden.settings != case.inputs_key
        if has_other_settings or golden.filled not in ("", key):
            setting = "its input settings"
        elif golden.calls == 1 < case.calls:  # e.g. a golden that was imported under this name
            setting = "its number of calls"
        elif sources and not golden.imported:
            source = source_changes.get(golden.recording, "the reference")
        group[name] = replace(
            case,
            golden=golden,
            edge_case=golden.edge,
            changed_setting=setting,
            changed_sources=source,
        )
    return [*cases.values(), *edge_cases.values()]


def compute_settings_key(model: Model) -> str:
    """Return the hash of the model's input settings and signature."""
    key = model.input_settings.compute_key()
    return compute_digest(key, model.signature) if model.signature else key


def list_multi_call_cases(model: Model) -> list[CaseSpec]:
    """Return the default multi-call cases, or none if the config sets `calls` or `feedback`.

    They apply if recording the first seed or the edge cases shows that the model has state.
    """
    if model.calls or model.feedback is not None or not model.seeds:
        return []
    key = compute_settings_key(model)
    return [CaseSpec(name, key, seed, calls=DEFAULT_CALLS) for name, seed in CALL_CASES.items()]


def hash_reference_sources(model: Model, cache: FileCache) -> dict[str, str]:
    """Return the hashes of a Python reference's sources, or {} for any other reference."""
    reference = model.reference
    if not reference.runtime_config.plugin.runs_source_model:
        return {}
    return hash_model_sources(
        reference.runtime_config, reference.fingerprint, Path(model.path), cache
    )


def _add_calls_to_key(key: str, model: Model, calls: int) -> str:
    """Hash `key` with `calls` and the feedback if the case has several calls."""
    return compute_digest(key, calls, model.feedback) if key and calls > 1 else key


def _list_edge_case_names(model: Model, manifest: Manifest) -> list[str]:
    """Return the selected edge cases. A recorded one stays until replaced, despite new searches."""
    if model.edge_case_filter is None:
        return []
    recorded = [name for name, golden in manifest.cases.items() if golden.edge]
    discovered = manifest.edges.names if manifest.edges else []
    return list(
        filter(model.edge_case_filter.matches_name, dict.fromkeys([*discovered, *recorded]))
    )


def _build_named_case(name: str, case: CaseFiles, cache: FileCache) -> CaseSpec:
    """Return a CaseSpec keyed by the hashes of its files, or one with the read error."""
    if case.error:
        return CaseSpec(name, files=case, error=case.error)
    try:
        hashes = {port: _hash_files(Path(file), cache) for port, file in case.files.items()}
        if case.prepare:
            code_hashes = [cache.get_hash(file) for file in find_dependencies(case.prepare)]
            hashes[""] += [parse_function_spec(case.prepare)[1], *code_hashes]
    except OSError as error:
        return CaseSpec(name, files=case, error=describe_error(error))
    return CaseSpec(name, compute_digest(hashes, case.record), files=case)


def _hash_files(path: Path, cache: FileCache) -> list[str]:
    """Return the hash of the file `path`, or of each file below it if a directory."""
    return [
        cache.get_hash(file) for file in (list_files_recursively(path) if path.is_dir() else [path])
    ]
