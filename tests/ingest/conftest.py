import pytest

from models import build_model, save_mesh
from support import open_library


@pytest.fixture
def rockets_directory(tmp_path):
    """Four models, 0.stl to 3.stl, that `indexed_database` does not contain."""
    for seed in range(4):
        save_mesh(build_model("rocket", seed + 100), tmp_path / "models" / f"{seed}.stl")
    return tmp_path / "models"


@pytest.fixture
def empty_library(empty_database):
    with open_library(empty_database) as library:
        yield library
