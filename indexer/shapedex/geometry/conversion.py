"""Conversion of trimesh objects and arrays to the canonical `Mesh`."""

import copy
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from shapedex.arrays import Array
from shapedex.errors import InvalidRequestError, ParseError
from shapedex.geometry.mesh import Mesh, canonicalize_mesh, check_element_count, check_indices
from shapedex.geometry.polygons import triangulate_polygons
from shapedex.geometry.repair import repair_geometry
from shapedex.geometry.scene import NO_FACES, Node, Part, flatten_scene

if TYPE_CHECKING:
    import trimesh


def to_mesh(value: object, *, up_axis: str = "y") -> Mesh:
    """Return the canonical mesh of `value`, with the digest that the same geometry has when read from a file.

    `value` is not modified. It is one of:
    - a `trimesh.Trimesh` or `trimesh.PointCloud`;
    - a `trimesh.Scene`, whose instances are transformed and merged, and whose paths are ignored;
    - a `(vertices, faces)` pair of array-likes: `(n, 3)` real numbers, and `(m, 3)` or `(m, 4)` integers;
    - an `(n, 3)` array-like of points.

    `up_axis` is "y" or "z". Raises `ParseError` if `value` is invalid, degenerate or over the limits.
    Invalid or distant elements that would be omitted from a file are omitted with a `UserWarning`.
    """
    if up_axis not in ("y", "z"):
        raise InvalidRequestError(f"up_axis must be 'y' or 'z', not {up_axis!r}")
    vertices, faces = _extract_arrays(value)
    if len(faces):
        subject = f"vertices with shape {vertices.shape} and faces with shape {faces.shape}"
    else:
        subject = f"points with shape {vertices.shape}"
    with _prefix_errors(subject):
        # Check the limits before any array is copied.
        if len(faces):
            check_element_count(len(faces) * (faces.shape[1] - 2), "triangles")
        else:
            check_element_count(len(vertices), "points")
        check_indices(faces, len(vertices))
        vertices, faces = np.asarray(vertices, np.float64), np.asarray(faces, np.int64)
        triangles = (
            triangulate_polygons(vertices, faces.ravel(), np.full(len(faces), 4)) if faces.shape[1] == 4 else faces
        )
        vertices, kept_triangles, repairs = repair_geometry(vertices, triangles)
        mesh = canonicalize_mesh(vertices, kept_triangles)
    for message in repairs.values():
        warnings.warn(message, stacklevel=2)
    return copy.replace(mesh, up_axis=up_axis, dropped=len(triangles) - len(mesh.faces))


@contextmanager
def _prefix_errors(subject: str) -> Iterator[None]:
    """Add `subject` to the message of a `ParseError`, which otherwise states only the cause."""
    try:
        yield
    except ParseError as error:
        raise ParseError(f"Cannot build a mesh from {subject}: {error}", error.code) from error


def _extract_arrays(value: object) -> Part:
    """Return the vertices and faces of `value`, with validated shapes and dtypes."""
    # A trimesh object can exist only if trimesh is already imported.
    if trimesh_module := sys.modules.get("trimesh"):
        if isinstance(value, trimesh_module.Scene):
            with _prefix_errors("the scene"):
                return _flatten_trimesh_scene(value)
        if isinstance(value, trimesh_module.Trimesh):
            return _to_coordinates(value.vertices, "vertices"), _to_faces(value.faces)
        if isinstance(value, trimesh_module.PointCloud):
            return _to_coordinates(value.vertices, "points"), NO_FACES
    # This is unambiguous, because two points are never a valid point cloud.
    if isinstance(value, tuple | list) and len(value) == 2:
        return _to_coordinates(value[0], "vertices"), _to_faces(value[1])
    if isinstance(value, tuple | list) or hasattr(value, "__array__"):
        return _to_coordinates(value, "points"), NO_FACES
    raise ParseError(
        "value must be a trimesh Trimesh, Scene or PointCloud, a (vertices, faces) pair or an (n, 3) array of points, "
        f"not {type(value).__name__}"
    )


def _flatten_trimesh_scene(scene: trimesh.Scene) -> Part:
    import trimesh

    transforms_by_name = defaultdict(list)
    for node_name in scene.graph.nodes_geometry:
        transform, geometry_name = scene.graph[node_name]
        transforms_by_name[geometry_name].append(transform)
    root = Node()
    for geometry_name, transforms in transforms_by_name.items():
        geometry = scene.geometry.get(geometry_name)
        if isinstance(geometry, trimesh.Trimesh | trimesh.PointCloud):
            vertices, faces = _extract_arrays(geometry)
            if faces.shape[1] == 4:
                check_indices(faces, len(vertices))
                faces = triangulate_polygons(vertices, faces.ravel(), np.full(len(faces), 4))
            root.parts.append(((vertices, faces), np.array(transforms)))
    return flatten_scene(None, lambda _: root)


def _to_array(value: object, name: str) -> Array:
    try:
        return np.asarray(value)
    except (TypeError, ValueError) as error:
        raise ParseError(f"{name} must be a rectangular array of numbers: {error}") from error


def _to_coordinates(value: object, name: str) -> Array:
    coordinates = _to_array(value, name)
    if not coordinates.size:
        return np.empty((0, 3))
    if coordinates.shape[1:] != (3,):
        raise ParseError(f"{name} must have shape (n, 3), not {coordinates.shape}")
    if coordinates.dtype.kind not in "iuf":
        raise ParseError(f"{name} with shape {coordinates.shape} must have a real dtype, not {coordinates.dtype}")
    return coordinates


def _to_faces(value: object) -> Array:
    faces = _to_array(value, "faces")
    if faces.shape[:1] == (0,):
        return NO_FACES
    if faces.shape[1:] not in ((3,), (4,)):
        raise ParseError(f"faces must have shape (m, 3) or (m, 4), not {faces.shape}")
    if faces.dtype.kind not in "iu":
        raise ParseError(f"faces with shape {faces.shape} must have an integer dtype, not {faces.dtype}")
    return faces
