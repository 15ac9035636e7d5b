"""An upload's descriptors are computed in the process pool, while no connection is held."""

import time

import numpy as np
import pytest

from shapedex import ParseError, UnavailableError, Upload
from shapedex.descriptors import multi_view, registry
from shapedex.embedding import registry as model_registry
from shapedex.index import versions
from shapedex.runtime import loading
from shapedex.search.encoding import ExampleEncoder


@pytest.fixture
def path(models_directory):
    return models_directory / "ring/0.stl"


@pytest.fixture
def upload(path):
    return Upload(path.name, path.read_bytes())


def test_an_upload_is_described_outside_this_process(tiny_model_library, path, upload, monkeypatch):
    library, methods = tiny_model_library, ("learned", "cells", "words", "reeb")
    expected_vectors = [library.embed(path, method=method) for method in methods]
    for module, name in (
        (registry, "normalize_pose"),
        (multi_view, "render_view"),
        (multi_view, "rank_upright_candidates"),
    ):
        monkeypatch.delattr(module, name)
    for method, expected_vector in zip(methods, expected_vectors, strict=True):
        assert np.allclose(library.embed(upload, method=method), expected_vector, atol=1e-3)
    assert library.search(upload)[0].paths == [str(path)]
    assert "auto" in library.classes.add_examples("uploaded", [upload]).trained


def test_a_timeout_names_the_upload(process_pool, monkeypatch):
    monkeypatch.setattr(loading, "REQUEST_TIMEOUT_SECONDS", 0)
    with pytest.raises(ParseError, match=r"descriptors of part\.stl: it took more than 0 seconds"):
        loading.IsolatedRunner(process_pool, "part.stl")(time.sleep, 60)


def test_a_query_is_encoded_again_if_the_index_version_changes(library, connection, path, monkeypatch):
    compute_vectors, encoders = ExampleEncoder._compute_vectors, []

    def compute_and_replace_space(encoder):
        assert len(library._resources._opened[1]._idle_connections) == 1
        if not encoders:
            version = versions.get_active_version(connection)
            new_version = versions.create_version(
                connection, {space.config: space.projection for space in version.spaces}
            )
            for old_space, new_space in zip(version.spaces, new_version.spaces, strict=True):
                query = "UPDATE shape_vector SET vector_space_id = %s WHERE vector_space_id = %s"
                connection.execute(query, [new_space.id, old_space.id])
            versions.activate_version(connection, new_version)
        encoders.append(encoder)
        return compute_vectors(encoder)

    monkeypatch.setattr(ExampleEncoder, "_compute_vectors", compute_and_replace_space)
    [hit] = library.search(path, method="cells", diffusion=False, limit=1)
    assert (hit.paths, hit.score, len(encoders)) == ([str(path)], pytest.approx(1, abs=0.01), 2)


def test_a_nonblocking_search_neither_trains_nor_loads_the_model(tiny_model_library, monkeypatch):
    library = tiny_model_library
    monkeypatch.setattr(model_registry, "_text_models", {})
    for text in ("gear", "a round thing"):
        with pytest.raises(UnavailableError) as error:
            library.search(text=text, blocking=False)
        assert error.value.code == "would_block"
    assert library.search(text="a round thing").hits == library.search(text="a round thing", blocking=False).hits
