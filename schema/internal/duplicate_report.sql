-- The duplicate report: groups of files, and which of them can be deleted without data loss.

-- Shapes that are excluded from their group because the user has marked them as distinct from its representative or
-- from a member with a lower id.
CREATE OR REPLACE FUNCTION list_detached_shapes() RETURNS bigint[]
LANGUAGE sql STABLE SET search_path FROM CURRENT SET enable_nestloop = on SET enable_seqscan = off SET jit = off AS $$
    SELECT ARRAY(
        SELECT detached.shape_id
        FROM distinct_pair, LATERAL (VALUES
                 (ARRAY(SELECT id FROM shape WHERE digest = ANY(shape_digests))),
                 (ARRAY(SELECT shape_id FROM file WHERE id = ANY(file_ids)))) AS pair (shape_ids),
             duplicate AS detached, duplicate AS other
        WHERE detached.shape_id = ANY(shape_ids) AND other.shape_id = ANY(shape_ids)
            AND detached.representative_id = other.representative_id AND detached.shape_id <> detached.representative_id
            AND (other.shape_id = other.representative_id OR other.shape_id < detached.shape_id))
$$;

-- Group members other than the representative. A shape is omitted while its representative is unexamined, or is
-- itself a duplicate of another shape.
CREATE OR REPLACE VIEW verified_duplicate AS
SELECT * FROM duplicate
WHERE shape_id <> representative_id
    AND representative_id = (SELECT representative_id FROM duplicate AS parent WHERE shape_id = duplicate.representative_id)
    AND shape_id <> ALL((SELECT list_detached_shapes())::bigint[]);

-- A scale within this distance of 1 is rounding error. Must equal SCALE_TOLERANCE in shapedex.duplicates.relations.
CREATE OR REPLACE FUNCTION get_scale_tolerance() RETURNS double precision
LANGUAGE sql IMMUTABLE
RETURN 5e-5;

-- Quantises a scale in steps of 0.1%, so that window functions can partition by it.
CREATE OR REPLACE FUNCTION get_scale_bucket(scale double precision) RETURNS double precision
LANGUAGE sql IMMUTABLE
RETURN round(1000 * ln(scale));

-- Whether `name` has a marker that file managers and browsers add to a duplicated file.
CREATE OR REPLACE FUNCTION has_duplicate_marker(name text) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN lower(name) ~ '\(\d+\)|(^|[^a-z])(copy|kopie|copie|copia|backup|bak)([^a-z]|$)|副本|コピー|копия';

-- Whether files of `format` hold exact surfaces, whose triangles depend on the program that tessellates them.
CREATE OR REPLACE FUNCTION has_exact_surfaces(format text) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN format IN ('step', 'iges');

-- Whether a file of `format` can be an assembly that refers to its parts by file name, or such a part.
CREATE OR REPLACE FUNCTION has_linked_parts(format text) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN format IN ('step', 'iges', 'dae');

-- One row for each file of each group. `relations` selects members by their relation to the group's first member;
-- NULL selects all. `preferred_directories` lists the directories whose files to keep, highest priority first.
-- For any arguments, a file is redundant only relative to a file that precedes it, and that file is never redundant.
-- Nested loops are disabled because the planner cannot estimate the row counts of the joined CTEs.
CREATE OR REPLACE FUNCTION list_duplicates(relations text[], preferred_directories text[])
RETURNS TABLE (
    group_id bigint, member_rank integer, shape_id bigint, path text, format text, bytes bigint, relation text,
    scale double precision, deviation double precision, wasted_bytes bigint,
    action text, reason text, mirrored boolean, file_id bigint, kept_file_id bigint, kept_path text)
