"""Report progress on stderr: as a bar on a terminal, and otherwise as lines or log events."""

import logging
import threading
from collections import deque
from typing import Self

import rich.console
import rich.progress

from shapedex import Note, Progress
from shapedex_server.cli.hints import append_hint
from shapedex_server.service.logs import is_json_logging_enabled, log, print_diagnostic
from shapedex_server.service.signals import call_when_set

# Without a terminal, a stage is printed if it has this many steps and is not one of the last few printed.
_MIN_PRINTED_STEP_COUNT = 100
_RECENT_STAGE_COUNT = 4


class ProgressBar(Progress):
    """Once `stop_event` is set, the next report of progress cancels the operation by raising `SystemExit`."""

    def __init__(self, stop_event: threading.Event | None = None) -> None:
        self._stop_event = stop_event or threading.Event()
        self._task_lock = threading.Lock()
        self._failure_cause_by_path: dict[str, str] = {}
        self._recent_stages: deque[tuple[str, int]] = deque(maxlen=_RECENT_STAGE_COUNT)
        console = rich.console.Console(stderr=True)
        self._bar = rich.progress.Progress(
            rich.progress.TextColumn("{task.description}", markup=False),
            rich.progress.BarColumn(),
            rich.progress.MofNCompleteColumn(),
            rich.progress.TimeRemainingColumn(),
            console=console,
            transient=True,
            redirect_stdout=False,
            disable=is_json_logging_enabled() or not console.is_terminal,
        )
        self._task_id = self._bar.add_task("Starting", total=None)

    def __enter__(self) -> Self:
        self._bar.start()
        if not self._bar.disable:
            # The terminal's cursor must be restored even if the process exits before `__exit__` runs.
            call_when_set(self._stop_event, self._bar.stop)
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def begin_stage(self, name: str, total: int | None = None) -> None:
        with self._task_lock:
            self._bar.remove_task(self._task_id)
            self._task_id = self._bar.add_task(name, total=total)
        if is_json_logging_enabled():
            if total != 0:
                log("stage", name, stage=name, total=total)
        elif self._bar.disable and total and total >= _MIN_PRINTED_STEP_COUNT:
            self._print_stage(name, total)
        self.advance(0)

    def advance(self, steps: int = 1) -> None:
        if self._stop_event.is_set():
            raise SystemExit
        with self._task_lock:
            self._bar.advance(self._task_id, steps)

    def report_idle(self) -> None:
        with self._task_lock:
            self._bar.update(self._task_id, visible=False)

    def report_failure(self, path: str, cause: str) -> None:
        # Each rescan of a server reports the same failures again.
        if self._failure_cause_by_path.get(path) != cause:
            self._failure_cause_by_path[path] = cause
            print_diagnostic(f"Skipped {path}: {cause}", "skipped", level=logging.WARNING, path=path, cause=cause)

    def report_notice(self, note: Note) -> None:
        print_diagnostic(append_hint(note.message, note.code), level=logging.WARNING)

    def _print_stage(self, name: str, total: int) -> None:
        if (name, total) not in self._recent_stages:
            self._recent_stages.append((name, total))
            print_diagnostic(f"{name}: {total:,}")
