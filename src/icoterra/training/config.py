"""The settings of a training run: its length, optimiser, learning-rate schedule and device."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, get_args

from icoterra.errors import InputError

Device = Literal["auto", "cpu", "cuda", "mps"]
Precision = Literal["float32", "bfloat16"]
Optimizer = Literal["adam", "adamw", "soap"]
Schedule = Literal["one-cycle", "cosine", "linear", "step"]


def _compute_cosine_rate(progress: float, peak_rate: float, final_rate: float) -> float:
    """Decay along a half cosine as `progress` goes from 0 to 1."""
    return final_rate + (peak_rate - final_rate) * (1 + math.cos(math.pi * progress)) / 2


def _compute_one_cycle_rate(progress: float, peak_rate: float, final_rate: float) -> float:
    """Warm up linearly for the first 20% of training, then decay along a half cosine."""
    if progress < 0.2:
        return peak_rate * progress / 0.2
    return _compute_cosine_rate((progress - 0.2) / 0.8, peak_rate, final_rate)


def _compute_linear_rate(progress: float, peak_rate: float, final_rate: float) -> float:
    """Warm up linearly for the first 10% of training, then decay linearly."""
    return final_rate + (peak_rate - final_rate) * min(progress / 0.1, (1 - progress) / 0.9)


def _compute_step_rate(progress: float, peak_rate: float, final_rate: float) -> float:
    """Use `peak_rate` for the first half of training, and a tenth of it for the second."""
    return peak_rate if progress < 0.5 else peak_rate * 0.1


_SCHEDULES: dict[Schedule, Callable[[float, float, float], float]] = {
    "one-cycle": _compute_one_cycle_rate,
    "cosine": _compute_cosine_rate,
    "linear": _compute_linear_rate,
    "step": _compute_step_rate,
}
_CHOICES = {"schedule": Schedule, "optimizer": Optimizer, "device": Device, "precision": Precision}


@dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    """The settings of one training run. The `train` section of params.yaml documents each field."""

    epochs: int
    batch_size: int
    learning_rate: float
    steps: int | None = None  # optimiser steps over all epochs; None makes each epoch one pass over the samples
    schedule: Schedule = "one-cycle"
    final_learning_rate: float = 0
    optimizer: Optimizer = "adamw"
    weight_decay: float = 0
    patience: int | None = None  # stop this many epochs after the best one
    device: Device = "auto"
    precision: Precision = "float32"
    gradient_clip_norm: float | None = None  # `max_norm` of torch.nn.utils.clip_grad_norm_, over all parameters
    compile: bool = False  # whether training steps call the network through torch.compile

    def __post_init__(self) -> None:
        for name, literal in _CHOICES.items():
            choices = get_args(literal)
            if getattr(self, name) not in choices:
                raise InputError(f"{name} must be one of {', '.join(choices)}; got {getattr(self, name)!r}.")
        if self.gradient_clip_norm is not None and not self.gradient_clip_norm > 0:
            raise InputError(f"gradient_clip_norm must be a positive number or None; got {self.gradient_clip_norm!r}.")

    def compute_learning_rate(self, epoch: int, epoch_fraction: float) -> float:
        """Return the learning rate at `epoch_fraction` (0 to 1) of the zero-based `epoch`.

        The `cosine` schedule changes once per epoch, as PyTorch's CosineAnnealingLR does.
        """
        elapsed_epochs = epoch if self.schedule == "cosine" else epoch + epoch_fraction
        return _SCHEDULES[self.schedule](elapsed_epochs / self.epochs, self.learning_rate, self.final_learning_rate)

    def count_steps_per_epoch(self, sample_count: int) -> int:
        """Return the number of optimiser steps in an epoch over `sample_count` training samples."""
        return math.ceil(self.steps / self.epochs if self.steps else sample_count / self.batch_size)

    def count_samples_per_epoch(self, sample_count: int) -> int:
        """Return the number of samples drawn in an epoch. With `steps`, samples repeat to fill all batches."""
        return self.count_steps_per_epoch(sample_count) * self.batch_size if self.steps else sample_count
