"""Subtract a slicer object's negative volumes from its solid volumes."""

from collections import Counter
from contextlib import suppress
from functools import cached_property

import numpy as np
from manifold3d import Manifold, ManifoldError, Mesh64

from shapedex.arrays import Array
from shapedex.errors import ParseError
from shapedex.geometry.mesh import check_element_count, check_indices
from shapedex.geometry.scene import IDENTITY_INSTANCE, Part

# A part and its `(1, 4, 4)` transform into the object's frame.
type TransformedPart = tuple[Part, Array]

# Relative to the smaller operand's volume. Operands that only share a face overlap by rounding error.
_MIN_OVERLAP = 1e-9
# Relative to a mesh's extent: about the rounding error of single precision.
_WELD_TOLERANCE = 1e-6
# A point inside a closed mesh has winding number 1, and holes in the mesh lower it.
_MIN_INSIDE_WINDING_NUMBER = 0.25

# Warning codes.
UNUSED_NEGATIVES = "unused_negative_volumes"
UNSUBTRACTED_NEGATIVES = "unsubtracted_negative_volumes"
# Each message takes a count.
MESSAGE_BY_VOLUME_WARNING = {
    "modifier_volumes": "supports and slicer modifiers ({:,}) were omitted",
    UNUSED_NEGATIVES: "negative volumes that remove nothing ({:,}) were omitted",
    UNSUBTRACTED_NEGATIVES: "negative volumes ({:,}) were added as surfaces, because a mesh is not a closed manifold",
}


def subtract_volumes(
    solids: list[TransformedPart], negatives: list[TransformedPart], warning_counts: Counter[str]
) -> list[TransformedPart]:
    """Each of `solids` minus all of `negatives`. A solid that none intersects is returned unchanged.

    If an operand is not a closed manifold even after welding, the negative's inverted surface is added instead, so
    that the result still differs from the uncut shape. `warning_counts` receives the number of such negatives, and of
    those that remove nothing.
    """
    if not negatives:
        return solids
    check_element_count(sum(len(faces) for (_, faces), _ in solids + negatives), "triangles")
    cutters = [_Volume(*negative) for negative in negatives]
    results: list[TransformedPart] = []
    unapplied_cutters: dict[_Volume, None] = {}
    applied_cutters: set[_Volume] = set()
    for transformed_part in solids:
        solid, closed_cutters = _Volume(*transformed_part), []
        for cutter in filter(solid.may_intersect, cutters):
            if solid.shells and cutter.shells:
                closed_cutters.append(cutter)
            else:
                unapplied_cutters[cutter] = None
        remainders, effective_cutters = (
            _subtract_shells(solid.shells, closed_cutters) if closed_cutters else ([], set())
        )
        applied_cutters |= effective_cutters
        if effective_cutters:
            results += [(_convert_to_part(shell), IDENTITY_INSTANCE) for shell in remainders]
        else:
            results.append(transformed_part)
    warning_counts[UNSUBTRACTED_NEGATIVES] += len(unapplied_cutters)
    warning_counts[UNUSED_NEGATIVES] += len(cutters) - len(applied_cutters.union(unapplied_cutters))
    return results + [((cutter.vertices, cutter.faces[:, ::-1]), IDENTITY_INSTANCE) for cutter in unapplied_cutters]


class _Volume:
    """A non-empty mesh in the object's frame, wound outwards."""

    def __init__(self, part: Part, transform: Array) -> None:
        vertices, faces = part
        check_indices(faces, len(vertices))
        used_indices, corners = np.unique(faces.ravel(), return_inverse=True)
        self.vertices = vertices[used_indices] @ transform[0, :3, :3].T + transform[0, :3, 3]
        if not np.isfinite(self.vertices).all():
            raise ParseError("a vertex coordinate is NaN or infinite")
        self.lower, self.upper = self.vertices.min(axis=0), self.vertices.max(axis=0)
        faces = corners.reshape(-1, 3)
        # A mirroring transform inverts the winding, and some files store it inverted.
        signed_volume = np.linalg.det((self.vertices - self.vertices.mean(axis=0))[faces]).sum()
        self.faces = faces if signed_volume >= 0 else faces[:, ::-1]

    def may_intersect(self, other: _Volume) -> bool:
        """False only if the bounding box of `other` lies outside this mesh, which need not be closed."""
        if (self.lower >= other.upper).any() or (self.upper <= other.lower).any():
            return False
        triangles = self.vertices[self.faces]
        if ((triangles.min(axis=1) < other.upper) & (triangles.max(axis=1) > other.lower)).all(axis=1).any():
            return True
        # No triangle enters the box, so its centre represents all of it.
        return abs(_compute_winding_number(triangles - (other.lower + other.upper) / 2)) > _MIN_INSIDE_WINDING_NUMBER

    @cached_property
    def shells(self) -> list[Manifold]:
        """The connected solids, which may overlap each other. Empty if the mesh is not a closed manifold."""
        mesh = _build_mesh(self.vertices, self.faces)
        with suppress(ManifoldError):
            return _split_shells(mesh)
        # Exact welding is tried first, because a tolerance could collapse small features.
        for tolerance in (0, _WELD_TOLERANCE * (self.upper - self.lower).max()):
            with suppress(ManifoldError):
                return _split_shells(mesh.merge(tolerance))
        return []


def _compute_winding_number(triangles: Array) -> float:
    """About the origin, for `(n, 3, 3)` corners: the sum of their signed solid angles over 4π."""
    lengths = np.linalg.norm(triangles, axis=2)
    dot_products = (triangles * np.roll(triangles, 1, axis=1)).sum(axis=2)
    denominators = lengths.prod(axis=1) + (dot_products * np.roll(lengths, -1, axis=1)).sum(axis=1)
    return float(np.arctan2(np.linalg.det(triangles), denominators).sum() / (2 * np.pi))


def _split_shells(mesh: Mesh64) -> list[Manifold]:
    return [shell if shell.volume() >= 0 else _invert_shell(shell) for shell in Manifold(mesh).decompose()]


def _invert_shell(shell: Manifold) -> Manifold:
    vertices, faces = _convert_to_part(shell)
    return Manifold(_build_mesh(vertices, faces[:, ::-1]))


def _subtract_shells(shells: list[Manifold], cutters: list[_Volume]) -> tuple[list[Manifold], set[_Volume]]:
    """What remains of each of `shells`, and the `cutters` that removed something."""
    remainders, effective_cutters = [], set()
    for shell in shells:
        for cutter in cutters:
            for cutter_shell in cutter.shells:
                overlap, remainder = shell.split(cutter_shell)
                if overlap.volume() > _MIN_OVERLAP * min(shell.volume(), cutter_shell.volume()):
                    shell = remainder
                    effective_cutters.add(cutter)
        remainders.append(shell)
    return remainders, effective_cutters


def _build_mesh(vertices: Array, faces: Array) -> Mesh64:
    return Mesh64(np.ascontiguousarray(vertices, np.float64), np.ascontiguousarray(faces, np.uint64))


def _convert_to_part(shell: Manifold) -> Part:
    mesh = shell.to_mesh64()
    return np.array(mesh.vert_properties)[:, :3], np.array(mesh.tri_verts, np.int64)
