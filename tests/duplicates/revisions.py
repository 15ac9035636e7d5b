"""Seeded edits of a part, each with the material that it adds or removes. Benchmarks use them too."""

from dataclasses import dataclass

import numpy as np
from manifold3d import CrossSection, Manifold
from scipy.spatial.transform import Rotation

from shapedex.geometry.mesh import sample_surface

EDITS = ("hole", "widened hole", "moved hole", "pocket", "boss", "text", "chamfer", "cut", "extension")
# The strokes of "HELT", as (x, y, width, height) in stroke widths.
_STROKES = (
    *((0, 0, 1, 7), (4, 0, 1, 7), (0, 3, 5, 1)),
    *((6.5, 0, 1, 7), (6.5, 0, 4, 1), (6.5, 3, 3, 1), (6.5, 6, 4, 1)),
    *((12, 0, 1, 7), (12, 0, 4, 1)),
    *((19, 0, 1, 7), (17, 6, 5, 1)),
)


@dataclass(frozen=True)
class ExpectedDifference:
    kind: str
    vertices: np.ndarray
    volume: float

    def measure_box(self, axes):
        """Return the centre and size of the material's box along the rows of `axes`."""
        coordinates = self.vertices @ np.transpose(axes)
        return (coordinates.min(axis=0) + coordinates.max(axis=0)) / 2 @ axes, np.ptp(coordinates, axis=0)


def create_text(stroke_width, height):
    """Letters that extend `height` to either side of z = 0."""
    outline = CrossSection()
    for x, y, width, length in _STROKES:
        outline += CrossSection.square((width, length)).translate((x - 11, y - 3.5))
    return outline.scale((stroke_width, stroke_width)).extrude(2 * height).translate((0, 0, -height))


def apply_edit(solid, reference, edit, seed):
    """Return `solid` before and after `edit`. Its location depends on the mesh `reference`, not on `solid`."""
    rng = np.random.default_rng(seed)
    size = rng.uniform(0.015, 0.04) * np.linalg.norm(reference.extents)
    points, normals = sample_surface(reference, 200)
    index = rng.integers(len(points))
    frame = np.column_stack([Rotation.align_vectors(normals[index], [0, 0, 1])[0].as_matrix(), points[index]])

    def create_drill(diameter, offset=0):
        return (
            Manifold.cylinder(6 * size, diameter / 2, quality=32, center=True)
            .translate((offset, 0, 0))
            .transform(frame)
        )

    axis = np.eye(3)[reference.extents.argmax()]
    low, high = np.sort(reference.vertices @ axis)[[0, -1]]
    match edit:
        case "hole":
            return solid, solid - create_drill(size)
        case "widened hole":
            return solid - create_drill(size), solid - create_drill(1.2 * size)
        case "moved hole":
            return solid - create_drill(size), solid - create_drill(size, rng.uniform(0.3, 2) * size)
        case "pocket":
            return solid, solid - Manifold.cube((3 * size, 2 * size, size / 2), center=True).transform(frame)
        case "boss":
            return solid, solid + Manifold.cylinder(2 * size, size, quality=32).translate((0, 0, -size / 4)).transform(
                frame
            )
        case "text":
            return solid, solid + create_text(size / 4, size / 5).transform(frame)
        case "chamfer":
            direction = rng.choice([-1.0, 1.0], 3) * rng.permutation([1, 1, 0]) / np.sqrt(2)
            return solid, solid.trim_by_plane(-direction, size / 2 - (reference.vertices @ direction).max())
        case "cut":
            return solid, solid.trim_by_plane(axis, low + rng.uniform(0.15, 0.4) * (high - low))
        case "extension":
            # The section at a plane near one end is extruded, and the rest of that end is discarded.
            rotation = Rotation.align_vectors([0, 0, 1], axis)[0].as_matrix()
            upright, level = solid.transform(np.column_stack([rotation, np.zeros(3)])), low + 0.83 * (high - low)
            stub = upright.trim_by_plane((0, 0, -1), -level)
            arm = upright.slice(level - 1e-6 * size).extrude(4 * size).translate((0, 0, level - 1e-6 * size))
            return tuple(part.transform(np.column_stack([rotation.T, np.zeros(3)])) for part in (stub, stub + arm))
    raise ValueError(f"edit ({edit!r}) must be one of {EDITS}")


def list_expected_differences(before, after, edit):
    """Return the connected pieces of the exact Boolean differences. The letters of a text are one piece."""
    expected = []
    for kind, material in (("added", after - before), ("removed", before - after)):
        pieces = [
            piece
            for piece in material.decompose()
            if piece.volume() > 1e-4 * piece.surface_area() and piece.volume() > 1e-9 * before.volume()
        ]
        for group in [pieces] if edit == "text" and pieces else [[piece] for piece in pieces]:
            vertices = np.vstack([piece.to_mesh64().vert_properties for piece in group])
            expected.append(ExpectedDifference(kind, vertices, sum(piece.volume() for piece in group)))
    return expected
