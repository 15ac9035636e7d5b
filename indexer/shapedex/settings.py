"""Settings. No other module of the library reads or writes the environment."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import platformdirs

from shapedex.errors import InvalidRequestError

type PathArgument = str | os.PathLike[str]

_BOOLEANS = {"on": True, "1": True, "true": True, "yes": True, "off": False, "0": False, "false": False, "no": False}
_VARIABLES_SET_ON_IMPORT = ("LD_LIBRARY_PATH", "KMP_DUPLICATE_LIB_OK", "KMP_INIT_AT_FORK")
_environment_lock, _import_lock = threading.RLock(), threading.Lock()


@dataclass(frozen=True)
class Settings:
    """The configuration of a `Library`. The constructor ignores the SHAPEDEX_* variables."""

    # The directory of the embedded database.
    home: Path = field(default_factory=lambda: platformdirs.user_data_path("shapedex"))
    # An external server to use instead. It can contain a password.
    database_url: str | None = field(default=None, repr=False)
    # False disables the image-text model.
    learned: bool = True
    # Contains the model's weights, so that none are downloaded.
    model_directory: Path | None = None
    # For prepared models, which all libraries of one OS user share.
    cache_directory: Path = field(default_factory=lambda: platformdirs.user_cache_path("shapedex"))
    # For the model's inference. None chooses by the number of cores.
    thread_count: int | None = None

    def __post_init__(self) -> None:
        for name in ("home", "model_directory", "cache_directory"):
            if (path := getattr(self, name)) is not None:
                object.__setattr__(self, name, Path(path).expanduser().resolve())

    @classmethod
    def from_environment(cls) -> Settings:
        home, model_directory = os.environ.get("SHAPEDEX_HOME"), os.environ.get("SHAPEDEX_MODEL")
        return cls(
            home=Path(home) if home else cls().home,
            database_url=os.environ.get("SHAPEDEX_DATABASE_URL") or None,
            learned=read_boolean_variable("SHAPEDEX_LEARNED", default=True),
            model_directory=Path(model_directory) if model_directory else None,
        )


def read_boolean_variable(name: str, default: bool) -> bool:
    """Parse the environment variable `name`, whose values are on and off."""
    value = os.environ.get(name, "").strip().lower()
    if value and value not in _BOOLEANS:
        raise InvalidRequestError(f"{name} must be on or off, not {value!r}.")
    return _BOOLEANS.get(value, default)


def build_child_environment(overrides: Mapping[str, str]) -> dict[str, str]:
    return {**os.environ, **overrides}


@contextmanager
def set_temporary_default(name: str, value: str) -> Iterator[None]:
    """Set the environment variable `name` within the block, unless it is set already."""
    with _environment_lock:
        was_set = name in os.environ
        os.environ.setdefault(name, value)
        try:
            yield
        finally:
            if not was_set:
                del os.environ[name]


@cache
def import_isolated(module_name: str) -> Any:
    """Import a module, and undo the changes that OpenCV and scikit-learn make to the environment on import."""
    with _import_lock:
        saved_values = {name: os.environ.get(name) for name in _VARIABLES_SET_ON_IMPORT}
        try:
            return import_module(module_name)
        finally:
            for name, value in saved_values.items():
                if value is None:
                    os.environ.pop(name, None)
                else:
                    os.environ[name] = value


def count_available_cores() -> int:
    return os.process_cpu_count() or 1
