from dataclasses import replace

from icoterra.errors import InputError
from icoterra.experiments.analysis.grid_quality import GridQuality
from icoterra.experiments.analysis.result import ForestConfig
from icoterra.files import read_json
from icoterra.grid import Grid
from icoterra.pipeline import layout
from icoterra.pipeline.data_hashes import hash_content
from icoterra.pipeline.experiment_inputs import load_experiment
from icoterra.pipeline.experiment_params import GridParams
from icoterra.pipeline.experiment_settings import ExperimentSettings, select_network_settings
from icoterra.pipeline.grids import build_configured_grid
from icoterra.pipeline.layout import PARAMS_FILE
from icoterra.pipeline.plans import TrainingPlan, save_planned_grid, save_sweep_options
from icoterra.pipeline.stage import Stage


def run(stage: Stage) -> None:
    settings = ExperimentSettings(stage.params, stage.item)
    grids = [_get_grid(stage, name, settings.sections.grid) for name in stage.params.projections]
    plan = _create_plan(settings)
    if plan.task_spec.uses_project_images:
        plan = _add_image_inputs(stage, plan)
    load_experiment(plan, grids[0]).check()
    plan.save(stage.output_path)
    save_sweep_options(stage.output_path, settings.sweep_options)
    _create_forest_config(settings).save(stage.output_path)
    for grid in grids:
        save_planned_grid(stage.output_path, grid)


def _get_grid(stage: Stage, name: str, section: GridParams) -> Grid:
    shared = stage.params.grid
    if section.level == shared.level and section.orientation == shared.orientation:
        return GridQuality.load_grid(layout.get_grid_directory(name))
    return build_configured_grid(stage, name, section.level, section.orientation)


def _create_plan(settings: ExperimentSettings) -> TrainingPlan:
    config = settings.create_config()
    tuning = settings.sections.train.tuning
    return TrainingPlan(
        config=config,
        task_spec=settings.task_spec,
        tuning=None if tuning is None else tuning.model_dump(mode="json"),
        settings=settings.select_training_settings(config),
    )


def _add_image_inputs(stage: Stage, plan: TrainingPlan) -> TrainingPlan:
    images = read_json(layout.get_provenance_file("images"))
    weights = read_json(layout.get_provenance_file("pretrained"))
    is_pretrained = not weights["builtin"]
    network = str(plan.config.network)
    if is_pretrained and not select_network_settings(network, {"pretrained": True}):
        raise InputError(
            f"{PARAMS_FILE}: experiment {stage.item}: pretrained weights need train.network: lifted; got {network}."
        )
    sources = {"split": stage.settings["split"], "images": images["title"], "pretrained": weights["title"]}
    paths = [layout.get_data_directory("images"), layout.get_data_directory("pretrained"), layout.SPLIT_FILE]
    hashes = {path.name: hash_content(path) for path in paths}
    return replace(plan, settings=plan.settings | sources, is_pretrained=is_pretrained, input_hashes=hashes)


def _create_forest_config(settings: ExperimentSettings) -> ForestConfig:
    sections = settings.sections
    config = ForestConfig(features=settings.task_spec.features, **sections.forest.model_dump())
    if config.features == "view_quality":
        return replace(config, fov=sections.grid.fov, stages=min(len(sections.train.blocks), sections.grid.level))
    return replace(config, response="error")
