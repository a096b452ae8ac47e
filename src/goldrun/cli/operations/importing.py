"""Import of existing expected outputs as the goldens of the configured models."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from goldrun import __version__
from goldrun.analysis.inputs.case_files import conform_inputs, match_to_ports
from goldrun.base.errors import GoldrunError, describe_error
from goldrun.base.hashes import FileCache
from goldrun.config.project import Model, Project
from goldrun.graph.formats import identify_model, read_graph
from goldrun.pipeline.exchange.index import ExportedCaseEntry, read_index
from goldrun.pipeline.exchange.layouts import UNNAMED_CASE_KEY, CasePaths, ExchangeFormat
from goldrun.pipeline.record.quality import describe_golden
from goldrun.runtimes.convert import apply_port_metadata
from goldrun.storage.case_specs import list_case_specs
from goldrun.storage.manifest import EXPECTED, INPUT, Action, Recording
from goldrun.storage.store import Edit, GoldenStore, Transaction
from goldrun.tensors.hdf5.write import write_values


def _reject_name_collisions(names: list[str], files: list[Path], existing_names: list[str]) -> None:
    """Raise GoldrunError if two `names` collide, or one is a respelling of an existing name.

    Letter case is ignored, because a store may be used on a case-insensitive file system.
    """
    files_by_name: dict[str, Path] = {}
    existing_spellings = {name.casefold(): name for name in existing_names}
    for name, file in zip(names, files, strict=True):
        if (folded_name := name.casefold()) in files_by_name:
            raise GoldrunError(
                f"{files_by_name[folded_name]} and {file} would both be the case '{name}'. "
                "Rename one"
            )
        if folded_name in existing_spellings and name not in existing_names:
            raise GoldrunError(
                f"{file} would be the case '{name}', which differs from "
                f"'{existing_spellings[folded_name]}' only in letter case. Rename it"
            )
        files_by_name[folded_name] = file


@dataclass
class ImportResult:
    added_count: int = 0
    replaced_count: int = 0
    unchanged_count: int = 0  # already stored, with the same bytes
    models_without_data: list[str] = field(default_factory=list)
    errors: list[tuple[str, str]] = field(default_factory=list)


@dataclass
class Importer:
    project: Project
    store: GoldenStore
    layout: ExchangeFormat
    source: Path | None = None  # None: beside each model
    inputs: Path | None = None  # for a source that is one file of outputs
    replace: bool = False  # whether to replace previously imported goldens
    result: ImportResult = field(default_factory=ImportResult)

    def import_models(self, models: list[Model], reason: str) -> ImportResult:
        """Import the cases of `models` in one transaction, and return the counts and errors."""
        if self.source and not self.source.exists():
            raise GoldrunError(f"{self.source} does not exist")
        if self.source and self.source.is_file() and len(models) > 1:
            raise GoldrunError(f"{self.source} is for one model. Name it with --model")
        models_per_directory = Counter(Path(model.path).parent for model in self.project.models)
        action: Action = "replace" if self.replace else "import"
        edits = []
        with self.store.begin_change(action, reason) as transaction:
            for model in models:
                model_count = (
                    len(models) if self.source else models_per_directory[Path(model.path).parent]
                )
                try:
                    directory, cases = self._find_cases(model, is_only_model=model_count == 1)
                    # Cases that precede an error are still imported.
                    for edit in self._stage_cases(transaction, model, directory, cases):
                        edits.append(edit)
                except GoldrunError as error:
                    self.result.errors.append((model.name, str(error)))
            for (name, _), message in transaction.commit(edits).items():
                self.result.added_count -= 1
                self.result.errors.append((name, message))
        return self.result

    def _find_cases(self, model: Model, is_only_model: bool) -> tuple[Path, list[CasePaths]]:
        """Return the directory and the cases of `model`.

        Unless `is_only_model`, a shared directory contributes only the files named after the model.
        """
        path = Path(model.path)
        if self.source and self.source.is_file():
            return self.source, [(self.source.stem, self.inputs, self.source)]
        base_directory = self.source or path.parent
        for name in (model.name, path.stem, path.name):
            directory = base_directory / name
            if directory.is_dir() and (cases := list(self.layout.find_cases(directory))):
                return directory, cases
        cases = list(self.layout.find_cases(base_directory))
        named_cases = [
            (UNNAMED_CASE_KEY, inputs, outputs)
            for key, inputs, outputs in cases
            if key == path.stem
        ]
        return base_directory, cases if is_only_model and not named_cases else named_cases

    def _stage_cases(
        self, transaction: Transaction, model: Model, directory: Path, cases: list[CasePaths]
    ) -> Iterator[Edit]:
        """Stage `cases`, and yield an edit for each that may be committed."""
        if not cases:
            self.result.models_without_data.append(model.name)
            return
        path, index = Path(model.path), read_index(directory)
        graph = read_graph(path, model.signature)
        manifest = self.store.read_manifest(model.name)
        settings_keys = {
            spec.name: spec.inputs_key for spec in list_case_specs(model, manifest, FileCache())
        }
        reason = f"{transaction.change.reason}, from {directory}"
        recording = Recording(
            reason, model.path, identify_model(path, FileCache()).sha256, __version__
        )
        names = [index.get(key, ExportedCaseEntry(key)).name for key, _, _ in cases]
        _reject_name_collisions(
            names, [outputs for _, _, outputs in cases], [*settings_keys, *manifest.cases]
        )
        for key, input_path, output_path in cases:
            entry = index.get(key, ExportedCaseEntry(key))
            try:
                inputs, outputs = self.layout.read_case(
                    input_path, output_path, graph, entry.shapes
                )
                inputs = conform_inputs(inputs, graph.inputs, input_path or output_path)
                outputs = match_to_ports(outputs, graph.outputs, output_path, "output")
            except (GoldrunError, OSError) as error:
                self.result.errors.append((model.name, describe_error(error)))
                continue
            outputs = list(map(apply_port_metadata, outputs, graph.outputs, strict=False))
            hashes = (
                write_values(transaction.stage_file(model.name, entry.name, INPUT), inputs),
                write_values(transaction.stage_file(model.name, entry.name, EXPECTED), outputs),
            )
            existing = manifest.cases.get(entry.name)
            if existing and (existing.input, existing.expected) == hashes:
                self.result.unchanged_count += 1
            elif existing and not (self.replace and existing.imported):
                message = _format_conflict(entry.name, existing.imported)
                self.result.errors.append((model.name, message))
            else:
                golden = msgspec.structs.replace(
                    describe_golden(*hashes, outputs),
                    imported=True,
                    # Under the name of a seed or configured case, it has that case's settings.
                    settings=entry.settings or settings_keys.get(entry.name, ""),
                )
                yield Edit(model.name, entry.name, existing, golden, recording)
                self.result.added_count += existing is None
                self.result.replaced_count += existing is not None


def _format_conflict(case: str, is_imported: bool) -> str:
    """Return the error message for importing over the existing golden of `case`."""
    if is_imported:
        return (
            f"the case '{case}' has another golden, which import never replaces without --replace"
        )
    return f"the case '{case}' has a recorded golden, which import never replaces. Rename the case"
