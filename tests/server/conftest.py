import json
import subprocess
from contextlib import contextmanager, suppress

import psutil
import pytest


@pytest.fixture(scope="session")
def serving():
    """A context manager that runs `shapedex serve` on a free port, and yields its URL."""

    @contextmanager
    def run_server(cli, *options):
        with cli.start("serve", "--port", 0, "--json", *options, use_fork_server=True) as server:
            try:
                yield json.loads(server.stdout.readline())["url"]
            finally:
                server.terminate()

    return run_server


class Service(psutil.Popen):
    """A `shapedex` command in a new process group, with JSON output and JSON logs in `log_path`."""

    def __init__(self, cli, arguments, log_path):
        self.log_path = log_path
        with log_path.open("w") as log_file:
            super().__init__(
                [cli.path, *map(str, arguments), "--json"],
                env={**cli.environment, "SHAPEDEX_LOG": "json"},
                stdout=subprocess.PIPE,
                stderr=log_file,
                start_new_session=True,
            )

    def read_result(self):
        """Block until the command prints a line to stdout, and parse it."""
        return json.loads(self.stdout.readline())

    def read_events(self, *event_names):
        """Return the complete log records so far: all of them, or those of `event_names`."""
        records = map(json.loads, self.log_path.read_text().split("\n")[:-1])
        return [record for record in records if not event_names or record["event"] in event_names]


@pytest.fixture
def service(tmp_path_factory):
    """A function that starts a `Service`, which is terminated after the test."""
    processes = []

    def start_service(cli, *arguments):
        processes.append(Service(cli, arguments, tmp_path_factory.mktemp("log") / "stderr"))
        return processes[-1]

    yield start_service
    for process in processes:
        with process, suppress(psutil.NoSuchProcess):
            process.terminate()
