from functools import partial

from icoterra.experiments.analysis.features import build_feature_tables
from icoterra.experiments.analysis.result import ForestConfig, ForestResult
from icoterra.experiments.analysis.weights import ForestSettings
from icoterra.experiments.naming import qualify_name
from icoterra.experiments.results import EvaluationResult
from icoterra.pipeline.executor import run_with_progress
from icoterra.pipeline.forest_search import run_tuned_analysis
from icoterra.pipeline.layout import get_plan_directory, get_result_directory
from icoterra.pipeline.plans import load_planned_grid
from icoterra.pipeline.stage import Stage
from icoterra.pipeline.tracking.experiment_records import build_forest_record
from icoterra.pipeline.tracking.records import write_runs
from icoterra.pipeline.tracking.tracker import Tracker
from icoterra.pipeline.trials import build_trial_records

_CONTROLS = ["seam"]


def run(stage: Stage) -> None:
    plan_directory = get_plan_directory(stage.experiment)
    grid = load_planned_grid(plan_directory, stage.item)
    config = ForestConfig.load(plan_directory)
    locations = EvaluationResult.load_table(get_result_directory("sweep", stage.item, stage.experiment))
    if locations.empty:
        ForestResult().save(stage.output_path)
        write_runs(stage.output_path, [])
        print("This task's errors have no location on the sphere, so there is nothing to weigh.")
        return
    table, variants = build_feature_tables(grid, locations, config)
    settings = ForestSettings(config.min_correlation, config.trees, config.repeats, config.seed)
    tasks = [
        partial(run_tuned_analysis, columns, config.response, settings, config.trials, _CONTROLS)
        for columns in variants.values()
    ]
    with Tracker(stage.name) as tracker:
        title = f"{qualify_name(stage.item, stage.experiment)} forest"
        analyses, trials = zip(*run_with_progress(title, tasks), strict=True)
        result = ForestResult(table, dict(zip(variants, analyses, strict=True)))
        result.save(stage.output_path)
        parent = build_forest_record(stage, config, result)
        tracker.record(stage.output_path, [parent, *build_trial_records(parent, trials[0], "val_rmse")])
    print(result.main_analysis.summary["verdict"])
