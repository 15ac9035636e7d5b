from dataclasses import replace

import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from models import build_model, convert_mesh
from shapedex.geometry.mesh import Mesh
from shapedex.geometry.upright import rank_upright_candidates


@given(st.integers(0, 10**6))
def test_true_up_vector_is_in_top_two_candidates(seed):
    table, rotation = convert_mesh(build_model("table", seed)), Rotation.random(rng=seed).as_matrix()
    rotations, log_odds = rank_upright_candidates(Mesh(table.vertices @ rotation.T, table.faces))
    assert np.linalg.det(rotations) == pytest.approx(1)
    assert (np.diff(log_odds) <= 0).all()
    assert (rotations[:2] @ rotation)[:, 1, 1].max() > 0.97


@pytest.mark.parametrize(("up_axis", "up_vector"), [("y", [0, 1, 0]), ("z", [0, 0, 1])])
def test_up_axis_breaks_ties_for_symmetric_shape(up_axis, up_vector):
    rotations, _ = rank_upright_candidates(replace(convert_mesh(trimesh.creation.box()), up_axis=up_axis))
    assert rotations[0] @ up_vector == pytest.approx([0, 1, 0])


def test_single_triangle_has_finite_candidates():
    rotations, log_odds = rank_upright_candidates(
        Mesh(np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0.0]]), np.int32([[0, 1, 2]]))
    )
    assert np.isfinite(rotations).all()
    assert np.isfinite(log_odds).all()
