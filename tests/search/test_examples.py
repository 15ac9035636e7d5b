"""Search by example meshes and shape ids, with the geometric descriptors."""

from pathlib import Path

import pytest

from models import FAMILIES, build_model, transform_randomly

# No indexed model has this seed.
UNINDEXED_SEED = 77


@pytest.fixture(scope="module")
def indexed_database(create_database, indexed_template):
    """These tests only read, so they share one database."""
    return create_database(indexed_template)


def list_families(hits):
    return [Path(hit.paths[0]).parent.name for hit in hits]


@pytest.mark.parametrize("method", ["auto", "cells", "words", "reeb", "edges"])
def test_unindexed_mesh_retrieves_its_family(library, method):
    for family in FAMILIES:
        hits = library.search(build_model(family, UNINDEXED_SEED), limit=5, method=method)
        assert list_families(hits) == [family] * 5


@pytest.mark.parametrize("family", FAMILIES)
def test_top_hit_is_invariant_to_similarity_transforms(library, get_shape_id, family):
    for seed in (0, 2, 4):
        [hit] = library.search(transform_randomly(build_model(family, seed), seed), limit=1)
        assert hit.id == get_shape_id(f"{family}/{seed}.stl")


def test_mesh_query_ranks_like_the_id_of_the_same_shape(library, get_shape_id):
    top_hit, *other_hits = library.search(build_model("table", 0), limit=11)
    assert (top_hit.id, top_hit.score) == (get_shape_id("table/0.stl"), pytest.approx(1, abs=1e-3))
    expected = [(hit.id, pytest.approx(hit.score, abs=1e-5)) for hit in library.search(top_hit.id, limit=10)]
    assert [(hit.id, hit.score) for hit in other_hits] == expected


def test_query_combines_ids_and_meshes(library, get_shape_id):
    hits = library.search([get_shape_id("ring/0.stl"), build_model("table", UNINDEXED_SEED)], limit=11)
    assert set(list_families(hits)) == {"ring", "table"}


def test_negative_example_demotes_its_family(library, get_shape_id):
    query_id = get_shape_id("rocket/0.stl")
    baseline = list_families(library.search(query_id, limit=23))
    second_family, third_family = baseline[5], baseline[11]
    assert baseline[5:11] == [second_family] * 6
    reranked = list_families(library.search(query_id, unlike=get_shape_id(f"{second_family}/1.obj"), limit=23))
    assert (len(reranked), reranked[:5]) == (22, ["rocket"] * 5)
    # The five remaining members of the second family would otherwise occupy the indexes 5 to 9.
    assert reranked.index(third_family) < 10


def test_negative_feedback_is_equal_in_sql_and_python(library, connection):
    rows = connection.execute("SELECT * FROM shapedex.similar_to(1, 9, unlike => ARRAY[2, 3])").fetchall()
    assert rows == [(hit.id, hit.score) for hit in library.search(1, unlike=[2, 3], limit=9)]
