"""Ingest time against the encoder of the Light Field Descriptor (LFD), and search latency through each interface."""

import subprocess
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import trimesh

from harness import (
    SHAPEDEX_PROGRAM,
    Instance,
    add_max_calls_option,
    create_instance,
    create_parser,
    get_child_cpu_seconds,
    get_psb_directory,
    list_psb_files,
    report_latency,
    report_result,
)
from shapedex.constants import EMBEDDING_METHOD

LFD_FILE_STRIDE = 20
ID_QUERY_COUNT = 300
FILE_QUERY_COUNT = 15
TEXT_QUERIES = [f"dragon with {count} heads" for count in range(40)]
SEARCH_SCRIPT = """
import sys
import shapedex
with shapedex.Library.open() as library:
    library.search(int(sys.argv[1]))
"""


def create_query_mesh() -> trimesh.Trimesh:
    """Return a torus of 10,000 triangles."""
    return trimesh.creation.torus(2, 1, 100, 50)


def measure_lfd_seconds(encoder: Path, files: list[Path], work_directory: Path) -> float:
    """Return the encoder's CPU time per mesh. The conversion to OBJ and the X server are excluded."""
    total_seconds = 0.0
    for file in files:
        trimesh.load_mesh(file).export(work_directory / "mesh.obj")
        start = get_child_cpu_seconds()
        subprocess.run([encoder, work_directory / "mesh"], cwd=encoder.parent, check=True, capture_output=True)
        total_seconds += get_child_cpu_seconds() - start
    return total_seconds / len(files)


def report_indexing_time(
    instance: Instance, label: str, arguments: Sequence[object], file_count: int, lfd_seconds: float | None
) -> None:
    """CPU time includes the command, its workers and the database."""
    start = get_child_cpu_seconds() + instance.get_database_cpu_seconds()
    report_result(f"{label}, wall time and memory", instance.measure_command(*arguments))
    seconds = (get_child_cpu_seconds() + instance.get_database_cpu_seconds() - start) / file_count
    ratio = f", LFD ÷ Shapedex {lfd_seconds / seconds:.2f}" if lfd_seconds else ""
    report_result(f"{label}, CPU time per mesh", f"{1000 * seconds:.0f} ms{ratio}")


def report_http_latency(instance: Instance, shape_ids: list[int], max_calls: int | None) -> None:
    report = partial(report_latency, max_calls=max_calls)
    with instance.start_server() as client:

        def search_by_upload(file: tuple[str, bytes]) -> None:
            client.post("/api/search", files={"file": file})

        mesh_file = ("a.stl", create_query_mesh().export(file_type="stl"))
        report("HTTP, uploaded STL of 10,000 triangles", search_by_upload, [mesh_file] * FILE_QUERY_COUNT)
        for label, query_string, query_count in (
            ("HTTP, by id", "", ID_QUERY_COUNT),
            ("HTTP, by id, with a filter", "?min_size=0.9", 100),
            ("HTTP, by id, 1,000 results", "?limit=1000", 50),
            ("HTTP, by id, `reeb` alone", "?method=reeb", 10),
        ):
            urls = [f"/api/shapes/{shape_id}/similar{query_string}" for shape_id in shape_ids[:query_count]]
            report(label, client.get, urls)
        if instance.learned:
            report("HTTP, free text", client.get, [f"/api/search?q={text}" for text in TEXT_QUERIES])
            image_files = [
                ("a.png", client.get(f"/api/shapes/{shape_id}/thumbnail").content)
                for shape_id in shape_ids[:FILE_QUERY_COUNT]
            ]
            report("HTTP, an image", search_by_upload, image_files)


def report_command_latency(instance: Instance, shape_ids: list[int], files: list[Path], max_calls: int | None) -> None:
    report, environment = partial(report_latency, max_calls=max_calls), instance.environment

    def run_command(arguments: Sequence[object]) -> None:
        subprocess.run([SHAPEDEX_PROGRAM, *map(str, arguments)], env=environment, check=True, capture_output=True)

    report("`shapedex --help`", run_command, [["--help"]] * 5)
    report("`shapedex search ID`", run_command, [["search", shape_id] for shape_id in shape_ids[:5]])
    report("`shapedex search FILE`", run_command, [["search", file] for file in files[:3]])
    if instance.learned:
        report("`shapedex find` with free text", run_command, [["find", "dragon"]] * 3)
    report("`shapedex ingest`, with no changes", run_command, [["ingest", files[0].parent]] * 3)


def report_python_latency(instance: Instance, shape_ids: list[int], max_calls: int | None) -> None:
    report, environment = partial(report_latency, max_calls=max_calls), instance.environment
    with instance.open_library() as library:
        # The server does the same at start-up.
        library.warm_up()
        report("Python, by id", library.search, shape_ids[:ID_QUERY_COUNT])
        report("Python, trimesh object of 10,000 triangles", library.search, [create_query_mesh()] * FILE_QUERY_COUNT)
        if instance.learned:
            report("Python, free text", lambda text: library.search(text=text), TEXT_QUERIES)
        method = EMBEDDING_METHOD if instance.learned else "cells"
        report(
            f"Python, `embeddings()` of {len(shape_ids):,} shapes under `{method}`",
            lambda _: library.embeddings(method=method),
            range(10),
        )

    def run_script(shape_id: int) -> None:
        subprocess.run([sys.executable, "-c", SEARCH_SCRIPT, str(shape_id)], env=environment, check=True)

    report("Python, new interpreter: import, open and search by id", run_script, shape_ids[:5])


def report_search_latency(instance: Instance, files: list[Path], max_calls: int | None) -> None:
    with instance.connect() as connection:
        shape_ids = [row.shape_id for row in connection.execute("SELECT DISTINCT shape_id FROM shapedex.library")]

        def search_by_id(shape_id: int) -> None:
            connection.execute("SELECT * FROM shapedex.similar_to(%s, 20)", [shape_id]).fetchall()

        report_latency("SQL, by id", search_by_id, shape_ids[:ID_QUERY_COUNT], max_calls=max_calls)
    report_http_latency(instance, shape_ids, max_calls)
    report_command_latency(instance, shape_ids, files, max_calls)
    report_python_latency(instance, shape_ids, max_calls)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--lfd", type=Path, help="the compiled 3DAlignment program; it needs a display")
    parser.add_argument("--geometry", action="store_true", help="skip the multi-view embeddings")
    add_max_calls_option(parser)
    options = parser.parse_args()
    models_directory, files, lfd_seconds = get_psb_directory(options), list_psb_files(options), None

    with create_instance(learned=True) as instance:
        # Kernels are compiled and the model is prepared once per installation, so this is not timed.
        instance.run_command("ingest", *files[:2])
        instance.run_command("compare", *files[:2])
        if options.lfd:
            lfd_seconds = measure_lfd_seconds(options.lfd.resolve(), files[::LFD_FILE_STRIDE], instance.directory)
    report_result("LFD's encoder, CPU time per mesh", f"{1000 * lfd_seconds:.0f} ms" if lfd_seconds else "not run")

    phases = [("Ingest, geometry only", False, ["ingest", str(models_directory)])]
    if not options.geometry:
        phases.append(("Adding embeddings", True, ["reindex"]))
    with create_instance() as instance:
        for label, learned, arguments in phases:
            instance.learned = learned
            report_indexing_time(instance, label, arguments, len(files), lfd_seconds)
            report_search_latency(instance, files, options.max_calls)
            instance.save_to_cache(options, models_directory)


if __name__ == "__main__":
    main()
