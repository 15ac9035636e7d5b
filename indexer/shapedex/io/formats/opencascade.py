"""Tessellate STEP and IGES with OpenCASCADE, and detect the faces that it omits without reporting an error."""

import json
import re
import struct
from typing import Literal

import cascadio

from shapedex.errors import ParseError
from shapedex.geometry.scene import Part
from shapedex.io.formats import gltf
from shapedex.io.formats.context import ParseContext
from shapedex.io.formats.inventory import Inventory

CAD_SURFACES = "editable CAD surfaces"
EXTERNAL_PARTS_MESSAGE = "it is an assembly whose parts are in other files; those are indexed separately"

# The maximum chord error, as a fraction of each edge's size.
_RELATIVE_LINEAR_DEFLECTION = 0.01
_ANGULAR_DEFLECTION_RADIANS = 0.3
# cascadio converts STEP to metres, but leaves IGES in the millimetres that OpenCASCADE converts it to.
_MILLIMETRES_PER_UNIT = {"step": 1000, "iges": 1}
# The length of the JSON chunk, which follows this header.
_GLB_HEADER = struct.Struct("<12xI4x")
_GLTF_TRIANGLES_MODE = 4
# Longer than the null padding that exporters leave in strings.
_ERASED_BLOCKS = (b"\0" * 128, b"\xff" * 128)
_BINARY_BYTE = re.compile(rb"[\0-\x08\x0e-\x19\x1b-\x1f\xff]")


def check_corruption(content: bytes, syntax: bytes) -> None:
    """Reject overwritten data, which can crash OpenCASCADE. `syntax` is `content` without strings and comments."""
    if any(block in content for block in _ERASED_BLOCKS) or _BINARY_BYTE.search(syntax):
        raise ParseError("it is corrupt: part of its text is overwritten with zeros or binary data")


def tessellate_model(data: bytes, file_type: Literal["step", "iges"], face_count: int, inventory: Inventory) -> Part:
    """Return the mesh of `data` in millimetres. Warn if it lacks any of the `face_count` faces that are defined."""
    glb_data = cascadio.load(
        data,
        file_type,
        tol_linear=_RELATIVE_LINEAR_DEFLECTION,
        tol_angular=_ANGULAR_DEFLECTION_RADIANS,
        tol_relative=True,
        # Each face becomes one primitive, so that faces can be counted.
        merge_primitives=False,
        use_parallel=False,
    )
    tessellated_count = _count_faces(glb_data) if glb_data else 0
    if not tessellated_count:
        raise ParseError(
            f"it is not valid {file_type.upper()}: none of its {face_count:,} faces can be read"
            if face_count
            else f"it contains no surfaces, only curves or other data, or is not valid {file_type.upper()}"
        )
    if tessellated_count < face_count:
        inventory.add_warning(
            "unreadable_faces", f"{face_count - tessellated_count:,} of {face_count:,} faces could not be read"
        )
    vertices, faces = gltf.parse_geometry(glb_data, ParseContext())
    return _MILLIMETRES_PER_UNIT[file_type] * vertices, faces


def _count_faces(glb_data: bytes) -> int:
    """The instances of a face share its accessor, and count once."""
    document = json.loads(
        glb_data[_GLB_HEADER.size : _GLB_HEADER.size + _GLB_HEADER.unpack_from(glb_data)[0]].decode(errors="replace")
    )
    return len(
        {
            primitive["attributes"]["POSITION"]
            for mesh in document.get("meshes", [])
            for primitive in mesh["primitives"]
            if primitive.get("mode", _GLTF_TRIANGLES_MODE) == _GLTF_TRIANGLES_MODE
        }
    )
