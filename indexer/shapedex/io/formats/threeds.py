"""Autodesk 3DS, imported by Assimp, in the file's own coordinates."""

import itertools
import struct
from collections import Counter
from collections.abc import Iterator

import numpy as np

from shapedex.errors import ParseError
from shapedex.geometry.mesh import check_element_count, check_indices
from shapedex.geometry.scene import Part
from shapedex.io.formats.assimp import flatten_nodes, load_scene
from shapedex.io.formats.context import ParseContext
from shapedex.io.formats.inventory import MATERIALS, SCENE_SETTINGS, TEXTURE_COORDINATES, TEXTURES, Inventory, Reference
from shapedex.io.formats.text import decode_text

# A chunk's id, and its size including this header.
_CHUNK_HEADER = struct.Struct("<HI")
_MAIN, _EDITOR, _OBJECT, _MESH = 0x4D4D, 0x3D3D, 0x4000, 0x4100
_VERTICES, _FACES, _UV_COORDINATES = 0x4110, 0x4120, 0x4140
_HIDDEN, _UNKNOWN_CHUNK_ID = 0x4010, b"\xff\xff"
# A bit of the word that follows the name in a node's header.
_HIDDEN_NODE_FLAG = 0x0800
_KEYFRAMER, _NODES, _NODE_HEADER, _INSTANCE_NAME = 0xB000, range(0xB001, 0xB008), 0xB010, 0xB011
_MATERIAL_NAME, _FACE_MATERIAL = 0xA000, 0x4130
_MATERIAL, _MAP_FILE_NAME, _BACKGROUND_FILE_NAME = 0xAFFF, 0xA300, 0x1100
# The chunks of a material that hold a texture map or its mask.
_MAPS = {0xA200, 0xA204, 0xA210, 0xA220, 0xA230, 0xA33A, 0xA33C, 0xA33D, *range(0xA33E, 0xA34D, 2)}
_CONTAINERS_BY_DEPTH = [{_MAIN}, {_EDITOR, _KEYFRAMER}, {_OBJECT, _MATERIAL, *_NODES}, {_MESH, *_MAPS}, {_FACES}, set()]
_LEAF_DEPTH = len(_CONTAINERS_BY_DEPTH) - 1
# The chunks that begin with a null-terminated name.
_NAMED_CHUNKS = {
    _OBJECT,
    _NODE_HEADER,
    _INSTANCE_NAME,
    _MATERIAL_NAME,
    _FACE_MATERIAL,
    _MAP_FILE_NAME,
    _BACKGROUND_FILE_NAME,
}
# Control characters, which no real name contains.
_PLACEHOLDER_BYTES = range(1, 32)
_EXTRA_BY_CHUNK = {_MATERIAL: MATERIALS, _MAP_FILE_NAME: TEXTURES, _UV_COORDINATES: TEXTURE_COORDINATES}


def parse_geometry(data: bytes, context: ParseContext) -> Part:
    data = _get_main_chunk(data)
    _check_meshes(data)
    ambiguous_names = _find_ambiguous_names(data)
    if ambiguous_names:
        context.inventory.add_warning(
            "duplicate_names", "objects that share a name were read once each, without their keyframe transforms"
        )
    scene = load_scene(_replace_names(_remove_hidden_meshes(data, context.inventory), ambiguous_names), "3ds")
    # Assimp's root node only turns Z up into Y up, and divides by a scale whose unit exporters disagree on.
    nodes = list(scene.root_node.children)
    pending_nodes, instanced_indices = list(nodes), set()
    while pending_nodes:
        node = pending_nodes.pop()
        instanced_indices.update(node.mesh_indices)
        pending_nodes += node.children
    # A mesh needs no keyframe node, because its vertices are stored in world coordinates.
    return flatten_nodes(scene, nodes, sorted(set(range(scene.num_meshes)) - instanced_indices))


def inspect_contents(data: bytes, inventory: Inventory) -> None:
    inventory.add_extra(SCENE_SETTINGS)
    data = _get_main_chunk(data)
    for chunk_id, start, end in _iterate_chunks(data, 0, len(data)):
        if extra := _EXTRA_BY_CHUNK.get(chunk_id):
            inventory.add_extra(extra)
        if chunk_id in (_MAP_FILE_NAME, _BACKGROUND_FILE_NAME) and (name := _get_name(data, start, end)):
            inventory.references.append(Reference((decode_text(name),)))


def _get_main_chunk(data: bytes) -> bytes:
    if len(data) < _CHUNK_HEADER.size or _CHUNK_HEADER.unpack_from(data)[0] != _MAIN:
        raise ParseError("it is not an Autodesk 3DS model")
    size = _CHUNK_HEADER.unpack_from(data)[1]
    if size > len(data):
        raise ParseError(f"it is truncated: {size:,} bytes declared, {len(data):,} found")
    return data[:size]


def _check_meshes(data: bytes) -> None:
    """Check the triangle count before Assimp allocates, and the vertex indices, which Assimp would clamp."""
    meshes: list[dict[int, memoryview]] = [{}]
    for chunk_id, start, end in _iterate_chunks(data, 0, len(data)):
        if chunk_id == _MESH:
            meshes.append({})
        elif chunk_id in (_VERTICES, _FACES):
            meshes[-1][chunk_id] = memoryview(data)[start:end]
    triangle_count = 0
    for mesh in meshes:
        # Each list begins with its length. A face is three vertex indices and a word of flags.
        vertex_count, face_count = (int.from_bytes(mesh.get(key, b"")[:2], "little") for key in (_VERTICES, _FACES))
        if face_count:
            if len(mesh[_FACES]) < 2 + 8 * face_count:
                raise ParseError("it is not valid 3DS: a mesh has fewer faces than it declares")
            check_indices(np.frombuffer(mesh[_FACES], "<u2", 4 * face_count, 2).reshape(-1, 4)[:, :3], vertex_count)
        triangle_count += face_count
        check_element_count(triangle_count, "triangles")


