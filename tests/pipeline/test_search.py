from dataclasses import replace

import numpy as np
import optuna
from optuna.distributions import FloatDistribution

from icoterra.climate.data.samples import assign_block_folds
from icoterra.pipeline.threshold_search import apply_trial_values, create_threshold_search
from icoterra.pipeline.trials import run_trial, select_best_trial


def test_trials_converge_to_minimum_and_poor_trials_are_pruned():
    def compute_loss(values, trial):
        for step in range(3):
            trial.report(abs(values["x"] - 3), step)
            if trial.should_prune():
                raise optuna.TrialPruned
        return abs(values["x"] - 3)

    trials = []
    for index in range(30):
        trials.append(run_trial(compute_loss, {"x": FloatDistribution(-10, 10)}, trials, index, None))
    assert select_best_trial(trials).loss < 0.3
    assert {len(trial.curve) for trial in trials if trial.pruned} == {2}


def test_search_resumes_and_never_reads_test_blocks(models, samples, tmp_path, monkeypatch):
    monkeypatch.setenv("ICOTERRA_CORES", "1")
    settings = models("tuned", tuning={"trials": 6, "epochs": 2})
    subset = samples[::20]
    (expected_trials,) = create_threshold_search(settings, subset, 0, "cpu").run([0], tmp_path)
    assert apply_trial_values(settings, expected_trials[0].settings) == settings
    assert len({trial.loss for trial in expected_trials}) == 6

    modification_time = (tmp_path / "search-0-trial-1.json").stat().st_mtime_ns
    for index in (2, 4, 5):
        (tmp_path / f"search-0-trial-{index}.json").unlink()
    corrupted = replace(
        subset,
        cover=np.where((assign_block_folds(subset.lon, subset.lat) == 0)[:, None], np.float32("nan"), subset.cover),
    )
    assert create_threshold_search(settings, corrupted, 0, "cpu").run([0], tmp_path) == [expected_trials]
    assert (tmp_path / "search-0-trial-1.json").stat().st_mtime_ns == modification_time


def test_search_reports_every_epoch_whatever_the_checkpoint_interval(models, samples, tmp_path, monkeypatch):
    monkeypatch.setenv("ICOTERRA_CORES", "1")
    monkeypatch.setenv("ICOTERRA_CHECKPOINT_SECONDS", "3600")
    settings = models("tuned", tuning={"trials": 2, "epochs": 3})
    (trials,) = create_threshold_search(settings, samples[::20], 0, "cpu").run([0], tmp_path)
    assert [len(trial.curve) for trial in trials] == [3, 3]
