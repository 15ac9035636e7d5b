"""What a search needs from its library. This module loads no numerical library."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from shapedex.constants import WOULD_BLOCK_CODE
from shapedex.db.connection import Connection
from shapedex.errors import UnavailableError
from shapedex.progress import Progress
from shapedex.settings import Settings

if TYPE_CHECKING:
    from shapedex.classes.training import Trainer


@dataclass(frozen=True)
class SearchContext:
    settings: Settings
    progress: Progress
    # Pooled connections are few, so one is never held while a model loads, a class trains or a query is encoded.
    acquire_connection: Callable[[], AbstractContextManager[Connection]]
    # Takes the name of the class or concept.
    open_trainer: Callable[[str], AbstractContextManager[Trainer]]
    is_blocking: bool = True

    def require_blocking(self, operation: str) -> None:
        """Call this before `operation`, which can take minutes."""
        if not self.is_blocking:
            raise UnavailableError(f"blocking is False, but the search must first {operation}.", WOULD_BLOCK_CODE)
