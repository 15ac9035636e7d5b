"""Rename tables and columns to standard terms, drop the old internal routines, and record the image-text model.

No table is rewritten and no index is rebuilt. Nothing is dropped with CASCADE, so the upgrade fails, naming the object,
if one of the user's depends on an internal routine.
"""

from alembic import op

revision = "0004"
down_revision = "0003"

# The internal objects of revisions 0001 to 0003. Each may be absent, and during a restore all are.
OLD_TRIGGERS = [(name, table) for name in ("tally_insert", "tally_delete") for table in ("shape", "file", "signature")]
OLD_VIEWS = ["settled_copy", "unsettled", "wanted_views", "without_views"]
OLD_ROUTINES = """
admitted(filters)
admitted_share(filters)
all_admitted(filters)
bag_of_paths(halfvec[], real[])
blends(signature[], integer)
check_request(integer, text, filters)
copy_candidates(bigint)
demote(scored[], signature[])
diffuse(scored[], text)
exact_scores(signature[], bigint[], boolean)
extents_of(bigint)
filter_clause(filters)
final_order(scored[], scored[], integer, text, boolean, signature[], bigint[])
fingerprint_distance(real[], real[])
fuse(float8, float8, float8, float8)
get_fingerprint_cell(real)
get_millimetres(text)
get_root_unit(text)
graph_kernels(signature[], bigint[])
head_size()
ids_of(scored[])
is_copy_name(text)
is_in_folder(text, text)
joined(halfvec)
keep_tally()
keys_query(integer, integer)
link(bigint, integer, boolean)
list_detached_shapes()
list_duplicates(text[], text[])
list_fingerprint_matches(real[], real)
live_edition()
name_key(text)
name_matches(text, bigint[], filters)
name_words(text)
named_shapes(signature[])
nearest_by_index(text, halfvec[], integer[], filters, float8)
nearest_by_sorting(text, halfvec[], integer[], bigint[])
of_method(signature[], text)
path_words(text)
paths_of(bigint)
plain_words(text)
prefilter(signature[], integer, filters)
rank_shapes(signature[], signature[], integer, text, boolean, filters, boolean)
rank_words(text, integer, signature[], float8, signature[], signature[], integer, text, boolean, filters)
signatures_of(bigint[])
signatures_of_class(integer, integer, text)
similarities(signature[], bigint[])
stem_of(text)
tallied(text)
word_scores(integer, signature[], float8, signature[], signature[], integer, filters, bigint[])
words_query(text)
""".strip().splitlines()

# These public views depend on internal objects. An empty view with the same columns keeps their grants and dependents
# until the routines are installed, later in the same transaction.
STUB_PUBLIC_VIEWS = """
DO $$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        SELECT format('CREATE OR REPLACE VIEW shapedex.%I AS SELECT %s WHERE false', relname, string_agg(
            format('NULL::%s %s AS %I', format_type(atttypid, atttypmod),
                   'COLLATE ' || nullif(attcollation, 0)::regcollation, attname),
            ', ' ORDER BY attnum))
        FROM pg_class JOIN pg_attribute ON attrelid = pg_class.oid
        WHERE relnamespace = 'shapedex'::regnamespace AND relkind = 'v' AND attnum > 0
            AND relname IN ('duplicates', 'pending', 'roots')
        GROUP BY relname
    LOOP
        EXECUTE statement;
    END LOOP;
END $$
"""

TABLE_NAMES = {
    "edition": "index_version",
    "recipe": "descriptor_config",
    "embedding": "vector_space",
    "signature": "shape_vector",
    "sample_signature": "sample_vector",
    "blend": "fused_vector",
    "neighbours": "knn_list",
    "copy": "duplicate",
    "tally": "row_count_delta",
}
# New column names, by old table name and old column name.
COLUMN_NAMES = {
    "blend": {"edition_id": "index_version_id", "key": "ann_vector"},
    "class": {"key": "normalized_name"},
    "concept": {"filter": "classifier"},
    "copy": {"original_id": "representative_id"},
    "density": {"recipe_id": "descriptor_config_id"},
    "descriptor": {"recipe_id": "descriptor_config_id"},
    "descriptor_failure": {"recipe_id": "descriptor_config_id", "passing": "is_transient"},
    "edition": {"live": "is_active"},
    "embedding": {
        "edition_id": "index_version_id",
        "recipe_id": "descriptor_config_id",
        "fitted_on": "fit_shape_count",
        "done_to": "watermark_shape_id",
    },
    "file": {"stamp": "stat_signature", "companions": "external_resources", "words": "path_terms"},
    "file_change": {"stamp": "stat_signature", "companions": "external_resources"},
    "neighbours": {"edition_id": "index_version_id", "ids": "neighbour_ids", "stale": "is_stale"},
    "ranking": {"edition_id": "index_version_id"},
    "recipe": {"obstacle": "unavailable_reason", "done_to": "watermark_shape_id"},
    "retired_descriptor": {"recipe_id": "descriptor_config_id"},
    "sample_signature": {"embedding_id": "vector_space_id", "key": "ann_vector", "exact": "rerank_vector"},
    "signature": {"embedding_id": "vector_space_id", "key": "ann_vector", "exact": "rerank_vector"},
    "tally": {"change": "delta"},
}
INDEX_NAMES = {
    "edition_one_live": "index_version_one_active",
    "neighbours_named": "knn_list_neighbours",
    "neighbours_stale": "knn_list_stale",
    "copy_original": "duplicate_representative",
    "copy_of_another": "duplicate_member",
    "file_with_companions": "file_with_resources",
    "file_words": "file_path_terms",
}
# The constraints whose generated names contain an old name, by suffix and old table name. Spaces separate
# constraints, and commas the columns of one. They are listed so that a user's constraints are left alone.
CONSTRAINT_COLUMNS = {
    "key": {"class": "key", "embedding": "edition_id,descriptor", "ranking": "class_id,edition_id,method"},
    "check": {"copy": "relation"},
    "fkey": {
        "blend": "shape_id edition_id",
        "copy": "shape_id original_id",
        "density": "recipe_id",
        "descriptor": "recipe_id",
        "descriptor_failure": "recipe_id",
        "embedding": "edition_id recipe_id",
        "neighbours": "shape_id edition_id",
        "ranking": "edition_id",
        "retired_descriptor": "recipe_id",
        "sample_signature": "class_id embedding_id",
        "signature": "shape_id embedding_id",
    },
    # These have names from PostgreSQL 18.
    "not_null": {
        "blend": "shape_id edition_id key",
        "class": "key",
        "copy": "shape_id mirrored",
        "density": "recipe_id",
        "descriptor": "recipe_id",
        "descriptor_failure": "recipe_id passing",
        "edition": "id live library_size last_shape_id revision",
        "embedding": "id edition_id recipe_id descriptor weight reflections projection fitted_on done_to",
        "file": "stamp words",
        "file_change": "stamp",
        "neighbours": "shape_id edition_id method ids scores stale",
        "ranking": "edition_id",
        "recipe": "id descriptor version parameters model library_size done_to",
        "retired_descriptor": "recipe_id",
        "sample_signature": "class_id embedding_id number exact",
        "signature": "shape_id embedding_id exact",
        "tally": "name change",
    },
}

