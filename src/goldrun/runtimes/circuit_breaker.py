"""Count a device's timeouts in marker files, which all jobs of a run share."""

import os
from collections import Counter
from pathlib import Path

from goldrun.base.host import generate_id

MAX_CONSECUTIVE_TIMEOUTS = 2  # this many trip a model's breaker
MAX_TRIPPED_MODELS = 3  # this many, with no success in between, trip the device's breaker
# A timeout creates both markers. That model's success removes the first, any success the second.
MODEL_MARKER, DEVICE_MARKER = "model", "device"


class CircuitBreaker:
    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def record_timeout(self, model_key: str) -> None:
        """Create marker files that count one timeout against the model and the device."""
        self._directory.mkdir(parents=True, exist_ok=True)
        for prefix in (MODEL_MARKER, DEVICE_MARKER):
            (self._directory / f"{prefix}.{model_key}.{generate_id()}").touch()

    def record_success(self, model_key: str) -> None:
        """Reset the timeout counts of `model_key` and of the device."""
        for marker in self._list_markers(f"{MODEL_MARKER}.{model_key}.", f"{DEVICE_MARKER}."):
            marker.unlink(missing_ok=True)

    def is_model_tripped(self, model_key: str) -> bool:
        """Return whether the model's consecutive timeouts have reached the limit."""
        return len(self._list_markers(f"{MODEL_MARKER}.{model_key}.")) >= MAX_CONSECUTIVE_TIMEOUTS

    def is_device_tripped(self) -> bool:
        """Return whether the device's breaker has tripped.

        A model with one case cannot time out twice, so two such models count as one tripped model.
        """
        markers = self._list_markers(f"{DEVICE_MARKER}.")
        timeouts_by_model = Counter(marker.name.split(".")[1] for marker in markers)
        total = sum(min(MAX_CONSECUTIVE_TIMEOUTS, count) for count in timeouts_by_model.values())
        return total >= MAX_CONSECUTIVE_TIMEOUTS * MAX_TRIPPED_MODELS

    def _list_markers(self, *prefixes: str) -> list[Path]:
        """Return the marker files whose names start with any of `prefixes`."""
        if not os.access(self._directory, os.F_OK):  # a fast check, since every case makes it
            return []
        return [path for path in self._directory.iterdir() if path.name.startswith(prefixes)]
