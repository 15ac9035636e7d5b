"""The code in docs/python.md and docs/examples runs as a user would run it."""

import ast
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest
from PIL import Image

import shapedex
from shapedex.managers.resources import Manager

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"
GUIDE = (DOCS_DIRECTORY / "python.md").read_text()
STATE_FUNCTION = """
import logging, os, signal

def get_process_state():
    loggers = [logging.getLogger(name) for name in ("", "asyncio", "shapedex")]
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    return dict(os.environ), handlers, [(logger.level, logger.handlers[:]) for logger in loggers]

initial_state = get_process_state()
print("script started")
"""


@pytest.fixture
def environment(tiny_model_library, plugin_directory, models_directory, tmp_path):
    """A home directory whose `models` has a copy of each indexed file."""
    directory = shutil.copytree(models_directory, tmp_path / "models")
    shutil.copy(directory / "table/0.stl", directory / "bracket.stl")
    shutil.copy(directory / "table/2.stl", directory / "bracket-long.stl")
    Image.radial_gradient("L").save(tmp_path / "photo.png")
    return os.environ | {
        "HOME": str(tmp_path),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(plugin_directory), os.environ.get("PYTHONPATH")])),
        "SHAPEDEX_DATABASE_URL": tiny_model_library.database.get_url(),
        "SHAPEDEX_LEARNED": "on",
    }


def run_script(environment, *arguments):
    command = [sys.executable, *map(str, arguments)]
    process = subprocess.run(command, env=environment, cwd=environment["HOME"], capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")
    return process.stdout.splitlines()


def test_the_guide_runs_as_one_script_and_leaves_the_process_unchanged(environment, tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL)
    script = tmp_path / "guide.py"
    script.write_text("\n".join([STATE_FUNCTION, *blocks, "assert get_process_state() == initial_state"]))
    lines = run_script(environment, script)
    assert lines.count("script started") == 1
    assert lines[1] == "26 added, 0 failed"
    assert {"same", "class"} < set(lines)
    assert lines[-1].startswith("parse_error Cannot read missing.stl")


def test_the_example_scripts_run(environment, tmp_path):
    examples, directory = DOCS_DIRECTORY / "examples", tmp_path / "models"
    assert {path.name for path in examples.glob("*.py")} == {"search.py", "duplicates.py", "embeddings.py"}
    hits = run_script(environment, examples / "search.py", directory)
    assert [line.count("/ring/") for line in hits] == [1, 1, 1]
    assert len(run_script(environment, examples / "duplicates.py", directory)) == 2
    labels = [line.split()[0] for line in run_script(environment, examples / "embeddings.py", 4)]
    assert (len(labels), len(set(labels))) == (24, 4)


def test_the_notebook_displays_thumbnails(environment):
    notebook = nbformat.read(DOCS_DIRECTORY / "examples/notebook.ipynb", as_version=4)
    nbclient.NotebookClient(notebook, timeout=120).execute(env=environment)
    for cell in notebook.cells[-2:]:
        [output] = cell.outputs
        assert output.data["text/html"].count("data:image/png;base64,") == 6


def test_the_reference_lists_every_member():
    library = shapedex.Library(shapedex.Settings())
    objects = {f"library.{name}": value for name, value in vars(library).items() if isinstance(value, Manager)}
    documented = dict(re.findall(r"^\| `(library[.\w]*)` \| (.*) \|$", GUIDE, re.MULTILINE))
    assert {name: set(re.findall(r"\w+", members)) for name, members in documented.items()} == {
        name: {member for member in dir(type(value)) if not member.startswith("_")}
        for name, value in (objects | {"library": library}).items()
    }


def test_type_checkers_see_exactly_the_public_names():
    imports = [
        node for node in ast.walk(ast.parse(Path(shapedex.__file__).read_text())) if type(node) is ast.ImportFrom
    ]
    assert sorted(alias.asname for node in imports for alias in node.names if alias.asname) == shapedex.__all__
    assert all(getattr(shapedex, name) is not None for name in shapedex.__all__)
