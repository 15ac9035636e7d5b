"""AMF (ISO/ASTM 52915), plain or zipped, in millimetres.

Assimp ignores the unit and slicers' volume types, and composes rotations in the wrong order, so this module builds the
scene itself.
"""

import re
from collections import Counter

import numpy as np

from shapedex.arrays import Array
from shapedex.errors import ParseError
from shapedex.geometry.mesh import check_indices
from shapedex.geometry.scene import IDENTITY_INSTANCE, Node, Part, flatten_scene
from shapedex.io.formats.amf_document import Document, Object, Properties
from shapedex.io.formats.compressed import decompress_model
from shapedex.io.formats.context import ParseContext
from shapedex.io.formats.inventory import COLOURS, MATERIALS, SCENE_SETTINGS, TEXTURES, Inventory
from shapedex.io.formats.negative_volumes import (
    MESSAGE_BY_VOLUME_WARNING,
    TransformedPart,
    subtract_volumes,
)

_MILLIMETRES_BY_UNIT = {
    unit: millimetres
    for millimetres, units in {
        0.001: "micron micrometer micrometre",
        1: "millimeter millimetre mm",
        10: "centimeter centimetre",
        25.4: "inch",
        304.8: "feet foot",
        1000: "meter metre",
    }.items()
    for unit in units.split()
}
_EXTRA_BY_TAG = {b"color": COLOURS, b"material": MATERIALS, b"texture": TEXTURES}
# Slic3r and its descendants add one of these to each instance, and write its angles in radians instead of degrees.
_SLICER_INSTANCE_TAGS = ("scale", "scalex")


def parse_geometry(data: bytes, context: ParseContext) -> Part:
    document = Document(decompress_model(data, "amf", context.inventory))
    scale = _MILLIMETRES_BY_UNIT.get(document.unit.strip().lower())
    if scale is None:
        raise ParseError(f"it is not valid AMF: its unit {document.unit[:50]!r} is unknown")
    if not document.tags.isdisjoint(("edge", "normal")):
        context.inventory.add_warning("curved_triangles", "curved triangles were read as flat triangles")
    if document.has_decimal_commas:
        context.inventory.add_warning("decimal_commas", "its commas were read as decimal points")
    warning_counts: Counter[str] = Counter()
    # An object and a constellation should not share an id, but do in some exports. The id then denotes the object.
    all_keys = [*((False, key) for key in document.constellations), *((True, key) for key in document.objects)]
    keys, visited_keys = {key[1]: key for key in all_keys}, set()

    def get_instance_key(instance: Properties) -> tuple[bool, str]:
        if (object_id := instance.get("@objectid", "")) not in keys:
            raise ParseError(f"it is not valid AMF: an instance refers to the missing object {object_id[:50]!r}")
        return keys[object_id]

    def build_node(key: tuple[bool, str] | None) -> Node:
        """None denotes the root, whose children are all objects and constellations that are not instanced."""
        if key is None:
            instanced = {get_instance_key(item) for items in document.constellations.values() for item in items}
            return Node([], [(key, IDENTITY_INSTANCE) for key in all_keys if key not in instanced])
        visited_keys.add(key)
        is_object, element_id = key
        if is_object:
            return Node(_build_parts(document.objects[element_id], warning_counts))
        instances = document.constellations[element_id]
        return Node([], [(get_instance_key(instance), _compute_transform(instance)) for instance in instances])

    vertices, faces = flatten_scene(None, build_node)
    if len(visited_keys) < len(all_keys):
        raise ParseError("one of its constellations contains itself")
    if not len(faces):
        raise ParseError("it contains no triangles")
    for code, count in (+warning_counts).items():
        context.inventory.add_warning(code, MESSAGE_BY_VOLUME_WARNING[code].format(count))
    return scale * vertices, faces


def inspect_contents(data: bytes, inventory: Inventory) -> None:
    """AMF embeds its textures, so it references no files."""
    inventory.add_extra(SCENE_SETTINGS)
    tags = re.findall(rb"<(%b)[\s>]" % b"|".join(_EXTRA_BY_TAG), decompress_model(data, "amf", inventory))
    inventory.extras |= {_EXTRA_BY_TAG[tag] for tag in tags}


def _build_parts(amf_object: Object, warning_counts: Counter[str]) -> list[TransformedPart]:
    vertices = np.array(amf_object.coordinates).reshape(-1, 3)
    solids: list[TransformedPart] = []
    negatives: list[TransformedPart] = []
    for volume in amf_object.volumes:
        corners = np.array(volume.corners, np.int64)
        if not len(corners):
            continue
        check_indices(corners, len(vertices))
        # The volumes share one vertex list, and a copy for each would take quadratic memory.
        used_indices, corners = np.unique(corners, return_inverse=True)
        part = (vertices[used_indices], corners.reshape(-1, 3)), IDENTITY_INSTANCE
        properties = volume.properties
        is_auxiliary = properties.get("slic3r.modifier") == "1" or properties.get("@type") == "support"
        match properties.get("slic3r.volume_type", "" if is_auxiliary else "ModelPart"):
            case "ModelPart":
                solids.append(part)
            case "NegativeVolume":
                negatives.append(part)
            case _:
                warning_counts["modifier_volumes"] += 1
    return subtract_volumes(solids, negatives, warning_counts)


def _compute_transform(instance: Properties) -> Array:
    """The `(1, 4, 4)` matrix that scales, rotates about X, then Y, then Z, and translates."""

    def get_vector(prefix: str, default: str) -> Array:
        return np.array([float(instance.get(prefix + axis, default)) for axis in "xyz"])

    try:
        translation, angles = get_vector("delta", "0"), get_vector("r", "0")
        scales = get_vector("scale", instance.get("scale", "1")) * get_vector("mirror", "1")
    except ValueError as error:
        raise ParseError("it is not valid AMF: an instance's transform holds an invalid number") from error
    if not np.isfinite([translation, angles, scales]).all():
        raise ParseError("an instance's transform is NaN or infinite")
    if instance.keys().isdisjoint(_SLICER_INSTANCE_TAGS):
        angles = np.radians(angles)
    matrix = np.diag([*scales, 1.0])
    for rows, angle in zip(([1, 2], [2, 0], [0, 1]), angles, strict=True):
        # Rounding makes right angles exact.
        cosine, sine = np.round([np.cos(angle), np.sin(angle)], 15)
        matrix[rows] = np.array([[cosine, -sine], [sine, cosine]]) @ matrix[rows]
    matrix[:3, 3] = translation
    return matrix[None]
