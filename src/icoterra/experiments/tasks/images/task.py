"""Training on images at random viewpoints, and testing them at each cell in turn."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from icoterra.errors import InputError
from icoterra.experiments.tasks.base import Arrays, BaseTask, Scores
from icoterra.experiments.tasks.batches import copy_to_device
from icoterra.experiments.tasks.images.augmentation import augment_images, draw_views
from icoterra.experiments.tasks.images.scoring import build_shared_views, prepare_images, score_images
from icoterra.experiments.tasks.images.split_set import SplitImages
from icoterra.experiments.tasks.images.sweep import (
    Viewpoints,
    compute_gap_weights,
    select_viewpoints,
    summarize_sweep,
    tabulate_sweep,
)
from icoterra.experiments.tasks.spec import Metric, TaskSpec
from icoterra.files import list_files
from icoterra.grid import Grid
from icoterra.grid.sphere import view_frames
from icoterra.io.images import load_digit_images, read_images
from icoterra.nn import ImageProjection
from icoterra.nn.networks.base import is_built_in_network, prepare_for_inference
from icoterra.training.checkpoints import EpochMetrics
from icoterra.training.config import TrainingConfig
from icoterra.training.hardware import enable_autocast, move_to_device, resolve_device
from icoterra.training.loop import BatchLoss, TrainingModule, draw_batches

_VIEWS_PER_SHARD = 4
_ACCURACY = Metric("accuracy", higher_is_better=True)
# For images that come without a split.
_FOLD_COUNT = 5
_PHOTO_SIZE = 128
_DIGIT_SIZE = 32


def _load_split_images(data: Path | str | None) -> SplitImages:
    if not data:
        return _read_and_split(None, 0)
    source = Path(data).resolve()
    change_times = tuple((path, path.stat().st_ctime_ns) for path in [source, *list_files(source)])
    return _read_and_split(source, hash(change_times))


@lru_cache(1)
def _read_and_split(source: Path | None, fingerprint: int) -> SplitImages:
    """`fingerprint` only invalidates the cache when a file changes."""
    from icoterra.experiments.tasks.images.splits import split_images

    images = read_images(source, _PHOTO_SIZE) if source else load_digit_images(_DIGIT_SIZE)
    split = split_images(images, _FOLD_COUNT, 0)
    return SplitImages(images, split["fold"].to_numpy(), split["group"].to_numpy())


@dataclass
class ImageTask(BaseTask):
    """`data` is a directory or archive with one directory for each class; by default, handwritten digits.

    params.yaml documents the other fields. Randomness depends on the seed, the fold and the epoch, never on the grid.
    """

    task_spec = TaskSpec(
        metric=_ACCURACY,
        inputs="project_images",
        features="view_quality",
        batch_size=32,
        description="images pasted onto the sphere",
    )
    grid: Grid
    data: SplitImages | Path | str | None = None
    fov: float = 100
    flips: bool = False
    roll: bool = False
    crop: float = 1
    jitter: float = 0
    label_smoothing: float = 0
    pretrained_rate: float = 1
    stride: int = 2
    shared_views: int = 2
    _input_cache: dict[Any, tuple[ImageProjection, Tensor]] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        if self.task_spec.metric != _ACCURACY:
            raise InputError(
                f"{type(self).__name__}.task_spec must keep {_ACCURACY}; got {self.task_spec.metric}. "
                "For another metric, subclass icoterra.Task."
            )
        split = self.data if isinstance(self.data, SplitImages) else _load_split_images(self.data)
        self.images = split.images
        self.in_channels = 3
        self.out_channels = len(self.images.classes)
        self.folds = list(range(split.folds.max() + 1))
        self._image_folds = split.folds
        self._test_rows = np.flatnonzero(split.folds < 0)
        self.test_groups = split.groups[self._test_rows]

    def get_inputs(self, network: nn.Module, device: torch.device) -> tuple[ImageProjection, Tensor]:
        """Return the projection that `network` needs, and all images at its size, on `device`."""
        masked = getattr(network, "masked", False)
        if (masked, device) not in self._input_cache:
            projection = move_to_device(ImageProjection(self.grid, self.fov, masked), device)
            self._input_cache[masked, device] = projection, prepare_images(self.images.pixels, projection)
        return self._input_cache[masked, device]

    def create_training_module(
        self, create_network: Callable[[], nn.Module], config: TrainingConfig, fold: int
    ) -> TrainingModule:
        training_rows = np.flatnonzero((self._image_folds >= 0) & (self._image_folds != fold))
        validation_rows = np.flatnonzero(self._image_folds == fold)
        return _ImageModule(self, create_network, config, training_rows, validation_rows)

    def create_example_inputs(self, network: nn.Module) -> Tensor:
        projection = ImageProjection(self.grid, self.fov, getattr(network, "masked", False))
        return projection(prepare_images(self.images.pixels[:2], projection), torch.tensor(view_frames(0, 0)))

    def _select_viewpoints(self, network: nn.Module) -> Viewpoints:
        return select_viewpoints(self.grid, self.stride, symmetric=is_built_in_network(network))

    def list_test_shards(self, network: nn.Module) -> list[np.ndarray]:
        """Return the frames of the sweep, and then those that all grids share."""
        sweep_views = view_frames(*self.grid.centres[self._select_viewpoints(network).distinct].T)
        shared_views = build_shared_views(len(self._test_rows), self.shared_views)
        return [
            views[start : start + _VIEWS_PER_SHARD]
            for views in (sweep_views, shared_views)
            for start in range(0, len(views), _VIEWS_PER_SHARD)
        ]

    def evaluate_shard(self, networks: Sequence[nn.Module], config: TrainingConfig, shard: np.ndarray) -> Arrays:
        projection, images = self.get_inputs(networks[0], resolve_device(config.device))
        rows = self._test_rows
        return score_images(
            networks, projection, images[rows], self.images.labels[rows], shard, config.precision
        )._asdict()

    def compute_scores(self, network: nn.Module, results: Sequence[Arrays]) -> Scores:
        viewpoints = self._select_viewpoints(network)
        sweep_count = len(viewpoints.distinct)
        correct = np.concatenate([result["correct"] for result in results], axis=1)
        log_probability = np.concatenate([result["log_probability"] for result in results], axis=1)
        sweep_correct, shared_correct = np.split(correct, [sweep_count], axis=1)
        table = tabulate_sweep(self.grid, viewpoints, sweep_correct, np.exp(log_probability[:, :sweep_count]))
        sample_metrics = {}
        gap_weights = compute_gap_weights(table["lat"].to_numpy(), viewpoints.area)
        if gap_weights is not None:
            distinct_weights = np.bincount(viewpoints.distinct_indices, gap_weights)
            sample_metrics["latitude_gap"] = np.einsum("fvi,v->fi", sweep_correct, distinct_weights)
        accuracies = shared_correct.mean(axis=(1, 2))
        return Scores(
            errors=1 - shared_correct.mean(axis=1),
            groups=self.test_groups,
            chance=1 - np.bincount(self.images.labels[self._test_rows]).max() / len(self._test_rows),
            table=table.assign(error=1 - table["accuracy"]),
            metrics={
                "test_accuracy": accuracies.mean(),
                "test_accuracy_std": accuracies.std(ddof=1) if len(accuracies) > 1 else None,
                **summarize_sweep(table),
            },
            sample_metrics=sample_metrics,
            arrays={"cells": viewpoints.distinct, "correct": sweep_correct, "shared": shared_correct},
        )

    def describe_usage(self) -> tuple[dict[str, Any], Arrays]:
        view = {"fov": self.fov, "size": self.images.pixels.shape[1]}
        return {"inputs": "images", "classes": self.images.classes.tolist(), "places": [], **view}, {}


@dataclass
class _ImageModule(TrainingModule[nn.Module]):
    task: ImageTask
    network_factory: Callable[[], nn.Module]
    config: TrainingConfig
    training_rows: np.ndarray
    validation_rows: np.ndarray

    def __post_init__(self) -> None:
        self.steps_per_epoch = self.config.count_steps_per_epoch(len(self.training_rows))

    def create_network(self) -> nn.Module:
        return self.network_factory()

    def get_parameter_groups(self, network: nn.Module) -> list[dict[str, Any]]:
        if not getattr(network, "is_pretrained", False):
            return super().get_parameter_groups(network)
        *body, weight, bias = network.parameters()  # the classifier comes last, and is never pretrained
        return [{"params": body, "factor": self.task.pretrained_rate}, {"params": [weight, bias]}]

    def iter_losses(self, network: nn.Module, rng: np.random.Generator, device: torch.device) -> Iterator[BatchLoss]:
        task = self.task
        projection, images = task.get_inputs(network, device)
        batches = draw_batches(len(self.training_rows), self.config, rng)
        views = draw_views(rng, len(self.training_rows), task.flips, task.roll)
        # One upload for the whole epoch, in the order of its steps.
        order = np.concatenate(batches)
        batch_sizes = [len(indices) for indices in batches]
        row_batches = copy_to_device(self.training_rows[order], device).split(batch_sizes)
        label_batches = copy_to_device(task.images.labels[self.training_rows[order]], device).split(batch_sizes)
        frame_batches = copy_to_device(views[order], device, images.dtype).split(batch_sizes)
        for rows, labels, frames in zip(row_batches, label_batches, frame_batches, strict=True):
            cells = projection(augment_images(images.index_select(0, rows), rng, task.crop, task.jitter), frames)
            with enable_autocast(device, self.config.precision):
                logits = network(cells).float()
            expected_shape = (len(rows), task.out_channels)
            if logits.shape != expected_shape:
                raise InputError(
                    f"This task needs outputs of shape {expected_shape}, and the network gives {tuple(logits.shape)}."
                )
            loss = functional.cross_entropy(logits, labels, label_smoothing=task.label_smoothing)
            yield BatchLoss(loss, len(rows), {"accuracy": (logits.argmax(dim=1) == labels).float().mean()})

    def validate(self, network: nn.Module, device: torch.device) -> EpochMetrics:
        projection, images = self.task.get_inputs(network, device)
        rows = self.validation_rows
        labels = self.task.images.labels[rows]
        views = build_shared_views(len(rows), 1)
        networks = [prepare_for_inference(network)]
        scores = score_images(networks, projection, images[rows], labels, views, self.config.precision)
        return {"val_loss": -float(scores.log_probability.mean()), "val_accuracy": float(scores.correct.mean())}

    def select_best_epoch(self, history: list[EpochMetrics]) -> int:
        ranks = [(epoch["val_accuracy"], -epoch["val_loss"]) for epoch in history]
        return ranks.index(max(ranks))
