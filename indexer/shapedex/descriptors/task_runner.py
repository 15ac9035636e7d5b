"""The interface through which a caller moves the computations on a mesh into a subprocess."""

from collections.abc import Callable
from typing import Any, Protocol


class TaskRunner(Protocol):
    def __call__[Result](self, function: Callable[..., Result], /, *arguments: Any) -> Result:
        """Return `function(*arguments)`. The function, its arguments and its result must be picklable."""


def run_in_process[Result](function: Callable[..., Result], /, *arguments: Any) -> Result:
    return function(*arguments)
