"""glTF 2 and GLB: the visible nodes of the default scene in their rest pose, in metres.

Common libraries silently misread sparse, instanced, quantised or compressed data, so this module traverses the scene
graph itself and uses libraries only to decompress Draco and meshopt data.
"""

from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import count
from typing import Any

import numpy as np

from shapedex.arrays import Array, normalize_vectors
from shapedex.errors import ParseError
from shapedex.geometry.mesh import check_element_count
from shapedex.geometry.scene import IDENTITY_INSTANCE, NO_FACES, Node, Part, check_depth, flatten_scene
from shapedex.io.formats import MIN_SPLAT_OPACITY
from shapedex.io.formats.context import ParseContext
from shapedex.io.formats.gltf_data import Asset, Primitive, check_index_range
from shapedex.io.formats.gltf_extensions import (
    GAUSSIAN_SPLATTING,
    GPU_INSTANCING,
    NODE_VISIBILITY,
    check_required_extensions,
    get_extension,
)
from shapedex.io.formats.inventory import (
    ANIMATIONS,
    MATERIALS,
    SCENE_SETTINGS,
    SKELETONS,
    TEXTURES,
    Inventory,
    ResourceKind,
)
from shapedex.io.formats.json_object import JsonObject

# Values of a primitive's `mode`. Those between the first two are lines.
_POINTS, _TRIANGLES, _TRIANGLE_STRIP, _TRIANGLE_FAN = 0, 4, 5, 6
# A synthetic node whose children are the scene's root nodes.
_ROOT_INDEX = -1
_JOINTS_PER_SET = 4
_MIN_WEIGHT_SUM = 1e-9
_WIDTH_BY_TRS_PROPERTY = {"translation": 3, "rotation": 4, "scale": 3}
_EXTRA_BY_KEY = {"animations": ANIMATIONS, "materials": MATERIALS, "images": TEXTURES, "skins": SKELETONS}
_MESSAGE_BY_WARNING_CODE = {
    "hidden_nodes": "hidden nodes ({:,}) were omitted, with their descendants",
    "unused_meshes": "meshes that the default scene does not show ({:,}) were omitted",
    "line_primitives": "line primitives ({:,}) were omitted",
    "point_primitives": "point primitives beside triangles ({:,}) were omitted",
    "transparent_splats": "transparent Gaussian splats ({:,}) were omitted",
}


def parse_geometry(data: bytes, context: ParseContext) -> Part:
    asset = Asset(data, context.read_resource)
    check_required_extensions(asset.document)
    graph = _SceneGraph(asset)
    # Non-finite coordinates are handled with the mesh.
    with np.errstate(invalid="ignore", over="ignore"):
        vertices, faces = flatten_scene(_ROOT_INDEX, graph.build_node)
    warnings = graph.get_warnings(has_faces=len(faces) > 0)
    if warnings and not len(vertices):
        raise ParseError(f"it holds no geometry to index: {'; '.join(warnings.values())}")
    for code, message in warnings.items():
        context.inventory.add_warning(code, message)
    return vertices, faces


def inspect_contents(data: bytes, inventory: Inventory) -> None:
    inventory.add_extra(SCENE_SETTINGS)
    document = Asset(data, None).document
    inventory.extras |= {extra for key, extra in _EXTRA_BY_KEY.items() if document.properties.get(key)}
    inventory.add_extra("several scenes", len(document.get_array("scenes")) > 1)
    for key, value in document.properties.items():
        for uri in _find_uris(value):
            inventory.add_uri(uri, ResourceKind.GEOMETRY_BUFFER if key == "buffers" else ResourceKind.OTHER)


def _find_uris(root: Any) -> Iterator[str]:
    """Search all of `root`, because extensions also reference files: audio, light profiles, schemas."""
    pending = [("", root)]
    while pending:
        key, value = pending.pop()
        if isinstance(value, dict):
            pending += reversed(value.items())
        elif isinstance(value, list):
            pending += [("", item) for item in reversed(value) if isinstance(item, dict | list)]
        elif isinstance(value, str) and (key == "uri" or key.endswith("Uri")):
            yield value


