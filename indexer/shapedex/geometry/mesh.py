"""The triangle mesh and its canonical form, which is independent of the source format."""

import hashlib
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from shapedex.arrays import Array, deserialize_arrays, normalize_vectors, serialize_arrays
from shapedex.errors import ParseError
from shapedex.geometry.jit import kernel

if TYPE_CHECKING:
    import trimesh

MAX_TRIANGLES = 30_000_000
# Outside this range, triangle areas overflow or underflow in float32.
MAX_COORDINATE = 1e15
MIN_EXTENT = 1e-15
# Surface area divided by the squared extent, at or below which a mesh is degenerate.
_MIN_RELATIVE_AREA = 1e-7
# Ratio of the second to the first principal variance, at or below which points are collinear.
_MIN_VARIANCE_RATIO = 1e-12
# Largest coordinate divided by the extent, from which rounding to float32 would distort the mesh.
_MAX_FLOAT32_OFFSET_RATIO = 100
# 2⁶⁴ divided by the golden ratio, for Fibonacci hashing.
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True, eq=False)
class Mesh:
    """`vertices` is `(n, 3) float64` and `faces` is `(m, 3) int32`. It need not be closed or connected.

    A point cloud has no faces.
    """

    vertices: Array
    faces: Array
    # "y" or "z": the convention of the source format. A hint only; many files do not follow it.
    up_axis: str = "y"
    # Number of source triangles that were removed as duplicate or degenerate.
    dropped: int = 0

    @property
    def extents(self) -> Array:
        return np.array([np.ptp(column) for column in self.vertices.T])

    @property
    def area(self) -> float:
        return float(compute_triangle_areas(self.vertices, self.faces).sum())

    def digest(self) -> bytes:
        """Return the SHA-256 of the arrays. Canonical meshes with the same triangles have the same digest."""
        digest = hashlib.sha256(np.ascontiguousarray(self.vertices).data)
        digest.update(np.ascontiguousarray(self.faces).data)
        return digest.digest()

    def to_trimesh(self) -> trimesh.Trimesh | trimesh.PointCloud:
        """Return an unprocessed `Trimesh` with copies of the arrays, or a `PointCloud` if there are no faces."""
        import trimesh  # Slow to import.

        metadata = {"up_axis": self.up_axis}
        if not len(self.faces):
            return trimesh.PointCloud(self.vertices.copy(), metadata=metadata)  # type: ignore[no-untyped-call]
        return trimesh.Trimesh(self.vertices.copy(), self.faces.copy(), metadata=metadata, process=False)

    def to_bytes(self) -> bytes:
        float32_vertices = self.vertices.astype(np.float32)
        vertices = float32_vertices if np.array_equal(float32_vertices, self.vertices) else self.vertices
        # Sorted vertices and delta-encoded faces compress best in column-major order.
        face_deltas = np.diff(self.faces, axis=0, prepend=np.zeros((1, 3), np.int32))
        return serialize_arrays(
            {"vertices": vertices.T, "face_steps": face_deltas.T, "z_up": np.array(self.up_axis == "z")}
        )

    @classmethod
    def from_bytes(cls, data: bytes) -> Mesh:
        arrays = deserialize_arrays(data)
        faces = np.cumsum(arrays["face_steps"].T, axis=0, dtype=np.int32)
        vertices = np.ascontiguousarray(arrays["vertices"].T, np.float64)
        return cls(vertices, np.ascontiguousarray(faces), "z" if arrays["z_up"] else "y")


def canonicalize_mesh(vertices: Array, faces: Array) -> Mesh:
    """Validate `(n, 3)` `vertices` and `(m, 3)` `faces`, weld equal vertices, remove degenerate faces, and sort.

    The result depends only on the set of triangles, not on their order or on vertex sharing. It is a point cloud
    if `faces` is empty. Raises `ParseError` for invalid or degenerate input.
    """
    if not len(faces):
        return _canonicalize_point_cloud(vertices)
    check_element_count(len(faces), "triangles")
    check_indices(faces, len(vertices))
    is_referenced = np.zeros(len(vertices), bool)
    is_referenced[faces] = True
    if not is_referenced.all():
        vertices, faces = vertices[is_referenced], np.cumsum(is_referenced, dtype=np.int32)[faces] - 1
    vertices, inverse = _weld_vertices(vertices)
    faces = inverse[faces]

    areas = compute_triangle_areas(vertices, faces)
    max_extent = Mesh(vertices, faces).extents.max()
    if max_extent < MIN_EXTENT or not areas.any():
        raise ParseError("its triangles have zero area")
    if areas.sum() <= _MIN_RELATIVE_AREA * max_extent**2:
        raise ParseError(
            f"its parts are too far apart or too thin: an area of {areas.sum():.3g} spans a length of {max_extent:.3g}"
        )
    if not areas.all():
        return canonicalize_mesh(vertices, faces[areas > 0])

    return Mesh(vertices, _sort_faces(faces, len(vertices)))


def _canonicalize_point_cloud(points: Array) -> Mesh:
    if not len(points):
        raise ParseError("it holds no geometry")
    check_element_count(len(points), "points")
    points = _weld_vertices(points)[0]
    variances = np.linalg.eigvalsh(np.cov(points.T)) if len(points) > 2 else np.zeros(3)
    if variances[1] <= max(_MIN_VARIANCE_RATIO * variances[2], MIN_EXTENT**2):
        raise ParseError("it holds no faces, and its points lie on one line")
    return Mesh(points, np.empty((0, 3), np.int32))


