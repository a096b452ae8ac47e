"""Support for non-ASCII file names and messages under an ASCII locale."""

import io
import os
import sys


def configure_encoding() -> None:
    """Restart the process in UTF-8 mode if its file system encoding is ASCII.

    That encoding is fixed when the interpreter starts, so call this first in an entry point.
    Child processes inherit the mode. Characters that stdout cannot encode are escaped.
    """
    if sys.getfilesystemencoding() == "ascii":
        os.environ["PYTHONUTF8"] = "1"
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
