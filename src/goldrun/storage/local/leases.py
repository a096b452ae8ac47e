"""Mutual exclusion between a store's writers, and cleanup after dead writers."""

import random
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from goldrun.base.files import acquire_file_lock
from goldrun.base.leases import (
    MAX_RETRY_DELAY_SECONDS,
    generate_lease_name,
    is_abandoned,
    keep_lease_alive,
    try_acquire_lease,
)
from goldrun.storage.local.layout import Layout

STAGING_EXPIRY_SECONDS = 3600.0  # no writer blocks on this timeout, so it can be long


@contextmanager
def acquire_write_lease(layout: Layout, name: str) -> Iterator[None]:
    """Block until the writer `name` has exclusive access to the store, across hosts."""
    lease = layout.private / "writers" / name
    lease.parent.mkdir(exist_ok=True)
    with acquire_file_lock(layout.private / "lock"):  # the writers of one host queue here
        try:
            max_delay = 0.01
            # Discard an expired writer's files, so that it cannot commit if it resumes.
            while not try_acquire_lease(
                lease, lambda stale: _discard_staging(layout.staging / stale.name)
            ):
                time.sleep(random.uniform(0, max_delay))
                max_delay = min(2 * max_delay, MAX_RETRY_DELAY_SECONDS)
            with keep_lease_alive(lease):
                yield
        finally:
            lease.unlink(missing_ok=True)


def remove_abandoned_staging(layout: Layout, now: float) -> None:
    """Delete the staging entries of writers that have exited or expired as of `now`."""
    for directory in list(layout.staging.iterdir()):
        if is_abandoned(directory, now - STAGING_EXPIRY_SECONDS):
            _discard_staging(directory)


def _discard_staging(directory: Path) -> None:
    """Delete `directory`, after a rename that prevents its owner from committing a part of it."""
    with suppress(FileNotFoundError, PermissionError):
        renamed = directory.rename(directory.with_name(generate_lease_name()))
        if renamed.is_dir():
            shutil.rmtree(renamed, ignore_errors=True)
        else:
            renamed.unlink()
