-- Filters. A filter is a jsonb object with the fields of `Filter` in catalog/filters.py, or NULL for no condition.
-- Lengths are in millimetres. A new key needs a type in validate_filter and a predicate in filter_files or
-- filter_measurements.

-- Raise invalid_parameter_value unless `filter` is NULL or valid. A key whose value is null is no condition.
CREATE OR REPLACE FUNCTION validate_filter(filter jsonb) RETURNS void
LANGUAGE plpgsql IMMUTABLE SET search_path FROM CURRENT AS $$
DECLARE
    types_by_key constant jsonb := '{
        "folder": "string",
        "format": "string",
        "min_size": "number",
        "max_size": "number",
        "dimensions": "lengths",
        "tolerance": "tolerance",
        "min_volume": "number",
        "max_volume": "number",
        "holes": "count",
        "min_holes": "count",
        "max_holes": "count",
        "hole_diameter": "length",
        "hole_tolerance": "tolerance"
    }';
    -- The description of each type, and a JSON path that is true for its values.
    -- JSON has no non-finite numbers, so build_filter gives them as strings.
    definitions_by_type constant jsonb := $json${
        "string": ["a string", "$.type() == 'string'"],
        "number": ["a number", "$.type() == 'number' || $ == 'Infinity' || $ == '-Infinity' || $ == 'NaN'"],
        "count": ["an integer from 0 to 1000000", "$ >= 0 && $ <= 1000000 && $.floor() == $"],
        "length": ["a number from 1e-9 to 1e18", "$ >= 1e-9 && $ <= 1e18"],
        "lengths": ["an array of 1 to 3 numbers from 0 to 1e18",
                    "$.size() >= 1 && $.size() <= 3 && !exists($[*] ? (@.type() != 'number' || @ < 0 || @ > 1e18))"],
        "tolerance": ["a number from 0 to 1e18, or a percentage such as \"5%\"",
                      "$ >= 0 && $ <= 1e18 || $ like_regex '^[0-9]{1,9}([.][0-9]{1,20})?%$'"]
    }$json$;
    key text;
    value jsonb;
    definition jsonb;
