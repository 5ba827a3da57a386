"""Supervised tasks and `compare_grids`."""

from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.special import sph_harm_y
from torch import nn

import icoterra
from icoterra import Grid, InputError, Task, compare_grids
from icoterra.experiments.bundle import save_bundle
from icoterra.experiments.config import create_config
from icoterra.experiments.runner import Experiment, train_experiment
from icoterra.experiments.tasks.waves import Waves
from icoterra.grid.harmonics import evaluate_real_harmonics
from icoterra.nn import ToCells, ToFaces
from icoterra.registry import load_component
from icoterra.training.checkpoints import override_checkpoint_interval
from icoterra.training.config import TrainingConfig
from icoterra.training.loop import draw_batches

GRID = Grid("gnomonic", 2)


def build_pointwise(grid, in_channels, out_channels):
    return nn.Sequential(nn.Conv1d(in_channels, 8, 1), nn.Dropout(0.2), nn.Conv1d(8, out_channels, 1))


def test_harmonics_match_scipy_and_are_orthonormal():
    grid = Grid("isea", 5)
    values = evaluate_real_harmonics(grid.centre_vectors, 6)
    lon, lat = np.radians(grid.centres.T)
    np.testing.assert_allclose(values @ values.T / len(grid), np.eye(49), atol=0.01)
    expected = sph_harm_y(5, 3, np.pi / 2 - lat, lon) * np.sqrt(8 * np.pi)
    np.testing.assert_allclose(values[[33, 27]], [expected.real, expected.imag], atol=1e-9)


def test_a_short_step_of_waves_is_the_rate_of_change_and_the_same_on_every_grid():
    inputs, targets = Waves(GRID, step=1e-4).batch(np.arange(200))
    torch.testing.assert_close(targets[:, 0], inputs[:, 1], atol=1e-4, rtol=0)
    assert inputs.var() == pytest.approx(1, abs=0.1)
    fine = Grid("healpix", 6)
    sample = Waves(fine, step=1e-4).batch(np.array([7]))[0][0, :, fine.locate(*GRID.centres.T)]
    torch.testing.assert_close(sample, inputs[7], atol=0.4, rtol=0)  # the nearest fine cell is up to 0.7° away


def test_dropout_resumes_exactly_and_preserves_the_global_random_state():
    config = create_config(build_pointwise, Waves, training={"epochs": 3, "steps": 12, "batch_size": 2})
    experiment = Experiment(config, GRID)
    trainer = experiment.create_trainer(experiment.list_runs()[0])
    rng_state = torch.get_rng_state()
    expected_network, expected_history = trainer.run()
    assert torch.get_rng_state().equal(rng_state)
    state = None
    for epoch in range(3):
        torch.manual_seed(epoch)
        with override_checkpoint_interval(0):
            history, _, state, _ = trainer.run_until_checkpoint(state)
        assert history == expected_history[: epoch + 1]
    torch.testing.assert_close(trainer.load_best_network(state).state_dict(), expected_network.state_dict())


def test_steps_are_divided_among_epochs_and_cover_the_samples_evenly():
    batches = draw_batches(
        10, TrainingConfig(epochs=2, steps=10, batch_size=4, learning_rate=1), np.random.default_rng(0)
    )
    assert [len(rows) for rows in batches] == [4] * 5
    assert np.bincount(np.concatenate(batches)).tolist() == [2] * 10


class NoisyIdentity(Task):
    """The input plus noise that is three times as large in the north. The far south is unknown."""

    in_channels, out_channels, samples = 1, 1, 400

    def batch(self, rows):
        values, noise = np.stack([np.random.default_rng(row).normal(size=(2, 1, len(self.grid))) for row in rows], 1)
        lat = self.grid.centres[:, 1]
        return values, np.where(lat < -60, np.nan, values + noise * np.where(lat > 0, 0.6, 0.2))


@pytest.mark.slow
def test_errors_and_maps_match_numpy():
    result = compare_grids(build_pointwise, NoisyIdentity, ["gnomonic"], level=2, seeds=2, steps=200)
    task = NoisyIdentity(GRID)
    inputs, targets = task.batch(task.split()[2])
    with torch.no_grad():
        outputs = np.stack([network(torch.tensor(inputs).float()) for network in result.networks["gnomonic"]])
    squared_errors = np.nansum((outputs - targets) ** 2 * GRID.areas, axis=(1, 2, 3))
    run_errors = np.sqrt(squared_errors / np.nansum(targets**2 * GRID.areas))
    cells, error, low, high = result.table.loc["gnomonic"]
    assert (cells, error) == (160, pytest.approx(run_errors.mean(), rel=1e-4))
    assert low < error < high
    lat = GRID.centres[:, 1]
    cell_errors = result.maps["gnomonic"].to_numpy()
    np.testing.assert_array_equal(np.isnan(cell_errors), lat < -60)
    assert cell_errors[lat > 0].mean() / np.nanmean(cell_errors[lat <= 0]) == pytest.approx(3, rel=0.1)


