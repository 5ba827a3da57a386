"""The grid study's model: a random forest, after an optional filter of weakly correlated features."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from icoterra.experiments.analysis.correlation import compute_correlations, standardise_columns
from icoterra.experiments.analysis.trees import Tree, TreeParameters, create_tree_fitter

_MAX_ROWS_PER_TREE = 2000
_MIN_FEATURES_PER_SPLIT = 3  # with fewer candidates, splits are forced onto noise features, which then get weight
_TUNING_FOLD_COUNT = 3

# Takes a function from hyperparameters to their validation error, and returns the best hyperparameters.
Tuner = Callable[[Callable[[TreeParameters], float]], TreeParameters]


@dataclass(frozen=True)
class Forest:
    columns: np.ndarray  # indices of the features that the trees use
    trees: list[Tree]  # empty if `columns` is
    target_mean: float

    def predict(self, features: np.ndarray) -> np.ndarray:
        """Return (rows,) predictions from (rows, all features)."""
        if not self.trees:
            return np.full(len(features), self.target_mean)
        inputs = np.ascontiguousarray(features[:, self.columns], np.float32)
        return np.mean([tree.predict(inputs)[:, 0] for tree in self.trees], axis=0)

    def compute_importances(self, feature_count: int) -> np.ndarray:
        """Return each feature's fraction of the total decrease in impurity; all zero if there is no split."""
        importances = np.zeros(feature_count)
        importances[self.columns] = sum(tree.compute_feature_importances() for tree in self.trees)
        return importances / (importances.sum() or 1)


def filter_features(features: np.ndarray, target: np.ndarray, min_correlation: float) -> np.ndarray:
    """Return the indices of the non-constant columns with |r| of at least `min_correlation`.

    A feature with a U-shaped effect can have an r of zero.
    """
    is_varying = standardise_columns(features).any(axis=0)
    is_correlated = np.abs(compute_correlations(features, target)) >= min_correlation
    return np.flatnonzero(is_varying & is_correlated)


def fit_forest(
    features: np.ndarray,
    target: np.ndarray,
    columns: np.ndarray,
    parameters: TreeParameters,
    tree_count: int,
    seed: int,
) -> Forest:
    """Fit Breiman's random forest on the `columns` of `features`, with scikit-learn's trees.

    RandomForestRegressor gives the same model, but on tables this small it spends most of its time cloning
    and validating, and one analysis fits a thousand forests. `features` should be standardised: the trees
    work in single precision.
    """
    if not len(columns):
        return Forest(columns, [], float(target.mean()))
    row_count = len(features)
    random_state = np.random.RandomState(seed)
    fit_tree = create_tree_fitter(np.asfortranarray(features[:, columns], np.float32), target, parameters, random_state)
    trees = []
    for _ in range(tree_count):
        bootstrap_rows = random_state.randint(row_count, size=min(row_count, _MAX_ROWS_PER_TREE))
        trees.append(fit_tree(np.bincount(bootstrap_rows, minlength=row_count).astype(float)))
    return Forest(columns, trees, float(target.mean()))


def fit_tuned_forest(
    features: np.ndarray,
    target: np.ndarray,
    blocks: np.ndarray,
    min_correlation: float,
    tree_count: int,
    seed: int,
    tuner: Tuner,
) -> tuple[Forest, TreeParameters]:
    """Filter, tune and fit on the given rows only. Tuning cross-validates over folds of whole `blocks`."""
    columns = filter_features(features, target, min_correlation)
    folds = np.unique(blocks, return_inverse=True)[1] % _TUNING_FOLD_COUNT
    tuning_tree_count = max(5, tree_count // 10)

    def clamp_max_features(parameters: TreeParameters) -> TreeParameters:
        min_fraction = min(1.0, (_MIN_FEATURES_PER_SPLIT + 0.01) / len(columns))
        return parameters._replace(max_features=max(parameters.max_features, min_fraction))

    def compute_validation_rmse(parameters: TreeParameters) -> float:
        parameters = clamp_max_features(parameters)
        squared_error = 0.0
        for fold in range(_TUNING_FOLD_COUNT):
            held_out = folds == fold
            forest = fit_forest(features[~held_out], target[~held_out], columns, parameters, tuning_tree_count, seed)
            squared_error += ((forest.predict(features[held_out]) - target[held_out]) ** 2).sum()
        return float(np.sqrt(squared_error / len(target)))

    parameters = clamp_max_features(tuner(compute_validation_rmse)) if len(columns) else TreeParameters()
    return fit_forest(features, target, columns, parameters, tree_count, seed), parameters
