"""Comparison of a golden's recorded environment with the current one."""

from typing import Any

from goldrun.runtimes.redaction import redact_settings
from goldrun.storage.manifest import Recording

Difference = tuple[str, str, str]  # property, recorded value, current value


def compare_recordings(old: Recording, new: Recording) -> list[Difference]:
    """Return each property of the model, runtime or host that differs between the recordings."""
    pairs: dict[str, tuple[Any, Any]] = {"model": (old.model_sha256[:12], new.model_sha256[:12])}
    pairs["variant"] = (old.variant_sha256[:12] or "none", new.variant_sha256[:12] or "none")
    if old.runtime and new.runtime:
        old_runtime = format_runtime(old.runtime, old.about)
        new_runtime = format_runtime(new.runtime, new.about)
        pairs["runtime"] = (old_runtime, new_runtime)
        if old_runtime == new_runtime and old.build and new.build:
            pairs["runtime build"] = (old.build[:12], new.build[:12])
        if old.runtime == new.runtime:
            old_settings = redact_settings(old.settings) | old.about
            new_settings = redact_settings(new.settings) | new.about
            for key in sorted({*old_settings, *new_settings} - {"version"}):
                pairs[key] = (old_settings.get(key, "default"), new_settings.get(key, "default"))
        pairs["threads"] = (old.threads, new.threads)
    if new.numpy:  # inputs were regenerated, and NumPy's random streams may change
        pairs["NumPy"] = (old.numpy or "not recorded", new.numpy)
    if old.cpu and new.cpu:
        pairs["CPU"] = (old.cpu.model, new.cpu.model)
        old_flags, new_flags = set(old.cpu.features.split()), set(new.cpu.features.split())
        removed, added = old_flags - new_flags, new_flags - old_flags
        pairs["CPU features"] = (" ".join(sorted(removed)) or "-", " ".join(sorted(added)) or "-")
    return [(name, str(a), str(b)) for name, (a, b) in pairs.items() if a != b]


def format_runtime(runtime: str, runtime_metadata: dict[str, str]) -> str:
    """Return the runtime's name, followed by its version if the metadata has one."""
    return f"{runtime} {runtime_metadata.get('version', '')}".strip()
