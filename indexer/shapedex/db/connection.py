"""Connections to the embedded server or an external one."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.rows import namedtuple_row

from shapedex.db import locks, migration
from shapedex.db.embedded import EmbeddedServer
from shapedex.db.extension import check_pgvector_version
from shapedex.db.poolers import is_session_shared
from shapedex.errors import (
    EmbeddingsUnavailableError,
    InvalidRequestError,
    LibraryClosedError,
    NotFoundError,
    UnavailableError,
)
from shapedex.settings import Settings

type Connection = psycopg.Connection[Any]

_MIN_POSTGRES_MAJOR = 14
_CONNECT_TIMEOUT_SECONDS = 10
_URL_SETTING = "database_url (SHAPEDEX_DATABASE_URL)"


class Database:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.embedded = None if settings.database_url else EmbeddedServer(settings.home)
        self.url = self.embedded.url if self.embedded else str(settings.database_url)
        self._needs_pooler_check = self.embedded is None
        self._is_closed = False

    def close(self) -> None:
        """Refuse new connections, so that a thread that is still running cannot restart a stopped embedded server."""
        self._is_closed = True

    def connect(self, durable: bool = True) -> Connection:
        """Return an autocommit connection to a current schema. The embedded server is started and migrated on demand.

        Unless `durable`, commits are asynchronous: a crash loses whole transactions, which can be recomputed.
        """
        connection = self.open()
        try:
            check_pgvector_version(connection)
            locks.acquire_shared_library_lock(connection)
            if not durable:
                connection.execute("SET synchronous_commit = off")
            is_current = migration.is_current(connection)
            if self.embedded and not is_current:
                self.upgrade()
            migration.set_search_path(connection)
            if not self.embedded and not is_current:
                raise UnavailableError(
                    "This database's Shapedex schema is missing or out of date. Run `shapedex db upgrade`.",
                    code="schema_outdated",
                )
        except BaseException:
            connection.close()
            raise
        connection.row_factory = namedtuple_row
        return connection

    def upgrade(self) -> bool:
        """Create or migrate the schema. Return True if it changed."""
        return migration.upgrade_schema(self.open())

    def open(self) -> Connection:
        """Return an autocommit connection without checking the schema."""
        if self._is_closed:
            raise LibraryClosedError
        if self.embedded:
            self.embedded.ensure_running()
        connection = self._connect_to_server()
        try:
            _check_server(connection.info)
            if self._needs_pooler_check and is_session_shared(connection, self._connect_to_server):
                raise UnavailableError(
                    f"{_URL_SETTING} points to a pooler in transaction or statement mode, which would pass "
                    "Shapedex's advisory locks and session settings to other clients. Connect directly to PostgreSQL, "
                    "or through a pool in session mode (PgBouncer's `pool_mode = session`)."
                )
        except BaseException:
            connection.close()
            raise
        self._needs_pooler_check = False
        return connection

    def get_client_login(self) -> tuple[str, dict[str, str]]:
        """Return a connection string and environment variables for psql or pg_dump.

        The password goes into the environment, since other OS users can read a command line.
        """
        parameters = conninfo_to_dict(self.url)
        password = parameters.pop("password", None)
        return make_conninfo("", **parameters), {"PGPASSWORD": str(password)} if password else {}

    def _connect_to_server(self) -> Connection:
        try:
            return psycopg.connect(
                self.url, autocommit=True, client_encoding="utf8", connect_timeout=_CONNECT_TIMEOUT_SECONDS
            )
        except psycopg.ProgrammingError:
            # libpq's message would repeat the URL, including its password.
            raise UnavailableError(
                f"{_URL_SETTING} is not a valid URL. Its form is postgresql://user:password@host/database."
            ) from None
        except psycopg.OperationalError as error:
            target = "the embedded database" if self.embedded else _URL_SETTING
            raise UnavailableError(f"Cannot connect to {target}: {error}", code="connection_failed") from error


def _check_server(info: psycopg.ConnectionInfo) -> None:
    if (major_version := info.server_version // 10_000) < _MIN_POSTGRES_MAJOR:
        raise UnavailableError(
            f"This server runs PostgreSQL {major_version}, and Shapedex needs {_MIN_POSTGRES_MAJOR} or newer. "
            f"Upgrade the server, or unset {_URL_SETTING} to use the embedded one."
        )
    if (encoding := info.parameter_status("server_encoding")) != "UTF8":
        raise UnavailableError(
            f"This database's encoding is {encoding}, and Shapedex needs UTF-8. "
            "Create another with `CREATE DATABASE name ENCODING 'UTF8' TEMPLATE template0`."
        )


@contextmanager
def open_snapshot(connection: Connection) -> Iterator[None]:
    """Read one consistent state, even if another index version is activated concurrently."""
    with connection.transaction():
        connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        yield


@contextmanager
def translate_database_errors() -> Iterator[None]:
    """Convert expected psycopg errors to subclasses of `ShapedexError`."""
    try:
        yield
    except psycopg.errors.NoDataFound as error:
        raise NotFoundError(str(error.diag.message_primary)) from error
    except psycopg.errors.ObjectNotInPrerequisiteState as error:
        raise EmbeddingsUnavailableError(str(error.diag.message_primary)) from error
    except psycopg.DataError as error:
        raise InvalidRequestError(error.diag.message_primary or str(error)) from error
    except UnicodeEncodeError as error:
        raise InvalidRequestError("The request contains text that is not valid Unicode.") from error
    except (psycopg.OperationalError, psycopg.errors.InsufficientPrivilege) as error:
        raise UnavailableError(f"The database reports: {error}") from error
