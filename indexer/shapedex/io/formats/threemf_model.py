"""Parse one model file of a 3MF package into its objects and build items.

Slicers write files that the reference library rejects, such as with the wrong namespace, so this module parses the XML.
"""

import re
from array import array
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from shapedex.arrays import Array
from shapedex.errors import ParseError
from shapedex.geometry.scene import IDENTITY_INSTANCE, Part
from shapedex.io.formats.threemf_xml import Attributes, TextHandler, get_attribute, parse_index, parse_xml

_MILLIMETRES_PER_UNIT = {"micron": 1e-3, "millimeter": 1, "centimeter": 10, "inch": 25.4, "foot": 304.8, "meter": 1000}
_NON_SOLID_TYPES = ("support", "solidsupport", "other")
# Cura's support blocker, its two kinds of modifier, and a mesh that it prints as support.
_CURA_NON_SOLID_SETTINGS = ("anti_overhang_mesh", "infill_mesh", "cutting_mesh", "support_mesh")
# Cura moves the mesh of an object that has children into a component, which this setting identifies.
_CURA_MESH_COMPONENT_SETTING = "mesh_node_objectid"

_STANDARD_NAMESPACE = re.compile(r"/3dmanufacturing/([a-z/]+)/\d{4}/")
# The production extension is implemented, and the others do not change a mesh. Some writers do not declare `p` or `m`.
_ACCEPTED_EXTENSIONS = ("core", "production", "material", "slice", "toolpath", "trianglesets", "p", "m")
_SLICER_NAMESPACE = re.compile(r"https?://(schemas\.bambulab\.com|schemas\.slic3r\.org|software\.ultimaker\.com)/")
_DESCRIPTION_BY_EXTENSION = {
    "beamlattice": "beam lattices",
    "beamlattice/balls": "beam lattices",
    "booleanoperations": "boolean operations",
    "displacement": "displacement maps",
    "implicit": "implicit functions",
    "securecontent": "encrypted secure content",
    "volumetric": "volumetric data or level sets",
}
# Writers do not always list these extensions as required.
_EXTENSION_BY_TAG = {
    "beam": "beamlattice",
    "booleanshape": "booleanoperations",
    "displacementmesh": "displacement",
    "levelset": "volumetric",
}


@dataclass
class Component:
    """A component of an object, or a build item."""

    # None for an object in the same model file.
    model_path: str | None
    object_id: str
    # `(1, 4, 4)`.
    transform: Array
    # Whether the settings of a Cura build item make it a support or a modifier.
    is_non_solid: bool = False


@dataclass
class ModelObject:
    # Whether it is a support or a modifier. A slicer config overrides this.
    is_non_solid: bool = False
    # Whether the mesh only approximates the object's slices.
    is_low_resolution: bool = False
    # The object id of the component that holds Cura's own mesh for this object.
    mesh_component_id: str | None = None
    vertices: array[float] = field(default_factory=lambda: array("d"))
    corners: array[int] = field(default_factory=lambda: array("q"))
    components: list[Component] = field(default_factory=list)

    def get_mesh(self) -> Part:
        return np.asarray(self.vertices).reshape(-1, 3), np.asarray(self.corners).reshape(-1, 3)


