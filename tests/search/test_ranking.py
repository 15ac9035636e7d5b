"""The SQL ranking against a numpy reference, on enough synthetic vectors for the prefilter to matter."""

import numpy as np
import psycopg
import pytest
from psycopg import sql
from psycopg.types.json import Jsonb

from shapedex.arrays import normalize_vectors
from shapedex.catalog.filters import FILTER_FIELDS, Filter
from shapedex.descriptors.registry import DESCRIPTORS, DescriptorConfig
from shapedex.index import hnsw
from shapedex.index.shape_vectors import write_fused_vectors
from shapedex.index.vector_space import VectorSpace

SHAPE_COUNT = 1500
CLUSTER_COUNT = 60
RERANK_DEPTH = 128
WEIGHTS = {"cells": 0.4, "words": 0.6}
REFLECTIONS = {"cells": np.array([[1] * 128, [1] * 120 + [-1] * 8]), "words": np.ones((1, 128))}


@pytest.fixture(scope="module")
def vectors():
    """Clustered `(SHAPE_COUNT, 128)` unit vectors in half precision, by descriptor."""
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(CLUSTER_COUNT, 12))
    latent = centres[np.arange(SHAPE_COUNT) % CLUSTER_COUNT] + rng.normal(0, 0.5, (SHAPE_COUNT, 12))
    noisy = {name: latent @ rng.normal(size=(12, 128)) + rng.normal(size=(SHAPE_COUNT, 128)) for name in WEIGHTS}
    return {name: normalize_vectors(rows).astype(np.float16).astype(float) for name, rows in noisy.items()}


@pytest.fixture(scope="module")
def synthetic_library(create_database, migrated_template, vectors):
    """A connection to a library in which shape i has size i, directory /m/f{i % 100}, and format stl if i is even."""
    with create_database(migrated_template).connect() as connection:
        connection.execute(
            f"""INSERT INTO shape (digest, triangles, points, area, extent_x, extent_y, extent_z)
                SELECT int4send(n), 1, 3, 1, n, 1, 1 FROM generate_series(1, {SHAPE_COUNT}) AS n;
                INSERT INTO measurement SELECT id, id, 1, 1, id, 1, 0, '{{}}' FROM shape;
                INSERT INTO file (path, format, bytes, stat_signature, shape_id, path_terms)
                SELECT path, (ARRAY['stl', 'obj'])[1 + id % 2], 1, '', id, build_path_terms(path)
                FROM shape, format('/m/f%s/%s', id % 100, id) AS path;
                INSERT INTO descriptor_config VALUES (DEFAULT, 'any', 1, '{{}}', '', 1);
                INSERT INTO index_version VALUES (DEFAULT, true, 1, 1)"""
        )
        for space_id, name in enumerate(WEIGHTS, 1):
            connection.execute(
                "INSERT INTO vector_space VALUES (DEFAULT, 1, 1, %s, %s, %s::halfvec[], '', 1)",
                [name, WEIGHTS[name], [str(signs) for signs in REFLECTIONS[name].tolist()]],
            )
            statement = "COPY shape_vector (shape_id, vector_space_id, rerank_vector) FROM STDIN"
            with connection.cursor().copy(statement) as copy:
                for shape_id, vector in enumerate(vectors[name].tolist(), 1):
                    copy.write_row([shape_id, space_id, str(vector)])
            config = DescriptorConfig(1, DESCRIPTORS[name](), model={})
            hnsw.build_vector_index(connection, VectorSpace(space_id, config, projection=None, fit_shape_count=1))
        write_fused_vectors(connection, 1, list(range(1, SHAPE_COUNT + 1)))
        hnsw.build_fused_index(connection, 1)
        connection.execute("ANALYZE; SELECT update_knn_list(id, 1, false) FROM shape")
        yield connection


def compute_similarities(vectors, method="auto"):
    """Return the matrix whose `[i, j]` is the exact score of the shapes with ids i + 1 and j + 1."""
    names = list(WEIGHTS) if method == "auto" else [method]
    scores = [
        np.max([(vectors[name] * signs) @ vectors[name].T for signs in REFLECTIONS[name]], axis=0) for name in names
    ]
    return np.average(np.minimum(scores, 1), axis=0, weights=[WEIGHTS[name] for name in names])


