"""A fixed-size sketch of an error vector, as the baseline stores it. Needs no numpy.

A signature is a set of random projections. The distance between two signatures estimates the L2
distance between their vectors, which distinguishes two errors of the same magnitude.
"""

import base64
import math
import struct

PROJECTION_COUNT = 16
ZERO_SIGNATURE = "zero"
LAYOUT = struct.Struct(f"<d{PROJECTION_COUNT}h")  # the unit, then each projection in that unit
SIGNATURE_PATTERN = rf"^({ZERO_SIGNATURE}|[A-Za-z0-9+/]{{54}}==)?\Z"
MAX_MULTIPLE = 2**15 - 1


def encode_signature(projections: list[float]) -> str:
    """Encode `projections` as base64 of a scale and 16-bit multiples, or ZERO_SIGNATURE."""
    peak = max(map(abs, projections))
    if not peak:
        return ZERO_SIGNATURE
    multiples = (round(projection / peak * MAX_MULTIPLE) for projection in projections)
    return base64.b64encode(LAYOUT.pack(peak / MAX_MULTIPLE, *multiples)).decode()


def estimate_distance(first: str, second: str = ZERO_SIGNATURE) -> float:
    """Estimate the L2 distance between the vectors that two signatures encode."""
    distance = math.dist(_decode_signature(first), _decode_signature(second))
    return distance / math.sqrt(PROJECTION_COUNT)


def _decode_signature(signature: str) -> list[float]:
    """Return the projections that `signature` encodes, which are zeros if it is empty."""
    if signature in ("", ZERO_SIGNATURE):
        return [0.0] * PROJECTION_COUNT
    unit, *multiples = LAYOUT.unpack(base64.b64decode(signature))
    return [unit * multiple for multiple in multiples]
