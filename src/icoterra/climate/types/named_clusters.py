"""k-means in which each cluster also chooses a definition, and pays for the members that violate it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from icoterra.climate.models.metrics import compute_group_means

# Costs per point, in units of squared distance.
_MISFIT_COST = 1.5
_COVERAGE_COST = 0.25  # times the log of the fraction of all points that meet the definition: narrow ones are cheaper
_DUPLICATE_COST = 0.15  # for a definition that another cluster has
_START_COUNT = 5
_ITERATION_COUNT = 6


class NamedClusters(NamedTuple):
    centres: np.ndarray  # (clusters, features)
    definitions: np.ndarray  # (clusters,) column indices of `matches`
    labels: np.ndarray  # (points,)
    cost: float


def fit_named_clusters(
    points: np.ndarray,
    matches: np.ndarray,
    compute_penalties: Callable[[np.ndarray], np.ndarray],
    cluster_count: int,
    seed: int,
) -> NamedClusters:
    """Return the best of several runs, each started from a plain k-means.

    Args:
        points: (points, features) coordinates.
        matches: (points, definitions) whether each point meets each definition.
        compute_penalties: Maps (points,) labels to further (points, clusters) costs.
        cluster_count: The number of clusters.
        seed: The seed of the initialisations.
    """
    from sklearn.cluster import KMeans

    coverage = matches.mean(axis=0)
    definition_costs = _MISFIT_COST * ~matches.T + _COVERAGE_COST * np.log(coverage + 1e-3)[:, None]
    kmeans = KMeans(cluster_count, n_init=2, random_state=np.random.RandomState(seed))
    runs = (
        _refine_clusters(points, kmeans.fit_predict(points), cluster_count, definition_costs, compute_penalties)
        for _ in range(_START_COUNT)
    )
    return min(runs, key=lambda clusters: clusters.cost)


def _refine_clusters(
    points: np.ndarray,
    labels: np.ndarray,
    cluster_count: int,
    definition_costs: np.ndarray,
    compute_penalties: Callable[[np.ndarray], np.ndarray],
) -> NamedClusters:
    """Alternate between the centres, the definitions and the labels. `definition_costs` is (definitions, points)."""
    definitions = compute_group_means(labels, definition_costs.T, cluster_count).argmin(axis=1)
    min_definition_costs = definition_costs.min(axis=0)
    duplicate_cost = _DUPLICATE_COST * len(points) / cluster_count
    for _ in range(_ITERATION_COUNT):
        centres = compute_group_means(labels, points, cluster_count).astype(np.float32)
        distances = (centres**2).sum(axis=1)[:, None] - 2 * centres @ points.T + compute_penalties(labels).T
        costs = distances + definition_costs[definitions]
        for index in range(cluster_count):
            other_costs = np.delete(costs, index, axis=0).min(axis=0, initial=np.inf)
            (reachable,) = np.nonzero(distances[index] + min_definition_costs < other_costs)
            candidate_costs = distances[index, reachable] + definition_costs[:, reachable]
            totals = np.minimum(candidate_costs, other_costs[reachable]).sum(axis=1)
            totals[np.delete(definitions, index)] += duplicate_cost
            definitions[index] = totals.argmin()
            costs[index] = distances[index] + definition_costs[definitions[index]]
        labels = costs.argmin(axis=0)
    duplicate_count = cluster_count - len(set(definitions))
    return NamedClusters(centres, definitions, labels, costs.min(axis=0).sum() + duplicate_cost * duplicate_count)
