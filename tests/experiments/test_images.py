from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

from icoterra import Grid, InputError, Metric, TaskSpec
from icoterra.experiments.config import ExperimentConfig
from icoterra.experiments.results import Run
from icoterra.experiments.runner import Experiment, evaluate_experiment
from icoterra.experiments.tasks.images.augmentation import augment_images, draw_views
from icoterra.experiments.tasks.images.scoring import build_shared_views, prepare_images, score_images
from icoterra.experiments.tasks.images.split_set import SplitImages
from icoterra.experiments.tasks.images.sweep import select_viewpoints, summarize_sweep, tabulate_sweep
from icoterra.experiments.tasks.images.task import ImageTask
from icoterra.grid.sphere import view_frames
from icoterra.io.images import ImageSet, load_digit_images
from icoterra.nn import ImageProjection
from icoterra.nn.networks.flat_weights import FlatWeights
from icoterra.training.checkpoints import override_checkpoint_interval
from icoterra.training.config import TrainingConfig

GRID = Grid("fuller", 3)
TRAINING = TrainingConfig(
    epochs=3, batch_size=16, learning_rate=0.02, final_learning_rate=1e-5, weight_decay=0.05, device="cpu"
)


@pytest.fixture(scope="module")
def images():
    digits = load_digit_images(16)
    rows = np.flatnonzero(digits.labels < 2)[:200]
    return ImageSet(digits.pixels[rows], digits.labels[rows], digits.classes[:2], digits.names[rows])


FOLDS = np.arange(200) // 2 % 5 - 1


@pytest.fixture(scope="module")
def trained(images):
    return create_trainer(images).run()


def create_experiment(images, grid=GRID, network="scnn", options=None, task_options=None, **training):
    """The config is built directly, since `create_config` refuses a learning rate of 0."""
    config = ExperimentConfig(
        task="images",
        task_options={"data": SplitImages(images, FOLDS, np.arange(200)), **(task_options or {})},
        network=network,
        network_options={"width": 8} | (options or {}),
        training=replace(TRAINING, **training),
        folds=None,
        seeds=(0,),
    )
    return Experiment(config, grid)


def create_trainer(*arguments, fold=0, seed=0, **keywords):
    return create_experiment(*arguments, **keywords).create_trainer(Run("run", fold, seed))


def assert_same_weights(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.slow
def test_training_separates_the_digits_0_and_1(images, precision):
    _, history = create_trainer(images, epochs=8, precision=precision).run()
    assert max(epoch["val_accuracy"] for epoch in history) >= 0.9


def test_pretrained_layers_learn_at_their_own_rate(images, flat_resnet, tmp_path):
    options = {"pretrained": FlatWeights("flat", flat_resnet(tmp_path / "flat.safetensors", True)), "width": 4}
    trainer = create_trainer(images, network="lifted", options=options, task_options={"pretrained_rate": 0}, epochs=1)
    initial = trainer.module.create_network()
    network, _ = trainer.run()
    changed = [name for name, values in network.named_parameters() if not values.equal(initial.get_parameter(name))]
    assert changed == ["classifier.weight", "classifier.bias"]
    with pytest.raises(InputError, match=r"train\.width: 4"):
        create_experiment(images, network="lifted", options=options | {"width": 8}).check()


def test_only_a_lifted_network_unfolds(images):
    with pytest.raises(InputError, match=r"train\.unfold needs"):
        create_experiment(images, options={"unfold": True}).check()


def test_a_crop_stays_inside_the_image_and_jitter_inside_its_range():
    rng = np.random.default_rng(0)
    ramp = torch.linspace(0, 1, 101).expand(200, 3, 101, 101)
    spans = np.ptp(augment_images(ramp, rng, 0.6, 0).numpy(), axis=(1, 2, 3))
    assert 0.59 < spans.min() < 0.62
    assert spans.max() > 0.98
    greys = augment_images(torch.full((500, 3, 2, 2), 0.5), rng, 1, 0.2)
    assert 0.2 < (greys / 0.5).log().abs().max() <= 0.25


def test_test_images_do_not_reach_training(images, trained):
    corrupted = replace(
        images, pixels=images.pixels * (FOLDS >= 0)[:, None, None, None], labels=images.labels ^ (FOLDS < 0)
    )
    network, history = create_trainer(corrupted).run()
    assert history == trained[1]
    assert_same_weights(network, trained[0])


def test_a_run_resumes_after_each_epoch_and_stays_finished(images, trained):
    state = None
    lengths = []
    for _ in range(4):
        trainer = create_trainer(images)
        with override_checkpoint_interval(0):
            history, finished, state, _ = trainer.run_until_checkpoint(state)
        lengths.append((len(history), finished))
    assert lengths == [(1, False), (2, False), (3, True), (3, True)]
    assert history == trained[1]
    assert_same_weights(trainer.load_best_network(state), trained[0])


def test_early_stopping_returns_the_best_epoch(images):
    noise = replace(images, labels=np.random.default_rng(0).integers(2, size=200))
    trainer = create_trainer(noise, fold=1, epochs=50, patience=2)
    network, history = trainer.run()
    best = trainer.module.select_best_epoch(history)
    assert len(history) == best + 3 < 50
    projection = ImageProjection(GRID)
    rows = FOLDS == 1
    scores = score_images(
        [network],
        projection,
        prepare_images(noise.pixels[rows], projection),
        noise.labels[rows],
        build_shared_views(40, 1),
    )
    assert -scores.log_probability.mean() == pytest.approx(history[best]["val_loss"], rel=1e-4)


def test_divergence_is_reported(images):
    with pytest.raises(InputError, match="NaN in epoch 1"):
        create_trainer(images, learning_rate=1e30).run()


def test_initial_weights_depend_on_the_fold_and_seed_and_not_on_the_grid(images):
    def create_initial_classifier(grid, fold, seed):
        trainer = create_trainer(images, grid, fold=fold, seed=seed, epochs=1, learning_rate=0, final_learning_rate=0)
        return trainer.run()[0].classifier

    first = create_initial_classifier(GRID, 1, 0)
    assert_same_weights(first, create_initial_classifier(Grid("isea", 3), 1, 0))
    for fold, seed in ((2, 0), (1, 1)):
        assert not first.weight.equal(create_initial_classifier(GRID, fold, seed).weight)


def test_a_users_network_is_swept_at_every_viewpoint(images):
    def build_asymmetric_network(grid, in_channels, out_channels, width):
        return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(in_channels * len(grid), out_channels))

    experiment = create_experiment(images, network=build_asymmetric_network)
    weights = experiment.create_untrained_network().state_dict()
    table = evaluate_experiment(experiment, experiment.list_runs()[:1], [weights]).table
    assert table["probability"].nunique() == len(table) == 160


