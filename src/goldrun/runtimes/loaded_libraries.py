"""List the shared libraries that the worker's process has loaded."""

import ctypes
import os
import sys
from typing import Any


class LibraryInfo(ctypes.Structure):
    """Mirror the first fields of the C library's `struct dl_phdr_info`."""

    _fields_ = (
        ("address", ctypes.c_void_p),
        ("path", ctypes.c_char_p),
        ("headers", ctypes.c_void_p),
        ("header_count", ctypes.c_uint16),
        ("load_count", ctypes.c_uint64),  # cumulative, for the process
    )


Visitor = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.POINTER(LibraryInfo), ctypes.c_size_t, ctypes.c_void_p
)


class LibraryTracker:
    """Report each library once, by the path that the loader opened, which may be a link."""

    def __init__(self) -> None:
        self._paths: set[bytes] = set()
        self._new_paths: list[str] = []
        self._reported_load_count = 0
        self._load_count: int = 0
        self._visitor = Visitor(self._visit_library)
        # PyDLL keeps the GIL: a thread that holds it may be waiting for the loader's lock.
        self._libc = ctypes.PyDLL(None) if sys.platform == "linux" else None

    def list_new_libraries(self) -> list[str]:
        """Return the libraries that were loaded since the previous call. Linux only."""
        self._new_paths = []
        if self._libc is not None:
            self._libc.dl_iterate_phdr(self._visitor, None)
        self._reported_load_count = self._load_count
        return self._new_paths

    def _visit_library(self, pointer: Any, _size: int, _data: Any) -> bool:
        """Record one library, and return True to end the iteration if none is new."""
        library = pointer.contents
        self._load_count = int(library.load_count)
        path = library.path or b""
        if b"/" in path and path not in self._paths:
            self._paths.add(path)
            self._new_paths.append(os.fsdecode(path))
        return self._load_count == self._reported_load_count
