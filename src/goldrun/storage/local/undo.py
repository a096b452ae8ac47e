"""Reversal of a change from its journal and backup files in `replaced`."""

import shutil

from goldrun.base.errors import GoldrunError
from goldrun.storage.local.journal import ADDITIVE_ACTIONS, JOURNAL, Journal, read_journal
from goldrun.storage.local.layout import Layout
from goldrun.storage.local.transaction import begin_transaction
from goldrun.storage.manifest import MANIFEST, read_manifest
from goldrun.storage.store import Edit


def find_last_journal(layout: Layout) -> Journal:
    """Return the journal of the latest change that displaced goldens and is not undone yet."""
    undone_ids = set()
    for path in sorted(layout.replaced.glob(f"*/{JOURNAL}"), reverse=True):
        journal = read_journal(path.parent)
        change = journal.change
        if change.action == "undo":
            undone_ids.add(change.undoes)
        elif change.id not in undone_ids and change.action not in ADDITIVE_ACTIONS:
            return journal
    raise GoldrunError(f"there is nothing to undo: {layout.replaced} keeps no replaced golden")


def undo_change(layout: Layout, journal: Journal, reason: str) -> None:
    """Restore every case in `journal` atomically, or raise GoldrunError and change nothing."""
    directory = layout.replaced / journal.change.id

    def create_error(cause: str) -> GoldrunError:
        """Return the error that says `cause` prevented the undo, with a workaround."""
        return GoldrunError(
            f"{cause}, so nothing was undone. "
            f"To undo the previous change, move {directory} elsewhere"
        )

    edits, edge_case_lists = [], {}
    with begin_transaction(layout, "undo", reason, undoes=journal.change.id) as transaction:
        for model, steps in journal.steps.items():
            backup = directory / "old" / model
            old = read_manifest(backup / MANIFEST)
            current = read_manifest(layout.root / model / MANIFEST)
            transaction.earlier_logs[model] = old.log
            if model in journal.relisted or not current.cases:
                edge_case_lists[model] = old.edges
            for case, step in steps.items():
                if current.cases.get(case) != step.after:
                    raise create_error(f"{layout.root / model / case} has changed since")
                if old.cases.get(case) != step.before:
                    raise create_error(f"{backup / MANIFEST} is missing or has changed")
                staged = transaction.stage_directory(model, case)
                for name, size in step.sizes.items():
                    source = backup / case / name
                    if not source.is_file() or source.stat().st_size != size:
                        raise create_error(f"{source} is missing or has changed")
                    (staged / name).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(source, staged / name)
                golden = step.before
                recording = old.recordings.get(golden.recording) if golden else None
                input_spec = old.recipes.get(golden.recipe) if golden else None
                edits.append(Edit(model, case, step.after, golden, recording, input_spec))
        transaction.commit(edits, edge_case_lists)
