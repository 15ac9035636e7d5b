"""The forms in which a caller can supply a mesh. This module loads no numerical library."""

import os
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from shapedex.errors import InvalidRequestError

if TYPE_CHECKING:
    import trimesh
    from numpy.typing import ArrayLike

    from shapedex.arrays import Array
    from shapedex.geometry.mesh import Mesh

IMAGE_FORMATS = ("png", "jpg", "jpeg", "webp")


@dataclass(frozen=True)
class Upload:
    """The contents of a model or image file. They are parsed in a subprocess, and cannot reference other files."""

    # Its extension selects the format. No file of this name is opened.
    name: str
    data: bytes = field(repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not isinstance(self.data, bytes):
            types = f"{type(self.name).__name__} and {type(self.data).__name__}"
            raise InvalidRequestError(f"Upload takes a name as str and data as bytes, not {types}.")


# A pair is `(vertices, faces)`. A single array is `(n, 3)` points.
type MeshInput = (
    str
    | os.PathLike[str]
    | Upload
    | Mesh
    | trimesh.Trimesh
    | trimesh.Scene
    | trimesh.PointCloud
    | tuple[ArrayLike, ArrayLike]
    | Array
)
