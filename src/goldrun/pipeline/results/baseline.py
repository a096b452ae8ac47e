"""The baseline file: the failures that the user accepted, by target and model."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path

import msgspec
import yaml
from msgspec import Struct

from goldrun.base.errors import GoldrunError
from goldrun.base.files import write_atomically
from goldrun.base.text import get_natural_sort_key
from goldrun.config.reading import EXPONENT, read_yaml
from goldrun.pipeline.results.failures import BaselineEntry, Failure

MARKER = "# goldrun baseline"
HEADER = f"{MARKER}: known failures, by target and model. Delete a line to make it fail again.\n"

Baseline = dict[tuple[str, str], list[BaselineEntry]]  # by target and model


class FailureGroup(Struct, forbid_unknown_fields=True):
    reason: str
    check: str
    failures: list[Failure] | None = None


def is_foreign_file(path: Path) -> bool:
    """Return whether `path` exists, is not empty, and is not a baseline that goldrun wrote."""
    if not path.is_file():
        return path.is_symlink() or path.exists()
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    return bool(lines) and not any(line.startswith(MARKER) for line in lines)


def read_baseline(path: Path) -> Baseline:
    """Return the accepted failures. A foreign file, such as a config of that name, has none."""
    if not path.exists() or is_foreign_file(path):
        return {}
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if all(line.startswith("#") for line in text.splitlines() if line.strip()):
        return {}
    baseline: Baseline = {}
    for target, models in read_yaml(path).items():
        with _locate_errors(f"{path}: {target}"):
            by_model = msgspec.convert(models, dict[str, object] | None) or {}
        for model, raw_groups in by_model.items():
            with _locate_errors(f"{path}: {target}: {model}"):
                groups = msgspec.convert(raw_groups, list[FailureGroup] | None) or []
            baseline[target, model] = [
                BaselineEntry(failure, group.reason, group.check)
                for group in groups
                for failure in group.failures or ()
            ]
    return baseline


@contextmanager
def _locate_errors(location: str) -> Iterator[None]:
    """Convert a ValidationError in the block to a GoldrunError that names `location`."""
    try:
        yield
    except msgspec.ValidationError as error:
        raise GoldrunError(f"{location}: {error}. Fix that entry, or delete it") from error


def require_goldrun_baseline(path: Path) -> None:
    """Raise GoldrunError if `path` has content that is not a goldrun baseline."""
    if is_foreign_file(path):
        raise GoldrunError(
            f"{path} is not a baseline that goldrun wrote, as it lacks the line '{MARKER}'. "
            "Move it away, or set `baseline` to another file"
        )


def write_baseline(path: Path, baseline: Baseline) -> None:
    """Write one failure per line in a fixed order, so that a diff shows only the changes."""
    require_goldrun_baseline(path)
    targets: dict[str, dict[str, list[FailureGroup]]] = {}
    for (target, model), entries in sorted(baseline.items()):
        entries = sorted(entries, key=_get_sort_key)
        for (check, reason), group_entries in groupby(
            entries, lambda entry: (entry.check, entry.reason)
        ):
            group = FailureGroup(reason, check, [entry.failure for entry in group_entries])
            targets.setdefault(target, {}).setdefault(model, []).append(group)
    text = yaml.dump(
        msgspec.to_builtins(targets),
        Dumper=_Dumper,
        default_flow_style=None,
        sort_keys=False,
        allow_unicode=True,
        width=1 << 30,
    )
    write_atomically(path.resolve(), HEADER + (text if targets else ""))


class _Dumper(yaml.CSafeDumper):
    """Quotes a name such as 1e5, which `read_yaml` would parse as a number."""


_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", EXPONENT, list("-+.0123456789"))


def _get_sort_key(entry: BaselineEntry) -> tuple[object, ...]:
    """Return the key that orders baseline entries by check, reason, case and output."""
    return entry.check, entry.reason, get_natural_sort_key(entry.failure.case), entry.failure.output
