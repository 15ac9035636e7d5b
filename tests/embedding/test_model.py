"""The ONNX graphs of SigLIP against the reference implementation, and the choice of execution provider."""

import json
from copy import replace

import numpy as np
import onnxruntime
import pytest
from safetensors import safe_open

from embedding import reference
from shapedex import Progress, Settings
from shapedex.arrays import normalize_vectors
from shapedex.embedding.registry import DEFAULT_MODEL, load_model
from shapedex.embedding.siglip import encoder, network
from shapedex.embedding.siglip.weights import fetch_verified_file

EXPECTED = {name: np.array(value) for name, value in json.loads(reference.EXPECTED_PATH.read_text()).items()}


def compute_cosine_similarities(embeddings, expected):
    """Compare `(n, d)` embeddings with their `expected` coordinates, row by row."""
    return (normalize_vectors(embeddings[:, :: reference.COORDINATE_STRIDE]) * normalize_vectors(expected)).sum(axis=1)


@pytest.fixture
def settings():
    return replace(Settings.from_environment(), learned=True)


def test_float_graphs_equal_the_reference(settings):
    weights_path = fetch_verified_file("model.safetensors", settings.model_directory, Progress())
    read_tensor = safe_open(weights_path, "numpy").get_tensor
    for modality, build_tower, batch in (
        ("images", network.build_image_tower, reference.build_images()),
        ("texts", network.build_text_tower, EXPECTED["tokens"]),
    ):
        session = onnxruntime.InferenceSession(build_tower(read_tensor, quantised=False))
        [embeddings] = session.run(None, {"input": batch})
        actual = normalize_vectors(embeddings)[:, :: reference.COORDINATE_STRIDE]
        assert actual == pytest.approx(EXPECTED[modality], abs=1e-4)


def test_optimized_graphs_approximate_the_reference(settings):
    model = load_model(DEFAULT_MODEL, settings)
    assert np.array_equal([model.tokenize_text(text) for text in reference.TEXTS], EXPECTED["tokens"])
    assert compute_cosine_similarities(model.embed_texts(reference.TEXTS), EXPECTED["texts"]).min() > 0.97
    assert compute_cosine_similarities(model.embed_images(reference.build_images()), EXPECTED["images"]).min() > 0.8


def test_installed_accelerator_precedes_the_cpu_provider(monkeypatch):
    providers = ["CUDAExecutionProvider", "AzureExecutionProvider", "CPUExecutionProvider"]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: providers)
    assert encoder.list_providers() == ["CUDAExecutionProvider", "CPUExecutionProvider"]
    assert not encoder.is_cpu_only()
    providers.remove("CUDAExecutionProvider")
    assert encoder.is_cpu_only()
