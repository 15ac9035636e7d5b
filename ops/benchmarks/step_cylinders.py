"""The holes that a STEP file's own cylindrical faces define. It shares no code with the detector that it checks."""

import json
import struct
from dataclasses import dataclass

import cascadio
import numpy as np
import trimesh

from shapedex.arrays import Array

_MILLIMETRES_PER_METRE = 1000
# Faces belong to one hole if their radii, axes and axial ranges meet within this many millimetres.
_TOLERANCE = 0.01


@dataclass(eq=False)
class StepCylinder:
    """Concave faces on one cylinder, in millimetres."""

    origin: Array
    axis: Array
    radius: float
    # `(k, 3, 3)`: the tessellation of the faces.
    triangles: Array

    @property
    def height_range(self) -> tuple[float, float]:
        heights = (self.triangles - self.origin) @ self.axis
        return heights.min(), heights.max()

    @property
    def coverage_degrees(self) -> int:
        """The number of whole degrees around the axis at which there is a face."""
        u = np.cross(self.axis, np.eye(3)[np.abs(self.axis).argmin()])
        offsets = self.triangles - self.origin
        angles = np.degrees(np.arctan2(offsets @ np.cross(self.axis, u), offsets @ u))
        angles = angles[:, :1] + (angles - angles[:, :1] + 180) % 360 - 180
        lows, spans = angles.min(axis=1, keepdims=True), np.ptp(angles, axis=1, keepdims=True)
        return int(((np.arange(360) + 0.43 - lows) % 360 <= spans).any(axis=0).sum())

    def compute_axis_distance(self, point: Array) -> float:
        return float(np.linalg.norm(np.cross(point - self.origin, self.axis)))

    def is_adjacent(self, other: StepCylinder) -> bool:
        heights, (low, high) = (other.triangles - self.origin) @ self.axis, self.height_range
        return (
            abs(self.radius - other.radius) < _TOLERANCE
            and abs(self.axis @ other.axis) > 0.9999
            and self.compute_axis_distance(other.origin) < _TOLERANCE
            and heights.min() < high + _TOLERANCE
            and heights.max() > low - _TOLERANCE
        )


def read_concave_cylinders(data: bytes) -> list[StepCylinder]:
    """Return the concave cylinders of the STEP file `data`."""
    glb = cascadio.load(data, "step", tol_angular=0.1, use_parallel=False, include_brep=True, brep_types={"cylinder"})
    json_length = struct.unpack_from("<I", glb, 12)[0]
    document, buffer = json.loads(glb[20 : 20 + json_length]), glb[28 + json_length :]

    def read_accessor(index: int) -> Array:
        accessor = document["accessors"][index]
        offset = document["bufferViews"][accessor["bufferView"]].get("byteOffset", 0) + accessor.get("byteOffset", 0)
        dtype = {5123: "<u2", 5125: "<u4", 5126: "<f4"}[accessor["componentType"]]
        return np.frombuffer(buffer, dtype, accessor["count"] * (3 if accessor["type"] == "VEC3" else 1), offset)

    if any(key in node for node in document["nodes"] for key in ("matrix", "rotation", "translation")):
        raise ValueError("STEP assemblies with transformed parts are not supported")
    cylinders: list[StepCylinder] = []
    for primitive in (primitive for mesh in document["meshes"] for primitive in mesh["primitives"]):
        if not (brep := primitive.get("extensions", {}).get("TM_brep_faces")):
            continue
        vertices = _MILLIMETRES_PER_METRE * read_accessor(primitive["attributes"]["POSITION"]).astype(float)
        all_triangles = vertices.reshape(-1, 3)[read_accessor(primitive["indices"]).reshape(-1, 3)]
        for index, face in enumerate(brep["faces"]):
            if not face:
                continue
            triangles = all_triangles[read_accessor(brep["faceIndices"]) == index]
            origin, radius = _MILLIMETRES_PER_METRE * np.array(face["origin"]), _MILLIMETRES_PER_METRE * face["radius"]
            cylinder = StepCylinder(origin, np.array(face["axis"]), radius, triangles)
            offsets = triangles.mean(axis=1) - origin
            radial_offsets = offsets - np.outer(offsets @ cylinder.axis, cylinder.axis)
            if (trimesh.triangles.cross(triangles) * radial_offsets).sum() < 0:
                for other in [other for other in cylinders if cylinder.is_adjacent(other)]:
                    cylinder.triangles = np.concatenate([cylinder.triangles, other.triangles])
                    cylinders.remove(other)
                cylinders.append(cylinder)
    return cylinders
