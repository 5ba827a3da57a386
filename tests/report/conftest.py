"""Synthetic results with planted answers. They pass through their files, as the pipeline's do."""

import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from icoterra import Grid, Metric, TaskSpec
from icoterra.climate.maps import classify_maps
from icoterra.climate.spatial_context.comparison import compare_models
from icoterra.climate.study import ClassifierResult, ClimateSummary, CoverFit, CoverResult
from icoterra.climate.types.classifier import Classifier
from icoterra.experiments.analysis.grid_quality import GridQuality
from icoterra.experiments.analysis.result import ForestConfig, ForestResult
from icoterra.experiments.results import EvaluationResult, TaskFigure, TrainedRun, TrainingResult
from icoterra.experiments.study import ExperimentResults, summarize_study
from icoterra.grid.export import build_position_table
from icoterra.report.inputs import ClimateStudyInputs, GridStudyInputs

RUN_COUNT = 3
SAMPLE_COUNT = 60
KELVIN_SPEC = TaskSpec(metric=Metric("mean_absolute_error", unit="K"), description="planted errors")


@pytest.fixture(scope="session")
def reload_result(tmp_path_factory):
    def save_and_load(result, file_name=""):
        path = tmp_path_factory.mktemp("result") / file_name
        result.save(path)
        return type(result).load(path)

    return save_and_load


@pytest.fixture(scope="session")
def create_results(reload_result):
    """A function from each grid's mean error to an experiment's results, with noise of 0.01 on each sample."""
    rng = np.random.default_rng(0)

    def draw_values(mean):
        return rng.normal(mean, 0.01, (RUN_COUNT, SAMPLE_COUNT))

    def create(errors, task_spec=KELVIN_SPEC, level=2, gap=None, figure_title=None, **train):
        grids = {name: Grid(name, level) for name in errors}
        history = [{task_spec.metric.validation_key: value} for value in (0.5, 0.3)]
        runs = [TrainedRun(f"fold-0-seed-{seed}", 0, seed, history, 1) for seed in range(RUN_COUNT)]
        evaluations = {}
        for name, grid in grids.items():
            evaluation = EvaluationResult(
                task_spec=task_spec,
                cell_count=len(grid),
                folds=np.zeros(RUN_COUNT, int),
                errors=draw_values(errors[name]),
                groups=np.arange(SAMPLE_COUNT),
                chance=0.8,
                table=build_position_table(grid).assign(error=errors[name], accuracy=1 - errors[name]),
                sample_metrics={} if gap is None else {"latitude_gap": draw_values(gap)},
                figures=[render_figure(figure_title)] if figure_title else [],
            )
            evaluations[name] = reload_result(evaluation)
        forest_settings = {"min_correlation": 0, "trees": 10, "trials": 1, "repeats": 2, "seed": 0}
        return ExperimentResults(
            settings={
                "task": "planted",
                "grid": {"level": level},
                "train": {"network": "dense", "roll": False} | train,
            },
            forest_config=ForestConfig(features=task_spec.features, response="error", **forest_settings),
            grids=grids,
            trainings=dict.fromkeys(grids, reload_result(TrainingResult(task_spec.metric, runs))),
            evaluations=evaluations,
            forests=dict.fromkeys(grids, reload_result(ForestResult())),
        )

    return create


def render_figure(title):
    figure = Figure((4, 1))
    files = {suffix: io.BytesIO() for suffix in ("png", "pdf")}
    for suffix, file in files.items():
        figure.savefig(file, format=suffix, dpi=150)
    return TaskFigure(title, files["png"].getvalue(), files["pdf"].getvalue())


@pytest.fixture(scope="session")
def create_study(reload_result):
    def create(**experiments):
        grids = next(iter(experiments.values())).grids
        summary = reload_result(summarize_study(experiments), "comparison.json")
        qualities = {name: reload_result(GridQuality.from_grid(grid, 100)) for name, grid in grids.items()}
        return GridStudyInputs(experiments=experiments, summary=summary, qualities=qualities)

    return create


@pytest.fixture(scope="session")
def climate_study(planet, reload_result):
    """The maps and types are those of the shipped classifier on the demo planet. The scores are made up."""
    classifier = Classifier.load()
    normals, cover = (dataset.isel(period=-1, drop=True) for dataset in planet)
    rng = np.random.default_rng(0)
    thresholds = [{"temperature_threshold_1_celsius": epoch, "water_threshold_1_mm": 10 + epoch} for epoch in range(5)]
    fits = [
        CoverFit(
            fold=fold,
            cells=40,
            scores={"loss": 0.2, "accuracy": 0.7, "kappa": 0.6},
            losses=rng.uniform(0.1, 0.3, 40),
            history=thresholds[1:],
            confusion=np.eye(14, dtype=int).tolist(),
        )
        for fold in (0, None)
    ]
    model = reload_result(CoverResult(folds=fits[:1], all_blocks=fits[1], initial_thresholds=thresholds[0]))
    cells = pd.DataFrame({"lon": np.arange(40) % 10 * 10 + 5, "lat": 5, "fold": 0})
    losses = model.held_out_losses
    comparison, changes = compare_models(pd.DataFrame({"isea": 0.9 * losses}), pd.DataFrame({"net": losses}), cells)
    comparison["models"]["isea"]["cells"] = 640
    measures = ("cover", "temperature", "precipitation")
    type_metrics = {f"{scheme}_{measure}": 0.5 for scheme in ("types12", "koppen30") for measure in measures}
    summary = ClimateSummary(
        is_synthetic=True,
        model_metrics={"net": model.metrics},
        globe_metrics={},
        type_metrics=type_metrics,
        globe_comparison=comparison,
        block_changes=changes,
    )
    scores = pd.DataFrame({"fold": [0], "source": "joint", "scheme": 12, "cover": 0.5})
    result = ClassifierResult(
        card={"scores": type_metrics}, schemes={"12": classifier.schemes["12"].types}, scores=scores
    )
    return ClimateStudyInputs(
        summary=reload_result(summary),
        models={"net": model},
        model_kinds={"net": "thresholds"},
        method_scores={"net": scores.rename(columns={"scheme": "types"}).assign(algorithm="kmeans")},
        classifier=reload_result(result),
        classifier_network="net",
        type_maps={12: classify_maps(normals, classifier, 12).expand_dims(period=[2000])},
        normals=normals,
        land_fraction=1 - cover["water"],
    )
