"""Block-wise iteration over two tensors of the same dtype and shape."""

from collections.abc import Iterator

import numpy as np

from goldrun.comparison.accumulator import ErrorAccumulator
from goldrun.comparison.kernel import Kernel
from goldrun.comparison.tolerance import Limits
from goldrun.tensors.arrays import Array
from goldrun.tensors.values import Tensor

BLOCK_SIZE = 1 << 15  # elements; a block and its temporaries stay in the processor's cache
MIN_PARALLEL_SIZE = 1 << 24

_worker_arguments: tuple[Tensor, Tensor, Limits, bool]  # set only in forked worker processes


def iter_block_pairs(
    golden: Tensor, candidate: Tensor, start: int = 0, stop: int | None = None
) -> Iterator[tuple[int, Array, Array]]:
    """Yield the flat start index and both tensors' elements for each block of a range."""
    end = golden.size if stop is None else stop
    for block_start in range(start, end, BLOCK_SIZE):
        block_stop = min(block_start + BLOCK_SIZE, end)
        yield (
            block_start,
            golden.block(block_start, block_stop),
            candidate.block(block_start, block_stop),
        )


def count_nonfinite_if_identical(
    golden: Tensor, candidate: Tensor, is_float: bool
) -> tuple[int, int] | None:
    """Return the NaN and infinity counts if the tensors are bitwise identical, else None."""
    nan_count = infinity_count = 0
    for _, expected, actual in iter_block_pairs(golden, candidate):
        if expected.tobytes() != actual.tobytes():
            return None
        if is_float and not np.isfinite(expected).all():
            nan_count += int(np.isnan(expected).sum())
            infinity_count += int(np.isinf(expected).sum())
    return nan_count, infinity_count


def measure_errors(
    golden: Tensor, candidate: Tensor, limits: Limits, detailed: bool, process_count: int = 1
) -> ErrorAccumulator:
    """Accumulate the error statistics of two tensors, in parallel if they are large."""
    if process_count < 2 or golden.size < MIN_PARALLEL_SIZE:
        return _measure_range(golden, candidate, limits, detailed, 0, golden.size)
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    chunk_size = -(-golden.size // (process_count * BLOCK_SIZE)) * BLOCK_SIZE
    # Forked workers inherit the open files. Threads would contend for the GIL.
    with ProcessPoolExecutor(
        process_count,
        multiprocessing.get_context("fork"),
        _initialize_worker,
        (golden, candidate, limits, detailed),
    ) as pool:
        starts = range(0, golden.size, chunk_size)
        stops = [min(start + chunk_size, golden.size) for start in starts]
        totals, *remaining_totals = pool.map(_measure_in_worker, starts, stops)
    for chunk_totals in remaining_totals:
        totals.merge(chunk_totals)
    return totals


def _initialize_worker(golden: Tensor, candidate: Tensor, limits: Limits, detailed: bool) -> None:
    """Store the tensors and settings in a global, for this worker process's tasks."""
    global _worker_arguments
    _worker_arguments = (golden, candidate, limits, detailed)


def _measure_in_worker(start: int, stop: int) -> ErrorAccumulator:
    """Measure flat indices `start` to `stop` of the tensors stored in this worker."""
    return _measure_range(*_worker_arguments, start, stop)


def _measure_range(
    golden: Tensor, candidate: Tensor, limits: Limits, detailed: bool, start: int, stop: int
) -> ErrorAccumulator:
    """Return the error statistics of the elements from flat index `start` to `stop`."""
    kernel = Kernel(golden.dtype, golden.shape, limits, detailed)
    with np.errstate(all="ignore"):
        for block in iter_block_pairs(golden, candidate, start, stop):
            kernel.add_block(*block)
    return kernel.totals
