-- Users' views depend on these functions, so their signatures never change.
-- The SQL functions have no SET clause, so that the planner inlines them. Their names are therefore qualified.

CREATE OR REPLACE FUNCTION search_by_shapes(
    shape_ids bigint[], k integer DEFAULT 20, method text DEFAULT 'auto', diffusion boolean DEFAULT true,
    filter jsonb DEFAULT NULL, unlike bigint[] DEFAULT '{}', same_size boolean DEFAULT false)
RETURNS TABLE (shape_id bigint, score double precision)
LANGUAGE sql STABLE ROWS 20 AS $$
    SELECT * FROM shapedex.rank_shapes(
        shapedex.get_shape_vectors(shape_ids), shapedex.get_shape_vectors(unlike), k, method, diffusion,
        shapedex.normalize_filter(filter), exhaustive => false, sizes => shapedex.get_shape_sizes(shape_ids),
        same_size => same_size)
$$;
COMMENT ON FUNCTION search_by_shapes(bigint[], integer, text, boolean, jsonb, bigint[], boolean)
IS 'The k shapes most similar to one or more indexed shapes, best first.';

CREATE OR REPLACE FUNCTION search_by_class(
    name text, k integer DEFAULT 20, method text DEFAULT 'auto', diffusion boolean DEFAULT true,
    filter jsonb DEFAULT NULL, also_like bigint[] DEFAULT '{}', unlike bigint[] DEFAULT '{}')
RETURNS TABLE (shape_id bigint, score double precision)
LANGUAGE plpgsql STABLE ROWS 20 SET search_path FROM CURRENT AS $$
#variable_conflict use_variable
DECLARE
    -- The weight of the learned embedding against the geometric densities. A common object is recognized better from
    -- its name alone than from its generator's samples. For a concept, only geometry represents the adjective.
    name_only_text_weight constant double precision := 0.999;
    concept_text_weight constant double precision := 0.3;
    class_text_weight constant double precision := 0.7;
    version_id constant integer := get_active_version_id();
    target record;
BEGIN
    IF name IS NULL THEN
        RETURN;
    END IF;
    filter := normalize_filter(filter);
    PERFORM validate_request(k, method, filter);
    SELECT class.name, class.source, ranking.id AS ranking_id, ARRAY(
        SELECT (-1, vector_space_id, ann_vector, rerank_vector, NULL, NULL)::shape_vector
        FROM sample_vector JOIN vector_space ON vector_space.id = vector_space_id
        WHERE class_id = class.id AND index_version_id = version_id AND NOT is_geometric
            AND method IN (get_auto_method(), descriptor)
    ) AS text_vectors, EXISTS (
        SELECT FROM density JOIN descriptor_config ON descriptor_config.id = descriptor_config_id
        WHERE class_id = class.id AND NOT is_geometric AND sample_values = '{}'
    ) AS is_name_only
    INTO target
    FROM class LEFT JOIN ranking ON class_id = class.id AND index_version_id = version_id AND ranking.method = method
    WHERE class.normalized_name = normalize_name(name);
    IF NOT FOUND OR (target.ranking_id IS NULL AND target.text_vectors = '{}' AND version_id IS NOT NULL) THEN
        RAISE no_data_found USING MESSAGE = format(
            'No class or concept called %1$L is trained. Search for it once with `shapedex find %1$L`, or over HTTP.',
            name);
    END IF;
    RETURN QUERY SELECT * FROM rank_text(
        target.name, target.ranking_id, target.text_vectors,
        CASE WHEN target.is_name_only THEN name_only_text_weight
             WHEN target.source = 'concept' THEN concept_text_weight
             ELSE class_text_weight END,
        get_shape_vectors(also_like), get_shape_vectors(unlike), k, method, diffusion, filter);
END $$;
COMMENT ON FUNCTION search_by_class(text, integer, text, boolean, jsonb, bigint[], bigint[])
IS 'The k best matches of a trained class or concept, best first.';

CREATE OR REPLACE FUNCTION similar_to_all(
    shape_ids bigint[], k integer DEFAULT 20, method text DEFAULT 'auto', diffusion boolean DEFAULT true,
    folder text DEFAULT NULL, format text DEFAULT NULL,
    min_size double precision DEFAULT NULL, max_size double precision DEFAULT NULL, unlike bigint[] DEFAULT '{}')
RETURNS TABLE (shape_id bigint, score double precision)
LANGUAGE sql STABLE ROWS 20 AS $$
    SELECT * FROM shapedex.search_by_shapes(
        shape_ids, k, method, diffusion, shapedex.build_filter(folder, format, min_size, max_size), unlike)
$$;
COMMENT ON FUNCTION similar_to_all(bigint[], integer, text, boolean, text, text, float8, float8, bigint[])
IS 'search_by_shapes, with the filter as separate arguments.';

CREATE OR REPLACE FUNCTION similar_to(
    shape_id bigint, k integer DEFAULT 20, method text DEFAULT 'auto', diffusion boolean DEFAULT true,
    folder text DEFAULT NULL, format text DEFAULT NULL,
    min_size double precision DEFAULT NULL, max_size double precision DEFAULT NULL, unlike bigint[] DEFAULT '{}')
RETURNS TABLE (shape_id bigint, score double precision)
LANGUAGE sql STABLE ROWS 20 AS $$
    SELECT * FROM shapedex.search_by_shapes(
        ARRAY[shape_id], k, method, diffusion, shapedex.build_filter(folder, format, min_size, max_size), unlike)
$$;
COMMENT ON FUNCTION similar_to(bigint, integer, text, boolean, text, text, float8, float8, bigint[])
IS 'search_by_shapes for one shape, with the filter as separate arguments.';

CREATE OR REPLACE FUNCTION matching(
    name text, k integer DEFAULT 20, method text DEFAULT 'auto', diffusion boolean DEFAULT true,
    folder text DEFAULT NULL, format text DEFAULT NULL,
    min_size double precision DEFAULT NULL, max_size double precision DEFAULT NULL,
    also_like bigint[] DEFAULT '{}', unlike bigint[] DEFAULT '{}')
RETURNS TABLE (shape_id bigint, score double precision)
LANGUAGE sql STABLE ROWS 20 AS $$
    SELECT * FROM shapedex.search_by_class(
        name, k, method, diffusion, shapedex.build_filter(folder, format, min_size, max_size), also_like, unlike)
$$;
COMMENT ON FUNCTION matching(text, integer, text, boolean, text, text, float8, float8, bigint[], bigint[])
IS 'search_by_class, with the filter as separate arguments.';
