import json
import stat
import time
from contextlib import contextmanager
from pathlib import Path
from zipfile import ZipFile

import psycopg
import pytest

from models import build_model, save_mesh
from shapedex.db import migration
from shapedex.db.backup.dump import write_backup
from shapedex.db.backup.restore import restore_backup
from shapedex.errors import InvalidRequestError, NotFoundError, UnavailableError
from shapedex.ingest.removal import forget
from shapedex.ingest.runs import ingest
from shapedex.progress import Progress
from support import open_library

# Builds of pgvector round differently, so scores are not compared.
SEARCH_QUERY = "SELECT shape_id, ordinality FROM shapedex.similar_to(1, 10) WITH ORDINALITY"
USER_OBJECTS_SQL = r"""
CREATE SCHEMA "Quoted ""name"" %s";
CREATE TYPE state AS ENUM ('new', 'used');
CREATE TABLE part (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    shape_id bigint REFERENCES shapedex.shape ON DELETE CASCADE,
    note text CHECK (note <> ''), states state[], created date, embedding vector(3),
    doubled_id integer GENERATED ALWAYS AS (id * 2) STORED);
CREATE INDEX ON part USING hnsw (embedding vector_l2_ops);
INSERT INTO part (shape_id, note, states, created, embedding)
VALUES (1, E'a\tb\n\\.\n ü', '{new,used}', '2020-03-04', '[1,2,3]'), (2, NULL, NULL, NULL, NULL);
CREATE FUNCTION uppercase_note() RETURNS trigger LANGUAGE plpgsql
AS $$ BEGIN NEW.note = upper(NEW.note); RETURN NEW; END $$;
CREATE TRIGGER uppercase_note BEFORE INSERT ON part FOR EACH ROW EXECUTE FUNCTION uppercase_note();
CREATE VIEW similar_part AS
SELECT id, hit.shape_id, l2_norm(embedding::halfvec), embedding <-> '[0,0,0]' AS distance
FROM part, shapedex.similar_to(shape_id, 2) hit;
CREATE MATERIALIZED VIEW cached_similar_part AS SELECT * FROM similar_part;
CREATE TABLE "Quoted ""name"" %s"."a; b" ("%s" serial, year integer) PARTITION BY LIST (year);
CREATE TABLE default_partition PARTITION OF "Quoted ""name"" %s"."a; b" DEFAULT;
INSERT INTO "Quoted ""name"" %s"."a; b" (year) VALUES (2001), (2002);
CREATE TABLE no_columns ();
INSERT INTO no_columns DEFAULT VALUES;
"""


def read_state(database):
    """Return the state that a restore must preserve, independent of the server version and pgvector's schema."""
    with database.connect() as connection:
        schema_predicate = "schemaname NOT IN ('pg_catalog', 'information_schema', 'shapedex_jobs')"
        relations = connection.execute(
            f"""SELECT format('%I.%I', schemaname, tablename) FROM pg_tables WHERE {schema_predicate}
                UNION SELECT format('%I.%I', schemaname, matviewname) FROM pg_matviews"""
        )
        queries = [f"SELECT md5(table_row::text) FROM {name} AS table_row" for (name,) in relations] + [
            f"SELECT sequencename, last_value FROM pg_sequences WHERE {schema_predicate}",
            f"SELECT indexdef FROM pg_indexes WHERE {schema_predicate}",
            "SELECT conname FROM pg_constraint WHERE contype IN ('f', 'c', 'p', 'u') AND convalidated",
            "SELECT tgname FROM pg_trigger WHERE NOT tgisinternal",
            SEARCH_QUERY,
        ]
        return {query: sorted(map(tuple, connection.execute(query))) for query in queries}


def copy_with_edited_manifest(source_path, target_path, edit_manifest):
    """Copy a backup with valid checksums, after `edit_manifest` has modified its manifest in place."""
    with ZipFile(source_path) as source, ZipFile(target_path, "w") as target:
        manifest = json.loads(source.read("manifest.json"))
        edit_manifest(manifest)
        for member in source.namelist():
            target.writestr(member, json.dumps(manifest) if member == "manifest.json" else source.read(member))
    return target_path


