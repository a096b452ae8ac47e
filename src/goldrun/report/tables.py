"""The results of a check as DataFrames, from which the report takes every count and maximum."""

from operator import attrgetter
from sys import intern
from typing import Any

import numpy as np
import pandas as pd

from goldrun.pipeline.results.collect import PairResults
from goldrun.pipeline.results.directories import ResultsDirectory
from goldrun.report.statuses import RANK, STATUSES, StatusRow, get_blocker
from goldrun.storage.edge_case_spec import EDGE_CASE_PREFIX

ERROR_METRICS = ("max_abs", "mean_abs", "mse", "rel_l2", "cosine", "tolerance_used")
NOISE_METRICS = ("noise", "noise_used")
NONFINITE_COUNTS = ("golden_nan", "golden_inf", "candidate_nan", "candidate_inf")
ELEMENT_COUNTS = ("elements", "mismatches", *NONFINITE_COUNTS)
MAX_COLUMNS = ["max_abs", "rel_l2", "tolerance_used"]  # aggregated by their maximum
SEVERITY_COLUMNS = ["rank", "tolerance_used", "rel_l2"]
# The columns of results.csv and summary.csv.
RESULT_COLUMNS = [
    "target", "model", "case", "output", "status", "dtype", "shape", "elements", "mismatches",
    *ERROR_METRICS, "message", "dump", *NONFINITE_COUNTS, "run_seconds", "host", "cpu",
    "offloaded", "fell_back", "device", "retries",
    *NOISE_METRICS, "ties", "inconclusive", "unsteady", "cause",
]  # fmt: skip
SUMMARY_COLUMNS = [
    "target", "model", "status", "cases", "compared", *reversed(STATUSES), *MAX_COLUMNS,
    "prepare_seconds", "run_seconds", "runtime", "version", "host", "cpu",
    "changed_since_recording", "weak", "node", "message", "offloaded", "fell_back", "retries",
    "cause", "op", "since", "unreached",
]  # fmt: skip


def build_results_table(
    pairs: list[PairResults],
    rows_by_pair: list[list[StatusRow]],
    cause_titles: list[str],
    directory: ResultsDirectory,
) -> pd.DataFrame:
    """Return one row per output. Column `pair` indexes `pairs`, and `rank` indexes STATUSES."""
    rows = [row for pair_rows in rows_by_pair for row in pair_rows]
    pair_indices = [index for index, pair_rows in enumerate(rows_by_pair) for _ in pair_rows]
    targets = [pairs[index].pair.target for index in pair_indices]
    models = [pairs[index].pair.model for index in pair_indices]
    cases = [intern(row.result.case.name) for row in rows]
    dumps, verdicts = [row.result.dump for row in rows], [row.verdict for row in rows]
    infos = [pairs[index].info.get(case) for index, case in zip(pair_indices, cases, strict=True)]
    offloads = [info.offload if info else None for info in infos]
    dump_paths = map(directory.get_dump_path, targets, models, cases, strict=True)
    compared = [verdict is not None for verdict in verdicts]
    all_compared = all(compared)

    def get_values(name: str, default: Any = None) -> list[Any]:
        """Return attribute `name` of each row's verdict, or `default` for a row without one."""
        if all_compared:
            return list(map(attrgetter(name), verdicts))
        return [getattr(verdict, name) if verdict else default for verdict in verdicts]

    shapes = [verdict.shape if verdict and verdict.dtype else None for verdict in verdicts]
    shape_texts = {shape: "" if shape is None else str(list(shape)) for shape in set(shapes)}
    text_columns = {
        "target": targets,
        "model": models,
        "case": cases,
        "output": list(map(intern, get_values("output", ""))),
        "status": [row.status for row in rows],
        "dtype": list(map(intern, get_values("dtype", ""))),
        "shape": [shape_texts[shape] for shape in shapes],
        "cause": cause_titles,
        "message": [row.message for row in rows],
        "dump": [
            intern(path) if dump and dump.kept else ""
            for dump, path in zip(dumps, dump_paths, strict=True)
        ],
        "fell_back": [offload.fell_back_text if offload else "" for offload in offloads],
        "device": [dump.device if dump else "" for dump in dumps],
        "host": [info.host if info else "" for info in infos],
        "cpu": [info.cpu.model if info else "" for info in infos],
    }
    columns = {
        "pair": pair_indices,
        "rank": [RANK[row.status] for row in rows],
        "compared": compared,
        "offloaded": np.array([offload.share if offload else None for offload in offloads], float),
        "unfinished": [get_blocker(row) == "unfinished" for row in rows],
        "retries": [row.result.retries for row in rows],
        "run_seconds": np.array([dump.seconds if dump else None for dump in dumps], float),
        **{name: pd.Series(values, dtype=object) for name, values in text_columns.items()},
        "ties": get_values("ties", 0),
        "inconclusive": pd.Series(get_values("inconclusive", False), dtype=bool),
        "unsteady": pd.Series(get_values("unsteady", False), dtype=bool),
        **{name: np.array(get_values(name), float) for name in ERROR_METRICS + NOISE_METRICS},
        **{name: pd.array(np.array(get_values(name), float), "Int64") for name in ELEMENT_COUNTS},
    }
    return pd.DataFrame(columns, copy=False)


