"""Aligns outputs whose rows are gathered by indices that noise can change, such as TopK's.

Each candidate row is matched to an index that some sample has at that rank. The golden and the
samples are then reordered like the candidate, so that they differ from it only by rounding.
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from goldrun.analysis.noise.envelope import widen_array
from goldrun.analysis.noise.simulator import Sample, SampleSet
from goldrun.analysis.noise.sites import IndexChoice
from goldrun.tensors.arrays import Array
from goldrun.tensors.dtypes import DTYPES

MAX_TIE_FRACTION = 0.5  # of a discrete output's elements; more ties make it inconclusive
MIN_ELEMENTS_FOR_TIE_LIMIT = 8  # fewer elements could all be ties by chance
ROW_RTOL = 1e-3  # a larger relative change means a different index
ROW_STD_FRACTION = 0.05  # of a column's standard deviation

Index = tuple[int, ...]
Ranks = dict[int, int]  # an index's rank in each run that selected it, by run index


@dataclass
class AlignedOutput:
    """Holds one output's golden and samples, with their rows in the candidate's order."""

    golden: Array
    unperturbed: Array
    perturbed: list[Array]
    tie_count: int = 0
    group: tuple[str, ...] = ()  # the outputs gathered by the same indices
    is_inconclusive: bool = False  # noise determines most of the indices


def align_outputs(
    golden: Sample, candidate: Sample, samples: SampleSet
) -> dict[str, AlignedOutput]:
    """Align each output that has one row per index of a choice. Later choices take precedence."""
    aligned: dict[str, AlignedOutput] = {}
    runs = [samples.unperturbed, *samples.perturbed]
    for choice in reversed(samples.model.choices):
        names = [
            name
            for name, choices in samples.model.choices_by_output.items()
            if choice.name in choices and name not in aligned and name in golden
            if name in candidate and _has_index_rows(name, choice, runs, [golden, candidate])
        ]
        if names:
            aligned |= RowAligner(choice, names, runs).align_rows(golden, candidate)
    return aligned


def _get_index_shape(choice: IndexChoice, run: Sample) -> tuple[int, ...]:
    """Return the shape of the indices of `choice` in `run`, without a coordinate axis."""
    shape = run[choice.name].shape
    return shape[:-1] if choice.has_tuples else shape


def _has_index_rows(
    name: str, choice: IndexChoice, runs: list[Sample], compared: list[Sample]
) -> bool:
    """Return whether the leading axes of `name` count the indices, in `runs` and `compared`."""
    if name not in runs[0] or DTYPES[runs[0][name].dtype].kind not in ("float", "int", "bool"):
        return False
    for run in runs:
        shape, row_count = run[name].shape, math.prod(_get_index_shape(choice, run))
        if not any(math.prod(shape[:stop]) == row_count for stop in range(len(shape) + 1)):
            return False
    return all(any(outputs[name].shape == run[name].shape for run in runs) for outputs in compared)


class RowAligner:
    """Reorders the rows of the outputs `names`, which are gathered by `choice`.

    A lane is one ranking: the indices along the choice's axis, at one position of the other axes.
    """

    def __init__(self, choice: IndexChoice, names: list[str], runs: list[Sample]) -> None:
        self._choice, self._names, self._runs = choice, names, runs
        self._indices = [self._to_lanes(run[choice.name].array, run) for run in runs]
        self._rows = [self._get_rows(run, run) for run in runs]

    def align_rows(self, golden: Sample, candidate: Sample) -> dict[str, AlignedOutput]:
        """Return the outputs in the candidate's row order, or {} if the shapes rule that out."""
        run_index, golden_run_index = map(self._find_run_by_shape, (candidate, golden))
        if run_index is None or golden_run_index is None:
            return {}
        run, has_same_shape = self._runs[run_index], golden_run_index == run_index
        actual_rows, template = self._get_rows(candidate, run), self._rows[run_index]
        golden_rows = self._get_rows(golden, run) if has_same_shape else template
        # First the golden, then each run.
        aligned = [
            [array.copy() for array in (rows if _have_equal_shapes(rows, template) else template)]
            for rows in (golden_rows, *self._rows)
        ]
        tie_count, unstable_count, is_inconclusive = 0, 0, False
        index_count, run_count = math.prod(self._indices[0].shape[:2]), len(self._runs)
        for lane in self._find_unstable_lanes():
            index_ranks, original = self._collect_ranks(lane), self._list_indices(0, lane)
            all_ranks = index_ranks.values()
            unstable_count += sum(len(ranks) < run_count and 0 in ranks for ranks in all_ranks)
            matched = self._match_rows(lane, index_ranks, [array[lane] for array in actual_rows])
            is_contended = self._is_contended(index_ranks)
            ranks = [index_ranks[index] for index in matched or ()]
            if matched and is_contended and not self._are_rows_close(lane, ranks, actual_rows):
                matched = None
            if matched is not None:
                self._copy_rows(aligned, lane, ranks)
                tie_count += sum(left != right for left, right in zip_longest(matched, original))
                is_inconclusive |= index_count < MIN_ELEMENTS_FOR_TIE_LIMIT and is_contended
            elif not has_same_shape:
                return {}
            elif is_contended:
                _accept_candidate(aligned, lane, actual_rows)
                is_inconclusive = True
            else:
                _remove_noise(aligned, lane)
        if (
            index_count >= MIN_ELEMENTS_FOR_TIE_LIMIT
            and unstable_count > MAX_TIE_FRACTION * index_count
        ):
            is_inconclusive = True
        outputs, group = {}, tuple(self._names)
        for output_index, name in enumerate(self._names):
            arrays = (self._from_lanes(rows[output_index], run, name) for rows in aligned)
            expected, baseline, *samples = arrays
            outputs[name] = AlignedOutput(
                expected, baseline, samples, tie_count, group, is_inconclusive
            )
        return outputs

    def _is_contended(self, index_ranks: dict[Index, Ranks]) -> bool:
        """Return whether so many indices compete for one rank that unsampled ones may too."""
        counts = Counter(rank for ranks in index_ranks.values() for rank in set(ranks.values()))
        return max(counts.values(), default=0) > len(self._runs) / 3

    def _are_rows_close(self, lane: int, all_ranks: list[Ranks], actual_rows: list[Array]) -> bool:
        """Return whether the candidate's rows are close to the matched rows, not just nearest."""
        for output_index, actual in enumerate(actual_rows):
            rows = [self._get_row(lane, ranks)[output_index] for ranks in all_ranks]
            expected = widen_array(np.array(rows))
            tolerance = ROW_RTOL * np.abs(expected) + ROW_STD_FRACTION * expected.std(axis=0)
            error = np.abs(widen_array(actual[lane]) - expected)
            if (error > (tolerance if _is_float(actual) else 0)).any():
                return False
        return True

    def _get_row(self, lane: int, ranks: Ranks) -> list[Array]:
        """Return an index's row of each output, from the first run that selected the index."""
        run_index = min(ranks)
        return [array[lane, ranks[run_index]] for array in self._rows[run_index]]

    def _copy_rows(self, aligned: list[list[Array]], lane: int, all_ranks: list[Ranks]) -> None:
        """Copy each index's row to `aligned`, from the first run that has it if a run lacks it."""
        for rank, ranks in enumerate(all_ranks):
            for rows, run_index in zip(aligned, (0, *range(len(self._runs))), strict=True):
                source_index = run_index if run_index in ranks else min(ranks)
                for array, source in zip(rows, self._rows[source_index], strict=True):
                    array[lane, rank] = source[lane, ranks[source_index]]

    def _match_rows(
        self, lane: int, index_ranks: dict[Index, Ranks], actual_rows: list[Array]
    ) -> list[Index] | None:
        """Match each candidate row to the nearest index, or return None if that is impossible.

        An index is used at most once and only within its sampled range of ranks. Each index that
        all runs selected must be used.
        """
        indices, all_ranks = list(index_ranks), list(index_ranks.values())
        row_count = len(actual_rows[0])
        is_required = np.array([len(ranks) == len(self._runs) for ranks in all_ranks])
        min_rank = np.array([min(ranks.values()) for ranks in all_ranks])
        max_rank = np.where(is_required, [max(ranks.values()) for ranks in all_ranks], row_count)
        # The samples may have missed the ends of a long sequence of ties.
        margin = np.array([(max(ranks.values()) - min(ranks.values())) // 2 for ranks in all_ranks])
        min_rank, max_rank = min_rank - margin, max_rank + margin
        rows = [self._get_row(lane, ranks) for ranks in all_ranks]
        expected_rows = np.array(list(map(_concatenate_widened, rows)))
        scale = expected_rows.std(axis=0)
        scale[~(scale > 0)] = 1
        is_unused, matched = np.ones(len(indices), bool), []
        for rank in range(row_count):
            eligible = np.flatnonzero(is_unused & (min_rank <= rank) & (rank <= max_rank))
            if not eligible.size:
                return None
            actual_row = _concatenate_widened([array[rank] for array in actual_rows])
            squared_errors = ((expected_rows[eligible] - actual_row) / scale) ** 2
            best = eligible[np.lexsort((max_rank[eligible], np.nansum(squared_errors, axis=1)))[0]]
            is_unused[best] = False
            matched.append(indices[best])
        return None if (is_unused & is_required).any() else matched

    def _find_unstable_lanes(self) -> list[int]:
        """Return the lanes whose indices differ between runs, or all if their shapes do."""
        unperturbed = self._indices[0]
        if any(indices.shape != unperturbed.shape for indices in self._indices):
            return list(range(len(unperturbed)))
        changed = [(indices != unperturbed).any(axis=(1, 2)) for indices in self._indices]
        return list(map(int, np.flatnonzero(np.any(changed, axis=0))))

    def _collect_ranks(self, lane: int) -> dict[Index, Ranks]:
        """Map each index that any run selected in `lane` to its rank in each such run."""
        index_ranks: dict[Index, Ranks] = defaultdict(dict)
        for run_index in range(len(self._runs)):
            for rank, index in enumerate(self._list_indices(run_index, lane)):
                index_ranks[index][run_index] = rank
        return index_ranks

    def _list_indices(self, run_index: int, lane: int) -> list[Index]:
        """Return a lane's indices, each with its occurrence number, since padding repeats one."""
        occurrences: dict[Index, int] = defaultdict(int)
        indices = []
        for index in map(tuple, self._indices[run_index][lane].tolist()):
            occurrences[index] += 1
            indices.append((*index, occurrences[index]))
        return indices

    def _find_run_by_shape(self, outputs: Sample) -> int | None:
        """Return the index of the first run with the shapes of `outputs`, or None."""
        for run_index, run in enumerate(self._runs):
            if all(run[name].shape == outputs[name].shape for name in self._names):
                return run_index
        return None

    def _get_rows(self, outputs: Sample, run: Sample) -> list[Array]:
        """Return each gathered output in `outputs`, reshaped to (lane, rank, row element)."""
        return [self._to_lanes(outputs[name].array, run) for name in self._names]

    def _to_lanes(self, array: Array, run: Sample) -> Array:
        """Reshape `array` to (lane, rank, row element)."""
        sizes = self._get_ranked_shape(run)
        rows = array.reshape(*sizes, array.size // max(1, math.prod(sizes)))
        rows = np.moveaxis(rows, 1, 2)
        return rows.reshape(sizes[0] * sizes[2], sizes[1], rows.shape[-1])

    def _from_lanes(self, lanes: Array, run: Sample, name: str) -> Array:
        """Invert `_to_lanes`: restore `lanes` to the shape of output `name` in `run`."""
        outer_size, length, inner_size = self._get_ranked_shape(run)
        rows = lanes.reshape(outer_size, inner_size, length, lanes.shape[-1])
        return np.moveaxis(rows, 2, 1).reshape(run[name].shape)

    def _get_ranked_shape(self, run: Sample) -> tuple[int, int, int]:
        """Return the index tensor's size before, along and after the ranked axis."""
        shape = _get_index_shape(self._choice, run)
        if self._choice.axis is None or not shape:
            return math.prod(shape), 1, 1
        axis = self._choice.axis % len(shape)
        return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def _accept_candidate(aligned: list[list[Array]], lane: int, actual_rows: list[Array]) -> None:
    """Copy the candidate's values to `aligned` for the elements that vary with the choice."""
    for output_index, actual in enumerate(actual_rows):
        runs = widen_array(np.array([rows[output_index][lane] for rows in aligned[1:]]))
        tolerance = ROW_RTOL * np.abs(runs[0]) if _is_float(actual) else 0
        is_unstable = (np.abs(runs - runs[0]) > tolerance).any(axis=0) & np.isfinite(actual[lane])
        for rows in aligned:
            rows[output_index][lane][is_unstable] = actual[lane][is_unstable]


def _remove_noise(aligned: list[list[Array]], lane: int) -> None:
    """Remove the noise from an unmatched `lane`, so that its rows must equal the golden's."""
    for rows in aligned[2:]:
        for array, unperturbed in zip(rows, aligned[1], strict=True):
            array[lane] = unperturbed[lane]


def _is_float(array: Array) -> bool:
    """Return whether the dtype of `array` is neither integer nor boolean."""
    return array.dtype.kind not in "iub"


def _have_equal_shapes(left: list[Array], right: list[Array]) -> bool:
    """Return whether the arrays in `left` and `right` have pairwise equal shapes."""
    return [array.shape for array in left] == [array.shape for array in right]


def _concatenate_widened(arrays: list[Array]) -> Array:
    """Convert `arrays` to double precision, and join them along the first axis."""
    return np.concatenate([widen_array(array) for array in arrays])
