"""Start Python programs by forking a process that has already imported Shapedex.

Imports take seconds in each command and in each process of a `ProcessPool`, and the tests start hundreds. A forked
program is still a separate process, with its own arguments, environment, file descriptors and exit status. The caller
starts a proxy, though, so a test that inspects pids or process groups must start its program directly.
"""

import os
import socket
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

_PACKAGE_DIRECTORY = Path(__file__).parent
# The interpreter reads the variables with these prefixes when it starts.
_STARTUP_VARIABLE_PREFIXES = ("PYTHON", "LANG", "LC_")


def _get_startup_variables(environment):
    return {name: value for name, value in environment.items() if name.startswith(_STARTUP_VARIABLE_PREFIXES)}


class ForkClient:
    """Runs programs through the fork server that listens at `socket_path`."""

    def __init__(self, socket_path):
        self.socket_path = socket_path
        self._environment = dict(os.environ)

    def wrap_command(self, command, environment):
        """Return the proxy's command for `command`: a Python script, or `python -P -c`, with its arguments."""
        if _get_startup_variables(environment) != _get_startup_variables(self._environment):
            return command
        return [sys.executable, "-IS", str(_PACKAGE_DIRECTORY / "proxy.py"), self.socket_path, *command]

    def build_subprocess_module(self):
        """Return a replacement for the `subprocess` module in `shapedex.runtime.process_pool`."""

        def start_process(command, env, **options):
            return subprocess.Popen(self.wrap_command(command, env), env=env, **options)

        return SimpleNamespace(**{**vars(subprocess), "Popen": start_process})


class ForkServer(ForkClient):
    """The server process starts with the first command, and exits when its stdin closes."""

    def __init__(self, socket_path):
        super().__init__(socket_path)
        self._process, self._start_lock = None, threading.Lock()

    def wrap_command(self, command, environment):
        with self._start_lock:
            if self._process is None:
                self._process = self._start_process()
        return super().wrap_command(command, environment)

    def close(self):
        if self._process:
            with self._process:
                self._process.kill()

    def _start_process(self):
        # Proxies wait in the listener's backlog while the server imports.
        with socket.create_server(self.socket_path, family=socket.AF_UNIX) as listener:
            return subprocess.Popen(
                [sys.executable, "-m", "forkserver.server", str(listener.fileno())],
                stdin=subprocess.PIPE,
                pass_fds=[listener.fileno()],
                cwd=_PACKAGE_DIRECTORY.parent,
                env={**self._environment, "OMP_NUM_THREADS": "1"},
            )