RENAME_HNSW_INDEXES = """
DO $$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        SELECT format('ALTER INDEX shapedex.%I RENAME TO %I', indexname, tablename || substring(indexname, '_hnsw_.*'))
        FROM pg_indexes
        WHERE schemaname = 'shapedex' AND tablename IN ('shape_vector', 'fused_vector')
            AND indexname ~ '^(signature|blend)_hnsw_[0-9]+$'
    LOOP
        EXECUTE statement;
    END LOOP;
END $$
"""

UPDATE_ROWS = """
UPDATE row_count_delta SET name = replace(name, 'embedding ', 'vector_space ') WHERE name ^@ 'embedding ';
ALTER TABLE descriptor_config ADD is_geometric boolean NOT NULL DEFAULT true;
ALTER TABLE vector_space ADD is_geometric boolean NOT NULL DEFAULT true;
UPDATE vector_space SET is_geometric = false WHERE descriptor = 'learned';
UPDATE descriptor_config
SET is_geometric = false, parameters = parameters || jsonb_build_object('model', 'siglip-base-patch16-224')
WHERE descriptor = 'learned';
"""


def upgrade() -> None:
    drop_old_routines()
    rename_tables()
    rename_indexes_and_constraints()
    op.execute(UPDATE_ROWS)


def drop_old_routines() -> None:
    op.execute(STUB_PUBLIC_VIEWS)
    for trigger, table in OLD_TRIGGERS:
        op.execute(f"DROP TRIGGER IF EXISTS {trigger} ON shapedex.{table}")
    # Unqualified, an absent name could resolve to a user's object in pgvector's schema, which is on the search path.
    op.execute(f"DROP VIEW IF EXISTS {', '.join(f'shapedex.{name}' for name in OLD_VIEWS)}")
    op.execute(f"DROP ROUTINE IF EXISTS {', '.join(f'shapedex.{signature}' for signature in OLD_ROUTINES)}")
    op.execute("DROP TYPE shapedex.filters")


def rename_tables() -> None:
    for table, column_names in COLUMN_NAMES.items():
        for old_name, new_name in column_names.items():
            op.execute(f"ALTER TABLE {table} RENAME {old_name} TO {new_name}")
    for old_name, new_name in TABLE_NAMES.items():
        op.execute(f"ALTER TABLE {old_name} RENAME TO {new_name}")
    for table in ("edition", "recipe", "embedding"):
        op.execute(f"ALTER SEQUENCE {table}_id_seq RENAME TO {TABLE_NAMES[table]}_id_seq")
    op.execute("ALTER TYPE scored RENAME TO scored_shape")


def rename_indexes_and_constraints() -> None:
    """Give constraints the names that PostgreSQL would generate from the new table and column names."""
    op.execute(RENAME_HNSW_INDEXES)
    for old_name, new_name in INDEX_NAMES.items():
        try_rename(f"ALTER INDEX shapedex.{old_name} RENAME TO {new_name}")
    for old_table, new_table in TABLE_NAMES.items():
        try_rename(f"ALTER TABLE {new_table} RENAME CONSTRAINT {old_table}_pkey TO {new_table}_pkey")
    for suffix, constraints_by_table in CONSTRAINT_COLUMNS.items():
        for old_table, constraints in constraints_by_table.items():
            new_table = TABLE_NAMES.get(old_table, old_table)
            for constraint in constraints.split():
                old_columns = constraint.split(",")
                new_columns = [COLUMN_NAMES[old_table].get(column, column) for column in old_columns]
                old_name = "_".join([old_table, *old_columns, suffix])
                new_name = "_".join([new_table, *new_columns, suffix])
                try_rename(f"ALTER TABLE {new_table} RENAME CONSTRAINT {old_name} TO {new_name}")


def try_rename(statement: str) -> None:
    """Skip the rename if the object is absent or its new name is in use. No query depends on these names."""
    op.execute(
        f"""DO $$ BEGIN {statement};
            EXCEPTION WHEN undefined_object OR undefined_table OR duplicate_object OR duplicate_table THEN NULL;
            END $$"""
    )
