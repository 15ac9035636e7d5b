"""3MF, with the production extension, in millimetres: the solid volumes of the build items."""

import io
from collections import Counter, deque
from collections.abc import Iterator
from urllib.parse import unquote

import numpy as np

from shapedex.arrays import Array
from shapedex.errors import ParseError
from shapedex.geometry.mesh import check_element_count, check_indices
from shapedex.geometry.scene import IDENTITY_INSTANCE, Node, Part, flatten_scene
from shapedex.io.archives.zip import ZipArchive
from shapedex.io.formats import check_byte_count
from shapedex.io.formats.context import ParseContext
from shapedex.io.formats.inventory import TEXTURES, Inventory
from shapedex.io.formats.negative_volumes import (
    MESSAGE_BY_VOLUME_WARNING,
    TransformedPart,
    subtract_volumes,
)
from shapedex.io.formats.slicer_config import CONFIG_PATHS, ObjectConfig, Role, parse_object_configs
from shapedex.io.formats.threemf_model import Model, ModelObject
from shapedex.io.formats.threemf_xml import Attributes, get_attribute, parse_xml

_RELATIONSHIPS_PATH = "_rels/.rels"
_DEFAULT_MODEL_PATH = "3D/3dmodel.model"
_GCODE_SUFFIXES = (".gcode", ".bgcode")
_MAX_OBJECT_COMPONENTS = 10_000
_MESSAGE_BY_WARNING_CODE = {
    **MESSAGE_BY_VOLUME_WARNING,
    "unused_meshes": "meshes that no build item references ({:,}) were omitted",
    "unknown_volume_types": "slicer volumes of unknown type ({:,}) were read as solid",
    "empty_objects": "objects without a mesh ({:,}) were omitted",
    "slice_data": "slice stacks ({:,}) were omitted",
    "low_resolution_meshes": "low-resolution meshes ({:,}) were read instead of their slices",
    "mixed_units": "model files that declare another unit ({:,}) were read in the unit of the main one",
    "decimal_commas": "commas in the numbers of model files ({:,}) were read as decimal points",
}

# The member index of a model file, and an object's id in it, which is None for the build.
type _ObjectKey = tuple[int, str | None]


def parse_geometry(data: bytes, context: ParseContext) -> Part:
    package = _Package(data)
    try:
        return _flatten_build(package, context.inventory)
    except ParseError as error:
        # A slicer that exports only G-code leaves the model file empty, absent, or with dangling references.
        if package.is_sliced_only():
            raise ParseError("it contains only sliced G-code and no mesh; save the slicer project instead") from error
        raise


def inspect_contents(data: bytes, inventory: Inventory) -> None:
    inventory.add_extra("units and build layouts")
    for name in _Package(data).index_by_path:
        inventory.add_extra("slicer settings", name.endswith((".config", "_project.json")) or name.startswith("cura/"))
        inventory.add_extra("sliced toolpaths", name.endswith(_GCODE_SUFFIXES))
        inventory.add_extra(TEXTURES, name.startswith("3d/texture"))


def _flatten_build(package: _Package, inventory: Inventory) -> Part:
    graph = _BuildGraph(package)
    # Non-finite coordinates are handled with the mesh.
    with np.errstate(invalid="ignore", over="ignore"):
        vertices, faces = flatten_scene((graph.main_index, None), graph.build_node)
        vertices = vertices * graph.millimetres_per_unit
    warnings = graph.get_warnings()
    if not len(faces):
        if any(model.slice_stack_count for model in package.models.values()):
            raise ParseError("it contains only slice data and no mesh")
        raise ParseError("; ".join(["its build contains no triangles", *warnings.values()]))
    for code, message in warnings.items():
        inventory.add_warning(code, message)
    return vertices, faces


class _Package:
    def __init__(self, data: bytes) -> None:
        self._archive = ZipArchive(io.BytesIO(data), len(data))
        # Member names are case-insensitive.
        self.index_by_path = {name.lower(): index for name, index in self._archive.index_by_name.items()}
        # The model files that have been loaded, by member index.
        self.models: dict[int, Model] = {}
        self._bytes_read = 0

    def read_member(self, path: str) -> bytes:
        data = self._archive.read_member(self._get_member_index(path))
        self._bytes_read += len(data)
        check_byte_count(self._bytes_read, "the uncompressed size of its members")
        return data

    def load_model(self, path: str) -> int:
        """Add the model file at `path` to `models`, and return its key."""
        index = self._get_member_index(path)
        if index not in self.models:
            self.models[index] = Model(self.read_member(path), path[:200])
        return index

    def find_main_model_path(self) -> str:
        if _RELATIONSHIPS_PATH not in self.index_by_path:
            return _DEFAULT_MODEL_PATH
        elements: list[Attributes] = []
        parse_xml(self.read_member(_RELATIONSHIPS_PATH), _RELATIONSHIPS_PATH, lambda _, item: elements.append(item))
        relationship_by_type = {item.get("Type", "").rpartition("/")[2]: item for item in reversed(elements)}
        if "encryptedfile" in relationship_by_type and "keystore" in relationship_by_type:
            raise ParseError("it is encrypted with the 3MF secure content extension")
        if "3dmodel" not in relationship_by_type:
            raise ParseError("its package references no 3D model")
        return get_attribute("Relationship", relationship_by_type["3dmodel"], "Target")

    def is_sliced_only(self) -> bool:
        return any(path.endswith(_GCODE_SUFFIXES) for path in self.index_by_path) and not any(
            b"vertex " in self.read_member(path) for path in self.index_by_path if path.endswith(".model")
        )

    def _get_member_index(self, path: str) -> int:
        for spelling in (path, unquote(path)):
            if (index := self.index_by_path.get(spelling.lstrip("/").lower())) is not None:
                return index
        raise ParseError(f"its package has no member {path[:200]!r}")


