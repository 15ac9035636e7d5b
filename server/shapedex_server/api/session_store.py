"""Browser sessions. They are held in memory, so a restart ends them all."""

import hashlib
import secrets
import time
from dataclasses import dataclass, field

from shapedex_server.api.tokens import ROLES, Role

SESSION_LIFETIME_SECONDS = 7 * 24 * 3600
# For each role, so that sign-ins with the read-only token cannot evict an admin's session.
MAX_SESSIONS = 1000


@dataclass(frozen=True)
class _Entry:
    token: str = field(repr=False)
    expiry_time: float


class SessionStore:
    """Not thread-safe: use it only from the event loop."""

    def __init__(self) -> None:
        self._entries: dict[Role, dict[bytes, _Entry]] = {role: {} for role in ROLES}

    def create_session(self, role: Role, token: str) -> str:
        """Return a new session id. At `MAX_SESSIONS`, the role's oldest session is evicted."""
        entries, session_id = self._entries[role], secrets.token_urlsafe(32)
        if len(entries) >= MAX_SESSIONS:
            del entries[next(iter(entries))]
        # The monotonic clock would stop while the machine is suspended.
        entries[_hash_id(session_id)] = _Entry(token, time.time() + SESSION_LIFETIME_SECONDS)
        return session_id

    def get_role(self, session_id: str, tokens: dict[Role, str]) -> Role | None:
        """Return None if the session is unknown or expired, or was created with a token not in `tokens`."""
        key = _hash_id(session_id)
        for role, entries in self._entries.items():
            if (entry := entries.get(key)) and entry.token == tokens.get(role) and time.time() < entry.expiry_time:
                return role
        return None

    def revoke_session(self, session_id: str) -> None:
        for entries in self._entries.values():
            entries.pop(_hash_id(session_id), None)


def _hash_id(session_id: str) -> bytes:
    """With hashed keys, the duration of a lookup reveals nothing about a valid id."""
    return hashlib.sha256(session_id.encode(errors="replace")).digest()
