"""Progress display: a bar on a terminal, and periodic lines otherwise."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

LINE_INTERVAL_SECONDS = 30
BAR_INTERVAL_SECONDS = 0.2


@contextmanager
def show_progress(counter_path: Path, total: int, title: str) -> Iterator[None]:
    """Show progress during the block. Jobs append one byte per case to `counter_path`."""
    if not sys.stdout.isatty():
        start_time = time.monotonic()

        def print_line(completed: int) -> None:
            """Print the number of `completed` cases, the total and the elapsed seconds."""
            elapsed = time.monotonic() - start_time
            print(f"{completed:,} of {total:,} cases run, {elapsed:.0f} s", flush=True)

        print(title, flush=True)
        with _poll_counter(counter_path, total, LINE_INTERVAL_SECONDS, print_line):
            yield
        return
    from rich import progress

    columns = (
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        "cases",
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(*columns, transient=True, refresh_per_second=5) as bar:
        # The fraction keeps the timer running until the report is written.
        task = bar.add_task(title, total=total + 0.01)
        with _poll_counter(
            counter_path, total, BAR_INTERVAL_SECONDS, lambda size: bar.update(task, completed=size)
        ):
            yield


@contextmanager
def _poll_counter(
    counter_path: Path, total: int, interval_seconds: float, callback: Callable[[int], None]
) -> Iterator[None]:
    """Call `callback` periodically with the size of `counter_path` until the block exits."""
    stop_event = threading.Event()

    def poll_until_stopped() -> None:
        """Pass the counter's size to `callback` each interval until `stop_event` is set."""
        while not stop_event.wait(interval_seconds):
            with suppress(OSError):
                callback(min(total, counter_path.stat().st_size))

    thread = threading.Thread(target=poll_until_stopped, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()
