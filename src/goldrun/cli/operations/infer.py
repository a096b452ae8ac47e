"""A single inference without the workflow, for `goldrun run`."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from goldrun.analysis.inputs.case_files import conform_inputs, read_case
from goldrun.base.errors import GoldrunError, suggest_name
from goldrun.base.hashes import FileCache
from goldrun.base.text import format_shape, format_table
from goldrun.cli.operations.comparator import create_comparator
from goldrun.cli.operations.dump_files import DumpWriter, write_dumps
from goldrun.comparison.formatting import format_verdicts
from goldrun.comparison.outputs import FULL_DETAILS
from goldrun.config.input_settings import InputSettings
from goldrun.config.loading import load_project
from goldrun.config.project import DEFAULT_CONFIG, REFERENCE, Model, Project, Target
from goldrun.pipeline.plan.fingerprints import Fingerprints
from goldrun.pipeline.record.case_inputs import CaseInputs
from goldrun.runtimes.builds import list_code_files
from goldrun.runtimes.catalog import RuntimeConfig, load_plugin
from goldrun.runtimes.precision import format_precision_substitution
from goldrun.runtimes.session import Session
from goldrun.runtimes.worker import RunError, Worker
from goldrun.storage.case_specs import CaseSpec
from goldrun.storage.factory import open_store
from goldrun.storage.manifest import MANIFEST
from goldrun.storage.reading import read_case_tensors
from goldrun.storage.store import GoldenStore
from goldrun.tensors import raw
from goldrun.tensors.hdf5.write import write_values
from goldrun.tensors.npz import write_npz
from goldrun.tensors.values import Tensor, Value

DEFAULT_TIMEOUT_SECONDS = 600.0


@dataclass(frozen=True)
class InferenceFiles:
    """Holds the input source and the dump paths that the options of `goldrun run` select."""

    seed: int | None
    load: Path | None
    load_raw: str | None
    load_joined: Path | None
    case: str | None
    dump: Path | None
    dump_raw: str | None
    dump_joined: Path | None
    dump_both: Path | None
    dump_input: Path | None

    def __post_init__(self) -> None:
        sources = (self.seed, self.load, self.load_raw, self.load_joined, self.case)
        if sum(source is not None for source in sources) > 1:
            raise GoldrunError("give one of --seed, --load, --load:raw, --input and --case")
        for path in filter(None, (self.dump, self.dump_joined, self.dump_both, self.dump_input)):
            if path.suffix.lower() in (".npy", ".pb"):
                raise GoldrunError(f"{path}: a dump is .h5 or .npz, or raw bytes")
            if path.exists() and (path.resolve().parent.parent / MANIFEST).exists():
                raise GoldrunError(f"{path} is a golden. Use `goldrun approve` to replace one")


@dataclass
class InferenceSpec:
    model: Model
    target: Target
    project: Project | None

    @classmethod
    def from_arguments(
        cls,
        name_or_path: str,
        configfile: Path | None,
        target: str | None,
        runtime: str | None,
        settings: tuple[str, ...],
    ) -> InferenceSpec:
        """Resolve the model and target from the arguments of `goldrun run`.

        The config is read only if `configfile` or `target` is given, or `name_or_path` is not a
        model file.
        """
        path = Path(name_or_path)
        if target and (runtime or settings):
            raise GoldrunError(
                "--target sets the runtime, so it cannot be used with --runtime or --set"
            )
        custom_target = _create_target(runtime, settings) if runtime or settings else None
        is_model = path.is_file() or (path / "metadata").is_dir()
        if is_model and not (configfile or target):
            custom_target = custom_target or Target(REFERENCE, RuntimeConfig(""))
            return cls(
                Model(
                    path.stem,
                    name_or_path,
                    (),
                    InputSettings(),
                    DEFAULT_TIMEOUT_SECONDS,
                    custom_target,
                ),
                custom_target,
                None,
            )
        if not (configfile or target or DEFAULT_CONFIG.exists()):
            raise GoldrunError(f"{name_or_path} does not exist")
        project = load_project(configfile, (str(path),))
        matches = (
            model
            for model in project.models
            if name_or_path == model.name or path == Path(model.path)
        )
        if (model := next(matches, None)) is None:
            if not is_model:
                names = (model.name for model in project.models)
                raise GoldrunError(
                    f"no file or model '{name_or_path}'. {suggest_name(name_or_path, names)}"
                )
            model = Model(
                path.stem,
                name_or_path,
                (),
                InputSettings(),
                DEFAULT_TIMEOUT_SECONDS,
                project.models[0].reference,
            )
        if target:
            return cls(model, project.select_single_target(target), project)
        return cls(model, custom_target or model.reference, project)


def run_single_inference(
    inference: InferenceSpec, files: InferenceFiles, run_count: int
) -> tuple[list[str], int]:
    """Run `inference`, write the requested dumps, and return the output lines and exit status."""
    model, target = inference.model, inference.target
    if (runtime_config := target.resolve_runtime_config(model.get_path(target))) is None:
        path, runtime = model.get_path(target), target.runtime_config.runtime
        if not runtime:
            raise GoldrunError(f"{path} is not in a supported model format")
        formats = ", ".join(load_plugin(runtime).formats)
        raise GoldrunError(f"{runtime} takes {formats} models, and {path} is not one")
    if package := load_plugin(runtime_config.runtime).package:
        list_code_files(
            package, runtime_config
        )  # raises with installation instructions if it is missing
    project = inference.project
    store = open_store(project.options.goldens) if project else None
    with Worker(runtime_config) as worker:
        worker.start()
        if files.case:
            inputs, golden = _read_case(store, model.name, files.case)
        else:
            inputs, golden = _load_inputs(inference, files), None
        session, durations = (
            Session(worker, Fingerprints(FileCache()).get_runnable(model, target)),
            [],
        )
        try:
            for _ in range(run_count):
                outputs = session.run(inputs)
                durations.append(session.run_seconds)
        except RunError as error:
            return [f"error: {error}"], 1
    input_paths = [Path(model.path), Path(model.get_path(target))]
    input_paths += filter(None, (files.load, files.load_joined))
    if files.load_raw:
        input_paths += (Path(f"{files.load_raw}.{index}") for index in range(len(inputs)))
    write_dumps(list(_plan_dumps(files, inputs, outputs)), input_paths)
    duration_range = ""
    if run_count > 1:
        duration_range = (
            f" (median of {run_count}; {min(durations) * 1e3:.3f} to {max(durations) * 1e3:.3f})"
        )
    rows = [_format_value_row("input", value) for value in inputs]
    rows += [_format_value_row("output", value) for value in outputs]
    lines = [
        format_table(rows, indent=""),
        f"{runtime_config.runtime} {session.runtime_metadata.get('version', '')}: "
        f"prepare {session.prepare_seconds * 1e3:.3f} ms, "
        f"run {statistics.median(durations) * 1e3:.3f} ms{duration_range}",
    ]
    if session.offload:
        lines.append(str(session.offload))
    if substitution := format_precision_substitution(session.runtime_metadata):
        lines.append(f"precision: {substitution}")
    if golden is None or project is None or store is None:
        return lines, 0
    with create_comparator(project, store, model, target, session.runtime_metadata) as comparator:
        verdicts = comparator.compare_case(files.case or "", golden, outputs, FULL_DETAILS)
    has_failed = any(verdict.status == "fail" for verdict in verdicts)
    return [*lines, "", format_verdicts(verdicts)], int(has_failed)


def _create_target(runtime: str | None, settings: tuple[str, ...]) -> Target:
    """Create a target from the values of --runtime and --set."""
    from goldrun.config.reading import parse_yaml, validate_entry
    from goldrun.config.schema import RuntimeEntry
    from goldrun.config.targets import build_target

    entry = {"runtime": runtime or ""}
    for setting in settings:
        if "=" not in setting:
            raise GoldrunError(f"--set takes KEY=VALUE, as in optimization=none; not '{setting}'")
        entry |= parse_yaml(setting.replace("=", ": ", 1), "--set")
    return build_target(REFERENCE, validate_entry(RuntimeEntry, entry, "--set"))


def _load_inputs(inference: InferenceSpec, files: InferenceFiles) -> list[Value]:
    """Read the inputs from the source in `files`, or generate them from its seed."""
    case_inputs = CaseInputs(inference.model)
    ports = case_inputs.graph.inputs
    if files.load:
        return read_case({"": str(files.load)}, ports)
    if files.load_raw:
        return conform_inputs(
            raw.read_numbered_files(f"{files.load_raw}.", ports), ports, files.load_raw
        )
    if files.load_joined:
        return raw.split_values(files.load_joined.read_bytes(), ports, files.load_joined)
    return case_inputs.create_values(CaseSpec("", seed=files.seed or 0))


def _read_case(store: GoldenStore | None, model: str, name: str) -> tuple[list[Value], list[Value]]:
    """Return the stored inputs and expected outputs of the case `name`."""
    if store is None:
        raise GoldrunError("--case needs the name of a model in the config, not a file")
    cases = store.read_manifest(model).cases
    if name not in cases:
        raise GoldrunError(f"{model} has no golden '{name}'. {suggest_name(name, cases)}")
    return read_case_tensors(store, model, name, cases[name])


def _plan_dumps(
    files: InferenceFiles, inputs: list[Value], outputs: list[Value]
) -> Iterator[tuple[Path, DumpWriter]]:
    """Yield the path and the writer of each dump that `files` requests."""
    for path, values in ((files.dump, outputs), (files.dump_input, inputs)):
        if path:
            write_file = write_npz if path.suffix.lower() == ".npz" else write_values
            yield path, partial(write_file, values=values)
    if files.dump_raw:
        for index, value in enumerate(outputs):
            path = Path(f"{files.dump_raw}.{index}")
            yield path, partial(Path.write_bytes, data=raw.to_raw(value))
    if files.dump_joined:
        yield files.dump_joined, partial(Path.write_bytes, data=raw.concatenate_values(outputs))
    if files.dump_both:
        yield files.dump_both, partial(Path.write_bytes, data=raw.encode_dump(inputs, outputs))


def _format_value_row(direction: str, value: Value) -> tuple[str, str, str]:
    """Return `direction`, the name of `value`, and its dtype and shape or else its type."""
    if isinstance(value, Tensor):
        return direction, value.name, f"{value.dtype} {format_shape(value.shape)}"
    return direction, value.name, type(value).__name__.lower()
