-- Re-rank by diffusion on the subgraph that `ranked` induces in the kNN graph of `graph_method`.
--
--   A[i, j] = exp(-(rank of j in the knn list of i) / edge_decay_ranks)
--   W = sqrt(A .* A') + one_way_weight * (A + A')
--   S = D^-1/2 W D^-1/2, where D holds the row sums of W plus degree_offset
--   y[i] = exp(-(rank of i in `ranked`, from 0) / seed_decay_ranks)
--   f <- y + alpha * S f, for iteration_count steps from f = y
--   score <- 1 - (1 - score) / (1 + gain * f / max(f)) ^ gain_exponent
--
-- The distance from a perfect score shrinks by a bounded factor, so no score falls and a duplicate of the query stays
-- first.
CREATE OR REPLACE FUNCTION diffuse_scores(ranked scored_shape[], graph_method text) RETURNS scored_shape[]
LANGUAGE plpgsql STABLE SET search_path FROM CURRENT SET enable_seqscan = off SET enable_bitmapscan = off
SET enable_nestloop = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    edge_decay_ranks constant double precision := 2.5;
    one_way_weight constant real := 0.05;
    degree_offset constant double precision := 0.1;
    seed_decay_ranks constant double precision := 1.5;
    -- Prevents underflow, which is an error.
    max_seed_exponent constant double precision := 40;
    alpha constant double precision := 0.9;
    iteration_count constant integer := 10;
    gain constant double precision := 100;
    gain_exponent constant double precision := 0.7;

    version_id constant integer := get_active_version_id();
    node_count constant integer := cardinality(ranked);
    -- sqrt(A) by rank, as the ':value' suffix of a sparsevec element.
    weight_suffixes constant text[] := ARRAY(
        SELECT ':' || exp(rank / (-2 * edge_decay_ranks))::real FROM generate_series(1, get_knn_list_size()) AS rank);
    -- Sorted, so that width_bucket() maps a shape id to its node index by binary search.
    node_ids bigint[];
    node_scores double precision[];
    seeds double precision[];
    -- The rows of W.
    affinities vector[];
    degrees double precision[];
    -- D^-1/2 f. Iterating on it avoids normalizing W.
    scaled_f vector;
BEGIN
    IF node_count < 2 THEN
        RETURN ranked;
    END IF;
    SELECT array_agg(shape_id), array_agg(score),
           array_agg(exp(-least((ordinality - 1) / seed_decay_ranks, max_seed_exponent)))
    INTO node_ids, node_scores, seeds FROM (SELECT * FROM unnest(ranked) WITH ORDINALITY ORDER BY shape_id) AS node;

    WITH edge AS MATERIALIZED (
        SELECT source, width_bucket(id, node_ids) AS target, rank FROM (
            SELECT width_bucket(shape_id, node_ids) AS source, unnest(neighbour_ids) AS id,
                   generate_subscripts(neighbour_ids, 1) AS rank
            FROM knn_list WHERE shape_id = ANY(node_ids) AND index_version_id = version_id AND method = graph_method
        ) AS neighbour WHERE node_ids[width_bucket(id, node_ids)] = id
    ), adjacency AS (
        -- Each node's row and column of sqrt(A).
        SELECT node, concat('{', outgoing, '}/', node_count)::sparsevec::vector AS outgoing,
               concat('{', incoming, '}/', node_count)::sparsevec::vector AS incoming
        FROM generate_series(1, node_count) AS node
        LEFT JOIN (
            SELECT source AS node, string_agg(target || weight_suffixes[rank], ',') AS outgoing FROM edge GROUP BY 1
        ) AS out_edges USING (node)
        LEFT JOIN (
            SELECT target AS node, string_agg(source || weight_suffixes[rank], ',') AS incoming FROM edge GROUP BY 1
        ) AS in_edges USING (node)
        ORDER BY node OFFSET 0
    )
    SELECT ARRAY(
        SELECT outgoing * incoming
            + (outgoing * outgoing + incoming * incoming)
                * (SELECT array_fill(one_way_weight, ARRAY[node_count])::vector)
        FROM adjacency)
    INTO affinities;
    degrees := ARRAY(
        SELECT inner_product(affinity, (SELECT array_fill(1, ARRAY[node_count])::vector)) + degree_offset
        FROM unnest(affinities) AS affinity);
    seeds := ARRAY(SELECT seed / sqrt(degree) FROM unnest(seeds, degrees) AS node (seed, degree));
    scaled_f := seeds;
    FOR iteration IN 1..iteration_count LOOP
        scaled_f := ARRAY(SELECT unnest(seeds) + alpha * inner_product(unnest(affinities), scaled_f) / unnest(degrees));
    END LOOP;

    RETURN ARRAY(
        SELECT (shape_id, diffused_score)::scored_shape FROM (
            SELECT shape_id, 1 - (1 - score)
                / (1 + gain * value * sqrt(degree) / max(value * sqrt(degree)) OVER ()) ^ gain_exponent
                AS diffused_score
            FROM unnest(node_ids, node_scores, scaled_f::real[], degrees) AS node (shape_id, score, value, degree)
        ) AS node ORDER BY diffused_score DESC, shape_id);
END $$;
