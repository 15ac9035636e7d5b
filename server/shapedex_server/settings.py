"""The server's settings. No other module of the server reads or writes the environment."""

import os
from typing import Literal

from shapedex import InvalidRequestError

_TOKEN_VARIABLES: dict[Literal["admin", "read"], str] = {"admin": "SHAPEDEX_TOKEN", "read": "SHAPEDEX_READ_TOKEN"}
_PROCESS_DEFAULTS = {
    # The arrays are small and Shapedex has its own parallelism, so BLAS and OpenCV threads would only busy-wait.
    "OPENBLAS_NUM_THREADS": "1",
    "OPENCV_FOR_THREADS_NUM": "1",
    # ONNX Runtime's builds send telemetry to Microsoft by default.
    "ORT_DISABLE_TELEMETRY": "1",
}


def read_configured_tokens() -> dict[Literal["admin", "read"], str]:
    """Return the bearer token of each role whose environment variable is set."""
    tokens = {role: token for role, name in _TOKEN_VARIABLES.items() if (token := os.environ.get(name, "").strip())}
    for role, token in tokens.items():
        if not (token.isascii() and token.isprintable()):
            raise InvalidRequestError(f"{_TOKEN_VARIABLES[role]} must be printable ASCII, as it is sent in a header.")
    if len(set(tokens.values())) < len(tokens):
        raise InvalidRequestError("SHAPEDEX_READ_TOKEN must differ from SHAPEDEX_TOKEN.")
    return tokens


def read_log_format() -> Literal["text", "json"]:
    log_format = os.environ.get("SHAPEDEX_LOG", "").strip().lower() or "text"
    if log_format not in ("text", "json"):
        raise InvalidRequestError(f"SHAPEDEX_LOG must be text or json, not {log_format!r}.")
    return "json" if log_format == "json" else "text"


def should_stop_database() -> bool:
    """Return True if a service must stop the embedded database when it exits."""
    from shapedex import read_boolean_variable

    # When the main process of a container or systemd unit exits, the other processes are killed without a shutdown.
    is_main_process = os.getpid() == 1 or os.environ.get("SYSTEMD_EXEC_PID") == str(os.getpid())
    return read_boolean_variable("SHAPEDEX_STOP_DATABASE", default=is_main_process)


def apply_process_defaults() -> None:
    """Configure native libraries, for this process and its children. Call this before they are imported."""
    for name, value in _PROCESS_DEFAULTS.items():
        os.environ.setdefault(name, value)


def silence_hub_client() -> None:
    """Disable the Hugging Face client's warnings, which bypass the root logger. Its errors are still raised."""
    os.environ.setdefault("HF_HUB_VERBOSITY", "critical")