@contextmanager
def expect_error(code, message_pattern):
    """Expect an `InvalidRequestError` with `code`, whose message names no command-line flag."""
    with pytest.raises(InvalidRequestError, match=message_pattern) as error_info:
        yield
    assert error_info.value.code == code
    assert " --" not in str(error_info.value)


class StageHook(Progress):
    """Calls `callback` when a stage whose name starts with `stage_prefix` begins."""

    def __init__(self, stage_prefix, callback):
        self.stage_prefix, self.callback, self.was_called = stage_prefix, callback, False

    def begin_stage(self, name, total=None):
        if name.startswith(self.stage_prefix):
            self.was_called = True
            self.callback()


def test_round_trip_between_embedded_and_external_servers(
    create_embedded_database, create_cli, create_database, models_directory, run_sql, tmp_path
):
    source, target, path = create_embedded_database(), create_database(), tmp_path / "my library.backup"
    source_cli = create_cli(SHAPEDEX_HOME=str(tmp_path / "home"))
    target_cli = create_cli(SHAPEDEX_DATABASE_URL=target.url)
    ingest(source, [models_directory / "ring", models_directory / "table"])
    # Ids follow a hash of the absolute path, so a fixed file could be shape 1 or 2, which USER_OBJECTS_SQL references.
    [(last_path,)] = run_sql(source, "SELECT path FROM shapedex.library ORDER BY shape_id DESC LIMIT 1")
    forget(source, Path(last_path))
    with open_library(source) as library:
        library.concepts.propose("tall vase", 3)
    source_cli.run_json("class", "add", models_directory / "ring", "--name", "hoop")
    run_sql(
        source, USER_OBJECTS_SQL + "INSERT INTO shapedex.setting VALUES ('words.image_size', '64'); CREATE ROLE visitor"
    )
    run_sql(source, "ALTER DATABASE postgres SET DateStyle = 'SQL, DMY'; SELECT lo_create(0)")

    backup_summary = source_cli.run_json("db", "backup", path)
    run_sql(source, "ALTER DATABASE postgres RESET DateStyle")
    assert (backup_summary["shapes"], backup_summary["bytes"]) == (11, path.stat().st_size)
    assert {"table public.part", "view public.similar_part", "type public.state"} < set(backup_summary["own"])
    assert backup_summary["left_out"] == ["the role visitor and its privileges", "large objects"]
    assert stat.S_IMODE(path.stat().st_mode) == 0o600

    assert target_cli.run_json("db", "restore", path, "--own") == backup_summary
    expected = read_state(source)
    assert read_state(target) == expected
    assert run_sql(target, "SELECT count(*) FROM pg_indexes WHERE indexname ^@ 'shape_vector_hnsw_'") == [(4,)]
    assert run_sql(target, "SELECT reltuples FROM pg_class WHERE relname IN ('shape', 'part') ORDER BY 1") == [
        (2,),
        (11,),
    ]
    assert run_sql(target, class_query := "SELECT shape_id FROM shapedex.matching('hoop')") == run_sql(
        source, class_query
    )
    assert ingest(target, [models_directory / "ring", models_directory / "table"]).added == 1
    run_sql(target, "REFRESH MATERIALIZED VIEW cached_similar_part")

    assert target_cli.run_json("db", "backup", path, "--replace", "--own")["own"] == backup_summary["own"]
    assert "already contains a library" in source_cli.run_failing("db", "restore", path, "--own")
    restore_summary = source_cli.run_json("db", "restore", path, "--own", "--replace")
    assert restore_summary["shapes"] == 12
    assert (restore_summary["replaced"], restore_summary["dropped"]) == (backup_summary["own"], [])
    assert read_state(source) == read_state(target) != expected


