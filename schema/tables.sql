-- The current tables, for reference. The revisions in migrations/ create them, and a test checks that the two agree.

-- Distinct geometry. Its lengths, here and in other tables, are in the unit of its coordinates. Each of its files
-- determines what that unit is; see the view scaled_file.
CREATE TABLE shape (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    digest bytea NOT NULL UNIQUE,  -- of the canonical mesh
    triangles integer NOT NULL,
    points integer NOT NULL,
    area double precision NOT NULL,
    extent_x double precision NOT NULL,
    extent_y double precision NOT NULL,
    extent_z double precision NOT NULL,
    fingerprint real[],  -- integrals that exact duplicates share; null for a point cloud
    size double precision NOT NULL GENERATED ALWAYS AS (greatest(extent_x, extent_y, extent_z)) STORED
);
CREATE INDEX shape_fingerprint ON shape ((fingerprint[1]));
CREATE INDEX shape_fingerprint_cell ON shape (
    (floor(fingerprint[1] * 800)::integer), (floor(fingerprint[2] * 800)::integer),
    (floor(fingerprint[4] * 800)::integer), triangles DESC, id);

CREATE TABLE geometry (
    shape_id bigint PRIMARY KEY REFERENCES shape ON DELETE CASCADE,
    mesh bytea NOT NULL,
    surface bytea,  -- the descriptors' input if it is not the mesh: a decimated mesh, or a point cloud's splats
    thumbnail bytea NOT NULL,  -- PNG
    upright real[] NOT NULL  -- the rotation that aligns its up axis with y, as in the thumbnail
);
-- These values are already compressed.
ALTER TABLE geometry
    ALTER mesh SET STORAGE EXTERNAL, ALTER surface SET STORAGE EXTERNAL, ALTER thumbnail SET STORAGE EXTERNAL;

-- Inserted with its shape. Until the shape is measured, the box is its axis-aligned one, and hole_count is null.
CREATE TABLE measurement (
    shape_id bigint PRIMARY KEY REFERENCES shape ON DELETE CASCADE,
    length double precision NOT NULL,  -- the sides of the tightest box, longest first
    width double precision NOT NULL,
    height double precision NOT NULL,
    volume double precision,  -- null unless the surface is closed
    version integer NOT NULL DEFAULT 0,  -- the MEASUREMENT_VERSION of the last attempt
    hole_count integer,
    hole_diameters double precision[],  -- ascending, for filters; null for a point cloud, whose holes are unknown
    hole_buckets integer[],  -- get_hole_bucket of each diameter
    error text,  -- why the last attempt failed
    retry_at timestamptz
);
CREATE INDEX measurement_length ON measurement (length, width, height);
CREATE INDEX measurement_width ON measurement (width, height);
CREATE INDEX measurement_height ON measurement (height);
CREATE INDEX measurement_volume ON measurement (volume);
CREATE INDEX measurement_hole_count ON measurement (hole_count);
CREATE INDEX measurement_hole_buckets ON measurement USING gin (hole_buckets) WITH (gin_pending_list_limit = 256);
CREATE INDEX measurement_version ON measurement (version);
CREATE INDEX measurement_failed ON measurement (retry_at) WHERE error IS NOT NULL;

-- A cylindrical hole. Those of a shape are numbered from 1, by descending diameter.
CREATE TABLE hole (
    shape_id bigint REFERENCES shape ON DELETE CASCADE,
    number integer,
    diameter double precision NOT NULL,
    depth double precision NOT NULL,
    through boolean NOT NULL,
    position double precision[] NOT NULL,  -- the midpoint of its axis
    axis double precision[] NOT NULL,
    PRIMARY KEY (shape_id, number)
);

