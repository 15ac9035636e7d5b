"""Authenticate a request: by its OS user, a bearer token or a session cookie."""

import hmac
import os
from dataclasses import dataclass, field
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.requests import Request

from shapedex_server.api.peers import PEER_UID
from shapedex_server.api.session_store import SessionStore
from shapedex_server.api.tokens import Role, TokenStore

# Proxies add these, and clients do not.
_PROXY_HEADER_PREFIXES = (
    "forwarded",
    "via",
    "x-forwarded",
    "x-real-",
    "x-original-",
    "x-client-ip",
    "x-cluster-client-ip",
    "x-envoy-",
    "client-ip",
    "true-client-ip",
    "cf-connecting-ip",
    "cdn-loop",
    "tailscale-",
)


@dataclass(frozen=True)
class Authenticator:
    tokens: TokenStore = field(default_factory=TokenStore)
    # If False, the server's own OS user needs a token too.
    trusts_owner: bool = True
    sessions: SessionStore = field(default_factory=SessionStore)

    def get_role(self, request: Request) -> Role | None:
        if self.is_trusted_owner(request):
            return "admin"
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return self.get_token_role(token.strip())
        session_id = request.cookies.get(get_cookie_name(request))
        return self.sessions.get_role(session_id, self.tokens.read_tokens()) if session_id else None

    def get_token_role(self, token: str) -> Role | None:
        for role, expected in self.tokens.read_tokens().items():
            if hmac.compare_digest(token.encode(errors="replace"), expected.encode(errors="replace")):
                return role
        return None

    def is_trusted_owner(self, request: Request) -> bool:
        """Return True if the request needs no token, because the server's OS user made it directly."""
        return (
            self.trusts_owner
            and request.scope.get("state", {}).get(PEER_UID) == os.geteuid()
            and not _is_proxied(request)
            # With DNS rebinding, another site's page reaches this port through the owner's browser.
            and is_loopback(_parse_host_header(request)[0])
        )


def get_cookie_name(request: Request) -> str:
    """Cookies are not scoped by port, so the name includes it. A container's own port may differ from Host's."""
    _, server_port = request.scope.get("server") or (None, None)
    return f"shapedex_session_{_parse_host_header(request)[1] or server_port or 0}"


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def _is_proxied(request: Request) -> bool:
    # Before 1.29.7, nginx by default adds no header, but forwards as HTTP/1.0.
    return request.scope["http_version"] == "1.0" or any(
        name.startswith(_PROXY_HEADER_PREFIXES) for name in request.headers
    )


def _parse_host_header(request: Request) -> tuple[str, int | None]:
    try:
        authority = urlsplit(f"//{request.headers.get('host', '')}")
        return authority.hostname or "", authority.port
    except ValueError:
        return "", None
