"""A second image-text model, with no weights: the darkness of each cell of a 4×4 grid."""

import zlib

import numpy as np

from shapedex import ImageTextModel

DIMENSIONS = 16


class TinyModel(ImageTextModel):
    image_size = 32

    def embed_images(self, images):
        assert images.shape[1:] == (32, 32, 3)
        darkness = 256 - images.reshape(-1, 4, 8, 4, 8, 3).mean(axis=(2, 4, 5))
        return _normalize(darkness.reshape(-1, DIMENSIONS))

    def embed_texts(self, texts):
        rngs = [np.random.default_rng(zlib.crc32(text.encode())) for text in texts]
        return _normalize(np.array([rng.normal(size=DIMENSIONS) for rng in rngs]))


def load_model(settings, progress):
    return TinyModel()


def _normalize(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
