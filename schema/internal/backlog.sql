-- The indexing backlog.

-- The newest configuration of the learned embedding, and its vector space in the active index version, if it has one.
CREATE OR REPLACE VIEW target_embedding_config AS
SELECT descriptor_config.id AS descriptor_config_id, unavailable_reason, vector_space.id AS vector_space_id
FROM descriptor_config
LEFT JOIN vector_space ON descriptor_config_id = descriptor_config.id AND index_version_id = get_active_version_id()
WHERE NOT descriptor_config.is_geometric ORDER BY descriptor_config.id DESC LIMIT 1;

CREATE OR REPLACE VIEW shape_without_embedding AS
SELECT id AS shape_id FROM shape
WHERE NOT EXISTS (
    SELECT FROM shape_vector
    WHERE shape_id = shape.id AND vector_space_id = (SELECT vector_space_id FROM target_embedding_config));

-- Shapes that lack a geometric vector, have a stale knn list, or have not been checked for duplicates.
-- Shapes up to the lowest watermark are not read.
CREATE OR REPLACE VIEW unindexed_shape AS
SELECT id AS shape_id FROM shape
WHERE id > (SELECT coalesce(min(watermark_shape_id), 0) FROM vector_space
            WHERE index_version_id = get_active_version_id() AND is_geometric)
    AND (get_active_version_id() IS NULL OR EXISTS (
        SELECT FROM vector_space WHERE index_version_id = (SELECT get_active_version_id()) AND is_geometric
        AND NOT EXISTS (
            SELECT FROM shape_vector WHERE shape_id = shape.id AND vector_space_id = vector_space.id OFFSET 0)
        OFFSET 0))
UNION
SELECT shape_id FROM knn_list
WHERE index_version_id = (SELECT get_active_version_id()) AND method = get_auto_method() AND is_stale
UNION
SELECT shape_id FROM duplicate WHERE representative_id IS NULL;
