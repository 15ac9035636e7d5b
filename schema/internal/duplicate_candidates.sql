-- Candidate selection for duplicates. Precedence is by descending triangle count, then by id. Each shape is compared
-- only with shapes that precede it.

-- The Chebyshev distance.
CREATE OR REPLACE FUNCTION get_fingerprint_distance(a real[], b real[]) RETURNS real
LANGUAGE sql IMMUTABLE
RETURN greatest(abs(a[1] - b[1]), abs(a[2] - b[2]), abs(a[3] - b[3]), abs(a[4] - b[4]), abs(a[5] - b[5]));

-- The planner inlines this, and it must equal the expressions of the index shape_fingerprint_cell.
CREATE OR REPLACE FUNCTION get_fingerprint_cell(value real) RETURNS integer
LANGUAGE sql IMMUTABLE
RETURN floor(value * 800)::integer;

-- The 20 shapes of highest precedence within `tolerance` of `target`. shape_fingerprint_cell sorts each grid cell
-- by precedence, so the cost does not grow with the number of duplicates.
CREATE OR REPLACE FUNCTION list_fingerprint_matches(target real[], tolerance real) RETURNS SETOF bigint
LANGUAGE plpgsql STABLE ROWS 20 SET search_path FROM CURRENT SET enable_seqscan = off SET enable_bitmapscan = off
SET enable_sort = off SET jit = off AS $$
BEGIN
    RETURN QUERY
    SELECT id
    FROM generate_series(get_fingerprint_cell(target[1] - tolerance), get_fingerprint_cell(target[1] + tolerance)) AS x,
         generate_series(get_fingerprint_cell(target[2] - tolerance), get_fingerprint_cell(target[2] + tolerance)) AS y,
         generate_series(get_fingerprint_cell(target[4] - tolerance), get_fingerprint_cell(target[4] + tolerance)) AS z,
         LATERAL (
             SELECT id, triangles FROM shape
             WHERE get_fingerprint_cell(fingerprint[1]) = x AND get_fingerprint_cell(fingerprint[2]) = y
                 AND get_fingerprint_cell(fingerprint[4]) = z AND get_fingerprint_distance(fingerprint, target) <= tolerance
             ORDER BY triangles DESC, id LIMIT 20
         ) AS cell
    ORDER BY triangles DESC, id LIMIT 20;
END $$;

-- Possible duplicates of the shape `query_id`: its k-NN under each descriptor, and the shapes with the nearest
-- fingerprints, which distinguish similar sizes of a part where the descriptors cannot. The mesh comparison applies
-- the same three thresholds, so shapedex.duplicates.relations defines them and the caller passes them.
CREATE OR REPLACE FUNCTION list_duplicate_candidates(
    query_id bigint, max_distance real, min_remesh_ratio double precision, max_lossy_ratio double precision)
RETURNS TABLE (
    shape_id bigint, has_precedence boolean, triangles integer, distance real, may_be_exact boolean, knn_rank bigint)
LANGUAGE plpgsql STABLE SET search_path FROM CURRENT SET enable_seqscan = off SET jit = off AS $$
#variable_conflict use_column
DECLARE
    query_shape constant shape := (SELECT shape FROM shape WHERE id = query_id);
    -- The fingerprint distance that rounding of coordinates can cause.
    max_exact_distance constant real := 3e-4;
    -- A lossy decimation changes the fingerprint, but preserves the bounding box and remains a near neighbour.
    max_lossy_distance constant real := 1;
    max_lossy_knn_rank constant integer := 5;
    max_lossy_extent_fraction constant double precision := 0.25;
BEGIN
    IF query_shape.fingerprint IS NULL THEN
        RETURN;
    END IF;
    RETURN QUERY
    WITH neighbour AS (
        SELECT id, min(knn_rank) AS knn_rank FROM knn_list, unnest(neighbour_ids) WITH ORDINALITY AS entry (id, knn_rank)
        WHERE shape_id = query_id AND index_version_id = get_active_version_id() GROUP BY id
    ), nearby AS (
        -- The limits are literals so that the cached generic plan can cost them.
        (SELECT id FROM shape WHERE fingerprint[1] >= query_shape.fingerprint[1] ORDER BY fingerprint[1] LIMIT 40)
        UNION (SELECT id FROM shape WHERE fingerprint[1] < query_shape.fingerprint[1]
               ORDER BY fingerprint[1] DESC LIMIT 40)
        UNION SELECT list_fingerprint_matches(query_shape.fingerprint, max_exact_distance)
        UNION SELECT id FROM neighbour
    ), candidate AS (
        SELECT shape.*, get_fingerprint_distance(fingerprint, query_shape.fingerprint) AS distance,
               greatest(triangles, query_shape.triangles) AS fine_count, least(triangles, query_shape.triangles) AS coarse_count
        FROM shape
        WHERE id = ANY(ARRAY(SELECT id FROM nearby UNION SELECT representative_id FROM nearby JOIN duplicate ON shape_id = id))
            AND id <> query_id
    )
    SELECT id, (triangles, -id) > (query_shape.triangles, -query_id), triangles, distance,
           distance <= max_exact_distance, knn_rank
    FROM candidate LEFT JOIN neighbour USING (id),
         LATERAL (SELECT fine_count > min_remesh_ratio * coarse_count) AS comparison (is_remeshed)
    WHERE distance <= CASE WHEN fine_count = coarse_count THEN 10 * max_exact_distance
                           WHEN is_remeshed AND knn_rank IS NOT NULL THEN max_distance ELSE max_distance / 3 END
        OR is_remeshed AND fine_count <= max_lossy_ratio * coarse_count
            AND knn_rank <= max_lossy_knn_rank AND distance <= max_lossy_distance
            AND max_lossy_extent_fraction * query_shape.size >= greatest(
                abs(extent_x - query_shape.extent_x), abs(extent_y - query_shape.extent_y),
                abs(extent_z - query_shape.extent_z));
END $$;