def build_summary_table(results: pd.DataFrame) -> pd.DataFrame:
    """Return one row per pair. Column `worst` is the index of its worst row in `results`."""
    case_columns = dict.fromkeys(["compared", "run_seconds", "retries", "unfinished"], "first")
    by_case = results.groupby(["pair", "case"], sort=False)
    cases = by_case.agg({"rank": "min", **case_columns}).reset_index()  # the worst output's rank
    by_pair = cases.groupby("pair")
    counts = cases.groupby(["pair", "rank"]).size().unstack(fill_value=0)
    counts = counts.reindex(columns=range(len(STATUSES)), fill_value=0).set_axis(STATUSES, axis=1)
    worst_rows = results.loc[_sort_by_severity(results).drop_duplicates("pair").index]
    worst_rows = worst_rows[["pair", "target", "model", "status", "message", "cause"]]
    least_offloaded = results[["pair", "offloaded", "fell_back"]].sort_values("offloaded")
    columns = [
        worst_rows.reset_index(names="worst").set_index("pair"),
        by_pair.size().rename("cases"),
        by_pair[["compared", "retries", "unfinished"]].sum(),
        counts,
        results.groupby("pair")[MAX_COLUMNS].max(),
        by_pair["run_seconds"].mean(),
        least_offloaded.drop_duplicates("pair").set_index("pair"),
    ]
    return pd.concat(columns, axis=1).sort_index()


def build_cause_table(results: pd.DataFrame) -> pd.DataFrame:
    """Return one row per cause and pair, the worst first. Expected failures are separate causes."""
    columns = [*SEVERITY_COLUMNS, "pair", "case", "cause"]
    rows = results.loc[results["rank"] <= RANK["xfail"], columns]
    rows = rows.loc[_sort_by_severity(rows).index].reset_index(names="worst")
    rows["expected"] = rows["rank"] == RANK["xfail"]
    groups = rows.groupby(["cause", "expected", "pair"], sort=False)
    return groups.agg(worst=("worst", "first"), cases=("case", "nunique")).reset_index()


def _sort_by_severity(results: pd.DataFrame) -> pd.DataFrame:
    """Return the rows' sort keys, the worst first. An output without metrics is the worst."""
    keys = results[[*SEVERITY_COLUMNS, "pair"]].fillna({"rel_l2": 0})
    # A wrong result is more severe than an error on an edge case.
    error_cases = results.loc[results["rank"] == RANK["error"], "case"]
    edge_case_errors = [
        index for index, case in error_cases.items() if case.startswith(EDGE_CASE_PREFIX)
    ]
    keys["rank"] = keys["rank"].mask(keys.index.isin(edge_case_errors), RANK["fail"] + 0.5)
    return keys.sort_values(SEVERITY_COLUMNS, ascending=[True, False, False], na_position="first")
