"""Relations between duplicates, and the thresholds that several stages share. Imports no numerical library."""

from dataclasses import dataclass
from typing import Literal, get_args

from shapedex.constants import MILLIMETRES_PER_UNIT

type Relation = Literal["identical", "same", "scaled", "mirrored", "near"]
# A picture, or a coloured mesh, of the differences between two shapes.
type ComparisonFormat = Literal["png", "ply", "glb"]
type MatchType = Literal["exact", "near", "different"]

RELATIONS: tuple[Relation, ...] = get_args(Relation.__value__)

# Candidate selection in SQL receives the next three thresholds as parameters.
# Above this ratio of triangle counts, the coarser mesh may be a decimation of the finer one.
MIN_REMESH_RATIO = 1.2
# The maximum ratio of triangle counts for a decimation whose error exceeds the local sag.
MAX_LOSSY_DECIMATION_RATIO = 4
# The maximum Chebyshev distance between the fingerprints of duplicates that need approximate alignment.
MAX_FINGERPRINT_DISTANCE = 0.06

# A scale within this distance of 1 after unit conversion is single-precision rounding error.
# The view `duplicates` takes no parameters, so schema/internal/duplicate_report.sql repeats this value, and a test
# asserts that they are equal.
SCALE_TOLERANCE = 5e-5

# Scale factors that indicate a unit mismatch, and their descriptions.
UNIT_MISMATCH_NOTES = {
    MILLIMETRES_PER_UNIT["in"]: "inches against millimetres",
    MILLIMETRES_PER_UNIT["m"]: "metres against millimetres",
}
_UNIT_MISMATCH_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Match:
    """The result of aligning a second mesh with a first."""

    match_type: MatchType
    # The size of the second mesh divided by that of the first.
    scale: float
    mirrored: bool
    # The maximum and mean distance between the aligned surfaces, as fractions of the diameter.
    deviation: float
    mean_deviation: float

    @property
    def relation(self) -> Relation | Literal["different"]:
        if self.match_type != "exact":
            return self.match_type
        return "mirrored" if self.mirrored else "same" if self.scale == 1 else "scaled"


def describe_unit_ratio(scale: float) -> str | None:
    """Describe the unit mismatch that `scale` or its reciprocal indicates, if any."""
    for factor, note in UNIT_MISMATCH_NOTES.items():
        if abs(max(scale, 1 / scale) / factor - 1) < _UNIT_MISMATCH_TOLERANCE:
            return note
    return None
