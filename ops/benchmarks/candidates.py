"""Time duplicate candidate selection and the duplicate report against the number of scaled duplicates of one shape.

Rows are bulk-loaded, each with the fingerprint of a real scaled mesh, so no descriptor is computed.
"""

import argparse
import time

import numpy as np
import trimesh

from harness import create_instance, report_result
from shapedex.duplicates.comparison.normalized_mesh import NormalizedMesh
from shapedex.duplicates.groups import list_candidates
from shapedex.duplicates.report import find_duplicates
from shapedex.geometry.mesh import canonicalize_mesh

REPRESENTATIVE_ID = 1
INSERT_DUPLICATE = f"""
    WITH new_shape AS (
        INSERT INTO shape (digest, triangles, points, area, extent_x, extent_y, extent_z, fingerprint)
        VALUES (uuid_send(gen_random_uuid()), 1, 1, 1, 1, 1, 1, %(fingerprint)s) RETURNING id, digest
    ), new_duplicate AS (
        INSERT INTO duplicate (shape_id, representative_id, relation, scale, deviation)
        SELECT id, {REPRESENTATIVE_ID}, CASE WHEN id <> {REPRESENTATIVE_ID} THEN 'scaled' END, %(scale)s, 0
        FROM new_shape
    )
    INSERT INTO file (path, format, bytes, stat_signature, digest, shape_id, path_terms, extras)
    SELECT format('/models/%%s.stl', id), 'stl', 1000, id, digest, id, '', '{{}}' FROM new_shape"""


def measure_seconds(shape_count: int) -> tuple[float, float]:
    """Return the time to select the candidates of every duplicate, and the time to build the report."""
    mesh, rows = trimesh.creation.annulus(3, 10, 4), []
    for scale in np.random.default_rng(0).uniform(0.1, 10, shape_count).tolist():
        scaled_mesh = canonicalize_mesh(mesh.vertices * scale, np.array(mesh.faces))
        rows.append({"fingerprint": NormalizedMesh(scaled_mesh).compute_fingerprint(), "scale": scale})
    with create_instance() as instance, instance.connect() as connection:
        connection.cursor().executemany(INSERT_DUPLICATE, rows)
        connection.execute("ANALYZE")
        start = time.perf_counter()
        for shape_id in range(REPRESENTATIVE_ID + 1, shape_count + 1):
            assert list_candidates(connection, shape_id, representatives_only=False)[0] == REPRESENTATIVE_ID
        report_start = time.perf_counter()
        assert len(find_duplicates(connection).groups[0].members) == shape_count
        return report_start - start, time.perf_counter() - report_start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs=2, type=int, default=[1000, 10_000], help="the two numbers of duplicates")
    small_size, large_size = parser.parse_args().sizes
    rows = zip(("Candidates", "Report"), measure_seconds(small_size), measure_seconds(large_size), strict=True)
    for label, small_seconds, large_seconds in rows:
        report_result(
            f"{label}: {small_size:,} duplicates, {large_size:,}, ratio",
            f"{small_seconds:.2f} s, {large_seconds:.2f} s, {large_seconds / small_seconds:.1f}",
        )


if __name__ == "__main__":
    main()
