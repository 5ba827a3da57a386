"""A test set and cross-validation folds that are stratified by class, and keep duplicates together."""

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedGroupKFold

from icoterra.errors import InputError, format_truncated_list
from icoterra.experiments.tasks.images.duplicates import group_duplicates
from icoterra.io.images import ImageSet

TEST = -1
_TEST_DIVISOR = 5  # the test set is a fifth


def split_images(images: ImageSet, folds: int, seed: int) -> pd.DataFrame:
    """Return one row for each image: `name`, `class`, duplicate `group`, and `fold`, which is `TEST` for a fifth."""
    groups = group_duplicates(images.pixels)
    table = pd.DataFrame({"name": images.names, "class": images.classes[images.labels], "group": groups})
    min_count = max(int(np.ceil(folds * _TEST_DIVISOR / (_TEST_DIVISOR - 1))), _TEST_DIVISOR)
    group_counts = table.groupby("class")["group"].nunique()
    small_classes = group_counts[group_counts < min_count]
    if len(small_classes):
        actual = format_truncated_list(f"{name} has {count}" for name, count in small_classes.items())
        raise InputError(f"A test set and {folds} folds need {min_count} distinct images in each class, but {actual}.")
    is_in_folds = _assign_folds(images.labels, groups, _TEST_DIVISOR, seed) > 0
    table["fold"] = TEST
    table.loc[is_in_folds, "fold"] = _assign_folds(images.labels[is_in_folds], groups[is_in_folds], folds, seed)
    return table


def _assign_folds(labels: np.ndarray, groups: np.ndarray, fold_count: int, seed: int) -> np.ndarray:
    folds = np.empty(len(labels), int)
    splitter = StratifiedGroupKFold(fold_count, shuffle=True, random_state=seed)
    for fold, (_, rows) in enumerate(splitter.split(labels, labels, groups)):
        folds[rows] = fold
    return folds
