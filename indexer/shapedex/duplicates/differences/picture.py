"""Draw a comparison: two views of the part with its differences numbered, a close-up, and a legend."""

import io
import itertools
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from shapedex.arrays import Array, normalize_vectors
from shapedex.duplicates.differences.axes import find_dominant_axes
from shapedex.duplicates.differences.colours import KIND_COLOURS
from shapedex.duplicates.differences.revision import Difference, Revision
from shapedex.geometry.mesh import Mesh, compute_triangle_normals
from shapedex.geometry.render import build_camera, compute_shades, render_face_indices
from shapedex.units import format_dimensions

# Lengths are in pixels of the final picture, which is drawn at `_SUPERSAMPLING` times that size.
_PANEL_SIZE, _MARGIN, _LINE_HEIGHT, _FONT_SIZE, _MARKER_RADIUS = 480, 20, 26, 16, 11
_SUPERSAMPLING = 2
_VISIBILITY_SIZE = 200
_MAX_LABEL_COUNT, _LEGEND_COLUMN_COUNT = 9, 3
# The fraction of a panel that the part fills, and that the difference fills in the close-up.
_PART_FILL, _CLOSE_UP_FILL = 0.86, 0.45
_AMBIENT_SHADE = 0.42
# The opacity of changed material behind the surface, and the brightness of edges.
_HIDDEN_OPACITY, _EDGE_SHADE = 0.4, 0.55
# Adjacent pixels are separated by an edge if their normals have a lower cosine, or their depths differ by more pixels.
_EDGE_COSINE, _EDGE_DEPTH_PIXELS = 0.85, 12
_TEXT_COLOUR = (40, 40, 40)
_PALETTE = np.array(list(KIND_COLOURS.values()), np.float32)
# Three-quarter views in the part's axes, with the last one up. The first is the conventional view.
_VIEW_DIRECTIONS = [
    (x * a, y * b, z * c)
    for a, b, c in ((0.5, 0.7, 0.6), (0.25, 0.4, 0.9), (0.9, 0.35, 0.3), (0.3, 0.9, 0.3))
    for z, y, x in itertools.product((1, -1), (-1, 1), (1, -1))
]
# Each later view must be this much better than an earlier one.
_VIEW_PREFERENCE = 0.995
_MAX_VISIBILITY_FACE_COUNT = 4_000_000


class _View(NamedTuple):
    camera: Array
    # The point at the centre of the panel, and the distance from it to the panel's side.
    centre: Array
    radius: float

    def project_points(self, points: Array) -> Array:
        """Return `(n, 2)` pixel coordinates in the final panel."""
        return np.asarray(((points - self.centre) @ self.camera[:2].T / self.radius + 1) * _PANEL_SIZE / 2)


