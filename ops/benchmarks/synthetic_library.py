"""Extend a small real library to any size by bulk-loading synthetic shapes.

Each synthetic shape has unique vectors (see `synthetic_vectors`), which the production code indexes. Its descriptor
values and Reeb graphs are copied from its source shape, and its mesh and thumbnail from the library's smallest shape.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from binary_copy import copy_columns, encode_arrays, encode_half_vectors, encode_repeated_text, encode_scalars
from harness import Instance
from shapedex.cad.measurements import MEASUREMENT_VERSION
from shapedex.constants import EDGE_METHOD, EMBEDDING_METHOD, FUSED_METHOD
from shapedex.db.connection import Connection
from shapedex.index import backlog, hnsw, shape_vectors
from shapedex.index.versions import IndexVersion, get_active_version
from shapedex.io.formats import READER_VERSION
from synthetic_vectors import NEIGHBOUR_COUNT, DescriptorVectors, compute_dendrogram_ranks, generate_vectors

NOUNS = ["bracket", "dragon", "chair", "gear", "vase", "lamp", "hook", "tower", "knight", "holder", "clip", "wheel"]
_HOLE_DIAMETERS = [2, 2.5, 3, 3.2, 4, 4.5, 5, 6, 8, 10, 12, 22]
_HOLE_COUNTS = [1, 1, 2, 2, 3, 4, 4, 6, 8]
_DIRECTORY_COUNT = 100
_BATCH_SIZE = 20_000
_FUSED_BATCH_SIZE = 1000
# k-NN lists are exact within a partition of at least this many related shapes.
_PARTITION_SIZE = 1500
_LOADER_THREAD_COUNT = 2
# The geometric distance below which the weights of the embedding and the edge histogram are attenuated.
_ATTENUATION_DISTANCE = 0.15


def read_vectors(connection: Connection) -> tuple[np.ndarray, dict[str, DescriptorVectors]]:
    """Return the sorted shape ids, and their rerank vectors by descriptor name."""
    [(id_list,)] = connection.execute("SELECT array_agg(id ORDER BY id) FROM shape")
    shape_ids, vectors_by_name = np.array(id_list), {}
    # The substring omits the 4-byte header of a halfvec.
    query = """SELECT string_agg(substr(halfvec_send(rerank_vector), 5), '' ORDER BY shape_id) FROM shape_vector
               WHERE vector_space_id = %s AND shape_id BETWEEN %s AND %s"""
    for space in _require_active_version(connection).spaces:
        data = bytearray()
        for rows in _split_into_batches(len(shape_ids), _BATCH_SIZE):
            first_id, last_id = shape_ids[rows][[0, -1]].tolist()
            [(batch_data,)] = connection.execute(query, [space.id, first_id, last_id], binary=True)
            data += batch_data
        vectors = np.frombuffer(data, ">f2").reshape(len(shape_ids), -1).astype(np.float32)
        descriptor, reflections = space.config.descriptor, space.projection.get_reflections().astype(np.float32)
        vectors_by_name[descriptor.name] = DescriptorVectors(vectors, reflections, descriptor.weight)
    return shape_ids, vectors_by_name


def fuse_scores(
    scores: dict[str, np.ndarray], descriptors: dict[str, DescriptorVectors], pair_confidences: np.ndarray
) -> np.ndarray:
    """Fuse `scores` by the formula in docs/methods.md. This is an independent reference for the SQL function.

    `scores` are inner products of rerank vectors, so those of `EDGE_METHOD` include the factor `pair_confidences`.
    """
    weights = {name: descriptors[name].weight for name in scores}
    geometric_names = scores.keys() - {EMBEDDING_METHOD, EDGE_METHOD}
    geometric_scores = np.asarray(
        sum(weights[name] * scores[name] for name in geometric_names) / sum(weights[name] for name in geometric_names)
    )
    total_weights = sum(weights.values()) - weights[EDGE_METHOD] * (1 - pair_confidences)
    mean_scores = sum(weight * scores[name] for name, weight in weights.items()) / total_weights
    attenuation = np.minimum(1, (1 - geometric_scores) / _ATTENUATION_DISTANCE) ** 2
    return np.asarray(geometric_scores + (mean_scores - geometric_scores) * attenuation)


def add_synthetic_shapes(instance: Instance, total_count: int) -> None:
    """Add shapes to `instance`, which must have embeddings, until it has `total_count`."""
    with instance.connect() as connection:
        version = _require_active_version(connection)
        real_ids, real_vectors = read_vectors(connection)
        if total_count <= len(real_ids) + NEIGHBOUR_COUNT:
            raise ValueError(f"total_count must exceed {len(real_ids) + NEIGHBOUR_COUNT}, not {total_count}.")
        source_indices, vectors = generate_vectors(real_vectors, total_count - len(real_ids))
        shape_ids = real_ids[-1] + 1 + np.arange(len(source_indices))
        source_ranks = compute_dendrogram_ranks(real_vectors)[source_indices]
        gin_definitions = _drop_search_indexes(connection)
        # TOAST holds most of the bytes. In a library that grew over days, autovacuum would have processed it already.
        for table in ("descriptor", "geometry", "shape_vector"):
            connection.execute(f"ALTER TABLE {table} SET (toast.autovacuum_enabled = off)")
        connection.execute(
            "CREATE UNLOGGED TABLE synthetic (shape_id bigint PRIMARY KEY, source_id bigint, directory_index bigint)"
        )
        copy_columns(
            connection,
            "synthetic",
            shape_id=encode_scalars(shape_ids),
            source_id=encode_scalars(real_ids[source_indices]),
            directory_index=encode_scalars(source_ranks * _DIRECTORY_COUNT // len(real_ids)),
        )
        connection.execute("ANALYZE synthetic")

    def run_loader(load_rows: Callable[[Connection], None]) -> None:
        with instance.connect() as connection:
            # This disables triggers, and with them the foreign key check of each row.
            connection.execute("SET session_replication_role = replica; SET synchronous_commit = off")
            load_rows(connection)

    loaders: list[Callable[[Connection], None]] = [
        _load_descriptor_values,
        partial(_load_vectors, version, shape_ids, vectors),
        partial(_load_knn_lists, version, shape_ids, vectors, source_ranks, real_vectors),
        _load_shapes,
    ]
    with ThreadPoolExecutor(_LOADER_THREAD_COUNT) as executor:
        list(executor.map(run_loader, loaders))
    with instance.connect() as connection:
        connection.execute("DROP TABLE synthetic")
        _update_counts(connection)
        connection.execute("VACUUM (ANALYZE, PROCESS_TOAST false)")
        for definition in gin_definitions:
            connection.execute(definition)
        for space in version.spaces:
            hnsw.build_vector_index(connection, space)
        hnsw.build_fused_index(connection, version.id)
        backlog.advance_watermarks(connection)
        connection.execute("CHECKPOINT")


def _require_active_version(connection: Connection) -> IndexVersion:
    version = get_active_version(connection)
    assert version is not None
    return version


def _split_into_batches(row_count: int, batch_size: int) -> list[slice]:
    return [slice(start, start + batch_size) for start in range(0, row_count, batch_size)]


def _drop_search_indexes(connection: Connection) -> list[str]:
    """Drop the GIN and HNSW indexes, and return the definitions of the former."""
    indexes = connection.execute(
        "SELECT indexname, indexdef FROM pg_indexes WHERE schemaname = 'shapedex' AND indexdef ~ 'USING (gin|hnsw)'"
    ).fetchall()
    for index in indexes:
        connection.execute(f"DROP INDEX {index.indexname}")
    return [index.indexdef for index in indexes if "USING gin" in index.indexdef]


def _update_counts(connection: Connection) -> None:
    """Recompute the counters of the disabled triggers, and mark all fitted models as current to prevent a refit."""
    connection.execute(
        """DELETE FROM row_count_delta;
           INSERT INTO row_count_delta
           SELECT 'shape', count(*) FROM shape UNION ALL SELECT 'file', count(*) FROM file
           UNION ALL SELECT 'vector_space ' || vector_space_id, count(*) FROM shape_vector GROUP BY 1;
           UPDATE index_version SET (library_size, last_shape_id) = (SELECT count(*), max(id) FROM shape);
           UPDATE descriptor_config SET library_size = get_row_count('shape');
           UPDATE vector_space SET fit_shape_count = get_row_count('shape')"""
    )


def _load_descriptor_values(connection: Connection) -> None:
    connection.execute(
        """INSERT INTO descriptor SELECT synthetic.shape_id, descriptor_config_id, value
           FROM synthetic JOIN descriptor ON descriptor.shape_id = source_id"""
    )


def _load_shapes(connection: Connection) -> None:
    """Paths are /data/groupN/dirM/…. A group has about 10% of the shapes and a directory 1%, all of them related.

    Formats are random: about 1% are STEP, 10% OBJ and the rest STL.
    """
    connection.execute(
        f"""SELECT setseed(0);
        INSERT INTO shape (id, digest, triangles, points, area, extent_x, extent_y, extent_z, fingerprint)
        OVERRIDING SYSTEM VALUE
        SELECT shape_id, sha256(int8send(shape_id)), triangles * (0.5 + random()), points, area * scale ^ 2,
               extent_x * scale, extent_y * scale, extent_z * scale,
               ARRAY(SELECT element + random_normal(0, 0.1) + 0 * shape_id FROM unnest(fingerprint) AS element)
        FROM (SELECT *, 10 ^ (3 * random()) AS scale FROM synthetic) AS synthetic JOIN shape ON id = source_id
        ORDER BY shape_id;
        SELECT setval(pg_get_serial_sequence('shape', 'id'), max(id)) FROM shape;
        INSERT INTO duplicate (shape_id, representative_id) SELECT shape_id, shape_id FROM synthetic;
        INSERT INTO geometry (shape_id, mesh, thumbnail, upright) SELECT synthetic.shape_id, mesh, thumbnail, upright
        FROM synthetic, (SELECT * FROM geometry ORDER BY length(mesh) LIMIT 1) AS smallest;
        INSERT INTO file (path, format, bytes, stat_signature, reader_version, digest, shape_id, path_terms)
        SELECT path, format, 1000 + shape_id, '', {READER_VERSION}, sha256(int8send(shape_id)), shape_id,
               build_path_terms(path)
        FROM (SELECT *, CASE WHEN random() < 0.01 THEN 'step' WHEN random() < 0.1 THEN 'obj' ELSE 'stl' END AS format
              FROM synthetic) AS synthetic,
             format('/data/group%s/dir%s/%s %s.%s', directory_index / 10, directory_index,
                    (ARRAY{NOUNS})[1 + source_id % {len(NOUNS)}], shape_id, format) AS path"""
    )
    _load_measurements(connection)


def _load_measurements(connection: Connection) -> None:
    """Each side of the source's box varies by 30%. Half of the shapes have holes, in one or two groups of one size."""
    connection.execute(
        f"""INSERT INTO hole
        SELECT shape_id, row_number() OVER (PARTITION BY shape_id ORDER BY diameter DESC), diameter, 3, true,
               '{{0,0,0}}', '{{0,0,1}}'
        FROM (SELECT shape_id, (ARRAY{_HOLE_DIAMETERS})[1 + floor({len(_HOLE_DIAMETERS)} * random())] AS diameter,
                     (ARRAY{_HOLE_COUNTS})[1 + floor({len(_HOLE_COUNTS)} * random())] AS hole_count
              FROM (SELECT shape_id, generate_series(1, floor(4 * random())::integer - 1) FROM synthetic) AS pattern
              OFFSET 0) AS pattern, generate_series(1, hole_count)
        ORDER BY shape_id;
        INSERT INTO measurement
        SELECT id, sides[1], sides[2], sides[3], sides[1] * sides[2] * sides[3] * (0.05 + 0.5 * random()),
               {MEASUREMENT_VERSION}, holes.*
        FROM synthetic JOIN shape ON id = shape_id,
             LATERAL (SELECT ARRAY(SELECT unnest(ARRAY[extent_x, extent_y, extent_z]) * (0.7 + 0.6 * random())
                                   ORDER BY 1 DESC) OFFSET 0) AS box (sides),
             LATERAL (SELECT count(*), coalesce(array_agg(diameter ORDER BY diameter), '{{}}'),
                             array_agg(DISTINCT get_hole_bucket(diameter))
                      FROM hole WHERE shape_id = id) AS holes
        ORDER BY id"""
    )


