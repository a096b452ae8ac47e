"""Extract each operator of a graph into a single-operator model."""

from pathlib import Path

SCRATCH_DIRECTORY = Path(
    ".snakemake", "goldrun-split"
)  # not in /tmp, which may be too small for a model
