from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from icoterra.climate.data.samples import Samples
from icoterra.climate.models.metrics import validate_cover
from icoterra.climate.models.networks import ClimateNetwork
from icoterra.climate.models.settings import (
    ClimateModelSettings,
    ConvolutionalSettings,
    EnsembleSettings,
    FitFunctionSettings,
)
from icoterra.climate.models.training import CoverTrainingModule
from icoterra.climate.study import CoverResult
from icoterra.pipeline.climate_data import load_samples, read_climate_sources
from icoterra.pipeline.cover_fits import advance_fit, save_networks, score_fit, split_samples
from icoterra.pipeline.epochs import Job, train_runs
from icoterra.pipeline.stage import Stage
from icoterra.pipeline.threshold_search import apply_trial_values, create_threshold_search
from icoterra.pipeline.tracking.climate_records import build_cover_records, create_cover_record, create_fit_record
from icoterra.pipeline.tracking.tracker import Tracker
from icoterra.pipeline.trials import TrialResult, build_trial_records, select_best_trial
from icoterra.registry import is_user_defined, load_component
from icoterra.training.checkpoints import Checkpoint
from icoterra.training.config import Device
from icoterra.training.loop import Trainer


class _FitPlan(NamedTuple):
    settings: ClimateModelSettings
    fold: int | None  # None fits on all blocks


def run(stage: Stage) -> None:
    climate = stage.params.climate
    settings = stage.params.climate_models[stage.item]
    samples = load_samples()
    params = {"model": stage.item, "seed": climate.seed, **settings.model_dump(), **read_climate_sources()}
    parent = create_cover_record(stage, params | {"folds": climate.folds}, [settings.kind])
    with Tracker(stage.name) as tracker:
        tracker.update(parent)
        plans, trials_by_fold = _plan_fits(stage, settings, samples)
        thresholds = [_get_initial_thresholds(plan.settings) for plan in plans]
        children = [
            create_fit_record(parent, plan.fold, params | plan.settings.model_dump(), initial_thresholds)
            for plan, initial_thresholds in zip(plans, thresholds, strict=True)
        ]
        advance = partial(_run_job, samples, climate.seed, climate.device, plans)
        epoch_count = getattr(settings, "epochs", 1)
        is_local = is_user_defined(settings.kind)
        checkpoints = train_runs(stage, tracker, children, advance, epoch_count, climate.device, is_local)
        *folds, all_blocks = save_networks(checkpoints, stage.output_path)
        result = CoverResult(folds=folds, all_blocks=all_blocks, initial_thresholds=thresholds[0])
        result.save(stage.output_path)
        records = build_cover_records(parent, children, result, stage.output_path)
        for child, trials in zip(children, trials_by_fold, strict=False):
            records += build_trial_records(child, trials, "val_loss")
        tracker.record(stage.output_path, records)


def _plan_fits(
    stage: Stage, settings: ClimateModelSettings, samples: Samples
) -> tuple[list[_FitPlan], list[list[TrialResult]]]:
    """Return each fold's settings after any tuning, then the first fold's again for all blocks; and the trials."""
    climate = stage.params.climate
    plans = [_FitPlan(settings, fold) for fold in climate.folds]
    trials_by_fold = []
    if isinstance(settings, ConvolutionalSettings | EnsembleSettings) and settings.tuning:
        search = create_threshold_search(settings, samples, climate.seed, climate.device)
        trials_by_fold = search.run(climate.folds, stage.checkpoint_directory, climate.device)
        plans = [
            _FitPlan(apply_trial_values(settings, select_best_trial(trials).settings), fold)
            for fold, trials in zip(climate.folds, trials_by_fold, strict=True)
        ]
    return [*plans, _FitPlan(plans[0].settings, None)], trials_by_fold


def _get_initial_thresholds(settings: ClimateModelSettings) -> dict[str, float]:
    return {} if isinstance(settings, FitFunctionSettings) else ClimateNetwork(settings).get_named_thresholds()


def _run_job(samples: Samples, seed: int, device: Device, plans: Sequence[_FitPlan], job: Job) -> Checkpoint:
    """Train a network until its next checkpoint, or fit any other model at once."""
    index, state = job
    settings, fold = plans[index]
    training, validation, _ = split_samples(samples, fold)
    if isinstance(settings, FitFunctionSettings):
        model = load_component("climate model", settings.kind)(training, seed, **settings.model_extra or {})
        fit = score_fit(partial(_predict_cover, settings.kind, model), samples, fold, history=[])
        return Checkpoint([], True, b"", result=(None, fit))
    trainer = Trainer(CoverTrainingModule(settings, training, validation, device), seed)
    return advance_fit(
        trainer, state, lambda network, subset: _predict_cover(settings.kind, network.predict, subset), samples, fold
    )


def _predict_cover(kind: str, predict: Callable[[np.ndarray], np.ndarray], samples: Samples) -> np.ndarray:
    return validate_cover(predict(samples.normals), samples, kind)
