"""The library and its search index."""

from alembic import op

revision = "0001"
down_revision = None

TABLES = """
CREATE TABLE shape (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    digest bytea NOT NULL UNIQUE,
    triangles integer NOT NULL,
    points integer NOT NULL,
    area double precision NOT NULL,
    extent_x double precision NOT NULL,
    extent_y double precision NOT NULL,
    extent_z double precision NOT NULL,
    fingerprint real[],
    size double precision NOT NULL GENERATED ALWAYS AS (greatest(extent_x, extent_y, extent_z)) STORED
);
CREATE INDEX shape_size ON shape (size);
CREATE INDEX shape_fingerprint ON shape ((fingerprint[1]));

CREATE TABLE geometry (
    shape_id bigint PRIMARY KEY REFERENCES shape ON DELETE CASCADE,
    mesh bytea NOT NULL,
    surface bytea,
    thumbnail bytea NOT NULL,
    upright real[] NOT NULL
);
ALTER TABLE geometry
    ALTER mesh SET STORAGE EXTERNAL, ALTER surface SET STORAGE EXTERNAL, ALTER thumbnail SET STORAGE EXTERNAL;

CREATE TABLE file (
    path text COLLATE "C" PRIMARY KEY,
    format text NOT NULL,
    bytes bigint NOT NULL,
    stamp text NOT NULL,
    reader_version integer,
    digest bytea,
    shape_id bigint REFERENCES shape,
    error text,
    archive text,
    companions json,
    inode text,
    words tsvector NOT NULL,
    CHECK ((shape_id IS NULL) <> (error IS NULL) OR format = 'zip')
);
CREATE INDEX file_shape ON file (shape_id);
CREATE INDEX file_contents ON file (bytes, digest);
CREATE INDEX file_words ON file USING gin (words);
CREATE INDEX file_failed ON file (path) WHERE error IS NOT NULL;
CREATE INDEX file_with_companions ON file (path) WHERE companions IS NOT NULL;

CREATE TABLE file_change (LIKE file, number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY);

CREATE TABLE mount (path text COLLATE "C" PRIMARY KEY);

CREATE TABLE setting (
    name text PRIMARY KEY,
    value jsonb NOT NULL
);

CREATE TABLE recipe (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    descriptor text NOT NULL,
    version integer NOT NULL,
    parameters jsonb NOT NULL,
    model bytea NOT NULL,
    library_size bigint NOT NULL,
    obstacle text
);

CREATE TABLE descriptor (
    shape_id bigint REFERENCES shape ON DELETE CASCADE,
    recipe_id integer REFERENCES recipe ON DELETE CASCADE,
    value bytea NOT NULL,
    PRIMARY KEY (shape_id, recipe_id)
);
ALTER TABLE descriptor ALTER value SET STORAGE EXTERNAL;

CREATE TABLE descriptor_failure (
    shape_id bigint REFERENCES shape ON DELETE CASCADE,
    recipe_id integer REFERENCES recipe ON DELETE CASCADE,
    error text NOT NULL,
    passing boolean NOT NULL,
    PRIMARY KEY (shape_id, recipe_id)
);

CREATE TABLE edition (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    live boolean NOT NULL DEFAULT false,
    library_size bigint NOT NULL,
    last_shape_id bigint NOT NULL,
    revision bigint NOT NULL DEFAULT 0
);
CREATE UNIQUE INDEX edition_one_live ON edition (live) WHERE live;

CREATE TABLE embedding (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    edition_id integer NOT NULL REFERENCES edition ON DELETE CASCADE,
    recipe_id integer NOT NULL REFERENCES recipe,
    descriptor text NOT NULL,
    weight double precision NOT NULL,
    reflections halfvec[] NOT NULL,
    projection bytea NOT NULL,
    fitted_on bigint NOT NULL,
    UNIQUE (edition_id, descriptor)
);
ALTER TABLE embedding ALTER projection SET STORAGE EXTERNAL;

CREATE TABLE signature (
    shape_id bigint REFERENCES shape ON DELETE CASCADE,
    embedding_id integer REFERENCES embedding ON DELETE CASCADE,
    key halfvec(128) NOT NULL,
    exact halfvec NOT NULL,
    nodes halfvec[],
    paths real[],
    PRIMARY KEY (shape_id, embedding_id)
) WITH (toast_tuple_target = 128);
ALTER TABLE signature ALTER key SET STORAGE PLAIN, ALTER exact SET STORAGE PLAIN;

CREATE TABLE neighbours (
    shape_id bigint REFERENCES shape ON DELETE CASCADE,
    edition_id integer REFERENCES edition ON DELETE CASCADE,
    method text,
    ids bigint[] NOT NULL,
    scores real[] NOT NULL,
    stale boolean NOT NULL DEFAULT false,
    PRIMARY KEY (shape_id, edition_id, method)
);
CREATE INDEX neighbours_named ON neighbours USING gin (ids);

CREATE TABLE copy (
    shape_id bigint PRIMARY KEY REFERENCES shape ON DELETE CASCADE,
    original_id bigint NOT NULL REFERENCES shape ON DELETE CASCADE,
    relation text CHECK (relation IN ('same', 'scaled', 'mirrored', 'near')),
    scale double precision,
    deviation double precision
);
CREATE INDEX copy_original ON copy (original_id);

CREATE TABLE class (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name text NOT NULL,
    key text NOT NULL UNIQUE,
    source text NOT NULL CHECK (source IN ('bundled', 'script', 'examples', 'concept')),
    script text,
    CHECK ((script IS NULL) = (source = 'examples'))
);

CREATE TABLE concept (
    class_id integer PRIMARY KEY REFERENCES class ON DELETE CASCADE,
    noun text NOT NULL,
    filter text,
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

CREATE TABLE density (
    class_id integer REFERENCES class ON DELETE CASCADE,
    recipe_id integer REFERENCES recipe ON DELETE CASCADE,
    sample_values bytea[] NOT NULL,
    model bytea NOT NULL,
    PRIMARY KEY (class_id, recipe_id)
);

CREATE TABLE sample_signature (
    class_id integer REFERENCES class ON DELETE CASCADE,
    embedding_id integer REFERENCES embedding ON DELETE CASCADE,
    number integer,
    key halfvec(128) NOT NULL,
    exact halfvec NOT NULL,
    PRIMARY KEY (class_id, embedding_id, number)
);

CREATE TABLE ranking (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    class_id integer NOT NULL REFERENCES class ON DELETE CASCADE,
    edition_id integer NOT NULL REFERENCES edition ON DELETE CASCADE,
    method text NOT NULL,
    revision bigint NOT NULL,
    UNIQUE (class_id, edition_id, method)
);

CREATE TABLE class_score (
    shape_id bigint REFERENCES shape ON DELETE CASCADE,
    ranking_id integer REFERENCES ranking ON DELETE CASCADE,
    score double precision NOT NULL,
    PRIMARY KEY (shape_id, ranking_id)
);
CREATE INDEX class_score_best ON class_score (ranking_id, score DESC, shape_id);

CREATE TYPE scored AS (shape_id bigint, score double precision);

CREATE TYPE filters AS (folder text, format text, min_size double precision, max_size double precision);
"""


def upgrade() -> None:
    op.execute(TABLES)
