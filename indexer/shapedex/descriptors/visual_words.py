"""Bag of visual words from SIFT features of range images (Grabner, Ullrich and Fellner 2015, section 4)."""

from dataclasses import dataclass

import numpy as np

from shapedex.arrays import Array, Arrays, normalize_vectors
from shapedex.descriptors.base import TrainedDescriptor, declare_parameter
from shapedex.descriptors.codebook import compute_word_histogram, fit_codebook
from shapedex.geometry.mesh import Mesh
from shapedex.geometry.render import render_range_images
from shapedex.settings import import_isolated

_SIFT_DIMENSIONS = 128
# More permissive than OpenCV's defaults, because range images are smooth.
_SIFT_CONTRAST_THRESHOLD = 0.01
_SIFT_EDGE_THRESHOLD = 30
# Power normalisation, which reduces the burstiness caused by repeated details.
_COUNT_EXPONENT = 0.4


@dataclass(frozen=True)
class VisualWordsDescriptor(TrainedDescriptor):
    """Render range images, extract SIFT features, and quantise them. A value stores the `(words,)` `counts`."""

    name = "words"
    version = 1
    weight = 0.6
    dimensions = 128

    image_size: int = declare_parameter(64, 32, 512)
    words: int = declare_parameter(1024, 128, 4096)
    # SIFT's initial σ. Range images have no noise, so a value below the usual 1.6 preserves more detail.
    blur: float = declare_parameter(1.0, 1.0, 3.0)
    # Scale of a second, wider patch at each keypoint, which helps on smooth surfaces. 1 disables it.
    context: float = declare_parameter(1.6, 1.0, 4.0)

    def extract_local_features(self, aligned: Mesh) -> Array:
        """Return `(n, 128)` RootSIFT features of the 42 range images of `aligned`. n may be 0."""
        cv2 = import_isolated("cv2")  # Slow to import, and not needed to search stored shapes.

        sift = cv2.SIFT.create(
            contrastThreshold=_SIFT_CONTRAST_THRESHOLD, edgeThreshold=_SIFT_EDGE_THRESHOLD, sigma=self.blur
        )
        feature_blocks: list[Array] = [np.empty((0, _SIFT_DIMENSIONS), np.float32)]
        for image in render_range_images(aligned, self.image_size):
            keypoints, features = sift.detectAndCompute(image, None)
            if keypoints:
                feature_blocks.append(features)
            if keypoints and self.context > 1:
                for keypoint in keypoints:
                    keypoint.size *= self.context
                feature_blocks.append(sift.compute(image, keypoints)[1])
        return normalize_vectors(np.sqrt(np.concatenate(feature_blocks)))

    def fit(self, observations: Array) -> Arrays:
        return {"codebook": fit_codebook(observations, self.words)}

    def compute(self, aligned: Mesh, model: Arrays) -> Arrays:
        counts = compute_word_histogram(self.extract_local_features(aligned), model["codebook"], self.words)
        return {"counts": counts.astype(np.float16)}

    def get_features(self, value: Arrays) -> Array:
        return normalize_vectors(value["counts"].astype(np.float32) ** _COUNT_EXPONENT)
