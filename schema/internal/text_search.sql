-- Search by text: a class, a concept or free text. Python evaluates a class's densities and stores them in class_score.

-- The shapes that have every term of `query_text` in a path, each with the factor by which to multiply its distance
-- from a perfect score. The factor is (smoothing_count + matches) / scale, so rare terms count most.
-- `ranked_ids` are tested even if there are more than max_match_count matches.
CREATE OR REPLACE FUNCTION find_path_matches(query_text text, ranked_ids bigint[], filter jsonb)
RETURNS TABLE (shape_id bigint, factor double precision)
LANGUAGE plpgsql STABLE SET search_path FROM CURRENT SET client_min_messages = warning AS $$
DECLARE
    max_match_count constant integer := 600;
    smoothing_count constant integer := 10;
    -- A match in the stem counts more than one elsewhere in the path, and a match of the whole stem most.
    stem_scale constant double precision := 2000;
    path_scale constant double precision := 1000;
    whole_stem_factor constant double precision := 0.02;
    path_query constant tsquery := build_terms_query(query_text);
    stem_query constant tsquery := regexp_replace(path_query::text, '''(?= |$)', ''':A', 'g')::tsquery;
BEGIN
    RETURN QUERY EXECUTE format($query$
        WITH stem_match AS MATERIALIZED (
            SELECT shape_id, path FROM file WHERE path_terms @@ $1 AND shape_id IS NOT NULL %1$s LIMIT %2$s
        ), path_match AS MATERIALIZED (
            SELECT shape_id FROM file WHERE path_terms @@ $2 AND shape_id IS NOT NULL %1$s LIMIT %2$s
        ), ranked_file AS MATERIALIZED (
            SELECT shape_id, path_terms FROM file WHERE shape_id = ANY($5)
        ), factors AS MATERIALIZED (
            SELECT ($6 + (SELECT count(*) FROM stem_match)) / $7 AS stem_factor,
                   ($6 + (SELECT count(*) FROM path_match)) / $8 AS path_factor
        )
        SELECT shape_id, min(factor) FROM (
            SELECT shape_id, stem_factor * CASE WHEN normalize_terms(get_stem(path)) = $4 THEN $9 ELSE 1 END
            FROM stem_match, factors
            UNION ALL
            SELECT shape_id, path_factor FROM path_match, factors
            UNION ALL
            SELECT shape_id, CASE WHEN path_terms @@ $1 THEN stem_factor ELSE path_factor END
            FROM ranked_file, factors WHERE path_terms @@ $2
        ) AS matches (shape_id, factor) GROUP BY shape_id$query$,
        CASE WHEN filter IS NOT NULL THEN 'AND shape_id IN (SELECT shape_id FROM filter_shapes($3))' END, max_match_count)
    USING stem_query, path_query, filter, normalize_terms(query_text), ranked_ids,
          smoothing_count, stem_scale, path_scale, whole_stem_factor;
END $$;

-- Rank candidates by the weighted mean of up to three scores:
--   the stored class score in `class_ranking_id`, with weight 1 - `text_weight`;
--   the similarity to `text_vectors`, in the learned vector space, with weight `text_weight`;
--   the similarity to `positives`, with weight 1.
-- The candidates are the top `candidate_count` by each score, and `extra_ids`.
CREATE OR REPLACE FUNCTION compute_text_scores(
    class_ranking_id integer, text_vectors shape_vector[], text_weight double precision,
    positives shape_vector[], negatives shape_vector[], candidate_count integer, filter jsonb, extra_ids bigint[])
RETURNS scored_shape[]
LANGUAGE plpgsql STABLE SET search_path FROM CURRENT AS $$
DECLARE
    text_oversampling constant integer := 2;
    -- The default for a candidate that has no stored score.
    min_class_score constant double precision := (
        SELECT min(score) FROM class_score WHERE ranking_id = class_ranking_id);
    candidate_ids bigint[];
BEGIN
    EXECUTE format(
        'SELECT ARRAY(SELECT shape_id FROM class_score AS candidate WHERE ranking_id = $1 %s
                      ORDER BY score DESC, shape_id LIMIT $2)',
        build_filter_clause(filter))
    INTO candidate_ids USING class_ranking_id, candidate_count, filter;
    candidate_ids := candidate_ids || extra_ids;
    IF candidate_count > 0 THEN
        candidate_ids := candidate_ids || find_candidates(text_vectors, text_oversampling * candidate_count, filter)
            || find_candidates(positives, candidate_count, filter);
    END IF;
    candidate_ids := ARRAY(SELECT DISTINCT unnest(candidate_ids));
    RETURN apply_negative_feedback(ARRAY(
        WITH component AS (
            SELECT id AS shape_id, 1 - text_weight AS weight, coalesce(
                (SELECT score FROM class_score WHERE shape_id = id AND ranking_id = class_ranking_id),
                min_class_score) AS score
            FROM unnest(candidate_ids) AS id WHERE min_class_score IS NOT NULL
            UNION ALL SELECT shape_id, text_weight, score FROM compute_similarities(text_vectors, candidate_ids)
            UNION ALL SELECT shape_id, 1, score FROM unnest(compute_exact_scores(positives, candidate_ids))
        )
        SELECT (shape_id, sum(weight * score) / sum(weight))::scored_shape FROM component
        GROUP BY shape_id ORDER BY sum(weight * score) / sum(weight) DESC, shape_id), negatives);