def test_a_subclass_cannot_replace_the_accuracy():
    class OtherMetric(ImageTask):
        task_spec = TaskSpec(metric=Metric("f1", higher_is_better=True))

    with pytest.raises(InputError, match=r"subclass icoterra\.Task"):
        OtherMetric(GRID)


def test_views_are_uniform_and_north_up_unless_rolled():
    upright, rolled = (draw_views(np.random.default_rng(0), 20_000, roll, roll) for roll in (False, True))
    assert (upright[:, 2] == rolled[:, 2]).all()
    np.testing.assert_allclose(np.cov(upright[:, 2].T), np.eye(3) / 3, atol=0.01)
    assert (upright[:, 0, 2] == 0).all()
    assert (upright[:, 1, 2] > 0).all()
    np.testing.assert_allclose(np.cov(rolled[:, 1].T), np.eye(3) / 3, atol=0.01)


def test_cosine_schedule_matches_pytorch():
    config = replace(TRAINING, schedule="cosine", learning_rate=1e-3, epochs=195)
    optimizer = torch.optim.Adam([torch.zeros(1)], lr=1e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=195, eta_min=1e-5)
    for epoch in range(195):
        assert config.compute_learning_rate(epoch, 0.7) == pytest.approx(schedule.get_last_lr()[0])
        optimizer.step()
        schedule.step()


@pytest.fixture(scope="module")
def load_trained_network(images):
    """A function that builds a network on any grid, with weights that are trained once for all grids."""

    @cache
    def train_weights(network, unfold):
        # Smoothing keeps the probability away from 1, where no viewpoint would differ from another.
        trainer = create_trainer(images, GRID, network, {"unfold": unfold}, {"label_smoothing": 0.2}, epochs=12)
        return trainer.run()[0].state_dict()

    def load_network(grid, network, unfold):
        model = create_experiment(images, grid, network, {"unfold": unfold}).create_untrained_network()
        model.load_state_dict(train_weights(network, unfold))
        return model.eval()

    return load_network


@pytest.mark.xdist_group("symmetry")
@pytest.mark.parametrize(
    ("name", "symmetry_order", "network", "unfold"),
    [
        ("fuller", 5, "scnn", False),
        ("fuller", 5, "lifted", True),
        ("optimised", 5, "lifted", False),
        ("healpix", 4, "scnn", False),
        ("healpix", 4, "lifted", True),
        ("cubed-sphere", 1, "scnn", False),
    ],
)
@pytest.mark.slow
def test_the_shortcut_by_symmetry_gives_the_full_sweep(
    images, load_trained_network, name, symmetry_order, network, unfold
):
    grid = Grid(name, 3)
    model = load_trained_network(grid, network, unfold)
    projection = ImageProjection(grid, masked=model.masked)
    inputs = prepare_images(images.pixels[:1], projection)
    labels = images.labels[:1]
    full = score_images([model], projection, inputs, labels, view_frames(*grid.centres.T))
    views = select_viewpoints(grid, stride=1)
    reduced = score_images([model], projection, inputs, labels, view_frames(*grid.centres[views.distinct].T))
    table = tabulate_sweep(grid, views, reduced.correct, np.exp(reduced.log_probability))
    probability = np.exp(full.log_probability).mean(axis=(0, 2))
    assert len(views.distinct) == len(grid) / symmetry_order
    if name == "cubed-sphere":
        rotated_cells = grid.locate(grid.centres[:, 0] + 90, grid.centres[:, 1])
        assert np.abs(probability - probability[rotated_cells]).max() > 1e-3
    assert np.ptp(probability) > 1e-3
    np.testing.assert_allclose(table["probability"], probability, atol=1e-5)
    np.testing.assert_array_equal(table["accuracy"], full.correct.mean(axis=(0, 2)))


def test_a_tilted_grid_gets_no_shortcut():
    assert len(select_viewpoints(Grid("isea", 3, (0, 60, 0)), stride=2).distinct) == 160


@pytest.mark.parametrize("stride", [1, 4])
def test_the_summary_of_a_known_map(stride):
    grid = Grid("gnomonic", 5)
    views = select_viewpoints(grid, stride)
    accuracy = 1 - grid.centre_vectors[views.distinct, 2][None, :, None] ** 2
    summary = summarize_sweep(tabulate_sweep(grid, views, accuracy, accuracy))
    low, high = np.sin(np.radians([20, 60]))
    assert summary["sweep_accuracy_mean"] == pytest.approx(2 / 3, abs=0.005)
    assert summary["latitude_gap"] == pytest.approx((1 + high + high**2) / 3 - low**2 / 3, abs=0.02)
