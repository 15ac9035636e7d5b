"""Text search and directory filters over the terms of file paths."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from psycopg.types.json import Jsonb

from shapedex import EmbeddingsUnavailableError, Filter


@pytest.mark.parametrize(
    ("path", "query_text", "is_match"),
    [
        ("/a/M8_Washer.STL", "m8 washers", True),
        ("/a/M8_Washer.STL", "M6 washer", False),
        ("/a/M80_Washer.STL", "M8 washer", False),
        ("/a/ISO4762-screw-M8x20.step", "the M8 screw", True),
        ("/a/ISO4762-screw-M8x20.step", "m8x20", True),
        ("/a/ISO4762-screw-M8x20.step", "iso 4762 m8 x 20", True),
        ("/a/3DBenchy.stl", "benchy", True),
        ("/a/iPhoneStand2.stl", "stand", True),
        ("/a/iPhone stand.stl", "IPHONE", True),
        ("/Würfel/Größe.stl", "WÜRFEL größe", True),
        ("/boxes/lid.v2.final.obj", "box lid", True),
        ("/x/plate B.stl", "plate A", False),
    ],
)
def test_path_terms_match_query_terms(migrated_template, path, query_text, is_match):
    with migrated_template.connect() as connection:
        [(actual,)] = connection.execute("SELECT build_path_terms(%s) @@ build_terms_query(%s)", [path, query_text])
    assert actual == is_match


def set_path(connection, shape_id, path):
    query = "UPDATE file SET path = %(path)s, path_terms = build_path_terms(%(path)s) WHERE shape_id = %(id)s"
    connection.execute(query, {"path": path, "id": shape_id})


def search_ids(library, query_text, **options):
    return [hit.id for hit in library.search(text=query_text, **options)]


def test_paths_are_searched_without_the_embedding_model(library, connection):
    for shape_id, path in {3: "/washers/M8/a.stl", 2: "/b/M8 washer, thick.stl", 5: "/b/m8_washer.stl"}.items():
        set_path(connection, shape_id, path)
    result = library.search("M8 washer")
    assert [hit.id for hit in result] == [5, 2, 3]
    note = result.notes[-1]
    assert note.code == "names_only"
    assert "(SHAPEDEX_LEARNED) is off" in note.message
    assert search_ids(library, "M8 washer", filter=Filter(folder="washers")) == [3]
    with pytest.raises(EmbeddingsUnavailableError, match=r"\(SHAPEDEX_LEARNED\) is off"):
        search_ids(library, "M8 washer", method="learned")


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.text("a8é &|!:*'\\()<->%", max_size=12))
def test_tsquery_operators_in_query_text_are_literal(library, connection, suffix):
    set_path(connection, 1, f"/b/zebra {suffix}.stl")
    assert search_ids(library, f"zebra {suffix}") == [1]


@given(st.text("aBsyé椅İ́9_ -.&'()", min_size=1, max_size=8).filter(str.strip))
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=150)
def test_relative_folder_filter_matches_any_directory_name(connection, directory_name):
    set_path(connection, 1, f"/the/{directory_name}/s.stl")
    [(shape_ids,)] = connection.execute("SELECT list_filtered_ids(%s)", [Jsonb({"folder": directory_name})])
    assert shape_ids == [1]
