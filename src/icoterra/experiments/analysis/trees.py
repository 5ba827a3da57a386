"""scikit-learn's regression trees, without the estimator's validation, which takes longer than a small tree."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import sklearn
from sklearn.tree import DecisionTreeRegressor

Tree: TypeAlias = Any  # the attribute `tree_` of a DecisionTreeRegressor
# The builder is private to scikit-learn. These releases give the estimator's trees; any other uses the estimator.
_VERIFIED_RELEASES = ("1.8.", "1.9.")


class TreeParameters(NamedTuple):
    """The tuned hyperparameters. With the defaults, the authors' table gives about the R² that they report."""

    max_depth: int = 5
    min_samples_leaf: int = 1
    max_features: float = 0.3


def create_tree_fitter(
    inputs: np.ndarray, target: np.ndarray, parameters: TreeParameters, random_state: np.random.RandomState
) -> Callable[[np.ndarray], Tree]:
    """Return a function from (rows,) float64 sample weights to a tree. `inputs` is (rows, features), in float32."""
    if not sklearn.__version__.startswith(_VERIFIED_RELEASES):
        estimator = DecisionTreeRegressor(**parameters._asdict(), random_state=random_state)
        return lambda sample_weights: estimator.fit(inputs, target, sample_weights).tree_

    from sklearn.tree import _criterion, _splitter, _tree

    row_count, feature_count = inputs.shape
    max_depth, min_samples_leaf, feature_fraction = parameters
    candidate_count = max(1, int(feature_fraction * feature_count))
    criterion = _criterion.MSE(1, row_count)
    splitter = _splitter.BestSplitter(criterion, candidate_count, min_samples_leaf, 0.0, random_state, None)
    builder = _tree.DepthFirstTreeBuilder(splitter, 2 * min_samples_leaf, min_samples_leaf, 0.0, max_depth, 0.0)
    target_column = np.ascontiguousarray(target, float)[:, None]
    class_counts = np.ones(1, np.intp)

    def fit_tree(sample_weights: np.ndarray) -> Tree:
        tree = _tree.Tree(feature_count, class_counts, 1)
        builder.build(tree, inputs, target_column, sample_weights)
        return tree

    return fit_tree
