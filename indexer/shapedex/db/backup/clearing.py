"""Clear the target database of a restore, dropping only what the caller has agreed to replace."""

from collections.abc import Iterable

import psycopg
from psycopg import sql

from shapedex.db import migration
from shapedex.db.backup import system_catalog, user_objects
from shapedex.db.backup.additions import Additions
from shapedex.db.connection import Connection
from shapedex.errors import InvalidRequestError, UnavailableError

# The tables that store user input. The others are derived from these, or seeded by a migration.
_CONTENT_TABLES = {"shape", "file", "class", "setting", "root", "distinct_pair"}
_LOCK_TIMEOUT_SECONDS = 10
_MAX_LISTED_LABELS = 10


def clear_database(
    connection: Connection,
    backup_labels: list[str],
    target_additions: Additions,
    backup_additions: Additions,
    replace: bool,
) -> tuple[list[str], list[str]]:
    """Drop Shapedex's schemas, and the user objects in other schemas that match `backup_labels`.

    `target_additions` are the user objects now in Shapedex's schemas, and `backup_additions` those to be restored
    there. Return the labels of the user objects that will be replaced, and of those that are dropped without
    replacement. On an exception, the caller must roll back.
    """
    components_before = user_objects.list_components(connection)
    replaced = {label for label, _ in components_before} & set(backup_labels)
    replaced |= target_additions.data & backup_additions.data
    dropped = target_additions.definitions - backup_additions.definitions
    if lost_data := target_additions.data - backup_additions.data:
        raise InvalidRequestError(
            f"Restoring would drop user data in Shapedex's schemas: {format_labels(lost_data)}. "
            "Move it to another schema (`ALTER TABLE … SET SCHEMA public`) or drop it first.",
            code="user_data_in_library_schema",
        )
    if not replace:
        _check_no_conflicts(connection, replaced, dropped)

    connection.execute("SELECT set_config('lock_timeout', %s, true)", [f"{_LOCK_TIMEOUT_SECONDS}s"])
    try:
        user_objects.drop_objects(connection, backup_labels)
        connection.execute(f"DROP SCHEMA IF EXISTS shapedex, {migration.QUEUE_SCHEMA} CASCADE")
    except psycopg.errors.LockNotAvailable as error:
        raise UnavailableError(
            "Another client has a transaction open on the library. End it first.", code="library_in_use"
        ) from error
    connection.execute("RESET lock_timeout")

    lost_components = components_before - user_objects.list_components(connection)
    # If CASCADE dropped a whole object, list it without its components.
    dependents = {
        label if (label, label) in lost_components else component_label
        for label, component_label in lost_components
        if label not in backup_labels
    }
    if dependents:
        raise InvalidRequestError(
            "Restoring would drop objects that depend on the existing library and are not restored from the backup: "
            f"{format_labels(dependents)}. Drop them first, and recreate them after the restore.",
            code="dependent_user_objects",
        )
    return sorted(replaced), sorted(dropped)


def _check_no_conflicts(connection: Connection, replaced: set[str], dropped: set[str]) -> None:
    """Raise `InvalidRequestError` if the restore would overwrite a non-empty library or any user object."""
    if _has_content(connection) or dropped:
        message = "This database already contains a library, and `replace` is not set."
        if replaced:
            message += f" Restoring would replace {format_labels(replaced)}."
        if dropped:
            message += f" Restoring would drop {format_labels(dropped)}."
        raise InvalidRequestError(message, code="library_exists")
    if replaced:
        raise InvalidRequestError(
            f"Both this database and the backup contain {format_labels(replaced)}, and `replace` is not set.",
            code="user_objects_exist",
        )


def _has_content(connection: Connection) -> bool:
    library_tables = system_catalog.list_tables(connection)
    if migration.get_revision(connection) is None:
        return bool(library_tables)
    return any(
        connection.execute(sql.SQL("SELECT FROM {} LIMIT 1").format(table.identifier)).rowcount
        for table in library_tables
        if table.name in _CONTENT_TABLES
    )


def format_labels(labels: Iterable[str]) -> str:
    """Return `labels` as a sorted, comma-separated and truncated list for an error message."""
    sorted_labels = sorted(labels)
    omitted_count = len(sorted_labels) - _MAX_LISTED_LABELS
    suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
    return ", ".join(sorted_labels[:_MAX_LISTED_LABELS]) + suffix
