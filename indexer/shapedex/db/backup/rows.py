"""Stream a table's rows with COPY."""

from collections.abc import Callable, Iterable

from psycopg import sql

from shapedex.db.backup.archive import BLOCK_BYTES
from shapedex.db.backup.manifest import Table
from shapedex.db.connection import Connection

# Values must round-trip whatever either server's defaults are, and the role's timeouts must not cancel a long COPY.
_SESSION_SETTINGS = {
    "DateStyle": "ISO",
    "IntervalStyle": "postgres",
    "extra_float_digits": "3",
    "xmloption": "content",
    "row_security": "off",
    "synchronize_seqscans": "off",
    "statement_timeout": "0",
    "transaction_timeout": "0",
    "idle_in_transaction_session_timeout": "0",
}


def configure_session(connection: Connection) -> None:
    """Apply the settings for a backup or restore, skipping those that an older server lacks."""
    connection.execute(
        """SELECT set_config(name, value, false) FROM unnest(%s::text[], %s::text[]) AS setting (name, value)
           WHERE current_setting(name, true) IS NOT NULL""",
        [list(_SESSION_SETTINGS), list(_SESSION_SETTINGS.values())],
    )


def export_rows(connection: Connection, table: Table, write_block: Callable[[bytearray], None]) -> int:
    """Pass the COPY data of `table` to `write_block`, in a reused buffer. Return the row count."""
    block = bytearray()
    with connection.cursor() as cursor:
        with cursor.copy(_build_copy_statement(table, "TO STDOUT")) as stream:
            for row in stream:
                block += row
                if len(block) >= BLOCK_BYTES:
                    write_block(block)
                    block.clear()
        write_block(block)
        return cursor.rowcount


def import_rows(connection: Connection, table: Table, blocks: Iterable[bytes]) -> int:
    """Load the COPY data in `blocks` into `table`. Return the row count.

    Tables in the schema shapedex are loaded with FREEZE, so that the first vacuum need not rewrite every page. They
    must have been created or truncated in the current transaction.
    """
    extra_options = "" if table.is_in_user_schema else ", FREEZE"
    with connection.cursor() as cursor:
        with cursor.copy(_build_copy_statement(table, "FROM STDIN", extra_options)) as stream:
            for block in blocks:
                stream.write(block)
        return cursor.rowcount


def _build_copy_statement(table: Table, direction: str, extra_options: str = "") -> sql.Composed:
    column_list = sql.SQL("({})").format(sql.SQL(", ").join(map(sql.Identifier, table.columns)))
    clauses = sql.SQL(f"{direction} (FORMAT {'binary' if table.binary else 'text'}{extra_options})")
    return sql.SQL("COPY {} {} {}").format(table.identifier, column_list if table.columns else sql.SQL(""), clauses)
