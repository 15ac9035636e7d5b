"""The cost of reading each kind of archive, as its member count or its member size grows tenfold.

Each archive is listed and then read as in an ingest: by several processes, in jobs of 16 members. Every member also
reads a buffer from a random position in the archive. Parsing is omitted, because it would hide the archive's cost.
"""

import argparse
import gzip
import random
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import batched
from pathlib import Path

from harness import report_result
from shapedex.ingest.scan import SourceDirectory
from shapedex.ingest.stages.reading import ReadingStage
from shapedex.io.archives.spool import delete_spools
from shapedex.io.resource_paths import read_resource
from shapedex.runtime.loading import read_source
from shapedex.runtime.process_pool import ProcessPool

sys.path.append(str(Path(__file__).parents[2] / "tests"))
from archive_builders import SOLID_BUILDERS
from support import build_zip

BUILDERS = {"zip": build_zip, **SOLID_BUILDERS}
GROWTH_FACTOR = 10
MAX_TIME_RATIO = 12
REPETITION_COUNT = 3


def build_archive(kind: str, model_count: int, member_bytes: int) -> bytes:
    """Hexadecimal digits compress about as well as a mesh."""
    generator = random.Random(0)
    if kind == "obj.gz":
        return gzip.compress(generator.randbytes(model_count * member_bytes).hex().encode(), compresslevel=1)
    names = [f"{index}.{extension}" for index in range(model_count) for extension in ("gltf", "bin")]
    generator.shuffle(names)
    return BUILDERS[kind]({name: generator.randbytes(member_bytes // 2).hex().encode() for name in names})


def measure_reading(path: Path, process_pool: ProcessPool) -> float:
    """Return the seconds that it takes to list the archive at `path` and to read its models and buffers."""
    # A new stat signature invalidates what the processes have cached.
    path.touch()
    directory = SourceDirectory(path)
    [(stored_path, archive)] = directory.scan().files.items()

    def run_job(members: tuple) -> None:
        for member_path, member in members:
            process_pool.call(read_source, member.source, Path(member_path).suffix[1:])
            if member_path.endswith(".gltf"):
                process_pool.call(read_resource, member.source, f"{Path(member_path).stem}.bin")

    start_time = time.perf_counter()
    members = process_pool.call(directory.scan_archive, stored_path, archive).files
    with ThreadPoolExecutor(process_pool.size) as executor:
        list(executor.map(run_job, batched(members.items(), ReadingStage.items_per_job, strict=False)))
    delete_spools([str(path)])
    return time.perf_counter() - start_time


def main() -> None:
    kinds = [*BUILDERS, "obj.gz"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=kinds, default=kinds)
    parser.add_argument("--models", type=int, default=100, help="number of models in the smallest archive")
    parser.add_argument("--bytes", type=int, default=10_000, help="size of each member of the smallest archive")
    parser.add_argument("--processes", type=int, default=4)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, ProcessPool(options.processes) as process_pool:

        def measure_archive(kind: str, model_count: int, member_bytes: int) -> float:
            path = Path(directory, f"archive.{kind}").resolve()
            path.write_bytes(build_archive(kind, model_count, member_bytes))
            return min(measure_reading(path, process_pool) for _ in range(REPETITION_COUNT))

        for kind in options.only:
            base_seconds = measure_archive(kind, options.models, options.bytes)
            cases = {"size": (options.models, GROWTH_FACTOR * options.bytes)}
            if kind in BUILDERS:
                cases["members"] = GROWTH_FACTOR * options.models, options.bytes
            for quantity, arguments in cases.items():
                ratio = measure_archive(kind, *arguments) / base_seconds
                summary = f"{ratio:.1f} times {base_seconds:.3f} s (limit {MAX_TIME_RATIO})"
                report_result(f"{kind}, {GROWTH_FACTOR} times the {quantity}", summary)


if __name__ == "__main__":
    main()
