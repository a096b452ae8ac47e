"""The page's section for each cause, with detail cards for its first pairs."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from goldrun.base.errors import GoldrunError
from goldrun.report.causes import AffectedPair, Cause
from goldrun.report.commands import suggest_commands
from goldrun.report.report_data import ReportData
from goldrun.report.statuses import StatusRow
from goldrun.storage.factory import open_store
from goldrun.storage.manifest import EXPECTED
from goldrun.storage.store import GoldenStore

if TYPE_CHECKING:
    from goldrun.report.page.images import Image

# These limits bound the page's size, however many cases fail.
MAX_CAUSES, MAX_CARDS, MAX_CARDS_PER_CAUSE = 200, 60, 3
MAX_OUTPUTS_PER_CARD, MAX_RENDERED_OUTPUTS = 3, 16


@dataclass
class Card:
    number: int
    affected: AffectedPair
    rows: list[StatusRow]  # the failed outputs of the pair's worst case
    omitted_outputs: list[str]  # further failed outputs of that case
    commands: dict[str, str]
    images: dict[str, list[Image]] | None = None  # by output; None beyond MAX_RENDERED_OUTPUTS

    @property
    def input_rows(self) -> Sequence[Sequence[str]]:
        """Return the table rows that describe how the model's inputs were generated."""
        input_spec = self.affected.summary.pair.input_spec
        return input_spec.to_table_rows() if input_spec and input_spec.inputs else []


@dataclass
class CauseSection:
    number: int
    cause: Cause
    cards: list[Card] = field(default_factory=list)

    @property
    def pairs_without_card(self) -> list[AffectedPair]:
        """Return the cause's remaining pairs, for which the page shows no detail card."""
        return self.cause.pairs[len(self.cards) :]


def build_sections(report: ReportData) -> list[CauseSection]:
    """Return a section per cause, with cards and images allocated round-robin."""
    sections = [CauseSection(*item) for item in enumerate(report.causes[:MAX_CAUSES], 1)]
    candidates = (
        (section, section.cause.pairs[index])
        for index in range(MAX_CARDS_PER_CAUSE)
        for section in sections
        if index < len(section.cause.pairs)
    )
    rendered_count, store = 0, open_store(report.plan.options.goldens)
    for number, (section, affected) in enumerate(islice(candidates, max(MAX_CARDS, len(sections)))):
        card = _build_card(report, number, affected)
        section.cards.append(card)
        if card.rows and rendered_count < MAX_RENDERED_OUTPUTS:
            rendered_count += len(card.rows)
            card.images = {}
            with suppress(GoldrunError, OSError, MemoryError):  # an image must not fail the report
                card.images = _render_card_images(report, card, store)
    return sections


def _build_card(report: ReportData, number: int, affected: AffectedPair) -> Card:
    """Return the card for the pair's worst case, with its failed outputs and commands."""
    summary, worst_row, rows = affected.summary, affected.row, []
    if worst_row.has_mismatch:
        case_rows = (row for row in summary.nonpassing_rows if row.result is worst_row.result)
        rows = [row for row in case_rows if row.has_mismatch]
        rows.sort(key=lambda row: (row is worst_row, row.get_severity()), reverse=True)
    omitted_outputs = [row.verdict.output for row in rows[MAX_OUTPUTS_PER_CARD:] if row.verdict]
    commands = suggest_commands(report.plan.options, summary.pair, worst_row)
    return Card(number, affected, rows[:MAX_OUTPUTS_PER_CARD], omitted_outputs, commands)


def _render_card_images(
    report: ReportData, card: Card, store: GoldenStore
) -> dict[str, list[Image]]:
    """Return images that compare the dump with the golden, by output name on `card`."""
    from goldrun.comparison.outputs import pair_outputs
    from goldrun.report.page.images import render_images
    from goldrun.tensors.hdf5.read import read_values
    from goldrun.tensors.values import Tensor

    pair, case = card.affected.summary.pair, card.rows[0].result.case
    goldens = store.open_tensor_file(pair.model, case.name, EXPECTED, None).read_values()
    candidates = read_values(
        Path(report.directory.get_dump_path(pair.target, pair.model, case.name))
    )
    output_names = {row.verdict.output for row in card.rows if row.verdict}
    return {
        name: render_images(golden, candidate)
        for name, golden, candidate in pair_outputs(goldens, candidates)
        if name in output_names and isinstance(golden, Tensor) and isinstance(candidate, Tensor)
    }
