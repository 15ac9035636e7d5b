"""Bearer tokens, either configured or generated into a private file."""

import json
import os
import secrets
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from shapedex import UnavailableError, create_atomically

type Role = Literal["admin", "read"]
ROLES: tuple[Role, ...] = ("admin", "read")
_TOKEN_BYTES = 24


@dataclass(frozen=True)
class TokenStore:
    # These override the generated tokens in `path`.
    configured: dict[Role, str] = field(default_factory=dict, repr=False)
    path: Path | None = None

    def read_tokens(self) -> dict[Role, str]:
        """Return the tokens that are valid now. The file is not cached, so a renewal takes effect immediately."""
        if self.path and len(self.configured) < len(ROLES):
            with suppress(OSError, ValueError):
                return _read_file(self.path) | self.configured
        return self.configured

    def ensure_tokens(self, renew: bool = False) -> dict[Role, str]:
        """Return a token for each role, first generating the file if it is missing or `renew` is set."""
        if self.path is None or len(self.configured) == len(ROLES):
            return self.configured
        try:
            if renew or not self.path.exists():
                _generate_file(self.path)
            return _read_file(self.path) | self.configured
        except (OSError, ValueError) as error:
            raise UnavailableError(
                f"Cannot store tokens in {self.path}: {error}. Try `shapedex tokens --renew`."
            ) from error


def _generate_file(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with create_atomically(path) as temporary_path:
        temporary_path.touch(mode=0o600)
        temporary_path.write_text(json.dumps({role: secrets.token_urlsafe(_TOKEN_BYTES) for role in ROLES}))


def _read_file(path: Path) -> dict[Role, str]:
    with path.open("rb") as file:
        # In a shared directory, another user could otherwise choose the tokens.
        if (owner_uid := os.fstat(file.fileno()).st_uid) not in (0, os.geteuid()):
            raise PermissionError(f"it is owned by uid {owner_uid}")
        match json.load(file):
            case {"admin": str(admin_token), "read": str(read_token)} if admin_token and read_token:
                return {"admin": admin_token, "read": read_token}
    raise ValueError("it must hold the non-empty strings `admin` and `read`")
