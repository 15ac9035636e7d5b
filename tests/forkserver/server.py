"""The fork server. Its argument is the file descriptor of a listening socket, to which proxies connect."""

import fcntl
import gc
import marshal
import os
import runpy
import select
import signal
import socket
import sys
import tempfile
import threading
from contextlib import suppress

from forkserver import ForkClient
from shapedex.runtime import process_pool
from shapedex.settings import import_isolated

# Not huggingface_hub, which reads its variables on import, or onnxruntime, which starts threads.
_PRELOADED_MODULES = (
    "alembic.command",
    "cv2",
    "procrastinate",
    "scipy.ndimage",
    "scipy.spatial",
    "shapedex.ingest.runs",
    "shapedex.library",
    "shapedex.runtime.loading",
    "shapedex.runtime.task_server",
    "shapedex.search.encoding",
    "shapedex_server.api.app",
    "shapedex_server.cli.main",
    "sklearn.cluster",
    "sklearn.svm",
)
_MAX_DESCRIPTOR_COUNT = 16


def preload_modules():
    gc.disable()
    for module_name in _PRELOADED_MODULES:
        import_isolated(module_name)
    # Numba imports most of itself when the first kernel is called.
    import_isolated("numba.core.registry").cpu_target.target_context.refresh()
    # A collection in a child would copy every page that holds these objects.
    gc.freeze()
    gc.enable()


def reap_children(*_):
    """Unlike ignoring SIGCHLD, this includes their CPU time in that of the test run."""
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def fork_per_connection(listener):
    """Return each connection in a new child process. The server itself exits when its stdin closes."""
    signal.signal(signal.SIGCHLD, reap_children)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        connection, _ = listener.accept()
        if os.fork() == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return connection
        connection.close()
    os._exit(0)


def monitor_program(pid, connection):
    """Forward the proxy's signals to `pid`, and send its exit code. If the proxy is killed, kill `pid` too."""

    def forward_signals():
        with suppress(OSError):
            while message := connection.recv(1):
                os.kill(pid, message[0])
            os.kill(pid, signal.SIGKILL)

    threading.Thread(target=forward_signals, daemon=True).start()
    with suppress(BrokenPipeError):
        connection.sendall(marshal.dumps(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])))
    os._exit(0)


def move_descriptors(sources, targets):
    # A source can have the number of another source's target.
    copies = [fcntl.fcntl(source, fcntl.F_DUPFD, max(*sources, *targets) + 1) for source in sources]
    for source in sources:
        os.close(source)
    for copy, target in zip(copies, targets, strict=True):
        os.dup2(copy, target)
        os.close(copy)


def run_command(command):
    match command:
        case [_, "-P", "-c", program, *arguments]:
            sys.argv[:] = ["-c", *arguments]
            exec(program, {"__name__": "__main__"})
        case [script_path, *_]:
            sys.argv[:] = command
            runpy.run_path(script_path, run_name="__main__")


def main():
    # `python -m` prepends the tests' directory.
    del sys.path[0]
    preload_modules()
    with socket.socket(fileno=int(sys.argv[1])) as listener:
        process_pool.subprocess = ForkClient(listener.getsockname()).build_subprocess_module()
        connection = fork_per_connection(listener)
    with connection:
        _, received_descriptors, _, _ = socket.recv_fds(connection, 1, _MAX_DESCRIPTOR_COUNT)
        try:
            # Unbuffered, since signal numbers follow the request.
            with connection.makefile("rb", buffering=0) as file:
                command, descriptors, working_directory, environment = marshal.load(file)
        except EOFError:
            # The proxy was killed.
            os._exit(0)
        if pid := os.fork():
            for descriptor in received_descriptors:
                os.close(descriptor)
            monitor_program(pid, connection)
    move_descriptors(received_descriptors, descriptors)
    os.chdir(working_directory)
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None
    run_command(command)


if __name__ == "__main__":
    main()
