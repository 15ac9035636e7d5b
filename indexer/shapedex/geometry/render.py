"""An orthographic z-buffer rasteriser, which needs no OpenGL or display."""

import itertools
from functools import cache

import numpy as np

from shapedex.arrays import Array, normalize_vectors
from shapedex.geometry.jit import kernel
from shapedex.geometry.mesh import Mesh, compute_triangle_normals

_NO_SHADES = np.empty(0, np.float32)
# Range images map depths in [-1, 1] to [63, 255], which keeps the silhouette distinct from the background.
_GREY_LEVELS_PER_DEPTH = 96
_GREY_LEVEL_AT_ZERO_DEPTH = 159
# Half the image width, relative to the projected extent of the mesh. The excess over 0.5 is the margin.
_FRAME_HALF_WIDTH = 0.53
_KEY_LIGHT_DIRECTION = normalize_vectors(np.array([-0.45, -0.65, 0.6]))
_AMBIENT_INTENSITY, _KEY_LIGHT_INTENSITY, _HEADLIGHT_INTENSITY = 0.22, 0.55, 0.23


def build_camera(direction: Array, up: Array) -> Array:
    """Return the `(3, 3)` camera that views the origin from `direction`. Rows: image right, image down, to viewer."""
    to_viewer = normalize_vectors(direction)
    right = normalize_vectors(np.cross(up, to_viewer))
    return np.array([right, np.cross(right, to_viewer), to_viewer])


@cache
def _build_icosphere_cameras() -> Array:
    """Return one camera for each antipodal pair among the 42 vertices of a once-subdivided icosahedron."""
    golden_ratio = (1 + 5**0.5) / 2
    vertices = [np.roll([0, a, b], shift) for a in (1, -1) for b in (golden_ratio, -golden_ratio) for shift in range(3)]
    # Edges have length 2, and no other pair of vertices is closer than 3.
    midpoints = [p + q for p, q in itertools.combinations(vertices, 2) if np.linalg.norm(p - q) < 2.1]
    directions = [
        direction
        for direction in normalize_vectors(np.array(vertices + midpoints))
        if tuple(direction.round(6)) > (0, 0, 0)
    ]
    return np.array([build_camera(direction, np.eye(3)[np.abs(direction).argmin()]) for direction in directions])


def render_depth_maps(mesh: Mesh, cameras: Array, size: int) -> tuple[Array, Array]:
    """Return `(v, size, size)` depth maps of the nearest and the farthest surface, for `(v, 3, 3)` `cameras`.

    `mesh` must project into [-1, 1]². Depth increases towards the viewer; the background is -inf and +inf.
    """
    front = np.full((len(cameras), size, size), -np.inf, np.float32)
    back = np.full_like(front, np.inf)
    for view, camera in enumerate(cameras):
        _rasterize_triangles(
            _project_vertices(mesh.vertices, camera, size), mesh.faces, _NO_SHADES, front[view], back[view]
        )
    return front, back


def render_range_images(mesh: Mesh, size: int) -> Array:
    """Return `(42, size, size) uint8` range images of `mesh` in the unit sphere: nearer is brighter, background 0."""
    # The back depth map of a camera is the mirrored front depth map of the opposite camera.
    front, back = render_depth_maps(mesh, _build_icosphere_cameras(), size)
    depths = np.concatenate([front, -back[:, :, ::-1]])
    return np.asarray(np.maximum(depths * _GREY_LEVELS_PER_DEPTH + _GREY_LEVEL_AT_ZERO_DEPTH, 0).astype(np.uint8))


def render_shaded_image(mesh: Mesh, axes: Array, size: int) -> Array:
    """Return a `(size, size) float32` image of `mesh` fitted to the camera `axes`: in (0, 1], background 0."""
    view_vertices = mesh.vertices @ axes.T
    low, high = view_vertices.min(axis=0), view_vertices.max(axis=0)
    view_vertices = (view_vertices - (low + high) / 2) / (_FRAME_HALF_WIDTH * (high - low)[:2].max())
    shades = compute_shades(normalize_vectors(compute_triangle_normals(view_vertices, mesh.faces)))
    image = np.zeros((size, size), np.float32)
    points = _project_vertices(view_vertices, np.eye(3), size)
    _rasterize_triangles(points, mesh.faces, shades.astype(np.float32), np.full_like(image, -np.inf), image)
    return image


