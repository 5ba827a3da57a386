"""The default types: joint clusters of predicted land cover, temperature and precipitation, within named limits."""

from typing import NamedTuple

import numpy as np

from icoterra.climate.models.metrics import compute_group_means
from icoterra.climate.types.criteria import CRITERIA, compute_criteria, compute_violations
from icoterra.climate.types.definitions import (
    DEFINITION_LIMITS,
    MIN_FIT,
    SPECIFIC_DEFINITIONS,
    choose_definitions,
    find_matches,
)
from icoterra.climate.types.indices import compute_summer_rain_index
from icoterra.climate.types.named_clusters import fit_named_clusters

# Columns of `compute_joint_features`.
_COVER = slice(0, 14)
_TEMPERATURE = slice(14, 26)
_PRECIPITATION = slice(26, 38)
_DRY_SUMMER = slice(38, 39)
_FEATURE_GROUPS = (_COVER, _TEMPERATURE, _PRECIPITATION, _DRY_SUMMER)
_CLUSTERED = slice(0, 39)
_WINTER = 39  # the coldest month, from freezing to tropical
_CRITERIA = slice(40, 40 + len(CRITERIA))

_TROPICAL_MIN_TMP = 18  # °C in the coldest month; at 0 °C or less, a climate is freezing
_WINTER_RAMP = 3  # K over which the penalty for the barred kind of winter sets in
_WINTER_PENALTY = 40  # more than any difference of scores
_GROSS_VIOLATION = 4  # in rescaled criteria: 6 K, or a factor of 2.7 in precipitation
_GROSS_VIOLATION_PENALTY = 12

_KMEANS_SAMPLE_COUNT = 12_000
_MIN_RELATIVE_SIZE = 0.15  # of a type, to the mean of all types
_SHORTFALL_WEIGHT = 5
_MAX_ATTEMPT_COUNT = 3
_STEP_COUNT = 250
_BATCH_SIZE = 4096
_LEARNING_RATE = 0.04


class _GroupWeights(NamedTuple):
    """The weight of each feature group, after it is divided by the square root of its total variance."""

    cover: float
    temperature: float
    precipitation: float
    dry_summer: float


class _Objective(NamedTuple):
    group_weights: _GroupWeights
    stability_weight: float  # of the fraction of locations that keep their type under noise
    misfit_weight: float  # of the fraction of locations that violate their type's definition
    violation_penalty: float  # in a type's score, per unit of a rescaled criterion


# A coarse scheme has too few types to separate dry summers, or to follow its definitions as strictly.
_FINE_MIN_TYPE_COUNT = 20
_COARSE_OBJECTIVE = _Objective(_GroupWeights(1, 1.35, 0.85, 0), 0.1, 1.2, 0.9)
_FINE_OBJECTIVE = _Objective(_GroupWeights(1, 1.0, 0.6, 0.25), 0.3, 2.0, 1.2)


def _get_objective(type_count: int) -> _Objective:
    return _FINE_OBJECTIVE if type_count >= _FINE_MIN_TYPE_COUNT else _COARSE_OBJECTIVE


