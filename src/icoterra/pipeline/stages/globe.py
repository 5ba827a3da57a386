from functools import partial

import xarray as xr

from icoterra.climate.data.samples import Samples
from icoterra.climate.models.networks import ClimateNetwork
from icoterra.climate.spatial_context.comparison import CONTROL
from icoterra.climate.spatial_context.land import LandCells
from icoterra.climate.spatial_context.training import GlobeTrainingModule
from icoterra.climate.study import CoverResult, get_model_file
from icoterra.pipeline.climate_data import load_samples, read_climate_sources
from icoterra.pipeline.cover_fits import advance_fit, save_networks
from icoterra.pipeline.epochs import Job, train_runs
from icoterra.pipeline.grids import build_configured_grid
from icoterra.pipeline.layout import NORMALS_FILE, get_climate_directory
from icoterra.pipeline.stage import Stage
from icoterra.pipeline.tracking.climate_records import build_cover_records, create_cover_record, create_fit_record
from icoterra.pipeline.tracking.tracker import Tracker
from icoterra.training.checkpoints import Checkpoint
from icoterra.training.loop import Trainer


def run(stage: Stage) -> None:
    climate = stage.params.climate
    settings = stage.params.globe_model
    samples = load_samples().select_latest_period()
    with xr.open_dataset(NORMALS_FILE) as normals:
        land = LandCells.from_normals(normals.sel(period=samples.period[0]))
    grid = None
    if stage.item != CONTROL:
        grid = build_configured_grid(stage, stage.item, settings.level, stage.params.grid.orientation)
    cell_count = 0 if grid is None else len(grid)
    modules = {}
    for fold in climate.folds:
        pointwise = ClimateNetwork.load(get_model_file(get_climate_directory(settings.network), fold))
        training, validation, _ = samples.split(fold)
        modules[fold] = GlobeTrainingModule(settings, pointwise, grid, land, training, validation, climate.device)
    params = {"projection": stage.item, "cells": cell_count, **stage.settings, **read_climate_sources()}
    parent = create_cover_record(stage, params)
    children = [create_fit_record(parent, fold, params, initial_thresholds={}) for fold in modules]
    with Tracker(stage.name) as tracker:
        tracker.update(parent)
        advance = partial(_run_job, modules, samples, climate.seed)
        checkpoints = train_runs(stage, tracker, children, advance, settings.epochs, climate.device)
        result = CoverResult(folds=save_networks(checkpoints, stage.output_path), grid_cell_count=cell_count)
        result.save(stage.output_path)
        records = build_cover_records(parent, children, result, stage.output_path, [len(land.lat), len(land.lon)])
        tracker.record(stage.output_path, records)


def _run_job(modules: dict[int, GlobeTrainingModule], samples: Samples, seed: int, job: Job) -> Checkpoint:
    index, state = job
    fold, module = list(modules.items())[index]
    return advance_fit(Trainer(module, (seed, fold)), state, module.predict, samples, fold)
