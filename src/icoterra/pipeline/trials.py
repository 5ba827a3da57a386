"""Reproducible Optuna trials, each of which can run in any process."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import optuna
from optuna.trial import TrialState

from icoterra.pipeline.tracking.records import RunRecord

Space = dict[str, optuna.distributions.BaseDistribution]
# Maps a trial's settings to its loss. It may raise optuna.TrialPruned.
Objective = Callable[[dict[str, Any], optuna.Trial], float]
_DIVERGED_LOSS = 1e9  # the loss of a trial that diverged in its first epoch


class TrialResult(NamedTuple):
    """A completed or pruned trial."""

    settings: dict[str, Any]
    loss: float  # of a pruned trial, the last one reported
    pruned: bool
    curve: list[float]  # the loss reported after each epoch


def run_trial(
    objective: Objective,
    space: Space,
    previous_trials: Sequence[TrialResult],
    seed: int,
    fixed_values: dict[str, Any] | None,
) -> TrialResult:
    """Run one trial with `fixed_values`, or with values sampled from `space` given `previous_trials`.

    The result depends only on the arguments.
    """
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(
        sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=4),
        pruner=optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=1),
    )
    for settings, loss, pruned, curve in previous_trials:
        study.add_trial(
            optuna.trial.create_trial(
                params=settings,
                distributions=space,
                value=loss,
                state=TrialState.PRUNED if pruned else TrialState.COMPLETE,
                intermediate_values=dict(enumerate(curve)),
            )
        )
    if fixed_values:
        study.enqueue_trial(fixed_values)
    trial = study.ask(space)
    try:
        finished_trial = study.tell(trial, objective(trial.params, trial))
    except optuna.TrialPruned:
        finished_trial = study.tell(trial, state=TrialState.PRUNED)
    curve = [value for _, value in sorted(finished_trial.intermediate_values.items())]
    loss = finished_trial.values[0] if finished_trial.values else _DIVERGED_LOSS
    return TrialResult(finished_trial.params, loss, finished_trial.state == TrialState.PRUNED, curve)


def select_best_trial(trials: Sequence[TrialResult]) -> TrialResult:
    """Return the trial with the lowest loss. Any completed trial ranks before a pruned one."""
    return min(trials, key=lambda trial: (trial.pruned, trial.loss))


def build_trial_records(parent: RunRecord, trials: Sequence[TrialResult], metric: str) -> list[RunRecord]:
    """Return a child run of `parent` for each of `trials`, with its loss under the name `metric`."""
    return [
        RunRecord(
            f"{parent.key}-trial-{index}",
            f"{parent.name}-trial-{index}",
            parent.key,
            params=trial.settings,
            tags={"kind": "trial", "pruned": str(trial.pruned).lower()},
            metrics={} if trial.curve else {metric: trial.loss},
            epochs=[{metric: loss} for loss in trial.curve],
        )
        for index, trial in enumerate(trials)
    ]