END $$;

-- The k best matches of a class or, if `class_ranking_id` is NULL, of free text. See compute_text_scores for the
-- parameters. The fused method also boosts shapes that have the terms of `query_text` in a path.
CREATE OR REPLACE FUNCTION rank_text(
    query_text text, class_ranking_id integer, text_vectors shape_vector[], text_weight double precision,
    positives shape_vector[], negatives shape_vector[], k integer, method text, diffusion boolean, filter jsonb)
RETURNS TABLE (shape_id bigint, score double precision)
LANGUAGE plpgsql STABLE SET search_path FROM CURRENT AS $$
#variable_conflict use_column
DECLARE
    rerank_depth constant integer := get_rerank_depth();
    dominant_text_weight constant double precision := 0.9;
    example_ids constant bigint[] := list_example_ids(positives || negatives);
    required_count constant integer := k + cardinality(example_ids);
    ranked scored_shape[];
    tail scored_shape[];
    samples shape_vector[];
    graph_method text := method;
BEGIN
    PERFORM validate_request(k, method, filter);
    positives := select_method_vectors(positives, method);
    negatives := select_method_vectors(negatives, method);
    ranked := (compute_text_scores(
        class_ranking_id, text_vectors, text_weight, positives, negatives, rerank_depth, filter, '{}'))[:rerank_depth];
    IF required_count > rerank_depth THEN
        tail := compute_text_scores(
            class_ranking_id, text_vectors, text_weight, positives, negatives, required_count, filter, '{}');
    END IF;
    -- A selective filter or a large k can exhaust a class's stored scores. Its samples then rank the remainder.
    IF cardinality(coalesce(tail, ranked)) < required_count THEN
        samples := (
            SELECT get_class_vectors(class_id, index_version_id, ranking.method)
            FROM ranking WHERE id = class_ranking_id);
        tail := tail || compute_exact_scores(samples, ARRAY(
            SELECT unnest(find_candidates(samples, required_count, filter))
            EXCEPT SELECT unnest(get_shape_ids(ranked || tail))));
    END IF;
    -- If the text vector dominates the scores, diffuse on its vector space's graph, provided that has every shape.
    IF text_weight > dominant_text_weight AND text_vectors <> '{}' AND positives = '{}' AND cardinality(ranked) = (
        SELECT count(*) FROM shape_vector
        WHERE shape_id = ANY(get_shape_ids(ranked)) AND vector_space_id = text_vectors[1].vector_space_id
    ) THEN
        graph_method := (SELECT descriptor FROM vector_space WHERE id = text_vectors[1].vector_space_id);
    END IF;
    ranked := ARRAY(
        SELECT (shape_id, score)::scored_shape FROM finalize_ranking(
            ranked, tail, greatest(k, rerank_depth), graph_method, diffusion, negatives, example_ids));

    RETURN QUERY
    WITH path_match AS (
        SELECT * FROM find_path_matches(query_text, get_shape_ids(ranked[:rerank_depth]), filter)
        WHERE method = get_auto_method() AND shape_id <> ALL(example_ids)
    ), rescored AS (
        -- Path matches outside the re-ranked head.
        SELECT * FROM unnest(compute_text_scores(
            class_ranking_id, text_vectors, text_weight, positives, negatives, 0, filter,
            ARRAY(SELECT shape_id FROM path_match EXCEPT SELECT unnest(get_shape_ids(ranked[:rerank_depth])))))
    )
    SELECT shape_id, coalesce(1 - (1 - coalesce(rescored.score, hit.score, 0)) * factor, hit.score)
    FROM unnest(ranked) WITH ORDINALITY AS hit FULL JOIN path_match USING (shape_id) LEFT JOIN rescored USING (shape_id)
    ORDER BY 2 DESC, ordinality, shape_id LIMIT k;
END $$;
