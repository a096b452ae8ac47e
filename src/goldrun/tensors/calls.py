"""Names the tensors of a multi-call case. Does not import numpy.

The first call's tensors come first and keep their names, so that other tools can read them.
"""

import re

CALL_SUFFIX_PATTERN = re.compile(r"(.*) \(call ([0-9]+)\)", re.DOTALL)
CALL_PLAN = "(calls)"  # an input that maps each call's outputs to the next call's inputs
FIRST_CALL_ONLY = "(first call only)"  # an output: the runtime cannot keep the model's state


def add_call_suffix(name: str, call: int) -> str:
    """Append the 1-based `call` number to a tensor's name, except for the first call."""
    return name if call == 1 else f"{name} (call {call})"


def split_call_suffix(name: str) -> tuple[str, int]:
    """Split a name from `add_call_suffix` into the tensor's name and the call number."""
    match = CALL_SUFFIX_PATTERN.fullmatch(name) if name.endswith(")") else None
    return (match[1], int(match[2])) if match else (name, 1)