LANGUAGE sql STABLE SET search_path FROM CURRENT SET enable_nestloop = off SET jit = off AS $$
    WITH shape_match AS MATERIALIZED (
        SELECT * FROM verified_duplicate
    ), distinct_file AS (
        -- Links, and a directory that is mounted twice, give one file two paths. Device numbers differ between mounts.
        SELECT DISTINCT ON (shape_id, digest, stat_signature, coalesce(substr(inode, strpos(inode, ' ')), path))
               id, shape_id, path, format, bytes, digest, resource_digest, extras, archive IS NOT NULL AS is_archived,
               warnings IS NOT NULL AS has_warnings,
               extras IS NOT NULL AND NOT is_new AS is_inspected, split_part(inode, ' ', 1) AS device,
               CASE WHEN archive IS NULL THEN stat_signature ELSE regexp_replace(inode, '^\d+ \d+ ', '') END AS stat_signature,
               get_millimetres_per_unit(known_unit) AS declared_unit,
               -- The marker must equal _SYMLINK_TARGET_MARKER in shapedex.ingest.scan.
               coalesce(archive, path) IN (SELECT target FROM symlink) OR coalesce(inode, '') LIKE '%@%' AS is_link_target,
               (SELECT min(index) FROM unnest(preferred_directories) WITH ORDINALITY AS preferred (directory, index)
                WHERE is_in_directory(path, directory)) AS preference
        FROM scaled_file
        WHERE is_verified AND shape_id = ANY(ARRAY(
            SELECT shape_id FROM file WHERE shape_id IS NOT NULL GROUP BY shape_id HAVING count(*) > 1
            UNION SELECT unnest(ARRAY[shape_id, representative_id]) FROM shape_match))
        ORDER BY shape_id, digest, stat_signature, coalesce(substr(inode, strpos(inode, ' ')), path), preference,
                 is_link_target DESC, path
    ), ranked AS MATERIALIZED (
        -- Users delete an archive after extracting it, so an unarchived file always precedes an archive member.
        SELECT *, row_number() OVER (PARTITION BY shape_id ORDER BY
            NOT is_inspected, is_archived, preference, has_warnings, NOT has_exact_surfaces(format),
            extras = '{}', NOT is_link_target,
            has_duplicate_marker(split_part(path, '/', -1)), has_duplicate_marker(path),
            format = 'stl', length(path), path) AS rank
        FROM distinct_file
    ), detached AS (
        -- Of two files with the same shape that the user has marked as distinct, the lower-ranked is excluded.
        SELECT (array_agg(id ORDER BY rank))[2] AS id
        FROM (SELECT id AS pair_id, unnest(file_ids) AS id FROM distinct_pair) AS marked JOIN ranked USING (id)
        GROUP BY pair_id, shape_id
    ), grouped AS (
        -- A near match was verified only against the representative, so it is grouped only if that has a file.
        SELECT ranked.*, coalesce(representative_id, ranked.shape_id) AS group_id,
               coalesce(shape_match.scale, 1) AS shape_scale,
               coalesce(shape_match.deviation, 0) AS deviation, coalesce(shape_match.mirrored, false) AS is_mirrored,
               coalesce(shape_match.relation = 'near', false) AS is_near
        FROM ranked LEFT JOIN (
            SELECT * FROM shape_match WHERE relation <> 'near'
            UNION ALL
            SELECT * FROM shape_match WHERE relation = 'near' AND representative_id IN (SELECT shape_id FROM ranked)
        ) AS shape_match USING (shape_id)
        WHERE NOT EXISTS (SELECT FROM detached WHERE detached.id = ranked.id)
    ), with_unit AS (
        -- `unit` is in millimetres, and defaults to 1. If a unitless file has the same coordinates as a file in the
        -- group's smallest declared unit, it is an unconverted export, and the group's unitless files take that unit.
        SELECT *, coalesce(declared_unit, CASE
                   WHEN min(matching_unit) FILTER (WHERE declared_unit IS NULL) OVER whole_group
                        = min(declared_unit) OVER whole_group
                   THEN min(declared_unit) OVER whole_group ELSE 1 END) AS unit,
               row_number() OVER (ORDER BY group_id, shape_id <> group_id, shape_id, rank) AS index
        FROM (
            SELECT *, min(declared_unit) OVER (PARTITION BY group_id, get_scale_bucket(shape_scale)) AS matching_unit
            FROM grouped
        ) AS matched
        WINDOW whole_group AS (PARTITION BY group_id)
    ), member AS MATERIALIZED (
        SELECT *, shape_scale * unit AS size,
               -- The first index at each level: 1, the group; 2, the same surface and size; 3, the same bytes.
               ARRAY[min(index) OVER (PARTITION BY group_id),
                     min(index) OVER (PARTITION BY group_id, get_scale_bucket(shape_scale * unit), is_mirrored,
                                                   CASE WHEN is_near THEN shape_id END),
                     min(index) OVER (PARTITION BY shape_id, digest)] AS first_indices,
               -- The first file that contains all of this file's data. Exact surfaces are not triangles, and another
               -- program may not make the same repairs to a file that has warnings.
               CASE WHEN extras = '{}'
                    THEN min(index) FILTER (WHERE NOT (has_exact_surfaces(format) OR has_warnings))
                         OVER (PARTITION BY shape_id, unit)
                    ELSE min(index) OVER (PARTITION BY shape_id, unit, digest, resource_digest) END AS kept_index,
               index = min(index) OVER (PARTITION BY shape_id) AS is_first_of_shape
        FROM with_unit
    ), related AS MATERIALIZED (
        SELECT member.index, level, first_index, ratio.scale, member.is_mirrored <> first.is_mirrored AS mirrored,
               CASE WHEN member.shape_id = first.shape_id THEN 0 ELSE member.deviation END AS deviation,
               CASE WHEN (member.shape_id, member.digest) = (first.shape_id, first.digest) THEN 'identical'
                    WHEN member.shape_id <> first.shape_id AND member.is_near THEN 'near'
                    WHEN member.is_mirrored <> first.is_mirrored THEN 'mirrored'
                    WHEN ratio.scale <> 1 THEN 'scaled' ELSE 'same' END AS relation
        FROM (SELECT *, unnest(first_indices) AS first_index, generate_series(1, 3) AS level FROM member) AS member
        JOIN member AS first ON first.index = first_index,
        LATERAL (SELECT CASE WHEN abs(member.size / first.size - 1) < get_scale_tolerance() THEN 1
                             ELSE member.size / first.size END) AS ratio (scale)
        WHERE member.index <> first_index
    ), selected AS MATERIALIZED (
        -- Members that `relations` excludes at level 1 may have a selected relation to each other at a deeper level.
        SELECT DISTINCT ON (index) * FROM related
        WHERE relations IS NULL OR relation = ANY(relations) OR mirrored AND 'mirrored' = ANY(relations)
        ORDER BY index, level
    ), validated AS MATERIALIZED (
        SELECT member.index, kept.index AS kept_index, kept.id AS kept_file_id, kept.path AS kept_path,
               member.digest = kept.digest AS has_same_bytes,
               CASE WHEN NOT member.is_inspected THEN 'No complete scan by this release has inspected it yet.'
                    WHEN kept.index = member.index THEN NULL
                    WHEN member.stat_signature = kept.stat_signature AND member.device <> kept.device
                        THEN concat('It may be ', kept.path, ' itself, seen through another mount.')
                    WHEN member.is_link_target
                        THEN concat(kept.path, ' contains all of its data, but a symbolic link points to this file.')
                    WHEN has_linked_parts(member.format) AND lower(substring(member.path FROM '[^/]*$')) IN (
                        SELECT lower(substring(name FROM '[^/\\]*$'))
                        FROM (SELECT json_object_keys(external_resources) AS name FROM file
                              WHERE external_resources IS NOT NULL AND has_linked_parts(format)) AS reference)
                        THEN concat('It has the same bytes as ', kept.path, ', but an assembly refers to it by name.')
               END AS review_reason
        FROM member JOIN member AS kept ON kept.index = member.kept_index
    ), classified AS (
        SELECT member.*, kept_file_id, kept_path, has_same_bytes, review_reason, related.relation AS group_relation,
               related.mirrored AS is_group_mirrored,
               CASE WHEN review_reason IS NOT NULL THEN 'review'
                    WHEN member.kept_index <> member.index THEN 'redundant'
                    WHEN related.relation IS NULL OR related.relation IN ('scaled', 'mirrored') OR related.mirrored
                        OR extras <> '{}' OR count(*) OVER (PARTITION BY member.kept_index) > 1 THEN 'keep'
                    ELSE 'review' END AS action
        FROM member JOIN validated USING (index) LEFT JOIN related ON related.index = member.index AND level = 1
    )
    SELECT CASE WHEN first.index = first.first_indices[1] THEN first.group_id
                WHEN first.is_first_of_shape THEN first.shape_id ELSE -first.id END,
           (row_number() OVER (PARTITION BY first.index ORDER BY classified.index))::integer,
           classified.shape_id, classified.path, classified.format, classified.bytes,
           output_row.relation, output_row.scale, output_row.deviation,
           CASE WHEN action = 'redundant' THEN classified.bytes ELSE 0 END, action,
           CASE WHEN review_reason IS NOT NULL THEN review_reason
                WHEN action = 'redundant' AND has_same_bytes THEN concat(
                    'It has the same bytes',
                    CASE WHEN classified.resource_digest IS NOT NULL THEN ' and referenced files' END,
                    ' as ', kept_path, '.')
                WHEN action = 'redundant'
                    THEN concat('It contains only triangles, and ', kept_path, ' contains the same ones.')
                ELSE concat_ws(' ',
                    CASE WHEN group_relation IS NULL THEN 'It is the first of its group.'
                         WHEN classified.first_indices[3] <> classified.index
                             THEN 'Another file has the same bytes, but other referenced files or another unit.'
                         WHEN group_relation = 'near' THEN 'Its surface is close to the first''s, but not the same.'
                         WHEN group_relation = 'scaled' THEN 'It has another size.'
                         WHEN group_relation = 'same' AND classified.extras = '{}'
                             THEN 'It has the same surface, but another pose or tessellation.' END,
                    CASE WHEN is_group_mirrored THEN 'It is a mirror image.' END,
                    'It contains ' || nullif(array_to_string(classified.extras, ', '), '') || '.') END,
           output_row.mirrored, classified.id,
           CASE WHEN action = 'redundant' THEN kept_file_id END, CASE WHEN action = 'redundant' THEN kept_path END
    FROM (
        SELECT index, first_index, relation, scale, deviation, mirrored FROM selected
        UNION ALL SELECT DISTINCT first_index, first_index, 'first', 1, 0, false FROM selected
    ) AS output_row JOIN classified USING (index) JOIN member AS first ON first.index = first_index
