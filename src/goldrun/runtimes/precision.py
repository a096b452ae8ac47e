"""Interpret the precision that a runtime reports. Needs no numpy."""

# Keys of a runtime's `describe()`.
PRECISION_KEY = "precision"
REQUESTED_PRECISION_KEY = "requested precision"  # present only if it differs from PRECISION_KEY
TF32_KEY = "tf32"  # "on" or "off"
# The tolerance preset of each reduced precision, with the fewest mantissa bits first.
REDUCED_PRESETS = {"bf16": "bfloat16", "f16": "float16"}


def get_precision_preset(runtime_metadata: dict[str, str]) -> str:
    """Return the tolerance preset of the reduced precision in a runtime's `describe()`, or "".

    The requested precision applies only if the device reports none.
    """
    requested = runtime_metadata.get(REQUESTED_PRECISION_KEY, "")
    precision = runtime_metadata.get(PRECISION_KEY, requested)
    return REDUCED_PRESETS.get(precision, "tf32" if runtime_metadata.get(TF32_KEY) == "on" else "")


def format_precision_substitution(runtime_metadata: dict[str, str]) -> str:
    """Return a message if the runtime reports another precision than the requested one, or ""."""
    requested = runtime_metadata.get(REQUESTED_PRECISION_KEY)
    actual = runtime_metadata.get(PRECISION_KEY)
    return f"requested {requested}, but computed in {actual}" if requested and actual else ""
