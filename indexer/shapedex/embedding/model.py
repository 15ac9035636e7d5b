"""The interface of an image-text model: two encoders that map into one vector space."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from shapedex.arrays import Array, Arrays

_UPRIGHT_PROMPTS = ("a low poly 3d model", "a 3d model, front view", "an object")
_INVERTED_PROMPTS = (
    "the underside of an object",
    "a 3d model, bottom view",
    "an upside down 3d model",
    "an overturned object",
    "abstract shape",
)
_GENERIC_PROMPT = "a 3d model"
# Every query resembles the generic prompt, which carries no information, so this fraction of it is subtracted.
_GENERIC_PROMPT_WEIGHT = 0.8


class ImageTextModel(ABC):
    """A subclass sets `image_size` and implements both encoders, which must be deterministic and thread-safe."""

    # The width and height of its input images, in pixels.
    image_size: int
    # Converts a difference of cosine similarities into log odds.
    logit_scale: float = 130

    @abstractmethod
    def embed_images(self, images: Array) -> Array:
        """Map `(n, image_size, image_size, 3)` uint8 images to `(n, d)` unit vectors."""

    @abstractmethod
    def embed_texts(self, texts: Sequence[str]) -> Array:
        """Map `n` texts to `(n, d)` unit vectors."""

    def embed_query(self, text: str) -> Array:
        """Return the `(d,)` direction in which views of the object that `text` names differ from other views."""
        # A tokenizer would treat "desk_lamp" as one word.
        subject = re.sub(r"^(an?|the) ", "", re.sub(r"[-_]", " ", text.lower()))
        [embedding] = self.embed_texts([f"{_GENERIC_PROMPT} of a {subject}"])
        return np.asarray(embedding - _GENERIC_PROMPT_WEIGHT * self.prompt_embeddings["any model"])

    def compute_upright_logits(self, view_embeddings: Array) -> Array:
        """Return `(n,)` relative log odds that each of `(n, d)` views of one shape shows it upright."""
        return np.asarray(self.logit_scale * (view_embeddings @ self.prompt_embeddings["upright"]))

    @cached_property
    def prompt_embeddings(self) -> Arrays:
        """A subclass can store these, so that indexing never loads the text encoder."""
        upright, inverted = (self.embed_texts(texts).mean(axis=0) for texts in (_UPRIGHT_PROMPTS, _INVERTED_PROMPTS))
        return {"upright": upright - inverted, "any model": self.embed_texts([_GENERIC_PROMPT])[0]}