def compute_monthly_features(normals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return (locations, 12) temperature and the square root of precipitation, each sorted in ascending order."""
    tmp, pre = np.moveaxis(np.sort(normals[:, :2], axis=2), 1, 0)
    return tmp, np.sqrt(pre)


def compute_joint_features(normals: np.ndarray, cover: np.ndarray) -> np.ndarray:
    """Return (locations, 51): the 39 clustered features, then the winter and the criteria, which incur penalties."""
    min_tmp = normals[:, 0].min(axis=1)
    # In the tropics the hot season often precedes the rains, which must not count as a dry summer.
    extratropical_weight = ((_TROPICAL_MIN_TMP + 1 - min_tmp) / 4).clip(0, 1)
    dry_summer = np.maximum(-compute_summer_rain_index(normals), 0) * extratropical_weight
    winter = min_tmp.clip(0, _TROPICAL_MIN_TMP)
    columns = [cover, *compute_monthly_features(normals), dry_summer, winter, compute_criteria(normals)]
    return np.column_stack(columns).astype(np.float32)


class JointTypes(NamedTuple):
    """A linear classifier with penalties for a violated definition or a barred winter. The field names are stored."""

    weights: np.ndarray  # (types, 39)
    biases: np.ndarray  # (types,)
    winters: np.ndarray  # (types,) median of the coldest month in °C, clipped to 0 to 18
    limits: np.ndarray  # (types, 2, criteria)
    violation_penalties: np.ndarray  # (types,)

    def compute_scores(self, features: np.ndarray) -> np.ndarray:
        """Return (locations, types) scores for joint `features`. A location's type has the highest."""
        penalties = _compute_penalties(features, self.winters, self.limits, self.violation_penalties)
        return features[:, _CLUSTERED] @ self.weights.T + self.biases - penalties

    def select_types(self, type_indices: list[int]) -> "JointTypes":
        """Return a copy with only `type_indices`, renumbered in that order."""
        return JointTypes(*(array[type_indices] for array in self))


def _compute_winter_penalties(features: np.ndarray, winters: np.ndarray) -> np.ndarray:
    """Bar freezing winters from the types with a warm one, and tropical winters from the others."""
    winter = features[:, _WINTER, None]
    distances = np.where(winters >= _TROPICAL_MIN_TMP / 2, winter, _TROPICAL_MIN_TMP - winter)
    return _WINTER_PENALTY * np.square(np.square(np.maximum(1 - distances / _WINTER_RAMP, 0)))


def _compute_penalties(
    features: np.ndarray, winters: np.ndarray, limits: np.ndarray, violation_penalties: np.ndarray
) -> np.ndarray:
    """Return (locations, types) penalties."""
    violations = compute_violations(features[:, _CRITERIA], limits)
    gross_penalties = _GROSS_VIOLATION_PENALTY * np.square(np.square(np.minimum(violations / _GROSS_VIOLATION, 1)))
    return _compute_winter_penalties(features, winters) + violation_penalties * violations + gross_penalties


def _compute_feature_scales(features: np.ndarray, group_weights: _GroupWeights) -> np.ndarray:
    scales = np.zeros(_CLUSTERED.stop, np.float32)
    for columns, weight in zip(_FEATURE_GROUPS, group_weights, strict=True):
        scales[columns] = weight / max(np.sqrt(features[:, columns].var(axis=0).sum()), 1e-3)
    return scales


def _compute_median_winters(features: np.ndarray, labels: np.ndarray, type_count: int) -> np.ndarray:
    """Return (types,) medians. A type without members gets the median of all rows."""
    winters = features[:, _WINTER]
    masks = (labels == index for index in range(type_count))
    return np.array([np.median(winters[mask] if mask.any() else winters) for mask in masks])


def fit_climate_only_rule(features: np.ndarray, labels: np.ndarray, limits: np.ndarray) -> JointTypes:
    """Fit a nearest-centroid classifier of `labels` on temperature and precipitation, ignoring land cover."""
    scales = _compute_feature_scales(features, _COARSE_OBJECTIVE.group_weights._replace(cover=0))
    centres = compute_group_means(labels, features[:, _CLUSTERED], len(limits)).astype(np.float32) * scales
    winters = _compute_median_winters(features, labels, len(limits))
    violation_penalties = np.full(len(limits), _get_objective(len(limits)).violation_penalty, np.float32)
    return JointTypes(2 * centres * scales, -(centres**2).sum(axis=1), winters, limits, violation_penalties)


def fit_joint_types(
    features: np.ndarray, noisy_features: np.ndarray, cover: np.ndarray, type_count: int, seed: int
) -> tuple[JointTypes, np.ndarray]:
    """Cluster within definitions, then move the decision boundaries so that fewer locations cross them under noise.

    Args:
        features: (locations, 51) joint features of locations that were sampled by area, in random order.
        noisy_features: The same after `perturb_normals`.
        cover: (locations, 14) observed cover, which the types should explain. NaN is replaced by the prediction.
        type_count: The number of types.
        seed: The seed of the k-means initialisations and of the batches.

    Returns:
        The rule, and each type's index into `DEFINITIONS`.
    """
    objective = _get_objective(type_count)
    scales = _compute_feature_scales(features, objective.group_weights)
    origin = features[:, _CLUSTERED].mean(axis=0)
    points = (features[:, _CLUSTERED] - origin) * scales
    noisy_points = (noisy_features[:, _CLUSTERED] - origin) * scales
    targets = points.copy()
    targets[:, _COVER] = np.where(np.isnan(cover), points[:, _COVER], (cover - origin[_COVER]) * scales[_COVER])
    matches = find_matches(features[:, _CRITERIA])
    subset = features[:_KMEANS_SAMPLE_COUNT]

    def compute_subset_penalties(labels: np.ndarray) -> np.ndarray:
        return _compute_winter_penalties(subset, _compute_median_winters(subset, labels, type_count))

    subset_matches = matches[: len(subset), : len(SPECIFIC_DEFINITIONS)]
    clusters = fit_named_clusters(points[: len(subset)], subset_matches, compute_subset_penalties, type_count, seed)
    winters = _compute_median_winters(subset, clusters.labels, type_count)
    definitions = clusters.definitions
    limits = DEFINITION_LIMITS[definitions]
    strictness = np.ones(type_count, np.float32)
    for _ in range(_MAX_ATTEMPT_COUNT):
        constraints = winters, limits, objective.violation_penalty * strictness
        weights, biases = _optimise_boundaries(
            clusters.centres,
            points=np.stack([points, noisy_points]),
            penalties=np.stack([_compute_penalties(rows, *constraints) for rows in (features, noisy_features)]),
            misfit_costs=objective.misfit_weight * strictness * ~matches[:, definitions],
            targets=targets,
            stability_weight=objective.stability_weight,
            seed=seed,
        )
        rule = JointTypes(weights * scales, biases - (weights * scales) @ origin, *constraints)
        labels = rule.compute_scores(features).argmax(axis=1)
        is_fitting = compute_group_means(labels, matches[:, definitions], type_count).diagonal() >= MIN_FIT
        if is_fitting.all():
            return rule, definitions
        strictness[~is_fitting] *= 2
    # These types hold many locations that meet no type's definition, and so need a wider one.
    definitions = np.where(is_fitting, definitions, choose_definitions(matches, labels, type_count))
    return rule._replace(limits=DEFINITION_LIMITS[definitions]), definitions


def _optimise_boundaries(
    centres: np.ndarray,
    points: np.ndarray,
    penalties: np.ndarray,
    misfit_costs: np.ndarray,
    targets: np.ndarray,
    stability_weight: float,
    seed: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights and biases of a linear classifier that starts as the nearest of `centres`.

    The objective is the between-type variance of `targets`, plus `stability_weight` times the fraction of locations
    whose type is unchanged under noise, minus the mean of the (locations, types) `misfit_costs` of the members.
    A penalty keeps types from vanishing. Membership is a softmax whose temperature is annealed. The first axis of
    `points` and `penalties` holds the clean and the noisy values.
    """
    import torch  # only fitting needs it

    point_tensor, penalty_tensor, misfit_tensor, target_tensor = (
        torch.tensor(array, dtype=torch.float32) for array in (points, penalties, misfit_costs, targets)
    )
    weights = torch.tensor(2 * centres, requires_grad=True)
    biases = torch.tensor(-(centres**2).sum(axis=1), requires_grad=True)
    optimizer = torch.optim.Adam([weights, biases], fused=True)
    generator = torch.Generator().manual_seed(seed)
    for step, softmax_temperature in enumerate(np.geomspace(0.1, 0.015, _STEP_COUNT)):
        rows = torch.randint(len(targets), (_BATCH_SIZE,), generator=generator)
        batch_points, batch_penalties = (
            torch.stack([values.index_select(0, rows) for values in tensor]).mT
            for tensor in (point_tensor, penalty_tensor)
        )
        # (2, types, batch): a softmax over a short last axis is several times slower.
        scores = weights @ batch_points + biases[:, None] - batch_penalties
        membership, noisy_membership = (scores / softmax_temperature).softmax(dim=1)
        type_sizes = membership.sum(dim=1)
        squared_type_sums = (membership @ target_tensor.index_select(0, rows)).square().sum(dim=1)
        between_type_sum = (squared_type_sums / (type_sizes + 1e-6)).sum()
        stable_count = (membership * noisy_membership).sum()
        misfit_cost = (membership * misfit_tensor.index_select(0, rows).T).sum()
        shortfall = (_MIN_RELATIVE_SIZE * _BATCH_SIZE / len(centres) - type_sizes).relu().sum()
        loss = (
            misfit_cost + _SHORTFALL_WEIGHT * shortfall - between_type_sum - stability_weight * stable_count
        ) / _BATCH_SIZE
        optimizer.param_groups[0]["lr"] = _LEARNING_RATE * (1 - step / _STEP_COUNT)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return weights.detach().numpy(), biases.detach().numpy()
