"""Bind the listening socket, and run the HTTP application on it."""

import socket
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from shapedex import UnavailableError
from shapedex_server.service.logs import is_json_logging_enabled, print_diagnostic
from shapedex_server.settings import read_configured_tokens

if TYPE_CHECKING:
    from ssl import SSLContext

    from shapedex import Library
    from shapedex_server.api.tokens import TokenStore

_LISTEN_BACKLOG = 512
_SEND_TIMEOUT_SECONDS = 60
# The time that in-flight requests have to complete.
_SHUTDOWN_TIMEOUT_SECONDS = 5


def open_listener(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=_LISTEN_BACKLOG)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise UnavailableError(
            f"Cannot listen on {host} port {port}: {cause}. Choose another --host or --port."
        ) from error
    # Accepted sockets inherit this. Without it, each keep-alive response waits 40 ms for a delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # The kernel drops a client that reads nothing for this long, which frees the rest of its response.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _SEND_TIMEOUT_SECONDS * 1000)
    return listener


def format_url(listener: socket.socket, scheme: str = "http") -> str:
    host, port = listener.getsockname()[:2]
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


def open_token_store() -> TokenStore:
    """The demo uses this store too, so that `shapedex tokens` applies to every server."""
    from shapedex import Settings
    from shapedex_server.api.tokens import TokenStore

    return TokenStore(read_configured_tokens(), Settings.from_environment().home / "tokens.json")


def run_http_server(
    library: Library,
    listener: socket.socket,
    stop_event: threading.Event,
    on_ready: Callable[[str], None],
    tls_context: SSLContext | None = None,
) -> None:
    """Serve `library` on `listener` until `stop_event` is set. `on_ready` receives the URL."""
    import uvicorn

    from shapedex_server.api.access import Authenticator, is_loopback
    from shapedex_server.api.app import create_app
    from shapedex_server.api.peers import PeerUidProtocol
    from shapedex_server.service.signals import call_when_set

    token_store = open_token_store()
    trusts_owner = not token_store.configured and is_loopback(listener.getsockname()[0])
    if not trusts_owner:
        token_store.ensure_tokens()
        # The tokens are not printed, because stderr is often logged.
        print_diagnostic("This server needs a token. `shapedex tokens` shows the admin and read-only tokens.")
    config = uvicorn.Config(
        create_app(library, Authenticator(token_store, trusts_owner), warm=True),
        http=PeerUidProtocol,
        ssl_context_factory=(lambda *_: tls_context) if tls_context else None,
        # With None, uvicorn's records propagate to the root logger's JSON handler.
        log_config=None if is_json_logging_enabled() else uvicorn.config.LOGGING_CONFIG,
        log_level="warning",
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
    )
    server = uvicorn.Server(config)
    if stop_event.is_set():
        return
    call_when_set(stop_event, lambda: setattr(server, "should_exit", True))
    on_ready(format_url(listener, "https" if tls_context else "http"))
    server.run([listener])
