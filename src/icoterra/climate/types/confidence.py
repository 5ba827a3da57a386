"""Confidence: the probability that a location has the same type in another climate data product."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit


class TypeAssignment(NamedTuple):
    """The two highest-scoring types of each location."""

    types: np.ndarray  # (locations,) 0-based indices
    runner_up: np.ndarray
    margin: np.ndarray  # the highest score minus the second highest

    @classmethod
    def from_scores(cls, scores: np.ndarray) -> "TypeAssignment":
        """Rank (locations, types) `scores`."""
        rows = np.arange(len(scores))
        types = scores.argmax(axis=1)
        other_scores = scores.copy()
        other_scores[rows, types] = -np.inf
        runner_up = other_scores.argmax(axis=1)
        return cls(types, runner_up, scores[rows, types] - other_scores[rows, runner_up])


class Calibration(NamedTuple):
    """A logistic regression on the margin. The field names are stored."""

    coefficients: np.ndarray  # (3, types): intercept by type, slope by type, and intercept by runner-up (format 2)
    widest: np.ndarray  # (1,) the margin at which confidence saturates

    def predict_confidence(self, assignment: TypeAssignment) -> np.ndarray:
        """Return a probability for each location of `assignment`."""
        intercepts, slopes, runner_up_intercepts = self.coefficients
        margin = _scale_margin(assignment.margin, self.widest)
        types = assignment.types
        logits = intercepts[types] + slopes[types] * margin + runner_up_intercepts[assignment.runner_up]
        return expit(logits).astype(np.float32)


def _scale_margin(margin: np.ndarray, max_margin: np.ndarray) -> np.ndarray:
    return 5 * np.sqrt(np.minimum(margin / max_margin, 1))


def fit_calibration(assignment: TypeAssignment, is_stable: np.ndarray, type_count: int) -> Calibration:
    """Fit the probability of `is_stable`, which marks the locations whose type did not change under noise.

    All types share one intercept, so that confidence is continuous across their boundaries.
    """
    from sklearn.linear_model import LogisticRegression

    max_margin = np.array([np.quantile(assignment.margin.clip(1e-6, 10), 0.98)])
    margin = _scale_margin(assignment.margin, max_margin)
    inputs = np.eye(type_count)[assignment.types] * margin[:, None]
    # Add an all-zero row for each outcome, since the regression fails if every location is stable.
    inputs = np.vstack([inputs, np.zeros((2, type_count))])
    outcomes = np.append(is_stable, [True, False])
    regression = LogisticRegression(solver="newton-cholesky").fit(inputs, outcomes)
    intercepts = np.full(type_count, regression.intercept_[0])
    return Calibration(np.stack([intercepts, regression.coef_[0], np.zeros(type_count)]), max_margin)
