-- Exact similarity of examples and candidates. A ranking is an array of scored_shape, best first.

CREATE OR REPLACE FUNCTION get_shape_ids(ranked scored_shape[]) RETURNS bigint[]
LANGUAGE sql IMMUTABLE
RETURN ARRAY(SELECT shape_id FROM unnest(ranked));

-- A row for each example, candidate and descriptor. `score` is the cosine, maximized over the reflections.
-- The descriptor's weight is in either `geometric` or `attenuated` (see fuse_scores), and the other is NULL.
-- The weight of the edge histogram is multiplied by both shapes' confidences.
CREATE OR REPLACE FUNCTION compute_similarities(examples shape_vector[], candidate_ids bigint[])
RETURNS TABLE (
    example_id bigint, shape_id bigint, descriptor text,
    geometric double precision, attenuated double precision, score double precision)
LANGUAGE plpgsql STABLE SET search_path FROM CURRENT SET enable_seqscan = off SET enable_bitmapscan = off
SET enable_mergejoin = off SET enable_nestloop = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
#variable_conflict use_column
DECLARE
    -- Prevents division by zero.
    min_norm constant double precision := 1e-6;
    space_ids constant integer[] := ARRAY(SELECT DISTINCT vector_space_id FROM unnest(examples));
BEGIN
    RETURN QUERY
    WITH example AS MATERIALIZED (
        SELECT example_vector.shape_id, vector_space_id, descriptor,
               CASE WHEN is_geometric AND descriptor <> get_edge_method() THEN weight END AS geometric,
               CASE WHEN NOT is_geometric OR descriptor = get_edge_method() THEN weight END AS attenuated,
               CASE WHEN descriptor = get_edge_method() THEN greatest(l2_norm(rerank_vector), min_norm) END AS confidence,
               ARRAY(SELECT rerank_vector * signs FROM unnest(reflections) AS signs) AS reflected
        FROM unnest(examples) AS example_vector JOIN vector_space ON vector_space.id = vector_space_id
    )
    -- In half precision a duplicate's cosine can exceed 1. greatest() ignores the NULLs of absent reflections.
    SELECT example.shape_id, shape_vector.shape_id, descriptor, geometric,
           CASE WHEN confidence IS NULL THEN attenuated
                ELSE attenuated * confidence * greatest(l2_norm(rerank_vector), min_norm) END, least(1, CASE
        WHEN confidence IS NOT NULL
        THEN inner_product(reflected[1], rerank_vector) / (confidence * greatest(l2_norm(rerank_vector), min_norm))
        WHEN cardinality(reflected) = 1 THEN inner_product(reflected[1], rerank_vector)
        ELSE greatest(
            inner_product(reflected[1], rerank_vector), inner_product(reflected[2], rerank_vector),
            inner_product(reflected[3], rerank_vector), inner_product(reflected[4], rerank_vector),
            inner_product(reflected[5], rerank_vector), inner_product(reflected[6], rerank_vector),
            inner_product(reflected[7], rerank_vector), inner_product(reflected[8], rerank_vector)) END)
    FROM shape_vector JOIN example USING (vector_space_id)
    WHERE shape_vector.shape_id = ANY(candidate_ids) AND shape_vector.vector_space_id = ANY(space_ids);
END $$;

-- The weighted mean of a pair's scores, from the weighted sums and total weights of each kind of descriptor.
-- The learned embedding depends on the estimated upright orientation, and the edge histogram on the tessellation.
-- So that a duplicate scores 1, their weight falls quadratically to 0 as the other descriptors' score approaches 1.
CREATE OR REPLACE FUNCTION fuse_scores(
    geometric_sum double precision, geometric_weight double precision,
    attenuated_sum double precision, attenuated_weight double precision)
RETURNS double precision
LANGUAGE sql IMMUTABLE
RETURN coalesce(
    geometric_sum / geometric_weight + (attenuated_sum / attenuated_weight - geometric_sum / geometric_weight)
        * attenuated_weight / (attenuated_weight + geometric_weight)
        * least(1, (1 - geometric_sum / geometric_weight) / get_attenuation_distance()) ^ 2,
    geometric_sum / geometric_weight,
    attenuated_sum / attenuated_weight);

