-- Validation of search arguments.

CREATE OR REPLACE FUNCTION validate_request(k integer, method text, filter jsonb) RETURNS void
LANGUAGE plpgsql STABLE SET search_path FROM CURRENT AS $$
DECLARE
    max_k constant integer := 10000;
    -- It is valid even before it has a configuration or a vector space.
    embedding_method constant text := 'learned';
    indexed_methods constant text[] := ARRAY(
        SELECT descriptor FROM vector_space WHERE index_version_id = get_active_version_id() ORDER BY 1);
    -- Without an index, any method is accepted and finds nothing.
    is_unindexed constant boolean := method <> ALL(indexed_methods) AND indexed_methods <> '{}';
BEGIN
    IF k IS NULL OR k NOT BETWEEN 1 AND max_k THEN
        RAISE invalid_parameter_value USING MESSAGE = format(
            'The limit must be from 1 to %s, not %s.', max_k, coalesce(k::text, 'NULL'));
    ELSIF method = embedding_method AND is_unindexed THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format(
            'No shape has a learned embedding yet: %s.', coalesce(
                (SELECT unavailable_reason FROM target_embedding_config),
                'wait for the running ingest, or run `shapedex reindex`'));
    ELSIF method IS NULL OR (method <> get_auto_method() AND is_unindexed) THEN
        RAISE invalid_parameter_value USING MESSAGE = format(
            'There is no method %L. Choose from %s.',
            method, array_to_string(get_auto_method() || indexed_methods, ', '));
    END IF;
    PERFORM validate_filter(filter);
END $$;

-- The distinct shape ids of `examples`, which are excluded from the results. Raises if there are too many.
CREATE OR REPLACE FUNCTION list_example_ids(examples shape_vector[]) RETURNS bigint[]
LANGUAGE plpgsql IMMUTABLE SET search_path FROM CURRENT AS $$
DECLARE
    max_example_count constant integer := 100;
    example_ids constant bigint[] := ARRAY(SELECT DISTINCT shape_id FROM unnest(examples));
BEGIN
    IF cardinality(example_ids) > max_example_count THEN
        RAISE invalid_parameter_value USING MESSAGE = format(
            'A search takes at most %s examples, not %s.', max_example_count, cardinality(example_ids));
    END IF;
    RETURN example_ids;
END $$;
