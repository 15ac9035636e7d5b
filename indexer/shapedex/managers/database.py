"""`Library.database`: SQL access, upgrades, backups, read-only roles and the embedded server."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from shapedex.errors import InvalidRequestError, ShapedexError
from shapedex.managers.arguments import to_path
from shapedex.managers.resources import Manager
from shapedex.progress import Progress
from shapedex.settings import PathArgument

if TYPE_CHECKING:
    from shapedex.db.backup.manifest import BackupSummary
    from shapedex.db.connection import Connection


class Command(NamedTuple):
    program: Path
    arguments: list[str]
    environment: dict[str, str]


class DatabaseManager(Manager):
    @property
    def is_embedded(self) -> bool:
        return not self._resources.settings.database_url

    def get_url(self) -> str:
        """Return the URL for other clients. The embedded server is started if necessary."""
        with self._resources.use_database() as database:
            if database.embedded:
                try:
                    database.connect().close()
                except ShapedexError as error:
                    # The user needs the URL to resolve the conflict.
                    if error.code != "upgrade_conflict":
                        raise
            return database.url

    def check_connection(self) -> None:
        """Raise `UnavailableError` unless the database is reachable and its schema is current."""
        with self._resources.acquire_connection():
            pass

    def connect(self) -> Connection:
        """Return a new autocommit psycopg connection with the default search path. The caller closes it."""
        from psycopg.rows import tuple_row

        with self._resources.use_database() as database:
            connection = database.connect()
            # The caller's tables must not be created in Shapedex's schema.
            connection.execute("RESET search_path")
        connection.row_factory = tuple_row
        return connection

    def get_psql_command(self) -> Command:
        """Return the command that opens the bundled psql on this database."""
        from shapedex.db.embedded import get_program_path
        from shapedex.settings import build_child_environment

        self.check_connection()
        login, variables = self._resources.database.get_client_login()
        return Command(get_program_path("psql"), ["psql", login], build_child_environment(variables))

    def upgrade(self) -> bool:
        """Create or migrate the schema. Return True if it changed. The embedded database does this automatically."""
        with self._resources.use_database() as database:
            return database.upgrade()

    def stop(self, *, only_if_owned: bool = False) -> bool:
        """Stop the embedded server, and return True if it was running. The next operation starts it again.

        With `only_if_owned`, a server that was started outside this container or systemd unit keeps running.
        """
        from shapedex.db.embedded import EmbeddedServer

        if not self.is_embedded:
            raise InvalidRequestError("SHAPEDEX_DATABASE_URL is set, and Shapedex does not stop an external server.")
        server = EmbeddedServer(self._resources.settings.home)
        return not (only_if_owned and server.is_in_other_cgroup()) and server.stop()

    def backup(
        self,
        path: PathArgument,
        *,
        replace: bool = False,
        include_user_objects: bool | None = None,
        progress: Progress | None = None,
    ) -> BackupSummary:
        """Write the library to one file. By default, user objects are included if the database is embedded."""
        from shapedex.db.backup.dump import write_backup

        with self._resources.use_database() as database:
            return write_backup(database, to_path(path), replace, include_user_objects, progress)

    def restore(
        self,
        path: PathArgument,
        *,
        replace: bool = False,
        include_user_objects: bool | None = None,
        progress: Progress | None = None,
    ) -> BackupSummary:
        """Load a backup atomically. `include_user_objects` is required if it has any, since their SQL would run."""
        from shapedex.db.backup.restore import restore_backup

        with self._resources.use_database() as database:
            # A restore needs exclusive access.
            self._resources.close_idle_connections()
            return restore_backup(database, to_path(path), replace, include_user_objects, progress)

    def list_readers(self) -> list[str]:
        from shapedex.db import roles

        with self._resources.acquire_connection() as connection:
            return roles.list_readers(connection)

    def grant_reader(self, role: str) -> str | None:
        """Give `role` read-only SQL access. The embedded server creates the role, and its URL is returned."""
        from shapedex.db import roles

        with self._resources.acquire_connection() as connection:
            roles.grant_reader(connection, role, create=self.is_embedded)
        server = self._resources.database.embedded
        return server.build_url(role) if server else None

    def revoke_reader(self, role: str) -> None:
        from shapedex.db import roles

        with self._resources.acquire_connection() as connection:
            roles.revoke_reader(connection, role)

    def prewarm(self) -> None:
        """Start reading the embedded server's index into the page cache, in the background."""
        from shapedex.db.prewarm import prewarm_index

        with self._resources.acquire_connection() as connection:
            prewarm_index(self._resources.database, connection)