-- A row for each path of a shape_vector's bag. `point` concatenates the attributes of the path's n nodes, and
-- `decay`, -1 / 2n, is the coefficient of the squared distance in the Gaussian kernel.
CREATE OR REPLACE FUNCTION unnest_path_bag(nodes halfvec[], paths real[])
RETURNS TABLE (channel integer, point halfvec, decay double precision, weight double precision)
LANGUAGE sql IMMUTABLE AS $$
    SELECT paths[i][1]::integer,
           CASE WHEN c > 0 THEN nodes[a] || nodes[b] || nodes[c] WHEN b > 0 THEN nodes[a] || nodes[b] ELSE nodes[a] END,
           -0.5::float8 / (1 + (b > 0)::integer + (c > 0)::integer), paths[i][5]::float8
    FROM generate_subscripts(paths, 1) AS i,
         LATERAL (VALUES (paths[i][2]::integer + 1, paths[i][3]::integer + 1, paths[i][4]::integer + 1))
             AS node (a, b, c)
$$;

-- The exact Gaussian kernel between the bags of paths of each example and each candidate.
CREATE OR REPLACE FUNCTION compute_graph_kernels(examples shape_vector[], candidate_ids bigint[])
RETURNS TABLE (example_id bigint, shape_id bigint, score double precision)
LANGUAGE plpgsql STABLE SET search_path FROM CURRENT SET enable_seqscan = off SET enable_mergejoin = off SET jit = off
AS $$
DECLARE
    -- exp() raises an error on underflow.
    min_exponent constant double precision := -50;
    example shape_vector;
BEGIN
    FOREACH example IN ARRAY examples LOOP
        RETURN QUERY
        WITH example_path AS MATERIALIZED (
            SELECT * FROM unnest_path_bag(example.nodes, example.paths)
        ), candidate AS MATERIALIZED (
            -- Slicing detoasts each array once, instead of at every subscript.
            SELECT shape_vector.shape_id, nodes[:], paths[:][:] FROM shape_vector
            WHERE shape_vector.shape_id = ANY(candidate_ids) AND vector_space_id = example.vector_space_id
        ), candidate_path AS MATERIALIZED (
            SELECT candidate.shape_id, path.* FROM candidate, unnest_path_bag(nodes, paths) AS path
        )
        SELECT example.shape_id, candidate_path.shape_id, least(1, sum(
            example_path.weight * candidate_path.weight * exp(greatest(
                example_path.decay * halfvec_l2_squared_distance(example_path.point, candidate_path.point),
                min_exponent))))
        FROM candidate_path JOIN example_path USING (channel) GROUP BY candidate_path.shape_id;
    END LOOP;
END $$;

-- Rank candidates by (mean + max) / 2 of their scores over the examples, which favours shapes that resemble all the
-- examples but retains those that resemble one. `use_graph_kernel` replaces the cosines by the graph kernel.
CREATE OR REPLACE FUNCTION compute_exact_scores(
    examples shape_vector[], candidate_ids bigint[], use_graph_kernel boolean DEFAULT false)
RETURNS scored_shape[]
LANGUAGE plpgsql STABLE SET search_path FROM CURRENT AS $$
BEGIN
    RETURN ARRAY(
        SELECT (shape_id, (avg(similarity) + max(similarity)) / 2)::scored_shape
        FROM (
            SELECT shape_id,
                   fuse_scores(sum(geometric * score), sum(geometric), sum(attenuated * score), sum(attenuated))
                       AS similarity
            FROM compute_similarities(examples, candidate_ids) WHERE NOT use_graph_kernel GROUP BY shape_id, example_id
            UNION ALL
            SELECT shape_id, score FROM compute_graph_kernels(examples, candidate_ids) WHERE use_graph_kernel
        ) AS pair
        GROUP BY shape_id ORDER BY avg(similarity) + max(similarity) DESC, shape_id);
END $$;

-- Re-rank with negative examples. Where a shape's greatest similarity to one of `negatives` exceeds its score, the
-- excess is subtracted from the score.
CREATE OR REPLACE FUNCTION apply_negative_feedback(ranked scored_shape[], negatives shape_vector[])
RETURNS scored_shape[]
LANGUAGE plpgsql STABLE SET search_path FROM CURRENT AS $$
DECLARE
    -- Lower similarities are noise, and are not penalized.
    min_similarity constant double precision := 0.3;
BEGIN
    IF cardinality(negatives) = 0 THEN
        RETURN ranked;
    END IF;
    RETURN ARRAY(
        WITH pair AS (
            SELECT shape_id,
                   fuse_scores(sum(geometric * score), sum(geometric), sum(attenuated * score), sum(attenuated))
                       AS similarity
            FROM compute_similarities(negatives, get_shape_ids(ranked)) GROUP BY shape_id, example_id
        ), penalized AS (
            SELECT shape_id, score - greatest(max(similarity) - greatest(score, min_similarity), 0) AS score
            FROM unnest(ranked) LEFT JOIN pair USING (shape_id) GROUP BY shape_id, score
        )
        SELECT (shape_id, score)::scored_shape FROM penalized ORDER BY score DESC, shape_id);
END $$;
