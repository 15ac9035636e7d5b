"""Shared benchmark code: temporary libraries, command-line options, measurement and reporting."""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import httpx
import psutil

import shapedex
from shapedex.db.connection import Connection, Database
from shapedex.evaluation.labels import label_files
from shapedex.geometry.contact_sheet import render_contact_sheet

SHAPEDEX_PROGRAM = str(Path(sys.executable).with_name("shapedex"))
TEMPORARY_PREFIX = "shapedex-benchmark-"
EXPORT_FORMATS = ["stl", "obj", "ply", "glb", "off"]
_HTTP_TIMEOUT_SECONDS = 120
_MEMORY_POLL_SECONDS = 0.1
_MIN_P99_SAMPLE_COUNT = 500


def create_parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser with the options of every benchmark that reads a data set."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="contains psb/{train,test} with their .cla files, shrec07 and fabwave")
    parser.add_argument("--split", choices=["train", "test"], default="test", help="tune on train only")
    parser.add_argument("--keep", type=Path, help="a directory that caches indexed libraries between benchmarks")
    return parser


def add_max_calls_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--max-calls", type=int, help="limit the calls in each measurement, for a smoke test")


def get_psb_directory(options: argparse.Namespace) -> Path:
    return options.data.resolve() / "psb" / options.split


def get_psb_labels_path(options: argparse.Namespace) -> Path:
    return get_psb_directory(options).with_suffix(".cla")


def list_psb_files(options: argparse.Namespace) -> list[Path]:
    return sorted(get_psb_directory(options).glob("*.off"))


class ServerClient(httpx.Client):
    """A client of `shapedex serve` that raises on an error status."""

    def __init__(self, url: str, process_id: int) -> None:
        hooks = {"response": [httpx.Response.raise_for_status]}
        super().__init__(base_url=url, timeout=_HTTP_TIMEOUT_SECONDS, trust_env=False, event_hooks=hooks)
        self.server_process = psutil.Process(process_id)


@dataclass(frozen=True)
class CommandMeasurement:
    wall_seconds: float
    # Peak resident memory: summed over the command and its descendants, and of the largest of them.
    total_bytes: int
    largest_process_bytes: int
    # The command's parsed JSON output.
    output: Any

    def __str__(self) -> str:
        return (
            f"{self.wall_seconds:.1f} s, {self.total_bytes / 1e6:.0f} MB, "
            f"largest process {self.largest_process_bytes / 1e6:.0f} MB"
        )


class Instance:
    """A library with an embedded database, accessed through the command line, HTTP, SQL or Python.

    `directory` contains its home directory, its log, and any files that the benchmark generates.
    """

    def __init__(self, directory: Path, learned: bool) -> None:
        self.directory = directory
        self.home = directory / "home"
        self.log_path = directory / "log"
        self.learned = learned
        self.environment_overrides: dict[str, str] = {}

    @property
    def environment(self) -> dict[str, str]:
        return {
            **os.environ,
            "SHAPEDEX_HOME": str(self.home),
            "SHAPEDEX_DATABASE_URL": "",
            "SHAPEDEX_LEARNED": "on" if self.learned else "off",
            **self.environment_overrides,
        }

    def run_command(self, *arguments: object) -> Any:
        """Return the parsed JSON output of `shapedex arguments`. Exit if it fails."""
        process = subprocess.run(_build_command(arguments), env=self.environment, capture_output=True, text=True)
        if process.returncode:
            sys.exit(process.stderr)
        return json.loads(process.stdout)

    def start_command(self, *arguments: object) -> subprocess.Popen[bytes]:
        """Start `shapedex arguments` with stdout on a pipe and stderr appended to `log_path`."""
        with self.log_path.open("ab") as log:
            return subprocess.Popen(_build_command(arguments), env=self.environment, stdout=subprocess.PIPE, stderr=log)

    def measure_command(self, *arguments: object) -> CommandMeasurement:
        start, total_bytes, largest_bytes = time.perf_counter(), 0, 0
        with self.start_command(*arguments) as process:

            def poll_memory() -> None:
                nonlocal total_bytes, largest_bytes
                while process.returncode is None:
                    with suppress(psutil.Error):
                        parent = psutil.Process(process.pid)
                        sizes = [member.memory_info().rss for member in [parent, *parent.children(recursive=True)]]
                        total_bytes, largest_bytes = max(total_bytes, sum(sizes)), max(largest_bytes, *sizes)
                    time.sleep(_MEMORY_POLL_SECONDS)

            threading.Thread(target=poll_memory).start()
            assert process.stdout
            output = self._parse_output(process.stdout.read())
        return CommandMeasurement(time.perf_counter() - start, total_bytes, largest_bytes, output)

    @contextmanager
    def start_server(self, *directories: Path) -> Iterator[ServerClient]:
        """Run `shapedex serve`, watching `directories`, within the block."""
        with self.start_command("serve", *directories, "--port", 0) as process:
            try:
                assert process.stdout
                with ServerClient(self._parse_output(process.stdout.readline())["url"], process.pid) as client:
                    yield client
            finally:
                process.terminate()

    def open_library(self) -> shapedex.Library:
        return shapedex.Library.open(self.home, learned=self.learned)

    def connect(self) -> Connection:
        """Return a connection with named-tuple rows, and with the internal tables on its search path."""
        return Database(shapedex.Settings(self.home)).connect()

    def get_labels(self, labels_path: Path) -> dict[int, str]:
        """Return the class of each shape id that the .cla file at `labels_path` lists."""
        with self.open_library() as library:
            ids_by_path = {path: shape.id for shape in library.shapes.list() for path in shape.paths}
        return {ids_by_path[path]: label for path, label in label_files(ids_by_path, str(labels_path)).items()}

    def evaluate_retrieval(self, labels: Path | str, *flags: str) -> str:
        """Return the metrics of `shapedex evaluate` as table cells."""
        metrics = self.run_command("evaluate", "--labels", labels, *flags)
        return " | ".join(f"{metrics[name]:.3f}" for name in ("nn", "ft", "st", "e", "dcg", "map"))

    def write_contact_sheet(self, captions_by_id: Mapping[int, str], output_path: Path) -> None:
        with self.open_library() as library:
            thumbnails = [library.shapes.get_thumbnail(shape_id) for shape_id in captions_by_id]
        output_path.write_bytes(render_contact_sheet(thumbnails, list(captions_by_id.values())))

    def save_to_cache(self, options: argparse.Namespace, models_directory: Path) -> None:
        """Copy this library of `models_directory` into `options.keep`, unless that is None or already has it."""
        if options.keep and not (cache_path := _get_cache_path(options, models_directory, self.learned)).exists():
            self.run_command("db", "stop")
            options.keep.mkdir(parents=True, exist_ok=True)
            copy_directory(self.home, cache_path)
            self.run_command("status")

    def get_postmaster(self) -> psutil.Process:
        return psutil.Process(int((self.home / "postgres/data/postmaster.pid").read_text().split()[0]))

    def get_database_cpu_seconds(self) -> float:
        """Return the cumulative CPU time of the database's processes, including those that have exited."""
        postmaster = self.get_postmaster()
        return sum(sum(process.cpu_times()[:4]) for process in [*postmaster.children(), postmaster])

    def _parse_output(self, output: bytes) -> Any:
        """A command that fails writes no JSON, so exit with the log."""
        if not output:
            sys.exit(self.log_path.read_text())
        return json.loads(output)


