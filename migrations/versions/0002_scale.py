"""Blended keys, tallies, and marks for what is left to do, so that nothing has to read every shape."""

from alembic import op

revision = "0002"
down_revision = "0001"

BACKLOG = """
ALTER TABLE recipe ADD done_to bigint NOT NULL DEFAULT 0;
ALTER TABLE embedding ADD done_to bigint NOT NULL DEFAULT 0;

INSERT INTO neighbours
SELECT DISTINCT shape_id, edition_id, 'auto', '{}'::bigint[], '{}'::real[], true
FROM signature JOIN embedding ON id = embedding_id ON CONFLICT DO NOTHING;
CREATE INDEX neighbours_stale ON neighbours (edition_id, shape_id) WHERE stale AND method = 'auto';
ALTER INDEX neighbours_named SET (gin_pending_list_limit = 256);

ALTER TABLE copy ALTER original_id DROP NOT NULL, DROP CONSTRAINT copy_original_id_fkey,
    ADD FOREIGN KEY (original_id) REFERENCES shape ON DELETE SET NULL;
INSERT INTO copy (shape_id) SELECT id FROM shape ON CONFLICT DO NOTHING;
CREATE INDEX copy_of_another ON copy (shape_id, original_id) WHERE shape_id <> original_id;
CREATE INDEX file_format ON file (format, shape_id);

CREATE TABLE tally (name text NOT NULL, change bigint NOT NULL);
INSERT INTO tally SELECT 'shape', count(*) FROM shape UNION ALL SELECT 'file', count(*) FROM file
UNION ALL SELECT 'embedding ' || embedding_id, count(*) FROM signature GROUP BY 1;
"""

KEYS = """
DO $$
DECLARE
    name text;
BEGIN
    FOR name IN SELECT indexname FROM pg_indexes WHERE schemaname = 'shapedex' AND indexname ^@ 'signature_hnsw_' LOOP
        EXECUTE 'DROP INDEX ' || quote_ident(name);
    END LOOP;
END $$;

CREATE TABLE blend (
    shape_id bigint REFERENCES shape ON DELETE CASCADE,
    edition_id integer REFERENCES edition ON DELETE CASCADE,
    key halfvec(256) NOT NULL,
    PRIMARY KEY (shape_id, edition_id)
);
ALTER TABLE blend ALTER key SET STORAGE PLAIN;
WITH part AS (
    SELECT id, edition_id, descriptor, sqrt(weight / min(weight) OVER own) AS scale,
           least(128, floor(256 * weight / sum(weight) OVER own))::integer AS length
    FROM embedding WHERE descriptor <> 'learned' WINDOW own AS (PARTITION BY edition_id)
)
INSERT INTO blend
SELECT shape_id, edition_id, (ARRAY(
    SELECT unnest(coalesce((subvector(key, 1, length) * array_fill(scale, ARRAY[length])::halfvec)::real[],
                           array_fill(0, ARRAY[length])))
    FROM (SELECT * FROM part LEFT JOIN signature ON embedding_id = id AND signature.shape_id = signed.shape_id
          WHERE edition_id = signed.edition_id ORDER BY descriptor) AS own
) || array_fill(0::real, '{256}'))[1:256]::halfvec
FROM (SELECT DISTINCT shape_id, edition_id FROM signature JOIN part ON id = embedding_id) AS signed;

ALTER TABLE signature ALTER key DROP NOT NULL;
ALTER TABLE sample_signature ALTER key DROP NOT NULL;
UPDATE signature SET key = NULL WHERE key = exact;

DO $$
DECLARE
    number integer;
    breadth integer;
BEGIN
    FOR number, breadth IN SELECT id, CASE descriptor WHEN 'learned' THEN 128 ELSE 64 END FROM embedding LOOP
        EXECUTE 'CREATE INDEX signature_hnsw_' || number || ' ON signature '
            'USING hnsw ((coalesce(key, exact)::halfvec(128)) halfvec_ip_ops) '
            'WITH (ef_construction = ' || breadth || ') WHERE embedding_id = ' || number;
    END LOOP;
    FOR number IN SELECT id FROM edition LOOP
        EXECUTE 'CREATE INDEX blend_hnsw_' || number || ' ON blend '
            'USING hnsw (key halfvec_ip_ops) WITH (ef_construction = 128) WHERE edition_id = ' || number;
    END LOOP;
END $$;

DROP FUNCTION IF EXISTS nearest(integer, halfvec, integer, filters);
"""


def upgrade() -> None:
    op.execute(BACKLOG)
    op.execute(KEYS)
