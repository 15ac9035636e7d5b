"""Seeded pairs of parts that differ by one local feature, and control pairs that do not. Benchmarks use them too."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import fast_simplification
import numpy as np
from manifold3d import CrossSection, Manifold
from scipy.spatial.transform import Rotation

from shapedex.arrays import Array, normalize_vectors
from shapedex.geometry.mesh import Mesh, canonicalize_mesh, compute_triangle_normals, sample_surface
from shapedex.geometry.proximity import TriangleBVH

BASES = (
    *("plate", "sheet", "bracket", "case", "shaft", "sleeve", "flange"),
    *("sphere", "torus", "vase", "blob", "gear", "beam"),
)
FEATURES = (
    *("hole", "blind hole", "slot", "engraving", "other engraving", "boss"),
    *("chamfer", "moved hole", "resized hole", "cavity", "dent", "sculpted dent"),
)
VARIATIONS = (
    *("none", "rotated", "first coarser", "second coarser", "first decimated", "second decimated"),
    *("open", "open and decimated", "soup", "top surface"),
)


@dataclass(frozen=True)
class PartPair:
    base: str
    # None for a control pair, whose meshes are the same part.
    feature: str | None
    variation: str
    seed: int
    first: Mesh
    second: Mesh

    @property
    def label(self) -> str:
        return f"{self.base}, {self.feature}, {self.variation}, seed {self.seed}"


def create_box(*extents: float) -> Manifold:
    return Manifold.cube(extents, center=True)


def create_cylinder(radius: float, height: float, segment_count: int) -> Manifold:
    return Manifold.cylinder(height, radius, quality=segment_count, center=True)


def create_base(base: str, seed: int, segment_count: int) -> Manifold:
    """A part of roughly 100 units. `seed` sets its proportions and `segment_count` its tessellation."""
    a, b, c = np.random.default_rng(seed).uniform(0.7, 1.3, 3)

    def drill_holes(solid: Manifold, radius: float, centres: list[tuple[float, float]]) -> Manifold:
        for x, y in centres:
            solid -= create_cylinder(radius, 300, segment_count).translate((x, y, 0))
        return solid

    match base:
        case "plate":
            return create_box(100 * a, 60 * b, 5 * c)
        case "sheet":
            return drill_holes(create_box(100 * a, 70 * b, 0.1 * c), 4, [(20, 10)])
        case "bracket":
            wall = create_box(4, 40 * b, 50 * c).translate((2 - 30 * a, 0, 25 * c - 2))
            return drill_holes(create_box(60 * a, 40 * b, 4) + wall, 1.7, [(0, 8), (12, -8), (0, -8)])
        case "case":
            outline = CrossSection.square((80 * a, 50 * b), center=True)
            outer, inner = (outline.offset(radius, quality=segment_count) for radius in (6, 4))
            return outer.extrude(25 * c) - inner.extrude(50).translate((0, 0, 2))
        case "shaft":
            collar = create_cylinder(14 * c, 12, segment_count).translate((0, 0, 20))
            return create_cylinder(8 * a, 100 * b, segment_count) + collar
        case "sleeve":
            return drill_holes(create_cylinder(25 * a, 60 * b, segment_count), 25 * a - 2 * c, [(0, 0)])
        case "flange":
            disc = create_cylinder(45 * a, 6 * b, segment_count) + create_cylinder(15, 30 * c, segment_count)
            return drill_holes(disc, 3, [(0, 0), (24, 0), (-24, 0), (0, 24), (0, -24)])
        case "sphere":
            return Manifold.sphere(40, segment_count).scale((a, b, c))
        case "torus":
            return CrossSection.circle(10 * a, segment_count // 2).translate((35 * b, 0)).revolve(segment_count)
        case "vase":
            heights = np.linspace(0, 90 * a, segment_count // 2)
            radii = 25 * b + 6 * c * np.sin(heights / 14)
            outline = np.vstack([np.column_stack([radii, heights]), np.column_stack([radii - 2, heights])[::-1]])
            return CrossSection([outline]).revolve(segment_count)
        case "blob":
            sphere = Manifold.sphere(1, 2 * segment_count)
            return sphere.warp_batch(lambda v: 35 * v * (1 + 0.2 * np.sin(3 * v[:, [1, 2, 0]] + a)) * [a, b, c])
        case "gear":
            angles = np.linspace(0, 2 * np.pi, 4 * round(20 * a), endpoint=False)
            radii = 40 * b + 4 * (np.arange(len(angles)) % 4 < 2)
            outline = radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
            return drill_holes(CrossSection([outline]).extrude(8 * c), 6, [(0, 0)])
        case "beam":
            return create_box(12 * a, 12 * b, 140 * c) - create_box(12 * a - 2, 12 * b - 2, 300)
    raise ValueError(f"base ({base!r}) must be one of {BASES}")


def convert_to_mesh(solid: Manifold) -> Mesh:
    mesh = solid.to_mesh64()
    return Mesh(np.array(mesh.vert_properties)[:, :3], np.array(mesh.tri_verts, np.int32))


def create_strokes(rng: np.random.Generator, width: float, depth: float) -> Manifold:
    """Three strokes of a letter, reaching `depth` below z = 0."""
    strokes = Manifold()
    for index in range(3):
        stroke = create_box(4 * width, width, 2 * depth).rotate((0, 0, rng.uniform(0, 180)))
        strokes += stroke.translate((2 * width * (index - 1), 0, 0))
    return strokes


def create_parts(
    base: str, feature: str | None, seed: int, segment_counts: tuple[int, int], relative_size: float, on_top: bool
) -> tuple[Manifold, Manifold]:
    """Two parts that differ by `feature`, whose width or depth is `relative_size` of the bounding-box diagonal."""
    first, second = (create_base(base, seed, count) for count in segment_counts)
    rng, mesh = np.random.default_rng([seed, 1]), convert_to_mesh(second)
    size = relative_size * float(np.linalg.norm(mesh.extents))
    points, normals = sample_surface(mesh, 200)
    index = rng.choice(np.flatnonzero(normals[:, 2] > 0.5) if on_top and normals[:, 2].max() > 0.5 else 200)
    rotation = Rotation.align_vectors(normals[index], [0, 0, 1])[0].as_matrix()

    def position_tool(tool: Manifold) -> Manifold:
        return tool.transform(np.column_stack([rotation, points[index]]))

    def create_drill(diameter: float, side: int, offset: float = 0) -> Manifold:
        return position_tool(create_cylinder(diameter / 2, 40, segment_counts[side] // 2).translate((offset, 0, 0)))

    match feature:
        case None:
            return first, second
        case "hole":
            return first, second - create_drill(size, 1)
        case "blind hole":
            return first, second - position_tool(create_cylinder(size, 2 * size, 16))
        case "slot":
            return first, second - position_tool(create_box(8 * size, size, 6 * size))
        case "engraving":
            return first, second - position_tool(create_strokes(rng, 2 * size, size))
        case "other engraving":
            first_strokes, second_strokes = (position_tool(create_strokes(rng, 2 * size, size)) for _ in range(2))
            return first - first_strokes, second - second_strokes
        case "boss":
            return first, second + position_tool(create_cylinder(size, 2 * size, 16))
        case "chamfer":
            direction = normalize_vectors(rng.choice([-1.0, 1.0], 3) * rng.permutation([1, 1, 0]))
            return first, second.trim_by_plane(-direction, size - (mesh.vertices @ direction).max())
        case "moved hole":
            return first - create_drill(5 * size, 0), second - create_drill(5 * size, 1, size)
        case "resized hole":
            return first - create_drill(4 * size, 0), second - create_drill(5 * size, 1)
        case "cavity":
            return first, second - position_tool(Manifold.sphere(size / 2, 12).translate((0, 0, -size)))
        case "dent":
            return first, second - position_tool(Manifold.sphere(12 * size, 48).translate((0, 0, 11 * size)))
        case "sculpted dent":
            centre = mesh.vertices[np.linalg.norm(mesh.vertices - points[index], axis=1).argmin()]

            def displace_vertices(vertices: Array) -> Array:
                weights = np.exp(-((np.linalg.norm(vertices - centre, axis=1, keepdims=True) / (8 * size)) ** 2))
                return vertices - size * weights * normals[index]

            return first, second.warp_batch(displace_vertices)
    raise ValueError(f"feature ({feature!r}) must be None or one of {FEATURES}")


def decimate_mesh(mesh: Mesh, reduction: float = 0.5) -> Mesh:
    return Mesh(*fast_simplification.simplify(mesh.vertices, mesh.faces, reduction))


def rotate_mesh(mesh: Mesh, rng: np.random.Generator) -> Mesh:
    return Mesh(Rotation.random(rng=rng).apply(mesh.vertices) + 50 * rng.normal(size=3), mesh.faces)


def remove_faces(mesh: Mesh, min_normal_z: float) -> Mesh:
    """Keep the triangles whose unit normal has a z of more than `min_normal_z`."""
    return Mesh(
        mesh.vertices,
        mesh.faces[normalize_vectors(compute_triangle_normals(mesh.vertices, mesh.faces))[:, 2] > min_normal_z],
    )


def create_soup(mesh: Mesh, rng: np.random.Generator) -> Mesh:
    """Triangles of random winding that share no vertex, even after welding."""
    corners = mesh.vertices[rng.permuted(mesh.faces, axis=1)].reshape(-1, 3)
    return Mesh(corners + rng.uniform(-2e-4, 2e-4, corners.shape), np.arange(len(corners)).reshape(-1, 3))


def measure_distances(points: Array, mesh: Mesh) -> Array:
    return np.linalg.norm(TriangleBVH(mesh).find_nearest(points)[0] - points, axis=1)


def find_farthest_point(first: Mesh, second: Mesh) -> tuple[Array, float]:
    """The point of either mesh that is farthest from the other, and its distance."""
    points = np.vstack(
        [array for mesh in (first, second) for array in (mesh.vertices, mesh.vertices[mesh.faces].mean(1))]
    )
    distances = np.maximum(measure_distances(points, first), measure_distances(points, second))
    return points[distances.argmax()], float(distances.max())


def create_pair(base: str, feature: str | None, variation: str, seed: int, relative_size: float) -> PartPair | None:
    """Return None if the pair lacks `feature`: the cutting tool missed the part, or `variation` removed it."""
    rng = np.random.default_rng([seed, 2])
    fine, coarse = int(rng.choice([64, 96])), int(rng.choice([32, 40, 48]))
    pair_segment_counts = {"first coarser": (coarse, fine), "second coarser": (fine, coarse)}.get(
        variation, (fine, fine)
    )

    def create_meshes(segment_counts: tuple[int, int]) -> list[Mesh]:
        parts = create_parts(base, feature, seed, segment_counts, relative_size, variation == "top surface")
        min_normal_z = {"open": -0.9, "open and decimated": -0.9, "top surface": 0.3}.get(variation, -2)
        return [remove_faces(convert_to_mesh(part), min_normal_z) for part in parts]

    meshes = create_meshes(pair_segment_counts)
    if not all(len(mesh.faces) for mesh in meshes):
        return None
    if feature:
        references = create_meshes((pair_segment_counts[1], pair_segment_counts[1]))
        farthest_point, depth = find_farthest_point(
            *(canonicalize_mesh(mesh.vertices, mesh.faces) for mesh in references)
        )
        if depth < 0.02 * relative_size * np.linalg.norm(meshes[0].extents):
            return None
    if "decimated" in variation:
        side = {"first decimated": 0, "second decimated": 1}.get(variation, seed % 2)
        meshes[side] = decimate_mesh(meshes[side])
        if not len(meshes[side].faces):
            return None
        if feature and np.ptp([measure_distances(farthest_point[None], mesh) for mesh in meshes]) < depth / 2:
            return None
    if variation == "soup":
        meshes = [create_soup(mesh, rng) for mesh in meshes]
    if variation == "rotated" or (variation != "none" and rng.random() < 0.5):
        meshes[1] = rotate_mesh(meshes[1], rng)
    return PartPair(base, feature, variation, seed, *(canonicalize_mesh(mesh.vertices, mesh.faces) for mesh in meshes))


def generate_pairs(
    count: int, seed: int, relative_size: float = 0.005, features: tuple[str | None, ...] = FEATURES
) -> Iterator[PartPair]:
    """`count` pairs, cycling through every combination of base, feature and variation in a seeded order."""
    rng = np.random.default_rng(seed)
    combinations = list(itertools.product(BASES, features, VARIATIONS))
    pairs = (
        create_pair(*combinations[index], int(rng.integers(10**6)), relative_size)
        for index in itertools.cycle(rng.permutation(len(combinations)))
    )
    return itertools.islice(filter(None, pairs), count)
