from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from optuna.distributions import FloatDistribution, IntDistribution

from icoterra.experiments.bundle import save_bundle
from icoterra.experiments.results import Run
from icoterra.experiments.runner import Experiment, TrainingJob, train_experiment
from icoterra.pipeline.epochs import train_runs
from icoterra.pipeline.experiment_inputs import load_experiment
from icoterra.pipeline.layout import get_plan_directory
from icoterra.pipeline.plans import TrainingPlan, load_planned_grid
from icoterra.pipeline.stage import Stage
from icoterra.pipeline.tracking.experiment_records import (
    build_training_records,
    create_parent_record,
    create_run_records,
)
from icoterra.pipeline.tracking.tracker import Tracker
from icoterra.pipeline.trials import Space, TrialResult, build_trial_records, select_best_trial
from icoterra.pipeline.tuning import Search
from icoterra.training.checkpoints import Checkpoint


def run(stage: Stage) -> None:
    plan_directory = get_plan_directory(stage.experiment)
    plan = TrainingPlan.load(plan_directory)
    experiment = load_experiment(plan, load_planned_grid(plan_directory, stage.item))
    config = plan.config
    parent = create_parent_record(stage, len(experiment.grid), plan)
    with Tracker(stage.name) as tracker:
        tracker.update(parent)
        trials = _tune_settings(stage, experiment, plan.tuning, plan.needs_local_files) if plan.tuning else []
        tuned_settings = select_best_trial(trials).settings if trials else {}

        def execute_runs(runs: Sequence[Run], advance: Callable[[TrainingJob], Checkpoint]) -> list[Checkpoint]:
            records = create_run_records(parent, runs, tuned_settings)
            training = config.training
            return train_runs(
                stage, tracker, records, advance, training.epochs, training.device, plan.needs_local_files
            )

        result, networks = train_experiment(experiment, execute_runs, tuned_settings)
        for trained_run, network in zip(result.runs, networks, strict=True):
            file = trained_run.get_model_file(stage.output_path)
            save_bundle(file, network, experiment.task, str(config.network), config.network_options)
        result.save(stage.output_path)
        records = build_training_records(parent, result, stage.output_path)
        tracker.record(stage.output_path, [*records, *build_trial_records(parent, trials, "val_loss")])


def _tune_settings(stage: Stage, experiment: Experiment, tuning: dict[str, Any], is_local: bool) -> list[TrialResult]:
    """Search on the first fold and seed. Every grid gets the same number of trials, and the same first ones."""
    training = experiment.config.training
    ranges = tuning["ranges"] or {"learning_rate": [training.learning_rate / 10, training.learning_rate * 10]}
    space: Space = {}
    initial_values: dict[str, Any] = {}
    for name, (low, high) in ranges.items():
        initial_value = float(np.clip(getattr(training, name), low, high))
        if name == "batch_size":
            space[name] = IntDistribution(max(1, round(low)), max(1, round(high)), log=True)
            initial_values[name] = max(1, round(initial_value))
        else:
            space[name] = FloatDistribution(low, high, log=True)
            initial_values[name] = initial_value
    first_run = experiment.list_runs()[0]
    search = Search(experiment.create_trainer, space, initial_values, tuning["trials"], first_run.seed)
    return search.run([first_run], stage.checkpoint_directory, training.device, is_local)[0]
