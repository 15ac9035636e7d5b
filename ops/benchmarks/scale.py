"""Latency, recall, storage, throughput and update time in libraries of up to a million shapes.

`synthetic_library` generates the shapes.
"""

import argparse
import http.client
import json
import os
import shutil
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from harness import (
    TEMPORARY_PREFIX,
    Instance,
    add_max_calls_option,
    copy_directory,
    create_indexed_instance,
    create_instance,
    create_parser,
    format_percentiles,
    get_psb_directory,
    report_latency,
    report_result,
)
from shapedex import Filter
from shapedex.constants import DEFAULT_LIMIT, EDGE_METHOD, EMBEDDING_METHOD, FUSED_METHOD
from synthetic_library import NOUNS, add_synthetic_shapes, fuse_scores, read_vectors

CLIENT_COUNT = 16
# An upper bound, which sizes the list of query ids in the load test.
MAX_SEARCHES_PER_SECOND = 2000
MEMORY_SAMPLE_COUNT = 5
RECALL_QUERY_COUNT = 200
RECALL_BATCH_SIZE = 20
UPLOAD_COUNT = 12
MIN_REPORTED_BYTES_PER_SHAPE = 100
# By default, the load and backup suites run only at this size.
LOAD_TEST_SIZE = 100_000
NO_FILTER = "no filter"
# A directory contains related shapes, so most queries are far from it. Formats are random.
FILTERS: dict[str, dict[str, str]] = {
    NO_FILTER: {},
    "a 10% format filter": {"format": "obj"},
    "a 1% format filter": {"format": "step"},
    "a 10% directory filter": {"folder": "/data/group3"},
    "a 1% directory filter": {"folder": "dir47"},
}
# Each takes a row of the view `measurements`.
MEASUREMENT_FILTERS: dict[str, Callable[[Any], dict[str, Any]]] = {
    "dimensions": lambda row: {"dimensions": f"{row.length}x{row.width}x{row.height}"},
    "dimensions within 10%": lambda row: {"dimensions": f"{row.length}x{row.width}x{row.height}", "tolerance": "10%"},
    "two dimensions": lambda row: {"dimensions": f"{row.length}x{row.width}"},
    "a size within 10%": lambda row: {"min_size": 0.9 * row.length, "max_size": 1.1 * row.length},
    "a volume within 10%": lambda row: {"min_volume": 0.9 * (row.volume or 1), "max_volume": 1.1 * (row.volume or 1)},
    "four holes": lambda _: {"holes": 4},
    "5 mm holes": lambda _: {"hole_diameter": 5},
    "four 5 mm holes": lambda _: {"holes": 4, "hole_diameter": 5},
    "the same size": lambda _: {"same_size": True},
}
MATCH_COUNT_SAMPLES = 5
SELECT_FILTERED_IDS = """
    SELECT ARRAY(SELECT shape_id FROM library WHERE format = coalesce(%(format)s, format)
                 AND strpos(path, coalesce(%(folder)s || '/', '')) > 0)"""
# The default search of a library that has no embeddings. It is not a value of `method`.
GEOMETRY_ONLY = "geometry"
SEARCH_GEOMETRY_ONLY = f"""
    SELECT * FROM rank_shapes(
        examples => ARRAY(SELECT shape_vector FROM shape_vector JOIN vector_space ON id = vector_space_id
                          WHERE shape_id = %s AND is_geometric),
        negatives => '{{}}', k => {DEFAULT_LIMIT}, method => '{FUSED_METHOD}', diffusion => false, filter => NULL,
        exhaustive => false)"""

rng = np.random.default_rng(0)


@contextmanager
def open_synthetic_instance(options: argparse.Namespace, shape_count: int) -> Iterator[Instance]:
    """Yield the library of `shape_count` shapes in `options.keep`, building it if necessary."""
    instance = Instance(options.keep.resolve() / f"{options.split} {shape_count}", learned=True)
    completion_marker = instance.directory / "complete"
    try:
        if not completion_marker.exists():
            shutil.rmtree(instance.directory, ignore_errors=True)
            instance.directory.mkdir(parents=True)
            with create_indexed_instance(options, get_psb_directory(options), learned=True) as real_instance:
                real_instance.run_command("db", "stop")
                copy_directory(real_instance.home, instance.home)
            start = time.perf_counter()
            add_synthetic_shapes(instance, shape_count)
            report_result("Bulk load", f"{time.perf_counter() - start:.0f} s")
            completion_marker.touch()
        yield instance
    finally:
        instance.run_command("db", "stop")


