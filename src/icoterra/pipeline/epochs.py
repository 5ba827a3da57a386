"""Training several runs in parallel. Each checkpoint is written to disk, and its epochs are logged to MLflow."""

import time
from collections.abc import Callable, Sequence
from functools import partial

from icoterra.files import read_checksummed, write_checksummed
from icoterra.pipeline.executor import count_local_workers, get_scheduler_address, run_tasks
from icoterra.pipeline.stage import Stage
from icoterra.pipeline.tracking.records import RunRecord
from icoterra.pipeline.tracking.tracker import Tracker
from icoterra.progress import show_progress
from icoterra.training.checkpoints import (
    Checkpoint,
    EpochMetrics,
    get_checkpoint_interval,
    override_checkpoint_interval,
)
from icoterra.training.config import Device

Job = tuple[int, bytes | None]  # the index of a run, and the state that it resumes from
_TimedJob = tuple[Job, float]  # with its checkpoint interval, in seconds
_MIN_SLICE_SECONDS = 2
_SLICE_FRACTION = 1 / 8  # of the time so far


def train_runs(
    stage: Stage,
    tracker: Tracker,
    runs: Sequence[RunRecord],
    train_until_checkpoint: Callable[[Job], Checkpoint],
    epochs: int,
    device: Device = "cpu",
    local: bool = False,
) -> list[Checkpoint]:
    """Train each of `runs` to its end, fill in its `epochs`, and return its last checkpoint.

    Runs resume from the checkpoints in the stage's checkpoint directory. `epochs` is the total that progress bars
    show; `device` and `local` are as in `run_tasks`.
    """
    paths = [stage.checkpoint_directory / f"{run.name}.pt" for run in runs]
    work = partial(_train_with_interval, train_until_checkpoint)
    is_local = local or not get_scheduler_address()
    is_unbalanced = is_local and len(runs) % count_local_workers(len(runs), device) > 0
    start_time = time.monotonic()

    def choose_interval() -> float:
        """Runs take turns at their checkpoints. With short turns they end together, and no worker is left idle."""
        slice_seconds = max(_MIN_SLICE_SECONDS, _SLICE_FRACTION * (time.monotonic() - start_time))
        return min(get_checkpoint_interval(), slice_seconds) if is_unbalanced else get_checkpoint_interval()

    with show_progress() as report_progress:

        def save_checkpoint(index: int, checkpoint: Checkpoint) -> _TimedJob | None:
            run = runs[index]
            note = ""
            if checkpoint.history:  # a model that is fitted in one call has no epochs
                write_checksummed(paths[index], checkpoint.state)
                run.epochs = checkpoint.history
                tracker.update(run)
                note = _format_metrics(checkpoint.history[-1])
            completed = len(checkpoint.history) or 1
            report_progress(run.name, completed, completed if checkpoint.finished else epochs, note)
            return None if checkpoint.finished else ((index, checkpoint.state), choose_interval())

        for run in runs:  # the first checkpoint is a whole interval away
            report_progress(run.name, 0, epochs)
        jobs = [((index, read_checksummed(path)), choose_interval()) for index, path in enumerate(paths)]
        return run_tasks(work, jobs, save_checkpoint, device, local)


def _train_with_interval(train: Callable[[Job], Checkpoint], timed_job: _TimedJob) -> Checkpoint:
    """Apply the caller's checkpoint interval, since a Dask worker has its own environment."""
    job, interval_seconds = timed_job
    with override_checkpoint_interval(interval_seconds):
        return train(job)


def _format_metrics(metrics: EpochMetrics) -> str:
    parts = [f"loss {metrics['train_loss']:.4f}"]
    for key, value in metrics.items():
        if key.startswith("val_") and key != "val_loss":
            parts.append(f"validation {key.removeprefix('val_').replace('_', ' ')} {value:.4g}")
    return ", ".join(parts)
