"""Store each shape's oriented dimensions, volume and holes. The next indexing run measures the existing shapes."""

from alembic import op

revision = "0006"
down_revision = "0005"

TABLES = """
CREATE TABLE measurement (
    shape_id bigint PRIMARY KEY REFERENCES shape ON DELETE CASCADE,
    length double precision NOT NULL,
    width double precision NOT NULL,
    height double precision NOT NULL,
    volume double precision,
    version integer NOT NULL DEFAULT 0,
    hole_count integer,
    hole_buckets integer[],
    error text,
    retry_at timestamptz
);
INSERT INTO measurement (shape_id, length, width, height)
SELECT id, sides[1], sides[2], sides[3]
FROM shape, LATERAL (SELECT ARRAY(SELECT unnest(ARRAY[extent_x, extent_y, extent_z]) ORDER BY 1 DESC)) AS box (sides);
CREATE INDEX measurement_length ON measurement (length, width, height);
CREATE INDEX measurement_width ON measurement (width, height);
CREATE INDEX measurement_height ON measurement (height);
CREATE INDEX measurement_volume ON measurement (volume);
CREATE INDEX measurement_hole_count ON measurement (hole_count);
CREATE INDEX measurement_hole_buckets ON measurement USING gin (hole_buckets) WITH (gin_pending_list_limit = 256);
CREATE INDEX measurement_version ON measurement (version);
CREATE INDEX measurement_failed ON measurement (retry_at) WHERE error IS NOT NULL;

CREATE TABLE hole (
    shape_id bigint REFERENCES shape ON DELETE CASCADE,
    number integer,
    diameter double precision NOT NULL,
    depth double precision NOT NULL,
    through boolean NOT NULL,
    position double precision[] NOT NULL,
    axis double precision[] NOT NULL,
    PRIMARY KEY (shape_id, number) INCLUDE (diameter)
);

DROP INDEX shape_size;
CREATE TYPE shape_size AS (
    length double precision, width double precision, height double precision, volume double precision
);

CREATE INDEX file_in_metres ON file (id) WHERE unit = 'm';
ANALYZE measurement;
"""

CHANGED_ROUTINES = """
DROP FUNCTION IF EXISTS filter_shapes(jsonb), get_extents(bigint),
    search_by_shapes(bigint[], integer, text, boolean, jsonb, bigint[]),
    rank_shapes(shape_vector[], shape_vector[], integer, text, boolean, jsonb, boolean),
    finalize_ranking(scored_shape[], scored_shape[], integer, text, boolean, shape_vector[], bigint[]);
"""


def upgrade() -> None:
    op.execute(TABLES)
    op.execute(CHANGED_ROUTINES)
