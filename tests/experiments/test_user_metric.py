"""A task's own metric and figure, against plain NumPy."""

import io

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from icoterra import Grid, InputError, Metric, Task, TaskSpec, compare_grids
from icoterra.experiments.config import create_config
from icoterra.experiments.runner import Experiment, evaluate_experiment, train_experiment
from icoterra.registry import load_component
from icoterra.training.loop import DivergedError

GRID = Grid("gnomonic", 2)
AREAS = GRID.areas / GRID.areas.sum()


def build_linear(grid, in_channels, out_channels):
    return nn.Conv1d(in_channels, out_channels, 1)


def apply_network(network, inputs):
    with torch.no_grad():
        return network(torch.tensor(inputs).float()).numpy()


def run_experiment(task, options=None, seeds=2, steps=20):
    config = create_config(build_linear, task, task_options=options, training={"steps": steps}, seeds=seeds)
    experiment = Experiment(config, GRID)
    training, networks = train_experiment(experiment)
    evaluation = evaluate_experiment(experiment, training.runs, [network.state_dict() for network in networks])
    return training, networks, evaluation


class Doubling(Task):
    """Every fourth sample has no known target, and every seventh no inputs. The far south is unknown."""

    in_channels, out_channels, samples = 1, 1, 100

    def __init__(self, grid):  # it skips Task.__init__, as a user's class may
        self.grid = grid

    def batch(self, rows):
        inputs = np.stack([np.random.default_rng(row).normal(size=(1, len(self.grid))) for row in rows])
        targets = np.where(self.grid.centres[:, 1] < -60, np.nan, 2 * inputs)
        targets[rows % 4 == 0] = np.nan
        inputs[rows % 7 == 0] = np.nan
        return inputs, targets


class DoublingInKelvin(Doubling):
    task_spec = TaskSpec(metric=Metric("max_error", unit="K"))

    def score_samples(self, outputs, targets):
        errors = targets.sub_(outputs).abs().numpy()  # in place, which must not affect other results
        return np.nanmax(errors, axis=(1, 2))


def test_regression_metric_matches_numpy_and_keeps_the_built_in_map():
    training, networks, evaluation = run_experiment(DoublingInKelvin)
    task = Doubling(GRID)
    _, validation_rows, test_rows = (rows[(rows % 4 > 0) & (rows % 7 > 0)] for rows in task.split())

    def compute_max_errors(network, rows):
        inputs, targets = task.batch(rows)
        return np.nanmax(np.abs(apply_network(network, inputs) - targets), axis=(1, 2))

    expected = np.stack([compute_max_errors(network, test_rows) for network in networks])
    np.testing.assert_allclose(evaluation.errors, expected, rtol=1e-5)
    np.testing.assert_array_equal(evaluation.groups, test_rows)
    assert evaluation.chance == pytest.approx(np.nanmax(np.abs(task.batch(test_rows)[1]), axis=(1, 2)).mean())
    assert 0 < len(test_rows) < 20
    assert evaluation.metrics == pytest.approx(
        {"test_max_error": expected.mean(), "test_samples_left_out": 20 - len(test_rows)}, rel=1e-5
    )
    validation_score = training.get_best_score(training.runs[0])
    assert validation_score == pytest.approx(compute_max_errors(networks[0], validation_rows).mean(), rel=1e-5)
    np.testing.assert_array_equal(evaluation.table["error"], run_experiment(Doubling)[2].table["error"])


@pytest.mark.parametrize("higher_is_better", [False, True])
def test_best_epoch_follows_the_metric_and_not_the_loss(higher_is_better):
    class Contrary(Doubling):
        task_spec = TaskSpec(metric=Metric("contrary", higher_is_better))

        def score_samples(self, outputs, targets):
            closeness = 1 / (1 + (outputs - targets).square().nanmean(dim=(1, 2)))
            return 1 - closeness if higher_is_better else closeness

    (run,) = run_experiment(Contrary, seeds=1)[0].runs
    losses = [epoch["val_loss"] for epoch in run.history]
    assert run.best_epoch == np.argmax(losses) != np.argmin(losses)


def compute_iou(predicted, labels):
    ratios = []
    for label in range(3):
        union = AREAS[((predicted == label) | (labels == label)) & (labels >= 0)].sum()
        if union:
            ratios.append(AREAS[(predicted == label) & (labels == label)].sum() / union)
    return np.mean(ratios)


