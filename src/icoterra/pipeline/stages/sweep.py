import io
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from icoterra.experiments.analysis.ranking import GridErrors, score_grid
from icoterra.experiments.bundle import load_weights
from icoterra.experiments.naming import qualify_name
from icoterra.experiments.results import TrainingResult
from icoterra.experiments.runner import evaluate_experiment
from icoterra.experiments.tasks.base import Arrays
from icoterra.files import read_checksummed, write_checksummed
from icoterra.pipeline.executor import run_tasks
from icoterra.pipeline.experiment_inputs import load_experiment
from icoterra.pipeline.layout import get_plan_directory, get_result_directory
from icoterra.pipeline.plans import TrainingPlan, load_planned_grid, load_sweep_options
from icoterra.pipeline.stage import Stage
from icoterra.pipeline.tracking.experiment_records import build_evaluation_records
from icoterra.pipeline.tracking.tracker import Tracker
from icoterra.progress import show_progress


def run(stage: Stage) -> None:
    plan_directory = get_plan_directory(stage.experiment)
    plan = TrainingPlan.load(plan_directory)
    sweep_options = load_sweep_options(plan_directory)
    experiment = load_experiment(plan, load_planned_grid(plan_directory, stage.item), sweep_options)
    train_directory = get_result_directory("train", stage.item, stage.experiment)
    training = TrainingResult.load(train_directory)
    runs = training.runs
    weights = [load_weights(trained_run.get_model_file(train_directory)) for trained_run in runs]
    with Tracker(stage.name) as tracker:
        result = evaluate_experiment(experiment, runs, weights, partial(_evaluate_shards, stage, plan))
        result.save(stage.output_path)
        score = score_grid(GridErrors.from_evaluation(result), result.task_spec.metric)["score"]
        records = build_evaluation_records(stage, training, result, score, sweep_options)
        tracker.record(stage.output_path, records)


def _evaluate_shards(
    stage: Stage, plan: TrainingPlan, evaluate: Callable[[Any], Arrays], shards: Sequence[Any]
) -> list[Arrays]:
    """The `EvaluationExecutor` that uses workers, and keeps each shard's result through an interruption."""
    files = [stage.checkpoint_directory / f"shard-{index}.npz" for index in range(len(shards))]
    pending = [index for index, file in enumerate(files) if read_checksummed(file) is None]
    finished_counts = count(len(files) - len(pending) + 1)
    title = f"{qualify_name(stage.item, stage.experiment)} sweep"
    with show_progress() as report_progress:

        def save_shard(pending_index: int, result: Arrays) -> None:
            buffer = io.BytesIO()
            np.savez(buffer, allow_pickle=False, **result)
            write_checksummed(files[pending[pending_index]], buffer.getvalue())
            report_progress(title, next(finished_counts), len(files))

        jobs = [shards[index] for index in pending]
        run_tasks(evaluate, jobs, save_shard, plan.config.training.device, plan.needs_local_files)
    return [dict(np.load(io.BytesIO(read_checksummed(file) or b""))) for file in files]
