import numpy as np

from shapedex.duplicates import groups

FINGERPRINT = np.array([1.25, -0.5, -0.25, 0.125, 0.01])
ROWS_READ_QUERY = """SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables
               WHERE relid = 'shapedex.shape'::regclass"""


def insert_shapes(connection, count, seed):
    """Insert `count` shapes whose fingerprints differ by rounding error across a cell boundary. Return the last id."""
    fingerprints = FINGERPRINT + np.random.default_rng(seed).normal(0, 1e-6, (count, 5))
    connection.cursor().executemany(
        """WITH inserted AS (
               INSERT INTO shape (digest, triangles, points, area, extent_x, extent_y, extent_z, fingerprint)
               VALUES (uuid_send(gen_random_uuid()), 12, 8, 1, 1, 1, 1, %s) RETURNING id)
           INSERT INTO duplicate (shape_id) SELECT id FROM inserted""",
        [[row] for row in fingerprints.tolist()],
    )
    connection.execute("ANALYZE shape, duplicate")
    return connection.execute("SELECT max(id) FROM shape").fetchone()[0]


def test_rows_read_per_shape_do_not_grow_with_the_duplicate_count(empty_database):
    row_counts = []
    with empty_database.connect() as connection:
        for count in (1000, 9000):
            shape_id = insert_shapes(connection, count, seed=count)
            with connection.transaction():
                [(initial_count,)] = connection.execute(ROWS_READ_QUERY)
                assert groups.list_candidates(connection, shape_id, representatives_only=False)[0] == 1
                row_counts.append(connection.execute(ROWS_READ_QUERY).fetchone()[0] - initial_count)
    assert 0 < row_counts[1] <= 1.1 * row_counts[0]
