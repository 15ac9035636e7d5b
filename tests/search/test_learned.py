"""Search with the real image-text model, in a small library whose file names contain only indexes."""

from pathlib import Path

import numpy as np
import pytest

from models import transform_randomly
from shapedex import Generator, Mesh, render_thumbnail
from shapedex.classes.generators.bundle import read_bundled_script
from shapedex.descriptors.multi_view import MultiViewDescriptor
from shapedex.embedding.registry import DEFAULT_MODEL, load_model
from shapedex.ingest.stages import descriptors
from shapedex.io.formats import ply
from support import StageRecorder, open_library

CLASS_NAMES = ("mug", "chair", "bottle", "commercial airplane")
SAMPLES_PER_CLASS = 3
SHAPE_COUNT = len(CLASS_NAMES) * SAMPLES_PER_CLASS
INDEXED_SEED, UNINDEXED_SEED = 7, 99


def generate_meshes(class_name, count, seed=INDEXED_SEED):
    generator = Generator.load(read_bundled_script(class_name), class_name)
    return generator.build_meshes(generator.sample_parameters(count, seed))


def get_file_name(class_name, sample_index):
    return f"{CLASS_NAMES.index(class_name)}-{sample_index}.ply"


def get_class_name(path):
    return CLASS_NAMES[int(Path(path).name.partition("-")[0])]


def list_class_names(hits):
    return [get_class_name(hit.paths[0]) for hit in hits]


def get_sample_id(library, class_name, sample_index):
    file_name = get_file_name(class_name, sample_index)
    return next(shape.id for shape in library.shapes.list() if Path(shape.paths[0]).name == file_name)


@pytest.fixture(scope="module")
def backfill(create_database, migrated_template, tmp_path_factory):
    """The indexed database, and its status and the hits for a mug at the start of each of two embedding passes."""
    directory = tmp_path_factory.mktemp("unnamed")
    for class_name in CLASS_NAMES:
        for sample_index, mesh in enumerate(generate_meshes(class_name, SAMPLES_PER_CLASS)):
            (directory / get_file_name(class_name, sample_index)).write_bytes(ply.serialize_mesh(mesh))
    database, snapshots = create_database(migrated_template), []

    def record_snapshot(stage_name):
        if stage_name == "Computing embeddings":
            snapshots.append((library.status(), library.search(get_sample_id(library, "mug", 0))))

    with open_library(database, learned=True) as library, pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(descriptors, "MIN_EMBEDDINGS_PER_PASS", SHAPE_COUNT // 2)
        library.ingest(directory, progress=StageRecorder(record_snapshot))
    return database, snapshots


@pytest.fixture
def indexed_database(create_database, backfill):
    template, _ = backfill
    return create_database(template)


@pytest.fixture
def library(indexed_database):
    with open_library(indexed_database, learned=True) as library:
        yield library


def test_geometry_is_searchable_during_embedding_backfill(backfill, library):
    _, snapshots = backfill
    statuses = [*(status for status, _ in snapshots), library.status()]
    assert [(status.pending, status.learned.shapes) for status in statuses] == [(12, 0), (6, 6), (0, 12)]
    assert [(len(hits), list_class_names(hits[:2])) for _, hits in snapshots] == [(11, ["mug"] * 2)] * 2


def test_free_text_retrieves_shapes_by_synonym(library):
    for text, expected in {"coffee cup": "mug", "A jet airliner": "commercial airplane", "seat": "chair"}.items():
        result = library.search(text, limit=3)
        assert (result.understood_as.kind, list_class_names(result), result.notes) == ("text", [expected] * 3, [])
    all_hits, top_hits = (library.search("coffee cup", limit=limit).hits for limit in (500, 4))
    assert (len(all_hits), all_hits[:4]) == (SHAPE_COUNT, top_hits)


def test_learned_method_treats_a_class_name_as_free_text(library):
    assert library.search("mug", method="learned").understood_as.kind == "text"


def test_unknown_adjective_adds_a_note(library):
    [note] = library.search("wine bottle").notes
    assert note.code == "unknown_adjective"
    assert "concept propose 'wine bottle'" in note.message


def test_file_name_match_outranks_embedding_similarity(library, connection):
    last_id = library.search("coffee cup")[-1].id
    query = "UPDATE file SET path_terms = build_path_terms('/a/CoffeeCup.stl') WHERE shape_id = %s"
    connection.execute(query, [last_id])
    assert library.search("coffee cup", limit=1)[0].id == last_id
    assert library.search("coffee cup", limit=1, method="learned")[0].id != last_id


def test_class_search_uses_embeddings_in_python_and_sql(library, connection):
    result = library.search("bottles", limit=SHAPE_COUNT)
    assert (result.understood_as.kind, list_class_names(result[:3])) == ("class", ["bottle"] * 3)
    expected = [(hit.id, hit.score) for hit in result]
    query = f"SELECT * FROM shapedex.matching('bottle', {SHAPE_COUNT})"
    assert connection.execute(query).fetchall() == expected
    connection.execute(
        "DELETE FROM sample_vector USING vector_space WHERE id = vector_space_id AND descriptor = 'learned'"
    )
    assert connection.execute(query).fetchall() != expected


def test_http_search_accepts_images_and_relevance_feedback(indexed_database, library, create_client):
    upload = {"file": ("photo.png", render_thumbnail(generate_meshes("mug", 1, UNINDEXED_SEED)[0]))}
    with create_client(indexed_database, learned=True) as client:
        hits = client.post("/api/search?limit=3", files=upload).json()["results"]
        assert [get_class_name(hit["paths"][0]) for hit in hits] == ["mug"] * 3
        assert client.post("/api/search?method=cells", files=upload).status_code == 422
        for positive_class, negative_class in (("mug", "bottle"), ("bottle", "mug")):
            like_id, unlike_id = (get_sample_id(library, name, 0) for name in (positive_class, negative_class))
            parameters = {"q": "container", "like": like_id, "unlike": unlike_id, "limit": 2}
            hits = client.get("/api/search", params=parameters).json()["results"]
            assert {hit["id"] for hit in hits} == {get_sample_id(library, positive_class, index) for index in (1, 2)}


def test_top_hit_is_invariant_to_similarity_transforms(library):
    for seed, class_name in enumerate(CLASS_NAMES):
        transformed = transform_randomly(generate_meshes(class_name, SAMPLES_PER_CLASS)[1], seed)
        [hit] = library.search(transformed, limit=1)
        assert hit.id == get_sample_id(library, class_name, 1)


def test_multi_view_descriptor_recovers_the_upright_rotation(library):
    [chair] = generate_meshes("chair", 1)
    quarter_rotation_z = np.array([[0, 1, 0], [-1, 0, 0], [0, 0, 1.0]])
    rotated_chair = Mesh(chair.vertices @ quarter_rotation_z.T, chair.faces)
    value = MultiViewDescriptor().embed_mesh(rotated_chair, load_model(DEFAULT_MODEL, library.settings))
    assert (value["upright"] @ quarter_rotation_z)[1, 1] > 0.95


def test_disabling_the_model_preserves_stored_embeddings(indexed_database):
    with open_library(indexed_database, learned=False) as library:
        library.reindex(refit=True)
        assert library.status().learned.shapes == SHAPE_COUNT
        assert len(library.search(1, method="learned")) == SHAPE_COUNT - 1
        assert list_class_names(library.search(generate_meshes("mug", 1, UNINDEXED_SEED), limit=3)) == ["mug"] * 3
