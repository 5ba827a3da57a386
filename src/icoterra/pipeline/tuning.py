"""Resumable Optuna searches over the training settings of a network, scored by validation loss."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import optuna

from icoterra.files import read_checksummed, write_checksummed
from icoterra.pipeline.executor import run_tasks
from icoterra.pipeline.trials import Space, TrialResult, run_trial
from icoterra.progress import show_progress
from icoterra.training.config import Device
from icoterra.training.loop import DivergedError, Trainer

_PARALLEL_TRIALS = 4  # fixed, so that the number of workers changes no result


@dataclass(frozen=True)
class Search:
    """An independent search for each of several subjects, such as folds."""

    create_trainer: Callable[[Any, dict[str, Any]], Trainer]  # from a subject and a trial's values
    space: Space
    initial_values: dict[str, Any]  # those of the first trial
    trial_count: int
    seed: int

    def run(
        self, subjects: Sequence[Any], directory: Path, device: Device = "cpu", local: bool = False
    ) -> list[list[TrialResult]]:
        """Return the trials of each of `subjects`. Trials already stored in `directory` are not repeated."""
        paths = {
            (subject_index, trial_index): directory / f"search-{subject_index}-trial-{trial_index}.json"
            for trial_index in range(self.trial_count)
            for subject_index in range(len(subjects))
        }

        def load_trials(subject_index: int, count: int) -> list[TrialResult]:
            contents = [read_checksummed(paths[subject_index, trial_index]) for trial_index in range(count)]
            return [TrialResult(*json.loads(content or b"")) for content in contents]

        with show_progress() as report_progress:

            def save_trial(keys: list[tuple[int, int]], job_index: int, result: TrialResult) -> None:
                write_checksummed(paths[keys[job_index]], json.dumps(result).encode())
                report_progress("tuning", sum(path.exists() for path in paths.values()), len(paths))

            for start in range(0, self.trial_count, _PARALLEL_TRIALS):
                missing_keys = [
                    (subject_index, trial_index)
                    for (subject_index, trial_index), path in paths.items()
                    if start <= trial_index < start + _PARALLEL_TRIALS and not read_checksummed(path)
                ]
                jobs = [
                    (subjects[subject_index], trial_index, load_trials(subject_index, start))
                    for subject_index, trial_index in missing_keys
                ]
                run_tasks(self._run_trial, jobs, partial(save_trial, missing_keys), device, local)
        return [load_trials(subject_index, self.trial_count) for subject_index in range(len(subjects))]

    def _run_trial(self, job: tuple[Any, int, list[TrialResult]]) -> TrialResult:
        subject, trial_index, previous_trials = job

        def compute_validation_loss(values: dict[str, Any], trial: optuna.Trial) -> float:
            try:
                for history, finished in self.create_trainer(subject, values).iter_epochs():
                    trial.report(history[-1]["val_loss"], len(history) - 1)
                    if not finished and trial.should_prune():
                        raise optuna.TrialPruned
            except DivergedError:
                raise optuna.TrialPruned from None
            return history[-1]["val_loss"]

        fixed_values = self.initial_values if trial_index == 0 else None
        return run_trial(compute_validation_loss, self.space, previous_trials, self.seed + trial_index, fixed_values)
