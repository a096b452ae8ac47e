"""Application of a committed change. It is idempotent, so it can restart at any point.

A change is a directory with `journal.json`, `new/<model>/` for the files that enter the store, and
`old/<model>/` for those that leave it. Renaming that directory to `pending` commits the change.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from goldrun.base.errors import GoldrunError
from goldrun.base.files import flush_to_disk, write_atomically
from goldrun.base.host import generate_id
from goldrun.base.leases import generate_lease_name
from goldrun.storage.local.layout import Layout
from goldrun.storage.manifest import MANIFEST, Change, Golden, read_manifest

JOURNAL = "journal.json"
ADDITIVE_ACTIONS = ("record", "import")  # these never replace a golden


class Step(Struct, omit_defaults=True):
    """Describes the change to one case."""

    before: Golden | None
    after: Golden | None
    has_new_directory: bool = msgspec.field(name="arrives")
    sizes: dict[str, int] = {}  # of the files that leave the store
    user_files: list[str] = msgspec.field(default=[], name="stays")  # in the case's directory


class Journal(Struct):
    change: Change
    steps: dict[str, dict[str, Step]]  # by model and case
    relisted: list[str] = []  # the models whose edge case list changes


class JournalError(GoldrunError):
    """Raised for a missing or corrupt journal, whose change cannot be completed or undone."""

    def __init__(self, path: Path, cause: object) -> None:
        self.reason = (
            f"cannot be read ({cause}). Restore it, or move its directory out of the store "
            "and run `goldrun verify`"
        )
        super().__init__(f"{path} {self.reason}")


def read_journal(directory: Path) -> Journal:
    """Decode `journal.json` in a change's `directory`, or raise JournalError."""
    path = directory / JOURNAL
    try:
        return msgspec.json.decode(path.read_bytes(), type=Journal)
    except OSError as error:
        raise JournalError(path, error.strerror) from error
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise JournalError(path, error) from error


def verify_journals(layout: Layout) -> list[tuple[str, str]]:
    """Return the path and the error message of each journal that cannot be read."""
    paths = sorted(layout.replaced.glob(f"*/{JOURNAL}"))
    if layout.pending.exists():
        paths.append(layout.pending / JOURNAL)
    errors = []
    for path in paths:
        try:
            read_journal(path.parent)
        except JournalError as error:
            errors.append((str(path), error.reason))
    return errors


def roll_forward(layout: Layout) -> Change | None:
    """Apply and return the pending change, if any. The caller holds the store's lock."""
    if not layout.pending.exists():
        return None
    journal = read_journal(layout.pending)
    for model, steps in journal.steps.items():
        stored = layout.root / model
        new, old = layout.pending / "new" / model, layout.pending / "old" / model
        if stored.exists():
            _apply_steps(stored, new, old, steps)
        elif new.exists() and not _is_removal_only(steps):
            new.rename(stored)
    flush_to_disk(layout.root)
    if journal.change.action not in ADDITIVE_ACTIONS or any(layout.pending.glob("old/*/*/*")):
        backup = layout.pending.rename(layout.replaced / journal.change.id)
        shutil.rmtree(backup / "new", ignore_errors=True)
    else:
        shutil.rmtree(
            layout.pending.rename(layout.staging / generate_lease_name()), ignore_errors=True
        )
    return journal.change


def _apply_steps(stored: Path, new: Path, old: Path, steps: dict[str, Step]) -> None:
    """Move a model's cases and manifest from `new` to `stored`, and replaced cases to `old`."""
    old.mkdir(parents=True, exist_ok=True)
    for case, step in steps.items():
        # A missing new directory was already moved before a crash.
        if not step.has_new_directory or (new / case).exists():
            _swap_case(stored / case, new / case, old / case, step)
    if (new / MANIFEST).exists():
        if _read_or_empty(stored / MANIFEST) != _read_or_empty(old / MANIFEST):
            _merge_manifests(stored / MANIFEST, new / MANIFEST, steps)
        (new / MANIFEST).replace(stored / MANIFEST)
    is_empty = _is_removal_only(steps) and {path.name for path in stored.iterdir()} <= {MANIFEST}
    if is_empty and not read_manifest(stored / MANIFEST).cases:
        (stored / MANIFEST).unlink(missing_ok=True)
        with suppress(OSError):
            stored.rmdir()


def _is_removal_only(steps: dict[str, Step]) -> bool:
    """Return whether `steps` is not empty and none of them adds a case directory."""
    return bool(steps) and not any(step.has_new_directory for step in steps.values())


def _swap_case(stored: Path, new: Path, old: Path, step: Step) -> None:
    """Move the case in `stored` to `old`, and the case in `new`, if any, to `stored`."""
    if step.user_files:
        _swap_files(stored, new, old, step)
        return
    if os.path.lexists(stored):
        stored.rename(old.with_name(f"{old.name}.{generate_id()}") if old.exists() else old)
    if step.has_new_directory:
        new.rename(stored)


def _swap_files(stored: Path, new: Path, old: Path, step: Step) -> None:
    """Swap a case file by file, so that user files never move. Readers use `new` if it exists."""
    old.mkdir(exist_ok=True)
    for name in step.sizes:
        if os.path.lexists(stored / name) and not os.path.lexists(old / name):
            (stored / name).rename(old / name)
    if step.has_new_directory:
        shutil.copytree(new, stored, dirs_exist_ok=True, copy_function=shutil.copyfile)
        flush_to_disk(stored)
        new.rename(new.with_name(f".{new.name}"))


def _merge_manifests(current: Path, new: Path, steps: dict[str, Step]) -> None:
    """Merge `current`, which version control updated after a crash, into the manifest `new`."""
    external, merged = read_manifest(current), read_manifest(new)
    merged.cases |= {name: case for name, case in external.cases.items() if name not in steps}
    merged.recordings |= external.recordings
    merged.recipes |= external.recipes
    merged.edges = merged.edges or external.edges
    merged.log = [*external.log, *(change for change in merged.log if change not in external.log)]
    write_atomically(new, merged.encode())


def _read_or_empty(path: Path) -> bytes:
    """Return the bytes of `path`, or empty bytes if it does not exist."""
    return path.read_bytes() if path.exists() else b""
