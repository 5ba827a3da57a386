"""Feature weights of a random forest, with confidence intervals and controls such as position alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from icoterra.experiments.analysis.comparison import Estimate
from icoterra.experiments.analysis.correlation import standardise_columns, tabulate_correlations
from icoterra.experiments.analysis.forest import (
    Forest,
    TreeParameters,
    Tuner,
    filter_features,
    fit_forest,
    fit_tuned_forest,
)
from icoterra.experiments.analysis.holdout import (
    BLOCK_COUNT,
    BlockBootstrap,
    assign_blocks,
    compute_interval,
    group_copies,
    locate_groups,
    sort_from_northwest,
)
from icoterra.experiments.analysis.result import ForestAnalysis
from icoterra.experiments.analysis.verdict import format_verdict
from icoterra.grid.sphere import to_vectors
from icoterra.threads import map_in_threads

FORMAT_VERSION = 1
NON_FEATURE_COLUMNS = ("cell", "face", "i", "j", "lon", "lat")
_CONTROL_PARAMETERS = TreeParameters(max_depth=6, min_samples_leaf=3, max_features=0.5)
_RESAMPLE_COUNT = 60
_PERMUTATION_COUNT = 5
_PARTIAL_DEPENDENCE_ROW_COUNT = 200


@dataclass(frozen=True)
class ForestSettings:
    min_correlation: float = 0
    trees: int = 100
    repeats: int = 8  # the number of random 80/20 splits
    seed: int = 0


def get_family(feature: str) -> str:
    """Return the name of `feature` up to its first underscore."""
    return feature.split("_")[0]


def analyse_table(
    table: pd.DataFrame, target: str, settings: ForestSettings, tuner: Tuner, controls: Sequence[str] = ()
) -> ForestAnalysis:
    """Fit and validate forests that predict the column `target`. docs/methods.md explains each step.

    Args:
        table: Every column except `target`, `controls` and `NON_FEATURE_COLUMNS` is a feature.
        target: The name of the response column.
        settings: The filter, the size of the forests and the seed.
        tuner: Selects each forest's hyperparameters. Its first call is for the forest on all rows.
        controls: Columns whose predictive skill is compared with that of the features.
    """
    feature_names = [name for name in table if name not in (target, *controls, *NON_FEATURE_COLUMNS)]
    groups = group_copies(table[feature_names].to_numpy(float))
    unique_rows = _find_unique_rows(table, target, groups)
    summary: dict[str, Any] = {
        "format": FORMAT_VERSION,
        "target": target,
        "rows": len(unique_rows),
        "copies_dropped": len(table) - len(unique_rows),
        "geometries": int(groups.max()) + 1,
        "min_correlation": settings.min_correlation,
        "kept": [],
        "dropped": [],
        "skill": False,
        "weights": {},
        "permutation": {},
        "r2_random": None,
        "r2_blocked": None,
        "r2_position": None,
    }
    table = table.take(unique_rows).reset_index(drop=True)
    groups = groups[unique_rows]
    if summary["geometries"] < BLOCK_COUNT or not standardise_columns(table[target].to_numpy(float)).any():
        return ForestAnalysis(summary | {"verdict": format_verdict(summary)})

    analyser = _TableAnalyser(table, feature_names, target, groups, settings, tuner)
    forest, parameters = analyser.fit(np.ones(len(table), bool))
    summary["kept"] = [feature_names[column] for column in forest.columns]
    summary["dropped"] = [name for name in feature_names if name not in summary["kept"]]
    summary["forest"] = parameters._asdict()
    summary |= analyser.evaluate_random_splits()

    block_forests = analyser.fit_block_forests()
    predictions = analyser.predict_held_out(block_forests, analyser.features)
    r2 = analyser.bootstrap.compute_r2(predictions)
    summary["r2_held_out"] = r2
    summary["skill"] = bool(forest.trees) and r2["low"] > 0
    summary["controls"] = analyser.evaluate_controls(controls, block_forests)
    if _has_coordinates(table):
        summary["r2_blocked"] = r2["value"]
        summary["r2_position"] = summary["controls"]["position"]["alone"]["value"]
    tables = {
        "rows": table.assign(block=analyser.blocks, held_out_prediction=predictions),
        "correlations": tabulate_correlations(table[feature_names], analyser.target, groups, analyser.points),
    }
    if summary["skill"]:
        summary |= analyser.estimate_weights(forest, parameters)
        summary["permutation"] = analyser.estimate_permutation_importances(forest, block_forests, predictions)
        tables["partial_dependence"] = analyser.compute_partial_dependence(forest)
    return ForestAnalysis(summary | {"verdict": format_verdict(summary)}, tables)


def _has_coordinates(table: pd.DataFrame) -> bool:
    return "lat" in table and "lon" in table


def _find_unique_rows(table: pd.DataFrame, target: str, groups: np.ndarray) -> np.ndarray:
    """Return the index of one row for each pair of a group and a response. Copies with another response remain."""
    if _has_coordinates(table):
        order = sort_from_northwest(table["lon"].to_numpy(), table["lat"].to_numpy())
    else:
        order = np.arange(len(table))
    is_duplicate = pd.DataFrame({"group": groups, "response": table[target].to_numpy()}).take(order).duplicated()
    return np.sort(order[~is_duplicate])


class _TableAnalyser:
    """One table with its validation blocks. Without coordinates, the blocks are random sets of groups.

    The methods draw from one random generator, so their results depend on the order of the calls.
    """

    def __init__(
        self,
        table: pd.DataFrame,
        feature_names: list[str],
        target: str,
        groups: np.ndarray,
        settings: ForestSettings,
        tuner: Tuner,
    ) -> None:
        self.table = table
        self.feature_names = feature_names
        self.groups = groups
        self.settings = settings
        self.tuner = tuner
        self.features = standardise_columns(table[feature_names].to_numpy(float))
        self.target = table[target].to_numpy(float)
        self.rng = np.random.default_rng(settings.seed)
        self.points = None
        if _has_coordinates(table):
            self.points = locate_groups(groups, table["lon"].to_numpy(), table["lat"].to_numpy())
            self.blocks = assign_blocks(self.points)[groups]
        else:
            self.blocks = self.rng.permutation(groups.max() + 1)[groups] % BLOCK_COUNT
        self.bootstrap = BlockBootstrap(self.target, self.blocks, settings.seed)
        families = np.array([get_family(name) for name in feature_names])
        self.family_masks = {str(family): families == family for family in dict.fromkeys(families)}

    def fit(self, row_mask: np.ndarray) -> tuple[Forest, TreeParameters]:
        return fit_tuned_forest(
            self.features[row_mask],
            self.target[row_mask],
            self.blocks[row_mask],
            self.settings.min_correlation,
            self.settings.trees,
            self.settings.seed,
            self.tuner,
        )

    def fit_block_forests(self) -> list[Forest]:
        """Return for each block a forest that was filtered, tuned and fitted without it."""
        row_masks = (self.blocks != block for block in range(BLOCK_COUNT))
        return [forest for forest, _ in map_in_threads(self.fit, row_masks)]

    def select_families(self, forest: Forest) -> dict[str, np.ndarray]:
        """Return the column masks of the families in `forest`. A filtered family's weight is undefined, not 0."""
        return {family: mask for family, mask in self.family_masks.items() if mask[forest.columns].any()}

    def predict_held_out(self, block_forests: list[Forest], features: np.ndarray) -> np.ndarray:
        """Predict each block's rows with the forest that was fitted without them."""
        predictions = np.empty(len(features))
        for block, forest in enumerate(block_forests):
            predictions[self.blocks == block] = forest.predict(features[self.blocks == block])
        return predictions

    def evaluate_random_splits(self) -> dict[str, float]:
        """Repeat the grid study's protocol. It is optimistic, because a test row's neighbours are training rows."""
        group_count = self.groups.max() + 1
        test_masks = [self.rng.permutation(group_count)[self.groups] % 5 == 0 for _ in range(self.settings.repeats)]
        fits = map_in_threads(self.fit, [~test_mask for test_mask in test_masks])
        statistics = []  # (repeats, training and test rows, MSE and variance)
        for test_mask, (forest, _) in zip(test_masks, fits, strict=True):
            squared_errors = (forest.predict(self.features) - self.target) ** 2
            statistics.append(
                [
                    (squared_errors[mask].mean(), self.target[mask].var() or self.target.var())
                    for mask in (~test_mask, test_mask)
                ]
            )
        mse, variance = np.moveaxis(np.array(statistics), -1, 0)
        r2 = 1 - mse / variance
        rmse = np.sqrt(mse).mean(axis=0)
        return {
            "r2_train": r2[:, 0].mean(),
            "r2_random": r2[:, 1].mean(),
            "r2_random_std": r2[:, 1].std(ddof=1),
            "rmse_train": rmse[0],
            "rmse_random": rmse[1],
        }

    def evaluate_controls(self, controls: Sequence[str], block_forests: list[Forest]) -> dict[str, dict[str, Estimate]]:
        """Return each control's held-out R² as `alone`, and its increase by the filtered features as `added`."""
        inputs = {name: standardise_columns(self.table[[name]].to_numpy(float)) for name in controls}
        baselines = {name: self._predict_from_control(values) for name, values in inputs.items()}
        if self.points is not None:
            inputs["position"], baselines["position"] = self._select_position_control()
        if len(inputs) > 1:
            inputs["all controls"] = np.hstack(list(inputs.values()))
            baselines["all controls"] = self._predict_from_control(inputs["all controls"])
        return {
            name: {
                "alone": self.bootstrap.compute_r2(baselines[name]),
                "added": self.bootstrap.compute_gain(
                    self._predict_from_control(values, block_forests), baselines[name]
                ),
            }
            for name, values in inputs.items()
        }

    def _select_position_control(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the inputs and held-out predictions of latitude or of the full position, whichever is better."""
        lon = self.table["lon"].to_numpy()
        lat = self.table["lat"].to_numpy()
        latitude = np.column_stack([lat, np.abs(lat)])
        position = np.hstack([latitude, to_vectors(lon, lat)[:, :2]])
        candidates = [(values, self._predict_from_control(values)) for values in (latitude, position)]
        return min(candidates, key=lambda candidate: ((candidate[1] - self.target) ** 2).sum())

    def _predict_from_control(self, control: np.ndarray, block_forests: list[Forest] | None = None) -> np.ndarray:
        """Return held-out predictions from `control`, plus the columns that `block_forests` use if it is given."""
        features = np.hstack([self.features, control])
        control_columns = len(self.feature_names) + np.arange(control.shape[1])
        tree_count = self.settings.trees // 3
        seed = self.settings.seed

        def fit_without_block(block: int) -> Forest:
            rows = self.blocks != block
            columns = np.r_[block_forests[block].columns, control_columns] if block_forests else control_columns
            return fit_forest(features[rows], self.target[rows], columns, _CONTROL_PARAMETERS, tree_count, seed)

        return self.predict_held_out(list(map_in_threads(fit_without_block, range(BLOCK_COUNT))), features)

    def estimate_weights(self, forest: Forest, parameters: TreeParameters) -> dict[str, dict[str, Estimate]]:
        """Return impurity weights by family and by feature. Each block resample repeats the filter and the fit."""
        resamples = [self.rng.integers(BLOCK_COUNT, size=BLOCK_COUNT) for _ in range(_RESAMPLE_COUNT)]
        feature_count = len(self.feature_names)

        def compute_resample_importances(index: int) -> np.ndarray:
            rows = np.concatenate([np.flatnonzero(self.blocks == block) for block in resamples[index]])
            features = self.features[rows]
            target = self.target[rows]
            columns = filter_features(features, target, self.settings.min_correlation)
            resample_forest = fit_forest(features, target, columns, parameters, self.settings.trees // 2, seed=index)
            return resample_forest.compute_importances(feature_count)

        resample_importances = map_in_threads(compute_resample_importances, range(_RESAMPLE_COUNT))
        importances = np.array([forest.compute_importances(feature_count), *resample_importances])
        return {
            "weights": {
                family: compute_interval(importances[:, mask].sum(axis=1))
                for family, mask in self.select_families(forest).items()
            },
            "feature_weights": {
                self.feature_names[column]: compute_interval(importances[:, column]) for column in forest.columns
            },
        }

    def estimate_permutation_importances(
        self, forest: Forest, block_forests: list[Forest], predictions: np.ndarray
    ) -> dict[str, Estimate]:
        """Return by family the decrease in the R² of the held-out `predictions` when its rows are permuted.

        The permutation is over the whole table: within one block, a smooth feature is almost constant.
        """
        permutations = [self.features[self.rng.permutation(len(self.target))] for _ in range(_PERMUTATION_COUNT)]
        importances = {}
        for family, mask in self.select_families(forest).items():
            baselines = [
                self.predict_held_out(block_forests, np.where(mask, permuted, self.features))
                for permuted in permutations
            ]
            importances[family] = self.bootstrap.compute_gain(predictions, np.array(baselines))
        return importances

    def compute_partial_dependence(self, forest: Forest) -> pd.DataFrame:
        """Return the mean prediction over a sample of rows, with each feature set to a range of its quantiles."""
        sample = self.features[self.rng.permutation(len(self.target))[:_PARTIAL_DEPENDENCE_ROW_COUNT]]
        quantiles = np.linspace(0.05, 0.95, 25)
        curves = []
        for column in forest.columns:
            name = self.feature_names[column]
            inputs = np.repeat(sample[None], len(quantiles), axis=0)
            inputs[..., column] = np.quantile(self.features[:, column], quantiles)[:, None]
            predictions = forest.predict(inputs.reshape(-1, sample.shape[1])).reshape(len(quantiles), -1)
            values = np.quantile(self.table[name], quantiles)
            curves.append(pd.DataFrame({"feature": name, "value": values, "response": predictions.mean(axis=1)}))
        return pd.concat(curves, ignore_index=True)