def compute_shades(normals: Array) -> Array:
    """Return the `(m,)` brightness, in (0, 1], of triangles with `(m, 3)` unit `normals` in camera coordinates."""
    # Windings are unreliable, so every triangle is lit on the side that faces the viewer.
    normals = normals * np.where(normals[:, 2:] < 0, -1, 1)
    diffuse = np.maximum(normals @ _KEY_LIGHT_DIRECTION, 0)
    return np.asarray(_AMBIENT_INTENSITY + _KEY_LIGHT_INTENSITY * diffuse + _HEADLIGHT_INTENSITY * normals[:, 2])


def render_face_indices(mesh: Mesh, camera: Array, size: int) -> tuple[Array, Array]:
    """Return `(size, size)` images of the nearest triangle's index and depth. The background is -1 and -inf.

    The image shows [-1, 1]² of the `(3, 3)` `camera`. Indices are exact below 2²⁴.
    """
    indices, depths = np.full((size, size), -1, np.float32), np.full((size, size), -np.inf, np.float32)
    points = _project_vertices(mesh.vertices, camera, size)
    _rasterize_triangles(points, mesh.faces, np.arange(len(mesh.faces), dtype=np.float32), depths, indices)
    return indices.astype(np.int32), depths


def _project_vertices(vertices: Array, camera: Array, size: int) -> Array:
    """Return `(n, 3)` rows of pixel x, pixel y and depth. Pixel centres have integer coordinates."""
    points: Array = vertices @ (camera.T * [size / 2, size / 2, 1])
    points[:, :2] += size / 2 - 0.5
    return points


@kernel
def _rasterize_triangles(points: Array, faces: Array, shades: Array, front: Array, output: Array) -> None:
    """Write the nearest depth to `front`, and its shade to `output`; the farthest depth if `shades` is empty."""
    max_pixel = len(front) - 1
    is_shaded = len(shades) > 0
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        if points[a, 1] > points[b, 1]:
            a, b = b, a
        if points[b, 1] > points[c, 1]:
            b, c = c, b
        if points[a, 1] > points[b, 1]:
            a, b = b, a
        ay, by, cy = points[a, 1], points[b, 1], points[c, 1]
        top, bottom = max(int(np.ceil(ay)), 0), min(int(np.floor(cy)), max_pixel)
        if top > bottom:
            continue
        ax, bx, cx, az = points[a, 0], points[b, 0], points[c, 0], points[a, 2]
        area = (bx - ax) * (cy - ay) - (cx - ax) * (by - ay)
        if abs(area) < 1e-9:
            continue
        slope_x = ((points[b, 2] - az) * (cy - ay) - (points[c, 2] - az) * (by - ay)) / area
        slope_y = ((points[c, 2] - az) * (bx - ax) - (points[b, 2] - az) * (cx - ax)) / area
        for y in range(top, bottom + 1):
            long_edge_x = ax + (cx - ax) * (y - ay) / (cy - ay)
            if y < by or cy == by:
                short_edge_x = ax + (bx - ax) * (y - ay) / (by - ay)
            else:
                short_edge_x = bx + (cx - bx) * (y - by) / (cy - by)
            left = max(int(np.ceil(min(long_edge_x, short_edge_x))), 0)
            right = min(int(np.floor(max(long_edge_x, short_edge_x))), max_pixel)
            for x in range(left, right + 1):
                depth = np.float32(az + slope_x * (x - ax) + slope_y * (y - ay))
                if not is_shaded:
                    output[y, x] = min(output[y, x], depth)
                elif depth > front[y, x]:
                    output[y, x] = shades[face]
                front[y, x] = max(front[y, x], depth)
