"""Creation of a project's initial config."""

import json
import re
import shlex
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from goldrun.analysis.edge_cases.selection import select_edge_cases
from goldrun.analysis.inputs.coverage import describe_uncontrolled_branches
from goldrun.analysis.inputs.infer import analyze_inputs
from goldrun.base.errors import GoldrunError
from goldrun.base.files import write_atomically
from goldrun.base.text import format_count, format_list, format_single_line, format_table
from goldrun.config.input_settings import InputSettings
from goldrun.config.loading import ConfigSource
from goldrun.config.project import DEFAULT_CONFIG
from goldrun.graph.formats import read_graph
from goldrun.storage.edge_case_spec import EDGE_CASE_PREFIX

MAX_DESCRIBED_MODELS = 50
SEEDS = tuple(range(8))
IGNORED_DIRECTORIES = ("results", "history", ".snakemake")
PLAIN_YAML_PATH = re.compile(r"[\w./-]*[/.][A-Za-z_][\w./-]*")
CONFIG_HEADER = """\
# Paths are relative to the directory in which goldrun runs. Only `models` is required.
# The comments under each model show its inferred inputs. To override them, add for example:
#     dims: {batch_size: 2, sequence_length: [16, 128]}
#     inputs: {pixels: {range: [0, 1]}}
#     cases: {photo: data/photo.npz}
#     variants: {int8: model.int8.onnx}    # the file that the target "int8" runs instead
models:
"""
CONFIG_FOOTER = """
seeds: 8              # cases for each model: a count, or a list
edges: true           # also generate edge cases: sizes and values that expose kernel bugs
tolerance: default    # or exact, i5diff, nnfw, onnx, or such as {atol: 1e-3, rel_l2: 1e-4}

# The runtime that records the goldens. By default, the model format's default runtime:
# reference: {runtime: onnxruntime}

# The runtimes that are checked against them. By default, one target with the same runtime:
# targets:
#   unoptimized: {runtime: onnxruntime, optimization: none}
#   int8: {runtime: onnxruntime, tolerance: {centered_rel_l2: 0.3, top1_agreement: 0.8}}
#   nightly: {runtime: onnxruntime, python: envs/nightly/bin/python}
#   intel: {runtime: openvino}
"""


def write_initial_config(
    patterns: tuple[str, ...], configfile: Path | None, force: bool
) -> Iterator[str]:
    """Write a config for the models that match `patterns`, yielding progress text to print."""
    path = configfile or DEFAULT_CONFIG
    if path.exists() and not force:
        raise GoldrunError(f"{path} exists. Add the models to it, or overwrite it with --force")
    names = _disambiguate_names(list(dict.fromkeys(patterns)))
    entries = [{"path": pattern, "name": name} for pattern, name in names.items()]
    project = ConfigSource([], {"models": entries}).build_project()
    lines, described_count = [], 0
    for entry in entries:
        lines.append(f"  - path: {_quote_yaml(entry['path'] or '')}")
        if entry["name"]:
            lines.append(f"    name: {_quote_yaml(entry['name'])}")
        if described_count >= MAX_DESCRIBED_MODELS:
            continue
        models = ConfigSource([], {"models": [entry]}).build_project().models
        for model in models[: MAX_DESCRIBED_MODELS - described_count]:
            text = f"{format_single_line(model.name)}\n{_describe_inputs(Path(model.path))}"
            yield text
            lines += [f"    # {line}" for line in text.splitlines()]
            described_count += 1
    write_atomically(path, CONFIG_HEADER + "\n".join(lines) + "\n" + CONFIG_FOOTER)
    extend_gitignore(Path(".gitignore"))
    record_command = shlex.join(
        ["goldrun", "record", *(["--configfile", str(path)] if configfile else [])]
    )
    yield (
        f"\nWrote {path} with {format_count(len(project.models), 'model')}.\nNext: {record_command}"
    )


def extend_gitignore(path: Path) -> None:
    """Append goldrun's generated directories to the .gitignore at `path`, unless listed."""
    content = path.read_bytes() if path.exists() else b""
    ignored_names = {line.strip().strip(b"!/*") for line in content.splitlines()}
    if lines := "".join(
        f"/{name}/\n" for name in IGNORED_DIRECTORIES if name.encode() not in ignored_names
    ):
        separator = "\n" if content and not content.endswith(b"\n") else ""
        with path.open("a") as file:
            file.write(separator + lines)


def _disambiguate_names(patterns: list[str]) -> dict[str, str | None]:
    """Return a path-based model name for each pattern whose stem is ambiguous, or else None.

    For example, a/model.onnx and b/model.onnx become a__model and b__model.
    """
    stem_counts = Counter(Path(name).stem.casefold() for name in patterns if Path(name).is_file())
    names: dict[str, str | None] = dict.fromkeys(patterns)
    for pattern in patterns:
        path = Path(pattern)
        if stem_counts[path.stem.casefold()] > 1:
            duplicates = [Path(name) for name in patterns if Path(name).stem == path.stem]
            common_parts = set.intersection(
                *(set(duplicate.parent.parts) for duplicate in duplicates)
            )
            parts = [
                part for part in path.parent.parts if part not in common_parts and part.strip("./")
            ]
            shares_directory = sum(duplicate.parent == path.parent for duplicate in duplicates) > 1
            names[pattern] = "__".join([*parts, path.name if shares_directory else path.stem])
    return names


def _describe_inputs(path: Path) -> str:
    """Return a description of the inferred inputs and edge cases of the model at `path`."""
    try:
        input_analysis = analyze_inputs(read_graph(path), InputSettings())
        lines = [format_table(input_analysis.input_spec.to_table_rows()) or "  no inputs"]
        names = [
            candidate.name.removeprefix(EDGE_CASE_PREFIX)
            for candidate in select_edge_cases(input_analysis, SEEDS)
        ]
        if names:
            lines.append(f"  edge cases: {', '.join(names)}")
        if uncovered := describe_uncontrolled_branches(input_analysis):
            lines.append(f"  possibly uncovered: {format_single_line(format_list(uncovered), 400)}")
        return "\n".join(lines)
    except GoldrunError as error:
        return f"  its inputs cannot be inferred: {format_single_line(str(error), 400)}"


def _quote_yaml(text: str) -> str:
    """Return `text` as a YAML scalar, quoted unless it is a plain path."""
    return (
        text
        if PLAIN_YAML_PATH.fullmatch(text) and text[0] != "."
        else json.dumps(text, ensure_ascii=False)
    )
