"""The terminal summary of `goldrun record` and `goldrun verify --regenerate`."""

import re
import shlex
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path
from textwrap import indent

from goldrun.base.errors import GoldrunError
from goldrun.base.text import escape_control_characters, format_count, format_list, format_table
from goldrun.pipeline.record.scratch import RegeneratedCase
from goldrun.pipeline.record.tasks import RecordedCase, RecordPlan
from goldrun.storage.provenance import Difference
from goldrun.storage.store import GoldenStore

MAX_ERROR_GROUPS = 10
COUNT_LABELS = {
    "restored": "restored",
    "confirmed": "reproduced by the changed reference",
    "existing": "already stored",
    "error": "not recorded",
}


def format_record_summary(
    store: GoldenStore, plan: RecordPlan, results: list[RecordedCase], errors: list[str]
) -> list[str]:
    """Return the lines with the case counts, `errors`, warnings and the next command."""
    counts: Counter[str] = Counter(result.status for result in results)
    counts["existing"] = plan.existing_case_count
    totals = [f"{counts['recorded']:,} recorded"]
    totals += [f"{counts[key]:,} {label}" for key, label in COUNT_LABELS.items() if counts[key]]
    status, command = "FAIL" if errors else "DONE", plan.options.build_command
    lines = [f"{status}  Goldens in {plan.options.goldens}: {', '.join(totals)}", *errors]
    weak_outputs, uncovered = [], []
    for model in dict.fromkeys(result.model for result in results if result.status == "recorded"):
        with suppress(GoldrunError):
            manifest = store.read_manifest(model)
            for name, reason in manifest.find_input_independent_outputs().items():
                weak_outputs.append(f"{model} {name} {reason}")
            entries = filter(None, (manifest.edges, *manifest.recordings.values()))
            uncovered += [f"{part} in {model}" for entry in entries for part in entry.unreached]
    if uncovered:
        lines.append(f"Not covered: {format_list(uncovered)}")
    if weak_outputs:
        lines.append(
            f"Input-independent outputs: {format_list(weak_outputs)}. Add inputs that vary them"
        )
    if plan.models_without_cases:
        lines.append(
            f"No seeds, cases or imported goldens: {format_list(plan.models_without_cases)}"
        )
    stale_models = plan.stale_models + [r.model for r in results if r.status == "stale"]
    if stale_models:
        lines.append(f"Stale, and left as they are: {format_list(dict.fromkeys(stale_models))}")
        lines.append(f"Next: {shlex.join(command('record', '--replace', '--reason=WHY'))}")
    elif not errors:
        lines.append(f"Next: {shlex.join(command('check'))}")
    return lines


def format_regeneration_summary(cases: list[RegeneratedCase], errors: list[str]) -> list[str]:
    """Return the lines that list the differing files and the environment changes behind them."""
    if not cases and not errors:
        raise GoldrunError("no golden can be regenerated: imported ones have no reference")
    lines, differing = list(errors), [case for case in cases if case.differing_files]
    if differing:
        rows = [(c.model, c.case, ", ".join(c.differing_files), c.description) for c in differing]
        lines.append(format_table(rows))
        changes: dict[Difference, dict[str, None]] = defaultdict(dict)
        for case in differing:
            for change in case.environment:
                changes[change][case.model] = None
        lines.append("Since they were recorded:" if changes else "No recorded setting has changed.")
        for (setting, old, new), models in changes.items():
            lines.append(f"  {setting}: {old} -> {new} ({format_list(models)})")
    identical = sum(case.identical_file_count for case in cases)
    total = identical + sum(len(case.differing_files) for case in differing)
    status = "FAIL" if errors or differing else "OK  "
    return [*lines, f"{status}  {identical:,} of {total:,} regenerated files are byte-identical"]


def format_error_summary(errors: list[RecordedCase], log_path: Path) -> list[str]:
    """Return the first error groups, and a reference to `log_path` if there are more."""
    groups = _group_errors(errors)
    lines = [_format_error_group(group) for group in groups[:MAX_ERROR_GROUPS]]
    if omitted := [group[0].model for group in groups[MAX_ERROR_GROUPS:]]:
        models = format_list(dict.fromkeys(omitted), 20)
        lines.append(
            f"  and {format_count(len(omitted), 'more error')}, of {models}. All are in {log_path}"
        )
    return lines


def format_all_errors(errors: list[RecordedCase]) -> str:
    """Return the text of every group of `errors`, without a limit on their number."""
    return escape_control_characters(
        "".join(f"{_format_error_group(group)}\n" for group in _group_errors(errors))
    )


def _group_errors(errors: list[RecordedCase]) -> list[list[RecordedCase]]:
    """Group the errors of each model whose first lines differ only in numbers."""
    groups = defaultdict(list)
    for error in errors:
        groups[error.model, re.sub(r"[0-9]+", "", error.message.partition("\n")[0])].append(error)
    return list(groups.values())


def _format_error_group(errors: list[RecordedCase]) -> str:
    """Return a heading with the model and cases of `errors`, then their shared message."""
    heading = f"  error   {errors[0].model} {format_list((error.name for error in errors), 3)}"
    return f"{heading}\n{indent(errors[0].message, ' ' * 10)}"
