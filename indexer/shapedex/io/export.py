"""Write meshes as files."""

from typing import Literal, get_args

from shapedex.errors import InvalidRequestError
from shapedex.geometry.mesh import Mesh
from shapedex.io.formats import ply, stl

type ExportFormat = Literal["ply", "stl"]


def export_mesh(mesh: Mesh, format: ExportFormat = "ply") -> bytes:
    """Return `mesh` as a binary file. For other formats, use `mesh.to_trimesh().export()`."""
    if format not in (formats := get_args(ExportFormat.__value__)):
        raise InvalidRequestError(f"format must be one of {', '.join(formats)}, not {format!r}.")
    return ply.serialize_mesh(mesh) if format == "ply" else stl.serialize_mesh(mesh)
