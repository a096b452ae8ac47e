"""Load and configure onnxruntime's execution providers, and count the nodes that they run."""

import functools
import importlib
import json
import tempfile
from pathlib import Path
from typing import Any

import onnxruntime as ort

from goldrun.base.errors import GoldrunError
from goldrun.runtimes.libraries import is_module, resolve_library
from goldrun.runtimes.offload import Offload
from goldrun.runtimes.onnxruntime.tf32 import NVIDIA_PROVIDERS

CPU = "CPUExecutionProvider"
# These parse a boolean as "True" or "False". Others, such as QNN and CoreML, compare it with "1".
WORD_BOOLEAN_PROVIDERS = ("Tensorrt", "OpenVINO", "MIGraphX", "Dml")
MEMCPY_OPS = ("MemcpyFromHost", "MemcpyToHost")  # nodes that onnxruntime adds between providers
ORT_VERSION = tuple(map(int, ort.__version__.split(".")[:2]))
# Before this version, the graph assignment API omits most nodes of a provider that prefers NHWC.
COMPLETE_ASSIGNMENT_MIN_VERSION = (1, 31)


def load_libraries(settings: dict[str, Any], providers: list[str]) -> list[str]:
    """Load the providers' shared libraries, and return the paths of the plugin libraries."""
    if settings.get("preload_dlls", not NVIDIA_PROVIDERS.isdisjoint(providers)):
        _preload_dlls()
    return list(map(_register_library, settings.get("provider_libraries", [])))


@functools.cache
def _preload_dlls() -> None:
    """Load pip's CUDA and cuDNN, which are off the loader's path. Needs onnxruntime 1.21."""
    if hasattr(ort, "preload_dlls"):
        ort.preload_dlls()


@functools.cache
def _register_library(name: str) -> str:
    """Register a provider plugin, given as a module or a library, and return its path."""
    try:
        if is_module(name):
            path = importlib.import_module(name).get_library_path()
        else:
            path = resolve_library(name)
        ort.register_execution_provider_library(name, str(path))
    except Exception as error:  # onnxruntime's exceptions have no common base class
        raise GoldrunError(f"provider_libraries: cannot load {name}: {error}") from error
    return str(path)


def configure_providers(options: Any, providers: list[str], settings: dict[str, Any]) -> Any:
    """Return the session's `providers` argument, or add them to `options` if one is a plugin."""
    configured = settings.get("provider_options", {})
    provider_configs = [
        (name, format_provider_options(name, configured.get(name, {}))) for name in providers
    ]
    devices = ort.get_ep_devices() if "provider_libraries" in settings else []
    plugin_providers = [device.ep_name for device in devices]
    available = dict.fromkeys([*ort.get_available_providers(), *plugin_providers])
    if missing := [name for name in providers if name not in available]:
        raise GoldrunError(
            f"the provider {missing[0]} is not in this onnxruntime, "
            f"which has {', '.join(available)}. "
            "A plugin needs its `provider_libraries`, and a device with its driver"
        )
    if not devices:
        return provider_configs
    for name, provider_options in provider_configs:
        if device := next((device for device in devices if device.ep_name == name), None):
            options.add_provider_for_devices([device], provider_options)
        else:
            options.add_provider(name, provider_options)
    return None


def format_provider_options(provider: str, options: dict[str, Any]) -> dict[str, str]:
    """Convert `options` to strings, with booleans spelled as `provider` parses them."""
    uses_digits = not provider.startswith(WORD_BOOLEAN_PROVIDERS)
    return {
        key: str(int(value) if uses_digits and isinstance(value, bool) else value)
        for key, value in options.items()
    }


class AssignmentCheck:
    """Reject a session in which the provider under test runs no node."""

    def __init__(self, provider: str, options: Any, model_path: str) -> None:
        """Enable the graph assignment API in `options`, and the profile where that is incomplete.

        Profiling is slower, and gives a result only after the first run.
        """
        self._provider = provider
        self.offload: Offload | None = None
        self._used_providers: list[str] = []
        # A .ort file is already partitioned, so no assignment is recorded for it.
        has_api = hasattr(ort.InferenceSession, "get_provider_graph_assignment_info")
        self._has_assignment = has_api and not model_path.lower().endswith(".ort")
        if self._has_assignment:
            options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        self._profile_directory = None
        if not self._has_assignment or ORT_VERSION < COMPLETE_ASSIGNMENT_MIN_VERSION:
            self._profile_directory = tempfile.TemporaryDirectory(prefix="goldrun-")
            options.enable_profiling = True
            options.profile_file_prefix = str(Path(self._profile_directory.name, "profile"))

    def check_after_load(self, session: Any) -> None:
        """Check the assignment after loading, unless that needs the profile of a run."""
        if not self._profile_directory:
            self.check_after_run(session)

    def check_after_run(self, session: Any) -> None:
        """Count the provider's nodes once, and raise GoldrunError if there are none."""
        self.offload = self.offload or self._compute_offload(session)
        if not self.offload.taken:
            names = ", ".join(self._used_providers) or "no provider"
            raise GoldrunError(
                f"the provider {self._provider} took no node of this model, which would run on "
                f"{names} instead. List the provider first, or leave the model out of this target"
            )

    def _compute_offload(self, session: Any) -> Offload:
        """Return the count from the source that lists more of the provider's nodes.

        Each can undercount: an old assignment API omits NHWC nodes, and the profile lists a
        compiled partition as one node.
        """
        node_lists = []  # of (operator, provider)
        if self._has_assignment:
            partitions = session.get_provider_graph_assignment_info()
            nodes = ((node, part.ep_name) for part in partitions for node in part.get_nodes())
            node_lists.append([(node.op_type, provider) for node, provider in nodes])
        if self._profile_directory:
            node_lists.append(self._read_profile(session))
        self._used_providers = sorted({provider for nodes in node_lists for _, provider in nodes})
        return max(map(self._count_nodes, node_lists), key=lambda offload: offload.taken)

    def _count_nodes(self, nodes: list[tuple[str, str]]) -> Offload:
        """Count the provider's `nodes` among (operator, provider) pairs, without Memcpy."""
        flags = ((op, provider == self._provider) for op, provider in nodes if op not in MEMCPY_OPS)
        return Offload.of(self._provider, flags)

    def _read_profile(self, session: Any) -> list[tuple[str, str]]:
        """Return each profiled node's operator and provider. A compiled partition is one node."""
        events = json.loads(Path(session.end_profiling()).read_bytes(), strict=False)
        self.close()
        node_events = (event for event in events if "provider" in event.get("args", {}))
        nodes = {event["name"]: event["args"] for event in node_events}
        return [(node["op_name"], node["provider"]) for node in nodes.values()]

    def close(self) -> None:
        """Delete the temporary profile directory, if there is one."""
        if self._profile_directory:
            self._profile_directory.cleanup()
