"""Rejecting a URL where a local path is required."""

import re

from goldrun.base.errors import GoldrunError

URL_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")


def require_local_path(path: str) -> str:
    """Return `path`, unless it is a URL, which `Path` would turn into a directory named `s3:`."""
    if URL_SCHEME.match(path):
        raise GoldrunError(f"'{path}' is a URL, which is not supported. Give a local path")
    return path
