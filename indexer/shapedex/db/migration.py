"""Check and upgrade the schema. Alembic owns the tables; views and functions are installed from schema/."""

import hashlib
import importlib.resources
import importlib.util
import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import psycopg
from psycopg import sql

from shapedex.db import locks
from shapedex.db.extension import check_pgvector_version
from shapedex.errors import UnavailableError

Connection = psycopg.Connection[Any]

# In dependency order.
_ROUTINE_FILES = (
    "internal/constants.sql",
    "internal/lookups.sql",
    "internal/units.sql",
    "internal/row_counts.sql",
    "internal/backlog.sql",
    "internal/names.sql",
    "internal/measurement_filters.sql",
    "internal/filters.sql",
    "internal/validation.sql",
    "internal/query_vectors.sql",
    "internal/fused_vectors.sql",
    "internal/prefilter.sql",
    "internal/similarity.sql",
    "internal/diffusion.sql",
    "internal/sizes.sql",
    "internal/ranking.sql",
    "internal/knn_lists.sql",
    "internal/text_search.sql",
    "internal/duplicate_candidates.sql",
    "internal/duplicate_report.sql",
    "public/views.sql",
    "public/duplicates.sql",
    "public/search.sql",
    "internal/status.sql",
)
QUEUE_SCHEMA = "shapedex_jobs"
_DIGEST_LENGTH = 16
# A user's object depends on one that a revision drops, or has a name that a revision needs.
_CONFLICT_ERRORS = (
    psycopg.errors.DependentObjectsStillExist,
    psycopg.errors.DuplicateColumn,
    psycopg.errors.DuplicateObject,
    psycopg.errors.DuplicateTable,
)


@cache
def _get_migrations_directory() -> Path:
    return Path(str(importlib.resources.files("shapedex_migrations") / "env.py")).parent


@cache
def _read_routines() -> str:
    return "\n".join((_get_migrations_directory() / "schema" / name).read_text("utf-8") for name in _ROUTINE_FILES)


@cache
def _read_queue_schema() -> str:
    """Read procrastinate's schema without importing the package, which is slow."""
    package = importlib.util.find_spec("procrastinate")
    return (Path(str(package and package.origin)).parent / "sql/schema.sql").read_text("utf-8")


@cache
def _list_revisions() -> list[str]:
    """Return the revision ids, oldest first, from file names: importing alembic would double the start-up time."""
    return sorted(path.name.partition("_")[0] for path in (_get_migrations_directory() / "versions").glob("[0-9]*.py"))


def _build_version_comment() -> str:
    """Return the schema comment that identifies this release's revision, routines and queue schema."""
    digest = hashlib.sha256((_read_routines() + _read_queue_schema()).encode()).hexdigest()[:_DIGEST_LENGTH]
    return f"Shapedex {_list_revisions()[-1]} {digest}"


def is_known_revision(revision: str) -> bool:
    return revision in _list_revisions()


def is_routine(name: str) -> bool:
    """Return whether this release installs a view or function called `name`."""
    return bool(re.search(rf"\b(VIEW|FUNCTION|PROCEDURE|AGGREGATE)\s+{re.escape(name)}\b", _read_routines()))


def get_revision(connection: Connection) -> str | None:
    """Return the database's alembic revision, or None if it has no library."""
    [(exists,)] = connection.execute("SELECT to_regclass('shapedex.alembic_version') IS NOT NULL")
    [(revision,)] = connection.execute("SELECT max(version_num) FROM shapedex.alembic_version") if exists else [(None,)]
    return revision and str(revision)


def is_current(connection: Connection) -> bool:
    """Return whether the schema is this release's. Raise UnavailableError if it is a newer release's."""
    [(comment,)] = connection.execute("SELECT obj_description(to_regnamespace('shapedex'), 'pg_namespace')")
    match (comment or "").split():
        case ["Shapedex", revision, _] if not is_known_revision(revision):
            raise UnavailableError(
                f"This database has schema revision {revision}, from a newer Shapedex; this release supports up to "
                f"{_list_revisions()[-1]}. Upgrade Shapedex, or restore an older backup into another database."
            )
    return bool(comment == _build_version_comment())