def search_shapes(connection, shape_ids, k=20, method="auto", diffusion=True, filter_json=None):
    """Return the arrays of ids and of scores."""
    query = "SELECT * FROM search_by_shapes(%s::bigint[], %s, %s, %s, %s::jsonb)"
    hits = connection.execute(query, [shape_ids, k, method, diffusion, filter_json]).fetchall()
    return np.array([hit.shape_id for hit in hits]), np.array([hit.score for hit in hits])


def count_hnsw_scans(connection):
    query = """SELECT sum(pg_stat_get_xact_numscans(indexrelid)) FROM pg_index
               JOIN pg_class ON pg_class.oid = indexrelid JOIN pg_am ON pg_am.oid = relam WHERE amname = 'hnsw'"""
    return connection.execute(query).fetchone()[0]


def find_candidates(connection, conditions):
    """Return the prefilter's candidates for shape 7, and the number of HNSW scans that it ran."""
    with connection.transaction():
        initial_count = count_hnsw_scans(connection)
        query = "SELECT find_candidates(get_shape_vectors('{7}'), %s, %s)"
        [(ids,)] = connection.execute(query, [RERANK_DEPTH, Jsonb(conditions)])
        return np.array(ids), count_hnsw_scans(connection) - initial_count


def explain_query(connection, query):
    return "\n".join(line for (line,) in connection.execute(sql.SQL("EXPLAIN (COSTS OFF) ") + query))


@pytest.mark.parametrize("method", ["auto", "cells", "words"])
def test_search_equals_exhaustive_top_k(synthetic_library, vectors, method):
    expected = compute_similarities(vectors, method)[6]
    ids, scores = search_shapes(synthetic_library, [7], method=method, diffusion=False)
    np.testing.assert_allclose(scores, expected[ids - 1], atol=1e-5)
    np.testing.assert_allclose(scores, np.sort(expected)[::-1][1:21], atol=1e-5)


def test_score_for_several_examples_is_the_midpoint_of_mean_and_max(synthetic_library, vectors):
    similarities = compute_similarities(vectors)[[0, 1, 61]]
    expected = (similarities.mean(axis=0) + similarities.max(axis=0)) / 2
    ids, scores = search_shapes(synthetic_library, [1, 2, 62, 2], diffusion=False)
    np.testing.assert_allclose(scores, np.sort(np.delete(expected, [0, 1, 61]))[::-1][:20], atol=1e-5)
    assert not {1, 2, 62} & set(ids)


@pytest.mark.parametrize("method", ["auto", "words"])
def test_diffusion_equals_the_matrix_formula(synthetic_library, vectors, method):
    similarities = compute_similarities(vectors, method)
    order = np.argsort(-similarities, axis=1)
    adjacency = np.zeros_like(similarities)
    np.put_along_axis(adjacency, order[:, 1:11], np.exp(-np.arange(1, 11) / 2.5)[None], axis=1)
    head = order[6, :RERANK_DEPTH]
    affinities = (np.sqrt(adjacency * adjacency.T) + 0.05 * (adjacency + adjacency.T))[np.ix_(head, head)]
    sqrt_degrees = np.sqrt(affinities.sum(axis=1) + 0.1)
    state = seeds = np.exp(-np.arange(RERANK_DEPTH) / 1.5)
    for _ in range(10):
        state = seeds + 0.9 * (affinities / np.outer(sqrt_degrees, sqrt_degrees)) @ state
    expected = 1 - (1 - similarities[6, head]) / (1 + 100 * state / state.max()) ** 0.7

    query = "SELECT * FROM rank_shapes(get_shape_vectors('{7}'), '{}', %s, %s, true, NULL, exhaustive => true)"
    scores_by_id = dict(synthetic_library.execute(query, [RERANK_DEPTH - 1, method]).fetchall())
    # The head begins with the query, which the results exclude.
    np.testing.assert_allclose([scores_by_id[shape_id] for shape_id in head[1:] + 1], expected[1:], atol=1e-4)


def test_results_for_a_smaller_k_are_a_prefix(synthetic_library):
    ids, scores = search_shapes(synthetic_library, [7], k=1000)
    assert len(set(ids)) == 1000
    assert (np.diff(scores) <= 0).all()
    for k in (1, 20, RERANK_DEPTH - 1):
        assert search_shapes(synthetic_library, [7], k=k)[0].tolist() == ids[:k].tolist()
    assert len(search_shapes(synthetic_library, [7], k=10_000)[0]) == SHAPE_COUNT - 1