def test_unprivileged_role_restores_with_pgvector_in_another_schema(
    backup, create_superuser_database, create_role, run_sql, dump_database, tmp_path
):
    source, target = create_superuser_database(), create_superuser_database()
    restore_backup(source, backup)
    run_sql(source, USER_OBJECTS_SQL)
    write_backup(source, tmp_path / "file", include_user_objects=True)
    owner, owner_database = create_role(target)
    run_sql(
        target,
        f"""GRANT CREATE ON DATABASE {target.name} TO {owner};
            CREATE SCHEMA "my extras"; GRANT USAGE ON SCHEMA "my extras" TO PUBLIC;
            CREATE EXTENSION vector SCHEMA "my extras" """,
    )
    dump_before, load_hook = dump_database(target), StageHook("Loading", lambda: None)
    with expect_error("user_objects_restore_failed", "permission denied for schema public"):
        restore_backup(owner_database, tmp_path / "file", include_user_objects=True, progress=load_hook)
    assert (dump_database(target), load_hook.was_called) == (dump_before, False)

    assert "table public.part" in restore_backup(owner_database, tmp_path / "file", include_user_objects=False).left_out
    assert run_sql(target, "SELECT to_regclass('part')") == [(None,)]
    run_sql(target, f"GRANT CREATE ON SCHEMA public TO {owner}")
    restore_backup(owner_database, tmp_path / "file", replace=True, include_user_objects=True)
    assert read_state(owner_database) == read_state(source)


def test_backup_is_a_snapshot_despite_concurrent_writes(indexed_database, empty_database, run_sql, tmp_path):
    run_sql(indexed_database, "CREATE TABLE part AS SELECT 1 AS id")
    expected = read_state(indexed_database)

    def modify_library():
        assert ingest(indexed_database, [save_mesh(build_model("ring", 50), tmp_path / "new/ring.stl")]).added == 1
        run_sql(indexed_database, "DELETE FROM part; DELETE FROM shapedex.duplicate")

    write_backup(
        indexed_database, tmp_path / "file", include_user_objects=True, progress=StageHook("Backing up", modify_library)
    )
    restore_backup(empty_database, tmp_path / "file", include_user_objects=True)
    assert read_state(empty_database) == expected != read_state(indexed_database)


@pytest.mark.parametrize("revision", ["0001", "0003"])
def test_old_revision_is_backed_up_unchanged_and_upgraded_on_restore(
    create_database, empty_database, run_sql, tmp_path, revision
):
    source, path = create_database(), tmp_path / "file"
    with source.open() as connection, migration.open_migration(connection) as migrate:
        migrate("0001")
        connection.execute(
            """INSERT INTO shape (digest, triangles, points, area, extent_x, extent_y, extent_z)
               VALUES ('a', 12, 8, 22, 1, 2, 3);
               INSERT INTO file (path, format, bytes, stamp, shape_id, words) VALUES ('/box.stl', 'stl', 9, '', 1, '');
               CREATE INDEX signature_hnsw_1 ON signature USING hnsw (key halfvec_ip_ops) WHERE embedding_id = 1"""
        )
        migrate(revision)
        if revision == "0003":
            connection.execute(
                """CREATE INDEX signature_hnsw_7 ON signature
                   USING hnsw ((coalesce(key, exact)::halfvec(128)) halfvec_ip_ops) WHERE embedding_id = 7;
                   CREATE INDEX blend_hnsw_7 ON blend USING hnsw (key halfvec_ip_ops)
                   WITH (ef_construction = 128) WHERE edition_id = 7"""
            )
    assert write_backup(source, path).revision == revision
    assert run_sql(source, "SELECT *, to_regclass('shapedex.library') FROM shapedex.alembic_version") == [
        (revision, None)
    ]
    assert restore_backup(empty_database, path).left_out == []
    assert not empty_database.upgrade()
    assert run_sql(empty_database, "SELECT path, size FROM shapedex.library") == [("/box.stl", 3)]
    if revision == "0003":
        index_names = run_sql(
            empty_database, "SELECT indexname FROM pg_indexes WHERE indexname ~ '_hnsw_7$' ORDER BY 1"
        )
        assert index_names == [("fused_vector_hnsw_7",), ("shape_vector_hnsw_7",)]