def set_search_path(connection: Connection) -> None:
    """Set the session's search_path to the schemas of Shapedex, pgvector and the job queue."""
    row = connection.execute(
        """SELECT set_config('search_path', concat_ws(', ', 'shapedex', extnamespace::regnamespace, %s::text), false)
           FROM pg_extension WHERE extname = 'vector'""",
        [QUEUE_SCHEMA],
    ).fetchone()
    if row is None:
        raise UnavailableError(
            "This database lacks the pgvector extension. Install pgvector 0.8.4 or newer on the server, "
            "run `CREATE EXTENSION vector` in this database as a superuser, then `shapedex db upgrade`."
        )


def upgrade_schema(connection: Connection) -> bool:
    """Upgrade the schema in one transaction, and close `connection`. Return whether the schema changed."""
    with connection:
        check_pgvector_version(connection)
        locks.acquire_schema_lock(connection)
        if is_current(connection):
            return False
        with open_migration(connection) as migrate:
            migrate("head")
            install_routines(connection)
    return True


@contextmanager
def open_migration(connection: Connection) -> Iterator[Callable[[str], None]]:
    """Open a transaction, and yield a function that upgrades the tables to a revision.

    `connection` cannot be used afterwards.
    """
    import sqlalchemy
    from alembic import command
    from alembic.config import Config

    connection.autocommit = False
    engine = sqlalchemy.create_engine("postgresql+psycopg://", creator=lambda: connection, pool_reset_on_return=None)
    with _unwrap_driver_errors(), engine.begin() as transaction:
        connection.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
        try:
            with connection.transaction():
                connection.execute("CREATE EXTENSION IF NOT EXISTS vector")
        finally:
            # If CREATE EXTENSION failed, this replaces its error with installation instructions.
            set_search_path(connection)
        check_pgvector_version(connection)
        config = Config(attributes={"connection": transaction})
        config.set_main_option("script_location", str(_get_migrations_directory()).replace("%", "%%"))

        def migrate(revision: str) -> None:
            connection.execute("CREATE SCHEMA IF NOT EXISTS shapedex")
            try:
                command.upgrade(config, revision)
            except sqlalchemy.exc.DBAPIError as error:
                if not isinstance(error.orig, _CONFLICT_ERRORS):
                    raise
                raise UnavailableError(_format_conflict(error.orig, connection), code="upgrade_conflict") from error

        yield migrate


@contextmanager
def _unwrap_driver_errors() -> Iterator[None]:
    """Callers handle psycopg's errors, which SQLAlchemy wraps."""
    from sqlalchemy.exc import DBAPIError

    try:
        yield
    except DBAPIError as error:
        raise error.orig or error from None


def _format_conflict(error: psycopg.Error, connection: Connection) -> str:
    # Every command retries the upgrade of an embedded database, so only another client can fix this.
    # `info.dsn` omits the password.
    cause = "; ".join((error.diag.message_detail or error.diag.message_primary or "").splitlines())
    return (
        f"Cannot upgrade the schema, because of an object that Shapedex did not create: {cause}. Nothing was changed. "
        f"Connect with `psql {shlex.quote(connection.info.dsn)}`, drop or rename that object, and upgrade again."
    )


def install_routines(connection: Connection) -> None:
    """Create or replace the views, functions and job queue, and record this release in the schema comment."""
    # Only a superuser may set the options of an extension that this session has not loaded yet.
    connection.execute("SELECT '[0]'::halfvec")
    connection.execute(_read_routines().encode())
    # The next run re-enqueues every unfinished job, so the queue is recreated instead of migrated.
    connection.execute(f"DROP SCHEMA IF EXISTS {QUEUE_SCHEMA} CASCADE; CREATE SCHEMA {QUEUE_SCHEMA}")
    # This grants no table access. It makes a reader's ingest fail with "permission denied", not "does not exist".
    connection.execute(f"GRANT USAGE ON SCHEMA {QUEUE_SCHEMA} TO PUBLIC")
    connection.execute(f"SET search_path = {QUEUE_SCHEMA}; {_read_queue_schema()}".encode())
    set_search_path(connection)
    connection.execute(sql.SQL("COMMENT ON SCHEMA shapedex IS {}").format(_build_version_comment()))
