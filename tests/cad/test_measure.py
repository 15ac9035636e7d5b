"""Properties of `measure_mesh` as a whole."""

import math
import subprocess
import sys

import numpy as np
import pytest

from cad.machine_parts import convert_solid, create_flange, generate_case, get_arrays, list_errors
from shapedex.cad.measure import measure_mesh
from shapedex.cad.measurements import Measurements
from shapedex.geometry.conversion import to_mesh
from shapedex.geometry.mesh import canonicalize_mesh

FLANGE = create_flange(np.random.default_rng(0), 32)


@pytest.mark.parametrize("seed", range(30))
def test_generated_part(seed):
    part, mesh, unit = generate_case(seed)
    assert list_errors(part, measure_mesh(mesh).scale(unit)) == {}, part.label


@pytest.mark.parametrize(("scale", "offset"), [(1e-12, 0), (1e-3, 0), (1e12, 0), (1, 5e3), (1, 1e9)])
def test_scale_and_offset_do_not_matter(scale, offset):
    vertices, faces = get_arrays(FLANGE.solid.rotate((20, 30, 40)))
    assert list_errors(FLANGE, measure_mesh(to_mesh((vertices * scale + offset, faces))).scale(1 / scale)) == {}


@pytest.mark.parametrize("decimals", [2, 3])
def test_rounded_coordinates_hide_no_hole(decimals):
    flange = create_flange(np.random.default_rng(0), 128)
    vertices, faces = get_arrays(flange.solid.rotate((20, 30, 40)))
    assert list_errors(flange, measure_mesh(to_mesh((vertices.round(decimals), faces)))) == {}


def test_results_repeat_and_holes_are_optional():
    mesh = convert_solid(FLANGE.solid, 0)
    measurements = measure_mesh(mesh)
    assert measure_mesh(mesh) == measurements
    assert measure_mesh(mesh, with_holes=False) == Measurements(measurements.dimensions, measurements.volume, [])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(40))
def test_a_random_soup_has_finite_measurements(seed):
    rng = np.random.default_rng(seed)
    # Lattice points give coplanar, collinear and non-manifold triangles.
    points = rng.integers(0, 4, (rng.integers(4, 40), 3)) * np.array([1, 1, rng.choice([0, 1e-9, 1])])
    points[:3] = [0, 0, 0], [3, 0, 0], [0, 3, 0]
    faces = np.vstack([[0, 1, 2], rng.integers(0, len(points), (rng.integers(0, 200), 3))])
    measurements = measure_mesh(canonicalize_mesh(points, faces if seed % 4 else faces[:0]))
    assert 0 <= measurements.dimensions[2] <= measurements.dimensions[1] <= measurements.dimensions[0] <= 27**0.5
    assert measurements.volume is None or 0 < measurements.volume <= math.prod(measurements.dimensions)


def test_measuring_imports_no_scipy_algorithms():
    code = "import sys, shapedex.cad.measure; print([m for m in ('scipy.spatial', 'scipy.sparse') if m in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