def render_picture(revision: Revision, caption: str) -> bytes:
    """Return a PNG of `revision`. The numbers are positions in `revision.differences`, from 1."""
    mesh, labelled = revision.mesh, revision.differences[:_MAX_LABEL_COUNT]
    area_normals = compute_triangle_normals(mesh.vertices, mesh.faces)
    normals = normalize_vectors(area_normals)
    cameras = _list_cameras(mesh, find_dominant_axes(normals, np.linalg.norm(area_normals, axis=1)))
    first_index, second_index, close_up_index = _select_cameras(revision, cameras, labelled)
    views = [_frame_mesh(mesh, cameras[index]) for index in (first_index, second_index)]
    if labelled:
        radius = float(np.linalg.norm(labelled[0].size)) / 2 / _CLOSE_UP_FILL
        whole_view = _frame_mesh(mesh, cameras[close_up_index])
        close_up = _View(whole_view.camera, np.array(labelled[0].position), radius)
        views.append(close_up if 0 < radius < whole_view.radius else whole_view)

    row_count = 1 + -(-len(labelled) // _LEGEND_COLUMN_COUNT)
    width, height = len(views) * _PANEL_SIZE, _PANEL_SIZE + row_count * _LINE_HEIGHT + 2 * _MARGIN
    image = Image.new("RGB", (_SUPERSAMPLING * width, _SUPERSAMPLING * height), "white")
    for index, view in enumerate(views):
        panel = _render_panel(revision, normals, view)
        _draw_markers(ImageDraw.Draw(panel), view, labelled)
        image.paste(panel, (_SUPERSAMPLING * _PANEL_SIZE * index, 0))
    _draw_legend(ImageDraw.Draw(image), labelled, caption, len(views))
    buffer = io.BytesIO()
    image.reduce(_SUPERSAMPLING).save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()


def _list_cameras(mesh: Mesh, axes: Array) -> Array:
    axes = axes if mesh.up_axis == "z" else np.array([axes[0], -axes[2], axes[1]])
    # A huge mesh is rendered from fewer directions.
    directions = _VIEW_DIRECTIONS[: max(8, _MAX_VISIBILITY_FACE_COUNT // len(mesh.faces))]
    return np.array([build_camera(np.array(direction) @ axes, axes[2]) for direction in directions])


def _frame_mesh(mesh: Mesh, camera: Array) -> _View:
    coordinates = camera @ mesh.vertices.T
    low, high = coordinates.min(axis=1), coordinates.max(axis=1)
    return _View(camera, (low + high) / 2 @ camera, float((high - low)[:2].max()) / 2 / _PART_FILL)


def _render_faces(mesh: Mesh, view: _View, size: int) -> tuple[Array, Array]:
    return render_face_indices(Mesh((mesh.vertices - view.centre) / view.radius, mesh.faces), view.camera, size)


def _select_cameras(revision: Revision, cameras: Array, labelled: list[Difference]) -> tuple[int, int, int]:
    """Return the index of the best camera, of its best complement, and of the best for the first difference."""
    mesh = revision.mesh
    visibilities = np.zeros((len(cameras), max(len(labelled), 1)))
    for index, camera in enumerate(cameras if labelled else []):
        view = _frame_mesh(mesh, camera)
        depths = _render_faces(mesh, view, _VISIBILITY_SIZE)[1]
        visibilities[index] = [_measure_visibility(view, depths, *patch) for patch in revision.patches[: len(labelled)]]
    visibilities /= np.maximum(visibilities.max(axis=0), np.finfo(float).tiny)
    preferences = _VIEW_PREFERENCE ** np.arange(len(cameras))
    # The square root favours showing every difference over showing one best.
    first_index = int(((np.sqrt(visibilities).sum(axis=1) + 1) * preferences).argmax())
    gains = np.maximum(np.sqrt(visibilities) - np.sqrt(visibilities[first_index]), 0).sum(axis=1)
    novelties = 1 - cameras[:, 2] @ cameras[first_index, 2]
    second_index = int(((gains + 0.1 * visibilities.mean(axis=1) + 0.1) * novelties * preferences).argmax())
    return first_index, second_index, int(((visibilities[:, 0] + 1) * preferences).argmax())


def _measure_visibility(view: _View, depths: Array, points: Array, normals: Array) -> float:
    """Return the relative projected area of the samples `points` that are not behind the depth map `depths`."""
    pixels = (view.project_points(points) * len(depths) / _PANEL_SIZE).astype(int).clip(0, len(depths) - 1)
    point_depths = (points - view.centre) @ view.camera[2] / view.radius
    is_visible = point_depths > depths[pixels[:, 1], pixels[:, 0]] - 3 / len(depths)
    return float(is_visible @ np.maximum(normals @ view.camera[2], 0))


def _render_panel(revision: Revision, normals: Array, view: _View) -> Image.Image:
    mesh, kinds, size = revision.mesh, revision.face_kinds, _SUPERSAMPLING * _PANEL_SIZE
    shades = _AMBIENT_SHADE + (1 - _AMBIENT_SHADE) * compute_shades(normals @ view.camera.T)
    # Index -1 is the background.
    colours = np.vstack([_PALETTE[kinds] * shades[:, None] / shades.max(), [255, 255, 255]]).astype(np.float32)
    faces, depths = _render_faces(mesh, view, size)
    pixels = colours[faces]
    if (changed := np.flatnonzero(kinds)).size:
        changed_faces = _render_faces(Mesh(mesh.vertices, mesh.faces[changed]), view, size)[0]
        is_hidden = (changed_faces >= 0) & (kinds[faces] == 0)
        pixels[is_hidden] += _HIDDEN_OPACITY * (colours[changed[changed_faces[is_hidden]]] - pixels[is_hidden])
    pixels[_find_edges(faces, depths, normals)] *= _EDGE_SHADE
    return Image.fromarray(pixels.astype(np.uint8))


def _find_edges(faces: Array, depths: Array, normals: Array) -> Array:
    """Return the mask of pixels on a silhouette or crease."""
    is_edge = np.zeros(faces.shape, bool)
    for row_step, column_step in ((0, 1), (1, 0)):
        height, width = len(faces) - row_step, len(faces) - column_step
        rows, columns = np.nonzero(faces[row_step:, column_step:] != faces[:height, :width])
        pixels, neighbours = (rows, columns), (rows + row_step, columns + column_step)
        is_step = np.abs(depths[pixels] - depths[neighbours]) > 2 * _EDGE_DEPTH_PIXELS / len(faces)
        is_crease = np.abs((normals[faces[pixels]] * normals[faces[neighbours]]).sum(axis=1)) < _EDGE_COSINE
        is_edge[pixels] |= is_step | is_crease
    return is_edge


def _draw_markers(draw: ImageDraw.ImageDraw, view: _View, labelled: list[Difference]) -> None:
    """Draw each number beside its difference, clear of the other numbers, with a leader line."""
    targets = view.project_points(np.array([difference.position for difference in labelled]).reshape(-1, 3))
    angles = np.radians(np.arange(-45, 315, 45))
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    occupied = list(targets)
    for number, (difference, target) in enumerate(zip(labelled, targets, strict=True), 1):
        if not ((target >= 0) & (target <= _PANEL_SIZE)).all():
            continue
        extent = sorted(difference.size)[1] / view.radius * _PANEL_SIZE / 4
        candidates = target + directions * (min(extent, 4 * _MARKER_RADIUS) + 3 * _MARKER_RADIUS)
        candidates = candidates.clip(_MARKER_RADIUS + 1, _PANEL_SIZE - _MARKER_RADIUS - 1)
        clearances = np.linalg.norm(candidates[:, None] - np.array(occupied), axis=2).min(axis=1)
        occupied.append(position := candidates[np.minimum(clearances, 2.5 * _MARKER_RADIUS).argmax()])
        tip = target + normalize_vectors(position - target) * min(extent + 2, _MARKER_RADIUS)
        draw.line((_SUPERSAMPLING * np.concatenate([tip, position])).tolist(), _TEXT_COLOUR, _SUPERSAMPLING)
        _draw_marker(draw, position[0], position[1], difference.kind, str(number))


def _draw_marker(draw: ImageDraw.ImageDraw, x: float, y: float, kind: str, text: str) -> None:
    centre = _SUPERSAMPLING * x, _SUPERSAMPLING * y
    draw.circle(centre, _SUPERSAMPLING * _MARKER_RADIUS, KIND_COLOURS[kind], "white", _SUPERSAMPLING)
    _draw_text(draw, x, y, text, "mm", (255, 255, 255) if kind == "added" else (0, 0, 0))


def _draw_text(
    draw: ImageDraw.ImageDraw, x: float, y: float, text: str, anchor: str, colour: tuple[int, int, int] = _TEXT_COLOUR
) -> None:
    font = ImageFont.load_default(_SUPERSAMPLING * _FONT_SIZE)
    draw.text((_SUPERSAMPLING * x, _SUPERSAMPLING * y), text, colour, font, anchor)


def _draw_legend(draw: ImageDraw.ImageDraw, labelled: list[Difference], caption: str, panel_count: int) -> None:
    size, y = _SUPERSAMPLING * _PANEL_SIZE, _PANEL_SIZE + _MARGIN
    for line in (
        *((x, 0, x, size) for x in range(size, panel_count * size, size)),
        (0, size, panel_count * size, size),
    ):
        draw.line(line, KIND_COLOURS["unchanged"], _SUPERSAMPLING)
    for index, kind in enumerate(("added", "removed", "unchanged")):
        x = _MARGIN + _MARKER_RADIUS + index * _PANEL_SIZE // 4
        _draw_marker(draw, x, y, kind, "")
        _draw_text(draw, x + _MARGIN, y, kind, "lm")
    _draw_text(draw, _PANEL_SIZE + _MARGIN, y, caption, "lm")
    for index, difference in enumerate(labelled):
        row, column = divmod(index, _LEGEND_COLUMN_COUNT)
        x, y = (
            _MARGIN + _MARKER_RADIUS + column * _PANEL_SIZE,
            _PANEL_SIZE + 3 * _MARGIN // 2 + (row + 1) * _LINE_HEIGHT,
        )
        _draw_marker(draw, x, y, difference.kind, str(index + 1))
        _draw_text(draw, x + _MARGIN, y, f"{difference.kind}, {format_dimensions(difference.size)}", "lm")
