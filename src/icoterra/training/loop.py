"""The training loop of every network. A run resumed from any checkpoint equals an uninterrupted one."""

import copy
import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import islice
from time import monotonic
from typing import Any, Generic, NamedTuple, TypeVar, cast

import numpy as np
import torch
from torch import Tensor, nn

from icoterra.arrays import split_by_size
from icoterra.errors import InputError
from icoterra.training.checkpoints import Checkpoint, EpochMetrics, get_checkpoint_interval, pack_state, unpack_state
from icoterra.training.config import TrainingConfig
from icoterra.training.hardware import enable_determinism, log_device, move_to_device, resolve_device
from icoterra.training.soap import Soap

Network = TypeVar("Network", bound=nn.Module)
Seed = int | tuple[int, ...]
_ADAM_VARIANTS = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}
_CPU = torch.device("cpu")
# Each grid, width and batch size is one compilation. Past PyTorch's default limit of 8, later runs would be eager.
_MAX_COMPILATIONS = 128


class DivergedError(InputError):
    """A training or validation metric that is NaN or infinite."""


class BatchLoss(NamedTuple):
    """The result of one forward pass."""

    loss: Tensor
    sample_count: int = 1  # the batch's weight in the epoch's means
    metrics: Mapping[str, Tensor] = {}  # other scalar means over the batch


class TrainingModule(ABC, Generic[Network]):
    """A network with its data, loss and validation.

    For a run to be resumable, all randomness must come from torch or from the `rng` of `iter_losses`, and all state
    that one epoch passes to the next must be in the network's `state_dict`.
    """

    config: TrainingConfig
    steps_per_epoch: int
    progress = 0.0  # the fraction of all optimiser steps that are done, which the trainer sets before each batch

    @abstractmethod
    def create_network(self) -> Network:
        """Return an untrained network on the CPU."""

    @abstractmethod
    def iter_losses(self, network: Network, rng: np.random.Generator, device: torch.device) -> Iterator[BatchLoss]:
        """Yield the loss of each batch of one epoch. The optimiser steps before the generator resumes.

        With `config.compile`, `network` is the wrapper that torch.compile returns, which forwards attributes.
        """

    def get_parameter_groups(self, network: Network) -> list[dict[str, Any]]:
        """Return the optimiser's parameter groups. A group's optional `factor` multiplies its learning rate."""
        return [{"params": list(network.parameters())}]

    def locate_in_schedule(self, epoch: int, epoch_fraction: float) -> tuple[int, float]:
        """Return the epoch, and the fraction of it, whose learning rate a step at that point of training takes."""
        return epoch, epoch_fraction

    def validate(self, network: Network, device: torch.device) -> EpochMetrics:
        """Return the validation metrics. `network` is in evaluation mode, and gradients are disabled."""
        return {}

    def select_best_epoch(self, history: list[EpochMetrics]) -> int:
        """Return the index in `history` of the epoch whose weights are kept."""
        return len(history) - 1


