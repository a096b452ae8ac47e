"""Information about the host, the user and the current time."""

import functools
import os
import platform
import time
from dataclasses import dataclass
from pathlib import Path

# The instruction sets that affect a runtime's kernel selection.
KERNEL_FEATURES = ("avx", "amx", "fma", "f16c", "sse4", "asimd", "sve", "sme", "i8mm", "bf16")
ID_PATTERN = "[0-9]{8}-[0-9]{6}-[0-9a-f]{7}"  # matches the result of `generate_id`


@dataclass(frozen=True)
class CpuInfo:
    model: str
    features: str


@functools.cache
def get_cpu_info() -> CpuInfo:
    """Return the model of the host's CPU, and its features that affect kernel selection."""
    fields = {}
    if (cpuinfo_path := Path("/proc/cpuinfo")).exists():
        with cpuinfo_path.open() as lines:
            for line in iter(lambda: lines.readline().strip(), ""):
                key, _, value = line.partition(":")
                fields[key.strip()] = value.strip()
    flags = fields.get("flags", fields.get("Features", "")).split()
    return CpuInfo(
        model=fields.get("model name") or platform.machine(),
        features=" ".join(sorted(flag for flag in flags if flag.startswith(KERNEL_FEATURES))),
    )


def get_user_at_host() -> str:
    """Return the current user and host as USER@HOST."""
    import getpass

    try:
        name = getpass.getuser()
    except KeyError, OSError:  # a container may run under a UID without a user name
        name = str(os.getuid())
    return f"{name}@{platform.node()}"


def get_timestamp() -> str:
    """Return the current UTC time in ISO 8601 format."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


def generate_id() -> str:
    """Return a unique ID that sorts by creation time."""
    seconds, nanoseconds = divmod(time.time_ns(), 1_000_000_000)
    timestamp = time.strftime("%Y%m%d-%H%M%S", time.gmtime(seconds))
    return f"{timestamp}-{nanoseconds // 1_000_000:03}{os.urandom(2).hex()}"
