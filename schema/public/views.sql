-- Users' views depend on these. Columns can be appended, but never removed, reordered or given another type.

CREATE OR REPLACE VIEW library AS
SELECT shape_id, path, format, bytes, triangles, points, area * scale ^ 2 AS area, extent_x * scale AS extent_x,
       extent_y * scale AS extent_y, extent_z * scale AS extent_z, length * scale AS size, scaled_file.id AS file_id
FROM scaled_file JOIN shape ON shape.id = shape_id LEFT JOIN measurement USING (shape_id);
COMMENT ON VIEW library IS 'One row for each indexed file, in millimetres. size is the longest side of the tightest box.';

CREATE OR REPLACE VIEW measurements AS
SELECT file_id, shape_id, path, length, width, height, volume, hole_count FROM measured_file WHERE is_measured;
COMMENT ON VIEW measurements IS 'The tightest box, the volume and the number of holes of each file, in millimetres.';

CREATE OR REPLACE VIEW holes AS
SELECT id AS file_id, shape_id, path, number, diameter * scale AS diameter, depth * scale AS depth, through,
       ARRAY[position[1] * scale, position[2] * scale, position[3] * scale] AS position, axis
FROM scaled_file JOIN hole USING (shape_id);
COMMENT ON VIEW holes IS 'The cylindrical holes of each file, in millimetres.';

CREATE OR REPLACE VIEW embeddings AS
SELECT shape_id, descriptor AS method,
       CASE WHEN descriptor = get_edge_method() THEN l2_normalize(rerank_vector) ELSE rerank_vector END AS embedding,
       vector_space.id AS space_id
FROM shape_vector JOIN vector_space ON vector_space.id = vector_space_id
WHERE index_version_id = (SELECT get_active_version_id());
COMMENT ON VIEW embeddings IS 'A unit vector for each shape and method. Only those with one space_id are comparable.';

CREATE OR REPLACE VIEW pending AS
SELECT shape_id FROM unindexed_shape
UNION
SELECT shape_id FROM shape_without_embedding
WHERE (SELECT unavailable_reason IS NULL FROM target_embedding_config) AND shape_id > coalesce(
    (SELECT watermark_shape_id FROM target_embedding_config JOIN vector_space ON id = vector_space_id), 0)
EXCEPT
SELECT shape_id FROM descriptor_failure;
COMMENT ON VIEW pending IS 'Shapes that are stored but not fully searchable yet.';

CREATE OR REPLACE VIEW failed AS
SELECT path, error FROM file WHERE error IS NOT NULL AND NOT is_unsupported
UNION
SELECT path, failure.error FROM descriptor_failure AS failure JOIN file USING (shape_id)
UNION
SELECT path, measurement.error FROM measurement JOIN file USING (shape_id) WHERE measurement.error IS NOT NULL
UNION
SELECT path, indexing_error FROM root WHERE indexing_error IS NOT NULL;
COMMENT ON VIEW failed IS 'Files and roots that could not be indexed, with their errors.';

CREATE OR REPLACE VIEW unsupported AS
SELECT path, format, error FROM file WHERE error IS NOT NULL AND is_unsupported;
COMMENT ON VIEW unsupported IS 'Model files in formats that Shapedex does not read.';

CREATE OR REPLACE VIEW warnings AS
SELECT file.id AS file_id, path, code, message FROM file, jsonb_each_text(warnings) AS warning (code, message)
WHERE warnings IS NOT NULL AND shape_id IS NOT NULL;
COMMENT ON VIEW warnings IS 'What was repaired in, or omitted from, each indexed file.';

CREATE OR REPLACE VIEW roots AS
SELECT path, unavailable_reason IS NULL AS reachable, excludes, coalesce(get_root_unit(path), 'mm') AS unit,
       unavailable_reason
FROM root;
COMMENT ON VIEW roots IS 'The directories that the library indexes, as of the last scan.';

CREATE OR REPLACE VIEW missing AS
SELECT id AS file_id, path, missing_since FROM file WHERE missing_since IS NOT NULL AND format <> 'zip';
COMMENT ON VIEW missing IS 'Files that have disappeared, and keep their ids until they expire.';