class _SceneGraph:
    def __init__(self, asset: Asset) -> None:
        self._asset, self._document = asset, asset.document
        self._mesh_count = len(self._document.get_array("meshes"))
        if not self._document.get_array("nodes"):
            self._document.properties["nodes"] = [{"mesh": index} for index in range(self._mesh_count)]
        self._nodes = self._document.get_elements("nodes")
        self._parent_indices = {
            child_index: index
            for index, node in enumerate(self._nodes)
            for child_index in node.get_integers("children")
        }
        self._get_parts = cache(self._build_parts)
        self._get_joint_matrices = cache(self._compute_joint_matrices)
        self._world_transforms: dict[int, Array] = {}
        self._triangle_count = 0
        self._used_mesh_indices: set[int] = set()
        self._warning_counts = Counter[str]()

    def build_node(self, node_index: int) -> Node:
        if node_index == _ROOT_INDEX:
            return self._build_parent([], self._list_root_indices())
        node = self._get_node(node_index)
        if (visibility := get_extension(node, NODE_VISIBILITY)) and not visibility.get_boolean("visible", True):
            self._warning_counts["hidden_nodes"] += 1
            return Node()
        parts = self._instantiate_mesh(node_index, node) if "mesh" in node else []
        return self._build_parent(parts, node.get_integers("children"))

    def get_warnings(self, has_faces: bool) -> dict[str, str]:
        """The message for each warning code, once the scene has been traversed."""
        counts = self._warning_counts.copy()
        counts["unused_meshes"] = self._mesh_count - len(self._used_mesh_indices)
        if not has_faces:
            del counts["point_primitives"]
        return {
            code: message.format(counts[code]) for code, message in _MESSAGE_BY_WARNING_CODE.items() if counts[code]
        }

    def _get_node(self, node_index: int) -> JsonObject:
        if node_index >= len(self._nodes):
            raise ParseError(f"it references nodes[{node_index}], which does not exist")
        return self._nodes[node_index]

    def _build_parent(self, parts: list[tuple[Part, Array]], child_indices: list[int]) -> Node:
        return Node(parts, [(index, _compute_local_transform(self._get_node(index))) for index in child_indices])

    def _list_root_indices(self) -> list[int]:
        if self._document.get_array("scenes"):
            return self._document.get_element("scenes", self._document.get_integer("scene", 0)).get_integers("nodes")
        return [index for index in range(len(self._nodes)) if index not in self._parent_indices]

    def _get_world_transform(self, node_index: int, depth: int = 0) -> Array:
        if node_index not in self._world_transforms:
            check_depth(depth)
            transform = _compute_local_transform(self._get_node(node_index))
            if node_index in self._parent_indices:
                transform = self._get_world_transform(self._parent_indices[node_index], depth + 1) @ transform
            if not np.isfinite(transform).all():
                raise ParseError(f"the world transform of nodes[{node_index}] overflows")
            self._world_transforms[node_index] = transform
        return self._world_transforms[node_index]

    def _instantiate_mesh(self, node_index: int, node: JsonObject) -> list[tuple[Part, Array]]:
        mesh_index = node.get_integer("mesh")
        # A node's morph weights override those of its mesh.
        weights = tuple(node.get_numbers("weights")) if node.get_array("weights") else None
        parts = self._get_parts(mesh_index, node.get_integer("skin") if "skin" in node else None, weights)
        self._used_mesh_indices.add(mesh_index)
        if not parts:
            return []
        instances = {} if "skin" in node else self._read_instance_properties(node)
        self._triangle_count += sum(map(_count_triangles, parts)) * max(map(len, instances.values()), default=1)
        check_element_count(self._triangle_count, "triangles")
        # Only its joints position a skinned mesh, so the node's transform is cancelled.
        transforms = (
            np.linalg.pinv(self._get_world_transform(node_index)) if "skin" in node else _compose_trs(instances)
        )
        return [(part, transforms) for part in parts]

    def _read_instance_properties(self, node: JsonObject) -> dict[str, Array]:
        """The argument of `_compose_trs` for the GPU instances of `node`."""
        if not (instancing := get_extension(node, GPU_INSTANCING)):
            return {}
        attributes = instancing.get_object("attributes")
        properties, instance_count = {}, None
        for name, width in _WIDTH_BY_TRS_PROPERTY.items():
            if name.upper() in attributes:
                properties[name] = self._asset.read_accessor(
                    attributes.get_integer(name.upper()), width, instance_count
                )
                instance_count = len(properties[name])
        return properties

    def _build_parts(self, mesh_index: int, skin_index: int | None, weights: tuple[float, ...] | None) -> list[Part]:
        """One part for each point or triangle primitive. `weights` is None for the mesh's own morph weights."""
        mesh = self._document.get_element("meshes", mesh_index)
        weights = weights or tuple(mesh.get_numbers("weights"))
        parts, triangle_count = [], self._triangle_count
        for definition in mesh.get_elements("primitives"):
            mode = definition.get_integer("mode", _TRIANGLES)
            if mode > _TRIANGLE_FAN:
                raise definition.build_error("mode", f"at most {_TRIANGLE_FAN}")
            if _POINTS < mode < _TRIANGLES:
                self._warning_counts["line_primitives"] += 1
            elif "POSITION" in definition.get_object("attributes"):
                parts.append(self._build_part(definition, mode, skin_index, weights))
                # Many primitives can share one accessor, so the running total is checked.
                triangle_count += _count_triangles(parts[-1])
                check_element_count(triangle_count, "triangles")
        return parts

    def _build_part(
        self, definition: JsonObject, mode: int, skin_index: int | None, weights: tuple[float, ...]
    ) -> Part:
        primitive = Primitive(self._asset, definition)
        vertices = primitive.read_attribute("POSITION", 3)
        for target, weight in zip(definition.get_elements("targets"), weights, strict=False):
            if weight and "POSITION" in target:
                offsets = self._asset.read_accessor(target.get_integer("POSITION"), 3, len(vertices))
                vertices = vertices + float(weight) * offsets
        is_mirrored = None
        if skin_index is not None and "JOINTS_0" in primitive.attributes:
            matrices = self._blend_joint_matrices(primitive, skin_index, len(vertices))
            vertices = np.einsum("nij,nj->ni", matrices, np.column_stack([vertices, np.ones(len(vertices))]))
            is_mirrored = np.linalg.det(matrices[:, :, :3]) < 0
        indices = primitive.read_indices(len(vertices)).astype(np.int64)
        if mode == _POINTS:
            self._warning_counts["point_primitives"] += 1
            return vertices[self._omit_transparent_splats(primitive, indices, len(vertices))], NO_FACES
        # Draco decodes a strip to a list of triangles.
        faces = _build_faces(indices, _TRIANGLES if primitive.is_draco else mode, definition.path)
        if is_mirrored is not None:
            faces = np.where(is_mirrored[faces].all(axis=1, keepdims=True), faces[:, ::-1], faces)
        return vertices, faces

    def _omit_transparent_splats(self, primitive: Primitive, indices: Array, vertex_count: int) -> Array:
        name = f"{GAUSSIAN_SPLATTING}:OPACITY"
        if name not in primitive.attributes:
            return indices
        opacities = np.nan_to_num(primitive.read_attribute(name, 1, vertex_count)[indices, 0])
        is_visible = opacities >= MIN_SPLAT_OPACITY * opacities.max(initial=0)
        self._warning_counts["transparent_splats"] += int((~is_visible).sum())
        return np.asarray(indices[is_visible])

    def _compute_joint_matrices(self, skin_index: int) -> Array:
        """Worldₖ InverseBindₖ for each joint k, as `(n, 4, 4)`."""
        skin = self._document.get_element("skins", skin_index)
        if not (joint_indices := skin.get_integers("joints")):
            raise skin.build_error("joints", "a non-empty array")
        matrices = np.concatenate([self._get_world_transform(node_index) for node_index in joint_indices])
        if "inverseBindMatrices" not in skin:
            return matrices
        inverse_bind_matrices = self._asset.read_accessor(skin.get_integer("inverseBindMatrices"), 16)[: len(matrices)]
        if len(inverse_bind_matrices) < len(matrices):
            raise ParseError(f"{skin.path} has fewer inverse bind matrices than joints")
        return np.asarray(matrices @ inverse_bind_matrices.reshape(-1, 4, 4).transpose(0, 2, 1))

    def _blend_joint_matrices(self, primitive: Primitive, skin_index: int, vertex_count: int) -> Array:
        """Linear blend skinning: the `(n, 3, 4)` matrix Σₖ wₖ Worldₖ InverseBindₖ of each vertex."""
        joint_matrices, joint_sets, weight_sets = self._get_joint_matrices(skin_index), [], []
        for set_index in count():
            if f"JOINTS_{set_index}" not in primitive.attributes:
                break
            joint_sets.append(primitive.read_attribute(f"JOINTS_{set_index}", _JOINTS_PER_SET, vertex_count))
            weight_sets.append(primitive.read_attribute(f"WEIGHTS_{set_index}", _JOINTS_PER_SET, vertex_count))
        weights = np.hstack(weight_sets)
        # Exporters write arbitrary joint indices where the weight is zero.
        joints = np.where(weights != 0, np.hstack(joint_sets), 0).astype(np.int64)
        check_index_range(joints, len(joint_matrices), f"{primitive.attributes.path}.JOINTS_0")
        weights = weights / np.maximum(weights.sum(axis=1, keepdims=True), _MIN_WEIGHT_SUM)
        return np.asarray(
            sum(weights[:, k, None, None] * joint_matrices[joints[:, k], :3] for k in range(joints.shape[1]))
        )


