"""User objects outside Shapedex's schemas. pg_dump generates their DDL."""

import re
import subprocess

from shapedex.db.backup.system_catalog import USER_SCHEMA_PREDICATE, get_pgvector_schema
from shapedex.db.connection import Connection, Database
from shapedex.db.embedded import get_program_path
from shapedex.db.migration import QUEUE_SCHEMA
from shapedex.errors import UnavailableError
from shapedex.settings import build_child_environment

# The objects in the user's schemas, except extensions, their members, and the internal parts of other objects.
_OBJECTS_QUERY = f"""
    SELECT classid, objid, type, identity, type || ' ' || identity AS label
    FROM pg_depend AS member JOIN pg_namespace ON (pg_namespace.tableoid, pg_namespace.oid) = (refclassid, refobjid),
         pg_identify_object(classid, objid, 0)
    WHERE {USER_SCHEMA_PREDICATE} AND deptype = 'n' AND classid <> 'pg_extension'::regclass AND NOT EXISTS (
        SELECT FROM pg_depend
        WHERE (classid, objid, objsubid) = (member.classid, member.objid, 0) AND deptype IN ('e', 'i'))"""
_PG_DUMP_OPTIONS = (
    "--exclude-schema=shapedex",
    f"--exclude-schema={QUEUE_SCHEMA}",
    "--exclude-extension=vector",
    "--encoding=UTF8",
    "--restrict-key=shapedex",
    "--no-password",
    # pg_dump could queue behind a client that is waiting for the backup's locks: a deadlock the server cannot detect.
    "--lock-wait-timeout=60000",
    # These are specific to one server.
    "--no-owner",
    "--no-privileges",
    "--no-tablespaces",
    "--no-security-labels",
    "--no-publications",
    "--no-subscriptions",
    "--no-large-objects",
)
# psql meta-commands, and a setting that servers before version 17 lack.
_NON_PORTABLE_LINE = re.compile(r"^(\\(un)?restrict shapedex|SET transaction_timeout = 0;)\n", re.MULTILINE)
_AFTER_CREATE_SCHEMA = re.compile(r"(?<=; Type: SCHEMA; Schema: -; Owner: -\n--\n\nCREATE SCHEMA )")


def list_objects(connection: Connection) -> list[str]:
    """Return the sorted labels of the user objects."""
    return sorted(label for (label,) in connection.execute(f"SELECT label FROM ({_OBJECTS_QUERY}) AS user_object"))


def list_components(connection: Connection) -> set[tuple[str, str]]:
    """Return (object label, component label) pairs.

    An object's components are itself, its columns, and its automatic dependents, such as constraints and triggers.
    """
    rows = connection.execute(
        f"""WITH user_object AS ({_OBJECTS_QUERY})
            SELECT label, label FROM user_object
            UNION SELECT label, component.type || ' ' || component.identity
            FROM user_object JOIN pg_depend AS dependency
                 ON (refclassid, refobjid, deptype) = (user_object.classid, user_object.objid, 'a'),
                 pg_identify_object(dependency.classid, dependency.objid, 0) AS component
            UNION SELECT label, format('column %s.%I', identity, attname)
            FROM user_object JOIN pg_attribute ON classid = 'pg_class'::regclass AND attrelid = objid
            WHERE attnum > 0 AND NOT attisdropped"""
    )
    return set(rows)


def drop_objects(connection: Connection, labels: list[str]) -> None:
    """Drop the user objects that match `labels`, with CASCADE.

    `labels` is untrusted, so it only selects rows of the system catalog, from which the statements are built.
    """
    statements = connection.execute(
        f"""SELECT concat_ws(' ', 'DROP', replace(type, ' object', ''), 'IF EXISTS', identity, 'CASCADE')
            FROM ({_OBJECTS_QUERY}) AS user_object WHERE label = ANY(%s)""",
        [labels],
    )
    for (statement,) in statements.fetchall():
        connection.execute(statement)


def dump_ddl(database: Database, connection: Connection, section: str) -> str:
    """Return pg_dump's `section` ("pre-data" or "post-data") as plain SQL, from the snapshot of `connection`."""
    [(snapshot_id,)] = connection.execute("SELECT pg_export_snapshot()")
    conninfo, environment_overrides = database.get_client_login()
    result = subprocess.run(
        [
            get_program_path("pg_dump"),
            *_PG_DUMP_OPTIONS,
            f"--section={section}",
            f"--snapshot={snapshot_id}",
            f"--dbname={conninfo}",
        ],
        env=build_child_environment(environment_overrides),
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    if result.returncode:
        cause = result.stderr.decode(errors="replace").strip()
        raise UnavailableError(
            f"Cannot back up the user objects. The library can be backed up without them.\n{cause}",
            code="user_objects_backup_failed",
        )
    return _AFTER_CREATE_SCHEMA.sub("IF NOT EXISTS ", _NON_PORTABLE_LINE.sub("", result.stdout.decode()))


def requalify_pgvector_names(connection: Connection, ddl: str, source_schema: str) -> str:
    """Return `ddl` with pgvector's types, functions and operators moved from `source_schema` to its schema here."""
    if (target_schema := get_pgvector_schema(connection)) == source_schema:
        return ddl
    members = connection.execute(
        """SELECT DISTINCT (pg_identify_object_as_address(classid, objid, 0)).object_names FROM pg_depend
           WHERE refclassid = 'pg_extension'::regclass AND deptype = 'e'
           AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'vector')"""
    )
    name_pattern = "|".join(re.escape(address[-1].rpartition(".")[2]) for (address,) in members)
    qualifier_pattern = rf'(?<![\w$".]){re.escape(source_schema)}(?=\.(?:{name_pattern})(?![\w$<>=#~%+*|-]))'
    return re.sub(qualifier_pattern, lambda _: target_schema, ddl)
