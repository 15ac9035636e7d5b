-- Units. Lengths are stored in the unit of the mesh's coordinates and converted on reading, so a change of a root's unit
-- takes effect at once, and files in different units can share a shape.

-- Must equal MILLIMETRES_PER_UNIT in shapedex.constants.
CREATE OR REPLACE FUNCTION get_millimetres_per_unit(unit text) RETURNS double precision
LANGUAGE sql IMMUTABLE
RETURN CASE unit WHEN 'mm' THEN 1 WHEN 'cm' THEN 10 WHEN 'm' THEN 1000 WHEN 'in' THEN 25.4 END;

-- The unit of the innermost root that contains `target_path` and has one, or NULL.
CREATE OR REPLACE FUNCTION get_root_unit(target_path text) RETURNS text
LANGUAGE sql STABLE
RETURN (SELECT unit FROM root WHERE unit IS NOT NULL AND (target_path || '/') ^@ (rtrim(path, '/') || '/')
        ORDER BY path DESC LIMIT 1);

-- Each file with the unit that its format or root states, if any, and the millimetres per unit of its coordinates.
CREATE OR REPLACE VIEW scaled_file AS
SELECT *, coalesce(get_millimetres_per_unit(known_unit), 1) AS scale FROM (
    SELECT id, path, format, bytes, stat_signature, digest, shape_id, archive, inode, path_terms, extras, resource_digest,
           is_verified, is_new, warnings,
           -- The subquery runs once, and usually saves a function call for each row.
           coalesce(unit, CASE WHEN EXISTS (SELECT FROM root WHERE unit IS NOT NULL) THEN get_root_unit(path) END)
               AS known_unit
    FROM file
) AS file;

-- An upper bound on scaled_file.scale.
CREATE OR REPLACE FUNCTION get_max_scale() RETURNS double precision
LANGUAGE sql STABLE
RETURN greatest(
    1, (SELECT max(get_millimetres_per_unit(unit)) FROM root),
    get_millimetres_per_unit((SELECT unit FROM file WHERE unit = 'm' ORDER BY id LIMIT 1)));

-- Each indexed file with its shape's measurement in millimetres. Without `is_measured`, the box is axis-aligned.
CREATE OR REPLACE VIEW measured_file AS
SELECT id AS file_id, path, shape_id, is_verified, known_unit, scale, hole_count IS NOT NULL AS is_measured,
       length * scale AS length, width * scale AS width, height * scale AS height, volume * scale ^ 3 AS volume,
       hole_count
FROM scaled_file JOIN measurement USING (shape_id);
