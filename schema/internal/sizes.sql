-- Real size in the ranking, and in its hits. A size is a shape_size, in millimetres.

-- The size of each of `shape_ids` that is measured, in the unit of its first file.
CREATE OR REPLACE FUNCTION get_shape_sizes(shape_ids bigint[]) RETURNS shape_size[]
LANGUAGE plpgsql STABLE SET search_path FROM CURRENT SET enable_seqscan = off
SET plan_cache_mode = force_generic_plan SET jit = off AS $$
BEGIN
    RETURN ARRAY(
        SELECT DISTINCT ON (shape_id) (length, width, height, volume)::shape_size FROM measured_file
        WHERE shape_id = ANY(shape_ids) AND is_measured ORDER BY shape_id, NOT is_verified, path);
END $$;

-- The sum of the sides' absolute log ratios. Volume has a small weight: it separates wall thicknesses, but a
-- simplified model of a part has another volume. Sides are padded, since a flat shape has no height.
CREATE OR REPLACE FUNCTION get_size_distance(a shape_size, b shape_size) RETURNS double precision
LANGUAGE sql IMMUTABLE
RETURN abs(ln(a.length / b.length))
    + abs(ln((a.width + 0.002 * a.length) / (b.width + 0.002 * b.length)))
    + abs(ln((a.height + 0.002 * a.length) / (b.height + 0.002 * b.length)))
    + 0.1 * least(1, coalesce(abs(ln(nullif(a.volume, 0) / nullif(b.volume, 0))), 0));

-- From 1 for equal sizes, through 0.9 for a side that differs by 3%, to 0.1 for twice the size.
CREATE OR REPLACE FUNCTION get_size_similarity(distance double precision) RETURNS double precision
LANGUAGE sql IMMUTABLE
RETURN 1 / (1 + 4 * distance);

-- For each of `shape_ids`, the least distance of one of its files from one of `sizes`, and the least distance once
-- both are scaled to the same length.
CREATE OR REPLACE FUNCTION compute_size_distances(shape_ids bigint[], sizes shape_size[])
RETURNS TABLE (shape_id bigint, distance double precision, proportion_distance double precision)
LANGUAGE plpgsql STABLE SET search_path FROM CURRENT SET enable_seqscan = off
SET plan_cache_mode = force_generic_plan SET jit = off AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    WITH candidate AS MATERIALIZED (
        SELECT DISTINCT shape_id, length, width, height, volume FROM measured_file WHERE shape_id = ANY(shape_ids)
    )
    SELECT shape_id, min(get_size_distance((length, width, height, volume), sizes[i])),
           min(get_size_distance((length * ratio, width * ratio, height * ratio, volume * ratio ^ 3), sizes[i]))
    FROM candidate, generate_subscripts(sizes, 1) AS i, LATERAL (SELECT sizes[i].length / length) AS scaling (ratio)
    GROUP BY shape_id;
END $$;

-- Multiply each score by its shape's similarity to the nearest of `sizes`, if there are any.
-- Scores are first mapped to [0, 1]. They are relative to the library's mean, so among many sizes of one part, a rough
-- model scores about 0 with all of them, and the ratios of its scores are noise.
CREATE OR REPLACE FUNCTION apply_size_similarity(ranked scored_shape[], sizes shape_size[]) RETURNS scored_shape[]
LANGUAGE plpgsql STABLE SET search_path FROM CURRENT AS $$
BEGIN
    IF cardinality(sizes) = 0 THEN
        RETURN ranked;
    END IF;
    RETURN ARRAY(
        SELECT (shape_id, sized_score)::scored_shape
        FROM unnest(ranked) JOIN compute_size_distances(get_shape_ids(ranked), sizes) USING (shape_id),
             LATERAL (SELECT greatest(1 + score, 0) / 2 * get_size_similarity(distance)) AS sized (sized_score)
        ORDER BY sized_score DESC, shape_id);
END $$;

-- Candidates that match `filter` and have about one of `sizes`. The vectors ignore size, so without these, a library
-- with many sizes of a part would fill the candidates with the wrong ones.
CREATE OR REPLACE FUNCTION find_candidates_by_size(
    examples shape_vector[], sizes shape_size[], candidate_count integer, filter jsonb)
RETURNS bigint[]
LANGUAGE plpgsql STABLE SET search_path FROM CURRENT AS $$
DECLARE
    tolerances constant text[] := '{4%,15%}';
BEGIN
    RETURN ARRAY(
        SELECT unnest(find_candidates(examples, candidate_count, coalesce(filter, '{}') || jsonb_build_object(
            'dimensions', ARRAY[length, width, height], 'tolerance', tolerance)))
        FROM (SELECT DISTINCT length, width, height FROM unnest(sizes)) AS size, unnest(tolerances) AS tolerance
        WHERE filter ->> 'dimensions' IS NULL);
END $$;

