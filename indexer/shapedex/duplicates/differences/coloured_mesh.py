"""Write a comparison as a coloured mesh."""

from typing import Literal

import numpy as np
import trimesh
from trimesh.visual.material import PBRMaterial

from shapedex.constants import COMPARISON_MESH_MARKER, MILLIMETRES_PER_UNIT
from shapedex.duplicates.differences.colours import KIND_COLOURS
from shapedex.duplicates.differences.revision import Revision
from shapedex.geometry.mesh import find_unique_rows

_SRGB_GAMMA = 2.2


def export_coloured_mesh(revision: Revision, file_format: Literal["ply", "glb"]) -> bytes:
    """Return a PLY in millimetres with vertex colours, or a GLB in metres with a node and a material for each kind."""
    meshes: dict[str, trimesh.Geometry] = {}
    for kind, (name, colour) in enumerate(KIND_COLOURS.items()):
        corners = revision.mesh.vertices[revision.mesh.faces[revision.face_kinds == kind]].reshape(-1, 3)
        if not len(corners):
            continue
        # No vertex is shared between kinds, so colours are not interpolated across a triangle.
        vertices, indices = find_unique_rows(corners)
        if file_format == "ply":
            meshes[name] = trimesh.Trimesh(vertices, indices.reshape(-1, 3), vertex_colors=colour, process=False)
        else:
            linear_colour = [*(np.array(colour) / 255) ** _SRGB_GAMMA, 1.0]
            material = PBRMaterial(  # type: ignore[no-untyped-call]
                name, baseColorFactor=linear_colour, metallicFactor=0, roughnessFactor=0.8, doubleSided=True
            )
            visual = trimesh.visual.TextureVisuals(material=material)  # type: ignore[no-untyped-call]
            vertices = vertices / MILLIMETRES_PER_UNIT["m"]
            meshes[name] = trimesh.Trimesh(vertices, indices.reshape(-1, 3), visual=visual, process=False)
    if file_format == "glb":
        scene = trimesh.Scene(meshes, metadata={"comment": COMPARISON_MESH_MARKER})
        return bytes(scene.export(None, "glb"))  # type: ignore[no-untyped-call]
    content = bytes(trimesh.util.concatenate(list(meshes.values())).export(None, "ply"))  # type: ignore[no-untyped-call]
    return content.replace(b"element", f"comment {COMPARISON_MESH_MARKER}\nelement".encode(), 1)
