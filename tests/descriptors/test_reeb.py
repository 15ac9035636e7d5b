import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components, shortest_path
from trimesh import creation

from models import FAMILIES, build_model, convert_mesh
from shapedex.classes.generators.bundle import read_bundled_script
from shapedex.classes.generators.host import Generator
from shapedex.descriptors.reeb import (
    FUNCTION_NAMES,
    MAX_PATH_NODES,
    ReebGraphDescriptor,
    build_extended_reeb_graphs,
    compute_bag_kernel,
    extract_shortest_paths,
)
from shapedex.descriptors.registry import DESCRIPTORS
from shapedex.geometry.mesh import canonicalize_mesh
from shapedex.geometry.pose import normalize_pose
from shapedex.geometry.shell import build_outer_shell
from shapedex.index import descriptor_rows, versions


def build_graph(parts, function_name="extremity geodesic"):
    shell = build_outer_shell(normalize_pose(convert_mesh(trimesh.util.concatenate(parts))))
    return build_extended_reeb_graphs(shell, 0.16)[FUNCTION_NAMES.index(function_name)]


def count_cycles_and_leaves(graph):
    assert connected_components(graph.adjacency)[0] == 1
    return graph.adjacency.sum() // 2 - len(graph.area_fractions) + 1, (graph.adjacency.sum(axis=1) == 1).sum()


def build_rod(start, end):
    return creation.cylinder(0.06, segment=[start, end], sections=10)


def compute_exact_kernel(a, b):
    total = 0
    for channel in range(len(FUNCTION_NAMES) * MAX_PATH_NODES):
        bags = []
        for value in (a, b):
            is_in_channel = value["paths"][:, 0] == channel
            bags += [
                value["nodes"][value["paths"][is_in_channel, 1 : 2 + channel % MAX_PATH_NODES]],
                value["weights"][is_in_channel],
            ]
        total += compute_bag_kernel(*bags)
    return total


def test_graph_cycle_count_equals_genus():
    assert count_cycles_and_leaves(build_graph([creation.icosphere(3)])) == (0, 2)
    assert count_cycles_and_leaves(build_graph([creation.torus(1, 0.1)]))[0] == 1
    double_torus = [creation.torus(1, 0.1).apply_translation([x, 0, 0]) for x in (-1, 1)]
    assert count_cycles_and_leaves(build_graph(double_torus))[0] == 2


@pytest.mark.parametrize("arm_count", [3, 5])
def test_overlapping_rods_form_star_graph(arm_count):
    star = [
        build_rod([0, 0, 0], [np.cos(angle), np.sin(angle), 0])
        for angle in np.arange(arm_count) * 2 * np.pi / arm_count
    ]
    assert count_cycles_and_leaves(build_graph(star)) == (0, arm_count)


def test_shell_bridges_components_and_ignores_interior_parts():
    collinear_rods = [build_rod([x, 0, 0], [x + 0.8, 0, 0]) for x in range(3)]
    assert count_cycles_and_leaves(build_graph(collinear_rods)) == (0, 2)
    assert count_cycles_and_leaves(build_graph([creation.icosphere(3), creation.torus(0.5, 0.1)])) == (0, 2)


def test_paths_are_shortest_and_bounded():
    graph = build_graph([creation.torus(1, 0.1)])
    hop_counts = shortest_path(graph.adjacency, unweighted=True)
    bags = extract_shortest_paths(graph)
    assert [bag.shape[1] for bag in bags] == [1, 2, 3]
    for length, bag in enumerate(bags):
        assert len(bag) == np.triu(hop_counts == length).sum()
        assert (hop_counts[bag[:, 0], bag[:, -1]] == length).all()
        assert graph.adjacency[bag[:, :-1], bag[:, 1:]].all()


@settings(max_examples=15)
@given(st.integers(0, 2**32 - 1), st.integers(1, 60), st.sampled_from([1, 0.1, 0.003]))
def test_descriptor_of_any_triangle_soup_has_unit_norm(seed, triangle_count, size):
    rng = np.random.default_rng(seed)
    corners = rng.normal(size=(triangle_count, 1, 3)) + size * rng.normal(size=(triangle_count, 3, 3))
    value = ReebGraphDescriptor().compute(
        normalize_pose(canonicalize_mesh(corners.reshape(-1, 3), np.arange(3 * triangle_count).reshape(-1, 3))), {}
    )
    assert compute_exact_kernel(value, value) == pytest.approx(1, abs=0.01)
    assert np.linalg.norm(ReebGraphDescriptor().get_features(value)) == pytest.approx(1)


def test_fourier_features_approximate_kernel():
    values = [
        ReebGraphDescriptor().compute(normalize_pose(convert_mesh(build_model(family, 0))), {}) for family in FAMILIES
    ]
    features = np.array([ReebGraphDescriptor().get_features(value) for value in values])
    np.testing.assert_allclose(
        features @ features.T, [[compute_exact_kernel(a, b) for a in values] for b in values], atol=0.07
    )


def test_sql_scores_match_exact_kernel(library, connection):
    [vector_space] = versions.get_active_version(connection, "reeb").spaces
    values = dict(descriptor_rows.iterate_values(connection, vector_space.config, range(1, 25)))
    hits = library.search(1, limit=23, method="reeb", diffusion=False)
    assert [hit.score for hit in hits] == pytest.approx(
        [compute_exact_kernel(values[1], values[hit.id]) for hit in hits], abs=1e-3
    )


def test_kernel_is_robust_to_articulation():
    generator = Generator.load(read_bundled_script("humanoid"), "humanoid")
    meshes = generator.build_meshes(generator.sample_parameters(6, 0)) + [
        convert_mesh(build_model(family, 0)) for family in FAMILIES
    ]
    values = [DESCRIPTORS["reeb"]().compute(normalize_pose(mesh), {}) for mesh in meshes]
    kernel = np.array([[compute_exact_kernel(a, b) for b in values] for a in values[:6]])
    assert (kernel[:, :6].min(axis=1) > kernel[:, 6:].max(axis=1)).all()
