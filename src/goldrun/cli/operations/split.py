"""Creation of a project of single-operator models."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from goldrun.analysis.operator_extraction import SCRATCH_DIRECTORY
from goldrun.base.errors import GoldrunError, describe_error
from goldrun.base.files import acquire_file_lock
from goldrun.base.hashes import FileCache
from goldrun.cli.operations.init import extend_gitignore
from goldrun.config.loading import ConfigSource
from goldrun.config.project import DEFAULT_CONFIG, Model, Project
from goldrun.graph.formats import EDITABLE_FORMATS, get_format_name, join_editable_titles
from goldrun.pipeline.plan.fingerprints import Fingerprints
from goldrun.pipeline.split.config_builder import SplitConfigBuilder, select_reference_config
from goldrun.pipeline.split.directory import SplitDirectory, initialize_split_directory
from goldrun.pipeline.split.function_targets import find_incompatible_targets
from goldrun.pipeline.split.index import SkippedOperator
from goldrun.pipeline.split.sample import select_sample_inputs
from goldrun.pipeline.split.splitter import Splitter
from goldrun.runtimes.worker import WorkerCache
from goldrun.storage.factory import open_store
from goldrun.storage.store import GoldenStore


@dataclass(frozen=True)
class SplitResult:
    operators: list[str]  # the names of all models in the split project
    added: list[str]
    unused: list[str]  # no source model uses them any more
    changed: list[str]  # their files were missing, and were extracted again with other weights
    skipped_operators: list[SkippedOperator]
    errors: dict[str, str]  # the error message of each source model that was not split
    dropped_targets: dict[str, str]  # the reason, by target name
    is_config_preserved: bool  # true if the config was preserved because the user edited it


def split_models(
    configfile: Path | None,
    destination: Path,
    patterns: tuple[str, ...] = (),
    report_progress: Callable[[str, int], object] = lambda model, operators: None,
) -> SplitResult:
    """Extract each distinct operator of the selected models into a project at `destination`."""
    source = ConfigSource([configfile or DEFAULT_CONFIG])
    project = source.build_project(selection=patterns)
    models = project.select_models(patterns)
    _validate_destination(project, destination)
    store = open_store(project.options.goldens)
    initialize_split_directory(destination)
    (destination / SCRATCH_DIRECTORY).mkdir(parents=True, exist_ok=True)
    with acquire_file_lock(destination / SCRATCH_DIRECTORY / "lock"), WorkerCache() as workers:
        directory, errors = SplitDirectory(destination), {}
        for model in models:
            try:
                report_progress(model.name, _split_model(store, model, workers, directory))
            except Exception as error:  # an error in one model must not abort the others
                errors[model.name] = describe_error(error)
        if not directory.index.operators:
            causes = errors | {skipped.model: skipped.why for skipped in directory.index.left_out}
            details = "".join(f"\n  {name}: {cause}" for name, cause in causes.items())
            raise GoldrunError(f"no operator could be extracted{details}")
        if not patterns:  # with a selection, `project` may omit models whose files are missing
            for name in directory.list_source_models() - {model.name for model in project.models}:
                directory.set_origins(name, {}, set())
        formats = {
            Path(operator.file).suffix[1:] for operator in directory.index.operators.values()
        }
        unsupported_targets = find_incompatible_targets(project, directory, workers)
        config_builder = SplitConfigBuilder(
            source, project, destination, formats, unsupported_targets
        )
        directory.update_sheet_targets(config_builder.apply_targets)
        directory.write_project(config_builder.build_config(), config_builder.build_row)
        extend_gitignore(destination / ".gitignore")
    operators = directory.index.operators
    return SplitResult(
        list(operators),
        sorted(directory.added_operators),
        [name for name, operator in operators.items() if not operator.origins],
        directory.changed_operators,
        directory.index.left_out,
        errors,
        config_builder.dropped_targets,
        directory.is_config_edited,
    )


def _split_model(
    store: GoldenStore, model: Model, workers: WorkerCache, directory: SplitDirectory
) -> int:
    """Extract the operators of `model` into `directory`, and return their number."""
    runnable = Fingerprints(FileCache()).get_runnable(model, model.reference)
    if get_format_name(Path(model.path)) not in EDITABLE_FORMATS:
        raise GoldrunError(f"only {join_editable_titles('and')} files can be split")
    runtime_config = select_reference_config(model)
    graph, inputs = select_sample_inputs(model, runnable, runtime_config, store, workers)
    with tempfile.TemporaryDirectory(dir=directory.root / SCRATCH_DIRECTORY) as scratch_directory:
        splitter = Splitter(
            model.name, runnable, runtime_config, workers, directory, Path(scratch_directory)
        )
        splitter.split(graph, inputs)
    directory.set_origins(model.name, splitter.origins, splitter.skipped_operators)
    return len(splitter.origins)


def _validate_destination(project: Project, destination: Path) -> None:
    """Raise GoldrunError if `destination` overlaps the project's directories or model globs."""
    resolved_destination, options = destination.resolve(), project.options
    if Path.cwd().is_relative_to(resolved_destination):
        raise GoldrunError(f"{destination} contains the project itself. Give --to a new directory")
    for key in ("goldens", "results", "history"):
        if (path := getattr(options, key)) and resolved_destination.is_relative_to(
            Path(path).resolve()
        ):
            raise GoldrunError(f"{destination} is inside `{key}`. Give --to a separate directory")
    sample_paths = (destination / "models" / f"operator.{suffix}" for suffix in EDITABLE_FORMATS)
    if any(project.matches_model_glob(str(path)) for path in sample_paths):
        raise GoldrunError(
            f"`models` would match the files that are written to {destination}. "
            "Give --to another directory, or list it under `exclude`"
        )