-- Give equal shapes in `ranked` the best of their scores, and order them by their distance from `sizes`.
-- Shapes are equal if they are verified as exact duplicates at any scale, or if both match the query: in their
-- `exact_scores`, and in their proportions. The latter also covers two tessellations of one design.
CREATE OR REPLACE FUNCTION order_equal_shapes(ranked scored_shape[], exact_scores scored_shape[], sizes shape_size[])
RETURNS scored_shape[]
LANGUAGE plpgsql STABLE SET search_path FROM CURRENT SET enable_seqscan = off
SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    min_match_score constant double precision := 0.99;
    max_proportion_distance constant double precision := 0.01;
    -- Smaller differences of distance are rounding error, and leave the order unchanged.
    distance_step constant double precision := 0.002;
    -- No shape has this id.
    query_group_id constant bigint := 0;
    match_ids constant bigint[] := ARRAY(SELECT shape_id FROM unnest(exact_scores) WHERE score >= min_match_score);
    ranked_ids constant bigint[] := get_shape_ids(ranked);
    members constant duplicate[] := ARRAY(
        SELECT duplicate FROM duplicate
        WHERE shape_id = ANY(ranked_ids) AND shape_id <> representative_id AND relation <> 'near');
BEGIN
    IF cardinality(match_ids) < 2 AND cardinality(members) = 0 THEN
        RETURN ranked;
    END IF;
    RETURN ARRAY(
        WITH grouped AS (
            SELECT shape_id, score, ordinality, distance, CASE
                WHEN bool_or(shape_id = ANY(match_ids) AND proportion_distance <= max_proportion_distance)
                     OVER (PARTITION BY coalesce(representative_id, shape_id))
                THEN query_group_id ELSE coalesce(representative_id, shape_id) END AS group_id
            FROM unnest(ranked) WITH ORDINALITY LEFT JOIN unnest(members) AS member USING (shape_id)
            LEFT JOIN compute_size_distances(
                match_ids || ARRAY(SELECT unnest(ARRAY[shape_id, representative_id]) FROM unnest(members)), sizes)
                USING (shape_id)
        )
        SELECT (shape_id, max(score) OVER whole_group)::scored_shape FROM grouped
        WINDOW whole_group AS (PARTITION BY group_id)
        ORDER BY min(ordinality) OVER whole_group, round(distance / distance_step), ordinality);
END $$;

-- The first k shapes that match `filter`, for a query with neither examples nor words. Given three dimensions, they
-- are scored by their similarity to those.
CREATE OR REPLACE FUNCTION rank_by_filter(k integer, filter jsonb, excluded_ids bigint[])
RETURNS TABLE (shape_id bigint, score double precision)
LANGUAGE plpgsql STABLE SET search_path FROM CURRENT SET plan_cache_mode = force_custom_plan SET jit = off AS $$
#variable_conflict use_column
DECLARE
    sides constant double precision[] := list_dimensions(filter);
BEGIN
    PERFORM validate_request(k, get_auto_method(), filter);
    IF cardinality(sides) = 3 THEN
        RETURN QUERY SELECT shape_id, get_size_similarity(distance)
        FROM compute_size_distances(list_filtered_ids(filter), ARRAY[(sides[1], sides[2], sides[3], NULL)::shape_size])
        WHERE shape_id <> ALL(excluded_ids) ORDER BY distance, shape_id LIMIT k;
    ELSE
        RETURN QUERY SELECT DISTINCT shape_id, 1::float8 FROM filter_shapes(filter)
        WHERE shape_id <> ALL(excluded_ids) ORDER BY shape_id LIMIT k;
    END IF;
END $$;

-- A shape's paths, and its lengths in millimetres in the unit of the first path. Files that match `filter` come
-- first, then those nearest to `target_size`. `relative_sizes` has each path's size divided by the first's.
-- With a filter or `same_size`, files in which the shape has another size are omitted.
CREATE OR REPLACE FUNCTION summarize_shape(
    target_shape_id bigint, filter jsonb, target_size shape_size, same_size boolean,
    OUT paths text[], OUT relative_sizes double precision[], OUT extents double precision[],
    OUT dimensions double precision[], OUT scale double precision)
LANGUAGE plpgsql STABLE SET search_path FROM CURRENT SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_column
DECLARE
    matching_file_ids bigint[];
    scales double precision[];
BEGIN
    IF filter IS NOT NULL AND cardinality(get_paths(target_shape_id)) > 1 THEN
        EXECUTE 'SELECT ARRAY(SELECT file_id FROM filter_shapes($1) WHERE shape_id = $2)'
        INTO matching_file_ids USING filter, target_shape_id;
    END IF;
    SELECT files.paths, files.scales, factor, ARRAY[extent_x * factor, extent_y * factor, extent_z * factor],
           CASE WHEN hole_count IS NOT NULL THEN ARRAY[length * factor, width * factor, height * factor] END
    INTO paths, scales, scale, extents, dimensions
    FROM shape JOIN measurement ON shape_id = id, LATERAL (
        SELECT array_agg(path), array_agg(scale), (array_agg(scale))[1] FROM (
            SELECT path, scale FROM scaled_file WHERE shape_id = target_shape_id
            ORDER BY id <> ALL(matching_file_ids), abs(ln(length * scale / target_size.length)), NOT is_verified, path
        ) AS ordered
    ) AS files (paths, scales, factor)
    WHERE id = target_shape_id;
    relative_sizes := array_fill(1, ARRAY[coalesce(cardinality(paths), 0)]);
    IF scale <> ANY(scales) THEN
        SELECT array_agg(path), array_agg(factor / scales[1]) INTO paths, relative_sizes
        FROM unnest(paths, scales) AS entry (path, factor) WHERE factor = scales[1] OR NOT (filter IS NOT NULL OR same_size);
    END IF;
END $$;
