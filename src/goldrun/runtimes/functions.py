"""Load a user's FILE:NAME function, and find the files that it depends on. Needs no numpy."""

import ast
import functools
import importlib.util
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from goldrun.base.errors import GoldrunError, suggest_name

CHECKPOINT_SUFFIXES = {".pt", ".pth", ".safetensors", ".ckpt", ".pt2"}
DATA_SUFFIXES = CHECKPOINT_SUFFIXES | {
    ".bin", ".npz", ".npy", ".pkl", ".h5", ".keras", ".gguf", ".json", ".yaml", ".yml", ".py",
    ".tar", ".joblib", ".pickle", ".msgpack", ".pdparams", ".pb", ".toml",
}  # fmt: skip


def parse_function_spec(function_spec: str) -> tuple[Path, str]:
    """Split FILE:NAME into a path and a function name, or raise GoldrunError."""
    file, _, name = function_spec.rpartition(":")
    if not file or not name.isidentifier():
        raise GoldrunError(
            f"name a function as FILE:NAME, as in ref.py:load; not '{function_spec}'"
        )
    return Path(file).expanduser(), name


def load_function(function_spec: str) -> Callable[..., Any]:
    """Import the file of a FILE:NAME spec, and return its callable NAME."""
    file, name = parse_function_spec(function_spec)
    module = _import_file(file.absolute())
    function: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(function):
        function_names = (key for key, value in vars(module).items() if callable(value))
        raise GoldrunError(f"{file} has no function '{name}'. {suggest_name(name, function_names)}")
    return function


@functools.cache
def _import_file(file: Path) -> Any:
    """Import `file` with its directory on `sys.path`, so that it can import sibling modules."""
    # Bytecode is validated by size and mtime in seconds, so it can be stale after a quick edit.
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(file.parent))
    name = f"goldrun_user_{file.stem}" if file.stem in sys.modules else file.stem
    spec = importlib.util.spec_from_file_location(name, file)
    if spec is None:
        raise GoldrunError(f"{file} is not a Python file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    exec(compile(file.read_bytes(), file, "exec"), vars(module))
    return module


def find_dependencies(function_spec: str) -> list[Path]:
    """Return the function's file, its local imports, and the weights and configs they name."""
    script = parse_function_spec(function_spec)[0]
    dependencies = [script]
    for file in dependencies:  # the list grows during the loop
        if file.suffix == ".py":
            paths = _find_direct_dependencies(file, script.parent)
            dependencies += [path for path in dict.fromkeys(paths) if path not in dependencies]
    return dependencies


def find_sibling_checkpoints(model: Path) -> list[Path]:
    """Return the checkpoints with the stem of `model`, which a function may derive from it."""
    return list(filter(Path.is_file, map(model.with_suffix, sorted(CHECKPOINT_SUFFIXES))))


def list_checkpoint_files(directory: Path) -> list[Path]:
    """Return the weights and configs in a checkpoint directory, as from `save_pretrained`."""
    files = sorted(
        path for path in directory.iterdir() if path.suffix in DATA_SUFFIXES and path.is_file()
    )
    is_checkpoint = any(
        path.suffix in CHECKPOINT_SUFFIXES or path.name == "config.json" for path in files
    )
    return files if is_checkpoint else []


@functools.cache
def find_named_files(source: Path) -> list[str]:
    """Return the files, of any suffix, whose paths are string literals in the module `source`."""
    values = (node.value for node in _parse_nodes(source) if isinstance(node, ast.Constant))
    literals = [value for value in values if isinstance(value, str)]
    paths = [path for text in literals for path in (text, f"{source.parent}/{text}")]
    return list(filter(os.path.isfile, paths))


def _parse_nodes(source: Path) -> list[ast.AST]:
    """Return every AST node of the Python file `source`, or [] if it cannot be parsed."""
    try:
        return list(ast.walk(ast.parse(source.read_bytes())))
    except (SyntaxError, ValueError):
        return []  # the worker reports the error


def _find_direct_dependencies(file: Path, import_root: Path) -> list[Path]:
    """Return the local modules that `file` imports, and the data files that it names."""
    paths: list[Path] = []
    for node in _parse_nodes(file):
        if isinstance(node, ast.Import):
            paths += [
                path for alias in node.names for path in _find_module_files(import_root, alias.name)
            ]
        elif isinstance(node, ast.ImportFrom):
            root = (
                file.parents[min(node.level, len(file.parents)) - 1] if node.level else import_root
            )
            names = (f"{node.module or ''}.{alias.name}" for alias in node.names)
            paths += [path for name in names for path in _find_module_files(root, name)]
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            paths += _find_data_files(node.value, file.parent)
    return [Path(os.path.normpath(path)) for path in paths]


def _find_module_files(root: Path, module_name: str) -> list[Path]:
    """Return the files under `root` of `module_name` and of its parent packages."""
    files = []
    for part in filter(None, module_name.split(".")):
        root /= part
        files += [root.with_name(f"{part}.py"), root / "__init__.py"]
    return [path for path in files if path.is_file()]


def _find_data_files(literal: str, directory: Path) -> list[Path]:
    """Return the data files that `literal` names, relative to the cwd or to `directory`."""
    if not literal.strip("./") or "\0" in literal or "\n" in literal:
        return []
    files = []
    for path in (Path(literal), directory / literal):
        if os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises for an overlong name
            files += list_checkpoint_files(path)
        elif path.suffix in DATA_SUFFIXES and os.path.isfile(path):  # noqa: PTH113
            files.append(path)
    return files