def _load_vectors(
    version: IndexVersion, shape_ids: np.ndarray, vectors: dict[str, np.ndarray], connection: Connection
) -> None:
    rng, embedding_space = np.random.default_rng(0), version.select_embedding_space()
    assert embedding_space is not None
    connection.execute(
        """CREATE TEMPORARY TABLE batch (
               shape_id bigint, vector_space_id bigint, rerank_vector halfvec, ann_vector halfvec)"""
    )
    for rows in _split_into_batches(len(shape_ids), _BATCH_SIZE):
        batch_ids = shape_ids[rows]
        # As after an ingest, a shape's geometric rows are adjacent on disk, and its embedding is stored later.
        for spaces in (version.select_geometric_spaces(), [embedding_space]):
            connection.execute("TRUNCATE batch")
            for space in spaces:
                projection = space.projection
                rerank_vectors = vectors[space.config.descriptor.name][rows].astype(np.float32)
                rerank_vectors *= rng.choice(projection.get_reflections(), len(batch_ids))
                columns = {
                    "shape_id": encode_scalars(batch_ids),
                    "vector_space_id": encode_scalars(np.full(len(batch_ids), space.id)),
                    "rerank_vector": encode_half_vectors(rerank_vectors),
                }
                if projection.needs_ann_vectors:
                    columns["ann_vector"] = encode_half_vectors(projection.to_ann_vectors(rerank_vectors))
                copy_columns(connection, "batch", **columns)
            connection.execute(
                """INSERT INTO shape_vector (shape_id, vector_space_id, ann_vector, rerank_vector, nodes, paths)
                   SELECT shape_id, vector_space_id, ann_vector, rerank_vector, nodes, paths
                   FROM batch JOIN synthetic USING (shape_id), LATERAL (
                       SELECT nodes, paths FROM shape_vector
                       WHERE shape_id = source_id AND vector_space_id = batch.vector_space_id OFFSET 0) AS source
                   ORDER BY 1, 2"""
            )
        for fused_rows in _split_into_batches(len(batch_ids), _FUSED_BATCH_SIZE):
            shape_vectors.write_fused_vectors(connection, version.id, batch_ids[fused_rows].tolist())


