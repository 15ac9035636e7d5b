"""Roots, lasting file ids, and what the duplicate report needs to know of each file."""

from alembic import op

revision = "0003"
down_revision = "0002"

# Earlier releases stored neither roots nor their excludes. A guessed root could index what was excluded.
ROOTS = """
CREATE TABLE root (
    path text COLLATE "C" PRIMARY KEY,
    excludes text[] NOT NULL DEFAULT '{}',
    unit text,
    host text,
    unavailable_reason text
);

CREATE TABLE symlink (path text COLLATE "C" PRIMARY KEY, target text COLLATE "C" NOT NULL);

CREATE TABLE pending_forget (path text COLLATE "C" PRIMARY KEY, file_count bigint NOT NULL);
"""

FILES = """
ALTER TABLE file
    ADD unit text,
    ADD extras text[],
    ADD resource_digest bytea,
    ADD id bigint GENERATED ALWAYS AS IDENTITY UNIQUE,
    ADD is_verified boolean NOT NULL DEFAULT true,
    ADD is_new boolean NOT NULL DEFAULT false,
    ADD missing_since timestamptz,
    DROP CONSTRAINT file_check,
    ADD CHECK ((shape_id IS NULL) <> (error IS NULL) OR format = 'zip' OR missing_since IS NOT NULL);
UPDATE file SET unit = CASE WHEN format IN ('3mf', 'step') THEN 'mm' ELSE 'm' END
WHERE format IN ('3mf', 'step', 'gltf', 'glb', 'dae', 'fbx');
CREATE INDEX file_new ON file (id) WHERE is_new;
CREATE INDEX file_missing ON file (missing_since) WHERE missing_since IS NOT NULL;

CREATE TABLE saved_change AS TABLE file_change;
DROP TABLE file_change;
CREATE TABLE file_change (
    number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    path text COLLATE "C" NOT NULL,
    format text NOT NULL,
    bytes bigint NOT NULL,
    stamp text NOT NULL,
    reader_version integer,
    digest bytea,
    shape_id bigint,
    error text,
    archive text,
    companions json,
    inode text,
    unit text,
    extras text[],
    resource_digest bytea
);
INSERT INTO file_change
    (path, format, bytes, stamp, reader_version, digest, shape_id, error, archive, companions, inode)
SELECT path, format, bytes, stamp, reader_version, digest, shape_id, error, archive, companions, inode
FROM saved_change ORDER BY number;
DROP TABLE saved_change;

CREATE TABLE retired_shape (
    id bigint PRIMARY KEY,
    digest bytea NOT NULL UNIQUE,
    thumbnail bytea NOT NULL,
    upright real[] NOT NULL,
    retired_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX retired_shape_age ON retired_shape (retired_at);

CREATE TABLE retired_descriptor (
    shape_id bigint REFERENCES retired_shape ON DELETE CASCADE,
    recipe_id integer REFERENCES recipe ON DELETE CASCADE,
    value bytea NOT NULL,
    PRIMARY KEY (shape_id, recipe_id)
);
ALTER TABLE retired_descriptor ALTER value SET STORAGE EXTERNAL;
"""

# Earlier comparisons overlooked local differences, so every inexact match is examined again.
DUPLICATES = """
CREATE INDEX shape_fingerprint_cell ON shape (
    (floor(fingerprint[1] * 800)::integer), (floor(fingerprint[2] * 800)::integer),
    (floor(fingerprint[4] * 800)::integer), triangles DESC, id);

ALTER TABLE copy ADD mirrored boolean NOT NULL DEFAULT false;
UPDATE copy SET (original_id, relation, scale, deviation) = (NULL, NULL, NULL, NULL)
WHERE relation = 'near' OR deviation > 3e-5;
UPDATE copy SET mirrored = true WHERE relation = 'mirrored';

CREATE TABLE distinct_pair (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    file_ids bigint[] NOT NULL UNIQUE,
    shape_digests bytea[] NOT NULL,
    paths text[] NOT NULL
);
"""


def upgrade() -> None:
    op.execute(ROOTS)
    op.execute(FILES)
    op.execute(DUPLICATES)
