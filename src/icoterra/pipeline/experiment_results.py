"""Loading the stored results of the grid half of the pipeline."""

from collections.abc import Sequence

from icoterra.experiments.analysis.result import ForestConfig, ForestResult
from icoterra.experiments.results import EvaluationResult, TrainingResult
from icoterra.experiments.study import ExperimentResults
from icoterra.pipeline.layout import get_plan_directory, get_result_directory
from icoterra.pipeline.plans import TrainingPlan, load_planned_grid


def load_experiment_results(experiment: str, grid_names: Sequence[str]) -> ExperimentResults:
    directory = get_plan_directory(experiment)
    return ExperimentResults(
        settings=TrainingPlan.load(directory).settings,
        forest_config=ForestConfig.load(directory),
        grids={name: load_planned_grid(directory, name) for name in grid_names},
        trainings={name: TrainingResult.load(get_result_directory("train", name, experiment)) for name in grid_names},
        evaluations={
            name: EvaluationResult.load(get_result_directory("sweep", name, experiment)) for name in grid_names
        },
        forests={name: ForestResult.load(get_result_directory("forest", name, experiment)) for name in grid_names},
    )