@contextmanager
def create_instance(learned: bool = False, template_home: Path | None = None) -> Iterator[Instance]:
    """Yield a temporary library with a running database. It is empty, or a copy of `template_home`."""
    with tempfile.TemporaryDirectory(prefix=TEMPORARY_PREFIX) as directory:
        instance = Instance(Path(directory), learned)
        if template_home:
            copy_directory(template_home, instance.home)
        try:
            instance.run_command("status")
            yield instance
        finally:
            instance.run_command("db", "stop")


@contextmanager
def create_indexed_instance(options: argparse.Namespace, models_directory: Path, learned: bool) -> Iterator[Instance]:
    """Yield a temporary library of `models_directory`, starting from the cache in `options.keep` if possible."""
    # A library with embeddings can also start from a cached one that has geometry only.
    variants = (True, False) if learned else (False,)
    cache_paths = [_get_cache_path(options, models_directory, variant) for variant in variants if options.keep]
    with create_instance(learned, next(filter(Path.exists, cache_paths), None)) as instance:
        instance.run_command("ingest", models_directory)
        instance.save_to_cache(options, models_directory)
        yield instance


def copy_directory(source: Path, destination: Path) -> None:
    """Unlike `shutil.copytree`, this preserves ownership, which PostgreSQL checks."""
    subprocess.run(["cp", "-a", source, destination], check=True)


def get_child_cpu_seconds() -> float:
    """Return the CPU time of all child processes that have exited, including their descendants."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def format_percentiles(milliseconds: Sequence[float]) -> str:
    """Format the median, and p99 or, if there are too few samples to estimate it, p95."""
    percentile = 99 if len(milliseconds) >= _MIN_P99_SAMPLE_COUNT else 95
    tail_milliseconds = statistics.quantiles(milliseconds, n=100, method="inclusive")[percentile - 1]
    return f"p50 {statistics.median(milliseconds):.4g} ms, p{percentile} {tail_milliseconds:.4g} ms"


def report_result(label: str, value: object) -> None:
    """Print a row of a Markdown table."""
    print(f"| {label} | {value} |", flush=True)


def report_latency[Input](
    label: str,
    operation: Callable[[Input], object],
    inputs: Iterable[Input],
    *,
    setup: Callable[[], object] = lambda: None,
    max_calls: int | None = None,
) -> None:
    """Time `operation` on each of the first `max_calls` `inputs`. `setup` runs, untimed, before each call."""
    milliseconds = []
    for value in islice(inputs, max_calls):
        setup()
        start = time.perf_counter()
        operation(value)
        milliseconds.append(1000 * (time.perf_counter() - start))
    report_result(label, format_percentiles(milliseconds))


def _build_command(arguments: Iterable[object]) -> list[str]:
    return [SHAPEDEX_PROGRAM, *map(str, arguments), "--json"]


def _get_cache_path(options: argparse.Namespace, models_directory: Path, learned: bool) -> Path:
    return options.keep / f"{models_directory.name} {'learned' if learned else 'geometry'}"
