"""Load models and run cases in the worker process, until the job closes the connection."""

import importlib
import logging
import socket
import sys
import time
from collections.abc import Callable
from dataclasses import asdict

from goldrun.base.errors import describe_error
from goldrun.runtimes import wire
from goldrun.runtimes.loaded_libraries import LibraryTracker
from goldrun.runtimes.programs import AbortedError
from goldrun.runtimes.protocol import (
    Closable,
    Load,
    Offloading,
    Resettable,
    Runtime,
    SourceReporting,
)
from goldrun.tensors.values import Value

LOGGER = logging.getLogger("goldrun.runtimes.serve")


class Server:
    def __init__(self) -> None:
        self._runtime: Runtime | None = None
        self._reset: Callable[[], None] | None = None
        self._list_sources: Callable[[], list[str]] = list
        self._reported_sources: list[str] = []
        self._libraries = LibraryTracker()

    def handle_request(
        self, request: wire.Message, inputs: list[Value]
    ) -> tuple[wire.Message, list[Value]]:
        """Handle a load, unload, offload or run request; return the response and outputs."""
        if "load" in request:
            return self._load_model(request), []
        if "unload" in request:
            self._unload_model()
            return {}, []
        if "offload" in request:
            offload = self._runtime.offload() if isinstance(self._runtime, Offloading) else None
            return {"offload": asdict(offload) if offload else None}, []
        assert self._runtime is not None
        if self._reset and not request.get("continuing"):
            self._reset()
        start_time = time.perf_counter()
        outputs = self._runtime.run(inputs)
        return {"seconds": time.perf_counter() - start_time} | self._collect_dependencies(), outputs

    def _collect_dependencies(self) -> wire.Message:
        """Return the process's new libraries, and the model's sources if they have changed."""
        dependencies = {}
        if libraries := self._libraries.list_new_libraries():
            dependencies["libraries"] = libraries
        if (sources := self._list_sources()) != self._reported_sources:
            dependencies["sources"] = self._reported_sources = sources
        return dependencies

    def _load_model(self, request: wire.Message) -> wire.Message:
        """Replace the runtime with the requested one; return its load time and metadata."""
        self._unload_model()
        module, name = request["implementation"].split(":")
        implementation = getattr(importlib.import_module(module), name)
        fields = request["load"]
        for side in ("inputs", "outputs"):
            fields[side] = list(map(wire.decode_port, fields[side]))
        start_time = time.perf_counter()
        runtime = self._runtime = implementation(Load(**fields))
        response = {"seconds": time.perf_counter() - start_time, "metadata": runtime.describe()}
        self._reset = runtime.reset if isinstance(runtime, Resettable) else None
        self._list_sources = runtime.sources if isinstance(runtime, SourceReporting) else list
        self._reported_sources = []
        return response

    def _unload_model(self) -> None:
        """Discard the current runtime and close it, only logging a failure to close."""
        runtime, self._runtime, self._reset = self._runtime, None, None
        self._list_sources = list
        if isinstance(runtime, Closable):
            try:
                runtime.close()
            except Exception as error:  # must not fail the next model; reported if that fails
                LOGGER.warning("closing the last model failed: %s", describe_error(error))


def serve(descriptor: int) -> None:
    """Handle requests on the socket `descriptor` until the job disconnects."""
    server = Server()
    with socket.socket(fileno=descriptor) as connection:
        connection.set_inheritable(False)
        try:
            while True:
                _serve_request(connection, server)
        except EOFError:
            return
        except Exception as error:
            # After a partial read or write, no later message could be parsed.
            sys.exit(f"cannot pass the tensors: {describe_error(error)}")


def _serve_request(connection: socket.socket, server: Server) -> None:
    """Receive one request, and send its response or the error that it raised."""
    request = wire.receive_message(connection)
    try:
        response = server.handle_request(*request)
    except Exception as error:
        response = {"error": describe_error(error), "aborted": isinstance(error, AbortedError)}, []
    wire.send_message(connection, *response)
