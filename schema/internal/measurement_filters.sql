-- The filters on measurements. Given a constant filter, the planner evaluates every function here that
-- takes it, and inlines the others.

-- The relative error that rounding of coordinates can cause. A rotated 40 mm part must pass a limit of 40 mm.
CREATE OR REPLACE FUNCTION get_rounding_tolerance() RETURNS double precision LANGUAGE sql IMMUTABLE RETURN 1e-4;

-- The range {low, high} from `low` to `high`, where NULL is unbounded, or NULL if both are NULL.
CREATE OR REPLACE FUNCTION build_range(low double precision, high double precision) RETURNS double precision[]
LANGUAGE sql IMMUTABLE
RETURN CASE WHEN coalesce(low, high) IS NOT NULL THEN ARRAY[
    coalesce(low * (1 - get_rounding_tolerance()), '-Infinity'),
    coalesce(high * (1 + get_rounding_tolerance()), 'Infinity')] END;

-- The range from the filter's min_`quantity` to its max_`quantity`.
CREATE OR REPLACE FUNCTION get_bounds(filter jsonb, quantity text) RETURNS double precision[]
LANGUAGE sql IMMUTABLE
RETURN build_range((filter ->> ('min_' || quantity))::float8, (filter ->> ('max_' || quantity))::float8);

-- The range within `tolerance` of `nominal`. `tolerance` is a number of millimetres, or a percentage such as '5%'.
-- The default must equal DEFAULT_TOLERANCE in shapedex.constants.
CREATE OR REPLACE FUNCTION build_tolerance_range(nominal double precision, tolerance text) RETURNS double precision[]
LANGUAGE sql IMMUTABLE
RETURN (
    SELECT build_range(nominal - margin, nominal + margin)
    FROM coalesce(tolerance, '3%') AS value,
         LATERAL (SELECT rtrim(value, '%')::float8 * CASE WHEN value LIKE '%\%' THEN nominal / 100 ELSE 1 END)
             AS absolute (margin));

-- The filter's dimensions, longest first.
CREATE OR REPLACE FUNCTION list_dimensions(filter jsonb) RETURNS double precision[]
LANGUAGE sql IMMUTABLE
RETURN ARRAY(
    SELECT side::float8 FROM jsonb_array_elements_text(nullif(filter -> 'dimensions', 'null')) AS side ORDER BY 1 DESC);

-- The range for one of list_dimensions, or NULL if there are too few. `index` counts from 0, or from the end if negative.
CREATE OR REPLACE FUNCTION get_dimension_range(filter jsonb, index integer) RETURNS double precision[]
LANGUAGE sql IMMUTABLE
RETURN build_tolerance_range((list_dimensions(filter))[
    1 + index + CASE WHEN index < 0 THEN cardinality(list_dimensions(filter)) ELSE 0 END], filter ->> 'tolerance');

-- Without dimensions, `tolerance` can only be meant for the diameter.
CREATE OR REPLACE FUNCTION get_diameter_range(filter jsonb) RETURNS double precision[]
LANGUAGE sql IMMUTABLE
RETURN build_tolerance_range((filter ->> 'hole_diameter')::float8, coalesce(
    filter ->> 'hole_tolerance', CASE WHEN filter ->> 'dimensions' IS NULL THEN filter ->> 'tolerance' END));

-- The range of the number of holes, or NULL. With hole_diameter, only holes of that diameter count.
CREATE OR REPLACE FUNCTION get_hole_count_range(filter jsonb) RETURNS int4range
LANGUAGE sql IMMUTABLE
RETURN (
    SELECT int4range(low, greatest(low, high + 1))
    FROM least((filter ->> 'holes')::numeric, (filter ->> 'max_holes')::numeric, 1e9) AS upper_bound,
         coalesce(greatest((filter ->> 'holes')::numeric, (filter ->> 'min_holes')::numeric),
                  least((filter ->> 'hole_diameter' IS NOT NULL)::integer, upper_bound)) AS lower_bound,
         LATERAL (SELECT lower_bound::integer, upper_bound::integer) AS bounds (low, high)
    WHERE jsonb_strip_nulls(filter) ?| '{holes,min_holes,max_holes,hole_diameter}');

CREATE OR REPLACE FUNCTION is_in_range(value double precision, bounds double precision[], factor double precision)
RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN value BETWEEN bounds[1] / factor AND bounds[2] / factor;

-- Whether `value`, a length to the power `exponent` in a unit of `scale` millimetres, is within `bounds`, which are in
-- millimetres. An index on `value` can serve a constant `known_scale`, or else the disjunction over all units.
CREATE OR REPLACE FUNCTION is_within(
    value double precision, bounds double precision[], scale double precision, known_scale double precision,
    exponent integer DEFAULT 1)
RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN CASE
    WHEN bounds IS NULL THEN true
    WHEN known_scale IS NOT NULL THEN is_in_range(value, bounds, known_scale ^ exponent)
    ELSE (is_in_range(value, bounds, 1)
          OR is_in_range(value, bounds, get_millimetres_per_unit('cm') ^ exponent)
          OR is_in_range(value, bounds, get_millimetres_per_unit('in') ^ exponent)
          OR is_in_range(value, bounds, get_millimetres_per_unit('m') ^ exponent))
        -- A second use of `scale` would prevent inlining. The bucket is 1 from the lower bound up to the upper.
        AND width_bucket(value * scale ^ exponent, bounds) = 1
END;

-- Quantises a diameter in steps of about 3%, for the inverted index on measurement.hole_buckets.
CREATE OR REPLACE FUNCTION get_hole_bucket(diameter double precision) RETURNS integer
LANGUAGE sql IMMUTABLE
RETURN floor(32 * ln(diameter))::integer;

-- The buckets of which a shape needs at least one to match `filter`; NULL if it needs none.
CREATE OR REPLACE FUNCTION list_required_hole_buckets(filter jsonb, known_scale double precision) RETURNS integer[]
LANGUAGE sql IMMUTABLE
RETURN CASE WHEN (get_diameter_range(filter))[1] > 0 AND lower(get_hole_count_range(filter)) > 0 THEN ARRAY(
    SELECT DISTINCT generate_series(get_hole_bucket(bounds[1] / scale), get_hole_bucket(bounds[2] / scale))
    FROM get_diameter_range(filter) AS bounds, unnest('{mm,cm,in,m}'::text[]) AS unit,
         coalesce(known_scale, get_millimetres_per_unit(unit)) AS scale) END;

-- The shapes that meet the conditions of `filter` on measurements if their unit is `scale` millimetres.
-- `known_scale` repeats `scale` if that is a constant, and is otherwise NULL.
-- A SET clause would prevent inlining, so names are qualified.
CREATE OR REPLACE FUNCTION filter_measurements(filter jsonb, scale double precision, known_scale double precision)
RETURNS TABLE (shape_id bigint)
LANGUAGE sql STABLE AS $$
    SELECT shape_id FROM shapedex.measurement
    WHERE shapedex.is_within(length, shapedex.get_bounds(filter, 'size'), scale, known_scale)
        AND shapedex.is_within(volume, shapedex.get_bounds(filter, 'volume'), scale, known_scale, 3)
        -- Redundant but indexed: a lower bound alone excludes little if any unit is possible.
        AND (filter ->> 'min_size' IS NULL OR known_scale IS NOT NULL
             OR length >= (SELECT (shapedex.get_bounds(filter, 'size'))[1] / shapedex.get_max_scale()))
        AND (filter ->> 'min_volume' IS NULL OR known_scale IS NOT NULL
             OR volume >= (SELECT (shapedex.get_bounds(filter, 'volume'))[1] / shapedex.get_max_scale() ^ 3))
        AND (filter ->> 'dimensions' IS NULL OR hole_count IS NOT NULL AND (
            shapedex.is_within(length, shapedex.get_dimension_range(filter, 0), scale, known_scale)
                AND shapedex.is_within(width, shapedex.get_dimension_range(filter, 1), scale, known_scale)
                AND shapedex.is_within(height, shapedex.get_dimension_range(filter, 2), scale, known_scale)
            -- Fewer than three dimensions can match any of the sides.
            OR shapedex.get_dimension_range(filter, 2) IS NULL AND (
                shapedex.is_within(width, shapedex.get_dimension_range(filter, 0), scale, known_scale)
                    AND shapedex.is_within(height, shapedex.get_dimension_range(filter, 1), scale, known_scale)
                OR shapedex.is_within(length, shapedex.get_dimension_range(filter, -2), scale, known_scale)
                    AND shapedex.is_within(height, shapedex.get_dimension_range(filter, -1), scale, known_scale))))
        AND (shapedex.list_required_hole_buckets(filter, known_scale) IS NULL
             OR hole_buckets && shapedex.list_required_hole_buckets(filter, known_scale))
        AND (shapedex.get_hole_count_range(filter) IS NULL
             OR hole_diameters IS NOT NULL AND hole_count >= lower(shapedex.get_hole_count_range(filter)) AND CASE
                WHEN filter ->> 'hole_diameter' IS NULL THEN hole_count < upper(shapedex.get_hole_count_range(filter))
                -- width_bucket counts the diameters up to its first argument.
                ELSE shapedex.get_hole_count_range(filter) @> (
                    width_bucket((shapedex.get_diameter_range(filter))[2] / scale, hole_diameters)
                    - width_bucket((shapedex.get_diameter_range(filter))[1] / scale, hole_diameters)) END)
$$;