@pytest.mark.parametrize(
    ("conditions", "is_match"),
    [
        ({"folder": "/m/f1"}, lambda ids: ids % 100 == 1),
        ({"folder": "f2/"}, lambda ids: ids % 100 == 2),
        ({"folder": "/m/f%"}, lambda ids: ids < 0),
        ({"format": ".OBJ", "min_size": None}, lambda ids: ids % 2 == 1),
        ({"min_size": 100, "max_size": 399, "format": "stl"}, lambda ids: (ids >= 100) & (ids < 400) & (ids % 2 == 0)),
    ],
)
def test_filtered_search_returns_k_matches(synthetic_library, conditions, is_match):
    ids, _ = search_shapes(synthetic_library, [8], k=200, filter_json=Jsonb(conditions))
    assert is_match(ids).all()
    assert len(ids) == min(200, is_match(np.arange(1, SHAPE_COUNT + 1)).sum())


@pytest.mark.parametrize("field", FILTER_FIELDS, ids=lambda field: field.name)
def test_every_filter_field_is_accepted_and_takes_effect(synthetic_library, field):
    with synthetic_library.transaction(force_rollback=True):
        synthetic_library.execute(
            """UPDATE measurement SET (hole_count, hole_diameters, hole_buckets)
                   = (9, array_fill(4, '{9}'), ARRAY[get_hole_bucket(4)]) WHERE shape_id = 5"""
        )
        base = {"tolerance": {"dimensions": 1000}, "hole_tolerance": {"hole_diameter": 4.1}}.get(field.name, {})
        value = "1%" if base else 100 if field.name == "max_volume" else field.value_type(field.example)
        filters = [Filter(**base), Filter(**base, **{field.name: value})]
        query = "SELECT count(*) FROM search_by_shapes('{1}', 2000, filter => %s)"
        counts = [synthetic_library.execute(query, [item.to_json()]).fetchone()[0] for item in filters]
    assert counts[1] < counts[0]


@pytest.mark.parametrize(
    ("filter_json", "message"),
    [
        ('{"colour": "red"}', "There is no filter key 'colour'. Choose from .*format"),
        ('{"min_size": "2"}', 'min_size must be a number, not "2"'),
        ('{"format": ["stl"]}', r'format must be a string, not \["stl"\]'),
        ('{"dimensions": "40x40"}', "dimensions must be an array of 1 to 3 numbers"),
        ('{"dimensions": [1, "2"]}', "dimensions must be an array of 1 to 3 numbers"),
        ('{"holes": 3, "min_holes": 4}', r"holes \(3\) must be from min_holes to max_holes"),
        ('{"holes": 1.5}', "holes must be an integer"),
        ('{"holes": [1]}', "holes must be an integer"),
        ('{"hole_diameter": 0}', "hole_diameter must be a number from"),
        ('{"tolerance": "5mm"}', 'tolerance must be a number .* or a percentage such as "5%", not "5mm"'),
        ('"stl"', 'filter must be a JSON object, not "stl"'),
        ('{"min_size": 2.0, "max_size": 1}', r"min_size \(2\) must not exceed max_size \(1\)\."),
    ],
)
def test_invalid_filter_is_rejected(synthetic_library, filter_json, message):
    for call in ("search_by_shapes('{1}', filter => %s)", "search_by_class('table', filter => %s)"):
        with pytest.raises(psycopg.errors.InvalidParameterValue, match=message):
            synthetic_library.execute(f"SELECT * FROM {call}", [filter_json])


def test_similar_to_passes_its_arguments_as_a_filter(synthetic_library):
    query = (
        "SELECT shape_id FROM similar_to(8, folder => '/m', format => '.stl', min_size => 9, max_size => 'Infinity')"
    )
    expected, _ = search_shapes(synthetic_library, [8], filter_json=Jsonb({"format": "stl", "min_size": 9}))
    assert [shape_id for (shape_id,) in synthetic_library.execute(query)] == expected.tolist()
    assert synthetic_library.execute("SELECT normalize_format('STP')").fetchone()[0] == "step"


