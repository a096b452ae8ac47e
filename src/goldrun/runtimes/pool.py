"""Lease equivalent devices from a pool, each to one process at a time across a cluster."""

import random
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from goldrun.base.hashes import compute_digest
from goldrun.base.leases import (
    MAX_RETRY_DELAY_SECONDS,
    generate_lease_name,
    keep_lease_alive,
    try_acquire_lease,
)

LEASE_ROOT = Path(".snakemake", "goldrun-devices")  # in the working directory, which all jobs share
_reference_counts = Counter[str]()  # by device, in this process
_cleanups: dict[str, ExitStack] = {}


def acquire_device(devices: Sequence[str]) -> str:
    """Wait for a free device and return it. A job's workers share one, to avoid a deadlock."""
    device = next((name for name in devices if name in _cleanups), None)
    if device is None:
        device, lease = _lease_free_device(devices)
        cleanup = _cleanups[device] = ExitStack()
        cleanup.callback(lease.unlink, missing_ok=True)
        cleanup.enter_context(keep_lease_alive(lease))
    _reference_counts[device] += 1
    return device


def release_device(device: str) -> None:
    """Decrement the reference count of `device`, and end its lease at zero."""
    _reference_counts[device] -= 1
    if not _reference_counts[device]:
        _cleanups.pop(device).close()


def get_lease_directory(device: str) -> Path:
    """Return the directory of the lease files of `device`, which all jobs share."""
    return LEASE_ROOT.absolute() / compute_digest(device)[:16]


def _lease_free_device(devices: Sequence[str]) -> tuple[str, Path]:
    """Block until one of `devices` is leased, and return it with its lease file."""
    name, delay = generate_lease_name(), 0.01
    while True:
        for device in devices:
            lease = get_lease_directory(device) / name
            lease.parent.mkdir(parents=True, exist_ok=True)
            if try_acquire_lease(lease):
                return device, lease
        time.sleep(random.uniform(0, delay))
        delay = min(2 * delay, MAX_RETRY_DELAY_SECONDS)
