"""Clustering of a network's features, by k-means or by Van's three-dimensional self-organising map (SOM)."""

from typing import Literal, NamedTuple

import numpy as np

from icoterra.climate.models.constants import Layer
from icoterra.errors import InputError

Algorithm = Literal["som", "kmeans"]
_RETAINED_VARIANCE = 0.9
_SOM_ITERATION_COUNT = 40


class Clusters(NamedTuple):
    """Assigns a row to the type of the centre nearest to `(features − origin) @ axes`. The field names are stored."""

    origin: np.ndarray  # (features,)
    axes: np.ndarray  # (features, components)
    centres: np.ndarray  # (centres, components)
    types: np.ndarray  # (centres,) type indices; several SOM nodes may have the same type

    def compute_scores(self, features: np.ndarray) -> np.ndarray:
        """Return (rows, types): minus the squared distance to the type's nearest centre, plus a constant per row."""
        points = (features - self.origin) @ self.axes
        centre_scores = 2 * points @ self.centres.T - (self.centres**2).sum(axis=1)
        type_count = self.types.max() + 1
        return np.column_stack([centre_scores[:, self.types == index].max(axis=1) for index in range(type_count)])

    def select_types(self, type_indices: list[int]) -> "Clusters":
        """Return a copy with only `type_indices`, renumbered in that order."""
        is_kept = np.isin(self.types, type_indices)
        renumbered = np.array([type_indices.index(index) for index in self.types[is_kept]])
        return self._replace(centres=self.centres[is_kept], types=renumbered)


def find_nearest_centres(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Return the index of the nearest of `centres` for each of `points`."""
    return np.argmin((centres**2).sum(axis=1) - 2 * points @ centres.T, axis=1)


def fit_principal_axes(features: np.ndarray, layer: Layer) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean, and the (features, components) axes that hold 90% of the variance; for "cover", all 14."""
    from sklearn.decomposition import PCA

    pca = PCA(None if layer == "cover" else _RETAINED_VARIANCE, svd_solver="covariance_eigh").fit(features)
    return pca.mean_, pca.components_.T


def fit_clusters(
    features: np.ndarray, basis: tuple[np.ndarray, np.ndarray], algorithm: Algorithm, type_count: int, seed: int
) -> Clusters:
    """Cluster (rows, features) `features` in `basis`, which is a result of `fit_principal_axes`."""
    origin, axes = basis
    points = (features - origin) @ axes
    if algorithm == "kmeans":
        from sklearn.cluster import KMeans

        centres = KMeans(type_count, n_init=10, random_state=seed).fit(points).cluster_centers_
        return Clusters(origin, axes, centres, np.arange(type_count))
    if algorithm == "som":
        nodes = fit_self_organising_map(points, get_som_shape(type_count))
        point_counts = np.bincount(find_nearest_centres(points, nodes), minlength=len(nodes))
        is_used = point_counts > 0
        return Clusters(origin, axes, nodes[is_used], merge_nodes(nodes[is_used], point_counts[is_used], type_count))
    raise InputError(f"algorithm must be 'kmeans' or 'som'; got {algorithm!r}.")


def get_som_shape(type_count: int) -> tuple[int, int, int]:
    """Return Van's shape: 3 × 2 × 2 for up to 12 types, and 5 × 3 × 3 for up to 45."""
    return (3, 2, 2) if type_count <= 12 else (5, 3, 3)


def fit_self_organising_map(points: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return (nodes, components) by Kohonen's batch algorithm. `points` must be in principal components.

    The nodes start on a regular lattice along the leading components, so no seed is needed. Each iteration moves
    every node to a weighted mean of all points. A point's weight is a Gaussian of the lattice distance from the node
    to the point's best-matching node, with a radius that decays to almost zero.
    """
    positions = np.indices(shape).reshape(len(shape), -1).T
    nodes = np.zeros((len(positions), points.shape[1]))
    axis_count = min(len(shape), points.shape[1])
    unit_positions = positions / (np.array(shape) - 1) * 2 - 1
    nodes[:, :axis_count] = unit_positions[:, :axis_count] * points[:, :axis_count].std(axis=0)
    squared_distances = ((positions[:, None] - positions) ** 2).sum(axis=-1)
    for radius in np.geomspace(max(shape) / 3, 0.15, _SOM_ITERATION_COUNT):
        best_matching_nodes = find_nearest_centres(points, nodes.astype(points.dtype))
        membership = np.eye(len(nodes), dtype=points.dtype)[best_matching_nodes]
        neighbourhood = np.exp(-squared_distances / (2 * radius**2))
        nodes = neighbourhood @ (membership.T @ points) / (neighbourhood @ membership.sum(axis=0))[:, None]
    return nodes.astype(points.dtype)


def merge_nodes(nodes: np.ndarray, point_counts: np.ndarray, type_count: int) -> np.ndarray:
    """Return a type index for each of `nodes`, by Ward's method with the nodes weighted by `point_counts`."""
    labels = np.arange(len(nodes))
    means = nodes.astype(float)
    sizes = point_counts.astype(float)
    while len(active_labels := np.unique(labels)) > type_count:
        first, second = (active_labels[indices] for indices in np.triu_indices(len(active_labels), 1))
        squared_distances = ((means[first] - means[second]) ** 2).sum(axis=1)
        costs = squared_distances * sizes[first] * sizes[second] / (sizes[first] + sizes[second])
        target, source = first[costs.argmin()], second[costs.argmin()]
        means[target] = np.average(means[[target, source]], axis=0, weights=sizes[[target, source]])
        sizes[target] += sizes[source]
        labels[labels == source] = target
    return np.unique(labels, return_inverse=True)[1]
