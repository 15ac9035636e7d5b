import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import psutil
import pytest
import trimesh
import typer

from models import save_mesh
from shapedex import FILTER_FIELDS, Filter, Note
from shapedex_server.cli import hints
from shapedex_server.cli.main import app
from shapedex_server.cli.progress import ProgressBar

REPOSITORY_DIRECTORY = Path(__file__).parents[2]


def list_imported_modules(cli, *arguments):
    command = [sys.executable, "-X", "importtime", cli.path, *map(str, arguments)]
    stderr = subprocess.run(command, env=cli.environment, capture_output=True, text=True, check=True).stderr
    modules = set(re.findall(r"^import time:.*\| +(\S+)$", stderr, re.MULTILINE))
    assert "typer" in modules
    return modules


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGTERM])
def test_serve_indexes_and_listens_on_loopback(empty_database, create_cli, models_directory, stop_signal):
    cli = create_cli(SHAPEDEX_DATABASE_URL=empty_database.url)
    with cli.start("serve", models_directory / "ring", "--port", 0, "--json") as server:
        try:
            url = json.loads(server.stdout.readline())["url"]
            assert server.stderr.readline().startswith("Indexed: 6 added")
            assert len(httpx.get(f"{url}/api/shapes/1/similar", trust_env=False, timeout=60).json()["results"]) == 5
            sockets = psutil.Process(server.pid).net_connections()
            assert [socket.laddr.ip for socket in sockets if socket.status == "LISTEN"] == ["127.0.0.1"]
            assert "--port" in cli.run_failing("serve", "--port", url.rpartition(":")[2])
        finally:
            server.send_signal(stop_signal)
    assert server.returncode == 0


def test_inspect_and_compare_need_no_database(create_cli, tmp_path):
    cli = create_cli(SHAPEDEX_HOME=str(tmp_path / "home"))
    path = save_mesh(trimesh.creation.box([1, 2, 3]), tmp_path / "box.STL")
    info = cli.run_json("inspect", path)
    assert info == {
        "triangles": 12,
        "dropped": 0,
        "points": 8,
        "area": 22,
        "extents": [1, 2, 3],
        "dimensions": [3, 2, 1],
        "volume": 6,
        "holes": [],
        "unit": None,
        "warnings": [],
    }
    process = cli.run("compare", path, path)
    assert process.stdout.startswith("identical")
    assert "two names of one file" in process.stderr
    assert not (tmp_path / "home").exists()


def test_compare_lists_differences_and_writes_outputs(create_cli, tmp_path):
    cli = create_cli(SHAPEDEX_HOME=str(tmp_path / "home"))
    first = save_mesh(trimesh.creation.box(bounds=[[0, 0, 0], [10, 20, 30]]), tmp_path / "first.ply")
    second = save_mesh(trimesh.creation.box(bounds=[[0, 0, 0], [10, 20, 34]]), tmp_path / "second.stl")
    process = cli.run("compare", first, second, "--picture", tmp_path / "out.png", "--mesh", tmp_path / "out.ply")
    volume = re.search(r"1 +added +5, 10, 32 +10 x 20 x 4 +4 +(\S+)", process.stdout)[1]
    assert float(volume) == pytest.approx(800, rel=0.01)
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")
    assert trimesh.load_mesh(tmp_path / "out.ply").extents == pytest.approx([10, 20, 34])
    assert "one of the compared models" in cli.run_failing("compare", first, second, "--mesh", first)
    assert "must end in .ply or .glb" in cli.run_failing("compare", first, second, "--mesh", second)
    larger = save_mesh(trimesh.creation.box((20, 40, 60)), tmp_path / "larger.stl")
    assert "Cannot write" in cli.run_failing("compare", first, larger, "--mesh", tmp_path / f"{'x' * 300}.ply")
    assert "is an existing model" in cli.run_failing("compare", second, larger, "--mesh", first)
    assert re.search(
        "scaled by 2 +whole part", cli.run("compare", first, larger, "--mesh", tmp_path / "out.ply").stdout
    )


