"""Embeddings are public, and the image-text model is replaceable."""

import pickle
import subprocess
import sys
from copy import replace

import numpy as np
import pytest

import shapedex
from library.tiny_model import DIMENSIONS
from shapedex import Settings
from shapedex.embedding.registry import DEFAULT_MODEL, load_model
from support import StageRecorder, open_library


@pytest.mark.parametrize("method", ["learned", "cells"])
def test_arrays_equal_the_sql_view(tiny_model_library, models_directory, method):
    library = tiny_model_library
    embeddings = library.embeddings(method=method)
    with library.database.connect() as connection:
        query = "SELECT shape_id, space_id, embedding::real[] FROM shapedex.embeddings WHERE method = %s ORDER BY 1"
        ids, space_ids, vectors = zip(*connection.execute(query, [method]), strict=True)
    assert (embeddings.ids.tolist(), {embeddings.space_id}) == (list(ids), set(space_ids))
    assert embeddings.vectors == pytest.approx(np.array(vectors))
    assert np.linalg.norm(embeddings.vectors, axis=1) == pytest.approx(1, abs=2e-3)
    assert np.array_equal(library.embeddings([5, 2, 5], method=method).vectors, embeddings.vectors[[4, 1, 4]])
    assert library.embed(library.shapes.get(3).paths[0], method=method) == pytest.approx(
        embeddings.vectors[2], abs=2e-3
    )
    assert np.array_equal(library.embed(3, method=method), embeddings.vectors[2])


def test_unavailable_embeddings_raise_an_error(library):
    with pytest.raises(shapedex.EmbeddingsUnavailableError, match="SHAPEDEX_LEARNED"):
        library.embeddings()
    with pytest.raises(shapedex.NotFoundError, match="999"):
        library.embeddings([1, 999], method="cells")
    with pytest.raises(shapedex.InvalidRequestError, match="geometric"):
        library.embed("ring", method="cells")
    with pytest.raises(shapedex.InvalidRequestError, match="not 'auto'"):
        library.embeddings(method="auto")


def test_an_empty_library_has_no_embeddings(empty_database):
    with open_library(empty_database) as library:
        assert library.embeddings().vectors.shape == (0, 128)


def test_changing_the_model_is_an_ordinary_reindex(empty_database, models_directory, plugin_directory, monkeypatch):
    monkeypatch.setattr("shapedex.ingest.stages.descriptors.MIN_EMBEDDINGS_PER_PASS", 2)
    with open_library(empty_database, learned=True) as library:
        library.ingest(models_directory / "table")
        library.classes.add_examples("desk", [models_directory / "table/0.stl"])
        previous, cells = library.embeddings(), library.embeddings(method="cells")
        previous_result = library.search("furniture")
        assert library.status().descriptors["learned"]["model"] == "siglip-base-patch16-224"

        def search_during_reindex(stage_name):
            if stage_name == "Computing embeddings":
                assert library.search("furniture").hits == previous_result.hits

        recorder = StageRecorder(search_during_reindex)
        assert library.reindex({"learned.model": "tiny"}, progress=recorder).failures == []
        assert recorder.stage_names.count("Computing embeddings") > 1
        assert "Computing descriptors" not in recorder.stage_names

        status, current = library.status(), library.embeddings()
        assert (status.descriptors["learned"]["model"], status.learned.shapes, status.pending) == ("tiny", 6, 0)
        assert current.space_id != previous.space_id
        assert previous.vectors[:, DIMENSIONS:].any()
        assert not current.vectors[:, DIMENSIONS:].any()
        assert not library.embed("furniture")[DIMENSIONS:].any()
        assert library.embeddings(method="cells").space_id == cells.space_id
        assert library.search("desk")[0].paths == [str(models_directory / "table/0.stl")]


def test_an_unknown_model_changes_nothing(tiny_model_library):
    with pytest.raises(shapedex.InvalidRequestError, match=r"no model 'large'.*tiny"):
        tiny_model_library.reindex({"learned.model": "large"})
    assert tiny_model_library.reindex().notes == []


def test_geometry_works_where_the_model_is_not_installed(tiny_model_library, create_cli, models_directory):
    cli = create_cli(SHAPEDEX_DATABASE_URL=tiny_model_library.database.get_url(), SHAPEDEX_LEARNED="on")
    assert "no installed package provides the model 'tiny'" in cli.run_failing("find", "dragon")
    assert len(cli.run_json("search", models_directory / "ring/0.stl")["results"]) == 20


def test_the_default_model_runs_without_telemetry(tmp_path):
    """With telemetry, onnxruntime stores a device id under the home directory as soon as it is imported."""
    settings = replace(Settings.from_environment(), learned=True)
    script = """import os, pickle, sys
from shapedex.embedding.registry import DEFAULT_MODEL, load_model
load_model(DEFAULT_MODEL, pickle.load(sys.stdin.buffer)).embed_query("mug")
assert "ORT_DISABLE_TELEMETRY" not in os.environ"""
    load_model(DEFAULT_MODEL, settings)
    subprocess.run([sys.executable, "-c", script], input=pickle.dumps(settings), env={"HOME": tmp_path}, check=True)
    assert not any(tmp_path.iterdir())
