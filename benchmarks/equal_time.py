"""A comparison of networks in which each gets the same CPU time for tuning and for training."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from results import call_cached
from torch import nn

from icoterra.experiments.tasks.fields.task import compute_single_step_cost
from icoterra.pipeline.executor import run_with_progress
from icoterra.training.loop import BatchLoss, Trainer, TrainingModule

SEEDS = (0, 1, 2)
_UNTIMED_STEPS = 3  # the first rollout and the first single step may compile kernels

RunResult = dict[str, Any]  # JSON, with the validation error under `validation`
# Takes a network's name, its options, the learning rate, the CPU seconds and the seed.
RunFunction = Callable[[str, dict[str, Any], float, float, int], RunResult]


class Hyperparameters(NamedTuple):
    options: dict[str, Any]  # of the network
    learning_rate: float


class _TimeLimitedModule(TrainingModule):
    """Trains `module` for one epoch of `seconds` of CPU time. Its schedules follow the elapsed time."""

    def __init__(self, module: TrainingModule, seconds: float, rollout_steps: int) -> None:
        self._module = module
        self._seconds = seconds
        self._single_step_time = compute_single_step_cost(rollout_steps)
        self._elapsed = 0.0  # as a fraction of `seconds`
        self.step_count = 0
        self.steps_per_epoch = 1  # unknown, and unused
        self.config = replace(module.config, epochs=1)

    def create_network(self) -> nn.Module:
        return self._module.create_network()

    def iter_losses(self, network: nn.Module, rng: np.random.Generator, device: torch.device) -> Iterator[BatchLoss]:
        start = None
        self._module.progress = 1
        while True:
            for batch_loss in self._module.iter_losses(network, rng, device):
                self.step_count += 1
                if self.step_count == _UNTIMED_STEPS:
                    start = time.process_time()
                elapsed = (time.process_time() - start) / self._seconds if start else 0
                if elapsed >= 1:
                    return
                self._elapsed = elapsed
                self._module.progress = float(elapsed >= self._single_step_time)
                yield batch_loss

    def locate_in_schedule(self, epoch: int, epoch_fraction: float) -> tuple[int, float]:
        return 0, max(self._elapsed, 1e-3)


def train_for_seconds(
    module: TrainingModule, seconds: float, seed: int, rollout_steps: int = 1
) -> tuple[nn.Module, int]:
    """Train on one thread. Return the network and its step count."""
    torch.set_num_threads(1)
    limited_module = _TimeLimitedModule(module, seconds, rollout_steps)
    network, _ = Trainer(limited_module, seed).run()
    return network, limited_module.step_count - 1


def tune_networks(
    cache_directory: Path,
    run_function: RunFunction,
    candidate_options: Mapping[str, Sequence[dict[str, Any]]],
    learning_rates: Sequence[float],
    seconds: float,
) -> dict[str, Hyperparameters]:
    """Return each network's options and learning rate with the lowest validation error."""
    trials = [
        (name, Hyperparameters(options, learning_rate))
        for name, candidates in candidate_options.items()
        for options in candidates
        for learning_rate in learning_rates
    ]
    tasks = [partial(call_cached, cache_directory, run_function, name, *values, seconds, 0) for name, values in trials]
    results = run_with_progress("tuning", tasks, local=True)
    best: dict[str, Hyperparameters] = {}
    for _, (name, values) in sorted(
        zip(results, trials, strict=True), key=lambda pair: np.nan_to_num(pair[0]["validation"], nan=np.inf)
    ):
        best.setdefault(name, values)
    return {name: best[name] for name in candidate_options}


def run_seeds(
    cache_directory: Path, run_function: RunFunction, hyperparameters: Mapping[str, Hyperparameters], seconds: float
) -> dict[str, list[RunResult]]:
    """Return each network's result for each of `SEEDS`."""
    tasks = [
        partial(call_cached, cache_directory, run_function, name, *values, seconds, seed)
        for seed in SEEDS  # the networks alternate, so that a slow period of the machine affects all
        for name, values in hyperparameters.items()
    ]
    results = run_with_progress("training", tasks, local=True)
    return {name: results[index :: len(hyperparameters)] for index, name in enumerate(hyperparameters)}


def format_hyperparameters(hyperparameters: Mapping[str, Hyperparameters]) -> str:
    return "; ".join(
        f"{name}: {', '.join(f'{key} {value}' for key, value in options.items())}, rate {learning_rate}"
        for name, (options, learning_rate) in hyperparameters.items()
    )
