"""Leases that provide mutual exclusion between processes, even where `flock` is local to each node.

A lease is a file or directory whose name identifies its holder. On the same host, a dead holder
is detected immediately. On other hosts, the lease expires when heartbeats stop updating its mtime.

No lock library is used, because a process that takes over an expired lease must first fence its
holder, which may only be suspended (`on_abandoned`). Neither filelock's `SoftFileLease` nor
flufl.lock has a callback at that point, and flufl.lock also needs synchronized clocks.
"""

import functools
import os
import platform
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from goldrun.base.hashes import compute_digest
from goldrun.base.host import generate_id

HEARTBEAT_SECONDS = 5.0
LOCK_EXPIRY_SECONDS = 60.0
MAX_RETRY_DELAY_SECONDS = 0.5


def generate_lease_name() -> str:
    """Return a unique lease name that identifies the current host and process."""
    return f"{generate_id()}_{_get_host_id()}_{os.getpid()}"


@contextmanager
def keep_lease_alive(lease: Path) -> Iterator[None]:
    """Update the mtime of `lease` from a background thread until the block exits."""
    stop_event = threading.Event()

    def send_heartbeats() -> None:
        """Update the mtime of `lease` every HEARTBEAT_SECONDS until `stop_event` is set."""
        while not stop_event.wait(HEARTBEAT_SECONDS):
            with suppress(OSError):
                os.utime(lease)

    threading.Thread(target=send_heartbeats, daemon=True).start()
    try:
        yield
    finally:
        stop_event.set()


def try_acquire_lease(lease: Path, on_abandoned: Callable[[Path], None] = lambda _: None) -> bool:
    """Create `lease`, and return whether it is the only live lease in its directory.

    Each process creates its lease before it lists the others, so at least one of two competitors
    backs off. `on_abandoned` is called with each abandoned lease before that is deleted.
    """
    lease.touch()
    current_time = _get_mtime(lease)  # the file system's clock, since host clocks may differ
    for other_lease in list(lease.parent.glob("[0-9]*")):
        if other_lease == lease:
            continue
        if not is_abandoned(other_lease, current_time - LOCK_EXPIRY_SECONDS):
            lease.unlink(missing_ok=True)
            return False
        on_abandoned(other_lease)
        other_lease.unlink(missing_ok=True)
    return True


def is_abandoned(lease: Path, expiry: float) -> bool:
    """Return whether the holder of `lease` is dead, or its last heartbeat precedes `expiry`."""
    host_id, _, pid = lease.name.partition("_")[2].partition("_")
    if host_id == _get_host_id() and pid.isdecimal() and not _is_running(int(pid)):
        return True
    try:
        return _get_mtime(lease) < expiry
    except FileNotFoundError:
        return False  # its holder has just released it


def _get_mtime(lease: Path) -> float:
    """Return the current modification time of `lease`, bypassing the NFS cache."""
    descriptor = os.open(lease, os.O_RDONLY)  # opening bypasses the NFS attribute cache
    try:
        return os.fstat(descriptor).st_mtime
    finally:
        os.close(descriptor)


def _is_running(pid: int) -> bool:
    """Return whether process `pid` exists on this host and is not a zombie."""
    if pid == os.getpid():
        return True
    import psutil

    try:
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:
        return True


@functools.cache
def _get_host_id() -> str:
    """Return an ID that is shared by all processes in the same PID namespace."""
    identifiers = [platform.node()]
    with suppress(OSError):
        identifiers.append(Path("/proc/sys/kernel/random/boot_id").read_text())
        identifiers.append(str(Path("/proc/self/ns/pid").readlink()))
    return compute_digest(identifiers)[:12]
