"""The fusion's adaptation to machine parts, in a library that also has freeform shapes."""

from copy import replace
from pathlib import Path

import numpy as np
import pytest
from trimesh import creation

from models import build_flanged_sleeve, build_freeform_solid, convert_mesh, save_mesh, transform_randomly
from shapedex.geometry.pose import normalize_pose
from shapedex.index.versions import get_active_version
from shapedex.ingest.stages.projection import _fit_to_sample
from support import open_library

LENGTHS = (0.6, 2, 9)


@pytest.fixture(scope="module")
def indexed_database(create_database, migrated_template, tmp_path_factory):
    directory, database = tmp_path_factory.mktemp("parts"), create_database(migrated_template)
    for length in LENGTHS:
        save_mesh(build_flanged_sleeve(length), directory / f"flanged/{length}.stl")
        save_mesh(creation.annulus(1, 1.4, length), directory / f"plain/{length}.stl")
    save_mesh(build_freeform_solid(), directory / "freeform/0.stl")
    with open_library(database) as library:
        library.ingest(directory)
    return database


def get_ids(library, family):
    return [shape.id for shape in library.shapes.list() if Path(shape.paths[0]).parent.name == family]


@pytest.mark.parametrize("method", ["auto", "edges"])
def test_part_retrieves_its_family_in_other_lengths(library, method):
    hits = library.search(build_flanged_sleeve(4), limit=3, method=method, diffusion=False)
    assert {hit.id for hit in hits} == set(get_ids(library, "flanged"))


def test_coarser_duplicate_ranks_first(library):
    [hit] = library.search(transform_randomly(build_flanged_sleeve(2, sections=16), 0), limit=1)
    assert hit.paths[0].endswith("flanged/2.stl")
    assert 0.95 < hit.score <= 1


def test_edge_weight_is_scaled_by_both_confidences(library, connection):
    query_id, [freeform_id] = get_ids(library, "flanged")[0], get_ids(library, "freeform")
    hits = library.search(query_id, diffusion=False)
    assert len(hits) == 2 * len(LENGTHS)
    for hit in hits:
        query = "SELECT descriptor, score FROM compute_similarities(get_shape_vectors(%s::bigint[]), %s::bigint[])"
        scores = dict(connection.execute(query, [[query_id], [hit.id]]).fetchall())
        vectors = library.embeddings([query_id, hit.id], method="edges").vectors
        assert scores["edges"] == pytest.approx(vectors[0] @ vectors[1], abs=1e-3)
        geometric_score = np.average([scores["cells"], scores["words"], scores["reeb"]], weights=[0.4, 0.6, 0.15])
        edge_weight = 2 * (0.01 if hit.id == freeform_id else 1)
        mean_score = np.average([geometric_score, scores["edges"]], weights=[1.15, edge_weight])
        attenuation = min(1, (1 - geometric_score) / 0.15) ** 2
        assert hit.score == pytest.approx(geometric_score + (mean_score - geometric_score) * attenuation, abs=1e-3)


def test_exported_edge_vectors_have_unit_length(library, connection):
    rows = connection.execute("SELECT l2_norm(embedding) FROM embeddings WHERE method = 'edges'").fetchall()
    np.testing.assert_allclose(rows, np.ones((2 * len(LENGTHS) + 1, 1)), atol=1e-3)
    assert np.linalg.norm(library.embed(build_freeform_solid(), method="edges")) == pytest.approx(1)


def test_confidence_is_reduced_in_a_library_with_few_machine_parts(create_database, indexed_database):
    with create_database(indexed_database).connect() as connection:
        [space] = get_active_version(connection, "edges").spaces
        connection.execute(
            """UPDATE descriptor SET value = (
                   SELECT value FROM descriptor JOIN file USING (shape_id)
                   WHERE descriptor_config_id = %(id)s AND path ~ 'freeform/0')
               WHERE descriptor_config_id = %(id)s""",
            {"id": space.config.id},
        )
        refitted = replace(space, projection=_fit_to_sample(connection, space.config))
    value = space.config.descriptor.compute(normalize_pose(convert_mesh(build_flanged_sleeve(2))), {})
    norms = [np.linalg.norm(item.encode_values({1: value})[0].rerank_vector.to_list()) for item in (space, refitted)]
    assert norms == pytest.approx([1, 0.02], rel=1e-2)
