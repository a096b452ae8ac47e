"""Comparison of two tensor files, or of two directories of tensor files."""

from pathlib import Path

from goldrun.base.errors import GoldrunError
from goldrun.base.files import list_files_recursively
from goldrun.base.text import get_natural_sort_key
from goldrun.comparison.outputs import compare_outputs
from goldrun.comparison.tensors import DetailLevel
from goldrun.comparison.tolerance import Policy
from goldrun.comparison.verdict import Verdict
from goldrun.tensors.files import TENSOR_SUFFIXES, read_tensor_file


def diff_paths(
    golden: Path, candidate: Path, policy: Policy, detail_level: DetailLevel, by_position: bool
) -> dict[str, list[Verdict]]:
    """Return the verdicts of each file by its relative path, which is "" for two single files."""
    verdicts = {}
    for name, (golden_file, candidate_file) in _pair_files(golden, candidate).items():
        if golden_file and candidate_file:
            verdicts[name] = compare_outputs(
                read_tensor_file(golden_file),
                read_tensor_file(candidate_file),
                policy,
                detail_level,
                by_position,
            )
        else:
            message = f"the file is missing from {candidate if golden_file else golden}"
            verdicts[name] = [Verdict("", "fail", message=message, differs_in="outputs")]
    return verdicts


def _pair_files(golden: Path, candidate: Path) -> dict[str, tuple[Path | None, Path | None]]:
    """Return the golden and candidate file for each relative path, with None if it is missing."""
    if not golden.is_dir() and not candidate.is_dir():
        return {"": (golden, candidate)}
    for side in (golden, candidate):
        if not side.is_dir():
            raise GoldrunError(f"give two files or two directories; {side} is not a directory")
    golden_files, candidate_files = _find_tensor_files(golden), _find_tensor_files(candidate)
    if not golden_files and not candidate_files:
        raise GoldrunError(
            f"neither directory contains a tensor file ({', '.join(TENSOR_SUFFIXES)})"
        )
    expected_files = {
        f"{Path(name).parent}.h5": path
        for name, path in golden_files.items()
        if path.name == "expected.h5"
    }
    if expected_files and golden_files.keys().isdisjoint(
        candidate_files
    ):  # goldens against the dumps of a check
        golden_files = expected_files
    return {
        name: (golden_files.get(name), candidate_files.get(name))
        for name in sorted(golden_files | candidate_files, key=get_natural_sort_key)
    }


def _find_tensor_files(directory: Path) -> dict[str, Path]:
    """Return the tensor files under `directory` by relative path, except hidden ones."""
    paths = {path.relative_to(directory): path for path in list_files_recursively(directory)}
    return {
        str(name): path
        for name, path in paths.items()
        if path.suffix.lower() in TENSOR_SUFFIXES
        and not any(part.startswith(".") for part in name.parts)
    }
