"""Usage: proxy.py SOCKET_PATH COMMAND...

Have the fork server run COMMAND with this process's file descriptors, working directory and environment. Forward
signals to it, and exit as it does.
"""

import marshal
import os
import resource
import signal
import socket
import sys

socket_path, *command = sys.argv[1:]
# The listing includes its own file descriptor, which is closed by now.
descriptors = [int(name) for name in os.listdir("/proc/self/fd") if os.path.exists(f"/proc/self/fd/{name}")]  # noqa: PTH110, PTH208
connection = socket.socket(socket.AF_UNIX)
connection.connect(socket_path)
socket.send_fds(connection, [b"\0"], descriptors)
connection.sendall(marshal.dumps((command, descriptors, os.getcwd(), dict(os.environ))))  # noqa: PTH109
forwarded_signals = (signal.SIGINT, signal.SIGTERM)
for forwarded_signal in forwarded_signals:
    signal.signal(forwarded_signal, lambda signal_number, _: connection.send(bytes([signal_number])))

exit_code = marshal.load(connection.makefile("rb"))
if exit_code < 0:
    for forwarded_signal in forwarded_signals:
        signal.signal(forwarded_signal, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.raise_signal(-exit_code)
os._exit(exit_code)
