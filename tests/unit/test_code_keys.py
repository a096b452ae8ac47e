"""The keys of goldrun's code: which edits change them, and which modules they cover."""

import ast
import io
import shutil
import tokenize

import pytest

from goldrun.base.code_keys import NEWLINE_IN_STRING, SourceIndex, scan_module, strip_comments
from goldrun.base.hashes import FileCache
from goldrun.base.package import PACKAGE
from goldrun.pipeline.plan.fingerprints import hash_compare_modules, hash_run_modules

LAYOUT_TOKENS = {tokenize.NL, tokenize.NEWLINE, tokenize.INDENT, tokenize.DEDENT}


def list_tokens(source, skipped_lines=()):
    """Return the column and the text of each token that is not a comment or whitespace."""
    return [
        (token.start[1], token.string)
        for token in tokenize.generate_tokens(io.StringIO(source).readline)
        if token.type not in {*LAYOUT_TOKENS, tokenize.COMMENT, tokenize.ENDMARKER}
        and token.start[0] not in skipped_lines
    ]


def test_regular_expressions_agree_with_the_parser_on_every_module():
    for path in PACKAGE.rglob("*.py"):
        source = path.read_text(encoding="utf-8")
        docstring_lines, imports = set(), set()
        for node in ast.walk(ast.parse(source)):
            match node:
                case ast.Expr(value=ast.Constant(value=str())):
                    docstring_lines.add(node.lineno)
                case ast.ImportFrom():
                    imports.add(node.module)
                    imports.update(f"{node.module}.{alias.name}" for alias in node.names)
                case ast.Import():
                    imports.update(alias.name for alias in node.names)
        stripped = strip_comments(source)
        assert strip_comments(source.replace("\n\n\ndef ", "\n# it's new\ndef ")) == stripped
        stripped = stripped.replace(NEWLINE_IN_STRING, "\n")
        assert list_tokens(stripped) == list_tokens(source, docstring_lines), path
        expected = {name for name in imports if name.startswith("goldrun")}
        assert expected <= set(scan_module(path)[1]), path


@pytest.mark.parametrize(
    ("before", "after", "is_same"),
    [
        ("x = 1", '# it\'s "new"\n\nx = 1  # too', True),
        (
            'def f():\n    """Old."""\n    pass',
            'def f():\n    r"""\\n\n"a"."""  # b\n    pass',
            True,
        ),
        ("x = 1", '"""New."""\nx = 1', True),
        ('x = "a # b"', 'x = "a # c"', False),
        ('x = """\n# a\n"""', 'x = """\n# b\n"""', False),
        ('x = """a\nb"""', 'x = """a\n\nb"""', False),
        ('x = (\n    """a"""\n)', 'x = (\n    """b"""\n)', False),
        ('x = \\\n    "a"', 'x = \\\n    "b"', False),
        ('"a".upper()', '"b".upper()', False),
        ("if x:\n    f()\n    g()", "if x:\n    f()\ng()", False),
    ],
)
def test_only_statements_are_hashed(before, after, is_same):
    assert (strip_comments(before) == strip_comments(after)) == is_same


@pytest.mark.parametrize(
    ("pattern", "changes_dumps", "changes_verdicts"),
    [
        ("cli/**/*.py", False, False),
        ("report/**/*.py", False, False),
        ("pipeline/explain/*.py", False, False),
        ("pipeline/record/*.py", False, False),
        ("analysis/localization/*.py", False, False),
        ("comparison/*.py", False, True),
        ("analysis/noise/*.py", False, True),
        ("runtimes/*/*.py", True, True),
        ("tensors/hdf5/*.py", True, True),
    ],
)
def test_an_edit_changes_only_the_keys_that_depend_on_it(
    pattern, changes_dumps, changes_verdicts, tmp_path
):
    def compute_keys():
        sources = SourceIndex(FileCache(), package)
        return hash_run_modules(sources), hash_compare_modules(sources)

    package = tmp_path / "goldrun"
    shutil.copytree(PACKAGE, package, ignore=shutil.ignore_patterns("__pycache__"))
    old_run_key, old_compare_key = compute_keys()
    paths = list(package.glob(pattern))
    assert paths
    for path in paths:
        path.write_bytes(path.read_bytes() + b"EDITED = True\n")
    run_key, compare_key = compute_keys()
    assert (run_key != old_run_key) == changes_dumps
    assert (compare_key != old_compare_key) == changes_verdicts
