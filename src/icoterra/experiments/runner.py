"""The one experiment runner. `compare_grids` and the pipeline differ only in the executors that they pass to it."""

import io
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from icoterra.errors import InputError, print_warning
from icoterra.experiments.config import ExperimentConfig
from icoterra.experiments.results import EvaluationResult, Run, TaskFigure, TrainedRun, TrainingResult
from icoterra.experiments.tasks.base import Arrays, BaseTask
from icoterra.grid import Grid
from icoterra.nn.conversion.flat_kernels import check_flat_kernels
from icoterra.nn.faces import check_one_grid
from icoterra.nn.networks.base import is_built_in_network, prepare_for_inference
from icoterra.training.checkpoints import Checkpoint
from icoterra.training.hardware import enable_determinism, has_fast_bfloat16, move_to_device, resolve_device
from icoterra.training.loop import Trainer

Weights = Mapping[str, Tensor]
TrainingJob = tuple[int, bytes | None]  # the index of a run, and the state that it resumes from
# Calls a picklable function until each run's checkpoint is finished, and returns those checkpoints.
TrainingExecutor = Callable[[Sequence[Run], Callable[[TrainingJob], Checkpoint]], Sequence[Checkpoint]]
# As `map`, for a picklable function and the shards of a test.
EvaluationExecutor = Callable[[Callable[[Any], Arrays], Sequence[Any]], Iterable[Arrays]]


@dataclass(frozen=True)
class Experiment:
    """A config on one grid. It is pickled without its task, since a user's objects may not be picklable."""

    config: ExperimentConfig
    grid: Grid

    @cached_property
    def task(self) -> BaseTask:
        return self.config.load_task_factory()(self.grid, **self.config.task_options)

    @cached_property
    def _network_factory(self) -> Callable[..., Any]:
        return self.config.load_network_factory()

    def __getstate__(self) -> dict[str, Any]:
        return {"config": self.config, "grid": self.grid}

    def create_network(self) -> nn.Module:
        """Build the network, with initial weights from torch's global generator."""
        task = self.task
        network = self._network_factory(task.grid, task.in_channels, task.out_channels, **self.config.network_options)
        if not isinstance(network, nn.Module):
            raise InputError(f"The network's function must return a torch.nn.Module; got {type(network).__name__}.")
        check_one_grid(network, task.grid)
        return network

    def create_untrained_network(self) -> nn.Module:
        """As `create_network`, but without advancing torch's global generator."""
        with torch.random.fork_rng(devices=[]):
            return self.create_network()

    def check(self) -> None:
        """Raise `InputError` before training if the network cannot be built, or would give wrong results."""
        self.list_runs()
        network = self.create_untrained_network()
        if not list(network.parameters()):
            raise InputError("The network has no parameters to train.")
        if not is_built_in_network(network):
            check_flat_kernels(network, self.task.create_example_inputs(network))
        if count := self.task.samples_left_out:
            print_warning(f"{count:,} samples lack their inputs or targets, and are neither trained on nor scored.")

    def list_runs(self) -> list[Run]:
        available_folds = list(self.task.folds)
        folds = self.config.folds or available_folds
        if not set(folds) <= set(available_folds):
            raise InputError(f"folds must be among {available_folds} for this task; got {list(folds)}.")
        has_several_seeds = len(self.config.seeds) > 1
        return [
            Run(f"fold-{fold}-seed-{seed}" if has_several_seeds else f"fold-{fold}", fold, seed)
            for fold, seed in product(folds, self.config.seeds)
        ]

    def create_trainer(self, run: Run, tuned_settings: Mapping[str, Any] | None = None) -> Trainer:
        """For one `run`, every grid starts from the same weights and sees the same samples in the same order."""
        training_config = replace(self.config.training, **tuned_settings or {})
        module = self.task.create_training_module(self.create_network, training_config, run.fold)
        return Trainer(module, (run.seed, run.fold))


def train_serially(
    runs: Sequence[Run],
    advance: Callable[[TrainingJob], Checkpoint],
    on_checkpoint: Callable[[int, Checkpoint], None] | None = None,
) -> list[Checkpoint]:
    """The `TrainingExecutor` that works in this process. `on_checkpoint` also gets the index of the run."""
    checkpoints = []
    for index in range(len(runs)):
        checkpoint = None
        while not (checkpoint and checkpoint.finished):
            checkpoint = advance((index, checkpoint.state if checkpoint else None))
            if on_checkpoint:
                on_checkpoint(index, checkpoint)
        checkpoints.append(checkpoint)
    return checkpoints


