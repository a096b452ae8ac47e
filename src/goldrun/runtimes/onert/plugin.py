"""Describe onert's settings and limitations."""

from goldrun.runtimes.catalog import RuntimeInfo, Setting, Settings, selects_device


class OnertPlugin(RuntimeInfo):
    name_keywords = ("onert", "nnfw")
    needs_older_python = True
    anonymous = overwrites_outputs = keeps_state = True

    def uses_device(self, settings: Settings) -> bool:
        """Return whether `backends` lists a backend that does not run on the CPU."""
        return selects_device(settings.get("backends", "cpu").split(";"))


PLUGIN = OnertPlugin(
    "goldrun.runtimes.onert.runtime:Onert",
    ("circle", "tflite", "nnpackage"),
    "onert",
    "onert",
    settings={"backends": Setting()},
)