def _count_triangles(part: Part) -> int:
    """Three vertices count as one triangle, so that points and unreferenced vertices are also limited."""
    return max(len(part[1]), len(part[0]) // 3, 1)


def _build_faces(indices: Array, mode: int, path: str) -> Array:
    """`(m, 3)` faces from the flat vertex `indices` of the primitive at `path`."""
    if mode == _TRIANGLES:
        if len(indices) % 3:
            raise ParseError(f"{path} has {len(indices):,} triangle corners, which is not a multiple of 3")
        return indices.reshape(-1, 3)
    if len(indices) < 3:
        return NO_FACES
    first_indices = indices[:-2] if mode == _TRIANGLE_STRIP else np.full(len(indices) - 2, indices[0])
    faces = np.column_stack([first_indices, indices[1:-1], indices[2:]])
    if mode == _TRIANGLE_STRIP:
        # The winding alternates along a strip.
        faces[1::2] = faces[1::2, ::-1]
    return faces


def _compute_local_transform(node: JsonObject) -> Array:
    """The `(1, 4, 4)` transform from `node` to its parent. glTF stores matrices in column-major order."""
    if "matrix" in node:
        return node.get_numbers("matrix", 16).reshape(1, 4, 4).transpose(0, 2, 1)
    return _compose_trs(
        {name: node.get_numbers(name, width)[None] for name, width in _WIDTH_BY_TRS_PROPERTY.items() if name in node}
    )


def _compose_trs(properties: dict[str, Array]) -> Array:
    """`(n, 4, 4)` matrices T R S from any of `translation` (n, 3), `rotation` (n, 4; xyzw) and `scale` (n, 3)."""
    if not properties:
        return IDENTITY_INSTANCE
    matrices = IDENTITY_INSTANCE.repeat(len(next(iter(properties.values()))), axis=0)
    if "rotation" in properties:
        # R = I + 2 (w K + K²), where K is the cross-product matrix of the quaternion's vector part.
        quaternions = normalize_vectors(properties["rotation"].astype(float))
        skew = np.cross(np.eye(3), quaternions[:, None, :3])
        matrices[:, :3, :3] += 2 * (quaternions[:, 3, None, None] * skew + skew @ skew)
    if "scale" in properties:
        matrices[:, :3, :3] *= properties["scale"][:, None]
    matrices[:, :3, 3] = properties.get("translation", 0)
    return matrices
