CREATE OR REPLACE VIEW duplicates AS
SELECT group_id, member_rank AS place, shape_id, path COLLATE "C" AS path, format, bytes, relation, scale, deviation,
       wasted_bytes, action, reason, mirrored, file_id, kept_path
FROM list_duplicates(relations => NULL, preferred_directories => '{}');
COMMENT ON VIEW duplicates IS 'Groups of files with the same shape. Deleting those whose action is redundant loses no data.';