@dataclass(frozen=True)
class Trainer(Generic[Network]):
    """Trains the network of `module`. The result depends on `seed`, and not on the caller's random generators."""

    module: TrainingModule[Network]
    seed: Seed

    def run(self) -> tuple[Network, list[EpochMetrics]]:
        """Return the network of the best epoch, on the CPU and in evaluation mode, and the metrics of every epoch."""
        run = self._start_run()
        while not self._is_finished(run.history):
            run.train_epoch()
        # Training mode makes layers drop what they cached from the last epoch's weights during validation.
        run.network.train()
        run.network.to(_CPU).load_state_dict(run.best_weights)
        run.network.eval()
        return run.network, run.history

    def iter_epochs(self) -> Iterator[tuple[list[EpochMetrics], bool]]:
        """After each epoch, yield the history and whether training has finished. Nothing is serialised."""
        run = self._start_run()
        while not self._is_finished(run.history):
            run.train_epoch()
            yield list(run.history), self._is_finished(run.history)

    def iter_checkpoints(self, state: bytes | None = None) -> Iterator[Checkpoint]:
        """Yield a checkpoint after the first epoch that ends each checkpoint interval, and after the last epoch.

        `state` is that of the checkpoint to resume from, or None to start a run. The network is built once.
        """
        interval_seconds = get_checkpoint_interval()
        saved_state = unpack_state(state) if state else None
        if state and saved_state and self._is_finished(saved_state["history"]):
            yield Checkpoint(saved_state["history"], True, state)
            return
        run = self._start_run()
        if saved_state:
            run.load_state(saved_state)
        del saved_state  # the generator would otherwise keep a second copy of the weights
        deadline = monotonic() + interval_seconds
        finished = False
        while not finished:
            run.train_epoch()
            finished = self._is_finished(run.history)
            if finished or monotonic() >= deadline:
                yield Checkpoint(list(run.history), finished, run.serialize_state())
                deadline = monotonic() + interval_seconds

    def run_until_checkpoint(self, state: bytes | None) -> Checkpoint:
        """Train whole epochs from `state`, or from the start, until the checkpoint interval or the run ends."""
        return next(self.iter_checkpoints(state))

    def load_best_network(self, state: bytes) -> Network:
        """Return the network of the best epoch in a checkpoint's `state`, on the CPU and in evaluation mode."""
        with _fork_generators(_CPU):
            _seed_cpu_generator(self.seed)
            network = self.module.create_network()
        network.load_state_dict(unpack_state(state)["best"])
        network.eval()
        return network

    def run_steps_on_meta(self, step_count: int = 2) -> list[BatchLoss]:
        """Run `step_count` uncompiled training steps on the `meta` device, and return their losses.

        Meta tensors have no values, so this raises wherever a step reads one on the host, which would stall a GPU.
        """
        run = _TrainingRun(self.module, self.seed, torch.device("meta"), use_compiler=False)
        with _fork_generators(_CPU):
            return list(islice(run.iter_steps(), step_count))

    def _start_run(self) -> "_TrainingRun[Network]":
        config = self.module.config
        device = resolve_device(config.device)
        log_device(config.device)
        return _TrainingRun(self.module, self.seed, device, config.compile)

    def _is_finished(self, history: list[EpochMetrics]) -> bool:
        if not history:
            return False
        config = self.module.config
        epochs_since_best = len(history) - 1 - self.module.select_best_epoch(history)
        return len(history) >= config.epochs or epochs_since_best >= (config.patience or math.inf)


class _TrainingRun(Generic[Network]):
    """The network, optimiser and random state of a run. Between epochs, it holds none of PyTorch's global state."""

    def __init__(self, module: TrainingModule[Network], seed: Seed, device: torch.device, use_compiler: bool) -> None:
        self._module = module
        self._seed = seed
        self._device = device
        self._use_compiler = use_compiler
        with _fork_generators(device), enable_determinism(device):
            _seed_cpu_generator(seed)
            self.network = move_to_device(module.create_network(), device)
            self._optimizer = create_optimizer(module.get_parameter_groups(self.network), module.config)
            self._random_state = torch.get_rng_state()
        # With dynamic shapes, the kernels and their rounding would depend on what the process had run before.
        self._step_network = cast(Network, torch.compile(self.network, dynamic=False)) if use_compiler else self.network
        self._learning_rate = math.nan
        self.history: list[EpochMetrics] = []
        self.best_weights: dict[str, Any] = {}

    def load_state(self, saved_state: dict[str, Any]) -> None:
        self.network.load_state_dict(saved_state["network"])
        self._optimizer.load_state_dict(saved_state["optimizer"])
        self._random_state = saved_state["random"]
        self.history = saved_state["history"]
        self.best_weights = saved_state["best"]

    def serialize_state(self) -> bytes:
        return pack_state(
            network=self.best_weights if self._is_last_epoch_best() else self.network.state_dict(),  # stored once
            optimizer=self._optimizer.state_dict(),
            random=self._random_state,
            history=self.history,
            best=self.best_weights,
        )

    def train_epoch(self) -> None:
        """Train and validate one epoch, and append its metrics to `history`."""
        with _fork_generators(self._device), enable_determinism(self._device):
            torch.set_rng_state(self._random_state)
            if self._device.type != "cpu":  # derived from the CPU generator, so that checkpoints need only that one
                torch.get_device_module(self._device).manual_seed(int(torch.randint(2**62, ())))
            with self._raise_compilation_limit():
                metrics = self._average_steps(self.iter_steps())
            self._optimizer.zero_grad()
            self._random_state = torch.get_rng_state()  # before validation, whose draws must not affect training
            _check_finite(metrics, len(self.history))
            self.network.eval()
            with torch.no_grad():
                metrics |= self._module.validate(self.network, self._device)
        _check_finite(metrics, len(self.history))
        self.history.append(metrics)
        if self._is_last_epoch_best():
            self.best_weights = copy.deepcopy(self.network.state_dict())

    def iter_steps(self) -> Iterator[BatchLoss]:
        """Take the next epoch's optimiser steps, and yield the loss of each. No tensor is read on the host."""
        module = self._module
        config = module.config
        epoch = len(self.history)
        rng = np.random.default_rng([*np.ravel(self._seed), epoch + 1])
        parameters = [parameter for group in self._optimizer.param_groups for parameter in group["params"]]
        self.network.train()
        module.progress = epoch / config.epochs
        for step_index, batch in enumerate(module.iter_losses(self._step_network, rng, self._device)):
            position = module.locate_in_schedule(epoch, (step_index + 0.5) / module.steps_per_epoch)
            self._learning_rate = config.compute_learning_rate(*position)
            for group in self._optimizer.param_groups:
                group["lr"] = self._learning_rate * group.get("factor", 1)
            self._optimizer.zero_grad()
            batch.loss.backward()
            if config.gradient_clip_norm is not None:
                nn.utils.clip_grad_norm_(parameters, config.gradient_clip_norm)
            self._optimizer.step()
            module.progress = (epoch + (step_index + 1) / module.steps_per_epoch) / config.epochs
            yield batch

    def _average_steps(self, batches: Iterator[BatchLoss]) -> EpochMetrics:
        totals: dict[str, Any] = defaultdict(float)  # tensors on the device, which are read after the last step
        sample_count = 0
        for batch in batches:
            sample_count += batch.sample_count
            for name, value in {"loss": batch.loss, **batch.metrics}.items():
                totals[name] += value.detach() * batch.sample_count
        if not totals:
            raise InputError(f"Epoch {len(self.history) + 1} has no training batch. Check the training samples.")
        metrics = {f"train_{name}": float(total / sample_count) for name, total in totals.items()}
        return metrics | {"learning_rate": self._learning_rate}

    def _is_last_epoch_best(self) -> bool:
        return self._module.select_best_epoch(self.history) == len(self.history) - 1

    def _raise_compilation_limit(self) -> AbstractContextManager[Any]:
        if not self._use_compiler:
            return nullcontext()
        return torch._dynamo.config.patch(recompile_limit=max(_MAX_COMPILATIONS, torch._dynamo.config.recompile_limit))


