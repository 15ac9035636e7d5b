-- Maintenance of the kNN graphs: one for each descriptor, and one for their fusion. The edge histogram has none:
-- many shapes have equal histograms, so its lists would be arbitrary.

-- Compute and store a shape's knn lists. With `update_neighbours`, also insert the shape into the lists of its
-- candidates, wherever it scores high enough.
CREATE OR REPLACE FUNCTION update_knn_list(target_shape_id bigint, version_id integer, update_neighbours boolean)
RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT SET enable_seqscan = off SET jit = off AS $$
DECLARE
    list_size constant integer := get_knn_list_size();
    fused_candidate_count constant integer := 64;
    -- The fused vectors alone would miss neighbours in the graph of a single geometric descriptor.
    descriptor_candidate_count constant integer := 32;
    examples constant shape_vector[] := ARRAY(
        SELECT shape_vector FROM shape_vector JOIN vector_space ON vector_space.id = vector_space_id
        WHERE shape_id = target_shape_id AND index_version_id = version_id);
    candidate_ids constant bigint[] := ARRAY(
        SELECT unnest(find_candidates(examples, fused_candidate_count, NULL))
        UNION SELECT unnest(find_candidates(ARRAY[example], descriptor_candidate_count, NULL))
              FROM unnest(examples) AS example JOIN vector_space ON id = vector_space_id
              WHERE is_geometric AND descriptor <> get_edge_method()
        EXCEPT SELECT target_shape_id);
    ranked record;
BEGIN
    -- Either row may have been deleted since the job was queued.
    PERFORM FROM shape, index_version WHERE shape.id = target_shape_id AND index_version.id = version_id FOR KEY SHARE;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    FOR ranked IN
        WITH edge AS (
            SELECT coalesce(descriptor, get_auto_method()) AS method, shape_id,
                   fuse_scores(sum(geometric * score), sum(geometric), sum(attenuated * score), sum(attenuated))::real
                       AS score
            FROM compute_similarities(examples, candidate_ids) GROUP BY shape_id, ROLLUP (descriptor)
        )
        SELECT method, array_agg(shape_id ORDER BY score DESC, shape_id) AS shape_ids,
               array_agg(score ORDER BY score DESC, shape_id) AS scores
        FROM edge WHERE method <> get_edge_method() GROUP BY method
        UNION ALL SELECT get_auto_method(), '{}', '{}' WHERE candidate_ids = '{}'
        ORDER BY method
    LOOP
        -- Rows, including the target's, are locked in a fixed order, so that concurrent calls cannot deadlock.
        WITH affected AS (
            SELECT shape_id, ranked.scores[array_position(ranked.shape_ids, shape_id)] AS score FROM knn_list
            WHERE shape_id = ANY(target_shape_id || CASE WHEN update_neighbours THEN ranked.shape_ids END)
                AND index_version_id = version_id AND method = ranked.method
                AND (target_shape_id = ANY(shape_id || neighbour_ids)
                     OR ranked.scores[array_position(ranked.shape_ids, shape_id)]
                        > coalesce(scores[list_size], '-Infinity'))
            ORDER BY shape_id FOR UPDATE
        )
        UPDATE knn_list SET (neighbour_ids, scores) = (
            SELECT (array_agg(id ORDER BY score DESC, id))[:list_size],
                   (array_agg(score ORDER BY score DESC, id))[:list_size]
            FROM (
                SELECT * FROM unnest(neighbour_ids, scores) AS neighbour (id, score) WHERE id <> target_shape_id
                UNION ALL SELECT target_shape_id, affected.score
            ) AS merged)
        FROM affected
        WHERE knn_list.shape_id = affected.shape_id AND index_version_id = version_id AND method = ranked.method
            AND affected.shape_id <> target_shape_id;

        INSERT INTO knn_list
        VALUES (target_shape_id, version_id, ranked.method, ranked.shape_ids[:list_size], ranked.scores[:list_size])
        ON CONFLICT (shape_id, index_version_id, method)
        DO UPDATE SET neighbour_ids = excluded.neighbour_ids, scores = excluded.scores, is_stale = false;
    END LOOP;
END $$;
