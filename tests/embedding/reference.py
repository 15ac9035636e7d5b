"""Inputs for the comparison with the reference implementation of SigLIP.

Run as a script, with torch, transformers and sentencepiece installed, this writes expected.json.
"""

import json
from pathlib import Path

import numpy as np

TEXTS = ["a 3d model of a mug", "M8×20 Socket-head SCREW, zinc.", "Würfel  mit 椅子", "very " * 80 + "long"]
# expected.json stores only every eighth coordinate of each embedding.
COORDINATE_STRIDE = 8
EXPECTED_PATH = Path(__file__).with_name("expected.json")


def build_images():
    """Return `(2, 224, 224, 3)` uint8 images: a shaded disc on white, and coloured stripes."""
    y, x = np.mgrid[-1:1:224j, -1:1:224j]
    disc = np.where(x**2 + y**2 < 0.6, 120 - 70 * (x + y), 255)
    stripes = np.stack([np.sin(9 * x), np.cos(5 * y), x * y], axis=-1) * 127 + 128
    return np.array([np.stack([disc] * 3, axis=-1), stripes]).astype(np.uint8)


def write_expected_outputs():
    from transformers import SiglipModel, SiglipProcessor

    repository = "google/siglip-base-patch16-224"
    processor = SiglipProcessor.from_pretrained(repository)
    inputs = processor(
        text=TEXTS, images=[*build_images()], padding="max_length", max_length=64, truncation=True, return_tensors="pt"
    )
    outputs = SiglipModel.from_pretrained(repository)(**inputs)
    expected = {
        modality: embeddings.detach().double().numpy()[:, ::COORDINATE_STRIDE].round(5).tolist()
        for modality, embeddings in {"images": outputs.image_embeds, "texts": outputs.text_embeds}.items()
    }
    EXPECTED_PATH.write_text(json.dumps({**expected, "tokens": inputs["input_ids"].tolist()}) + "\n")


if __name__ == "__main__":
    write_expected_outputs()