$$;

-- One page of the groups that have a file in `directory`, sorted by descending wasted bytes. `group_limit` and
-- `group_offset` count groups. Every row has the totals over all pages; an empty page is one row with only the totals.
CREATE OR REPLACE FUNCTION get_duplicate_page(
    relations text[], preferred_directories text[], directory text, group_limit bigint, group_offset bigint)
RETURNS TABLE (
    group_count bigint, total_wasted_bytes bigint, group_id bigint, shape_id bigint, path text, bytes bigint,
    relation text, scale double precision, deviation double precision, wasted_bytes bigint,
    action text, reason text, mirrored boolean, file_id bigint, kept_path text)
LANGUAGE sql STABLE SET search_path FROM CURRENT SET jit = off AS $$
    WITH member AS MATERIALIZED (
        SELECT * FROM list_duplicates(relations, preferred_directories)
    ), matching_group AS MATERIALIZED (
        SELECT group_id, sum(wasted_bytes)::bigint AS group_wasted_bytes FROM member GROUP BY group_id
        HAVING bool_or(is_in_directory(path, directory))
    ), total AS (
        SELECT count(*) AS group_count, coalesce(sum(group_wasted_bytes), 0)::bigint AS total_wasted_bytes
        FROM matching_group
    ), page_group AS (
        SELECT * FROM matching_group ORDER BY group_wasted_bytes DESC, group_id LIMIT group_limit OFFSET group_offset
    )
    SELECT group_count, total_wasted_bytes, group_id, shape_id, path, bytes, relation, scale, deviation, wasted_bytes,
           action, reason, mirrored, file_id, kept_path
    FROM total LEFT JOIN (page_group JOIN member USING (group_id)) ON true
    ORDER BY group_wasted_bytes DESC, group_id, member_rank
$$;