def test_deferred_user_index_on_renamed_table_is_reported_as_omitted(create_database, empty_database, tmp_path):
    source, path = create_database(), tmp_path / "file"
    with source.open() as connection, migration.open_migration(connection) as migrate:
        migrate("0003")
        # An index that calls a user's function is built after the upgrade has renamed its table.
        connection.execute(
            """CREATE FUNCTION public.negate(bigint) RETURNS bigint LANGUAGE sql IMMUTABLE RETURN -$1;
               CREATE INDEX by_negated_id ON signature (public.negate(shape_id))"""
        )
    write_backup(source, path, include_user_objects=True)
    assert restore_backup(empty_database, path, include_user_objects=True).left_out == ["the index by_negated_id"]


def test_backup_supports_future_schema_revisions(
    backup, create_database, install_future_release, monkeypatch, run_sql, tmp_path
):
    source, target = create_database(), create_database()
    install_future_release()
    restore_backup(source, backup)
    with source.connect() as connection:
        assert connection.execute("SELECT get_future_count()").fetchone()[0] == 24
        connection.execute(
            """INSERT INTO future_parent VALUES (1, NULL, '[1,2,3]'); INSERT INTO future_child VALUES (1, 1);
               UPDATE future_parent SET child_id = 1;
               CREATE INDEX ON future_parent USING hnsw ((binary_quantize(embedding)::bit(3)) bit_hamming_ops)
               WITH (m = 4) WHERE child_id % 2 = 1"""
        )
    assert write_backup(source, tmp_path / "file").left_out == []
    target.upgrade()
    restore_backup(target, tmp_path / "file", include_user_objects=True)
    assert read_state(target) == read_state(source)
    monkeypatch.undo()
    with pytest.raises(InvalidRequestError, match=r"newer Shapedex.*Upgrade Shapedex"):
        restore_backup(create_database(), tmp_path / "file")


def test_user_objects_in_library_schema_are_restored_or_reported(indexed_database, empty_database, run_sql, tmp_path):
    run_sql(
        indexed_database,
        """CREATE TYPE state AS ENUM ('new'); CREATE TABLE shapedex.user_table AS SELECT 'new'::state, 7 AS quantity;
           ALTER TABLE shapedex.file ADD price integer DEFAULT 3;
           CREATE VIEW shapedex.user_view AS SELECT 1;
           CREATE INDEX by_name ON shapedex.file (shapedex.normalize_name(path))""",
    )
    assert write_backup(indexed_database, tmp_path / "file").left_out == [
        "shapedex.user_view, which belongs in another schema",
        "user objects outside the schema shapedex (1), which were not requested",
    ]
    assert restore_backup(empty_database, tmp_path / "file", include_user_objects=True).left_out[2:] == [
        "any constraints and defaults of shapedex.file (price)",
        "any constraints and defaults of shapedex.user_table (state, quantity)",
    ]
    query = """SELECT *, (SELECT sum(price) FROM shapedex.file), to_regclass('shapedex.by_name')::text
               FROM shapedex.user_table"""
    assert run_sql(empty_database, query) == [("new", 7, 72, "shapedex.by_name")]


