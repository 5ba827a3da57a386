"""Metrics of predicted land cover against observed land cover."""

import numpy as np

from icoterra.climate.data.samples import Samples
from icoterra.errors import InputError

# A baseline may predict exactly 0. Clipping avoids an infinite loss, and adds under 0.0001 to a perfect prediction's.
_MIN_FRACTION = 1e-4
_SUM_TOLERANCE = 1e-3


def compute_cover_losses(predicted: np.ndarray, cover: np.ndarray) -> np.ndarray:
    """Return each row's binary cross-entropy, averaged over the classes, from two (rows, 14) arrays of fractions."""
    clipped = predicted.astype(float).clip(_MIN_FRACTION, 1 - _MIN_FRACTION)
    return -(cover * np.log(clipped) + (1 - cover) * np.log1p(-clipped)).mean(axis=1)


def validate_cover(predicted: np.ndarray, samples: Samples, model: str) -> np.ndarray:
    """Return `predicted` as an array. Raise `InputError` unless it holds 14 valid fractions for each of `samples`."""
    fractions = np.asarray(predicted)
    requirement = f"The climate model {model} must return"
    if fractions.shape != samples.cover.shape:
        raise InputError(f"{requirement} fractions of shape {samples.cover.shape}; got {fractions.shape}.")
    if not fractions.min() >= 0:  # also rejects NaN
        raise InputError(f"{requirement} fractions of at least 0; got {fractions.min():g}.")
    row_sums = fractions.sum(axis=1)
    is_normalised = np.isclose(row_sums, 1, atol=_SUM_TOLERANCE)
    if not is_normalised.all():
        raise InputError(f"{requirement} fractions that sum to 1 in each row; got {row_sums[~is_normalised][0]:g}.")
    return fractions


def compute_confusion_matrix(predicted: np.ndarray, cover: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Return the (true, predicted) matrix of dominant classes, as row counts or as sums of `weights`."""
    class_count = cover.shape[1]
    pair_indices = cover.argmax(axis=1) * class_count + predicted.argmax(axis=1)
    return np.bincount(pair_indices, weights, class_count**2).reshape(class_count, class_count)


def compute_cover_metrics(predicted: np.ndarray, samples: Samples) -> dict[str, float]:
    """Return `loss`, dominant-class `accuracy` and Cohen's `kappa`; the suffix `_by_area` marks area weighting."""
    losses = compute_cover_losses(predicted, samples.cover)
    metrics = {}
    for suffix, weights in (("", None), ("_by_area", samples.area)):
        confusion = compute_confusion_matrix(predicted, samples.cover, weights)
        confusion = confusion / confusion.sum()
        accuracy = confusion.trace()
        chance_accuracy = confusion.sum(axis=0) @ confusion.sum(axis=1)
        kappa = (accuracy - chance_accuracy) / (1 - chance_accuracy) if chance_accuracy < 1 else 0
        metrics[f"loss{suffix}"] = float(np.average(losses, weights=weights))
        metrics[f"accuracy{suffix}"] = float(accuracy)
        metrics[f"kappa{suffix}"] = float(kappa)
    return metrics


def compute_group_means(
    groups: np.ndarray, values: np.ndarray, group_count: int, weights: np.ndarray | None = None
) -> np.ndarray:
    """Return the (group_count, columns) means of (rows, columns) `values`. An empty group gets the overall mean."""
    weights = np.ones(len(groups)) if weights is None else weights
    sums = np.stack([np.bincount(groups, weights * column, group_count) for column in values.T], axis=1)
    group_weights = np.bincount(groups, weights, group_count)[:, None]
    has_rows = group_weights > 0
    overall_mean = sums.sum(axis=0) / group_weights.sum()
    return np.where(has_rows, sums / np.where(has_rows, group_weights, 1), overall_mean)
