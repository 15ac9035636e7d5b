-- One row with the counts of the library's status. During an embedding backfill nearly every shape is pending, so
-- pending_count, which equals the row count of the view `pending`, is computed by subtraction.
CREATE OR REPLACE VIEW library_counts AS
WITH backfill AS (
    SELECT get_row_count('shape') - get_vector_count(max(vector_space_id)) AS missing_embedding_count,
           max(unavailable_reason) AS unavailable_reason,
           coalesce(bool_and(unavailable_reason IS NULL), false) AS is_enabled
    FROM target_embedding_config
), incomplete_shape AS (
    SELECT shape_id, bool_or(has_failed) AS has_failed FROM (
        SELECT shape_id, false FROM unindexed_shape UNION ALL SELECT shape_id, true FROM descriptor_failure
    ) AS state (shape_id, has_failed) GROUP BY shape_id
)
SELECT get_row_count('shape') AS shape_count,
       get_row_count('file') - (SELECT count(*) FROM file WHERE shape_id IS NULL) AS file_count,
       (SELECT count(*) FROM failed) AS failed_count,
       (SELECT count(*) FROM missing) AS missing_file_count,
       (SELECT count(*) FROM incomplete_shape WHERE NOT has_failed) + CASE
           WHEN is_enabled THEN missing_embedding_count - (
               SELECT count(*) FROM incomplete_shape
               WHERE EXISTS (SELECT FROM shape_without_embedding WHERE shape_id = incomplete_shape.shape_id OFFSET 0))
           ELSE 0 END AS pending_count,
       missing_embedding_count, unavailable_reason,
       (SELECT count(*) FROM unsupported) AS unsupported_count,
       (SELECT count(*) FROM file WHERE warnings IS NOT NULL AND shape_id IS NOT NULL) AS warned_count
FROM backfill;