BEGIN
    IF filter IS NULL THEN
        RETURN;
    ELSIF jsonb_typeof(filter) <> 'object' THEN
        RAISE invalid_parameter_value USING MESSAGE = format('filter must be a JSON object, not %s.', filter);
    END IF;
    FOR key, value IN SELECT * FROM jsonb_each(filter) LOOP
        IF NOT types_by_key ? key THEN
            RAISE invalid_parameter_value USING MESSAGE = format(
                'There is no filter key %L. Choose from %s.',
                key, (SELECT string_agg(name, ', ' ORDER BY name) FROM jsonb_object_keys(types_by_key) AS name));
        END IF;
        definition := definitions_by_type -> (types_by_key ->> key);
        IF value <> 'null' AND value @@ ('strict ' || translate(definition ->> 1, '''', '"'))::jsonpath IS NOT TRUE THEN
            RAISE invalid_parameter_value USING MESSAGE = format('%s must be %s, not %s.', key, definition ->> 0, value);
        END IF;
    END LOOP;
    FOREACH key IN ARRAY '{size,volume,holes}'::text[] LOOP
        IF (filter ->> ('min_' || key))::float8 > (filter ->> ('max_' || key))::float8 THEN
            RAISE invalid_parameter_value USING MESSAGE = format(
                'min_%1$s (%2$s) must not exceed max_%1$s (%3$s).',
                key, (filter ->> ('min_' || key))::float8, (filter ->> ('max_' || key))::float8);
        END IF;
    END LOOP;
    IF isempty(get_hole_count_range(filter)) THEN
        RAISE invalid_parameter_value USING MESSAGE = format(
            'holes (%s) must be from min_holes to max_holes.', filter -> 'holes');
    END IF;
END $$;

-- An absolute `directory` is a path prefix. A relative one matches at any depth.
CREATE OR REPLACE FUNCTION is_in_directory(path text, directory text) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN CASE
    WHEN directory IS NULL OR directory = '' THEN true
    -- '0' is the character after '/', so this is a range of the primary key.
    WHEN directory ^@ '/'
        THEN path COLLATE "C" >= rtrim(directory, '/') || '/' AND path COLLATE "C" < rtrim(directory, '/') || '0'
    ELSE strpos(path, '/' || rtrim(directory, '/') || '/') > 0
END;

-- The value of file.format for an extension such as 'STP' or '.stl'.
-- The aliases must equal FORMAT_BY_ALIAS in shapedex.io.formats.
CREATE OR REPLACE FUNCTION normalize_format(extension text) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN coalesce(
    '{"stp": "step", "stpz": "step", "stepz": "step", "p21": "step", "igs": "iges", "laz": "las"}'::jsonb
        ->> lower(ltrim(extension, '.')),
    lower(ltrim(extension, '.')));

-- Each indexed file that meets the conditions of `filter` on its path and format.
-- A SET clause would prevent inlining, so names are qualified. Given a constant, the planner folds away absent keys.
CREATE OR REPLACE FUNCTION filter_files(filter jsonb) RETURNS TABLE (shape_id bigint, file_id bigint, scale float8)
LANGUAGE sql STABLE AS $$
    SELECT shape_id, id, scale FROM shapedex.scaled_file
    WHERE shape_id IS NOT NULL
        AND shapedex.is_in_directory(path, filter ->> 'folder')
        -- Redundant but indexed: every path under a relative directory contains that directory's terms.
        AND CASE WHEN filter ->> 'folder' ~ '^[^/]' AND numnode(shapedex.build_terms_query(filter ->> 'folder')) > 0
                 THEN path_terms @@ shapedex.build_terms_query(filter ->> 'folder') ELSE true END
        AND (filter ->> 'format' IS NULL OR format = shapedex.normalize_format(filter ->> 'format'))
$$;

CREATE OR REPLACE FUNCTION get_measurement_conditions(filter jsonb) RETURNS jsonb
LANGUAGE sql IMMUTABLE
RETURN coalesce(jsonb_strip_nulls(filter) - 'folder' - 'format', '{}');

-- Each file that matches `filter`. Given a constant, the planner keeps only one of the two branches.
CREATE OR REPLACE FUNCTION filter_shapes(filter jsonb) RETURNS TABLE (shape_id bigint, file_id bigint)
LANGUAGE sql STABLE AS $$
    SELECT shape_id, file_id FROM shapedex.filter_files(filter) WHERE shapedex.get_measurement_conditions(filter) = '{}'
    UNION ALL
    SELECT shape_id, file_id
    FROM shapedex.filter_files(filter) JOIN shapedex.filter_measurements(filter, scale, NULL) USING (shape_id)
    WHERE shapedex.get_measurement_conditions(filter) <> '{}'
$$;

-- A FROM item that has the shape_id of each match of `filter`, for a dynamic query that has `filter` as $3.
-- If every file is in millimetres, conditions on measurements need no lookup of each shape's files.
CREATE OR REPLACE FUNCTION build_filter_source(filter jsonb) RETURNS text
LANGUAGE sql STABLE
RETURN CASE WHEN filter = get_measurement_conditions(filter) AND get_max_scale() = 1
    THEN 'filter_measurements($3, 1, 1)' ELSE 'filter_shapes($3)' END;

-- NULL if `filter` has no condition, so that the search takes the unfiltered plans.
CREATE OR REPLACE FUNCTION normalize_filter(filter jsonb) RETURNS jsonb
LANGUAGE sql IMMUTABLE
RETURN nullif(nullif(jsonb_strip_nulls(filter), '{}'), 'null');

-- The filter for the arguments of similar_to, similar_to_all and matching, whose signatures are fixed.
CREATE OR REPLACE FUNCTION build_filter(folder text, format text, min_size float8, max_size float8) RETURNS jsonb
LANGUAGE sql STABLE
RETURN normalize_filter(
    jsonb_build_object('folder', folder, 'format', format, 'min_size', min_size, 'max_size', max_size));

-- A condition for a dynamic query that has `filter` as $3 and a relation `candidate`; NULL without a filter.
-- OFFSET 0 forces one lookup for each candidate, so the cost does not depend on the size of the library.
CREATE OR REPLACE FUNCTION build_filter_clause(filter jsonb) RETURNS text
LANGUAGE sql STABLE
RETURN CASE WHEN filter IS NOT NULL THEN format(
    'AND EXISTS (SELECT FROM %s AS match WHERE match.shape_id = candidate.shape_id OFFSET 0)',
    build_filter_source(filter)) END;

CREATE OR REPLACE FUNCTION list_filtered_ids(filter jsonb) RETURNS bigint[]
LANGUAGE plpgsql STABLE SET search_path FROM CURRENT SET jit = off AS $$
DECLARE
    shape_ids bigint[];
BEGIN
    EXECUTE format('SELECT ARRAY(SELECT DISTINCT shape_id FROM %s ORDER BY 1)', build_filter_source(filter))
    INTO shape_ids USING 0, 0, filter;
    RETURN shape_ids;
END $$;

-- The fraction of shapes that match `filter`, estimated from a low-discrepancy sample of ids, which does not alias
-- with periodic patterns in them.
CREATE OR REPLACE FUNCTION estimate_selectivity(filter jsonb) RETURNS double precision
LANGUAGE plpgsql STABLE SET search_path FROM CURRENT SET enable_seqscan = off SET jit = off AS $$
DECLARE
    sample_size constant integer := 200;
    inverse_golden_ratio constant numeric := 0.618034;
    selectivity double precision;
BEGIN
    EXECUTE format($query$
        SELECT count(*) / $4::numeric FROM generate_series(1, $4) AS step, LATERAL (
            SELECT id FROM shape WHERE id >= $1 + floor(($2 - $1 + 1) * (step * $5 %% 1))::bigint ORDER BY id LIMIT 1
        ) AS candidate (shape_id) WHERE true %s$query$, build_filter_clause(filter))
    INTO selectivity
    USING (SELECT min(id) FROM shape), (SELECT max(id) FROM shape), filter, sample_size, inverse_golden_ratio;
    RETURN selectivity;
END $$;