def test_invalid_arguments_print_a_message_without_a_traceback(cli, tmp_path):
    assert "no shape with id 99" in cli.run_failing("search", 99)
    assert "absent.stl: No such file" in cli.run_failing("search", tmp_path / "absent.stl")
    assert "from 1 to 10000" in cli.run_failing("search", 1, "--limit", 0)
    assert "syntax error" in cli.run_failing("sql", "SELEKT")
    assert "NAME=VALUE" in cli.run_failing("reindex", "--set", "words.blur")
    assert "words.blur must be a number" in cli.run_failing("reindex", "--set", "words.blur=true")
    assert "no files under" in cli.run_failing("forget", tmp_path)


def test_every_hint_has_a_code_that_the_library_uses():
    source = "".join(path.read_text() for path in (REPOSITORY_DIRECTORY / "indexer").rglob("*.py"))
    assert [code for code in hints._HINT_BY_CODE if f'"{code}"' not in source] == []


def test_a_note_is_printed_with_its_hint(capsys):
    ProgressBar().report_notice(Note("no_worker", "No worker is taking jobs."))
    assert capsys.readouterr().err == "No worker is taking jobs. Alternatively, omit --workers 0.\n"


@pytest.mark.parametrize("command_name", ["search", "find"])
def test_every_filter_field_has_an_option(command_name):
    command = typer.main.get_command(app).commands[command_name]
    options = {option for parameter in command.params for option in parameter.opts}
    assert {f"--{field.name.replace('_', '-')}" for field in FILTER_FIELDS} <= options


def test_filter_options_reach_the_library_and_resolve_a_relative_directory(cli, library, models_directory, tmp_path):
    (tmp_path / "link").symlink_to(models_directory / "ring")
    hits = library.search(1, filter=Filter(folder=models_directory / "ring", format="obj", min_size=0.001)).hits
    assert len(hits) in (2, 3)
    process = cli.run("search", 1, "--folder", "link", "--format", "obj", "--min-size", 0.001, "--json", cwd=tmp_path)
    assert json.loads(process.stdout) == {"results": [vars(hit) for hit in hits], "notes": [], "note_codes": []}


def test_control_characters_in_file_names_are_escaped(cli, tmp_path):
    (tmp_path / "\x1b[2J[red].stl").touch()
    process = cli.run("ingest", tmp_path)
    assert process.stdout == "0 added, 0 changed, 0 moved, 0 removed, 0 unchanged, 1 failed\n"
    for output in (process.stderr, cli.run("status").stdout):
        assert "\\x1b[2J[red].stl: it is empty" in output


def test_sql_reads_an_argument_or_stdin(cli):
    query = "SELECT count(*) AS rings FROM shapedex.library WHERE path LIKE '%/ring/%'"
    assert cli.run_json("sql", query)["rows"] == [{"rings": 6}]
    assert cli.run("sql", input=query).stdout == "rings\n6\n"


def test_evaluate_prints_metrics_and_writes_a_plot(cli, tmp_path):
    metrics = cli.run_json("evaluate", "--labels", "folders", "--plot", tmp_path / "curve.png")
    assert [metrics[name] for name in ("nn", "ft", "st", "dcg", "map")] == [1] * 5
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")


def test_help_imports_neither_psycopg_nor_numpy(create_cli):
    assert list_imported_modules(create_cli(), "--help").isdisjoint({"psycopg", "numpy"})


def test_queries_that_run_in_sql_do_not_import_numpy(cli, library, models_directory):
    library.classes.add_examples("hoop", [models_directory / "ring/0.stl"])
    for arguments in (["search", 1], ["status"], ["find", "hoop"]):
        assert "numpy" not in list_imported_modules(cli, *arguments), arguments


def test_every_command_and_option_is_documented():
    manual = (REPOSITORY_DIRECTORY / "docs/cli.md").read_text()

    def check_command(command, name):
        for subcommand_name, subcommand in getattr(command, "commands", {}).items():
            check_command(subcommand, f"{name} {subcommand_name}")
        assert f"`{name}" in manual
        for option in (option for parameter in command.params for option in parameter.opts if option.startswith("--")):
            assert option in manual or option.replace("--", "--no-") in manual

    check_command(typer.main.get_command(app), "shapedex")
