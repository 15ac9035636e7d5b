"""Import a scene with the Open Asset Import Library (Assimp)."""

import re
import tempfile
from collections.abc import Sequence
from functools import cache

import assimp_py
import numpy as np

from shapedex.errors import ParseError
from shapedex.geometry.scene import IDENTITY_INSTANCE, Node, Part, flatten_scene

_POSTPROCESSING_FLAGS = (
    assimp_py.Process_Triangulate
    | assimp_py.Process_SortByPType
    | assimp_py.Process_GlobalScale
    | assimp_py.Process_ValidateDataStructure
)
# These patterns match Assimp's messages, which name its internal structures and temporary paths.
_NO_GEOMETRY_PATTERN = "No faces loaded|No meshes remaining|File came out empty|mNumMeshes is 0"
_CAUSE_BY_PATTERN = {
    "old format version": "versions before FBX 2011 are not supported; export it in a later version",
    "malformed xml|parse xml|unable to read file": "its XML is malformed or truncated",
    "end of file|out of bounds|too large|too short|offset is out of range": "it is truncated or has a wrong length",
    "index|indices|out of range": "an index is out of range",
    "unable to resolve|unable to find|unknown reference": "it refers to an element that it does not contain",
}


def import_scene(data: bytes, format_name: str) -> Part:
    """The flattened scene in `data`, in metres. `format_name`, such as "fbx", selects Assimp's importer."""
    scene = load_scene(data, format_name)
    return flatten_nodes(scene, [scene.root_node])


def load_scene(data: bytes, format_name: str) -> assimp_py.Scene:
    # The binding accepts only a path.
    with (
        tempfile.NamedTemporaryFile(suffix=f".{format_name}") as file,
        tempfile.NamedTemporaryFile(suffix=".empty") as sentinel,
    ):
        file.write(data)
        file.flush()
        # For a scene without meshes, Assimp repeats its previous error. Importing `sentinel` makes that recognisable.
        _import_file(sentinel.name)
        scene = _import_file(file.name)
    if not isinstance(scene, str):
        return scene
    if "bad_alloc" in scene:
        raise MemoryError
    if sentinel.name in scene or re.search(_NO_GEOMETRY_PATTERN, scene):
        raise ParseError("it contains no geometry")
    causes = (cause for pattern, cause in _CAUSE_BY_PATTERN.items() if re.search(pattern, scene, re.IGNORECASE))
    raise ParseError(f"it is not valid {format_name.upper()}: {next(causes, 'its structure is malformed')}")


def flatten_nodes(scene: assimp_py.Scene, nodes: Sequence[assimp_py.Node], mesh_indices: Sequence[int] = ()) -> Part:
    """The instances under `nodes`, and the untransformed meshes at `mesh_indices`, as one mesh."""

    @cache
    def get_parts(mesh_index: int) -> list[Part]:
        mesh = scene.meshes[mesh_index]
        if mesh.num_indices != 3 * mesh.num_faces:
            return []
        return [(np.array(mesh.vertices).reshape(-1, 3), np.array(mesh.indices, np.int64).reshape(-1, 3))]

    def build_node(node: assimp_py.Node | None) -> Node:
        """None denotes the parent of `nodes`, which applies their transforms."""
        indices, children = (node.mesh_indices, node.children) if node else (mesh_indices, nodes)
        return Node(
            [(part, IDENTITY_INSTANCE) for mesh_index in indices for part in get_parts(mesh_index)],
            [(child, np.array([child.transformation])) for child in children],
        )

    return flatten_scene(None, build_node)


def _import_file(path: str) -> assimp_py.Scene | str:
    """The scene at `path`, or Assimp's error message."""
    try:
        return assimp_py.import_file(path, _POSTPROCESSING_FLAGS)
    except RuntimeError as error:
        return str(error)
    except UnicodeDecodeError as error:
        raise ParseError("it is corrupt, or has an object or material name that is not valid UTF-8") from error
