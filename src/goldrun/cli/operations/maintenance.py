"""Detection and removal of the goldens that the config no longer references."""

from collections.abc import Iterator
from dataclasses import dataclass

from goldrun.base.errors import GoldrunError
from goldrun.base.hashes import FileCache
from goldrun.config.project import Project
from goldrun.storage.case_specs import list_case_specs
from goldrun.storage.manifest import NewerFormatError
from goldrun.storage.store import Edit, GoldenStore


@dataclass(frozen=True)
class Orphan:
    removal: Edit
    reason: str


def find_orphans(store: GoldenStore, project: Project, models: list[str]) -> Iterator[Orphan]:
    """Yield the stored cases of `models` that the config no longer references.

    Only cases in a manifest are considered, since any other file may belong to the user.
    """
    models_by_name, cache = {model.name: model for model in project.models}, FileCache()
    for name in models:
        try:
            manifest = store.read_manifest(name)
        except NewerFormatError:
            raise
        except GoldrunError:
            continue  # `verify` reports the unreadable manifest
        referenced_cases, reason = set(), "the config has no such model"
        if name in models_by_name:
            cases = list_case_specs(models_by_name[name], manifest, cache)
            # A file that cannot be read may hold several cases: NAME-0, NAME-1, and so on.
            prefixes = tuple(f"{case.name}-" for case in cases if case.error)
            referenced_cases = {case.name for case in cases}
            referenced_cases |= {case for case in manifest.cases if case.startswith(prefixes)}
            reason = "the config has no such case"
        for case, golden in manifest.cases.items():
            if case not in referenced_cases:
                yield Orphan(Edit(name, case, golden, None), reason)


def prune_orphans(store: GoldenStore, orphans: list[Orphan]) -> str:
    """Remove `orphans` from the store, and return the location of their backup."""
    with store.begin_change("prune", "no longer in the config") as transaction:
        transaction.commit(orphan.removal for orphan in orphans)
    return store.format_backup_location(transaction.change)
