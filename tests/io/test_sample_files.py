"""Sample files from outside the project, each with its expected value. The tests are skipped without them."""

import csv
import os
from pathlib import Path

import numpy as np
import pytest

from shapedex import ParseError
from shapedex.runtime.loading import load_mesh

FORMATS_DIRECTORY, REGRESSIONS_DIRECTORY = map(os.environ.get, ["SHAPEDEX_TEST_FORMATS", "SHAPEDEX_TEST_REGRESSIONS"])


def list_samples(directory):
    rows = csv.DictReader(Path(directory, "expected.tsv").read_text().splitlines(), delimiter="\t")
    return [pytest.param(Path(directory, row["file"]), row["measure"], row["value"], id=row["file"]) for row in rows]


SAMPLES = list_samples(FORMATS_DIRECTORY) if FORMATS_DIRECTORY else []
SAMPLES += list_samples(f"{REGRESSIONS_DIRECTORY}/files") if REGRESSIONS_DIRECTORY else []


@pytest.mark.parametrize(("path", "metric", "expected"), SAMPLES)
def test_sample_has_its_expected_value(path, metric, expected, process_pool):
    if metric == "refused":
        with pytest.raises(ParseError, match=f"(?i): .*{expected}"):
            load_mesh(path, process_pool)
        return
    mesh = load_mesh(path, process_pool)
    match metric:
        case "ratio":
            assert mesh.area / np.square(mesh.extents).sum() == pytest.approx(float(expected), rel=0.01)
        case "extents":
            extents = np.array(expected.split(), float)
            assert mesh.extents / mesh.extents.max() == pytest.approx(extents / extents.max(), rel=0.02)
        case "min_triangles":
            assert len(mesh.faces) >= int(expected)
        case _:
            assert {"triangles": len(mesh.faces) + mesh.dropped, "points": len(mesh.vertices)}[metric] == int(expected)


@pytest.mark.skipif(not REGRESSIONS_DIRECTORY, reason="SHAPEDEX_TEST_REGRESSIONS is not set")
def test_sample_archives_are_indexed(indexer):
    directory = Path(REGRESSIONS_DIRECTORY, "archives").resolve()
    indexer(directory)
    paths = indexer.list_paths(directory)
    assert indexer.failures == {}
    assert {path.partition("/")[0] for path in paths} == {path.name for path in directory.iterdir()}
    assert any(path.startswith("unicode-path-field.zip/") and path.endswith("lid.stl") for path in paths)
    assert [path for path in paths if path.startswith(("snapshot-a/", "zip-names-a.zip/"))] == [
        "snapshot-a/part.stl",
        "zip-names-a.zip/Gehäuse Tür.stl",
    ]
