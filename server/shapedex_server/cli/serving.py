"""Commands that index directories and serve them over HTTP."""

import math
import shlex
import socket
import threading
from collections.abc import Sequence
from copy import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shapedex.constants import DEFAULT_RESCAN_SECONDS
from shapedex_server.cli.arguments import ExcludesOption, JsonOption, WorkersOption
from shapedex_server.cli.context import translate_file_errors
from shapedex_server.cli.output import format_file_counts, format_hits, get_file_counts, print_result
from shapedex_server.service.http_server import format_url, open_listener, open_token_store, run_http_server
from shapedex_server.service.lifecycle import run_service
from shapedex_server.service.logs import log, print_diagnostic, silence_worker_loggers
from shapedex_server.service.supervisor import supervise_indexer

if TYPE_CHECKING:
    from shapedex import IngestReport, Library, Settings

_LOOPBACK_HOST = "127.0.0.1"
_DEFAULT_PORT = 8350
_DEMO_HIT_COUNT = 5

PortOption = Annotated[int, typer.Option(min=0, max=65535, help="0 selects a free port.")]


def serve_library(
    paths: Annotated[
        list[Path] | None, typer.Argument(help="Directories of models to add to the roots. All roots are watched.")
    ] = None,
    host: Annotated[
        str, typer.Option(help="The address to listen on. Any but loopback needs a token.")
    ] = _LOOPBACK_HOST,
    port: PortOption = _DEFAULT_PORT,
    excludes: ExcludesOption = None,
    rescan_seconds: Annotated[
        float, typer.Option("--rescan", min=1, help="Seconds between rescans, for network disks.")
    ] = DEFAULT_RESCAN_SECONDS,
    workers: WorkersOption = None,
    certificate_path: Annotated[
        Path | None, typer.Option("--tls-cert", help="Serve HTTPS with this PEM certificate chain.")
    ] = None,
    key_path: Annotated[
        Path | None, typer.Option("--tls-key", help="The unencrypted PEM private key of --tls-cert.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Index directories, watch them, and serve the web page and HTTP API."""
    from shapedex import Library
    from shapedex_server.service.tls import load_tls_context

    tls_context = load_tls_context(certificate_path, key_path)
    library = Library.open()

    def run_server(stop_event: threading.Event) -> None:
        with open_listener(host, port) as listener:
            real_paths = library.roots.register(paths or (), excludes=excludes or ())
            file_paths = [path for path in real_paths if path.is_file()]
            library.database.prewarm()
            watch = partial(_watch_roots, library.settings, file_paths, workers, rescan_seconds)
            with supervise_indexer(watch, stop_event):
                run_http_server(library, listener, stop_event, partial(_report_ready, as_json), tls_context)

    run_service("serve", library, run_server)


def serve_demo(port: PortOption = _DEFAULT_PORT, workers: WorkersOption = None, as_json: JsonOption = False) -> None:
    """Generate a separate demo library, search it, and serve it."""
    from shapedex import Library, Settings

    settings = Settings.from_environment()
    library = Library(replace(settings, home=settings.home / "demo", database_url=None))

    def run_server(stop_event: threading.Event) -> None:
        with open_listener(_LOOPBACK_HOST, port) as listener:
            _prepare_demo(library, listener, workers, stop_event)
            with supervise_indexer(partial(_watch_roots, library.settings, [], workers, math.inf), stop_event):
                run_http_server(library, listener, stop_event, partial(_report_ready, as_json))

    run_service("demo", library, run_server, always_stop_database=True)


def show_tokens(
    renew: Annotated[
        bool, typer.Option("--renew", help="Replace the generated tokens, and end their sessions.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Show the server's admin and read-only tokens."""
    tokens = open_token_store().ensure_tokens(renew)
    print_result(as_json, tokens, [f"admin      {tokens['admin']}", f"read-only  {tokens['read']}"])


def _prepare_demo(library: Library, listener: socket.socket, workers: int | None, stop_event: threading.Event) -> None:
    """Generate and index the demo models, and print an example search. Embeddings are left to the indexer."""
    from shapedex import write_demo_models
    from shapedex_server.cli.progress import ProgressBar

    silence_worker_loggers()
    models_directory = library.settings.home / "models"
    library.database.check_connection()
    with ProgressBar(stop_event) as progress, translate_file_errors():
        progress.begin_stage("Generating models")
        write_demo_models(models_directory)
        report = library.ingest(models_directory, workers=workers, embeddings=False, progress=progress)
        result = library.search(text="mug", limit=_DEMO_HIT_COUNT, progress=progress)
    for line in (
        f"Indexed: {format_file_counts(report)}. The best matches for a mug:",
        *format_hits(result.hits),
        f"Open {format_url(listener)} or, in another terminal, try:",
        f"  SHAPEDEX_HOME={shlex.quote(str(library.settings.home))} shapedex find 'sedan car'",
    ):
        print_diagnostic(line)


def _report_ready(as_json: bool, url: str) -> None:
    print_result(as_json, {"url": url}, [f"Serving at {url}"])
    log("ready", f"Serving at {url}", url=url)


def _watch_roots(
    settings: Settings,
    file_paths: Sequence[Path],
    workers: int | None,
    rescan_seconds: float,
    stop_event: threading.Event,
) -> None:
    """Keep every root and `file_paths` indexed. This runs in the indexer process."""
    from shapedex import Library
    from shapedex_server.cli.progress import ProgressBar

    is_first_report = True

    def print_report(report: IngestReport) -> None:
        nonlocal is_first_report
        counts = get_file_counts(report)
        # Every rescan repeats these two counts.
        ignored_names = () if is_first_report else ("unchanged", "failed")
        if any(count for name, count in counts.items() if name not in ignored_names):
            print_diagnostic(f"Indexed: {format_file_counts(report)}", "report", **counts)
        is_first_report = False

    silence_worker_loggers()
    with Library(settings) as library, ProgressBar(stop_event) as progress:
        library.watch(
            stop_event,
            files=file_paths,
            rescan_seconds=rescan_seconds,
            workers=workers,
            on_report=print_report,
            progress=progress,
        )
