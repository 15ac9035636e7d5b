"""Isolation of tasks, and the lifetime of the subprocesses."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
import psutil
import pytest

from shapedex import LibraryClosedError
from shapedex.runtime.process_pool import TASK_MEMORY_BYTES, ProcessPool, TaskFailedError, TaskKilledError
from support import wait_until

# The child reports its pid from within a task, so it is busy when the parent is killed.
PARENT_PROGRAM = """
import sys
from shapedex.runtime.process_pool import ProcessPool
task = "import os, pathlib, time; pathlib.Path(path).write_text(str(os.getpid())); time.sleep(600)"
ProcessPool(1, is_background=False).call(exec, task, {"path": sys.argv[1]})
"""


@pytest.fixture
def process_pool():
    with ProcessPool(1, is_background=False) as process_pool:
        yield process_pool


@pytest.fixture(autouse=True)
def bypass_fork_server(monkeypatch):
    monkeypatch.setattr("shapedex.runtime.process_pool.subprocess", subprocess)


@pytest.mark.parametrize(
    ("task", "timeout_seconds", "cause"),
    [
        ((os.abort,), 60, "crashed"),
        ((time.sleep, 60), 0.2, "more than 0.2 seconds"),
        ((np.empty, TASK_MEMORY_BYTES), 60, "GiB of memory"),
        ((divmod, 1, 0), 60, "unexpected ZeroDivisionError"),
    ],
)
def test_failed_task_does_not_affect_the_next(process_pool, task, timeout_seconds, cause):
    with pytest.raises(TaskFailedError, match=cause) as error_info:
        process_pool.call(*task, timeout_seconds=timeout_seconds)
    assert not isinstance(error_info.value, TaskKilledError)
    assert process_pool.call(abs, -2) == 2


def test_task_is_retried_after_its_process_is_killed(process_pool):
    os.kill(process_pool.call(os.getpid), signal.SIGKILL)
    assert process_pool.call(abs, -2) == 2


def test_interrupted_call_leaves_no_stale_result(process_pool):
    # The child sends the signal, so that it arrives while the parent waits for the result.
    task = f"import os, signal, time; os.kill({os.getpid()}, signal.SIGUSR1); time.sleep(10)"
    previous_handler = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            process_pool.call(exec, task, {})
    finally:
        signal.signal(signal.SIGUSR1, previous_handler)
    assert process_pool.call(abs, -2) == 2


def test_closed_pool_terminates_its_processes_and_rejects_calls():
    with ProcessPool(1, is_background=False) as process_pool:
        child = psutil.Process(process_pool.call(os.getpid))
    assert not child.is_running()
    with pytest.raises(LibraryClosedError):
        process_pool.call(abs, -2)


def has_exited(process):
    """An orphan remains a zombie if PID 1 does not reap it, as in some containers."""
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_busy_child_exits_when_its_parent_is_killed(tmp_path):
    (pid_path := tmp_path / "pid").touch()
    with subprocess.Popen([sys.executable, "-c", PARENT_PROGRAM, pid_path]) as parent:
        try:
            child = psutil.Process(int(wait_until(pid_path.read_text)))
        finally:
            parent.kill()
    wait_until(lambda: has_exited(child))
