from pathlib import Path

import numpy as np
import pytest
import trimesh

from models import FAMILIES, build_model, convert_mesh
from shapedex.geometry import surface
from shapedex.geometry.mesh import sample_surface


def test_decimation_bounds_triangle_count_and_preserves_area(monkeypatch):
    monkeypatch.setattr(surface, "MAX_SURFACE_TRIANGLES", 5000)
    sphere = convert_mesh(trimesh.creation.icosphere(6))
    decimated = surface.build_proxy_surface(sphere)
    assert 1000 < len(decimated.faces) <= 5000
    assert decimated.area == pytest.approx(sphere.area, rel=0.02)
    assert surface.build_proxy_surface(decimated) is decimated


@pytest.mark.parametrize("point_count", [3000, 40_000])
def test_point_cloud_query_retrieves_meshes_of_same_family(library, tmp_path, point_count):
    for family in FAMILIES:
        points = sample_surface(convert_mesh(build_model(family, 77)), point_count)[0]
        np.savetxt(tmp_path / "scan.xyz", points, fmt="%.5f")
        hits = library.search(tmp_path / "scan.xyz", limit=3)
        assert [Path(hit.paths[0]).parent.name for hit in hits] == [family] * 3
