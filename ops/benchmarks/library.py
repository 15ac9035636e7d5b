"""Operations on a changing library: rescans, watching, huge files, input limits, crashes and standalone workers."""

import argparse
import os
import random
import shutil
import time
import zipfile
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import psutil
import trimesh

from harness import (
    Instance,
    create_indexed_instance,
    create_instance,
    create_parser,
    get_psb_directory,
    get_psb_labels_path,
    list_psb_files,
    report_latency,
    report_result,
)

RESCAN_SHAPE_COUNT = 20
# For each of the two modes. The first file is an untimed warm-up.
WATCHED_FILE_COUNT = 11
WATCH_POLL_SECONDS = 0.02
WATCH_PAUSE_SECONDS = 0.5
STL_HEADER_BYTES = 80
STL_TRIANGLE_BYTES = 50
ARCHIVE_NESTING_DEPTH = 30
INGEST_STARTUP_SECONDS = 2
CHURN_ROUND_COUNT = 6
CHURN_PSB_FILE_COUNT = 780
CHURN_SHREC_FILE_COUNT = 40
CHURN_DIRECTORY_COUNT = 10
CHURN_MOVE_PROBABILITY = 0.1


def list_shrec_files(options: argparse.Namespace) -> list[Path]:
    return sorted((options.data / "shrec07").glob("*/*"))


def measure_rescan(options: argparse.Namespace) -> None:
    contents = [trimesh.creation.box([1, 2, 3 + index]).export(file_type="stl") for index in range(RESCAN_SHAPE_COUNT)]
    with create_instance() as instance:
        models_directory = instance.directory / "models"
        for index in range(options.files):
            path = models_directory / f"{index // 5000}/{index // 20}/part {index}.stl"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(contents[index % RESCAN_SHAPE_COUNT])
        for label in (f"First ingest of {options.files:,} files with {RESCAN_SHAPE_COUNT} distinct shapes", "Rescan"):
            report_result(label, instance.measure_command("ingest", models_directory))


