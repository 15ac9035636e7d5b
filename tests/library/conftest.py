import shutil
from pathlib import Path

import pytest

from support import open_library


@pytest.fixture(scope="session")
def plugin_directory(tmp_path_factory):
    """An installed package that provides the model `tiny`."""
    directory = tmp_path_factory.mktemp("plugin")
    shutil.copy(Path(__file__).with_name("tiny_model.py"), directory)
    (metadata := directory / "tiny_model-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: tiny-model\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[shapedex.models]\ntiny = tiny_model:load_model\n")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.syspath_prepend(directory)
        yield directory


@pytest.fixture(scope="session")
def tiny_model_template(create_database, indexed_template, plugin_directory):
    database = create_database(indexed_template)
    with open_library(database, learned=True) as library:
        library.reindex({"learned.model": "tiny"})
    return database


@pytest.fixture
def tiny_model_library(create_database, tiny_model_template):
    with open_library(create_database(tiny_model_template), learned=True) as library:
        yield library
