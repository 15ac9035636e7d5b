"""The measurements of a shape. This module imports no numerical library."""

from dataclasses import dataclass

# Increment this whenever `measure_mesh` gives other results, so that every stored shape is measured again.
MEASUREMENT_VERSION = 2


@dataclass(frozen=True)
class Hole:
    """A cylindrical hole."""

    diameter: float
    # The length of its cylindrical wall.
    depth: float
    # False if it is blind.
    through: bool
    # The midpoint of its axis, and the axis's unit direction, in the mesh's frame.
    position: list[float]
    axis: list[float]


@dataclass(frozen=True)
class Measurements:
    # The sides of the tightest box, longest first.
    dimensions: list[float]
    # None unless the surface is closed.
    volume: float | None
    # By descending diameter.
    holes: list[Hole]

    def scale(self, factor: float) -> Measurements:
        """Return the measurements with every length multiplied by `factor`."""
        holes = [
            Hole(
                _round_digits(hole.diameter * factor),
                _round_digits(hole.depth * factor),
                hole.through,
                [coordinate * factor for coordinate in hole.position],
                hole.axis,
            )
            for hole in self.holes
        ]
        volume = None if self.volume is None else _round_digits(self.volume * factor**3)
        return Measurements([_round_digits(side * factor) for side in self.dimensions], volume, holes)


def _round_digits(value: float) -> float:
    """Remove the rounding error of float32 coordinates, so that 40 mm equals 40."""
    rounded = float(f"{value:.6g}")
    # A larger change is not noise: 1.574803 in is 40 mm, but 1.5748 in is not.
    return rounded if abs(rounded - value) <= 1e-6 * abs(value) else float(f"{value:.7g}")