def list_unindexed_files(options: argparse.Namespace) -> list[Path]:
    """Return the files of the other PSB split and of SHREC'07."""
    data_directory, other_split = options.data.resolve(), "test" if options.split == "train" else "train"
    return sorted([*data_directory.glob(f"psb/{other_split}/*.off"), *data_directory.glob("shrec07/*/*")])


def sample_shape_ids(instance: Instance, count: int) -> list[int]:
    """Each call returns different ids, so that no measurement reads the rows that the previous one cached."""
    with instance.connect() as connection:
        [(shape_ids,)] = connection.execute("SELECT array_agg(id ORDER BY id) FROM shape", binary=True)
    return rng.choice(shape_ids, count).tolist()


def sample_search_urls(instance: Instance, count: int) -> list[str]:
    return [f"/api/shapes/{shape_id}/similar" for shape_id in sample_shape_ids(instance, count)]


def evict_page_cache(directory: Path) -> None:
    os.sync()
    for path in filter(Path.is_file, directory.rglob("*")):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def get_private_megabytes(parent: psutil.Process) -> int:
    """Return the resident, unshared memory of `parent` and its descendants."""
    total_bytes = 0
    for process in [parent, *parent.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            memory = process.memory_info()
            total_bytes += memory.rss - memory.shared
    return total_bytes // 10**6


def measure_storage(instance: Instance, options: argparse.Namespace) -> None:
    with instance.connect() as connection:
        bytes_by_table = dict(
            connection.execute(
                """SELECT relname, pg_total_relation_size(oid) / get_row_count('shape') FROM pg_class
                   WHERE relnamespace = 'shapedex'::regnamespace AND relkind = 'r' AND relname <> 'geometry'
                   ORDER BY 2 DESC"""
            ).fetchall()
        )
    breakdown = ", ".join(
        f"{table} {size:,}" for table, size in bytes_by_table.items() if size >= MIN_REPORTED_BYTES_PER_SHAPE
    )
    total_bytes = sum(bytes_by_table.values())
    report_result("Bytes per shape, with indexes, without mesh and thumbnail", f"{total_bytes:,}: {breakdown}")


def measure_cold_start(instance: Instance, options: argparse.Namespace) -> None:
    instance.run_command("db", "stop")
    evict_page_cache(instance.directory)
    report_result("Cold: `shapedex search ID`, which starts the database", instance.measure_command("search", 1))
    with instance.start_server() as client:
        for ordinal in ("first", "next"):
            label = f"Cold: the {ordinal} 100 searches by id, HTTP"
            report_latency(label, client.get, sample_search_urls(instance, 100), max_calls=options.max_calls)


def measure_searches(instance: Instance, options: argparse.Namespace) -> None:
    report = partial(report_latency, max_calls=options.max_calls)
    with instance.start_server() as client, instance.connect() as connection:

        def search_by_id(shape_id: int) -> None:
            connection.execute("SELECT * FROM shapedex.similar_to(%s, 20)", [shape_id]).fetchall()

        def search_by_class(name: str) -> None:
            connection.execute("SELECT * FROM shapedex.matching(%s)", [name]).fetchall()

        def report_http_search(label: str, query_count: int, **parameters: Any) -> None:
            report(f"{label}, HTTP", partial(client.get, params=parameters), sample_search_urls(instance, query_count))

        report("Warm-up: 3,000 searches by id, SQL", search_by_id, sample_shape_ids(instance, 3000))
        report("By id, SQL", search_by_id, sample_shape_ids(instance, 1000))
        report_http_search("By id", 1000)
        for filter_name, parameters in FILTERS.items():
            if parameters:
                report_http_search(f"By id with {filter_name}", 30, **parameters)
        report_http_search("By id, 1,000 results", 20, limit=1000)
        for method in ("cells", "words", "reeb", EMBEDDING_METHOD):
            report_http_search(f"By id, method {method}", 20, method=method)

        for kind, all_names in {"class": ["sedan car", "mug", "bolt"], "concept": ["high chair", "low chair"]}.items():
            names = all_names[: options.max_calls]
            urls = [f"/api/search?q={name}" for name in names]
            report(f"A {kind}'s first query, which trains it, HTTP", client.get, urls)
            report(f"A {kind}, HTTP", client.get, urls * 15)
            report(f"A {kind}, SQL", search_by_class, names * 15)
        texts = [f"{adjective} {noun}" for adjective in ("small", "old", "broken") for noun in NOUNS] + NOUNS[7:]
        report("Free text, HTTP", client.get, [f"/api/search?q={text}" for text in texts])
        files = list_unindexed_files(options)
        uploads = [{"file": (file.name, file.read_bytes())} for file in files[:: max(1, len(files) // UPLOAD_COUNT)]]
        report("An uploaded mesh, HTTP", lambda upload: client.post("/api/search", files=upload), uploads)
        for route in ("status", "shapes", "shapes?folder=dir47", "shapes?format=step", "duplicates?limit=50"):
            report(f"GET /api/{route}", client.get, [f"/api/{route}"] * 20)
    for command in (["status"], ["search", "5"], ["find", "mug"], ["ingest", str(get_psb_directory(options))]):
        report(f"`shapedex {command[0]}`", lambda arguments: instance.run_command(*arguments), [command] * 3)


def measure_measurement_filters(instance: Instance, options: argparse.Namespace) -> None:
    """A filter on size has the values of another random shape, so its matches need not be near the query."""
    with instance.start_server() as client, instance.connect() as connection:
        search_urls = sample_search_urls(instance, 1500)
        report_latency("Warm-up: by id with no filter, HTTP", client.get, search_urls[:1200])
        report_latency("By id with no filter, HTTP", client.get, search_urls[1200:])
        all_milliseconds = []
        for name, build_parameters in MEASUREMENT_FILTERS.items():
            milliseconds, match_counts = [], []
            for url, other_id in zip(
                *(sample(instance, options.max_calls or 40) for sample in (sample_search_urls, sample_shape_ids)),
                strict=True,
            ):
                query = "SELECT * FROM measurements WHERE shape_id = %s LIMIT 1"
                parameters = build_parameters(connection.execute(query, [other_id]).fetchone())
                start = time.perf_counter()
                hits = client.get(url, params=parameters).json()["results"]
                milliseconds.append(1000 * (time.perf_counter() - start))
                if len(match_counts) < MATCH_COUNT_SAMPLES and "same_size" not in parameters:
                    query = "SELECT cardinality(list_filtered_ids(%s))"
                    [(match_count,)] = connection.execute(query, [Filter(**parameters).to_json()])
                    match_counts.append(match_count)
                    # The query itself can be a match.
                    assert len(hits) >= min(DEFAULT_LIMIT, match_count - 1)
            matches = f", {np.median(match_counts):,.0f} matches" if match_counts else ""
            report_result(f"By id with {name}, HTTP", format_percentiles(milliseconds) + matches)
            all_milliseconds += milliseconds
        report_result("All of these", format_percentiles(all_milliseconds))


def measure_recall(instance: Instance, options: argparse.Namespace) -> None:
    """Compare the top 20, without diffusion, with a brute-force ranking of the shapes that pass the filter."""
    cases = [(filter_name, FUSED_METHOD) for filter_name in FILTERS]
    cases += [(NO_FILTER, method) for method in (GEOMETRY_ONLY, "cells", "words", EMBEDDING_METHOD)]
    recalls, result_counts = defaultdict(list), set()
    with instance.start_server() as client, instance.connect() as connection:

        def search_ids(query_id: int, method: str, filter_name: str) -> list[int]:
            if method == GEOMETRY_ONLY:
                return [row.shape_id for row in connection.execute(SEARCH_GEOMETRY_ONLY, [query_id])]
            parameters: dict[str, Any] = {"diffusion": False, "method": method, **FILTERS[filter_name]}
            response = client.get(f"/api/shapes/{query_id}/similar", params=parameters)
            return [hit["id"] for hit in response.json()["results"]]

        shape_ids, descriptors = read_vectors(connection)
        confidences = np.linalg.norm(descriptors[EDGE_METHOD].vectors, axis=1)
        masks = {}
        for filter_name, parameters in FILTERS.items():
            [(filtered_ids,)] = connection.execute(SELECT_FILTERED_IDS, {"format": None, "folder": None, **parameters})
            masks[filter_name] = np.isin(shape_ids, filtered_ids)
        query_indices = rng.choice(len(shape_ids), min(RECALL_QUERY_COUNT, len(shape_ids)), replace=False)
        for batch in map(list, batched(query_indices[: options.max_calls], RECALL_BATCH_SIZE, strict=False)):
            scores = {
                name: np.max([(data.vectors[batch] * signs) @ data.vectors.T for signs in data.reflections], axis=0)
                for name, data in descriptors.items()
            }
            geometric_scores = {name: matrix for name, matrix in scores.items() if name != EMBEDDING_METHOD}
            pair_confidences = np.outer(confidences[batch], confidences)
            scores[FUSED_METHOD] = fuse_scores(scores, descriptors, pair_confidences)
            scores[GEOMETRY_ONLY] = fuse_scores(geometric_scores, descriptors, pair_confidences)
            for filter_name, method in cases:
                for query_id, exact_scores in zip(shape_ids[batch].tolist(), scores[method], strict=True):
                    eligible = np.flatnonzero(masks[filter_name] & (shape_ids != query_id))
                    # In a small library, a filter can select fewer shapes than the limit.
                    if top_count := min(DEFAULT_LIMIT, len(eligible)):
                        top_indices = eligible[np.argpartition(exact_scores[eligible], -top_count)[-top_count:]]
                        actual_ids = search_ids(query_id, method, filter_name)
                        recalls[filter_name, method].append(np.isin(shape_ids[top_indices], actual_ids).mean())
                        result_counts.add(len(actual_ids))
    for (filter_name, method), values in recalls.items():
        report_result(f"Recall of the exact top {DEFAULT_LIMIT}, {method}, {filter_name}", f"{np.mean(values):.3f}")
    report_result("Distinct result counts", sorted(result_counts))


def measure_load(instance: Instance, options: argparse.Namespace) -> None:
    """The clients share the server's cores."""
    shape_ids = sample_shape_ids(instance, MAX_SEARCHES_PER_SECOND * options.seconds)
    milliseconds, error_statuses, memory_samples = list[float](), list[int](), []
    with instance.start_server() as client:
        client.get("/healthz")
        deadline = time.perf_counter() + options.seconds

        def send_requests() -> None:
            # http.client uses less CPU time than httpx.
            connection = http.client.HTTPConnection(client.base_url.host, client.base_url.port)
            while (start := time.perf_counter()) < deadline:
                connection.request("GET", f"/api/shapes/{shape_ids.pop()}/similar")
                response = connection.getresponse()
                if len(json.load(response).get("results", [])) != DEFAULT_LIMIT:
                    error_statuses.append(response.status)
                milliseconds.append(1000 * (time.perf_counter() - start))

        with ThreadPoolExecutor(CLIENT_COUNT) as executor:
            futures = [executor.submit(send_requests) for _ in range(CLIENT_COUNT)]
            for _ in range(MEMORY_SAMPLE_COUNT):
                # The interval is shortened so that the last sample precedes the deadline.
                time.sleep(options.seconds / MEMORY_SAMPLE_COUNT - 0.2)
                processes = client.server_process, instance.get_postmaster()
                memory_samples.append([get_private_megabytes(process) for process in processes])
            for future in futures:
                future.result()
    report_result(
        f"{CLIENT_COUNT} clients for {options.seconds} s",
        f"{len(milliseconds) / options.seconds:.0f} searches per second, {len(error_statuses)} errors, "
        f"{format_percentiles(milliseconds)}",
    )
    for name, megabytes in zip(("server", "database"), np.transpose(memory_samples), strict=True):
        report_result(f"Private memory of the {name}, at equal intervals", f"{', '.join(map(str, megabytes))} MB")


def measure_backup(instance: Instance, options: argparse.Namespace) -> None:
    # If the measured command started the database, the database would count towards its memory.
    instance.run_command("status")
    with create_instance() as target:
        backup_path = target.directory / "library.backup"
        measurement = instance.measure_command("db", "backup", backup_path)
        report_result("`shapedex db backup`", f"{measurement}, {backup_path.stat().st_size / 1e9:.2f} GB")
        report_result("`shapedex db restore`", target.measure_command("db", "restore", backup_path))
        report_result(
            "Status is equal after the restore", target.run_command("status") == instance.run_command("status")
        )


def measure_updates(instance: Instance, options: argparse.Namespace) -> None:
    """This modifies the library, so it runs last."""
    files, count = list_unindexed_files(options), options.added
    # The empty baseline has no trained classes to update, so neither may this library.
    instance.run_command("sql", "DELETE FROM shapedex.class")
    with create_instance() as baseline:
        (models_directory := baseline.directory / "models").mkdir()
        for index in np.random.default_rng(0).permutation(len(files))[: count + 1]:
            shutil.copy(files[index], models_directory / f"{index}{files[index].suffix}")
        extra_file = min(models_directory.iterdir())
        extra_file = extra_file.move(instance.directory / f"extra{extra_file.suffix}")
        cumulative_seconds = {baseline: 0.0, instance: 0.0}
        for learned in (False, True):
            for target in cumulative_seconds:
                target.learned = learned
                start = time.perf_counter()
                target.run_command("ingest", models_directory)
                cumulative_seconds[target] += time.perf_counter() - start
            seconds, baseline_seconds = cumulative_seconds[instance], cumulative_seconds[baseline]
            mode = "with embeddings" if learned else "geometry only"
            report_result(
                f"Adding {count:,} real meshes, {mode}, to this library and to an empty one",
                f"{seconds:.0f} s, {baseline_seconds:.0f} s; ratio {seconds / baseline_seconds:.2f}",
            )
        instance.run_command("class", "train", "mug")
        report_result("Adding one more, with a class to update", instance.measure_command("ingest", extra_file))
        report_result("`shapedex forget` of that mesh", instance.measure_command("forget", extra_file))
        report_result(f"`shapedex forget` of the {count:,}", instance.measure_command("forget", models_directory))


SUITES = {
    "stored": measure_storage,
    "cold": measure_cold_start,
    "searches": measure_searches,
    "measurements": measure_measurement_filters,
    "recall": measure_recall,
    "load": measure_load,
    "backup": measure_backup,
    "add": measure_updates,
}


def list_default_suites(size: int, last_size: int) -> list[str]:
    required_sizes = {"load": LOAD_TEST_SIZE, "backup": LOAD_TEST_SIZE, "add": last_size}
    return [name for name in SUITES if required_sizes.get(name, size) == size]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument(
        "--sizes", nargs="+", type=int, default=[10_000, 100_000, 1_000_000], help="a million shapes take 28 GB"
    )
    parser.add_argument(
        "--only", nargs="+", choices=SUITES, help="default: all; load and backup at 100,000, add at the last size"
    )
    parser.add_argument("--seconds", type=int, default=300, help="duration of the load test")
    parser.add_argument("--added", type=int, default=1000, help="number of meshes that the add suite ingests")
    add_max_calls_option(parser)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix=TEMPORARY_PREFIX) as temporary_directory:
        options.keep = options.keep or Path(temporary_directory)
        for size in options.sizes:
            print(f"\n{size:,} shapes", flush=True)
            with open_synthetic_instance(options, size) as instance:
                for name in options.only or list_default_suites(size, options.sizes[-1]):
                    SUITES[name](instance, options)


if __name__ == "__main__":
    main()
