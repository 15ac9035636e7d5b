-- Lookups of a single value.

CREATE OR REPLACE FUNCTION get_active_version_id() RETURNS integer
LANGUAGE sql STABLE
RETURN (SELECT id FROM index_version WHERE is_active);

-- The paths of a shape's files. Those that the last scan could not verify come last.
CREATE OR REPLACE FUNCTION get_paths(target_shape_id bigint) RETURNS text[]
LANGUAGE sql STABLE
RETURN ARRAY(SELECT path FROM file WHERE shape_id = target_shape_id ORDER BY NOT is_verified, path);
