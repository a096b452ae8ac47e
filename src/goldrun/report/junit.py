"""The writer of `junit.xml`: a suite per target and a test per case, within GitLab's limits."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from xml.sax.saxutils import escape, quoteattr

import pandas as pd

from goldrun.base.files import replace_atomically
from goldrun.base.text import escape_control_characters, format_count, format_single_line
from goldrun.report.report_data import ReportData
from goldrun.report.statuses import RANK, STATUSES

MAX_BYTES = 29_000_000  # GitLab parses only files under 30 MB
MAX_TEST_COUNT = 450_000  # GitLab.com parses at most 500,000 tests
MAX_MESSAGE_LENGTH = 20_000  # characters in the body of one test
TAGS = {
    "fail": "failure",
    "stale": "failure",
    "missing": "failure",
    "error": "error",
    "xfail": "skipped",
}


def write_junit(path: Path, report: ReportData) -> None:
    """Write a file that conforms to Jenkins' junit-10.xsd.

    The cases that exceed `MAX_BYTES` or `MAX_TEST_COUNT` are merged into one test per target and
    status. The count attributes always include every case.
    """
    summary, timestamp = report.summary, report.plan.started.removesuffix("Z")
    header = (
        '<?xml version="1.0" encoding="utf-8"?>\n'
        f"<testsuites {_format_counts(Counter(summary[list(STATUSES)].sum().to_dict()))} "
        'name="goldrun">'
    )
    totals = summary.groupby("target", sort=False)[list(STATUSES)].sum().to_dict("index")
    unlisted_counts = {target: Counter(counts) for target, counts in totals.items()}
    start_tags = {
        target: f'<testsuite {_format_counts(counts)} skipped="{counts["xfail"]}" '
        f'name={_quote_attribute(target)} timestamp="{timestamp}">'
        for target, counts in unlisted_counts.items()
    }

    def format_suite_end(target: str) -> bytes:
        """Return a merged test per status for unlisted cases, and the closing tag."""
        counts = +unlisted_counts[target]
        tests = (_format_merged_test(target, *item) for item in counts.items())
        return ("".join(tests) + "</testsuite>").encode()

    # A suite's end is longest while all of its cases are unlisted.
    byte_count = len(header) + sum(
        len(tag.encode()) + len(format_suite_end(target)) for target, tag in start_tags.items()
    )
    tests: dict[str, dict[int, bytes]] = defaultdict(dict)
    for test_count, (target, status, row_index, test) in enumerate(_format_cases(report.results)):
        byte_count += len(test)
        if byte_count > MAX_BYTES or test_count >= MAX_TEST_COUNT:
            break
        tests[target][row_index] = test
        unlisted_counts[target][status] -= 1
    with replace_atomically(path) as temp_path, temp_path.open("wb") as file:
        file.write(header.encode())
        for target, start_tag in start_tags.items():
            file.write(start_tag.encode())
            file.writelines(tests[target][row_index] for row_index in sorted(tests[target]))
            file.write(format_suite_end(target))
        file.write(b"</testsuites>")


def _prioritize_cases(results: pd.DataFrame) -> pd.Index:
    """Return the index of each case's worst row: failures, then expected failures, then passes.

    Within each group the order is round-robin over pairs, so that no model displaces another.
    """
    rows = results[["pair", "case", "rank"]].sort_values("rank", kind="stable")
    rows = rows.drop_duplicates(["pair", "case"])
    rows["group"] = rows["rank"].clip(RANK["xfail"] - 1, RANK["xfail"] + 1)
    rows["round"] = rows.groupby(["pair", "group"]).cumcount()
    return rows.sort_values(["group", "round"], kind="stable").index


def _format_cases(results: pd.DataFrame) -> Iterator[tuple[str, str, int, bytes]]:
    """Yield each case's target, status, row index and XML element, in order of priority."""
    columns = ("pair", "target", "model", "case", "status", "output", "message", "compared")
    pairs, targets, models, cases, statuses, outputs, messages, compared = (
        results[column].to_numpy() for column in columns
    )
    durations = results["run_seconds"].to_numpy()

    def iterate_messages(first_index: int) -> Iterator[str]:
        """Yield the message of each row with the case's status. A case's rows are contiguous."""
        for index in range(first_index, len(cases)):
            if (pairs[index], cases[index]) != (pairs[first_index], cases[first_index]):
                return
            if statuses[index] == statuses[first_index]:
                yield f"{outputs[index]}: {messages[index]}" if compared[index] else messages[index]

    for index in _prioritize_cases(results):
        target, status = targets[index], statuses[index]
        lines = list(iterate_messages(index)) if status in TAGS else []
        name = cases[index] or "(no cases)"
        test = _format_test(f"{target}.{models[index]}", name, status, lines, durations[index])
        yield target, status, index, test.encode()


def _format_merged_test(target: str, status: str, case_count: int) -> str:
    """Return one `testcase` element that represents `case_count` cases with `status`."""
    name = f"{format_count(case_count, 'more case')} with status {status}"
    return _format_test(target, name, status, [f"{name}: see results.csv"])


def _format_test(
    class_name: str, name: str, status: str, lines: list[str], seconds: float = 0.0
) -> str:
    """Return a `testcase` element, with `lines` as its message unless `status` passes."""
    start = (
        f"<testcase classname={_quote_attribute(class_name)} name={_quote_attribute(name)} "
        f'time="{0 if math.isnan(seconds) else seconds:.4f}"'
    )
    if status not in TAGS:
        return f"{start}/>"
    tag, body = TAGS[status], escape_control_characters("\n".join(lines))
    if len(body) > MAX_MESSAGE_LENGTH:
        body = f"{body[:MAX_MESSAGE_LENGTH]}... (truncated: see results.csv)"
    message = _quote_attribute(format_single_line(lines[0]))
    return f'{start}><{tag} type="{status}" message={message}>{escape(body)}</{tag}></testcase>'


def _format_counts(status_counts: Counter[str]) -> str:
    """Return the count attributes that both <testsuites> and <testsuite> allow."""
    failure_count = sum(status_counts[status] for status, tag in TAGS.items() if tag == "failure")
    return (
        f'tests="{status_counts.total()}" failures="{failure_count}" '
        f'errors="{status_counts["error"]}"'
    )


def _quote_attribute(text: str) -> str:
    """Return `text` as a quoted XML attribute value, with control characters escaped."""
    return quoteattr(escape_control_characters(text))
