"""The entry point and the command table."""

import logging
import sys
from collections.abc import Callable

import typer

from shapedex import ShapedexError
from shapedex_server.cli import (
    administration,
    classes,
    concepts,
    distinct_pairs,
    duplicates,
    indexing,
    inspection,
    roots,
    searching,
    serving,
)
from shapedex_server.cli.hints import append_hint
from shapedex_server.service.logs import (
    configure_logging,
    escape_control_characters,
    is_json_logging_enabled,
    log,
    log_exception,
)
from shapedex_server.settings import apply_process_defaults

_COMMANDS: dict[str, Callable[..., None]] = {
    "serve": serving.serve_library,
    "demo": serving.serve_demo,
    "tokens": serving.show_tokens,
    "ingest": indexing.ingest_paths,
    "search": searching.search_by_example,
    "find": searching.search_by_text,
    "duplicates": duplicates.list_duplicates,
    "compare": duplicates.compare_shapes,
    "inspect": inspection.inspect_file,
    "evaluate": searching.evaluate_retrieval,
    "status": indexing.show_status,
    "reindex": indexing.reindex_library,
    "forget": indexing.forget_path,
    "worker": indexing.run_worker,
    "sql": administration.run_sql,
}

app = typer.Typer(
    help="3D shape search: index a directory of models, and search it by example or by text.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command_name, command in _COMMANDS.items():
    app.command(command_name)(command)
app.add_typer(roots.app, name="root")
app.add_typer(distinct_pairs.app, name="not-duplicate")
app.add_typer(classes.app, name="class")
app.add_typer(concepts.app, name="concept")
app.add_typer(administration.app, name="db")


def main() -> None:
    apply_process_defaults()
    try:
        configure_logging()
        app(prog_name="shapedex")
    except ShapedexError as error:
        message = append_hint(str(error), error.code)
        if is_json_logging_enabled():
            log("error", message, level=logging.ERROR)
        else:
            print("\n".join(map(escape_control_characters, message.split("\n"))), file=sys.stderr)
        sys.exit(1)
    except Exception as error:
        if not is_json_logging_enabled():
            raise
        # typer replaces `sys.excepthook`, which would have logged it.
        log_exception(error)
        sys.exit(1)