@contextmanager
def _fork_generators(device: torch.device) -> Iterator[None]:
    """Restore the random generators of the CPU and of `device` on exit."""
    is_gpu = device.type in ("cuda", "mps")
    with torch.random.fork_rng([device] if is_gpu else [], device_type=device.type if is_gpu else "cpu"):
        yield


def _seed_cpu_generator(seed: Seed) -> None:
    integer_seed = seed if isinstance(seed, int) else int(np.random.default_rng(seed).integers(2**63))
    torch.default_generator.manual_seed(integer_seed)


def _check_finite(metrics: EpochMetrics, epoch: int) -> None:
    for name, value in metrics.items():
        if not math.isfinite(value):
            raise DivergedError(
                f"Training diverged: {name} became {'NaN' if math.isnan(value) else 'infinite'} in epoch {epoch + 1}. "
                "Lower the learning rate, or check the inputs."
            )


def create_optimizer(groups: list[dict[str, Any]], config: TrainingConfig) -> torch.optim.Optimizer:
    """Return the optimiser of `config` for the parameter `groups`. Adam is fused for real weights on CPU and CUDA."""
    if config.optimizer == "soap":
        return Soap(groups, weight_decay=config.weight_decay)
    can_fuse = all(
        parameter.device.type in ("cpu", "cuda") and not parameter.is_complex()
        for group in groups
        for parameter in group["params"]
    )
    return _ADAM_VARIANTS[config.optimizer](groups, weight_decay=config.weight_decay, fused=can_fuse or None)


def draw_batches(sample_count: int, config: TrainingConfig, rng: np.random.Generator) -> list[np.ndarray]:
    """Return the sample indices of each step of an epoch. With `config.steps`, samples repeat to fill all batches."""
    index_count = config.count_samples_per_epoch(sample_count)
    permutations = [rng.permutation(sample_count) for _ in range(math.ceil(index_count / sample_count))]
    indices = np.concatenate(permutations)[:index_count]
    return split_by_size(indices, config.batch_size)


def draw_full_batches(sample_count: int, batch_size: int) -> Tensor:
    """Return shuffled sample indices of shape (steps, batch), from torch's generator.

    An incomplete last batch is dropped, since it could be too small for batch norm.
    """
    batch_size = min(batch_size, sample_count)
    return torch.randperm(sample_count)[: sample_count // batch_size * batch_size].view(-1, batch_size)