def measure_watching(options: argparse.Namespace) -> None:
    shrec_files = list_shrec_files(options)
    count = min(WATCHED_FILE_COUNT, len(shrec_files) // 2)
    files = shrec_files[:: len(shrec_files) // (2 * count)]
    with (
        create_indexed_instance(options, get_psb_directory(options), learned=False) as instance,
        instance.connect() as connection,
    ):
        (watched_directory := instance.directory / "watched").mkdir()

        def add_and_wait(file: Path) -> None:
            path = shutil.copy(file, watched_directory)
            query = "SELECT FROM library, similar_to(shape_id, 1) WHERE path = %s"
            while not connection.execute(query, [path]).rowcount:
                time.sleep(WATCH_POLL_SECONDS)

        for label, learned, (warm_up_file, *timed_files) in (
            ("Time until a new file is searchable", False, files[:count]),
            ("Time until a new file is searchable, during an embedding backfill", True, files[count : 2 * count]),
        ):
            instance.learned = learned
            with instance.start_server(watched_directory):
                add_and_wait(warm_up_file)
                report_latency(label, add_and_wait, timed_files, setup=lambda: time.sleep(WATCH_PAUSE_SECONDS))


def measure_huge_files(options: argparse.Namespace) -> None:
    for section_count in options.sections:
        with create_instance(learned=True) as instance:
            torus = trimesh.creation.torus(3, 1, section_count, section_count)
            torus.vertices *= 1 + 0.05 * np.sin(3 * torus.vertices[:, ::-1])
            torus.export(path := instance.directory / "huge.stl")
            report_result(f"An STL of {len(torus.faces):,} triangles", instance.measure_command("ingest", path))


def write_oversized_files(directory: Path) -> list[Path]:
    """Write files that exceed the limits on file size, triangle count, expanded size and archive depth."""
    paths = [directory / name for name in ("large.obj", "dense.stl", "bomb.zip", "nested.zip")]
    large_path, dense_path, bomb_path, nested_path = paths
    large_path.touch()
    os.truncate(large_path, 2**32)
    triangle_count = 40_000_000
    header_bytes = dense_path.write_bytes(bytes(STL_HEADER_BYTES) + triangle_count.to_bytes(4, "little"))
    os.truncate(dense_path, header_bytes + STL_TRIANGLE_BYTES * triangle_count)
    with zipfile.ZipFile(bomb_path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("zeros.stl", bytes(500 * 2**20))
    inner_data = b""
    for _ in range(ARCHIVE_NESTING_DEPTH):
        with zipfile.ZipFile(nested_path, "w") as archive:
            archive.writestr("in.zip", inner_data)
        inner_data = nested_path.read_bytes()
    return paths


def measure_rejection(options: argparse.Namespace) -> None:
    with create_instance() as instance:
        for path in write_oversized_files(instance.directory):
            measurement = instance.measure_command("ingest", path)
            report_result(f"Rejecting {path.name}", f"{measurement} | {measurement.output['failures'][0]['error']}")


def ingest_with_kills(instance: Instance, models_directory: Path, kill_count: int, rng: random.Random) -> None:
    """Kill random processes of the ingest and of its database, then finish with two concurrent ingests."""
    ingest = None
    while kill_count:
        if ingest is None or ingest.poll() is not None:
            ingest = instance.start_command("ingest", models_directory)
            time.sleep(INGEST_STARTUP_SECONDS)
        time.sleep(rng.uniform(0.1, 1))
        with suppress(psutil.Error, IndexError, OSError):
            command, postmaster = psutil.Process(ingest.pid), instance.get_postmaster()
            # Workers are listed twice, so that they receive half of the kills.
            groups = [[command], command.children(), command.children(), [postmaster, *postmaster.children()]]
            rng.choice(rng.choice(groups)).kill()
            kill_count -= 1
    processes = [instance.start_command("ingest", models_directory) for _ in range(2)]
    exit_codes = [process.wait() for process in processes]
    assert exit_codes == [0, 0], instance.log_path.read_text()
    if ingest:
        ingest.wait()


def check_crash_recovery(options: argparse.Namespace) -> None:
    rng, snapshots = random.Random(0), []
    for kill_count in (0, options.kills):
        with create_instance() as instance:
            (models_directory := instance.directory / "models").mkdir()
            for file in list_psb_files(options)[::5]:
                shutil.copy(file, models_directory)
            ingest_with_kills(instance, models_directory, kill_count, rng)
            with instance.connect() as connection:
                rows = connection.execute("SELECT path, shape.digest FROM file JOIN shape ON shape.id = shape_id")
                snapshots.append(sorted((Path(row.path).name, row.digest) for row in rows))
            status = instance.run_command("status")
            counts = ", ".join(f"{status[key]} {key}" for key in ("shapes", "files", "pending", "failed"))
            report_result(f"After {kill_count} kills", counts)
    report_result("The same files and shapes", snapshots[0] == snapshots[1])


def evaluate_churn(options: argparse.Namespace) -> None:
    """Add, move and delete random files. The last round leaves exactly the files of the PSB split."""
    rng, psb_files, shrec_files = random.Random(0), list_psb_files(options), list_shrec_files(options)[::4]
    with create_instance() as instance:
        models_directory, paths_by_source = instance.directory / "models", dict[Path, Path]()
        for round_index in range(CHURN_ROUND_COUNT):
            sources = psb_files
            if round_index < CHURN_ROUND_COUNT - 1:
                sources = rng.sample(psb_files, min(CHURN_PSB_FILE_COUNT, len(psb_files)))
                sources += rng.sample(shrec_files, min(CHURN_SHREC_FILE_COUNT, len(shrec_files)))
            for source in paths_by_source.keys() - sources:
                paths_by_source.pop(source).unlink()
            for source in sources:
                if source in paths_by_source and rng.random() >= CHURN_MOVE_PROBABILITY:
                    continue
                path = models_directory / str(rng.randrange(CHURN_DIRECTORY_COUNT)) / source.name
                path.parent.mkdir(parents=True, exist_ok=True)
                if source in paths_by_source:
                    paths_by_source[source].rename(path)
                else:
                    shutil.copy(source, path)
                paths_by_source[source] = path
            instance.run_command("ingest", models_directory)
        metrics = instance.evaluate_retrieval(get_psb_labels_path(options))
        report_result(f"After {CHURN_ROUND_COUNT} rounds of additions, moves and deletions", metrics)


def measure_workers(options: argparse.Namespace) -> None:
    """The embedded server is accessed by its URL, like an external server."""
    seconds = []
    for worker_count in (1, 2):
        with create_instance() as database_owner, ExitStack() as stack:
            instance = Instance(database_owner.directory, learned=False)
            instance.environment_overrides["SHAPEDEX_DATABASE_URL"] = database_owner.run_command("db", "url")["url"]
            for _ in range(worker_count):
                worker = stack.enter_context(instance.start_command("worker", "--workers", 1))
                stack.callback(worker.terminate)
                # A worker prints a line when it is ready.
                assert worker.stdout
                worker.stdout.readline()
            start = time.perf_counter()
            instance.run_command("ingest", get_psb_directory(options), "--workers", 0)
            seconds.append(time.perf_counter() - start)
    speedup = seconds[0] / seconds[1]
    report_result("One worker, two workers", f"{seconds[0]:.1f} s, {seconds[1]:.1f} s; speed-up {speedup:.2f}")


SUITES = {
    "rescan": measure_rescan,
    "watch": measure_watching,
    "huge": measure_huge_files,
    "limits": measure_rejection,
    "crashes": check_crash_recovery,
    "churn": evaluate_churn,
    "workers": measure_workers,
}


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=SUITES, default=list(SUITES))
    parser.add_argument("--files", type=int, default=100_000, help="number of files in the rescan suite")
    parser.add_argument("--kills", type=int, default=50, help="number of processes that the crashes suite kills")
    parser.add_argument(
        "--sections", nargs="+", type=int, default=[500, 1582], help="the huge suite's tori have 2n² triangles"
    )
    options = parser.parse_args()
    for name in options.only:
        SUITES[name](options)


if __name__ == "__main__":
    main()
