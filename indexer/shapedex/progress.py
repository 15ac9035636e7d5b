"""Callbacks through which a long operation reports to its caller."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Note:
    """Information that accompanies a result. `code` is a stable identifier for programs."""

    code: str
    message: str

    def __str__(self) -> str:
        return self.message


class Progress:
    """Ignores every report. A subclass overrides what it displays, and may raise to cancel the operation."""

    def begin_stage(self, name: str, total: int | None = None) -> None:
        """Start a stage of `total` steps. None means that the total is unknown."""

    def advance(self, steps: int = 1) -> None:
        """Record that `steps` more steps of the current stage are complete."""

    def report_failure(self, path: str, cause: str) -> None:
        """Report that the file at `path` was skipped. The operation continues."""

    def report_notice(self, note: Note) -> None:
        """Report a condition that concerns no single file."""

    def report_idle(self) -> None:
        """Report that a watcher has no pending work."""