class Model:
    """The model file `data`, which is the member `path` of its package."""

    def __init__(self, data: bytes, path: str) -> None:
        # None if the file declares no unit.
        self.millimetres_per_unit: float | None = None
        self.objects: dict[str, ModelObject] = {}
        # An object whose components are the build items.
        self.build = ModelObject()
        self.slice_stack_count = 0
        self.has_decimal_commas = False
        self._core_prefixes = {""}
        self._current_object = ModelObject()
        # The owner of the `vertex` and `triangle` elements that follow. Extensions have elements of those names too.
        self._mesh_owner: ModelObject | None = None
        self._settings_owner: ModelObject | Component | None = None
        parse_xml(data, path, self._handle_element)

    def _handle_element(self, tag: str, attributes: Attributes) -> TextHandler | None:
        if tag == "triangle" and self._mesh_owner:
            corners = self._mesh_owner.corners
            try:
                corners.extend((int(attributes["v1"]), int(attributes["v2"]), int(attributes["v3"])))
            except KeyError, ValueError, OverflowError:
                corners.extend([parse_index(tag, attributes, name) for name in ("v1", "v2", "v3")])
        elif tag == "vertex" and self._mesh_owner:
            vertices = self._mesh_owner.vertices
            try:
                vertices.extend((float(attributes["x"]), float(attributes["y"]), float(attributes["z"])))
            except KeyError, ValueError:
                vertices.extend([self._parse_number(get_attribute(tag, attributes, name), tag) for name in "xyz"])
        else:
            return self._handle_structure(tag, attributes)
        return None

    def _handle_structure(self, qualified_tag: str, attributes: Attributes) -> TextHandler | None:
        prefix, _, tag = qualified_tag.rpartition(":")
        if tag in _EXTENSION_BY_TAG:
            raise _build_extension_error(_EXTENSION_BY_TAG[tag])
        if tag == "slicestack":
            self.slice_stack_count += 1
            self._mesh_owner = None
        elif tag == "model" and not self.objects:
            self._start_model(prefix, attributes)
        elif prefix not in self._core_prefixes:
            pass
        elif tag in ("triangle", "vertex"):
            if self._mesh_owner:
                self._handle_element(tag, attributes)
        elif tag == "object":
            self._start_object(attributes)
        elif tag == "mesh":
            self._mesh_owner = self._current_object
        elif tag == "component":
            self._current_object.components.append(self._parse_component(tag, attributes))
        elif tag == "item":
            self._settings_owner = self._parse_component(tag, attributes)
            self.build.components.append(self._settings_owner)
        elif tag in ("metadata", "setting") and self._settings_owner:
            # Early versions of Cura write `<setting key=...>`.
            name = attributes.get("name", attributes.get("key", "")).rpartition(":")[2]
            return partial(_apply_cura_setting, self._settings_owner, name)
        elif tag == "build":
            self._mesh_owner = self._settings_owner = None
        return None

    def _start_model(self, prefix: str, attributes: Attributes) -> None:
        namespaces = {name[6:]: uri for name, uri in attributes.items() if name.startswith("xmlns:")}
        self._core_prefixes |= {prefix, *(key for key, uri in namespaces.items() if _get_extension_name(uri) == "core")}
        for token in attributes.get("requiredextensions", "").split():
            # Some writers list the namespace instead of its prefix.
            name = _get_extension_name(namespaces.get(token, token))
            if name not in _ACCEPTED_EXTENSIONS and not _SLICER_NAMESPACE.match(name):
                raise _build_extension_error(name)
        if unit := attributes.get("unit"):
            self.millimetres_per_unit = _MILLIMETRES_PER_UNIT.get(unit.lower())
            if not self.millimetres_per_unit:
                raise ParseError(f"its unit is {unit[:40]!r}, not one of {', '.join(_MILLIMETRES_PER_UNIT)}")

    def _start_object(self, attributes: Attributes) -> None:
        if (object_id := get_attribute("object", attributes, "id")) in self.objects:
            raise ParseError(f"two of its objects have the id {object_id[:40]!r}")
        self._current_object = self.objects[object_id] = ModelObject(
            is_non_solid=attributes.get("type") in _NON_SOLID_TYPES,
            is_low_resolution=_get_extension_attribute(attributes, "meshresolution") == "lowres",
        )
        self._mesh_owner, self._settings_owner = None, self._current_object

    def _parse_component(self, tag: str, attributes: Attributes) -> Component:
        object_id = get_attribute(tag, attributes, "objectid")
        transform = self._parse_transform(attributes.get("transform", "").split())
        return Component(_get_extension_attribute(attributes, "path"), object_id, transform)

    def _parse_transform(self, tokens: list[str]) -> Array:
        """A `(1, 4, 4)` matrix for column vectors, from the 12 values of 3MF's 4×3 matrix for row vectors."""
        if not tokens:
            return IDENTITY_INSTANCE
        if len(tokens) != 12:
            raise ParseError(f"a transform has {len(tokens):,} values instead of 12")
        matrix = np.eye(4)
        matrix[:3] = np.array([self._parse_number(token, "transform") for token in tokens]).reshape(4, 3).T
        if not np.isfinite(matrix).all():
            raise ParseError("a transform has a value that is NaN or infinite")
        return matrix[None]

    def _parse_number(self, text: str, owner_name: str) -> float:
        self.has_decimal_commas |= "," in text
        try:
            return float(text.replace(",", "."))
        except ValueError as error:
            raise ParseError(f"a {owner_name} has the value {text[:40]!r}, which is not a number") from error


def _apply_cura_setting(owner: ModelObject | Component, name: str, value: str) -> None:
    if name in _CURA_NON_SOLID_SETTINGS and value.lower() in ("true", "1"):
        owner.is_non_solid = True
    elif name == _CURA_MESH_COMPONENT_SETTING and isinstance(owner, ModelObject):
        owner.mesh_component_id = value


def _get_extension_attribute(attributes: Attributes, local_name: str) -> str | None:
    return next((value for name, value in attributes.items() if name.endswith(f":{local_name}")), None)


def _get_extension_name(namespace: str) -> str:
    """The short name of a standard extension, such as "slice". Any other `namespace` is its own name."""
    match = _STANDARD_NAMESPACE.search(namespace)
    return match[1] if match else namespace


def _build_extension_error(name: str) -> ParseError:
    if description := _DESCRIPTION_BY_EXTENSION.get(name):
        return ParseError(f"it uses {description} (the 3MF extension {name!r}), which is not supported; export a mesh")
    return ParseError(f"it requires the 3MF extension {name[:200]!r}, which is not supported; export a plain mesh")
