"""Every database in these tests is a real one: on the embedded server, or at SHAPEDEX_TEST_DATABASE_URL."""

import fcntl
import itertools
import json
import os
import signal
import subprocess
import sys
import tempfile
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import hypothesis
import pytest
from fastapi.testclient import TestClient
from psycopg import sql

from forkserver import ForkServer
from models import FAMILIES, build_model, save_mesh
from shapedex.db.connection import Database
from shapedex.ingest.runs import ingest
from shapedex.runtime.process_pool import ProcessPool
from shapedex.settings import Settings
from shapedex_server.api.app import create_app
from shapedex_server.api.peers import PEER_UID
from support import open_library

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
hypothesis.settings.load_profile("seeded")
# Some tests import onnxruntime directly.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Test processes already occupy every core, and each additional indexing process takes seconds to start. These apply to
# pytest-xdist's workers and to commands. Tests of concurrency pass `workers`.
os.environ |= {"PYTHON_CPU_COUNT": "1", "OPENBLAS_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1"}
# Without bytecode files, each new interpreter would compile every module that it imports.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# A shell starts background jobs with SIGINT ignored, which the commands under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

# These have only short test files. They run last, so that pytest-xdist's workers finish together.
LAST_DIRECTORIES = ("descriptors", "evaluation", "geometry", "index", "io", "runtime")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.parent.name in LAST_DIRECTORIES)


@pytest.fixture(scope="session", autouse=True)
def fork_server():
    """Starts the processes of every `ProcessPool`."""
    # pytest's temporary paths can exceed the length limit of a socket's path.
    with tempfile.TemporaryDirectory() as directory, pytest.MonkeyPatch.context() as monkeypatch:
        server = ForkServer(f"{directory}/socket")
        monkeypatch.setattr("shapedex.runtime.process_pool.subprocess", server.build_subprocess_module())
        yield server
        server.close()


@pytest.fixture(scope="session")
def process_pool():
    with ProcessPool(1, is_background=False) as process_pool:
        yield process_pool


@pytest.fixture(scope="session")
def embedded_server(tmp_path_factory):
    """An embedded server, for the tests that need a superuser even when the others run on an external one."""
    database = Database(Settings(tmp_path_factory.mktemp("home"), learned=False))
    yield database
    database.embedded.stop()


@pytest.fixture
def create_embedded_database(tmp_path):
    """Each database has a server of its own."""
    databases = []

    def create(name="home"):
        databases.append(Database(Settings(tmp_path / name, learned=False)))
        return databases[-1]

    yield create
    for database in databases:
        database.embedded.stop()


def open_external_database(url):
    # Embeddings cost several times what geometry does, so only their own tests enable the model.
    return Database(Settings(Path("unused"), url, learned=False))


def generate_unique_name():
    """Several test processes can share a server."""
    return f"test_{uuid.uuid4().hex[:12]}"


@contextmanager
def manage_databases(database_server):
    """Yield a function that creates a database, empty or from a template, which is accessed as an external one."""
    names = []

    def create(template=None, options=""):
        name = generate_unique_name()
        with database_server.open() as connection:
            connection.execute(
                f"CREATE DATABASE {name} TEMPLATE {template.name if template else 'template1'} {options}"
            )
        names.append(name)
        database = open_external_database(urlsplit(database_server.url)._replace(path=f"/{name}").geturl())
        database.name = name
        return database

    def drop(name):
        with database_server.open() as connection:
            connection.execute(f"DROP DATABASE {name}")

    yield create
    if not database_server.embedded:
        with database_server.open() as connection:
            # FORCE would also need the privilege to terminate autovacuum workers.
            sessions = "FROM pg_stat_activity WHERE datname = ANY(%s) AND usename = current_user"
            connection.execute(f"SELECT pg_terminate_backend(pid) {sessions}", [names])
        # Each statement waits for a checkpoint, which concurrent ones share.
        with ThreadPoolExecutor(8) as executor:
            list(executor.map(drop, names))


@pytest.fixture(scope="session")
def database_server(request):
    """The server that most tests use."""
    url = os.environ.get("SHAPEDEX_TEST_DATABASE_URL")
    return open_external_database(url) if url else request.getfixturevalue("embedded_server")


@pytest.fixture(scope="session")
def create_database(database_server):
    with manage_databases(database_server) as create:
        yield create


@pytest.fixture(scope="session")
def create_superuser_database(embedded_server):
    """These databases lack pgvector at first."""
    with manage_databases(embedded_server) as create:
        yield create


