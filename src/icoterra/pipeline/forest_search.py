"""The forest analysis with Optuna as its tuner."""

from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd
from optuna import Trial
from optuna.distributions import FloatDistribution, IntDistribution

from icoterra.experiments.analysis.result import ForestAnalysis
from icoterra.experiments.analysis.trees import TreeParameters
from icoterra.experiments.analysis.weights import ForestSettings, analyse_table
from icoterra.pipeline.trials import Space, TrialResult, run_trial, select_best_trial

_SPACE: Space = {
    "max_depth": IntDistribution(2, 10),
    "min_samples_leaf": IntDistribution(1, 20, log=True),
    "max_features": FloatDistribution(0.1, 0.7),
}


def run_tuned_analysis(
    table: pd.DataFrame, target: str, settings: ForestSettings, trials: int, controls: Sequence[str] = ()
) -> tuple[ForestAnalysis, list[TrialResult]]:
    """Analyse `table` with a search of `trials` trials for each forest.

    Returns the analysis, and the trials of the forest that is fitted to all rows.
    """
    searches: list[list[TrialResult]] = []

    def tune_forest(compute_validation_error: Callable[[TreeParameters], float]) -> TreeParameters:
        def evaluate_trial(values: dict[str, Any], _: Trial) -> float:
            return compute_validation_error(TreeParameters(**values))

        results: list[TrialResult] = []
        for index in range(trials):
            fixed_values = TreeParameters()._asdict() if index == 0 else None
            results.append(run_trial(evaluate_trial, _SPACE, results, settings.seed + index, fixed_values))
        searches.append(results)
        return TreeParameters(**select_best_trial(results).settings)

    analysis = analyse_table(table, target, settings, tune_forest, controls)
    return analysis, searches[0] if analysis.summary["kept"] else []