class _BuildGraph:
    def __init__(self, package: _Package) -> None:
        self._package = package
        self.main_index = package.load_model(package.find_main_model_path())
        self.millimetres_per_unit = package.models[self.main_index].millimetres_per_unit or 1
        self._configs: dict[str | None, ObjectConfig] = {}
        for path in CONFIG_PATHS:
            if path in package.index_by_path:
                self._configs.update(parse_object_configs(path, package.read_member(path)).items())
        self._used_keys: set[_ObjectKey] = set()
        self._warning_counts = Counter[str]()
        self._volume_triangle_count = 0

    def build_node(self, key: _ObjectKey) -> Node:
        model_object = self._get_object(key)
        if model_object.is_non_solid and model_object.mesh_component_id is None:
            self._omit_object(key)
            return Node()
        config = self._configs.get(key[1]) if key[0] == self.main_index else None
        if config is None:
            return Node([(model_object.get_mesh(), IDENTITY_INSTANCE)], list(self._list_components(key)))
        self._warning_counts["unknown_volume_types"] += sum(volume.role is Role.UNKNOWN for volume in config.volumes)
        volumes: dict[Role, list[TransformedPart]] = {role: [] for role in Role}
        for role, part, transform in self._list_volumes(key, config):
            if len(part[1]):
                volumes[role].append((part, transform))
        self._warning_counts["modifier_volumes"] += len(volumes[Role.MODIFIER])
        solids = volumes[Role.SOLID] + volumes[Role.UNKNOWN]
        return Node(subtract_volumes(solids, volumes[Role.NEGATIVE], self._warning_counts))

    def get_warnings(self) -> dict[str, str]:
        """The message for each warning code, once the build has been traversed."""
        counts = self._warning_counts.copy()
        for index, model in self._package.models.items():
            counts["slice_data"] += model.slice_stack_count
            counts["decimal_commas"] += model.has_decimal_commas
            counts["mixed_units"] += model.millimetres_per_unit not in (None, self.millimetres_per_unit)
            for object_id, model_object in model.objects.items():
                if (index, object_id) in self._used_keys:
                    counts["empty_objects"] += not (model_object.corners or model_object.components)
                    counts["low_resolution_meshes"] += model_object.is_low_resolution
                elif model_object.corners:
                    counts["unused_meshes"] += 1
        return {
            code: message.format(counts[code]) for code, message in _MESSAGE_BY_WARNING_CODE.items() if counts[code]
        }

    def _omit_object(self, key: _ObjectKey) -> None:
        self._warning_counts["modifier_volumes"] += 1
        self._used_keys.add(key)

    def _list_volumes(self, key: _ObjectKey, config: ObjectConfig) -> Iterator[tuple[Role, Part, Array]]:
        """The meshes of the object `key` with their transforms, breadth first, the order of Bambu Studio's indices."""
        pending: deque[tuple[_ObjectKey, Array, Role | None]] = deque([(key, IDENTITY_INSTANCE, None)])
        component_count = mesh_index = 0
        while pending:
            current_key, transform, role = pending.popleft()
            model_object = self._get_object(current_key)
            vertices, faces = model_object.get_mesh()
            if current_key != key or len(faces):
                role = role or config.get_component_role(mesh_index, current_key[1])
            components = self._list_components(current_key)
            component_count += len(components)
            if component_count > _MAX_OBJECT_COMPONENTS:
                raise ParseError(f"an object contains itself or more than {_MAX_OBJECT_COMPONENTS:,} components")
            # A component that wraps a mesh propagates its role to that mesh.
            pending += [(child_key, transform @ child_transform, role) for child_key, child_transform in components]
            if not len(faces):
                continue
            if current_key == key:
                is_unassigned = np.ones(len(faces), bool)
                for range_role, triangle_range in config.list_triangle_ranges(len(faces)):
                    is_unassigned[triangle_range] = False
                    yield range_role, self._extract_volume(vertices, faces[triangle_range]), transform
                faces = faces[is_unassigned]
            role = role or (Role.MODIFIER if model_object.is_non_solid else Role.SOLID)
            yield role, self._extract_volume(vertices, faces), transform
            mesh_index += 1

    def _extract_volume(self, vertices: Array, faces: Array) -> Part:
        """`faces` with only the range of `vertices` that they span, because an object's volumes share one array."""
        self._volume_triangle_count += len(faces)
        check_element_count(self._volume_triangle_count, "triangles")
        check_indices(faces, len(vertices))
        if not len(faces):
            return vertices, faces
        first_index = faces.min()
        return vertices[first_index : faces.max() + 1], faces - first_index

    def _list_components(self, key: _ObjectKey) -> list[tuple[_ObjectKey, Array]]:
        parent, components = self._get_object(key), []
        for component in parent.components:
            model_index = self._package.load_model(component.model_path) if component.model_path else key[0]
            child_key: _ObjectKey = (model_index, component.object_id)
            # Cura's settings for an object apply to its own mesh, and not to its children.
            if component.is_non_solid or (parent.is_non_solid and component.object_id == parent.mesh_component_id):
                self._omit_object(child_key)
            else:
                components.append((child_key, component.transform))
        return components

    def _get_object(self, key: _ObjectKey) -> ModelObject:
        model, object_id = self._package.models[key[0]], key[1]
        if object_id is None:
            return model.build
        if object_id not in model.objects:
            raise ParseError(f"it references the object {object_id[:40]!r}, which it does not define")
        self._used_keys.add(key)
        return model.objects[object_id]
