"""A task that is defined by pairs of inputs and targets."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional

from icoterra.errors import InputError
from icoterra.experiments.tasks.base import Arrays, BaseTask, Scores
from icoterra.experiments.tasks.batches import (
    DeviceBatch,
    check_output_shape,
    insert_missing_outputs,
    to_input_tensor,
    to_target_tensor,
    upload_batch,
)
from icoterra.experiments.tasks.error_sums import (
    compute_chance_error,
    compute_error_sums,
    compute_location_errors,
    compute_sample_errors,
    find_scored_samples,
    get_error_exponent,
    merge_sums,
    select_samples,
)
from icoterra.experiments.tasks.spec import Metric
from icoterra.experiments.tasks.user_metric import UserMetric
from icoterra.grid import Grid
from icoterra.grid.export import build_position_table
from icoterra.nn.losses import compute_weighted_mean
from icoterra.training.checkpoints import EpochMetrics
from icoterra.training.config import Precision, TrainingConfig
from icoterra.training.hardware import enable_autocast, resolve_device
from icoterra.training.loop import BatchLoss, TrainingModule, draw_batches

_SAMPLES_PER_SHARD = 256
_CELLS_PER_BATCH = 2**15  # in validation and test
_MIN_SAMPLES = 10
# Per-sample sums that only a task with its own metric has.
_METRIC_ERRORS = "sample_metric_errors"  # (samples, 1)
_CONSTANT_ERRORS = "sample_constant_errors"  # (samples, constant predictions)


class Task(BaseTask):
    """Subclass this for a task of your own: set `in_channels`, `out_channels` and `samples`, and write `batch`.

    Float targets make it a regression. Its error is the area-weighted root mean square, as a fraction of that of the
    targets, and NaN marks an unknown target. Integer targets are classes. The error is then the fraction of the area
    that is misclassified, and a negative class is unknown. A sample whose inputs are all NaN is left out.

    To rank by another metric, set `task_spec` and write `score_samples`. For figures, write `draw_figures`.

    Attributes:
        grid: The grid that it runs on.
        in_channels: The channel count of the network's input.
        out_channels: The channel count of its output; for classes, their count.
        samples: The sample count. By default a random 70% train, 10% validate and 20% test; see `split`.
        classes: The names of any classes, which a saved network keeps.
        isotropic: Whether the task is the same in every direction, so that congruent cells have the same error.
        task_spec: A `TaskSpec`, which names the metric. Set it in the class body.
        areas: Each cell's fraction of the sphere, as a tensor on the CPU.

    Example:
        >>> icoterra.compare_grids("dense", task=MyTask)
    """

    # Users' subclasses have attributes of their own, and may skip `__init__`. Private members therefore have mangled
    # names and are created on first use.
    samples: int
    classes: Sequence[str] = ()
    isotropic = False

    def __init__(self, grid: Grid) -> None:
        self.grid = grid

    @abstractmethod
    def batch(self, rows: np.ndarray) -> tuple[Any, Any]:
        """Return the samples with the indices `rows`, as arrays or tensors.

        Prefer the CPU: checking tensors on a GPU for missing inputs makes each training step wait for it.

        Returns:
            Inputs of shape (batch, in_channels, cells), and targets: (batch, out_channels, cells) floats, or
            (batch, cells) classes. Targets for the whole sphere have no axis of cells.
        """

    def split(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the indices of the training, validation and test samples."""
        if self.samples < _MIN_SAMPLES:
            raise InputError(f"{type(self).__name__}.samples must be {_MIN_SAMPLES} or more; got {self.samples}.")
        order = np.random.default_rng(0).permutation(self.samples)
        test, validation, training = np.split(order, [self.samples // 5, 3 * self.samples // 10])
        return training, validation, test

    def groups(self, rows: np.ndarray) -> np.ndarray:
        """Return a group number for each test sample. Dependent samples, such as the days of one week, share one."""
        return rows

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return the area-weighted mean squared error, or cross-entropy.

        Args:
            outputs: (batch, out_channels, cells) float32 on the training device; for classes, logits.
            targets: Floats of the same shape, with NaN where unknown, or (batch, cells) classes, negative where
                unknown. If the targets are for the whole sphere, the axis of cells has length 1 in both.
        """
        if targets.is_floating_point():
            losses = (outputs - targets.nan_to_num()).square()
            is_known = ~targets.isnan()
        else:
            losses = functional.cross_entropy(outputs, targets.clamp(min=0), reduction="none")
            is_known = targets >= 0
        return compute_weighted_mean(losses, is_known * self.get_target_areas(targets))

    def score_samples(self, outputs: Tensor, targets: Tensor) -> Tensor | np.ndarray:
        """Write this to compute the metric of `task_spec`. Its mean over samples selects epochs and ranks grids.

        It also scores constant outputs, which a network must beat: zeros, and for classes each single class.

        Args:
            outputs: As for `loss`, without gradients.
            targets: As for `loss`. Each sample has at least one known target.

        Returns:
            (batch,) values that are finite and not negative. If higher is better, they are at most 1.
        """
        raise NotImplementedError

    @cached_property
    def areas(self) -> Tensor:
        """Each target location's fraction of their total area."""
        return torch.tensor(self.grid.areas / self.grid.areas.sum(), dtype=torch.float32)

    def map_targets_to_cells(self, values: np.ndarray) -> np.ndarray:
        """Map `values` from target locations to grid cells."""
        return values

    def compute_outputs(self, network: nn.Module, rows: np.ndarray, config: TrainingConfig) -> tuple[Tensor, Tensor]:
        """Return the outputs of `network` and the targets for the samples `rows`, as `loss` takes them."""
        return _apply_network(self, network, _load_batch(self, rows, resolve_device(config.device)), config.precision)

    def sum_errors(self, outputs: Tensor, targets: Tensor) -> Arrays:
        """Return the sums that `error_sums` describes, with each sample's error in the task's own metric."""
        sums = compute_error_sums(outputs, targets, self.get_target_areas(targets))
        if user_metric := _get_user_metric(self):
            sums[_METRIC_ERRORS] = user_metric.compute_errors(outputs, targets, find_scored_samples(sums))[:, None]
        return sums

    def create_training_module(
        self, create_network: Callable[[], nn.Module], config: TrainingConfig, fold: int
    ) -> TrainingModule:
        return SupervisedModule(self, create_network, config)

    def create_example_inputs(self, network: nn.Module) -> Tensor:
        inputs, _ = self.batch(np.asarray(self.split()[0])[:2])
        return to_input_tensor(inputs).float().cpu()

    def list_test_shards(self, network: nn.Module) -> list[np.ndarray]:
        return split_rows(self.split()[2], _SAMPLES_PER_SHARD)

    @torch.no_grad()
    def evaluate_shard(self, networks: Sequence[nn.Module], config: TrainingConfig, shard: np.ndarray) -> Arrays:
        batches = _split_into_batches(shard, self.grid)
        sums_by_network = [
            merge_sums([_evaluate_batch(self, network, rows, config, index == 0) for rows in batches])
            for index, network in enumerate(networks)
        ]
        return stack_networks(sums_by_network)

    def compute_scores(self, network: nn.Module, results: Sequence[Arrays]) -> Scores:
        sums = merge_sums(results)
        is_scored = find_scored_samples(sums)
        sums = select_samples(sums, is_scored)
        errors = compute_sample_errors(sums)  # it also checks the targets that the map is relative to
        chance = compute_chance_error(sums)
        if _get_user_metric(self):
            errors = sums[_METRIC_ERRORS][..., 0]
            chance = sums[_CONSTANT_ERRORS].mean(axis=0).min()
        groups = np.asarray(self.groups(self.split()[2]))[is_scored]
        metrics = {} if is_scored.all() else {"test_samples_left_out": int((~is_scored).sum())}
        return Scores(errors, groups, chance, self.__tabulate_cell_errors(sums), metrics)

    def describe_usage(self) -> tuple[dict[str, Any], Arrays]:
        _, targets = self.batch(self.split()[0][:1])
        location_shape = [len(self.grid)] if _is_per_cell(to_target_tensor(targets)) else []
        return {"inputs": "cells", "classes": list(map(str, self.classes)), "places": location_shape}, {}

    @cached_property
    def __areas_by_device(self) -> dict[torch.device, Tensor]:
        return {}

    def get_target_areas(self, targets: Tensor) -> Tensor:
        """Return `areas` on the device of `targets`."""
        if targets.shape[-1] == 1:
            return targets.new_ones(1, dtype=torch.float32)
        if targets.device not in self.__areas_by_device:
            self.__areas_by_device[targets.device] = self.areas.to(targets.device)
        return self.__areas_by_device[targets.device]

    def __tabulate_cell_errors(self, sums: Arrays) -> pd.DataFrame:
        table = build_position_table(self.grid)
        if len(sums["location_counts"]) == 1:
            return table[:0].assign(twin=0, weight=0, error=0)
        return table.assign(
            twin=self.grid.twins if self.isotropic else table["cell"],
            weight=self.grid.areas / self.grid.areas.sum(),
            error=self.map_targets_to_cells(compute_location_errors(sums)) ** get_error_exponent(sums),
        )


class OnDeviceTask(Task):
    """A task that computes its batches on the training device. No sample lacks its inputs."""

    @abstractmethod
    def compute_batch(self, rows: np.ndarray, device: torch.device) -> tuple[Tensor, Tensor]:
        """As `batch`, in float32 on `device`."""

    def batch(self, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        return self.compute_batch(rows, torch.device("cpu"))


def stack_networks(sums_by_network: Sequence[Arrays]) -> Arrays:
    """Return the first network's sums, with a leading axis of networks on the errors."""
    stacked = dict(sums_by_network[0])
    for name in stacked.keys() & {"sample_errors", "location_errors", _METRIC_ERRORS}:
        stacked[name] = np.stack([sums[name] for sums in sums_by_network])
    return stacked


def _get_user_metric(task: Task) -> UserMetric | None:
    """Return None for the built-in error. Raise `InputError` unless `task_spec` and `score_samples` agree."""
    task_name = type(task).__name__
    metric = task.task_spec.metric
    has_method = getattr(task.score_samples, "__func__", None) is not Task.score_samples
    if has_method and metric == Metric():
        raise InputError(
            f"{task_name} has score_samples, so its task_spec must name that metric, as in "
            f"task_spec = TaskSpec(metric=Metric('iou', higher_is_better=True)); got the default, {metric}."
        )
    if not has_method and metric != Metric():
        raise InputError(
            f"{task_name}.task_spec declares {metric}, so {task_name} must define score_samples(self, outputs, "
            "targets), which returns each sample's value of it."
        )
    return UserMetric(task_name, metric, task.score_samples) if has_method else None


def _load_batch(task: Task, rows: np.ndarray, device: torch.device) -> DeviceBatch:
    if isinstance(task, OnDeviceTask) and type(task).batch is OnDeviceTask.batch:  # unless a subclass replaces it
        return DeviceBatch(*task.compute_batch(rows, device), has_inputs=[True] * len(rows))
    raw_inputs, raw_targets = task.batch(rows)
    inputs = to_input_tensor(raw_inputs)
    targets = to_target_tensor(raw_targets)
    if inputs.shape[:1] != (len(rows),) or targets.shape[:1] != (len(rows),):
        raise InputError(
            f"{type(task).__name__}.batch must return {len(rows)} samples for {len(rows)} rows; got inputs of shape "
            f"{tuple(inputs.shape)} and targets of shape {tuple(targets.shape)}."
        )
    return upload_batch(inputs, targets, device)


def _apply_network(task: Task, network: nn.Module, batch: DeviceBatch, precision: Precision) -> tuple[Tensor, Tensor]:
    """Return the arguments of `Task.loss`. A sample without inputs never reaches the network."""
    inputs, targets, has_inputs = batch
    is_per_cell = _is_per_cell(targets)
    sample_shape = (task.out_channels, len(task.grid)) if is_per_cell else (task.out_channels,)
    expected_shape = (len(inputs), *sample_shape)
    if len(inputs):
        with enable_autocast(inputs.device, precision):
            outputs = network(inputs)
    else:
        outputs = inputs.new_zeros(expected_shape)
    check_output_shape(outputs, expected_shape)
    outputs = insert_missing_outputs(outputs.float(), has_inputs)
    target_shape = outputs.shape if targets.is_floating_point() else (len(outputs), *outputs.shape[2:])
    if targets.shape != target_shape:
        raise InputError(
            f"{type(task).__name__}.batch must return targets of shape {tuple(target_shape)} for outputs of shape "
            f"{tuple(outputs.shape)}; got {tuple(targets.shape)}."
        )
    return (outputs, targets) if is_per_cell else (outputs[..., None], targets[..., None])


def _evaluate_batch(
    task: Task, network: nn.Module, rows: np.ndarray, config: TrainingConfig, with_constants: bool
) -> Arrays:
    outputs, targets = task.compute_outputs(network, rows, config)
    sums = task.sum_errors(outputs, targets)
    if with_constants and (user_metric := _get_user_metric(task)):
        sums[_CONSTANT_ERRORS] = user_metric.compute_constant_errors(outputs, targets, find_scored_samples(sums))
    return sums


def _is_per_cell(targets: Tensor) -> bool:
    return targets.ndim == (3 if targets.is_floating_point() else 2)


def split_rows(rows: np.ndarray, max_size: int) -> list[np.ndarray]:
    return np.array_split(rows, math.ceil(len(rows) / max_size))


def _split_into_batches(rows: np.ndarray, grid: Grid) -> list[np.ndarray]:
    return split_rows(rows, max(1, _CELLS_PER_BATCH // len(grid)))


class SupervisedModule(TrainingModule[nn.Module]):
    def __init__(self, task: Task, create_network: Callable[[], nn.Module], config: TrainingConfig) -> None:
        self.config = config
        self._task = task
        self._create_network = create_network
        self._metric = task.task_spec.metric
        self._user_metric = _get_user_metric(task)
        self._training_rows, self._validation_rows, _ = map(np.asarray, task.split())
        self.steps_per_epoch = config.count_steps_per_epoch(len(self._training_rows))

    def create_network(self) -> nn.Module:
        return self._create_network()

    def iter_losses(self, network: nn.Module, rng: np.random.Generator, device: torch.device) -> Iterator[BatchLoss]:
        for indices in draw_batches(len(self._training_rows), self.config, rng):
            batch = _load_batch(self._task, self._training_rows[indices], device)
            if any(batch.has_inputs):
                outputs, targets = _apply_network(self._task, network, batch, self.config.precision)
                yield BatchLoss(self._task.loss(outputs, targets), len(indices))

    def validate(self, network: nn.Module, device: torch.device) -> EpochMetrics:
        task = self._task
        total_loss = 0.0
        batch_sums: list[Arrays] = []
        for rows in _split_into_batches(self._validation_rows, task.grid):
            outputs, targets = task.compute_outputs(network, rows, self.config)
            total_loss += float(task.loss(outputs, targets)) * len(rows)
            if not math.isfinite(total_loss):  # the trainer reports divergence, for which the metric is not at fault
                return {"val_loss": total_loss}
            sums = task.sum_errors(outputs, targets)
            if self._user_metric and not batch_sums:  # if it rejects constants, fail now and not after training
                self._user_metric.compute_constant_errors(outputs, targets, find_scored_samples(sums))
            batch_sums.append(sums)
        return {
            "val_loss": total_loss / len(self._validation_rows),
            self._metric.validation_key: self._compute_metric(merge_sums(batch_sums)),
        }

    def _compute_metric(self, sums: Arrays) -> float:
        if not self._user_metric:
            return float(compute_sample_errors(sums).mean())
        is_scored = find_scored_samples(sums)
        if not is_scored.any():
            raise InputError(f"The validation samples need a known target; none of the {len(is_scored)} has one.")
        return float(self._metric.from_error(sums[_METRIC_ERRORS][is_scored].mean()))

    def select_best_epoch(self, history: list[EpochMetrics]) -> int:
        key = self._metric.validation_key
        ranks = [(self._metric.from_error(epoch[key]), epoch["val_loss"]) for epoch in history]
        return ranks.index(min(ranks))
