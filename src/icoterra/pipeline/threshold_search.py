"""Tuning the initial thresholds of a climate network, their widths and their learning-rate factors."""

from functools import partial
from typing import Any, TypeVar

from optuna.distributions import FloatDistribution

from icoterra.climate.data.samples import Samples
from icoterra.climate.models.settings import ConvolutionalSettings, EnsembleSettings
from icoterra.climate.models.training import CoverTrainingModule
from icoterra.pipeline.trials import Space
from icoterra.pipeline.tuning import Search
from icoterra.training.config import Device
from icoterra.training.loop import Trainer

Settings = TypeVar("Settings", bound=ConvolutionalSettings | EnsembleSettings)
_GROUPS = ("temperature", "water")
_LIST_FIELDS = ("thresholds", "widths")


def create_threshold_search(
    settings: ConvolutionalSettings | EnsembleSettings, samples: Samples, seed: int, device: Device
) -> Search:
    """Return a search whose subjects are folds, and whose first trial has the values of `settings`."""
    assert settings.tuning
    initial_values = _flatten_tuned_values(settings.model_dump())
    space: Space = {name: _create_distribution(name, value) for name, value in initial_values.items()}
    trial_settings = settings.model_copy(update={"epochs": settings.tuning.epochs})
    create_trainer = partial(_create_trainer, trial_settings, samples, seed, device)
    return Search(create_trainer, space, initial_values, settings.tuning.trials, seed)


def apply_trial_values(settings: Settings, values: dict[str, float]) -> Settings:
    """Return a copy of `settings` with a trial's `values`, whose keys are dotted names such as "water.widths.0"."""
    fields = settings.model_dump()
    for group in _GROUPS:
        fields[group]["rate_factor"] = values[f"{group}.rate_factor"]
        for field in _LIST_FIELDS:
            fields[group][field] = [values[f"{group}.{field}.{index}"] for index in range(len(fields[group][field]))]
    return settings.model_validate(fields)  # type: ignore[return-value]


def _flatten_tuned_values(fields: dict[str, Any]) -> dict[str, float]:
    values = {f"{group}.rate_factor": fields[group]["rate_factor"] for group in _GROUPS}
    for group in _GROUPS:
        for field in _LIST_FIELDS:
            values |= {f"{group}.{field}.{index}": value for index, value in enumerate(fields[group][field])}
    return values


def _create_distribution(name: str, initial_value: float) -> FloatDistribution:
    """Return a range around `initial_value`: ±5 °C for a temperature threshold, and otherwise a ratio."""
    if name.startswith("temperature.thresholds"):
        return FloatDistribution(initial_value - 5, initial_value + 5)
    max_ratio = 5 if name.endswith("rate_factor") else 2
    return FloatDistribution(initial_value / max_ratio, initial_value * max_ratio, log=True)


def _create_trainer(
    settings: ConvolutionalSettings | EnsembleSettings,
    samples: Samples,
    seed: int,
    device: Device,
    fold: int,
    values: dict[str, float],
) -> Trainer:
    training, validation, _ = samples.split(fold)
    return Trainer(CoverTrainingModule(apply_trial_values(settings, values), training, validation, device), seed)
