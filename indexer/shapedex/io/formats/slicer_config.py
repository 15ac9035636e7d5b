"""Parse the role that a slicer's project config assigns to each volume of a 3MF object."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property

from shapedex.errors import ParseError
from shapedex.io.formats.json_object import JsonObject
from shapedex.io.formats.threemf_xml import Attributes, get_attribute, parse_index, parse_xml

# PrusaSlicer 2 and SuperSlicer, Bambu Studio and OrcaSlicer, and PrusaSlicer 3.
CONFIG_PATHS = (
    "metadata/slic3r_pe_model.config",
    "metadata/model_settings.config",
    "metadata/prusaslicer3_project.json",
)


class Role(Enum):
    SOLID = auto()
    NEGATIVE = auto()
    # Changes print settings or supports, but not the shape.
    MODIFIER = auto()
    # The slicers treat a type that they do not know as solid.
    UNKNOWN = auto()


_SOLID_TYPES = ("", "ModelPart", "normal_part")
_NEGATIVE_TYPE = re.compile("NegativeVolume|negative_part")
_MODIFIER_TYPE = re.compile(
    "ParameterModifier|SupportBlocker|SupportEnforcer|SeamPosition|BrimPatch|BrimNegative"
    "|modifier_part|support_blocker|support_enforcer|precise_seam_"
)
_NON_SOLID_MARKER = re.compile(f'{_NEGATIVE_TYPE.pattern}|{_MODIFIER_TYPE.pattern}|"modifier"'.encode())


@dataclass
class VolumeConfig:
    """PrusaSlicer 2 identifies a volume by a range of its object's triangles, the others by a component's id."""

    role: Role
    triangle_range: slice | None
    object_id: str | None


@dataclass
class ObjectConfig:
    volumes: list[VolumeConfig] = field(default_factory=list)

    def get_component_role(self, index: int, object_id: str | None) -> Role | None:
        """Cloned parts share an `object_id`, so the entry at `index` takes precedence, as in Bambu Studio."""
        if index < len(self.volumes) and self.volumes[index].object_id == object_id:
            return self.volumes[index].role
        return self._first_role_by_id.get(object_id)

    def list_triangle_ranges(self, triangle_count: int) -> Iterator[tuple[Role, slice]]:
        for volume in self.volumes:
            if triangle_range := volume.triangle_range:
                if not triangle_range.start <= triangle_range.stop <= triangle_count:
                    raise ParseError(
                        f"its slicer config assigns triangles {triangle_range.start:,} to {triangle_range.stop - 1:,} "
                        f"to a volume, but the object has {triangle_count:,}"
                    )
                yield volume.role, triangle_range

    @cached_property
    def _first_role_by_id(self) -> dict[str | None, Role]:
        return {volume.object_id: volume.role for volume in reversed(self.volumes)}


def parse_object_configs(path: str, data: bytes) -> dict[str, ObjectConfig]:
    """The config of each object, by its id, from the member `path`. Empty if every volume is solid."""
    try:
        configs = _parse_json_config(path, data) if path.endswith(".json") else _parse_xml_config(path, data)
    except ParseError:
        # A malformed config that cannot affect the shape must not fail the model.
        if _NON_SOLID_MARKER.search(data):
            raise
        return {}
    if all(volume.role is Role.SOLID for config in configs.values() for volume in config.volumes):
        return {}
    return {object_id: config for object_id, config in configs.items() if config.volumes}


def _get_role(volume_type: str) -> Role:
    if volume_type in _SOLID_TYPES:
        return Role.SOLID
    if _NEGATIVE_TYPE.fullmatch(volume_type):
        return Role.NEGATIVE
    return Role.MODIFIER if _MODIFIER_TYPE.match(volume_type) else Role.UNKNOWN


def _parse_json_config(path: str, data: bytes) -> dict[str, ObjectConfig]:
    return {
        str(entry.get_integer("id")): ObjectConfig(
            [
                VolumeConfig(_get_role(volume.get_string("type", "")), None, str(volume.get_integer("id")))
                for volume in entry.get_elements("volumes")
            ]
        )
        for entry in JsonObject.parse(data, f"its member {path!r}").get_elements("objects")
    }


def _parse_xml_config(path: str, data: bytes) -> dict[str, ObjectConfig]:
    configs: dict[str, ObjectConfig] = {}
    volumes: list[VolumeConfig] = []

    def handle_element(tag: str, attributes: Attributes) -> None:
        nonlocal volumes
        if tag == "object":
            volumes = configs.setdefault(get_attribute(tag, attributes, "id"), ObjectConfig()).volumes
        elif tag in ("volume", "part"):
            triangle_range = None
            if "firstid" in attributes:
                triangle_range = slice(
                    parse_index(tag, attributes, "firstid"), parse_index(tag, attributes, "lastid") + 1
                )
            volumes.append(VolumeConfig(_get_role(attributes.get("subtype", "")), triangle_range, attributes.get("id")))
        elif volumes and attributes.get("key") in ("volume_type", "part_type"):
            volumes[-1].role = _get_role(get_attribute(tag, attributes, "value"))
        elif volumes and attributes.get("key") == "modifier" and attributes.get("value") == "1":
            # Files that predate `volume_type` have this key alone.
            volumes[-1].role = Role.MODIFIER if volumes[-1].role is Role.SOLID else volumes[-1].role

    parse_xml(data, path, handle_element)
    return configs
