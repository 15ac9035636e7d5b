-- Row counts without a table scan. The counters are 'shape', 'file' and 'vector_space ID'.

CREATE OR REPLACE FUNCTION get_row_count(counter_name text) RETURNS bigint
LANGUAGE sql STABLE
RETURN (SELECT coalesce(sum(delta), 0) FROM row_count_delta WHERE name = counter_name);

-- The number of shape_vector rows in a vector space; 0 if `space_id` is NULL.
CREATE OR REPLACE FUNCTION get_vector_count(space_id integer) RETURNS bigint
LANGUAGE sql STABLE
RETURN get_row_count('vector_space ' || space_id);

-- The trigger's argument is an SQL expression that gives the counter name of a changed row.
CREATE OR REPLACE FUNCTION record_row_count_delta() RETURNS trigger
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    EXECUTE format('INSERT INTO row_count_delta SELECT %s, $1 * count(*) FROM changed_rows GROUP BY 1', TG_ARGV[0])
    USING CASE TG_OP WHEN 'INSERT' THEN 1 ELSE -1 END;
    RETURN NULL;
END $$;

DO $$
DECLARE
    definition record;
BEGIN
    FOR definition IN
        SELECT *
        FROM (VALUES ('shape', '''shape'''), ('file', '''file'''),
                     ('shape_vector', '''vector_space '' || vector_space_id')) AS counter (table_name, name_expression),
             (VALUES ('insert', 'NEW'), ('delete', 'OLD')) AS event (operation, transition)
    LOOP
        EXECUTE format(
            'CREATE OR REPLACE TRIGGER count_%1$ss AFTER %1$s ON %2$I REFERENCING %3$s TABLE AS changed_rows
             FOR EACH STATEMENT EXECUTE FUNCTION record_row_count_delta(%4$L)',
            definition.operation, definition.table_name, definition.transition, definition.name_expression);
    END LOOP;
END $$;
