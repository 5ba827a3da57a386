"""Forecasting a user's series, or predicting some of its variables from others."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xarray as xr
from torch import Tensor, nn

from icoterra.experiments.forecast_results import ForecastResult
from icoterra.experiments.tasks.base import Arrays, Scores
from icoterra.experiments.tasks.error_sums import merge_sums
from icoterra.experiments.tasks.fields.dataset import ForecastDataset, WindowOptions
from icoterra.experiments.tasks.fields.evaluation import ForecastEvaluator
from icoterra.experiments.tasks.fields.forecaster import Forecaster
from icoterra.experiments.tasks.fields.regridding import Weights, average_to_cells, compute_weights
from icoterra.experiments.tasks.fields.splits import Date, SplitOptions
from icoterra.experiments.tasks.spec import TaskSpec
from icoterra.experiments.tasks.supervised import SupervisedModule, Task, split_rows, stack_networks
from icoterra.grid import Grid
from icoterra.nn.losses import compute_weighted_mean
from icoterra.training.checkpoints import EpochMetrics
from icoterra.training.config import Precision, TrainingConfig
from icoterra.training.hardware import enable_autocast, move_to_device, resolve_device
from icoterra.training.loop import BatchLoss, TrainingModule

_SINGLE_STEP_FRACTION = 0.9  # of the optimiser's steps; the rest train on `rollout_steps`
_TEST_GROUP_COUNT = 10  # periods that count as independent
_STEPS_PER_SHARD = 1024
_CELLS_PER_BATCH = 2**14
_VALUES_PER_BATCH = 2**23
Data = str | Path | xr.Dataset


class FieldTask(Task):
    """Its error is area-weighted on the series' own lattice, as a fraction of that of the training period's normals.

    Args:
        grid: The grid of the network.
        data: A NetCDF file, a Zarr store, a directory, a glob pattern or a Dataset, or a list of them.
        inputs: The variables that the network reads; by default, all. Each pressure level is a channel.
        targets: The variables that it predicts; by default, the inputs.
        history: The count of steps that it reads.
        lead: The count of steps from the last of them to the targets. With 0, it predicts some variables from others.
        validation: The fraction of the series that validates, after the training period; by default, 0.1.
        test: The fraction that tests, at the end; by default, 0.2.
        validation_start: The first date of validation, instead of `validation`.
        test_start: The first date of the test, instead of `test`.
        levels: The pressure levels to read, in hPa; by default, all.
        static: Variables with no time axis, such as the orography.
        forcings: Variables that are known in advance, and `"insolation"`, which is computed from the dates.
        rollout_steps: The steps of a forecast in training, in validation, and in the error that ranks the grids.
        evaluation_steps: The steps of a forecast in the test; by default, `rollout_steps`.
    """

    task_spec = TaskSpec(description="a time series of gridded fields")

    def __init__(
        self,
        grid: Grid,
        data: Data | Sequence[Data],
        inputs: Sequence[str] = (),
        targets: Sequence[str] = (),
        history: int = 1,
        lead: int = 1,
        validation: float | None = None,
        test: float | None = None,
        *,
        validation_start: Date | None = None,
        test_start: Date | None = None,
        levels: Sequence[float] | None = None,
        static: Sequence[str] = (),
        forcings: Sequence[str] = (),
        rollout_steps: int = 1,
        evaluation_steps: int | None = None,
    ) -> None:
        super().__init__(grid)
        self.options = WindowOptions(
            history, lead, rollout_steps, rollout_steps if evaluation_steps is None else evaluation_steps
        )
        self.dataset = ForecastDataset(
            data,
            inputs=inputs,
            targets=targets,
            static=static,
            forcings=forcings,
            levels=levels,
            window_options=self.options,
            split_options=SplitOptions(validation, test, validation_start, test_start),
        )
        self.encoding = self.dataset.encoding
        self.samples = len(self.dataset.series.dates)
        self.samples_left_out = self.dataset.samples_left_out
        self.in_channels = self.encoding.in_channels
        self.out_channels = len(self.encoding.settings["targets"])
        self._forecasters: dict[torch.device, Forecaster] = {}

    @cached_property
    def weights(self) -> Weights:
        return compute_weights(self.grid, self.encoding.boxes)

    @cached_property
    def areas(self) -> Tensor:
        return torch.tensor(self.dataset.series.areas, dtype=torch.float32)

    def split(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A sample's index is the step of its first target."""
        training, validation, test = self.dataset.splits
        return training, validation, test

    def groups(self, rows: np.ndarray) -> np.ndarray:
        return np.arange(len(rows)) * _TEST_GROUP_COUNT // len(rows)

    def batch(self, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        """Return the network's inputs for the first step, and the targets' standardised anomalies on their boxes."""
        captured_inputs = []

        def capture_inputs(inputs: Tensor) -> Tensor:
            captured_inputs.append(inputs)
            return inputs.new_zeros(len(inputs), self.out_channels, inputs.shape[2])

        _, targets = self.compute_rollout(capture_inputs, rows, self.dataset.read_windows(rows, 1), torch.device("cpu"))
        return captured_inputs[0], targets

    def compute_outputs(self, network: nn.Module, rows: np.ndarray, config: TrainingConfig) -> tuple[Tensor, Tensor]:
        values = self.dataset.read_windows(rows, self.options.rollout_steps)
        return self.compute_rollout(network, rows, values, resolve_device(config.device), config.precision)

    def compute_rollout(
        self,
        network: Callable[[Tensor], Tensor],
        rows: np.ndarray,
        values: np.ndarray,
        device: torch.device,
        precision: Precision = "float32",
    ) -> tuple[Tensor, Tensor]:
        """Return the forecast and the true (batch, steps × targets, boxes) standardised anomalies.

        `values` are the (batch, history + steps, channels, boxes) windows of the samples `rows`.
        """
        forecaster = self.get_forecaster(device)
        forecasts, truths = self._compute_forecasts([network], rows, values, forecaster, precision)
        return forecaster.standardize(forecasts[0]), forecaster.standardize(truths)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return the mean squared error by area, in units of each output's scale. Step n has the weight 1 / n."""
        forecaster = self.get_forecaster(outputs.device)
        errors = (outputs - targets.nan_to_num()).unflatten(1, (-1, self.out_channels))
        is_known = ~targets.isnan().view_as(errors)
        step_numbers = torch.arange(1, errors.shape[1] + 1, device=errors.device)[:, None, None]
        scales = (forecaster.target_spreads / forecaster.output_scales).square() / step_numbers
        return compute_weighted_mean(errors.square() * scales, is_known * self.get_target_areas(targets))

    def map_targets_to_cells(self, values: np.ndarray) -> np.ndarray:
        return average_to_cells(self.weights, values)

    def get_forecaster(self, device: torch.device) -> Forecaster:
        if device not in self._forecasters:
            self._forecasters[device] = move_to_device(Forecaster(self.encoding, self.weights), device)
        return self._forecasters[device]

    def create_training_module(
        self, create_network: Callable[[], nn.Module], config: TrainingConfig, fold: int
    ) -> TrainingModule:
        return _RolloutModule(self, create_network, config)

    def list_test_shards(self, network: nn.Module) -> list[np.ndarray]:
        return split_rows(self.split()[2], max(1, _STEPS_PER_SHARD // self.options.evaluation_steps))

    @torch.no_grad()
    def evaluate_shard(self, networks: Sequence[nn.Module], config: TrainingConfig, shard: np.ndarray) -> Arrays:
        forecaster = self.get_forecaster(resolve_device(config.device))
        step_count = self.options.evaluation_steps
        window_size = (self.options.history + step_count) * self.dataset.reader.values_per_step
        batch_size = max(1, min(_CELLS_PER_BATCH // len(self.grid), _VALUES_PER_BATCH // window_size))
        ranked_steps = np.s_[:, : self.options.rollout_steps]
        batch_sums = []
        example = {}
        for rows in split_rows(shard, batch_size):
            values = self.dataset.read_windows(rows, step_count)
            forecasts, truths = self._compute_forecasts(networks, rows, values, forecaster, config.precision)
            targets = forecaster.standardize(truths[ranked_steps])
            error_sums = [
                self.sum_errors(forecaster.standardize(fields[ranked_steps]), targets) for fields in forecasts
            ]
            last_values = values[:, self.options.history - 1, self.encoding.get_indices("targets")]
            clock = self.dataset.get_clock(rows, step_count)
            areas = self.get_target_areas(truths)
            sums = self._evaluator.sum_batch(forecaster, forecasts, truths, last_values, clock, areas)
            batch_sums.append(sums | stack_networks(error_sums))
            for index in np.flatnonzero(rows == self._example_row):
                example["example"] = self._evaluator.select_example(forecasts[0][index], truths[index])
        return merge_sums(batch_sums) | example

    def compute_scores(self, network: nn.Module, results: Sequence[Arrays]) -> Scores:
        """Add the baselines' errors, and the scores of each target at each lead."""
        sums, forecast = self.merge_test_results(results)
        metrics = self._evaluator.compute_pooled_errors(sums) | forecast.first_lead_errors
        metrics["samples_left_out"] = self.samples_left_out
        return super().compute_scores(network, [sums])._replace(metrics=metrics, forecast=forecast)

    def merge_test_results(self, results: Sequence[Arrays]) -> tuple[Arrays, ForecastResult]:
        """Return the sums of all `results` of `evaluate_shard`, and their scores at each lead."""
        (example,) = [result["example"] for result in results if "example" in result]
        sums = merge_sums([{name: result[name] for name in result if name != "example"} for result in results])
        start = self.dataset.get_start_date(self._example_row)
        return sums, self._evaluator.build_result(sums | {"example": example}, start)

    def describe_usage(self) -> tuple[dict[str, Any], Arrays]:
        boxes = self.encoding.boxes
        shape = [len(boxes)] if isinstance(boxes, Grid) else [len(axis.centres) for axis in boxes]
        return {"inputs": "fields", "places": shape, **self.encoding.settings}, self.encoding.arrays

    @cached_property
    def _evaluator(self) -> ForecastEvaluator:
        return ForecastEvaluator(self.encoding, self.options.evaluation_steps, self.options.rollout_steps)

    @cached_property
    def _example_row(self) -> int:
        """The first test sample that has a truth at the leads that the report shows, or else the first."""
        rows = self.split()[2]
        target_steps = self.dataset.list_window_steps(rows, self.options.evaluation_steps)[:, self.options.history :]
        has_truth = np.append(self.dataset.step_has_data, False)[target_steps[:, self._evaluator.shown_leads]]
        return int(rows[has_truth.all(axis=1).argmax()])

    def _compute_forecasts(
        self,
        networks: Sequence[Callable[[Tensor], Tensor]],
        rows: np.ndarray,
        values: np.ndarray,
        forecaster: Forecaster,
        precision: Precision,
    ) -> tuple[list[Tensor], Tensor]:
        """Return each network's (batch, steps, targets, boxes) anomalies, and the true ones."""
        history = self.options.history
        clock = self.dataset.get_clock(rows, values.shape[1] - history)
        inputs = self.encoding.select_inputs(values, clock)
        callers = [partial(_call_network, network, precision) for network in networks]
        forecasts = [torch.stack(list(forecaster.iter_anomalies(caller, inputs)), dim=1) for caller in callers]
        targets = values[:, history:, self.encoding.get_indices("targets")]
        return forecasts, forecaster.compute_target_anomalies(targets, clock.select(np.s_[:, history:]))


def _call_network(network: Callable[[Tensor], Tensor], precision: Precision, inputs: Tensor) -> Tensor:
    """Only the network runs in `precision`: the state needs float32."""
    with enable_autocast(inputs.device, precision):
        return network(inputs)


def compute_single_step_cost(rollout_steps: int) -> float:
    """Return the fraction of the network's calls in training that precede the first rollout."""
    return _SINGLE_STEP_FRACTION / (_SINGLE_STEP_FRACTION + (1 - _SINGLE_STEP_FRACTION) * rollout_steps)


class _RolloutModule(SupervisedModule):
    """Trains on single steps, which are cheap, and then on whole rollouts."""

    _task: FieldTask

    def iter_losses(self, network: nn.Module, rng: np.random.Generator, device: torch.device) -> Iterator[BatchLoss]:
        task = self._task
        options = task.options
        windows = task.dataset.list_window_steps(self._training_rows, options.rollout_steps)
        for indices, values in task.dataset.reader.iter_batches(windows, self.config, rng):
            step_count = 1 if self.progress < _SINGLE_STEP_FRACTION - 1e-9 else options.rollout_steps
            rows = self._training_rows[indices]
            window = values[:, : options.history + step_count]
            outputs, targets = task.compute_rollout(network, rows, window, device, self.config.precision)
            yield BatchLoss(task.loss(outputs, targets), len(indices))

    def locate_in_schedule(self, epoch: int, epoch_fraction: float) -> tuple[int, float]:
        """The schedule follows the network's calls. By optimiser steps, it would be nearly over before the rollouts."""
        rollout_steps = self._task.options.rollout_steps
        if rollout_steps == 1:
            return epoch, epoch_fraction
        epoch_count = self.config.epochs
        progress = (epoch + epoch_fraction) / epoch_count
        cost = np.interp(progress, [0, _SINGLE_STEP_FRACTION, 1], [0, compute_single_step_cost(rollout_steps), 1])
        scheduled_epoch, scheduled_fraction = divmod(float(cost) * epoch_count, 1)
        return int(scheduled_epoch), scheduled_fraction

    def select_best_epoch(self, history: list[EpochMetrics]) -> int:
        """Only epochs with rollouts compete, so that `patience` cannot end a run before them."""
        has_rollouts = self._task.options.rollout_steps > 1
        first_epoch = min(math.floor(has_rollouts * _SINGLE_STEP_FRACTION * self.config.epochs), len(history) - 1)
        return first_epoch + super().select_best_epoch(history[first_epoch:])
