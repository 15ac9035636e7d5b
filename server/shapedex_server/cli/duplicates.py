"""The command that reports duplicates. It deletes nothing."""

import csv
import re
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from shapedex import RELATIONS
from shapedex_server.cli.arguments import JsonOption, resolve_directory
from shapedex_server.cli.context import open_library
from shapedex_server.cli.output import format_table, print_result
from shapedex_server.service.logs import escape_control_characters, print_diagnostic

if TYPE_CHECKING:
    from shapedex import DuplicateReport

_CSV_COLUMNS = (
    *("group", "relation", "scale", "deviation", "bytes", "wasted_bytes", "path", "note"),
    *("action", "reason", "mirrored", "kept_path"),
)
_TABLE_COLUMNS = ("group", "action", "relation", "scale", "deviation", "size", "path", "reason")


def list_duplicates(
    relations: Annotated[
        list[str] | None,
        typer.Option("--relation", help=f"Only members with this relation: {', '.join(RELATIONS)}. May repeat."),
    ] = None,
    directory: Annotated[
        str | None, typer.Option("--folder", metavar="DIR", help="Only groups with a file under this directory.")
    ] = None,
    preferred_directories: Annotated[
        list[str] | None,
        typer.Option("--prefer", metavar="DIR", help="Keep the files in this directory. May repeat, by priority."),
    ] = None,
    limit: Annotated[int | None, typer.Option("--limit", "-n", min=1, help="Only the most wasteful groups.")] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    as_json: JsonOption = False,
) -> None:
    """List files that contain the same shape. Deleting those marked redundant loses no data."""
    with open_library() as library:
        report = library.duplicates(
            relations=relations or (),
            folder=directory and resolve_directory(directory),
            prefer=map(resolve_directory, preferred_directories or ()),
            limit=limit,
        )
    if as_csv:
        _write_csv(report)
    else:
        print_result(as_json, report, _format_report(report))
    if report.unexamined and not as_json:
        print_diagnostic(
            f"{report.unexamined:,} shapes are not examined yet. Wait for the ingest, or run `shapedex reindex`."
        )


def _write_csv(report: DuplicateReport) -> None:
    # Paths are absolute, so no cell begins with a formula character. Quoting keeps each path in one cell.
    writer = csv.writer(sys.stdout, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(_CSV_COLUMNS)
    for group in report.groups:
        for member in group.members:
            fields = {**vars(member), "group": group.id, "mirrored": int(member.mirrored)}
            cells = (fields[column] for column in _CSV_COLUMNS)
            writer.writerow(_escape_formulas(cell or "") if isinstance(cell, str | None) else cell for cell in cells)


def _escape_formulas(text: str) -> str:
    """A spreadsheet whose separator is the semicolon starts a new cell after each one, even inside quotes."""
    return re.sub(r';(?=[\s"]*[-+=@])', ";'", escape_control_characters(text))


def _format_report(report: DuplicateReport) -> list[str]:
    from rich.filesize import decimal as format_size

    rows = [
        (
            group.id if member.relation == "first" else "",
            member.action,
            member.relation + (", mirrored" if member.mirrored and member.relation != "mirrored" else ""),
            f"{member.scale:.5g}",
            f"{member.deviation:.3%}",
            format_size(member.bytes),
            member.path,
            member.reason + (f" The scale is {member.note}." if member.note else ""),
        )
        for group in report.groups
        for member in group.members
    ]
    lines = format_table(_TABLE_COLUMNS, rows) if rows else []
    return [*lines, f"{report.group_count:,} groups, {format_size(report.wasted_bytes)} wasted"]
