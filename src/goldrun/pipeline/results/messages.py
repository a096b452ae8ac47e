"""Normalization of error messages, so that they can be compared across runs and models."""

import re
from functools import lru_cache

PATH = re.compile(r"""(?<![\w)\]])[\w.@+~-]*(?:/[^\s/:'"`,;()]+)+/?""")
PATHS = re.compile("…( …)+")  # one path, with spaces in it
NUMBER = re.compile(
    r"""\b0x[0-9a-f]+\b | \b(?=[a-f]*\d)[0-9a-f]{12,}\b  # an address or a hash
    | (?<!status\ )  # an exit status is a cause
      (?<![^\W_]) -?\d+(?:\.\d+)*(?:e[-+]?\d+)? (?![^\W_])  # no part of float16 or Conv2D
    """,
    re.VERBOSE,
)
NUMBERS = re.compile(r"#(?:\s*[,x]\s*#)+")
QUOTED = re.compile(r"""(?<!\w)(['"`]).*?\1(?!\w)|(?<=\bNode \()[^)]*|(?<=\bNode:)\S+""")
LOAD_PREFIX = re.compile(r"^cannot load .*?: ")


@lru_cache(maxsize=4096)
def mask_numbers_and_paths(message: str) -> str:
    """Replace numbers and paths, so that one error has the same text in every run of a model."""
    line = LOAD_PREFIX.sub("cannot load the model: ", " ".join(message.split()))
    return NUMBER.sub("#", PATHS.sub("…", PATH.sub("…", line)))


def mask_names(message: str, model: str) -> str:
    """Replace names, numbers and paths, so that one error has the same text for every model."""
    line = QUOTED.sub("…", mask_numbers_and_paths(message))
    if len(model) > 3:  # a shorter name may be any word
        line = re.sub(rf"(?<!\w){re.escape(mask_numbers_and_paths(model))}(?!\w)", "…", line)
    return NUMBERS.sub("#", line)
