"""Fetching the model's files. The hub's client reads its variables on import, so these tests use subprocesses."""

import os
import socket
import subprocess
import sys

import pytest

from shapedex.embedding.siglip.weights import REPOSITORY, REVISION

FETCH_TOKENIZER_SCRIPT = """
from shapedex.progress import Progress
from shapedex.embedding.siglip.weights import fetch_verified_file
print(fetch_verified_file("tokenizer.json", None, Progress()))"""


@pytest.fixture
def unreachable_hub_url():
    """The socket is bound but does not listen, so every connection is refused."""
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound_socket.getsockname()[1]}"


@pytest.mark.skipif(bool(os.environ.get("SHAPEDEX_MODEL")), reason="SHAPEDEX_MODEL is set, for working offline")
def test_pinned_revision_is_downloaded_once(tmp_path, unreachable_hub_url):
    def fetch_tokenizer(**variables):
        environment = os.environ | {"HF_HUB_CACHE": str(tmp_path)} | variables
        command = [sys.executable, "-c", FETCH_TOKENIZER_SCRIPT]
        return subprocess.check_output(command, env=environment, text=True).strip()

    repository_directory = tmp_path / f"models--{REPOSITORY.replace('/', '--')}"
    expected_path = str(repository_directory / "snapshots" / REVISION / "tokenizer.json")
    assert fetch_tokenizer() == expected_path
    assert not (repository_directory / "refs/main").exists()

    # Simulate another program that caches a later commit of the main branch.
    (repository_directory / "refs").mkdir(exist_ok=True)
    (repository_directory / "refs/main").write_text("0" * 40)
    assert fetch_tokenizer(HF_ENDPOINT=unreachable_hub_url) == expected_path


def test_unreachable_hub_disables_only_embeddings(
    empty_database, create_cli, models_directory, tmp_path, unreachable_hub_url
):
    cli = create_cli(
        SHAPEDEX_DATABASE_URL=empty_database.url,
        SHAPEDEX_LEARNED="on",
        SHAPEDEX_MODEL="",
        XDG_CACHE_HOME=str(tmp_path),
        HF_HUB_CACHE=str(tmp_path / "hub"),
        HF_ENDPOINT=unreachable_hub_url,
    )
    process = cli.run("ingest", models_directory / "ring")
    assert process.returncode == 0, process.stderr
    assert "cannot be downloaded" in process.stderr
    status = cli.run_json("status")
    assert (status["pending"], status["learned"]["missing"]) == (0, 6)
    assert "SHAPEDEX_MODEL" in status["learned"]["unavailable"]
    assert len(cli.run_json("search", models_directory / "ring/0.stl")["results"]) == 6
    assert "cannot be downloaded" in cli.run_failing("find", "dragon")


def test_model_directory_must_contain_the_pinned_files(cli, tmp_path):
    cli.environment |= {"SHAPEDEX_LEARNED": "on", "SHAPEDEX_MODEL": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    tokenizer_path = tmp_path / "tokenizer.json"
    assert f"{tokenizer_path}: No such file" in cli.run_failing("find", "dragon")
    tokenizer_path.write_text("{}")
    assert f"the SHA-256 of {tokenizer_path} differs" in cli.run_failing("find", "dragon")