def check_element_count(count: int, element_name: str) -> None:
    """Raise `ParseError` if `count` exceeds `MAX_TRIANGLES`. The message calls the elements `element_name`."""
    if count > MAX_TRIANGLES:
        raise ParseError(f"it has at least {count:,} {element_name}; the limit is {MAX_TRIANGLES:,}")


def check_indices(indices: Array, vertex_count: int) -> None:
    """Raise `ParseError` unless all `indices` are in `range(vertex_count)`."""
    if indices.size and (indices.min() < 0 or indices.max() >= vertex_count):
        raise ParseError(f"a face refers to a vertex that is not among its {vertex_count:,}")


def _round_coordinates(vertices: Array) -> Array:
    """Round to float32, as binary formats do, so that text and binary exports of a model have the same digest.

    A small model far from the origin, such as a georeferenced scan, stays float64.
    """
    max_magnitude = np.maximum(vertices.max(), -vertices.min())
    if not np.isfinite(max_magnitude):
        raise ParseError("a vertex coordinate is NaN or infinite")
    if max_magnitude > MAX_COORDINATE:
        raise ParseError(f"a vertex coordinate is {max_magnitude:.3g}; the limit is {MAX_COORDINATE:g}")
    is_near_origin = max_magnitude < _MAX_FLOAT32_OFFSET_RATIO * max(np.ptp(column) for column in vertices.T)
    # Adding zero converts -0.0 to 0.0, so that equal coordinates have equal bits.
    return np.asarray(np.add(vertices, 0.0, dtype=np.float32 if is_near_origin else np.float64, order="C"))


def _weld_vertices(vertices: Array) -> tuple[Array, Array]:
    """Return the sorted unique vertices, and the index of each input vertex among them."""
    unique_vertices, inverse = find_unique_rows(_round_coordinates(vertices))
    order = np.lexsort(unique_vertices.T[::-1])
    ranks = np.empty(len(order), np.int32)
    ranks[order] = np.arange(len(order), dtype=np.int32)
    return unique_vertices[order].astype(np.float64), ranks[inverse]


def find_unique_rows(rows: Array) -> tuple[Array, Array]:
    """Return the unique rows of the float array `rows` in order of occurrence, and the inverse indices."""
    first_indices, inverse = _index_unique_rows(np.ascontiguousarray(rows).view(np.uint32))
    return rows[first_indices], inverse


@kernel
def _index_unique_rows(rows: Array) -> tuple[Array, Array]:
    """Return the first index of each unique uint32 row, and the inverse indices.

    Uses a hash table with linear probing: sorting would dominate the time and memory of reading a large STL.
    """
    slot_bits = int(np.log2(len(rows) + 1)) + 2
    table = np.full(1 << slot_bits, -1, np.int32)
    first_indices, inverse, unique_count = np.empty(len(rows), np.int32), np.empty(len(rows), np.int32), 0
    for row in range(len(rows)):
        row_hash = np.uint64(0)
        for column in range(rows.shape[1]):
            row_hash = (row_hash ^ (row_hash >> np.uint64(29)) ^ np.uint64(rows[row, column])) * _HASH_MULTIPLIER
        slot = np.int64(row_hash >> np.uint64(64 - slot_bits))
        while table[slot] >= 0:
            mismatch_count = 0
            for column in range(rows.shape[1]):
                mismatch_count += rows[first_indices[table[slot]], column] != rows[row, column]
            if not mismatch_count:
                break
            slot = (slot + 1) & (len(table) - 1)
        if table[slot] < 0:
            table[slot], first_indices[unique_count] = unique_count, row
            unique_count += 1
        inverse[row] = table[slot]
    return first_indices[:unique_count], inverse


def _sort_faces(faces: Array, vertex_count: int) -> Array:
    """Rotate each face to start at its lowest index, preserving winding, then sort and remove duplicates."""
    corner_order: Array = (faces.argmin(axis=1).astype(np.int8)[:, None] + np.arange(3, dtype=np.int8)) % 3
    faces = np.take_along_axis(faces, corner_order, axis=1)
    faces = faces[np.lexsort((faces[:, 2], faces[:, 0].astype(np.int64) * vertex_count + faces[:, 1]))]
    return np.asarray(faces[np.concatenate([[True], (faces[1:] != faces[:-1]).any(axis=1)])])


@kernel
def compute_triangle_normals(vertices: Array, faces: Array) -> Array:
    """Return the `(m, 3)` normals of `faces`, each with the area of its triangle as its length."""
    normals = np.empty((len(faces), 3))
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        for axis in range(3):
            i, j = (axis + 1) % 3, (axis + 2) % 3
            normals[face, axis] = 0.5 * (
                (vertices[b, i] - vertices[a, i]) * (vertices[c, j] - vertices[a, j])
                - (vertices[b, j] - vertices[a, j]) * (vertices[c, i] - vertices[a, i])
            )
    return normals


def compute_triangle_areas(vertices: Array, faces: Array) -> Array:
    normals = compute_triangle_normals(vertices, faces)
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", normals, normals)))


def sample_surface(mesh: Mesh, count: int) -> tuple[Array, Array]:
    """Return `(count, 3)` deterministic, area-stratified samples of `mesh`, and their `(count, 3)` unit normals."""
    normals = compute_triangle_normals(mesh.vertices, mesh.faces)
    cumulative_area = np.cumsum(np.linalg.norm(normals, axis=1))
    face_indices = np.searchsorted(cumulative_area, (np.arange(count) + 0.5) * cumulative_area[-1] / count)
    barycentric = np.random.default_rng(0).dirichlet(np.ones(3), count)
    return np.einsum("nc,ncd->nd", barycentric, mesh.vertices[mesh.faces[face_indices]]), normalize_vectors(
        normals[face_indices]
    )
