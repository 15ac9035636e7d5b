-- The vectors of a query. A query is an array of shape_vector rows, one for each example and vector space.
-- Examples that are not in the library, such as uploads and class samples, have negative shape ids.

-- The vectors of indexed shapes in the active index version. A pending shape has none; an unknown id raises.
CREATE OR REPLACE FUNCTION get_shape_vectors(shape_ids bigint[]) RETURNS shape_vector[]
LANGUAGE plpgsql STABLE SET search_path FROM CURRENT SET enable_seqscan = off
SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    version_id constant integer := get_active_version_id();
    unknown_id constant bigint := (
        SELECT min(requested_id) FROM unnest(shape_ids) AS requested_id
        WHERE NOT EXISTS (SELECT FROM shape WHERE id = requested_id));
BEGIN
    IF unknown_id IS NOT NULL THEN
        RAISE no_data_found USING MESSAGE = format('There is no shape with id %s.', unknown_id);
    END IF;
    RETURN ARRAY(
        SELECT shape_vector FROM shape_vector JOIN vector_space ON vector_space.id = vector_space_id
        WHERE shape_id = ANY(shape_ids) AND index_version_id = version_id);
END $$;

-- The rows of `examples` in the vector spaces that `method` uses.
CREATE OR REPLACE FUNCTION select_method_vectors(examples shape_vector[], method text) RETURNS shape_vector[]
LANGUAGE plpgsql STABLE SET search_path FROM CURRENT AS $$
BEGIN
    RETURN ARRAY(
        SELECT example FROM unnest(examples) AS example JOIN vector_space ON vector_space.id = example.vector_space_id
        WHERE method IN (get_auto_method(), descriptor));
END $$;

-- The vectors of a class's samples in the geometric vector spaces that `method` uses.
CREATE OR REPLACE FUNCTION get_class_vectors(target_class_id integer, version_id integer, method text)
RETURNS shape_vector[]
LANGUAGE plpgsql STABLE SET search_path FROM CURRENT AS $$
BEGIN
    RETURN select_method_vectors(ARRAY(
        SELECT (-1 - number, vector_space_id, ann_vector, rerank_vector, NULL, NULL)::shape_vector
        FROM sample_vector JOIN vector_space ON vector_space.id = vector_space_id
        WHERE class_id = target_class_id AND index_version_id = version_id AND is_geometric), method);
END $$;
