"""Record what a release stores and prints: `make_fixture.py SHAPEDEX_COMMAND MODEL_DIRECTORY OUTPUT_DIRECTORY`.

Run it once for each release, with that release's command, and with /models as MODEL_DIRECTORY.
"""

import json
import lzma
import os
import shutil
import subprocess
import sys
import tempfile
import urllib.request
import zipfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from models import build_model, save_mesh
from shapedex.db.embedded import get_program_path

SCRIPT_NAME = "bowl"
COMMANDS = [
    "status",
    "search 1 --limit 5 --no-diffusion",
    "search 1 --fold",
    "find dish --limit 3",
    "find wide dish --limit 3",
    "duplicates",
    "compare 1 2",
    "class list",
    "concept list",
]
ROUTES = ["/api/shapes?limit=100", "/api/shapes/1", "/api/shapes/1/likeness?to=2", "/api/activity", "/api/session"]


def write_models(directory):
    """Write six shapes, an identical and a scaled duplicate, an archive member and a truncated file."""
    for family in ("table", "ring", "rocket"):
        for seed in range(2):
            save_mesh(build_model(family, seed), directory / family / f"{seed}.{'obj' if seed else 'stl'}")
    shutil.copy(directory / "ring/0.stl", directory / "ring/0 (1).stl")
    save_mesh(build_model("table", 0).apply_scale(2), directory / "table/double.stl")
    with zipfile.ZipFile(directory / "pack.zip", "w") as archive:
        archive.writestr("parts/dumbbell.stl", build_model("dumbbell", 0).export(file_type="stl"))
    (directory / "truncated.stl").write_bytes((directory / "ring/0.stl").read_bytes()[:500])


def record_release(command, model_directory, output_directory, home_directory):
    environment = {**os.environ, "SHAPEDEX_HOME": str(home_directory), "SHAPEDEX_LEARNED": "on"}

    def run(*arguments):
        return subprocess.check_output([command, *map(str, arguments)], env=environment, text=True)

    def run_json(*arguments):
        return json.loads(run(*arguments, "--json"))

    # Small descriptors keep the fixture small.
    run("reindex", "--set", "words.words=128", "--set", "cells.cells=8", "--set", "cells.bins=4")
    snapshot = {"ingest": run_json("ingest", model_directory)}
    (home_directory / "dish.js").write_text(run("class", "show", SCRIPT_NAME))
    run("class", "add", home_directory / "dish.js", "--name", "dish", "--samples", 8)
    run("concept", "propose", "wide dish", "--count", 8, "--sheet", home_directory / "sheet.png")
    run("concept", "learn", "wide dish", 1, 2, 3, 4, 5)
    run("sql", "CREATE VIEW public.large_files AS SELECT * FROM shapedex.duplicates WHERE bytes > 1000")
    snapshot["commands"] = {line: run_json(*line.split()) for line in COMMANDS}
    snapshot["library"] = run_json("sql", "SELECT * FROM shapedex.library ORDER BY path")["rows"]
    with subprocess.Popen([command, "serve", "--port=0", "--json"], env=environment, stdout=subprocess.PIPE) as server:
        url = json.loads(server.stdout.readline())["url"]
        snapshot["routes"] = {route: json.load(urllib.request.urlopen(url + route)) for route in ROUTES}
        snapshot["openapi"] = json.load(urllib.request.urlopen(f"{url}/openapi.json"))
        server.terminate()

    output_directory.mkdir(exist_ok=True)
    (output_directory / "snapshot.json").write_text(json.dumps(snapshot, indent=1) + "\n")
    dump = subprocess.check_output([get_program_path("pg_dump"), "--no-owner", run_json("db", "url")["url"]])
    (output_directory / "library.sql.xz").write_bytes(lzma.compress(dump))
    if "backup" in run("db", "--help"):
        run("db", "backup", home_directory / "backup")
        (output_directory / "library.backup.xz").write_bytes(lzma.compress((home_directory / "backup").read_bytes()))
    run("db", "stop")


if __name__ == "__main__":
    command, model_directory, output_directory = map(Path, sys.argv[1:])
    model_directory.mkdir()
    write_models(model_directory)
    with tempfile.TemporaryDirectory() as home_directory:
        record_release(command, model_directory, output_directory, Path(home_directory))
    shutil.rmtree(model_directory)