def _load_knn_lists(
    version: IndexVersion,
    shape_ids: np.ndarray,
    vectors: dict[str, np.ndarray],
    source_ranks: np.ndarray,
    real_vectors: dict[str, DescriptorVectors],
    connection: Connection,
) -> None:
    methods, list_shape = (
        (*(name for name in vectors if name != EDGE_METHOD), FUSED_METHOD),
        (len(shape_ids), NEIGHBOUR_COUNT),
    )
    neighbour_ids = {method: np.empty(list_shape, np.int64) for method in methods}
    neighbour_scores = {method: np.empty(list_shape, np.float32) for method in methods}
    partition_count = max(1, len(shape_ids) // _PARTITION_SIZE)
    for partition in np.array_split(np.argsort(source_ranks, kind="stable"), partition_count):
        blocks = {name: matrix[partition].astype(np.float32) for name, matrix in vectors.items()}
        scores_by_method = {name: block @ block.T for name, block in blocks.items()}
        confidences = np.linalg.norm(blocks[EDGE_METHOD], axis=1)
        scores_by_method[FUSED_METHOD] = fuse_scores(scores_by_method, real_vectors, np.outer(confidences, confidences))
        for method in methods:
            scores = scores_by_method[method]
            np.fill_diagonal(scores, -np.inf)
            nearest = np.argpartition(scores, -NEIGHBOUR_COUNT, axis=1)[:, -NEIGHBOUR_COUNT:]
            nearest = np.take_along_axis(nearest, np.argsort(-np.take_along_axis(scores, nearest, 1)), 1)
            neighbour_ids[method][partition] = shape_ids[partition][nearest]
            neighbour_scores[method][partition] = np.take_along_axis(scores, nearest, 1)
    for rows in _split_into_batches(len(shape_ids), _BATCH_SIZE):
        row_count = len(shape_ids[rows])
        for method in methods:
            copy_columns(
                connection,
                "knn_list",
                shape_id=encode_scalars(shape_ids[rows]),
                index_version_id=encode_scalars(np.full(row_count, version.id), ">i4"),
                method=encode_repeated_text(method, row_count),
                neighbour_ids=encode_arrays(neighbour_ids[method][rows], ">i8"),
                scores=encode_arrays(neighbour_scores[method][rows], ">f4"),
            )