def train_experiment(
    experiment: Experiment,
    executor: TrainingExecutor = train_serially,
    tuned_settings: Mapping[str, Any] | None = None,
) -> tuple[TrainingResult, list[nn.Module]]:
    """Train each run. Return the result, and each run's network of its best epoch, in evaluation mode on the CPU."""
    runs = experiment.list_runs()
    checkpoints = executor(runs, partial(_advance_run, experiment, runs, tuned_settings))
    trained_runs = []
    networks = []
    for run, checkpoint in zip(runs, checkpoints, strict=True):
        trainer = experiment.create_trainer(run, tuned_settings)
        best_epoch = trainer.module.select_best_epoch(checkpoint.history)
        trained_runs.append(TrainedRun(run.name, run.fold, run.seed, checkpoint.history, best_epoch))
        networks.append(trainer.load_best_network(checkpoint.state))
    return TrainingResult(experiment.task.task_spec.metric, trained_runs, dict(tuned_settings or {})), networks


def _advance_run(
    experiment: Experiment, runs: Sequence[Run], tuned_settings: Mapping[str, Any] | None, job: TrainingJob
) -> Checkpoint:
    index, state = job
    config = experiment.config.training
    is_first_job = index == 0 and state is None
    if is_first_job and config.precision == "bfloat16" and not has_fast_bfloat16(resolve_device(config.device)):
        print_warning("This hardware only emulates bfloat16: precision float32 would be faster.")
    return experiment.create_trainer(runs[index], tuned_settings).run_until_checkpoint(state)


@dataclass(frozen=True)
class _ShardEvaluator:
    """Builds the networks once in each process that it is sent to."""

    experiment: Experiment
    weights: Sequence[Weights]

    def __call__(self, shard: Any) -> Arrays:
        config = self.experiment.config.training
        with enable_determinism(resolve_device(config.device)):
            return self.experiment.task.evaluate_shard(self._networks, config, shard)

    @cached_property
    def _networks(self) -> list[nn.Module]:
        device = resolve_device(self.experiment.config.training.device)
        return [move_to_device(_restore_network(self.experiment, weights), device) for weights in self.weights]


def evaluate_experiment(
    experiment: Experiment, runs: Sequence[Run], weights: Sequence[Weights], executor: EvaluationExecutor = map
) -> EvaluationResult:
    """Test the `weights` of each of `runs` on the task's test samples."""
    task = experiment.task
    network = experiment.create_untrained_network()
    shard_results = list(executor(_ShardEvaluator(experiment, weights), task.list_test_shards(network)))
    scores = task.compute_scores(network, shard_results)
    return EvaluationResult(
        task_spec=task.task_spec,
        cell_count=len(experiment.grid),
        folds=np.array([run.fold for run in runs]),
        errors=scores.errors,
        groups=scores.groups,
        chance=float(scores.chance),
        table=scores.table,
        extra_metrics=scores.metrics,
        sample_metrics=scores.sample_metrics,
        arrays=scores.arrays,
        forecast=scores.forecast,
        figures=_render_figures(task, _restore_network(experiment, weights[0])),
    )


def _restore_network(experiment: Experiment, weights: Weights) -> nn.Module:
    network = experiment.create_untrained_network()
    network.load_state_dict(weights)
    return prepare_for_inference(network)


def _render_figures(task: BaseTask, network: nn.Module) -> list[TaskFigure]:
    with torch.no_grad():
        figures = task.draw_figures(network)
    if not isinstance(figures, Mapping) or not all(hasattr(figure, "savefig") for figure in figures.values()):
        raise InputError(
            f"{type(task).__name__}.draw_figures must return a dict of titles and Matplotlib figures; got {figures!r}."
        )
    rendered = []
    for title, figure in figures.items():
        png = io.BytesIO()
        figure.savefig(png, format="png", dpi=150)
        pdf = io.BytesIO()
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})  # a date would change the result's hash
        rendered.append(TaskFigure(str(title), png.getvalue(), pdf.getvalue()))
    return rendered