@pytest.fixture
def create_role():
    """Creates a role without privileges. Returns its name, and a `Database` that connects as that role."""
    roles = []

    def create(database, suffix=""):
        name, password = generate_unique_name() + suffix, uuid.uuid4().hex
        with database.open() as connection:
            statement = sql.SQL("CREATE ROLE {0} LOGIN PASSWORD {1}; GRANT {0} TO CURRENT_USER")
            connection.execute(statement.format(sql.Identifier(name), password))
        roles.append((database, name))
        login = urlencode({"user": name, "password": password}).replace("+", "%20")
        return name, open_external_database(f"{database.url}{'&' if '?' in database.url else '?'}{login}")

    yield create
    for database, name in roles:
        with database.open() as connection:
            connection.execute(sql.SQL("DROP OWNED BY {0} CASCADE; DROP ROLE {0}").format(sql.Identifier(name)))


@pytest.fixture(scope="session")
def migrated_template(create_database):
    database = create_database()
    database.upgrade()
    return database


@pytest.fixture
def empty_database(create_database, migrated_template):
    return create_database(migrated_template)


@pytest.fixture(scope="session")
def models_directory(tmp_path_factory):
    """Six models in each family's directory: three STL and three OBJ."""
    directory = tmp_path_factory.mktemp("models")
    for family, seed in itertools.product(FAMILIES, range(6)):
        save_mesh(build_model(family, seed), directory / family / f"{seed}.{'obj' if seed % 2 else 'stl'}")
    return directory


@pytest.fixture(scope="session")
def indexed_template(create_database, migrated_template, models_directory):
    database = create_database(migrated_template)
    # Without the lock, every pytest-xdist worker would compile the same kernels.
    with Path(__file__).open() as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        assert ingest(database, [models_directory]).added == 24
    return database


@pytest.fixture
def indexed_database(create_database, indexed_template):
    """The models, indexed. Each test has its own copy."""
    return create_database(indexed_template)


@pytest.fixture
def library(indexed_database):
    with open_library(indexed_database) as library:
        yield library


@pytest.fixture
def connection(indexed_database):
    with indexed_database.connect() as connection:
        yield connection


@pytest.fixture
def get_shape_id(connection, models_directory):
    def get_id(name):
        query = "SELECT shape_id FROM library WHERE path = %s"
        return connection.execute(query, [str(models_directory / name)]).fetchone()[0]

    return get_id


@pytest.fixture(scope="session")
def create_client():
    """Creates an in-process client of the server's OS user. It has no socket, so it supplies the uid itself."""

    @contextmanager
    def create(database, **setting_overrides):
        with open_library(database, **setting_overrides) as library:
            client = TestClient(create_app(library), base_url="http://127.0.0.1")
            client.app_state[PEER_UID] = os.geteuid()
            with client:
                yield client

    return create


@pytest.fixture
def client(indexed_database, create_client):
    with create_client(indexed_database) as client:
        yield client


class CliRunner:
    """The installed `shapedex` command. Without a `fork_server`, each command starts a new interpreter."""

    path = str(Path(sys.executable).with_name("shapedex"))
    fork_server = None

    def __init__(self, **variables):
        self.environment = {**os.environ, "SHAPEDEX_DATABASE_URL": "", "SHAPEDEX_LEARNED": "off", **variables}

    def run(self, *arguments, **options):
        command = self._build_command(arguments, use_fork_server=True)
        return subprocess.run(command, env=self.environment, capture_output=True, text=True, **options)

    def start(self, *arguments, use_fork_server=False):
        """With `use_fork_server`, the result is a proxy, whose pid is not the command's."""
        command = self._build_command(arguments, use_fork_server)
        return subprocess.Popen(
            command, env=self.environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )

    def run_json(self, *arguments):
        process = self.run(*arguments, "--json")
        assert process.returncode == 0, process.stderr
        return json.loads(process.stdout)

    def run_failing(self, *arguments):
        process = self.run(*arguments)
        assert process.returncode == 1
        assert "Traceback" not in process.stderr
        return process.stderr

    def _build_command(self, arguments, use_fork_server):
        command = [self.path, *map(str, arguments)]
        if use_fork_server and self.fork_server:
            return self.fork_server.wrap_command(command, self.environment)
        return command


@pytest.fixture(scope="session")
def create_cli(fork_server):
    CliRunner.fork_server = fork_server
    return CliRunner


@pytest.fixture
def cli(indexed_database, create_cli):
    return create_cli(SHAPEDEX_DATABASE_URL=indexed_database.url)