-- A shape that has no file left, until it expires. If its geometry is read again, its id and descriptors are restored.
CREATE TABLE retired_shape (
    id bigint PRIMARY KEY,
    digest bytea NOT NULL UNIQUE,
    thumbnail bytea NOT NULL,
    upright real[] NOT NULL,
    retired_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX retired_shape_age ON retired_shape (retired_at);

-- A directory that the user has added. Roots can nest, and a file belongs to every root that contains it.
CREATE TABLE root (
    path text COLLATE "C" PRIMARY KEY,
    excludes text[] NOT NULL DEFAULT '{}',
    unit text,  -- of its files in unitless formats; null inherits that of the enclosing root
    host text,  -- the machine that scans it; null on the embedded server, which only one machine uses
    unavailable_reason text,  -- null if it was reachable at the last scan
    indexing_error text  -- why a watcher's run failed; null after a complete scan
);

-- Symbolic links to model files, as of the last scan. Deleting a target would break its link.
CREATE TABLE symlink (path text COLLATE "C" PRIMARY KEY, target text COLLATE "C" NOT NULL);

-- A file has a shape or an error, or is missing. An archive has a row, and so has each member.
CREATE TABLE file (
    path text COLLATE "C" PRIMARY KEY,
    format text NOT NULL,
    bytes bigint NOT NULL,
    stat_signature text NOT NULL,  -- changes whenever its contents may have changed
    reader_version integer,  -- null forces the next scan to parse it again
    digest bytea,  -- of its bytes
    shape_id bigint REFERENCES shape,
    error text,
    archive text,  -- for a member, the outermost archive
    external_resources json,  -- the stat signatures of the files that it references
    inode text,  -- distinguishes one file with two paths from two files
    path_terms tsvector NOT NULL,  -- build_path_terms(path)
    unit text,  -- of its shape's coordinates; null for a unitless format
    extras text[],  -- its content other than triangles; null if not inspected yet
    resource_digest bytea,  -- of the files that it references
    id bigint GENERATED ALWAYS AS IDENTITY UNIQUE,
    is_verified boolean NOT NULL DEFAULT true,  -- the last scan confirmed this row
    is_new boolean NOT NULL DEFAULT false,  -- move detection may still match it to an existing file
    missing_since timestamptz,
    warnings jsonb,  -- what its reader repaired or omitted, as messages by code; null if nothing
    is_unsupported boolean NOT NULL DEFAULT false,  -- a model in a format that has no reader; it has an error
    retry_at timestamptz,  -- if its error may be transient, when a watcher reads it again
    CHECK ((shape_id IS NULL) <> (error IS NULL) OR format = 'zip' OR missing_since IS NOT NULL)
);
CREATE INDEX file_shape ON file (shape_id);
CREATE INDEX file_format ON file (format, shape_id);
CREATE INDEX file_contents ON file (bytes, digest);
CREATE INDEX file_path_terms ON file USING gin (path_terms);
CREATE INDEX file_failed ON file (path) WHERE error IS NOT NULL;
CREATE INDEX file_with_resources ON file (path) WHERE external_resources IS NOT NULL;
CREATE INDEX file_with_warnings ON file (path) WHERE warnings IS NOT NULL;
CREATE INDEX file_retry ON file (retry_at) WHERE retry_at IS NOT NULL;
CREATE INDEX file_in_metres ON file (id) WHERE unit = 'm';
CREATE INDEX file_new ON file (id) WHERE is_new;
CREATE INDEX file_missing ON file (missing_since) WHERE missing_since IS NOT NULL;

-- Workers' parse results for files that already have rows. Only the holder of the writer lock applies them, since
-- that can retire a shape.
CREATE TABLE file_change (
    number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    path text COLLATE "C" NOT NULL,
    format text NOT NULL,
    bytes bigint NOT NULL,
    stat_signature text NOT NULL,
    reader_version integer,
    digest bytea,
    shape_id bigint,
    error text,
    archive text,
    external_resources json,
    inode text,
    unit text,
    extras text[],
    resource_digest bytea,
    warnings jsonb,
    is_unsupported boolean NOT NULL DEFAULT false,
    retry_at timestamptz
);

-- New geometry that only file_change references. It moves to shape and geometry when the change is applied, so that
-- every shape has a file.
CREATE TABLE staged_shape (
    id bigint PRIMARY KEY,
    digest bytea NOT NULL UNIQUE,
    triangles integer NOT NULL,
    points integer NOT NULL,
    area double precision NOT NULL,
    extent_x double precision NOT NULL,
    extent_y double precision NOT NULL,
    extent_z double precision NOT NULL,
    fingerprint real[],
    mesh bytea NOT NULL,
    surface bytea,
    thumbnail bytea NOT NULL,
    upright real[] NOT NULL
);
ALTER TABLE staged_shape
    ALTER mesh SET STORAGE EXTERNAL, ALTER surface SET STORAGE EXTERNAL, ALTER thumbnail SET STORAGE EXTERNAL;

-- A `forget` that has deleted its files and has yet to update the index.
CREATE TABLE pending_forget (path text COLLATE "C" PRIMARY KEY, file_count bigint NOT NULL);

-- Known mount points. An empty one means that its disk is unmounted, not that its files were deleted.
CREATE TABLE mount (path text COLLATE "C" PRIMARY KEY);

-- Descriptor parameters that the user has set, such as words.image_size.
CREATE TABLE setting (
    name text PRIMARY KEY,
    value jsonb NOT NULL
);

-- Everything that a descriptor's values depend on.
CREATE TABLE descriptor_config (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    descriptor text NOT NULL,
    version integer NOT NULL,
    parameters jsonb NOT NULL,
    model bytea NOT NULL,  -- such as the codebook
    library_size bigint NOT NULL,  -- when the model was fitted
    unavailable_reason text,  -- why the last run could not compute its values
    watermark_shape_id bigint NOT NULL DEFAULT 0,  -- every shape up to this id has a value or a failure
    is_geometric boolean NOT NULL DEFAULT true  -- false for the learned embedding
);

CREATE TABLE descriptor (
    shape_id bigint REFERENCES shape ON DELETE CASCADE,
    descriptor_config_id integer REFERENCES descriptor_config ON DELETE CASCADE,
    value bytea NOT NULL,
    PRIMARY KEY (shape_id, descriptor_config_id)
);
ALTER TABLE descriptor ALTER value SET STORAGE EXTERNAL;

CREATE TABLE retired_descriptor (
    shape_id bigint REFERENCES retired_shape ON DELETE CASCADE,
    descriptor_config_id integer REFERENCES descriptor_config ON DELETE CASCADE,
    value bytea NOT NULL,
    PRIMARY KEY (shape_id, descriptor_config_id)
);
ALTER TABLE retired_descriptor ALTER value SET STORAGE EXTERNAL;

CREATE TABLE descriptor_failure (
    shape_id bigint REFERENCES shape ON DELETE CASCADE,
    descriptor_config_id integer REFERENCES descriptor_config ON DELETE CASCADE,
    error text NOT NULL,
    retry_at timestamptz NOT NULL DEFAULT now(),  -- when a watcher computes it again
    PRIMARY KEY (shape_id, descriptor_config_id)
);

-- One consistent state of the search index. Queries read the active one.
CREATE TABLE index_version (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    is_active boolean NOT NULL DEFAULT false,
    library_size bigint NOT NULL,  -- when its projections were fitted
    last_shape_id bigint NOT NULL,
    revision bigint NOT NULL DEFAULT 0  -- incremented when shapes are added or removed
);
CREATE UNIQUE INDEX index_version_one_active ON index_version (is_active) WHERE is_active;

-- How an index version projects one descriptor's values to vectors, and how it compares them.
CREATE TABLE vector_space (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    index_version_id integer NOT NULL REFERENCES index_version ON DELETE CASCADE,
    descriptor_config_id integer NOT NULL REFERENCES descriptor_config,
    descriptor text NOT NULL,
    weight double precision NOT NULL,
    reflections halfvec[] NOT NULL,  -- sign patterns; a similarity is the maximum over them
    projection bytea NOT NULL,
    fit_shape_count bigint NOT NULL,  -- the number of shapes that had values when the projection was fitted
    watermark_shape_id bigint NOT NULL DEFAULT 0,  -- every shape up to this id has a vector or a failure
    is_geometric boolean NOT NULL DEFAULT true,
    UNIQUE (index_version_id, descriptor)
);
ALTER TABLE vector_space ALTER projection SET STORAGE EXTERNAL;

-- Each vector space has a partial HNSW index on its ANN vectors, created and dropped with it.
CREATE TABLE shape_vector (
    shape_id bigint REFERENCES shape ON DELETE CASCADE,
    vector_space_id integer REFERENCES vector_space ON DELETE CASCADE,
    ann_vector halfvec(128),  -- for the prefilter; null if it equals rerank_vector
    rerank_vector halfvec NOT NULL,  -- for exact scoring
    -- A bag of paths through attributed graphs, for descriptors that have one.
    nodes halfvec[],
    paths real[],  -- rows of channel, up to three nodes counted from 0 (else -1), and weight
    PRIMARY KEY (shape_id, vector_space_id)
) WITH (toast_tuple_target = 128);  -- Bags are stored out of line, so that scans of the vectors stay dense.
ALTER TABLE shape_vector ALTER ann_vector SET STORAGE PLAIN, ALTER rerank_vector SET STORAGE PLAIN;

-- A shape's geometric ANN vectors, concatenated by fuse_vectors. Each index version has a partial HNSW index on them.
CREATE TABLE fused_vector (
    shape_id bigint REFERENCES shape ON DELETE CASCADE,
    index_version_id integer REFERENCES index_version ON DELETE CASCADE,
    ann_vector halfvec(256) NOT NULL,
    PRIMARY KEY (shape_id, index_version_id)
);
ALTER TABLE fused_vector ALTER ann_vector SET STORAGE PLAIN;

-- A shape's nearest neighbours under one method, best first. An empty, stale list is inserted with its first vector.
CREATE TABLE knn_list (
    shape_id bigint REFERENCES shape ON DELETE CASCADE,
    index_version_id integer REFERENCES index_version ON DELETE CASCADE,
    method text,
    neighbour_ids bigint[] NOT NULL,
    scores real[] NOT NULL,
    is_stale boolean NOT NULL DEFAULT false,  -- set on the 'auto' row for all methods; stale lists are still used
    PRIMARY KEY (shape_id, index_version_id, method)
);
CREATE INDEX knn_list_neighbours ON knn_list USING gin (neighbour_ids) WITH (gin_pending_list_limit = 256);
CREATE INDEX knn_list_stale ON knn_list (index_version_id, shape_id) WHERE is_stale AND method = 'auto';

-- A shape's verified relation to its group's representative. A representative references itself, with no relation.
CREATE TABLE duplicate (
    shape_id bigint PRIMARY KEY REFERENCES shape ON DELETE CASCADE,
    representative_id bigint REFERENCES shape ON DELETE SET NULL,  -- null until it is checked for duplicates
    relation text CHECK (relation IN ('same', 'scaled', 'mirrored', 'near')),
    scale double precision,
    deviation double precision,
    mirrored boolean NOT NULL DEFAULT false,
    retry_at timestamptz  -- if a comparison failed, when a watcher examines it again
);
CREATE INDEX duplicate_retry ON duplicate (retry_at) WHERE retry_at IS NOT NULL;
CREATE INDEX duplicate_representative ON duplicate (representative_id);
CREATE INDEX duplicate_member ON duplicate (shape_id, representative_id) WHERE shape_id <> representative_id;

-- Two files that the user has marked as not duplicates. The mark follows the files, and also holds for the geometry
-- that they had then. It has no foreign keys, so that it survives the deletion of both.
CREATE TABLE distinct_pair (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    file_ids bigint[] NOT NULL UNIQUE,
    shape_digests bytea[] NOT NULL,
    paths text[] NOT NULL  -- at the time of marking; shown for a file that has been purged
);

-- Row counts, maintained by triggers. A count is the sum of its deltas, so writers never block each other.
CREATE TABLE row_count_delta (name text NOT NULL, delta bigint NOT NULL);

-- A kind of object, described by samples: generated by a script, supplied as examples, or selected by a concept.
CREATE TABLE class (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name text NOT NULL,
    normalized_name text NOT NULL UNIQUE,  -- normalize_name(name)
    source text NOT NULL CHECK (source IN ('bundled', 'script', 'examples', 'concept')),
    script text,
    CHECK ((script IS NULL) = (source = 'examples'))
);

-- An adjective and a noun. Its class has the noun's script, and the samples that its classifier scores highest.
CREATE TABLE concept (
    class_id integer PRIMARY KEY REFERENCES class ON DELETE CASCADE,
    noun text NOT NULL,
    classifier text,  -- svdd or mkl; null until proposals have been picked
    model bytea
);

CREATE TABLE proposal (
    class_id integer REFERENCES concept ON DELETE CASCADE,
    number integer,
    parameters double precision[] NOT NULL,
    picked boolean NOT NULL DEFAULT false,
    PRIMARY KEY (class_id, number)
);

CREATE TABLE sample (
    class_id integer REFERENCES class ON DELETE CASCADE,
    number integer,
    mesh bytea NOT NULL,
    PRIMARY KEY (class_id, number)
);

-- A class under one descriptor: its samples' values, and the density fitted to them.
CREATE TABLE density (
    class_id integer REFERENCES class ON DELETE CASCADE,
    descriptor_config_id integer REFERENCES descriptor_config ON DELETE CASCADE,
    sample_values bytea[] NOT NULL,
    model bytea NOT NULL,
    PRIMARY KEY (class_id, descriptor_config_id)
);

-- A class's query vectors for the prefilter. In the learned vector space, one row combines its samples and its name.
CREATE TABLE sample_vector (
    class_id integer REFERENCES class ON DELETE CASCADE,
    vector_space_id integer REFERENCES vector_space ON DELETE CASCADE,
    number integer,
    ann_vector halfvec(128),
    rerank_vector halfvec NOT NULL,
    PRIMARY KEY (class_id, vector_space_id, number)
);

-- A class's scores under one method, for the prefilter's candidates.
CREATE TABLE ranking (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    class_id integer NOT NULL REFERENCES class ON DELETE CASCADE,
    index_version_id integer NOT NULL REFERENCES index_version ON DELETE CASCADE,
    method text NOT NULL,
    revision bigint NOT NULL,  -- of the index version, when the candidates were selected
    UNIQUE (class_id, index_version_id, method)
);

CREATE TABLE class_score (
    shape_id bigint REFERENCES shape ON DELETE CASCADE,
    ranking_id integer REFERENCES ranking ON DELETE CASCADE,
    score double precision NOT NULL,
    PRIMARY KEY (shape_id, ranking_id)
);
CREATE INDEX class_score_best ON class_score (ranking_id, score DESC, shape_id);

CREATE TYPE scored_shape AS (shape_id bigint, score double precision);
-- A measurement in millimetres.
CREATE TYPE shape_size AS (
    length double precision, width double precision, height double precision, volume double precision
);