def test_the_manuals_example_matches_numpy_and_draws_its_figure(example_directory):
    task_class = load_component("task", "my_task.py:Panoramas")
    options = {"data": "panoramas"}
    result = compare_grids(build_linear, task_class, ["gnomonic"], 2, 2, 30, task_options=options, learning_rate=0.1)
    task = task_class(GRID, **options)
    inputs, labels = task.batch(task.split()[2])
    predictions = [apply_network(network, inputs).argmax(axis=1) for network in result.networks["gnomonic"]]
    expected = np.mean([list(map(compute_iou, predicted, labels)) for predicted in predictions])
    assert result.metrics["test_iou"].item() == pytest.approx(expected, rel=1e-5)
    assert result.table["error"].item() == pytest.approx(1 - expected, rel=1e-5)
    assert f"Test iou is {expected:.1%} on gnomonic" in result.verdict
    (figure,) = result.figures["gnomonic"]
    assert figure.title == "Predicted classes"
    assert Image.open(io.BytesIO(figure.png)).size == (900, 450)

    constant_scores = [np.mean([compute_iou(label, sample) for sample in labels]) for label in range(3)]
    assert run_experiment(task_class, options, 1, 1)[2].chance == pytest.approx(1 - max(constant_scores), rel=1e-5)


def test_chance_is_the_best_single_class_for_targets_of_the_whole_sphere():
    class MostlyLastClass(Task):
        in_channels, out_channels, samples = 1, 3, 50
        task_spec = TaskSpec(metric=Metric("probability", higher_is_better=True))

        def batch(self, rows):
            return np.ones((len(rows), 1, len(self.grid))), np.minimum(rows % 5, 2)

        def score_samples(self, outputs, targets):
            return outputs.softmax(dim=1).gather(1, targets[:, None]).ravel()

    def build_classifier(grid, in_channels, out_channels):
        return nn.Sequential(nn.Flatten(), nn.Linear(len(grid), out_channels))

    experiment = Experiment(create_config(build_classifier, MostlyLastClass), GRID)
    weights = [experiment.create_untrained_network().state_dict()]
    evaluation = evaluate_experiment(experiment, experiment.list_runs()[:1], weights)
    expected = (experiment.task.split()[2] % 5 < 2).mean()
    assert 0 < expected < 0.5
    assert evaluation.chance == pytest.approx(expected)


def create_task_class(metric, score_samples):
    members = {"task_spec": TaskSpec(metric=metric)}
    if score_samples:
        members["score_samples"] = staticmethod(score_samples)
    return type("Faulty", (Doubling,), members)


LOWER = Metric("distance")
HIGHER = Metric("skill", higher_is_better=True)


@pytest.mark.parametrize(
    ("metric", "score_samples", "message"),
    [
        (LOWER, lambda outputs, _: outputs.abs().mean(), r"Faulty.score_samples .* shape \(\d+,\); got the shape \(\)"),
        (LOWER, lambda outputs, _: outputs.abs().mean(dim=2), r"got the shape \(\d+, 1\)"),
        (LOWER, lambda *_: None, "got None"),
        (LOWER, lambda _, targets: targets.abs().mean(dim=(1, 2)), "got nan for the network's outputs"),
        (LOWER, lambda outputs, _: np.full(len(outputs), -1e-9), "0 or more for distance; got -1e-09"),
        (LOWER, lambda outputs, _: 1 / outputs.std(dim=(1, 2)), "got inf for the baseline of all-zero outputs"),
        (HIGHER, lambda outputs, _: np.full(len(outputs), 85), "from 0 to 1, .*; got 85"),
        (HIGHER, lambda outputs, _: np.ma.masked_all(len(outputs)), "got nan"),
        (HIGHER, None, "Faulty must define score_samples"),
        (Metric(), lambda outputs, _: np.ones(len(outputs)), "task_spec must name that metric"),
    ],
)
def test_an_invalid_metric_is_refused_during_training(metric, score_samples, message):
    config = create_config(build_linear, create_task_class(metric, score_samples), training={"steps": 1})
    with pytest.raises(InputError, match=message):
        train_experiment(Experiment(config, GRID))


def test_round_off_above_one_is_clipped():
    task_class = create_task_class(HIGHER, lambda outputs, _: torch.full((len(outputs),), 1 + 1e-6))
    assert run_experiment(task_class, seeds=1, steps=1)[2].metrics["test_skill"] == 1


def test_divergence_is_not_blamed_on_the_metric():
    with pytest.raises(DivergedError, match="val_loss"):
        compare_grids(build_linear, DoublingInKelvin, ["gnomonic"], 2, 1, 1, learning_rate=1e38)
