"""Builders of minimal glTF and 3MF files."""

import base64
import io
import json
import zipfile

import DracoPy
import meshopt
import numpy as np

from shapedex.io.formats.inventory import Inventory
from shapedex.io.formats.parsing import parse_mesh

# A 2 by 1 rectangle, in strip order.
VERTICES = np.float32([[0, 0, 0], [2, 0, 0], [0, 1, 0], [2, 1, 0]])
INDICES = np.uint16([0, 1, 2, 2, 1, 3])
COMPONENT_TYPE_BY_DTYPE = {"int8": 5120, "uint8": 5121, "int16": 5122, "uint16": 5123, "float32": 5126}


class GltfDocument(dict):
    def __init__(self):
        super().__init__(asset={"version": "2.0"}, buffers=[], bufferViews=[], accessors=[], nodes=[{"mesh": 0}])
        self.primitive = {
            "attributes": {"POSITION": self.add_accessor(VERTICES)},
            "indices": self.add_accessor(INDICES),
        }
        self["meshes"] = [{"primitives": [self.primitive]}]

    def add_buffer_view(self, data):
        self["buffers"].append({"uri": "data:;base64," + base64.b64encode(data).decode()})
        self["bufferViews"].append({"buffer": len(self["buffers"]) - 1, "byteLength": len(data)})
        return len(self["bufferViews"]) - 1

    def add_accessor(self, values, **overrides):
        accessor_type = "SCALAR" if values.ndim == 1 else {16: "MAT4"}.get(values.shape[1], f"VEC{values.shape[1]}")
        properties = {
            "componentType": COMPONENT_TYPE_BY_DTYPE[values.dtype.name],
            "count": len(values),
            "type": accessor_type,
        }
        self["accessors"].append({"bufferView": self.add_buffer_view(values.tobytes()), **properties, **overrides})
        return len(self["accessors"]) - 1

    def encode(self):
        return json.dumps(self).encode()

    def parse_area_and_extents(self):
        mesh = parse_mesh(self.encode(), "gltf")
        return round(mesh.area, 2), mesh.extents.round(2).tolist()


def use_triangle_strip(gltf):
    gltf.primitive.update(mode=5, indices=gltf.add_accessor(np.uint8([0, 1, 2, 3])))


def use_triangle_fan(gltf):
    gltf.primitive.update(mode=6, indices=gltf.add_accessor(np.uint8([0, 1, 3, 2])))


def use_sparse_accessor(gltf):
    indices = {"bufferView": gltf.add_buffer_view(bytes([1, 2, 3])), "componentType": 5121}
    gltf["accessors"][0]["sparse"] = {
        "count": 3,
        "indices": indices,
        "values": {"bufferView": gltf.add_buffer_view(VERTICES[1:].tobytes())},
    }
    del gltf["accessors"][0]["bufferView"]


def quantize_positions(gltf):
    gltf.primitive["attributes"]["POSITION"] = gltf.add_accessor(
        (VERTICES / 2 * 32767).astype(np.int16), normalized=True
    )
    gltf["nodes"][0]["scale"] = [2, 2, 2]


def compress_with_meshopt(gltf):
    for view_index, (values, mode, stride) in enumerate([(VERTICES, "ATTRIBUTES", 12), (INDICES, "TRIANGLES", 2)]):
        compressed_view = gltf["bufferViews"][gltf.add_buffer_view(meshopt.encode_gltf_buffer(values, mode))]
        properties = {**compressed_view, "mode": mode, "count": len(values), "byteStride": stride}
        gltf["bufferViews"][view_index] = {"buffer": 99, "extensions": {"EXT_meshopt_compression": properties}}


def compress_with_draco(gltf):
    view = gltf.add_buffer_view(DracoPy.encode(VERTICES, INDICES.reshape(-1, 3)))
    gltf.primitive["extensions"] = {"KHR_draco_mesh_compression": {"bufferView": view, "attributes": {"POSITION": 0}}}
    for accessor in gltf["accessors"]:
        del accessor["bufferView"]


def add_morph_target(gltf):
    gltf.primitive["attributes"]["POSITION"] = gltf.add_accessor(VERTICES / 2)
    gltf.primitive["targets"] = [{"POSITION": 0}]
    gltf["meshes"][0]["weights"] = [0.5]


def add_skin(gltf):
    gltf.primitive["attributes"]["JOINTS_0"] = gltf.add_accessor(np.zeros((4, 4), np.uint8))
    gltf.primitive["attributes"]["WEIGHTS_0"] = gltf.add_accessor(np.tile(np.float32([1, 0, 0, 0]), (4, 1)))
    gltf["nodes"] = [{"mesh": 0, "skin": 0, "scale": [7, 7, 7]}, {"scale": [4, 4, 4]}]
    inverse_bind_matrix = np.diag(np.float32([0.25, 0.25, 0.25, 1])).reshape(1, 16)
    gltf["skins"] = [{"joints": [1], "inverseBindMatrices": gltf.add_accessor(inverse_bind_matrix)}]


def add_unused_scene_and_lines(gltf):
    gltf["nodes"].insert(0, {"mesh": 0, "scale": [9, 9, 9]})
    gltf.update(scenes=[{"nodes": [0]}, {"nodes": [1]}], scene=1)
    gltf["meshes"][0]["primitives"].append({"mode": 1, "attributes": {"POSITION": gltf.add_accessor(5 * VERTICES)}})


GLTF_EDITS = [
    use_triangle_strip,
    use_triangle_fan,
    use_sparse_accessor,
    quantize_positions,
    compress_with_meshopt,
    compress_with_draco,
    add_morph_target,
    add_skin,
    add_unused_scene_and_lines,
]
MESH_XML = (
    "<mesh><vertices>"
    + "".join(f'<vertex x="{x}" y="{y}" z="{z}"/>' for x, y, z in VERTICES)
    + '</vertices><triangles><triangle v1="0" v2="1" v3="2"/><triangle v1="2" v2="1" v3="3"/></triangles></mesh>'
)


def build_3mf(resources, build='<item objectid="1"/>', unit="millimeter", prolog="", attributes="", **extra_members):
    model = (
        f'{prolog}<model unit="{unit}" xmlns:p="p" {attributes}>'
        f"<resources>{resources}</resources><build>{build}</build></model>"
    )
    relationships = '<Relationships><Relationship Type="http://x/3dmodel" Target="/3D/Main.model"/></Relationships>'
    return build_zip({"3d/main.model": model, "_rels/.rels": relationships, **extra_members})


def build_zip(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, text in members.items():
            archive.writestr(zipfile.ZipInfo(name), text)
    return buffer.getvalue()


def parse_with_warnings(data, file_format):
    """The mesh in `data`, and the set of its warning codes."""
    inventory = Inventory()
    return parse_mesh(data, file_format, inventory=inventory), set(inventory.warnings)
