"""Record warnings, unsupported files and retry times, and stage new shapes until they have a file."""

from alembic import op

revision = "0005"
down_revision = "0004"

COLUMNS = """
ALTER TABLE file ADD warnings jsonb, ADD is_unsupported boolean NOT NULL DEFAULT false;
ALTER TABLE file_change ADD warnings jsonb, ADD is_unsupported boolean NOT NULL DEFAULT false;
CREATE INDEX file_with_warnings ON file (path) WHERE warnings IS NOT NULL;
"""

# Existing descriptor failures are due at once. Failed files are read again, because their reader version is older.
RETRIES = """
ALTER TABLE file ADD retry_at timestamptz;
ALTER TABLE file_change ADD retry_at timestamptz;
ALTER TABLE duplicate ADD retry_at timestamptz;
ALTER TABLE descriptor_failure DROP is_transient, ADD retry_at timestamptz NOT NULL DEFAULT now();
ALTER TABLE root ADD indexing_error text;
CREATE INDEX file_retry ON file (retry_at) WHERE retry_at IS NOT NULL;
CREATE INDEX duplicate_retry ON duplicate (retry_at) WHERE retry_at IS NOT NULL;
"""

STAGED_SHAPES = """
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
"""


def upgrade() -> None:
    op.execute(COLUMNS)
    op.execute(RETRIES)
    op.execute(STAGED_SHAPES)
