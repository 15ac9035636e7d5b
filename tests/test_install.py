"""The built wheel, in a virtual environment outside the checkout and without development dependencies."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from models import build_model, save_mesh

PROJECT_DIRECTORY = Path(__file__).parents[1]
STATIC_DIRECTORY = PROJECT_DIRECTORY / "server/shapedex_server/web/static"


def copy_compiled_kernels(site_packages):
    """Numba uses a cached kernel only if its source file is identical."""
    source_directory = PROJECT_DIRECTORY / "indexer"
    for path in source_directory.rglob("__pycache__/*.nb[ci]"):
        target_path = site_packages / path.relative_to(source_directory)
        target_path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, target_path)


@pytest.fixture
def installed_cli(create_cli, indexed_template, tmp_path, monkeypatch):
    """Building `indexed_template` compiles the kernels."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    find_uv_script = 'root=$1; . "$root/ops/environment"; find_uv >&2; printf %s "$uv"'
    uv = subprocess.check_output(["sh", "-c", find_uv_script, "sh", PROJECT_DIRECTORY], text=True)
    # uv builds the wheel from the sdist, so this tests both.
    subprocess.run([uv, "build", "--python", sys.executable, "--out-dir", "dist", PROJECT_DIRECTORY], check=True)
    subprocess.run([uv, "venv", "--python", sys.executable, "venv"], check=True)
    [wheel] = Path("dist").glob("*.whl")
    with (PROJECT_DIRECTORY / "ops/constraints.txt").open() as constraints:
        subprocess.run(
            [uv, "pip", "install", "--python", "venv", "--constraints", "-", wheel], stdin=constraints, check=True
        )
    copy_compiled_kernels(next(tmp_path.glob("venv/lib/python*/site-packages")))
    cli = create_cli(SHAPEDEX_HOME=str(tmp_path / "home"), SHAPEDEX_LEARNED="off")
    cli.path, cli.fork_server = str(tmp_path / "venv/bin/shapedex"), None
    yield cli
    cli.run("db", "stop")


def test_installed_wheel_indexes_and_serves_a_directory(installed_cli, tmp_path):
    for family in ("ring", "table", "rocket"):
        for seed in range(2):
            save_mesh(build_model(family, seed), tmp_path / f"models/{family}/{seed}.stl")
    with installed_cli.start("serve", "models", "--port", 0, "--workers", 1, "--json") as server:
        try:
            startup_line = server.stdout.readline()
            assert startup_line, server.stderr.read()
            assert server.stderr.readline().startswith("Indexed: 6 added")
            with httpx.Client(base_url=json.loads(startup_line)["url"], trust_env=False, timeout=120) as client:
                assert client.get("/").content == (STATIC_DIRECTORY / "index.html").read_bytes()
                for file in filter(Path.is_file, STATIC_DIRECTORY.rglob("*")):
                    assert client.get(f"/static/{file.relative_to(STATIC_DIRECTORY)}").content == file.read_bytes()
                upload = {"file": ("new.stl", build_model("ring", 7).export(file_type="stl"))}
                assert "/ring/" in client.post("/api/search", files=upload).json()["results"][0]["paths"][0]
                search_result = client.get("/api/search?q=table").json()
                assert search_result["understood_as"] == {"kind": "class", "name": "table"}
                assert "/table/" in search_result["results"][0]["paths"][0]
                assert "shapedex_library_shapes 6.0" in client.get("/metrics").text
        finally:
            server.terminate()
    assert server.returncode == 0


def test_kernels_run_without_a_writable_cache_directory(tmp_path):
    # Unlike permissions, a regular file at the directory's path also blocks the root user.
    (tmp_path / "__pycache__").touch()
    script = tmp_path / "script.py"
    script.write_text("from shapedex.geometry.jit import kernel\nprint(kernel(lambda x: x + 1)(1))")
    environment = {**os.environ, "XDG_CACHE_HOME": str(tmp_path / "__pycache__"), "NUMBA_CACHE_DIR": ""}
    assert subprocess.check_output([sys.executable, script], env=environment, text=True) == "2\n"
