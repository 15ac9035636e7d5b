"""Scene graphs: directed acyclic graphs of instanced parts, and their flattening to one mesh."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from shapedex.arrays import Array
from shapedex.errors import ParseError
from shapedex.geometry.mesh import check_element_count, check_indices

MAX_DEPTH = 200
NO_FACES = np.empty((0, 3), np.int64)
IDENTITY_INSTANCE = np.eye(4)[None]

# Vertices and faces; a point cloud has no faces.
type Part = tuple[Array, Array]


@dataclass
class Node:
    """The parts and child keys of a node, each with the `(n, 4, 4)` transforms of its instances."""

    parts: list[tuple[Part, Array]] = field(default_factory=list)
    children: list[tuple[Hashable, Array]] = field(default_factory=list)


def flatten_scene[Key: Hashable](root: Key, get_node: Callable[[Key], Node]) -> Part:
    """Return the vertices and faces of all instances under `root`. `get_node` returns the `Node` for a key.

    A mirrored instance keeps the orientation of its part: outward faces stay outward.

    Element counts are checked before instancing, so a small file cannot cause a huge allocation. Raises
    `ParseError` for a cycle, nesting beyond `MAX_DEPTH`, too many elements, or an index out of range.
    """
    nodes: dict[Hashable, Node] = {}
    postorder: list[Hashable] = []

    @cache
    def count_elements(key: Key) -> tuple[int, int]:
        if key in nodes:
            raise ParseError("one of its parts contains itself")
        check_depth(len(nodes) - len(postorder))
        node = nodes[key] = get_node(key)
        counts = [(len(part[0]), len(part[1]), len(transforms)) for part, transforms in node.parts]
        counts += [(*count_elements(child), len(transforms)) for child, transforms in node.children]
        postorder.append(key)
        return sum(v * instance_count for v, _, instance_count in counts), sum(
            f * instance_count for _, f, instance_count in counts
        )

    vertex_count, triangle_count = count_elements(root)
    check_element_count(triangle_count, "triangles")
    check_element_count(
        vertex_count // 3 if triangle_count else vertex_count, "triangles" if triangle_count else "points"
    )

    # Reverse postorder is topological, so all transforms of a node are known when it is visited.
    world_transforms: dict[Hashable, list[Array]] = {root: [IDENTITY_INSTANCE]}
    instances = []
    for key in reversed(postorder):
        if count_elements(key)[0]:
            parent_transforms = np.concatenate(world_transforms.pop(key))
            for child, transforms in nodes[key].children:
                if count_elements(child)[0]:
                    world_transforms.setdefault(child, []).append(_compose_transforms(parent_transforms, transforms))
            instances += [
                _instantiate_part(part, _compose_transforms(parent_transforms, transforms))
                for part, transforms in nodes[key].parts
                if len(part[0])
            ]
    return _concatenate_parts(instances)


def check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise ParseError(f"its parts are nested more than {MAX_DEPTH} deep, the limit")


def _compose_transforms(parent_transforms: Array, local_transforms: Array) -> Array:
    return np.asarray(parent_transforms[:, None] @ local_transforms).reshape(-1, 4, 4)


def _instantiate_part(part: Part, transforms: Array) -> Part:
    vertices, faces = part
    check_indices(faces, len(vertices))
    transformed = vertices @ transforms[:, :3, :3].transpose(0, 2, 1) + transforms[:, None, :3, 3]
    instance_faces = faces + len(vertices) * np.arange(len(transforms))[:, None, None]
    # A reflection reverses the winding, which would turn the normals inwards.
    is_mirrored = np.linalg.det(transforms[:, :3, :3]) < 0
    if is_mirrored.any():
        instance_faces[is_mirrored] = instance_faces[is_mirrored, :, ::-1]
    return transformed.reshape(-1, 3), instance_faces.reshape(-1, 3)


def _concatenate_parts(parts: Sequence[Part]) -> Part:
    offsets = np.cumsum([0, *(len(vertices) for vertices, _ in parts)])
    vertices = np.concatenate([np.empty((0, 3)), *(vertices for vertices, _ in parts)])
    return vertices, np.concatenate(
        [NO_FACES, *(part[1] + offset for part, offset in zip(parts, offsets, strict=False))]
    )
