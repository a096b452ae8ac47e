"""Stored specs of how an edge case differs from a seed's inputs. Must not import numpy."""

from typing import Literal

from msgspec import Struct

EDGE_CASE_PREFIX = "edge-"

Point = int | float | str  # JSON has no numbers for "nan", "inf" and "-inf"
SamplingKind = Literal[
    "normal",
    "one-sided",  # the absolute value of a normal sample
    "smooth",  # changes slowly along each axis, as images and audio do
    "magnitudes",  # of either sign, between two powers of 2, whose exponents are the points
    "positive-magnitudes",
    "points",  # each of the points equally often
    "in-order",  # the points are the tensor
    # The following kinds modify the seed's sample.
    "sprinkled",  # a quarter of the elements become points
    "lanes",  # a whole line along each axis becomes the first point
    "last-row",  # like "lanes", but only the last entry of the first axis
    "from-end",  # every other index counts from the end of its axis
    "scaled",
    "mirrored",  # reversed along the last axis
]


class SamplingSpec(Struct, omit_defaults=True):
    """Describes how an edge case generates or modifies the values of `inputs`."""

    inputs: list[str]
    kind: SamplingKind
    points: list[Point] = []
    scale: float = 1.0  # of the first three kinds, and of "scaled"
    offset: float = 0.0


class EdgeCase(Struct, omit_defaults=True):
    why: str
    sizes: dict[str, int] = {}  # by dimension; the others keep the seed's sizes
    draws: list[SamplingSpec] = []
    seed: int = 0
    # The values are far outside the range that calibration and tolerances assume.
    extreme: bool = False
