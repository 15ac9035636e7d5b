-- Fused vectors, which let one HNSW index serve all geometric descriptors.

CREATE OR REPLACE AGGREGATE concatenate_vectors(halfvec) (SFUNC = halfvec_concat, STYPE = halfvec);

-- Concatenate each example's geometric ANN vectors, so that the inner product approximates the fused score.
-- A descriptor contributes leading dimensions in proportion to its weight, scaled by the weight's square root.
-- The edge histogram contributes its rerank vector, whose norm is its confidence.
CREATE OR REPLACE FUNCTION fuse_vectors(examples shape_vector[], version_id integer)
RETURNS TABLE (shape_id bigint, ann_vector halfvec)
LANGUAGE plpgsql STABLE SET search_path FROM CURRENT AS $$
#variable_conflict use_column
DECLARE
    -- The dimensions of fused_vector.ann_vector.
    fused_dimensions constant integer := 256;
    -- The edge histogram has few significant components. At its exact weight, parts with the same edges would displace
    -- a remeshed duplicate from the candidates.
    edge_dimensions constant integer := 24;
    edge_weight constant double precision := 0.5;
    padding constant halfvec := array_fill(0, ARRAY[fused_dimensions])::halfvec;
BEGIN
    RETURN QUERY
    WITH space AS (
        SELECT id, descriptor, is_edge, CASE WHEN is_edge THEN edge_weight ELSE weight END AS weight
        FROM vector_space, LATERAL (SELECT descriptor = get_edge_method()) AS kind (is_edge)
        WHERE index_version_id = version_id AND is_geometric
    ), allocation AS (
        -- No scale is below 1, since halfvec underflow is an error.
        SELECT id, descriptor, is_edge, sqrt(weight / min(weight) OVER ()) AS scale,
               CASE WHEN is_edge THEN edge_dimensions ELSE least(get_ann_dimensions(), floor(
                   (fused_dimensions - edge_dimensions * count(*) FILTER (WHERE is_edge) OVER ())
                   * weight / sum(weight) FILTER (WHERE NOT is_edge) OVER ()))::integer END AS length
        FROM space
    ), segment AS MATERIALIZED (
        SELECT id, descriptor, is_edge, length, array_fill(scale, ARRAY[length])::halfvec AS scales FROM allocation
    ), scaled AS MATERIALIZED (
        SELECT shape_id, vector_space_id,
               subvector(coalesce(CASE WHEN NOT is_edge THEN ann_vector END, rerank_vector), 1, length) * scales
                   AS ann_vector
        FROM unnest(examples) JOIN segment ON id = vector_space_id
    )
    -- A missing descriptor's segment is zero.
    SELECT example.shape_id, subvector(
        concatenate_vectors(coalesce(ann_vector, scales - scales) ORDER BY descriptor) || padding, 1, fused_dimensions)
    FROM (SELECT DISTINCT shape_id FROM scaled) AS example CROSS JOIN segment
    LEFT JOIN scaled ON scaled.shape_id = example.shape_id AND vector_space_id = segment.id
    GROUP BY example.shape_id;
END $$;
