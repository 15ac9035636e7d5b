-- Search by example: prefilter, exact scores, diffusion. Every interface calls these functions.

-- The first k shapes of the head of `ranked`, after diffusion, then of the remainder of `ranked` and of `tail`,
-- without repeats or `excluded_ids`. Equal shapes are ordered by their distance from `sizes`.
-- Scores are clamped so that they never increase along the list.
CREATE OR REPLACE FUNCTION finalize_ranking(
    ranked scored_shape[], tail scored_shape[], k integer, graph_method text, diffusion boolean,
    negatives shape_vector[], excluded_ids bigint[], sizes shape_size[] DEFAULT '{}')
RETURNS TABLE (shape_id bigint, score double precision)
LANGUAGE plpgsql STABLE SET search_path FROM CURRENT AS $$
#variable_conflict use_column
DECLARE
    rerank_depth constant integer := get_rerank_depth();
    head scored_shape[] := ranked[:rerank_depth];
BEGIN
    IF diffusion THEN
        head := diffuse_scores(head, graph_method);
        -- Diffusion raises the neighbours of negative examples again, so the penalty is applied a second time.
        IF cardinality(negatives) > 0 THEN
            head := ARRAY(
                SELECT (shape_id, diffused.score + penalized.score - original.score)::scored_shape
                FROM unnest(head) AS diffused JOIN unnest(ranked) AS original USING (shape_id)
                JOIN unnest(apply_negative_feedback(ranked[:rerank_depth], negatives)) AS penalized USING (shape_id)
                ORDER BY diffused.score + penalized.score - original.score DESC, shape_id);
        END IF;
    END IF;
    IF cardinality(sizes) > 0 THEN
        head := order_equal_shapes(head, ranked[:rerank_depth], sizes);
    END IF;
    RETURN QUERY
    SELECT hit.shape_id, min(hit.score) OVER (ORDER BY rank)
    FROM (
        SELECT DISTINCT ON (entry.shape_id) entry.shape_id, entry.score, ordinality AS rank
        FROM unnest(head || ranked[rerank_depth + 1:] || tail) WITH ORDINALITY AS entry
        WHERE entry.shape_id <> ALL(excluded_ids) ORDER BY entry.shape_id, ordinality
    ) AS hit
    ORDER BY rank LIMIT k;
END $$;

CREATE OR REPLACE FUNCTION adjust_scores(ranked scored_shape[], negatives shape_vector[], target_sizes shape_size[])
RETURNS scored_shape[]
LANGUAGE sql STABLE
RETURN apply_size_similarity(apply_negative_feedback(ranked, negatives), target_sizes);

-- The k shapes most similar to `examples` and least similar to `negatives`. `exhaustive` skips the prefilter.
-- `sizes` are those of the examples. With `same_size` they are part of the score, and otherwise they break ties.
CREATE OR REPLACE FUNCTION rank_shapes(
    examples shape_vector[], negatives shape_vector[], k integer, method text, diffusion boolean, filter jsonb,
    exhaustive boolean, sizes shape_size[] DEFAULT '{}', same_size boolean DEFAULT false)
RETURNS TABLE (shape_id bigint, score double precision)
LANGUAGE plpgsql STABLE SET search_path FROM CURRENT AS $$
DECLARE
    rerank_depth constant integer := get_rerank_depth();
    -- The geometric and the learned index each retrieve shapes that the other misses. One alone needs more candidates.
    single_index_oversampling constant integer := 3;
    example_ids constant bigint[] := list_example_ids(examples || negatives);
    target_sizes constant shape_size[] := CASE WHEN same_size THEN sizes ELSE '{}' END;
    candidate_count integer;
    candidate_ids bigint[];
    ranked scored_shape[];
    tail scored_shape[];
BEGIN
    PERFORM validate_request(k, method, filter);
    IF same_size AND sizes = '{}' AND examples <> '{}' THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE =
            'same_size needs a measured example. Wait for the running ingest, or run `shapedex reindex`.';
    END IF;
    examples := select_method_vectors(examples, method);
    negatives := select_method_vectors(negatives, method);
    IF exhaustive THEN
        ranked := compute_exact_scores(examples, list_filtered_ids(filter));
        ranked := (adjust_scores(ranked, negatives, target_sizes))[:rerank_depth + k];
    ELSE
        SELECT CASE count(DISTINCT is_geometric) WHEN 2 THEN 1 ELSE single_index_oversampling END * rerank_depth
        INTO candidate_count FROM unnest(examples) JOIN vector_space ON id = vector_space_id;
        candidate_ids := find_candidates(examples, candidate_count, filter);
        IF same_size THEN
            candidate_ids := candidate_ids || find_candidates_by_size(examples, sizes, rerank_depth, filter);
        END IF;
        ranked := (adjust_scores(compute_exact_scores(examples, candidate_ids), negatives, target_sizes))[:rerank_depth];
        IF k + cardinality(example_ids) > rerank_depth AND cardinality(ranked) = rerank_depth THEN
            candidate_ids := CASE WHEN same_size THEN candidate_ids END
                || find_candidates(examples, k + cardinality(example_ids), filter);
            tail := adjust_scores(compute_exact_scores(examples, candidate_ids), negatives, target_sizes);
        END IF;
    END IF;
    -- The graph kernel is too slow for the fused ranking, which uses the descriptor's vector as an approximation.
    IF method <> get_auto_method() AND examples[1].paths IS NOT NULL THEN
        tail := ranked || tail;
        ranked := compute_exact_scores(examples, get_shape_ids(ranked[:rerank_depth]), use_graph_kernel => true);
        ranked := adjust_scores(ranked, negatives, target_sizes);
    END IF;
    -- The graphs ignore size, so diffusion would undo same_size.
    RETURN QUERY SELECT * FROM finalize_ranking(
        ranked, tail, k, method, diffusion AND same_size IS NOT TRUE, negatives, example_ids,
        CASE WHEN same_size THEN '{}' ELSE sizes END);
END $$;
