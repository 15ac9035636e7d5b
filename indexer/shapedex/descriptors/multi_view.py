"""The multi-view descriptor: the mean image embedding of a few rendered views of the upright shape."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shapedex.arrays import Array, Arrays, normalize_vectors
from shapedex.constants import EMBEDDING_METHOD
from shapedex.descriptors.base import Descriptor, declare_parameter
from shapedex.descriptors.task_runner import TaskRunner, run_in_process
from shapedex.embedding.model import ImageTextModel
from shapedex.embedding.registry import DEFAULT_MODEL
from shapedex.geometry.mesh import Mesh
from shapedex.geometry.render import build_camera, render_shaded_image
from shapedex.geometry.upright import rank_upright_candidates

# Azimuth and elevation, most informative first. No two are mirror images, which a symmetric shape would make equal.
_VIEWPOINTS = np.radians([(30, 25), (120, 20), (285, 10), (210, 25), (75, 15), (340, 20), (165, 15), (240, 35)])
# An upright candidate is rendered if its log odds are within this margin of the best.
_LOG_ODDS_MARGIN = 2.5
_MAX_UPRIGHT_CANDIDATES = 4
# Only the statistics of `contrast` matter, and quantized to this step it compresses to half the size.
_CONTRAST_STEP = 1 / 256
_MAX_SURFACE_GREY, _BACKGROUND_GREY = 217, 255


class View(NamedTuple):
    mesh: Mesh
    # The `(3, 3)` rotation that makes the mesh upright along y.
    upright: Array
    viewpoint_index: int


@dataclass(frozen=True)
class MultiViewDescriptor(Descriptor):
    """A value has the weighted `mean` of the views, the `contrast` between two views, and the `upright` rotation."""

    name = EMBEDDING_METHOD
    version = 1
    weight = 1.7
    dimensions = 128
    whitening = 0.1

    # One more view is rendered if there are over two upright candidates.
    views: int = declare_parameter(4, 1, len(_VIEWPOINTS))
    # The name of the image-text model.
    model: str = DEFAULT_MODEL

    def embed_mesh(self, mesh: Mesh, model: ImageTextModel, run_task: TaskRunner = run_in_process) -> Arrays:
        """Render one view for each upright candidate, and the remaining views for the one that `model` prefers.

        Everything that reads `mesh` goes through `run_task`. `model` runs in this process, and sees only images.
        """
        rotations, log_odds, images = run_task(self._render_upright_candidates, mesh, model.image_size)
        candidate_count, embeddings = len(images), model.embed_images(images)
        log_odds = log_odds + model.compute_upright_logits(embeddings)
        best_index = int(log_odds.argmax())
        remaining_count = self.views + (candidate_count > 2) - candidate_count
        if remaining_views := [View(mesh, rotations[best_index], 1 + index) for index in range(remaining_count)]:
            embeddings = np.vstack([embeddings, embed_views(remaining_views, model, run_task)])
        weights = np.concatenate([np.exp(log_odds - log_odds[best_index]), np.ones(remaining_count)])
        value = {
            "mean": normalize_vectors(weights @ embeddings),
            "contrast": np.round((embeddings[best_index] - embeddings[-1]) / _CONTRAST_STEP) * _CONTRAST_STEP,
            "upright": rotations[best_index],
        }
        return {name: array.astype(np.float16) for name, array in value.items()}

    def get_features(self, value: Arrays) -> Array:
        return value["mean"].astype(np.float32)

    def get_nuisance_vector(self, value: Arrays) -> Array:
        return value["contrast"].astype(np.float32)

    def _render_upright_candidates(self, mesh: Mesh, size: int) -> tuple[Array, Array, Array]:
        """Return the rotation, the log odds and the first view of each of the most probable candidates."""
        rotations, log_odds = rank_upright_candidates(mesh)
        count = min(int((log_odds > log_odds[0] - _LOG_ODDS_MARGIN).sum()), _MAX_UPRIGHT_CANDIDATES, self.views)
        images = _render_views([View(mesh, rotation, 0) for rotation in rotations[:count]], size)
        return rotations[:count], log_odds[:count], images


def embed_views(views: Sequence[View], model: ImageTextModel, run_task: TaskRunner = run_in_process) -> Array:
    """Return the `(n, d)` embeddings of `n` views."""
    return model.embed_images(run_task(_render_views, views, model.image_size))


def _render_views(views: Sequence[View], size: int) -> Array:
    return np.array([render_view(view, size) for view in views])


def render_view(view: View, size: int) -> Array:
    """Return a `(size, size, 3)` uint8 image, grey on white, with 2×2 supersampling."""
    azimuth, elevation = _VIEWPOINTS[view.viewpoint_index]
    direction = np.array([np.sin(azimuth), np.tan(elevation), np.cos(azimuth)])
    brightness = render_shaded_image(view.mesh, build_camera(direction, np.array([0, 1, 0])) @ view.upright, 2 * size)
    grey = np.where(brightness > 0, brightness * _MAX_SURFACE_GREY, _BACKGROUND_GREY)
    downsampled = (grey[::2, ::2] + grey[1::2, ::2] + grey[::2, 1::2] + grey[1::2, 1::2]) / 4
    return np.repeat(downsampled.astype(np.uint8)[..., None], 3, axis=2)
