"""Extended Reeb Graphs, compared as bags of shortest paths (Aboubacar, Barra and Loosli 2014, section 4.3).

SciPy's graph modules are imported lazily: they are slow to load, and not needed to search stored shapes.
"""

from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from shapedex.arrays import Array, Arrays, normalize_vectors
from shapedex.descriptors.base import GeometricDescriptor, declare_parameter
from shapedex.geometry.mesh import Mesh

if TYPE_CHECKING:
    from shapedex.geometry.shell import Shell

FUNCTION_NAMES = (
    "mean geodesic",
    "eccentricity",
    "extremity geodesic",
    "centre distance",
    "axis distance",
    "axial distance",
)
MAX_PATH_NODES = 3
# Gaussian kernel bandwidth per node attribute: function value, log area, three log radii, mean geodesic
# distance, and distance from the centre.
ATTRIBUTE_BANDWIDTHS = np.array([0.25, 1.0, 0.6, 0.6, 0.6, 0.2, 0.5])
_LANDMARK_COUNT = 20
_MIN_NODE_AREA_FRACTION = 0.003
# These bound the cost of the exact kernel. The largest nodes and paths are kept.
_MAX_NODES = 32
_MAX_PATHS = 24
# Random Fourier frequencies per channel, by path length.
_FREQUENCY_COUNTS = (64, 32, 32)
_MEAN_GEODESIC_FACTOR = 1.6
# Variance of the uniform distribution over one voxel, along each axis.
_VOXEL_VARIANCE = 1 / 12


@dataclass(frozen=True, eq=False)
class ReebGraph:
    """`(n, 7)` node `attributes`, `(n,)` `area_fractions` of the surface, and the `(n, n)` `adjacency` matrix."""

    attributes: Array
    area_fractions: Array
    adjacency: Array


@dataclass(frozen=True)
class ReebGraphDescriptor(GeometricDescriptor):
    """A value stores the scaled attributes of all graphs' `nodes`, their `paths`, and the path `weights`.

    A row of `paths` is a channel followed by node indices, padded with -1. A channel identifies one function and
    one path length, and only paths in the same channel are compared.
    """

    name = "reeb"
    version = 1
    weight = 0.15
    dimensions = 128

    # Each function has a range of about 1, so the default gives about 6 slices.
    slice_width: float = declare_parameter(0.16, 0.05, 0.5)

    def compute(self, aligned: Mesh, model: Arrays) -> Arrays:
        from shapedex.geometry.shell import build_outer_shell

        graphs = build_extended_reeb_graphs(build_outer_shell(aligned), self.slice_width)
        nodes: list[Array] = []
        paths, weights = [], []
        for function_index, graph in enumerate(graphs):
            scaled_attributes = (graph.attributes / ATTRIBUTE_BANDWIDTHS).astype(np.float16)
            bags = [(bag, np.sqrt(graph.area_fractions[bag].mean(axis=1))) for bag in extract_shortest_paths(graph)]
            self_similarity = sum(
                compute_bag_kernel(scaled_attributes[bag], bag_weights, scaled_attributes[bag], bag_weights)
                for bag, bag_weights in bags
            )
            # The overall kernel is the mean of the normalised kernels of the functions.
            norm = np.sqrt(len(FUNCTION_NAMES) * self_similarity)
            for length, (bag, bag_weights) in enumerate(bags, 1):
                rows = np.full((len(bag), 1 + MAX_PATH_NODES), -1, np.int16)
                rows[:, 0] = function_index * MAX_PATH_NODES + length - 1
                rows[:, 1 : 1 + length] = bag + sum(map(len, nodes))
                paths.append(rows)
                weights.append((bag_weights / norm).astype(np.float16))
            nodes.append(scaled_attributes)
        return {"nodes": np.concatenate(nodes), "paths": np.concatenate(paths), "weights": np.concatenate(weights)}

    def get_features(self, value: Arrays) -> Array:
        """Return random Fourier features of the bags in `value`. Their dot products approximate the bag kernel."""
        nodes, weights = value["nodes"].astype(np.float32), value["weights"].astype(np.float32)
        blocks = []
        for channel in range(len(FUNCTION_NAMES) * MAX_PATH_NODES):
            frequencies, is_in_channel = _sample_fourier_frequencies(channel), value["paths"][:, 0] == channel
            paths = nodes[value["paths"][is_in_channel, 1 : 2 + channel % MAX_PATH_NODES]]
            phases = paths.reshape(-1, len(frequencies)) @ frequencies
            blocks.append(weights[is_in_channel] @ np.hstack([np.cos(phases), np.sin(phases)]) / phases.shape[1] ** 0.5)
        return normalize_vectors(np.concatenate(blocks))

    def get_path_bag(self, value: Arrays) -> tuple[Array, Array]:
        return value["nodes"], np.column_stack([value["paths"], value["weights"]])


