"""Measure a mesh: its dimensions, volume and holes."""

import copy

import numpy as np

from shapedex.cad.box import find_box
from shapedex.cad.holes import find_holes
from shapedex.cad.measurements import Measurements
from shapedex.cad.shells import find_shells
from shapedex.cad.volume import measure_solid
from shapedex.geometry.mesh import Mesh, compute_triangle_normals


def measure_mesh(mesh: Mesh, with_holes: bool = True) -> Measurements:
    """Return the measurements of the canonical `mesh`, in its own unit. `holes` is empty unless `with_holes`."""
    # Centring and scaling make every tolerance relative, and keep the precision of a mesh far from the origin.
    centre = np.array([column.mean() for column in mesh.vertices.T])
    vertices = np.subtract(mesh.vertices, centre, order="C")
    scale = float(np.sqrt(np.einsum("ij,ij->", vertices, vertices) / len(vertices)))
    vertices /= scale
    faces = np.ascontiguousarray(mesh.faces, np.int32)
    area_normals = compute_triangle_normals(vertices, faces)

    box = find_box(vertices, area_normals)
    dimensions = sorted(box.sides.tolist(), reverse=True)
    if not len(faces):
        return Measurements(dimensions, None, []).scale(scale)
    shells = find_shells(Mesh(vertices, faces), area_normals, float(np.linalg.norm(box.sides)))
    solid = measure_solid(shells, box)
    holes = find_holes(shells, area_normals, solid.is_cavity) if with_holes else []
    holes = [copy.replace(hole, position=(hole.position + centre / scale).tolist()) for hole in holes]
    return Measurements(dimensions, solid.volume, holes).scale(scale)