@pytest.mark.parametrize(
    ("conditions", "index_name"),
    [
        ({"folder": "/m/f1"}, "file_pkey"),
        ({"folder": "f1"}, "file_path_terms"),
        ({"format": "PLY"}, "file_format"),
        ({"max_size": 3}, "measurement_length"),
        ({"dimensions": [9, 1, 1]}, "measurement_length"),
        ({"min_volume": 1499}, "measurement_volume"),
        ({"holes": 4}, "measurement_hole_count"),
    ],
)
def test_filter_shapes_is_inlined_and_uses_an_index(synthetic_library, conditions, index_name):
    with synthetic_library.transaction():
        # The tables are small enough for a sequential scan to win otherwise.
        synthetic_library.execute("SELECT gin_clean_pending_list('file_path_terms'); SET LOCAL enable_seqscan = off")
        plan = explain_query(synthetic_library, sql.SQL("SELECT * FROM filter_shapes({})").format(Jsonb(conditions)))
    assert index_name in plan
    assert "->>" not in plan
    assert (" on measurement" in plan) == index_name.startswith("measurement")


def test_embedding_lookup_uses_the_primary_key(synthetic_library):
    plan = explain_query(synthetic_library, sql.SQL("SELECT * FROM embeddings WHERE shape_id = 7 AND method = 'words'"))
    assert "shape_vector_pkey" in plan


def test_prefilter_uses_hnsw_and_restores_its_settings(synthetic_library):
    with synthetic_library.transaction():
        initial_count = count_hnsw_scans(synthetic_library)
        synthetic_library.execute("SELECT * FROM similar_to(1)")
        assert count_hnsw_scans(synthetic_library) == initial_count + 1
        assert synthetic_library.execute("SHOW hnsw.ef_search").fetchone()[0] == "40"


@pytest.mark.parametrize(
    ("conditions", "is_match", "expected_scan_count"),
    [({"min_size": 100}, lambda ids: ids >= 100, 1), ({"format": "obj"}, lambda ids: ids % 2 == 1, 0)],
)
def test_filtered_prefilter_recalls_top_k(synthetic_library, vectors, conditions, is_match, expected_scan_count):
    ids, scan_count = find_candidates(synthetic_library, conditions)
    ranked_ids = np.argsort(-compute_similarities(vectors)[6]) + 1
    assert scan_count == expected_scan_count
    assert is_match(ids).all()
    assert set(ranked_ids[is_match(ranked_ids)][:20]) <= set(ids)


def test_prefilter_falls_back_to_sorting_if_matches_are_far_from_the_query(synthetic_library, vectors):
    near_ids, far_ids = np.split(np.argsort(-compute_similarities(vectors)[6]) + 1, [300])
    with synthetic_library.transaction(force_rollback=True):
        synthetic_library.execute("UPDATE file SET format = 'ply' WHERE shape_id <> ALL(%s)", [near_ids.tolist()])
        ids, scan_count = find_candidates(synthetic_library, {"format": "ply"})
    assert scan_count == 1
    # Only the sort returns more candidates than were requested.
    assert len(ids) > RERANK_DEPTH
    assert set(far_ids[:20]) <= set(ids) <= set(far_ids)


@pytest.mark.parametrize(
    ("conditions", "expected"),
    [({"format": "obj"}, 0.5), ({"min_size": 1351}, 0.1), ({"folder": "f1", "min_size": 0, "max_size": 0}, 0)],
)
def test_selectivity_estimate_is_unbiased_by_id_patterns(synthetic_library, conditions, expected):
    [(selectivity,)] = synthetic_library.execute("SELECT estimate_selectivity(%s)", [Jsonb(conditions)])
    assert selectivity == pytest.approx(expected, abs=0.05)


def test_fused_inner_product_is_the_weighted_sum_over_descriptors(synthetic_library, vectors):
    [(inner_product,)] = synthetic_library.execute(
        """SELECT inner_product(a.ann_vector, b.ann_vector) FROM fused_vector AS a, fused_vector AS b
           WHERE (a.shape_id, b.shape_id) = (1, 61)"""
    )
    # cells has 0.4 of the weight, and therefore 102 of the 256 dimensions.
    cells, words = vectors["cells"][:, :102], vectors["words"]
    assert inner_product == pytest.approx(cells[0] @ cells[60] + 1.5 * words[0] @ words[60], 1e-2)


def test_same_size_finds_the_nearest_size_whatever_the_sign_of_its_score(synthetic_library):
    query = """SELECT (apply_size_similarity(
                   '{"(100,0.1)", "(110,-0.05)"}', ARRAY[(110, 1, 1, NULL)::shape_size]))[1].shape_id"""
    assert synthetic_library.execute(query).fetchone()[0] == 110
