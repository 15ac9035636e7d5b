import numpy as np
import pytest
from scipy import fft, ndimage

from models import FAMILIES, build_model, convert_mesh, transform_randomly
from shapedex.descriptors.distance_histogram import DistanceHistogramDescriptor, _build_dct_matrix
from shapedex.descriptors.registry import build_descriptors
from shapedex.descriptors.visual_words import VisualWordsDescriptor
from shapedex.errors import InvalidRequestError
from shapedex.geometry.mesh import Mesh, canonicalize_mesh
from shapedex.geometry.pose import normalize_pose
from shapedex.geometry.voxels import voxelize_surface


def build_aligned_mesh(family, seed=0):
    return normalize_pose(convert_mesh(build_model(family, seed)))


def test_default_parameters_match_paper():
    assert DistanceHistogramDescriptor().parameters == {"resolution": 256, "cells": 16, "bins": 8, "cut": 8}
    assert VisualWordsDescriptor().words == 1024


@pytest.mark.parametrize(
    "descriptor",
    [DistanceHistogramDescriptor(resolution=128), DistanceHistogramDescriptor(resolution=64, cells=8, bins=5, cut=6)],
)
def test_cell_histograms_match_reference(descriptor):
    grid = voxelize_surface(build_aligned_mesh("rocket"), descriptor.resolution)
    inverted = np.maximum(descriptor.cut - ndimage.distance_transform_edt(grid == 0), 0) / descriptor.cut
    cell_width = descriptor.resolution // descriptor.cells
    blocks = inverted.reshape((descriptor.cells, cell_width) * 3).transpose(0, 2, 4, 1, 3, 5).reshape(-1, cell_width**3)
    expected = np.array([np.histogram(block, np.arange(descriptor.bins + 1) / descriptor.bins)[0] for block in blocks])
    np.testing.assert_array_equal(
        descriptor.compute_cell_histograms(grid).reshape(-1, descriptor.bins)[:, 1:], expected[:, 1:]
    )


def test_cell_histograms_sum_to_one():
    histograms = DistanceHistogramDescriptor().get_histograms(
        DistanceHistogramDescriptor().compute(build_aligned_mesh("table"), {})
    )
    assert histograms.shape == (16, 16, 16, 8)
    np.testing.assert_allclose(histograms.sum(axis=-1), 1, atol=1e-6)


def test_dct_matrix_matches_scipy():
    np.testing.assert_allclose(_build_dct_matrix(16), fft.dct(np.eye(16), axis=0, norm="ortho"), atol=1e-6)


@pytest.mark.parametrize("axis", range(3))
def test_reflection_negates_features_by_declared_parity(axis):
    descriptor, rng = DistanceHistogramDescriptor(), np.random.default_rng(0)
    soup = normalize_pose(canonicalize_mesh(rng.normal(size=(15, 3)), np.arange(15).reshape(5, 3)))
    mirrored = Mesh(soup.vertices * np.where(np.arange(3) == axis, -1, 1), soup.faces)
    original, reflected = (descriptor.get_features(descriptor.compute(mesh, {})) for mesh in (soup, mirrored))
    signs = np.where(descriptor.get_parities(len(original)) >> axis & 1, -1, 1)
    assert original @ reflected < 0.9
    assert original @ (reflected * signs) > 0.999


def test_visual_words_retrieve_family_in_any_pose():
    descriptor = VisualWordsDescriptor()
    codebook = descriptor.fit(
        np.concatenate([descriptor.extract_local_features(build_aligned_mesh(family)) for family in FAMILIES])
    )
    assert codebook["codebook"].shape == (1024, 128)
    library_features = np.array(
        [descriptor.get_features(descriptor.compute(build_aligned_mesh(family), codebook)) for family in FAMILIES]
    )
    for index, family in enumerate(FAMILIES):
        query = descriptor.get_features(
            descriptor.compute(
                normalize_pose(convert_mesh(transform_randomly(build_model(family, 1), index))), codebook
            )
        )
        assert (library_features @ query).argmax() == index


def test_larger_range_images_yield_more_features():
    assert len(VisualWordsDescriptor(image_size=256).extract_local_features(build_aligned_mesh("table"))) > len(
        VisualWordsDescriptor().extract_local_features(build_aligned_mesh("table"))
    )


def test_visual_words_are_zero_without_keypoints():
    sliver = normalize_pose(canonicalize_mesh(np.array([[0, 0, 0], [1, 0, 0], [0, 1e-6, 0]]), np.array([[0, 1, 2]])))
    descriptor = VisualWordsDescriptor()
    assert not descriptor.get_features(
        descriptor.compute(sliver, descriptor.fit(descriptor.extract_local_features(sliver)))
    ).any()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"words.size": 1}, "no parameter 'words.size'"),
        ({"words.image_size": 4096}, "from 32 to 512, not 4096"),
        ({"cells.bins": 7.5}, r"cells\.bins must be .* from 4 to 16, not 7\.5"),
        ({"cells.resolution": 100}, r"resolution \(100\) must be a multiple of cells\.cells \(16\)"),
    ],
)
def test_invalid_parameters_are_rejected(settings, message):
    with pytest.raises(InvalidRequestError, match=message):
        build_descriptors(settings)
