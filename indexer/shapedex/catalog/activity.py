"""The progress of running ingests, published in `application_name` so that it disappears with the connection."""

import time
from dataclasses import dataclass

from shapedex.db.connection import Connection
from shapedex.progress import Note, Progress

_APPLICATION_NAME_PREFIX = "Shapedex: "
_PUBLISH_INTERVAL_SECONDS = 0.3


@dataclass(frozen=True)
class Activity:
    """The current stage of a run, with its completed and total step counts. `total` is 0 if it is unknown."""

    stage: str
    done: int
    total: int


class PublishedProgress(Progress):
    """Forwards each report to `inner`, and publishes the current stage for `list_activities`."""

    def __init__(self, connection: Connection, inner: Progress) -> None:
        self._connection = connection
        self._inner = inner
        self._stage = ""
        self._completed_steps = self._total_steps = 0
        self._published_at = 0.0

    def begin_stage(self, name: str, total: int | None = None) -> None:
        self._inner.begin_stage(name, total)
        if total != 0:
            self._stage, self._completed_steps, self._total_steps = name, 0, total or 0
            self._publish_activity()

    def advance(self, steps: int = 1) -> None:
        self._inner.advance(steps)
        self._completed_steps += steps
        if time.monotonic() > self._published_at + _PUBLISH_INTERVAL_SECONDS:
            self._publish_activity()

    def report_failure(self, path: str, cause: str) -> None:
        self._inner.report_failure(path, cause)

    def report_notice(self, note: Note) -> None:
        self._inner.report_notice(note)

    def _publish_activity(self) -> None:
        application_name = f"{_APPLICATION_NAME_PREFIX}{self._completed_steps} {self._total_steps} {self._stage}"
        self._connection.execute("SELECT set_config('application_name', %s, false)", [application_name])
        self._published_at = time.monotonic()


def list_activities(connection: Connection) -> list[Activity]:
    """Return the activity of each run on this database, oldest connection first."""
    rows = connection.execute(
        """SELECT regexp_match(application_name, %s) FROM pg_stat_activity
           WHERE datname = current_database() AND application_name ^@ %s ORDER BY backend_start""",
        [rf"^{_APPLICATION_NAME_PREFIX}(\d+) (\d+) (.+)", _APPLICATION_NAME_PREFIX],
    )
    return [Activity(stage=groups[2], done=int(groups[0]), total=int(groups[1])) for (groups,) in rows if groups]
