"""A file's extras (its contents other than triangles) and its references to other files."""

from dataclasses import dataclass, field
from enum import Enum, auto
from urllib.parse import unquote

import numpy as np

from shapedex.arrays import Array

ANIMATIONS = "animations"
COLOURS = "colours"
LINES = "lines"
MATERIALS = "materials"
NAMED_PARTS = "named parts"
NORMALS = "normals"
POINTS = "points"
SCENE_SETTINGS = "scene settings"
SKELETONS = "skeletons"
TEXTURE_COORDINATES = "texture coordinates"
TEXTURES = "textures"
TRAILING_DATA = "trailing data"
UNINDEXED_DATA = "data that was repaired or omitted"
UNRECOGNISED_DATA = "unrecognised data"

# Exporters' header comments are far shorter, so more comment text than this may encode data.
MAX_COMMENT_LENGTH = 4096


class ResourceKind(Enum):
    GEOMETRY_BUFFER = auto()
    MATERIAL_LIBRARY = auto()
    OTHER = auto()


@dataclass(frozen=True)
class Reference:
    # Interpretations of one path as the file spells it, most likely first.
    spellings: tuple[str, ...]
    kind: ResourceKind = ResourceKind.OTHER


@dataclass
class Inventory:
    """Readers add to this as they parse."""

    # Plural noun phrases that complete "It holds ...".
    extras: set[str] = field(default_factory=set)
    references: list[Reference] = field(default_factory=list)
    # False if a parse error may have caused references to be omitted.
    is_complete: bool = True
    # What was repaired or omitted, as a message for each code.
    warnings: dict[str, str] = field(default_factory=dict)

    def add_warning(self, code: str, message: str) -> None:
        """Record a repair or omission. `code` is snake_case, and `message` a clause such as "3 facets were omitted".

        The mesh then differs from the file's contents, so only a byte-identical file can make the file redundant.
        """
        self.warnings[code] = message
        self.extras.add(UNINDEXED_DATA)

    def add_extra(self, extra: str, is_present: object = True) -> None:
        if is_present:
            self.extras.add(extra)

    def add_uri(self, uri: str, kind: ResourceKind = ResourceKind.OTHER) -> None:
        """Many exporters omit percent-encoding, so `uri` is also tried verbatim."""
        if uri and uri[:5].lower() != "data:":
            self.references.append(Reference((unquote(uri), uri), kind))

    def record_comment_length(self, character_count: int) -> None:
        self.add_extra("long comments", character_count > MAX_COMMENT_LENGTH)

    def record_faces(self, vertex_count: int, corners: Array, sizes: Array) -> None:
        """Record what triangulation discards. `corners` holds valid vertex indices, `sizes[i]` for face `i`."""
        is_referenced = np.zeros(vertex_count, bool)
        is_referenced[corners] = True
        self.add_extra("unreferenced vertices" if len(sizes) else POINTS, not is_referenced.all())
        self.add_extra("polygons", (sizes > 3).any())
        self.add_extra(LINES, (sizes < 3).any())
