"""Diagnostics on stderr: plain text or, with SHAPEDEX_LOG=json, one JSON object per line."""

import json
import logging
import sys
import threading
import traceback
from datetime import UTC, datetime
from typing import Any

from shapedex_server.settings import read_log_format, silence_hub_client

_logger = logging.getLogger("shapedex")


def configure_logging() -> None:
    """Apply the log format. Each process calls this when it starts."""
    if read_log_format() != "json":
        return
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter())
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(True)
    _logger.setLevel(logging.INFO)
    sys.excepthook = lambda _, error, __: log_exception(error)
    threading.excepthook = lambda arguments: log_exception(arguments.exc_value)
    sys.unraisablehook = lambda arguments: log_exception(arguments.exc_value)
    silence_hub_client()


def silence_worker_loggers() -> None:
    """For a process that runs jobs. These loggers would repeat the failures that the library raises or reports."""
    for name in ("procrastinate", "psycopg", "asyncio"):
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)


def is_json_logging_enabled() -> bool:
    return _logger.level == logging.INFO


def log(
    event: str, message: str, *, level: int = logging.INFO, error: BaseException | None = None, **fields: object
) -> None:
    """Write a JSON record with `fields` and the traceback of `error`. In the text format, write nothing."""
    if is_json_logging_enabled():
        _logger.log(level, message, exc_info=error, extra={"shapedex": {"event": event, **fields}})


def log_start(command: str) -> None:
    if is_json_logging_enabled():
        from importlib.metadata import version

        log("start", f"{command} has started", command=command, version=version("shapedex"))


def log_stop(command: str) -> None:
    log("stop", f"{command} has stopped", command=command)


def log_exception(error: BaseException | None) -> None:
    if not isinstance(error, SystemExit):
        log("error", f"{type(error).__name__}: {error}", level=logging.ERROR, error=error)


def print_diagnostic(message: str, event: str = "notice", **log_arguments: Any) -> None:
    """Write `message` in either log format. `event` and `log_arguments` are passed to `log`, for JSON only."""
    if is_json_logging_enabled():
        log(event, message, **log_arguments)
    else:
        print(escape_control_characters(message), file=sys.stderr)


def escape_control_characters(value: object) -> str:
    """Return `str(value)` with unprintable characters escaped, so that a file name cannot inject terminal commands."""
    return "".join(
        character if character.isprintable() else character.encode("unicode_escape").decode()
        for character in str(value)
    )


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "event": "error" if record.levelno >= logging.ERROR else "notice",
            "message": record.getMessage().strip(),
            "logger": record.name,
            "pid": record.process,
            **getattr(record, "shapedex", {}),
        }
        if record.exc_info and (error := record.exc_info[1]):
            entry["traceback"] = "".join(traceback.format_exception(error))
        # The output is ASCII, so a file name can inject neither a line break nor a terminal command.
        return json.dumps(entry, default=str)
