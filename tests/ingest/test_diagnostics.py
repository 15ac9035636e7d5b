"""Unsupported formats and repaired files are reported, and never silently skipped."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import shapedex
from models import build_model, save_mesh
from support import build_zip, get_nonzero_counts, open_library


def test_unsupported_models_are_counted_and_listed(indexer, tmp_path):
    for name in ("a.blend", "b.SLDPRT", "notes.txt"):
        (tmp_path / name).write_text("contents")
    (tmp_path / "pack.zip").write_bytes(build_zip({"c.scad": "cube(1);"}))
    expected_paths = [f"{tmp_path}/{name}" for name in ("a.blend", "b.SLDPRT", "pack.zip/c.scad")]
    assert indexer(tmp_path) == indexer(tmp_path) == {"unsupported": 3}
    with open_library(indexer.database) as library:
        status = library.status()
        assert (status.failed, status.unsupported) == (0, 3)
        assert [file.path for file in status.unsupported_files] == expected_paths
        assert "Blender" in status.unsupported_files[0].error
        with pytest.raises(shapedex.ParseError, match="SolidWorks files are not supported"):
            library.search(tmp_path / "b.SLDPRT")
        (tmp_path / "a.blend").unlink()
        indexer(tmp_path)
        assert library.status().unsupported == 2


def test_a_repaired_file_has_a_warning_and_never_replaces_an_intact_one(indexer, create_cli, tmp_path):
    data = save_mesh(build_model("ring", 90), tmp_path / "clean.stl").read_bytes()
    facet_count = int.from_bytes(data[80:84], "little") + 1
    invalid_facet = np.full(12, np.nan, "<f4").tobytes() + bytes(2)
    (path := tmp_path / "damaged.stl").write_bytes(
        data[:80] + facet_count.to_bytes(4, "little") + data[84:] + invalid_facet
    )
    indexer(tmp_path)
    # A file whose bytes are already indexed must get the warning too.
    (tmp_path / "preferred").mkdir()
    shutil.copy(path, tmp_path / "preferred/second.stl")
    [warning] = shapedex.inspect_model(path).warnings
    with open_library(indexer.database) as library:
        report = library.ingest(tmp_path, workers=1)
        assert get_nonzero_counts(report) == {"added": 1, "unchanged": 2}
        assert report.warnings == [
            shapedex.FileWarning(f"{tmp_path}/preferred/second.stl", warning.code, warning.message)
        ]
        assert [warning.path for warning in library.status().warnings] == [
            str(path),
            f"{tmp_path}/preferred/second.stl",
        ]
        [group] = library.duplicates(folder=tmp_path).groups
        actions = {Path(member.path).name: member.action for member in group.members}
        assert actions == {"clean.stl": "keep", "second.stl": "redundant", "damaged.stl": "keep"}
        [group] = library.duplicates(folder=tmp_path, prefer=tmp_path / "preferred").groups
        assert next(member for member in group.members if member.path.endswith("clean.stl")).action != "redundant"
    assert (
        f"Warning {path}: {warning.message}"
        in create_cli(SHAPEDEX_DATABASE_URL=indexer.database.url).run("status").stdout
    )