def compute_real_functions(shell: Shell) -> tuple[Array, float]:
    """Return the `(6, n)` values of `FUNCTION_NAMES` on `shell`, and its mean geodesic distance.

    The first three functions are geodesic, and therefore invariant to articulation.
    """
    distances = shell.compute_landmark_distances(_LANDMARK_COUNT)
    voronoi_fractions = np.bincount(distances.argmin(axis=0), minlength=_LANDMARK_COUNT) / len(shell.points)
    mean_geodesic, eccentricity = voronoi_fractions @ distances, distances.max(axis=0)
    extremity = mean_geodesic[distances.argmin(axis=1)].argmax()
    centred = shell.points - shell.points.mean(axis=0)
    centre_distances = np.linalg.norm(centred, axis=1)
    geodesic_scale = max(float(mean_geodesic.mean()), 1)
    rms_radius = max(np.sqrt(np.square(centre_distances).mean()), 1)
    # The factors give each function a similar range on typical shapes.
    values = [
        _MEAN_GEODESIC_FACTOR * mean_geodesic / geodesic_scale,
        (eccentricity - eccentricity.min()) / geodesic_scale,
        0.6 * distances[extremity] / geodesic_scale,
        0.7 * centre_distances / rms_radius,
        0.8 * np.hypot(centred[:, 1], centred[:, 2]) / rms_radius,
        0.7 * np.abs(centred[:, 0]) / rms_radius,
    ]
    return np.array(values), geodesic_scale


def build_extended_reeb_graphs(shell: Shell, slice_width: float) -> list[ReebGraph]:
    """Return one Extended Reeb Graph of `shell` per real function.

    The range of the function is cut into slices of `slice_width`. Each connected component of a slice is a node,
    and adjacent components share an edge.
    """
    functions, geodesic_scale = compute_real_functions(shell)
    centred = shell.points - shell.points.mean(axis=0)
    products = (centred[:, :, None] * centred[:, None, :]).reshape(-1, 9)
    point_attributes = np.vstack([functions[0] / _MEAN_GEODESIC_FACTOR, centred.T, products.T])
    rms_radius = max(np.sqrt(np.square(centred).sum(axis=1).mean()), 1)
    graphs = []
    for values in functions - functions.min(axis=1, keepdims=True):
        labels = shell.label_level_components((values / slice_width).astype(np.int32))
        counts = np.bincount(labels)
        retained = np.argsort(-counts, kind="stable")[:_MAX_NODES]
        retained = retained[counts[retained] >= min(_MIN_NODE_AREA_FRACTION * len(labels), int(counts.max()))]
        sums = np.array([np.bincount(labels, row)[retained] for row in (values, *point_attributes)]).T
        means = sums / counts[retained, None]
        centroids, area_fractions = means[:, 2:5], counts[retained] / len(labels)
        covariances = means[:, 5:].reshape(-1, 3, 3) - centroids[:, :, None] * centroids[:, None, :]
        radii = np.sqrt(np.linalg.eigvalsh(covariances) + _VOXEL_VARIANCE) / geodesic_scale
        attributes = [
            means[:, 0],
            np.log(area_fractions),
            np.log(radii),
            means[:, 1],
            np.linalg.norm(centroids, axis=1) / rms_radius,
        ]

        # Discarded components map to an extra node, which is removed afterwards.
        node_indices = np.full(len(counts), len(retained))
        node_indices[retained] = np.arange(len(retained))
        adjacency = np.zeros((len(retained) + 1,) * 2, bool)
        adjacency[*node_indices[labels][shell.edges.T]] = True
        np.fill_diagonal(adjacency, False)
        graphs.append(ReebGraph(np.column_stack(attributes), area_fractions, (adjacency | adjacency.T)[:-1, :-1]))
    return graphs


def extract_shortest_paths(graph: ReebGraph) -> list[Array]:
    """Return one bag of `(m, length)` node indices per path length, from 1 to `MAX_PATH_NODES`.

    Each pair of nodes in `graph` contributes one shortest path, which starts at the lower function value.
    """
    from scipy.sparse.csgraph import shortest_path

    hop_counts, predecessors = shortest_path(graph.adjacency.astype(np.float64), "FW", return_predecessors=True)
    value_ranks = graph.attributes[:, 0].argsort(kind="stable").argsort()
    bags = []
    for length in range(1, MAX_PATH_NODES + 1):
        starts, ends = np.nonzero((hop_counts == length - 1) & (value_ranks[:, None] <= value_ranks))
        columns: list[Array] = [ends]
        while len(columns) < length:
            columns.insert(0, predecessors[starts, columns[0]])
        bag = np.column_stack(columns)
        bags.append(bag[np.argsort(-graph.area_fractions[bag].sum(axis=1), kind="stable")[:_MAX_PATHS]])
    return bags


def compute_bag_kernel(paths: Array, weights: Array, other_paths: Array, other_weights: Array) -> float:
    """Return Σᵢⱼ wᵢ w′ⱼ exp(−‖pᵢ − p′ⱼ‖² / (2·length)) for two `(m, length, 7)` bags of paths with `(m,)` weights."""
    squared_distances = np.square(paths[:, None].astype(np.float32) - other_paths).sum(axis=(2, 3))
    return float(weights @ np.exp(-squared_distances / (2 * paths.shape[1])) @ other_weights)


@cache
def _sample_fourier_frequencies(channel: int) -> Array:
    length = channel % MAX_PATH_NODES + 1
    # Stored shape vectors depend on these, and NumPy guarantees a stable stream only for `RandomState`.
    samples = np.random.RandomState(channel).normal(
        size=(length * len(ATTRIBUTE_BANDWIDTHS), _FREQUENCY_COUNTS[length - 1])
    )
    return np.asarray(samples / np.sqrt(length), np.float32)