def _find_ambiguous_names(data: bytes) -> set[bytes]:
    """The names in keyframe nodes that denote several meshes. Assimp would instance all of them at each node."""
    mesh_counts: Counter[bytes] = Counter()
    object_name, node_names = b"", set()
    for chunk_id, start, end in _iterate_chunks(data, 0, len(data)):
        if chunk_id == _OBJECT:
            object_name = _get_name(data, start, end)
        elif chunk_id == _MESH:
            mesh_counts[object_name] += 1
        elif chunk_id == _NODE_HEADER:
            node_names.add(_get_name(data, start, end))
    return {name for name in node_names if mesh_counts[name] > 1}


def _remove_hidden_meshes(data: bytes, inventory: Inventory) -> bytes:
    """Give the mesh chunk of each hidden object an id that Assimp skips. Its node still transforms its children."""
    hidden_node_names: set[bytes] = set()
    visible_node_names: set[bytes] = set()
    for chunk_id, start, end in _iterate_chunks(data, 0, len(data)):
        if chunk_id == _NODE_HEADER:
            name = _get_name(data, start, end)
            flags = int.from_bytes(data[start + len(name) + 1 : end][:2], "little")
            (hidden_node_names if flags & _HIDDEN_NODE_FLAG else visible_node_names).add(name)
    result, hidden_count, mesh_count = bytearray(data), 0, 0
    for chunk_id, start, end in _iterate_chunks(data, 0, len(data)):
        if chunk_id == _OBJECT:
            name = _get_name(data, start, end)
            children = _iterate_chunks(data, start + len(name) + 1, end, _LEAF_DEPTH)
            offset_by_id = {child_id: body_start - _CHUNK_HEADER.size for child_id, body_start, _ in children}
            if _MESH not in offset_by_id:
                continue
            mesh_count += 1
            if _HIDDEN in offset_by_id or (name in hidden_node_names and name not in visible_node_names):
                result[offset_by_id[_MESH] : offset_by_id[_MESH] + len(_UNKNOWN_CHUNK_ID)] = _UNKNOWN_CHUNK_ID
                hidden_count += 1
            elif name in hidden_node_names:
                inventory.add_warning("hidden_members", "hidden instances of visible objects were read as visible")
    if hidden_count:
        if hidden_count == mesh_count:
            raise ParseError("all of its objects are hidden")
        inventory.add_warning("hidden_objects", f"hidden objects ({hidden_count:,}) were omitted")
    return bytes(result)


def _replace_names(data: bytes, ambiguous_names: set[bytes]) -> bytes:
    """Replace names with placeholders of the same length.

    The binding accepts only UTF-8, so each non-ASCII name is replaced. An object with one of `ambiguous_names` gets a
    placeholder that no node has, so that it keeps its stored world coordinates.
    """
    result = bytearray(data)
    placeholder_by_key: dict[tuple[bytes, bool], bytes] = {}
    iterator_by_length: dict[int, Iterator[tuple[int, ...]]] = {}
    for chunk_id, start, end in _iterate_chunks(data, 0, len(data)):
        if chunk_id not in _NAMED_CHUNKS:
            continue
        name = _get_name(data, start, end)
        is_ambiguous = chunk_id == _OBJECT and name in ambiguous_names
        if is_ambiguous or not name.isascii():
            if (key := (name, is_ambiguous)) not in placeholder_by_key:
                if len(name) not in iterator_by_length:
                    iterator_by_length[len(name)] = itertools.product(_PLACEHOLDER_BYTES, repeat=len(name))
                placeholder_by_key[key] = bytes(next(iterator_by_length[len(name)], name))
            if is_ambiguous and placeholder_by_key[key] == name:
                raise ParseError("several of its objects have the same name, so its keyframe nodes are ambiguous")
            result[start : start + len(name)] = placeholder_by_key[key]
    return bytes(result)


def _get_name(data: bytes, start: int, end: int) -> bytes:
    name_end = data.find(b"\0", start, end)
    return data[start : end if name_end < 0 else name_end]


def _iterate_chunks(data: bytes, start: int, end: int, depth: int = 0) -> Iterator[tuple[int, int, int]]:
    """Yield the id, and the start and end of the body, of each chunk in `data[start:end]` and its containers."""
    while start + _CHUNK_HEADER.size <= end:
        chunk_id, size = _CHUNK_HEADER.unpack_from(data, start)
        body_start, start = start + _CHUNK_HEADER.size, start + size
        if not body_start <= start <= end:
            raise ParseError(f"it is not valid 3DS: chunk 0x{chunk_id:04X} has a wrong size of {size:,} bytes")
        yield chunk_id, body_start, start
        if chunk_id in _CONTAINERS_BY_DEPTH[depth]:
            if chunk_id == _OBJECT:
                body_start += len(_get_name(data, body_start, start)) + 1
            elif chunk_id == _FACES:
                body_start += 2 + 8 * int.from_bytes(data[body_start : body_start + 2], "little")
            yield from _iterate_chunks(data, body_start, start, depth + 1)
