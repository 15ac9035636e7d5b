"""The `sql` and `db` commands."""

import os
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shapedex import InvalidRequestError
from shapedex_server.cli.arguments import JsonOption
from shapedex_server.cli.context import open_library, open_progress_bar
from shapedex_server.cli.output import format_table, print_result
from shapedex_server.service.logs import print_diagnostic

if TYPE_CHECKING:
    from shapedex import BackupSummary

app = typer.Typer(help="Manage the database.", no_args_is_help=True)

RoleArgument = Annotated[str, typer.Argument(help="A PostgreSQL role.")]


def run_sql(
    statement: Annotated[
        str | None, typer.Argument(help="Read from stdin if omitted; on a terminal, opens psql.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Run SQL against the library."""
    import psycopg

    with open_library() as library:
        if statement is None and sys.stdin.isatty():
            os.execve(*library.database.get_psql_command())
        with library.database.connect() as connection:
            try:
                cursor = connection.execute(os.fsencode(statement or sys.stdin.read()))
                # Only the last statement's result is printed.
                while cursor.nextset():
                    pass
                columns = [column.name for column in cursor.description or []]
                rows = cursor.fetchall() if columns else []
            except psycopg.Error as error:
                raise InvalidRequestError(str(error)) from error
            cells = [["" if value is None else value for value in row] for row in rows]
            lines = format_table(columns, cells) if columns else [cursor.statusmessage or ""]
    print_result(as_json, {"columns": columns, "rows": [dict(zip(columns, row, strict=True)) for row in rows]}, lines)


@app.command("upgrade")
def upgrade_schema(as_json: JsonOption = False) -> None:
    """Create the schema or bring it up to date."""
    with open_library() as library:
        was_upgraded = library.database.upgrade()
    line = "The schema was upgraded." if was_upgraded else "The schema is up to date."
    print_result(as_json, {"upgraded": was_upgraded}, [line])


@app.command("url")
def show_url(as_json: JsonOption = False) -> None:
    """Print the URL for psql and other clients, starting the embedded database if needed."""
    with open_library() as library:
        url = library.database.get_url()
    print_result(as_json, {"url": url}, [url])


@app.command("stop")
def stop_database(as_json: JsonOption = False) -> None:
    """Stop the embedded database. The next command starts it again."""
    with open_library() as library:
        was_running = library.database.stop()
    line = "The database has stopped." if was_running else "The database was not running."
    print_result(as_json, {"stopped": was_running}, [line])


@app.command("backup")
def write_backup(
    file: Annotated[Path, typer.Argument(help="The file to write.")],
    replace: Annotated[bool, typer.Option("--replace", help="Overwrite the file if it exists.")] = False,
    include_user_objects: Annotated[
        bool | None,
        typer.Option(
            "--own/--no-own",
            help="Include user-defined tables, views and functions.  [default: if the database is embedded]",
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Write the library to one file. Ingests and servers can run concurrently."""
    _interrupt_on_termination()
    with open_library() as library, open_progress_bar() as progress:
        summary = library.database.backup(
            file, replace=replace, include_user_objects=include_user_objects, progress=progress
        )
    _print_summary(
        summary, f"Backed up {_format_contents(summary)} to {file} ({summary.bytes / 1e6:,.1f} MB).", as_json
    )


@app.command("restore")
def restore_backup(
    file: Annotated[Path, typer.Argument(help="A file from `shapedex db backup`.")],
    replace: Annotated[
        bool, typer.Option("--replace", help="Replace the library, and the user objects that the backup also contains.")
    ] = False,
    include_user_objects: Annotated[
        bool | None,
        typer.Option(
            "--own/--no-own",
            help="Restore the backup's user-defined tables, views, functions and indexes, which runs SQL from the "
            "file, or omit them. Required if it has any.",
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Load a backup atomically."""
    _interrupt_on_termination()
    with open_library() as library, open_progress_bar() as progress:
        summary = library.database.restore(
            file, replace=replace, include_user_objects=include_user_objects, progress=progress
        )
    _print_summary(summary, f"Restored {_format_contents(summary)}, as of {summary.created}.", as_json)


@app.command("grant")
def grant_reader(role: RoleArgument, as_json: JsonOption = False) -> None:
    """Give a role read-only SQL access to the library. The embedded database creates the role."""
    with open_library() as library:
        url = library.database.grant_reader(role)
        readers = library.database.list_readers()
    line = f"{role} can read the library." + (f" Its URL is {url}" if url else "")
    print_result(as_json, {"readers": readers, "url": url}, [line])


@app.command("revoke")
def revoke_reader(role: RoleArgument, as_json: JsonOption = False) -> None:
    """Revoke the privileges that `shapedex db grant` gave."""
    with open_library() as library:
        library.database.revoke_reader(role)
        readers = library.database.list_readers()
    print_result(as_json, {"readers": readers}, [f"{role} can no longer read the library."])


def _interrupt_on_termination() -> None:
    """Raise `KeyboardInterrupt` on SIGTERM and SIGHUP, which deletes a partial file and cancels the running query."""
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(signal_number) != signal.SIG_IGN:
            signal.signal(signal_number, signal.default_int_handler)


def _format_contents(summary: BackupSummary) -> str:
    return f"{summary.shapes:,} shapes" + (f" and {len(summary.own):,} user objects" if summary.own else "")


def _print_summary(summary: BackupSummary, line: str, as_json: bool) -> None:
    labels_by_action = {"Left out": summary.left_out, "Replaced": summary.replaced, "Dropped": summary.dropped}
    for action, labels in labels_by_action.items():
        for label in labels:
            print_diagnostic(f"{action}: {label}")
    print_result(as_json, summary, [line])
