"""Review and replacement of goldens, for any store backend."""

import shlex
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from goldrun.base.errors import GoldrunError
from goldrun.base.hashes import hash_file
from goldrun.base.text import format_count, format_number, format_single_line, format_table
from goldrun.config.project import RunOptions
from goldrun.storage.manifest import EXPECTED, Action, EdgeCaseList
from goldrun.storage.store import Edit, GoldenStore, Transaction

MAX_LISTED_PROPOSALS = 40


@dataclass(frozen=True)
class Proposal:
    """Holds an edit under review and the source of its files."""

    edit: Edit
    source: GoldenStore
    dump: Path | None = None  # used in place of the expected outputs in `source`

    def describe_difference(self, store: GoldenStore) -> str:
        """Summarize how the new golden differs from the one in `store`."""
        from goldrun.comparison.outputs import NO_DETAILS, compare_outputs
        from goldrun.comparison.tolerance import Policy, Tolerance
        from goldrun.tensors.hdf5.read import TensorFile

        before, after = self.edit.before, self.edit.after
        if before is None or after is None:
            return "new" if after else "removed: it is no longer an edge case of this model"
        if before.input != after.input:
            return "other inputs"
        if before.expected == after.expected:
            return "the same outputs"
        key = self.edit.model, self.edit.case, EXPECTED
        try:
            old = store.open_tensor_file(*key, None).read_values()
        except GoldrunError:
            return "the old golden cannot be read"
        new_file = TensorFile(self.dump) if self.dump else self.source.open_tensor_file(*key, None)
        comparisons = compare_outputs(
            old, new_file.read_values(), Policy(Tolerance("exact")), NO_DETAILS
        )
        changed = [item for item in comparisons if item.status != "identical"] or comparisons
        worst = max(changed, key=lambda item: float("inf") if item.rel_l2 is None else item.rel_l2)
        suffix = (
            f" (and {format_count(len(changed) - 1, 'other output')})" if len(changed) > 1 else ""
        )
        if worst.rel_l2 is None or worst.golden_nan != worst.candidate_nan:
            return f"{worst.output}: {format_single_line(worst.message)}{suffix}"
        return (
            f"{worst.output}: {worst.mismatches:,} of {worst.elements:,} differ, "
            f"max abs {format_number(worst.max_abs)}, rel L2 {format_number(worst.rel_l2)}{suffix}"
        )

    def stage_files(self, transaction: Transaction) -> None:
        """Copy the new files and hash the copies, so that only reviewed bytes are committed."""
        model, case, golden = self.edit.model, self.edit.case, self.edit.after
        for name, sha256 in golden.get_file_hashes().items() if golden else ():
            staged = transaction.stage_file(model, case, name)
            dump = self.dump if name == EXPECTED else None
            if dump and dump.is_file():
                shutil.copyfile(dump, staged)
            elif not dump and self.source.has_files(model, case, [name]):
                self.source.copy_file(model, case, name, staged)
            if not staged.exists() or hash_file(staged) != sha256:
                location = dump or self.source.format_location(model, case, name)
                raise GoldrunError(f"{location} is missing or has changed, so nothing was replaced")


def review_and_replace(
    store: GoldenStore,
    options: RunOptions,
    proposals: list[Proposal],
    action: Action,
    reason: str,
    dry_run: bool,
    edge_case_lists: Mapping[str, EdgeCaseList] | None = None,
) -> list[str]:
    """Commit `proposals` unless `dry_run` is set, and return lines that describe them."""
    listed = proposals if dry_run else proposals[:MAX_LISTED_PROPOSALS]
    rows = [(item.edit.model, item.edit.case, item.describe_difference(store)) for item in listed]
    lines, edits = [format_table(rows)], [proposal.edit for proposal in proposals]
    if len(proposals) > len(listed):
        lines.append(f"  and {len(proposals) - len(listed):,} more, which --dry-run lists")
    edits_with_intermediates = (edit for edit in edits if edit.before and edit.before.layers)
    if not all(edit.after and edit.after.layers for edit in edits_with_intermediates):
        lines.append(
            "The old goldens' stored layers are removed too. `goldrun record` stores new ones"
        )
    goldens = format_count(len(proposals), "golden")
    if dry_run:
        return [*lines, f"Would replace {goldens}. Nothing was changed"]
    with store.begin_change(action, reason) as transaction:
        for proposal in proposals:
            proposal.stage_files(transaction)
        transaction.commit(edits, edge_case_lists)
    undo = shlex.join(options.build_command("approve", "--undo"))
    return [*lines, f"Replaced {goldens}. The old ones are kept: `{undo}` restores them"]
