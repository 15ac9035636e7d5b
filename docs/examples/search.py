"""Index a directory, and search it with a generated mesh. Usage: python search.py DIRECTORY"""

import sys
from pathlib import Path

import trimesh

import shapedex

directory = Path(sys.argv[1]).resolve()

with shapedex.Library.open() as library:
    for failure in library.ingest(directory).failures:
        print(f"Skipped {failure.path}: {failure.error}", file=sys.stderr)

    ring = trimesh.creation.torus(major_radius=10, minor_radius=1.5)
    for hit in library.search(ring, limit=3, filter=shapedex.Filter(folder=directory)):
        print(f"{hit.score:.3f}  {hit.paths[0]}")