def test_invalid_backup_leaves_database_unchanged(indexed_database, backup, dump_database, tmp_path):
    dump_before, backup_bytes, invalid_path = dump_database(indexed_database), backup.read_bytes(), tmp_path / "invalid"

    def assert_rejected(path, message_pattern):
        with pytest.raises(InvalidRequestError, match=message_pattern):
            restore_backup(indexed_database, path, replace=True, include_user_objects=True)

    def write_file(data):
        invalid_path.write_bytes(data)
        return invalid_path

    def edit_backup(edit_manifest):
        return copy_with_edited_manifest(backup, invalid_path, edit_manifest)

    assert_rejected(tmp_path / "missing", "No such file")
    assert_rejected(tmp_path, "not a regular file")
    for data in (b"", b"PGDMP" * 100, b"PK\5\6" + bytes(18)):
        assert_rejected(write_file(data), "not a Shapedex backup")
    for length in (100, len(backup_bytes) // 2, len(backup_bytes) - 1):
        assert_rejected(write_file(backup_bytes[:length]), "truncated")
    for offset in (len(backup_bytes) // 3, len(backup_bytes) // 2, backup_bytes.index(b'"revision"') + 14):
        corrupted_bytes = bytearray(backup_bytes)
        corrupted_bytes[offset] ^= 1
        assert_rejected(write_file(corrupted_bytes), "corrupt")
    assert_rejected(edit_backup(lambda manifest: manifest.update(tables="all")), "corrupt")
    assert_rejected(edit_backup(lambda manifest: manifest.update(shapedex_backup=99)), "newer Shapedex")
    # These are detected only after the existing library has been dropped.
    assert_rejected(edit_backup(lambda manifest: manifest["tables"][-1].update(rows=10**6)), "corrupt")
    assert_rejected(edit_backup(lambda manifest: manifest["tables"][-1].update(binary=False)), "Nothing was changed")
    injected_index = {"name": "a", "table": "shape", "unique": False, "definition": "btree (id); COMMIT"}
    assert_rejected(edit_backup(lambda manifest: manifest["indexes"].append(injected_index)), "multiple commands")
    volatile_index = injected_index | {"definition": "btree ((random()))"}
    assert_rejected(edit_backup(lambda manifest: manifest["indexes"].append(volatile_index)), "IMMUTABLE")
    assert dump_database(indexed_database) == dump_before


def test_replace_rejects_dependent_user_objects_and_keeps_others(
    indexed_database, backup, run_sql, dump_database, tmp_path
):
    run_sql(
        indexed_database,
        """CREATE TABLE part (shape_id bigint CONSTRAINT part_shape REFERENCES shapedex.shape);
           INSERT INTO part VALUES (1);
           CREATE VIEW library_view AS SELECT * FROM shapedex.library""",
    )
    dump_before = dump_database(indexed_database)
    with expect_error(
        "dependent_user_objects", r": table constraint part_shape on public.part, view public.library_view\. "
    ):
        restore_backup(indexed_database, backup, replace=True)
    assert dump_database(indexed_database) == dump_before
    run_sql(indexed_database, "DROP VIEW library_view; ALTER TABLE part DROP CONSTRAINT part_shape")
    restore_backup(indexed_database, backup, replace=True)
    assert run_sql(indexed_database, "TABLE part") == [(1,)]


def test_restore_without_replace_preserves_settings_and_user_tables(
    indexed_database, empty_database, run_sql, tmp_path
):
    run_sql(indexed_database, "CREATE TABLE part AS SELECT 1 AS id")
    write_backup(indexed_database, tmp_path / "file", include_user_objects=True)
    run_sql(
        empty_database,
        "CREATE TABLE part AS SELECT 2 AS id; INSERT INTO shapedex.setting VALUES ('words.image_size', '64')",
    )
    with expect_error("library_exists", "already contains a library"):
        restore_backup(empty_database, tmp_path / "file", include_user_objects=True)
    run_sql(empty_database, "DELETE FROM shapedex.setting")
    with expect_error("user_objects_exist", r"contain table public\.part"):
        restore_backup(empty_database, tmp_path / "file", include_user_objects=True)
    restore_backup(empty_database, tmp_path / "file", include_user_objects=False)
    assert run_sql(empty_database, "TABLE part") == [(2,)]


def test_cli_requires_explicit_choice_for_user_objects(indexed_database, create_cli, run_sql, tmp_path):
    run_sql(indexed_database, "CREATE TABLE part AS SELECT 1 AS id")
    write_backup(indexed_database, tmp_path / "file", include_user_objects=True)
    message = create_cli(SHAPEDEX_HOME=str(tmp_path / "home")).run_failing("db", "restore", tmp_path / "file")
    assert "table public.part" in message
    assert not (tmp_path / "home").exists()
    assert all(flag in message for flag in ("--own", "--no-own"))


def test_additions_to_library_schema_require_explicit_choice(
    indexed_database, empty_database, run_sql, dump_database, tmp_path
):
    expected, dump_before = read_state(indexed_database), dump_database(empty_database)
    run_sql(
        indexed_database,
        """CREATE TYPE state AS ENUM ('new'); CREATE TABLE shapedex.user_table AS SELECT 7 AS quantity;
           ALTER TABLE shapedex.file ADD price integer DEFAULT 3; ALTER TABLE shapedex.shape ADD s state DEFAULT 'new';
           CREATE INDEX by_name ON shapedex.file (shapedex.normalize_name(path))""",
    )
    write_backup(indexed_database, tmp_path / "file")
    labels = [
        "column shapedex.file.price",
        "column shapedex.shape.s",
        "index shapedex.by_name",
        "table shapedex.user_table",
    ]
    with expect_error("user_objects_choice_required", ", ".join(labels)):
        restore_backup(empty_database, tmp_path / "file")
    assert dump_database(empty_database) == dump_before
    assert restore_backup(empty_database, tmp_path / "file", include_user_objects=False).left_out[1:] == labels
    assert read_state(empty_database) == expected


def test_manifest_sql_is_executed_only_with_user_objects_included(
    indexed_database, backup, empty_database, run_sql, tmp_path
):
    run_sql(
        empty_database,
        """CREATE FUNCTION public.fail(bigint) RETURNS boolean LANGUAGE plpgsql IMMUTABLE
           AS $$ BEGIN RAISE 'the manifest was executed'; END $$;
           CREATE DOMAIN public.failing AS bigint CHECK (public.fail(VALUE));
           CREATE SEQUENCE public.counter""",
    )
    expected, predicate = read_state(indexed_database), "public.fail(shape_id)"

    def edit_manifest(manifest):
        indexes = {index["name"]: index for index in manifest["indexes"]}
        hnsw_index = next(index for name, index in indexes.items() if name.startswith("fused_vector_hnsw_"))
        indexes["file_shape"]["definition"] += f" WHERE {predicate}"
        manifest["indexes"] += [
            hnsw_index | {"name": "fused_vector_hnsw_99", "definition": f"{hnsw_index['definition']} AND {predicate}"},
            {"name": "extra", "table": "file", "unique": False, "definition": f"btree ({predicate})"},
        ]
        next(table for table in manifest["tables"] if table["name"] == "shape")["columns"]["id"] = "public.failing"
        for schema_name, name in (("public", "counter"), ("shapedex", "x'); SELECT public.fail(1); --")):
            manifest["counters"].append({"schema": schema_name, "name": name, "last_value": 9, "is_called": True})

    path = copy_with_edited_manifest(backup, tmp_path / "edited", edit_manifest)
    with pytest.raises(InvalidRequestError, match=r"index shapedex.extra, index shapedex.fused_vector_hnsw_99\. "):
        restore_backup(empty_database, path)
    with pytest.raises(InvalidRequestError, match="the manifest was executed"):
        restore_backup(empty_database, path, include_user_objects=True)
    restore_backup(empty_database, path, include_user_objects=False)
    assert run_sql(empty_database, "SELECT is_called FROM public.counter") == [(False,)]
    run_sql(empty_database, "DROP SEQUENCE public.counter; DROP DOMAIN public.failing")
    assert read_state(empty_database) == expected


def test_backup_without_user_objects_requires_no_choice(indexed_database, backup, empty_database):
    assert restore_backup(empty_database, backup).left_out == []
    assert read_state(empty_database) == read_state(indexed_database)


@pytest.mark.parametrize(
    ("statement", "label"),
    [
        ("CREATE TABLE shapedex.user_table AS SELECT 1", "table shapedex.user_table"),
        ("CREATE TABLE shapedex_jobs.user_table AS SELECT 1", "table shapedex_jobs.user_table"),
        ("ALTER TABLE shapedex.file ADD price integer", "column shapedex.file.price"),
    ],
)
def test_restore_never_drops_user_data_in_library_schemas(
    empty_database, backup, run_sql, dump_database, statement, label
):
    run_sql(empty_database, statement)
    dump_before = dump_database(empty_database)
    for replace in (False, True):
        with pytest.raises(InvalidRequestError, match=f"would drop user data.*: {label}\\. "):
            restore_backup(empty_database, backup, replace=replace)
    assert dump_database(empty_database) == dump_before


def test_replace_reports_replaced_and_dropped_objects(indexed_database, cli, run_sql, tmp_path):
    run_sql(indexed_database, "CREATE TABLE part AS SELECT 1 AS id; CREATE TABLE shapedex.user_table AS SELECT 1 AS id")
    write_backup(indexed_database, path := tmp_path / "file", include_user_objects=True)
    run_sql(
        indexed_database, "CREATE INDEX by_bytes ON shapedex.file (bytes); CREATE VIEW shapedex.user_view AS SELECT 1"
    )
    replaced = ["table public.part", "table shapedex.user_table"]
    dropped = ["index shapedex.by_bytes", "view or function shapedex.user_view"]
    with expect_error("library_exists", f"would replace {', '.join(replaced)}.*would drop {', '.join(dropped)}"):
        restore_backup(indexed_database, path, include_user_objects=True)
    with pytest.raises(InvalidRequestError, match=r"would drop user data.*table shapedex\.user_table"):
        restore_backup(indexed_database, path, replace=True, include_user_objects=False)
    lines = cli.run("db", "restore", path, "--own", "--replace").stderr.splitlines()
    assert lines[-4:] == [*(f"Replaced: {label}" for label in replaced), *(f"Dropped: {label}" for label in dropped)]


def test_restore_and_other_connections_are_mutually_exclusive(empty_database, backup):
    with empty_database.connect(), pytest.raises(UnavailableError, match="Another Shapedex process"):
        restore_backup(empty_database, backup)

    def assert_connect_fails():
        with pytest.raises(UnavailableError, match="being restored"):
            empty_database.connect()

    load_hook = StageHook("Loading", assert_connect_fails)
    restore_backup(empty_database, backup, progress=load_hook)
    assert load_hook.was_called


def test_interrupted_restore_leaves_database_unchanged(indexed_database, backup, dump_database, run_sql):
    def raise_interrupt():
        raise KeyboardInterrupt

    run_sql(indexed_database, "DELETE FROM shapedex.duplicate")
    dump_before = dump_database(indexed_database)
    with pytest.raises(KeyboardInterrupt):
        restore_backup(indexed_database, backup, replace=True, progress=StageHook("Upgrading", raise_interrupt))
    assert dump_database(indexed_database) == dump_before


def test_sigterm_during_backup_preserves_existing_file(indexed_database, cli, tmp_path):
    (path := tmp_path / "file").write_text("old")
    with psycopg.connect(indexed_database.url) as blocker:
        blocker.execute("LOCK shapedex.shape_vector")
        with cli.start("db", "backup", path, "--replace") as process:
            while not blocker.execute(
                "SELECT FROM pg_locks WHERE %s = ANY(pg_blocking_pids(pid))", [blocker.info.backend_pid]
            ).rowcount:
                assert process.poll() is None
                time.sleep(0.02)
            [temporary_path] = tmp_path.glob("*.partial/file")
            assert stat.S_IMODE(temporary_path.stat().st_mode) == 0o600
            process.terminate()
            assert "Traceback" not in process.stderr.read()
    assert process.returncode != 0
    assert [entry.read_text() for entry in tmp_path.iterdir()] == ["old"]


def test_backup_without_replace_preserves_existing_file(indexed_database, tmp_path):
    path = tmp_path / "file"
    with expect_error("backup_exists", "already exists"):
        write_backup(
            indexed_database, path, progress=StageHook("Backing up", lambda: path.write_text("created concurrently"))
        )
    with expect_error("backup_exists", "already exists"):
        write_backup(indexed_database, path)
    for invalid_path, message_pattern in ((tmp_path, "not a regular file"), (path / "child", "Cannot write")):
        with pytest.raises(InvalidRequestError, match=message_pattern):
            write_backup(indexed_database, invalid_path)
    assert [entry.read_text() for entry in tmp_path.iterdir()] == ["created concurrently"]


def test_cli_suggests_replace_flag(indexed_database, cli, tmp_path):
    (path := tmp_path / "file").touch()
    assert "--replace" in cli.run_failing("db", "backup", path)
    assert "--replace" in cli.run_failing("db", "restore", write_backup(indexed_database, path, replace=True).file)


def test_backup_requires_an_existing_library(create_embedded_database, create_database, tmp_path):
    for database in (create_embedded_database(), create_database()):
        with pytest.raises(NotFoundError, match="no library"):
            write_backup(database, tmp_path / "file")
    assert not list(tmp_path.iterdir())