def test_steps_that_five_does_not_divide_keep_five_epochs_and_the_best_one():
    class OppositeValidation(Task):
        """Training moves the output towards 1, so the validation error grows with each epoch."""

        in_channels, out_channels, samples = 1, 1, 20

        def batch(self, rows):
            inputs = np.ones((len(rows), 1, len(self.grid)))
            return inputs, inputs * np.where(np.isin(rows, self.split()[0]), 1, -1)[:, None, None]

    def build_zero_network(grid, in_channels, out_channels):
        network = nn.Conv1d(in_channels, out_channels, 1, bias=False)
        nn.init.zeros_(network.weight)
        return network

    config = create_config(build_zero_network, OppositeValidation, training={"steps": 11}, seeds=1)
    (run,) = train_experiment(Experiment(config, GRID))[0].runs
    errors = [epoch["val_error"] for epoch in run.history]
    assert (len(errors), run.best_epoch) == (5, 0)
    assert errors[-1] > errors[0] + 0.01
    result = compare_grids(build_zero_network, OppositeValidation, ["gnomonic"], level=2, seeds=1, steps=11)
    assert result.table["error"].item() == pytest.approx(errors[0])


@pytest.mark.parametrize("task", ["waves", "images"])
def test_a_flat_kernel_on_stacked_faces_is_refused_with_its_remedy(task):
    def build_flat_network(grid, in_channels, out_channels):
        return nn.Sequential(ToFaces(grid), nn.Conv2d(in_channels, out_channels, 3, padding=1), ToCells(grid))

    with pytest.raises(InputError, match=r"reads across the stacked faces.*convert_to_spherical.*SphereConv"):
        compare_grids(build_flat_network, task, ["gnomonic"], level=2, steps=1)


@pytest.mark.parametrize(
    ("input_count", "target_shape", "message"),
    [
        (3, (4, 1, 160), "must return 4 samples for 4 rows"),
        (4, (4, 2, 160), r"must return targets of shape \(4, 1, 160\) .* got \(4, 2, 160\)"),
    ],
)
def test_a_batch_of_the_wrong_shape_is_refused(input_count, target_shape, message):
    class WrongShape(NoisyIdentity):
        def batch(self, rows):
            return np.ones((input_count, 1, 160)), np.ones(target_shape)

    with pytest.raises(InputError, match=message):
        compare_grids(build_pointwise, WrongShape, ["gnomonic"], level=2, steps=1)


@pytest.mark.slow
def test_two_levels_compare_at_one_count_of_cells():
    result = compare_grids("dense", grids=["healpix", "cubed-sphere"], level=[1, 2], seeds=2, steps=5)
    assert result.table["cells"].tolist() == [68, 68]
    assert [len(values) for values in result.maps.values()] == [192, 96]


@pytest.mark.slow
def test_whole_spheres_can_be_classified():
    class Hemispheres(Task):
        in_channels, out_channels, samples = 1, 2, 60

        def batch(self, rows):
            return np.sign(self.grid.centres[:, 1]) * (2 * (rows % 2) - 1)[:, None, None], rows % 2

    def build_classifier(grid, in_channels, out_channels):
        return nn.Sequential(nn.Flatten(), nn.Linear(len(grid), out_channels))

    result = compare_grids(build_classifier, Hemispheres, ["isea"], level=1, seeds=1, steps=20)
    assert (result.table["error"].item(), result.maps) == (0, {})
    assert compare_grids("scnn", "images", ["isea"], level=2, seeds=1, steps=5).maps["isea"].shape == (160,)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"build": "scnn"}, r"needs outputs of shape \(4, 1, 160\)"),
        ({"build": "dens"}, "no network named 'dens'. Choose from scnn"),
        ({"build": "absent.py:build"}, "absent.py does not exist"),
        ({"build": lambda *_: nn.Identity()}, "no parameters"),
        ({"task_options": {"degre": 3}}, "no setting degre. It has degree, step"),
        ({"task_options": {"degree": "high"}}, "degree: Input should be a valid integer"),
        ({"task_options": {"degree": 0}}, "degree must be from 1 to 1294 on 160 cells; got 0"),
        ({"rate": 1}, "no setting rate"),
        ({"schedule": "wavy"}, "schedule: Input should be"),
        ({"grids": "isea"}, "grids must be a non-empty list"),
    ],
)
def test_invalid_arguments_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        compare_grids(**{"build": "dense", "level": 2, "steps": 1} | arguments)


def test_a_saved_network_runs_only_the_code_that_the_user_names(example_directory, cli):
    task = load_component("task", "my_task.py:Panoramas")(GRID, "panoramas")
    build = load_component("network", "my_model.py:build")
    network = build(GRID, 3, 3, hidden=4)
    save_bundle(Path("model.safetensors"), network, task, "my_model.py:build", {"hidden": 4})
    inputs, _ = task.batch(np.arange(2))
    np.save("new.npy", inputs)
    assert "name it with --network" in cli("predict", "model.safetensors", "new.npy", "--out", "out.nc")[2]
    result = icoterra.predict("model.safetensors", "new.npy", "my_model.py:build")["output"]
    assert result["channel"].to_numpy().tolist() == ["sky", "ground", "building"]
    np.testing.assert_allclose(result, network(torch.tensor(inputs).float()).detach(), atol=1e-6)


def test_a_file_named_like_another_module_is_refused(example_directory):
    Path("random.py").write_text("def build(): pass")
    with pytest.raises(InputError, match=r"Rename random\.py"):
        load_component("network", "random.py:build")
