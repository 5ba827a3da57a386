"""`compare_grids` and the stages give the same numbers for the same settings."""

import numpy as np
import pytest
import torch
from ruamel.yaml import YAML

from icoterra import compare_grids
from icoterra.experiments.bundle import load_weights
from icoterra.experiments.results import EvaluationResult, TrainingResult
from icoterra.pipeline.layout import get_result_directory
from icoterra.pipeline.project import init_project
from icoterra.pipeline.stage import run_stage

# 5 does not divide the steps. The rate is so high that the last epoch is not always the best one.
TRAINING = {"steps": 21, "epochs": 5, "learning_rate": 0.3, "schedule": "cosine", "final_learning_rate": 0.3}
TRAINING |= {"batch_size": 4, "weight_decay": 0.05, "patience": 4}


@pytest.mark.parametrize(
    ("task", "network", "task_options"),
    [("waves", "dense", {}), ("images", "scnn", {"label_smoothing": 0.1, "pretrained_rate": 0.1})],
)
@pytest.mark.slow
def test_both_interfaces_give_the_same_weights_and_scores(tmp_path, monkeypatch, task, network, task_options):
    init_project(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ICOTERRA_CORES", "1")
    monkeypatch.setenv("ICOTERRA_CHECKPOINT_SECONDS", "0")
    monkeypatch.setattr("icoterra.pipeline.tracking.tracker.Tracker.update", lambda *_: None)
    monkeypatch.setattr("icoterra.pipeline.tracking.tracker.Tracker.finish", lambda *_: None)
    monkeypatch.setattr("icoterra.pipeline.tracking.tracker.Tracker._experiment", "")
    params = YAML(typ="safe").load(tmp_path / "params.yaml")
    params |= {"projections": ["isea"], "experiments": ["trial"], "experiment_settings": {"trial": {"task": task}}}
    params["grid"]["level"] = 2
    params["train"] |= TRAINING | {"network": network, "width": 4, "seeds": 3, "folds": [0]}
    YAML().dump(params, tmp_path / "params.yaml")
    for stage in ("fingerprints", "images", "pretrained", "split", "grid isea", "prepare trial"):
        run_stage(*stage.split())
    for stage in ("train", "sweep"):
        run_stage(stage, "isea", "trial")

    result = compare_grids(
        network, task, ["isea"], level=2, task_options=task_options, network_options={"width": 4}, **TRAINING
    )
    train_directory = get_result_directory("train", "isea", "trial")
    runs = TrainingResult.load(train_directory).runs
    assert any(run.best_epoch < len(run.history) - 1 for run in runs)
    for run, trained_network in zip(runs, result.networks["isea"], strict=True):
        stored = load_weights(run.get_model_file(train_directory))
        torch.testing.assert_close(stored, dict(trained_network.state_dict()), rtol=0, atol=0)
    evaluation = EvaluationResult.load(get_result_directory("sweep", "isea", "trial"))
    assert result.metrics.loc["isea"].to_dict() == evaluation.metrics
    np.testing.assert_allclose(result.table.loc["isea", "error"], evaluation.errors.mean(), atol=1e-12)
