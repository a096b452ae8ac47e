"""Hashes of goldrun's own modules, which change only when a module's statements change."""

import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from goldrun.base.hashes import FileCache, compute_digest
from goldrun.base.package import PACKAGE

# `ast.parse` and `tokenize` take ten times as long as these patterns. A test verifies that the
# patterns agree with the parser on every module.
COMMENT_OR_STRING = re.compile(
    r"""( \#(?<!\S\#) [^\n]*
        | \"\"\" [^"\\]* (?: (?: \\. | "(?!"") ) [^"\\]* )* \"\"\"
        | \'\'\' [^'\\]* (?: (?: \\. | '(?!'') ) [^'\\]* )* \'\'\'
        | " [^"\\\n]* (?: \\. [^"\\\n]* )* "
        | ' [^'\\\n]* (?: \\. [^'\\\n]* )* ' )""",
    re.VERBOSE | re.DOTALL,
)
IMPORT = re.compile(r"\n *(?:from (goldrun[\w.]*) )?import (\([^)]*|.*)")
NEWLINE_IN_STRING = "\0"  # which source code cannot contain


class SourceIndex:
    """Finds the modules that an entry point imports, directly or not, without importing them."""

    def __init__(self, cache: FileCache, package: Path = PACKAGE) -> None:
        self._cache, self._package = cache, package

    def hash_modules(self, roots: Iterable[str], excluded_package: str = "") -> dict[str, str]:
        """Return the hash of each module that `roots` import, by name. A root may be a package."""
        prefixes = tuple(f"{root}." for root in roots)
        pending = [name for name in self._paths if f"{name}.".startswith(prefixes)]
        hashes: dict[str, str] = {}
        while pending:
            name = pending.pop()
            is_excluded = f"{name}.".startswith(f"{excluded_package}.")
            if name in self._paths and name not in hashes and not is_excluded:
                hashes[name], imports = self._cache.get_or_compute(
                    Path(self._paths[name]), scan_module
                )
                pending += [*imports, name.rpartition(".")[0]]
        return hashes

    @cached_property
    def _paths(self) -> dict[str, str]:
        """Map the dotted name of each module in the package to its source file's path."""
        paths = {}
        for directory, subdirectories, file_names in self._package.walk():
            subdirectories[:] = (name for name in subdirectories if name != "__pycache__")
            package = ".".join(("goldrun", *directory.parts[len(self._package.parts) :]))
            for file_name in file_names:
                if file_name.endswith(".py"):
                    name = f"{package}.{file_name[:-3]}".removesuffix(".__init__")
                    paths[name] = f"{directory}/{file_name}"
        return paths


def scan_module(path: Path) -> tuple[str, list[str]]:
    """Return the hash of a module's statements, and the names that may be modules it imports."""
    code = strip_comments(path.read_text(encoding="utf-8"))
    imports = []
    for module, names in IMPORT.findall(f"\n{code}"):
        if module:
            imports += [module, *(f"{module}.{name}" for name in re.findall(r"\w+", names))]
        else:
            imports += re.findall(r"\bgoldrun[\w.]*", names)
    return compute_digest(code), imports


def strip_comments(source: str) -> str:
    """Return `source` without comments, docstrings, blank lines and trailing spaces."""
    parts = COMMENT_OR_STRING.split(f"\n{source}\n")  # code at even indices
    bracket_depth = 0
    for index in range(1, len(parts), 2):
        before, token, after = parts[index - 1 : index + 2]
        bracket_depth += sum(map(before.count, "([{")) - sum(map(before.count, ")]}"))
        code_before = before.removesuffix("r")  # the prefix of a raw string
        if token.startswith("#"):
            parts[index] = ""
        elif not bracket_depth and _is_standalone_string(code_before, after):
            parts[index - 1], parts[index] = code_before, ""
        else:
            parts[index] = token.replace("\n", NEWLINE_IN_STRING)
    return "\n".join(filter(None, map(str.rstrip, "".join(parts).split("\n"))))


def _is_standalone_string(before: str, after: str) -> bool:
    """Return whether a string between the code `before` and `after` is alone on its line."""
    starts_line = before.rstrip(" ").endswith("\n") and not before.rstrip().endswith("\\")
    return starts_line and after.lstrip(" ")[:1] in ("", "\n")
