from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.ndimage import uniform_filter

from icoterra import Grid, InputError
from icoterra.climate.data.samples import assign_block_folds
from icoterra.climate.models.metrics import compute_cover_losses
from icoterra.climate.models.training import CoverTrainingModule
from icoterra.climate.spatial_context.comparison import compare_models, compute_loss_ratio
from icoterra.climate.spatial_context.land import LandCells, LandRegridder
from icoterra.climate.spatial_context.network import GlobeNetwork
from icoterra.climate.spatial_context.settings import GlobeSettings
from icoterra.climate.spatial_context.training import GlobeTrainingModule
from icoterra.pipeline.yaml_io import read_yaml
from icoterra.report.globe_items import tabulate_loss_ratios
from icoterra.training.loop import Trainer

SETTINGS = read_yaml(Path(__file__).parents[2] / "params.yaml")["globe_model"] | {"widths": [8, 8], "epochs": 2}
GRID = Grid("isea", 4)


@pytest.fixture(scope="module")
def land(planet):
    return LandCells.from_normals(planet[0].isel(period=0))


def create_trainer(pointwise, grid, land, samples, **overrides):
    settings = GlobeSettings(**SETTINGS | overrides)
    training, validation, _ = samples.split(0)
    return Trainer(GlobeTrainingModule(settings, pointwise, grid, land, training, validation), 0)


@pytest.mark.slow
def test_held_out_labels_affect_no_weight_of_either_network(models, land, samples):
    folds = assign_block_folds(samples.lon, samples.lat)

    def train_weights(cells):
        training, validation, _ = cells.split(0)
        pointwise, _ = Trainer(CoverTrainingModule(models("article", epochs=1), training, validation), 0).run()
        network, _ = create_trainer(pointwise, GRID, land, cells).run()
        return network.state_dict()

    def corrupt_labels(mask):
        return replace(samples, cover=np.where(mask[:, None], samples.cover[:, ::-1], samples.cover))

    expected = train_weights(samples)
    assert any(name.startswith("pointwise.") for name in expected)
    torch.testing.assert_close(train_weights(corrupt_labels(folds <= 1)), expected, rtol=0, atol=0)
    # Positive control: fold 2 is training data.
    key = "unets.0.output.weight"
    assert not train_weights(corrupt_labels(folds == 2))[key].equal(expected[key])


@pytest.mark.parametrize("grid", [GRID, Grid("latlon", 4)])
def test_network_learns_cover_that_depends_only_on_spatial_context(article, land, samples, grid):
    land_mask = np.zeros((len(land.lat), len(land.lon)))
    land_mask.flat[land.boxes] = 1
    is_inland = uniform_filter(land_mask, 15, mode="wrap").ravel()[land.boxes] > 0.8
    samples = replace(samples, cover=np.eye(14, dtype=np.float32)[is_inland[land.find_rows(samples)].astype(int)])
    test = samples.split(0)[2]

    def compute_test_loss(context_grid):
        trainer = create_trainer(article, context_grid, land, samples, epochs=12, pointwise_share=0, learning_rate=0.02)
        network, _ = trainer.run()
        return compute_cover_losses(network.predict(land, land.find_rows(test)), test.cover).mean()

    assert compute_test_loss(grid) < 0.7 * compute_test_loss(None)


@pytest.mark.parametrize("grid", [GRID, Grid("latlon", 4), None])
def test_resumed_and_reloaded_network_matches_uninterrupted_run(article, land, samples, tmp_path, monkeypatch, grid):
    uninterrupted, expected_history = create_trainer(article, grid, land, samples).run()
    monkeypatch.setenv("ICOTERRA_CHECKPOINT_SECONDS", "0")
    state = None
    for epoch_count in (1, 2, 2):  # the last call resumes a finished run
        trainer = create_trainer(article, grid, land, samples)
        checkpoint = trainer.run_until_checkpoint(state)
        assert len(checkpoint.history) == epoch_count
        state = checkpoint.state
    assert checkpoint.history == expected_history
    trainer.load_best_network(state).save(tmp_path / "globe.safetensors")
    loaded = GlobeNetwork.load(tmp_path / "globe.safetensors")
    np.testing.assert_allclose(loaded.predict(land), uninterrupted.predict(land), atol=1e-5)


def test_divergence_raises_an_error(article, land, samples):
    with pytest.raises(InputError, match="NaN in epoch 1"):
        create_trainer(article, GRID, land, samples, learning_rate=1e30).run()


@pytest.mark.parametrize("grid", [Grid("healpix", 5), Grid("latlon", 5), Grid("hexagons", 5)])
def test_regridding_round_trip_preserves_smooth_fields(land, samples, grid):
    assert (land.normals[land.find_rows(samples)] == samples.normals).all()
    rows, columns = np.divmod(land.boxes, len(land.lon))
    lat = land.lat.values[rows]
    lon = land.lon.values[columns]
    fields = np.column_stack([lat / 90, np.sin(np.radians(lon)) * np.cos(np.radians(lat))])
    regridder = LandRegridder(land, grid)
    np.testing.assert_allclose(regridder.from_grid @ (regridder.to_grid @ fields), fields, atol=0.03)


def test_ratio_interval_has_nominal_coverage_when_errors_are_correlated_within_blocks():
    rng = np.random.default_rng(0)
    blocks = np.arange(60).repeat(20)
    is_covered = []
    for _ in range(150):
        baseline_losses = rng.uniform(1, 2, 60)[blocks]
        ratio = compute_loss_ratio(baseline_losses * rng.normal(0.9, 0.1, 60)[blocks], baseline_losses, blocks)
        is_covered.append(ratio["low"] < 0.9 < ratio["high"])
    assert 0.88 < np.mean(is_covered) < 0.995


def test_control_counts_as_a_pointwise_model():
    cells = pd.DataFrame({"lon": np.arange(50), "lat": 0, "fold": 0})
    losses = np.random.default_rng(0).uniform(1, 2, 50)
    globe_losses = pd.DataFrame({"isea": 0.9 * losses, "none": 0.8 * losses})
    summary, _ = compare_models(globe_losses, pd.DataFrame({"trees": losses}), cells)
    assert summary["best_pointwise"] == "none (control)"
    assert summary["models"]["isea"]["ratio"]["value"] == pytest.approx(0.9 / 0.8)
    assert summary["verdict"].startswith("The surroundings do not clearly help.")


def test_single_test_block_gives_no_interval():
    losses = pd.DataFrame(np.random.default_rng(0).random((50, 3)), columns=["fuller", "isea", "article"])
    cells = pd.DataFrame({"lon": 5, "lat": 5, "fold": [0] * 50})
    summary, _ = compare_models(losses[["fuller", "isea"]] / 2, losses[["article"]], cells)
    assert summary["models"]["fuller"]["ratio"]["low"] is None
    assert "too little data" in summary["verdict"]
    models = {"isea": summary["models"]["isea"] | {"cells": 9}}
    assert "too little data" in tabulate_loss_ratios(summary | {"models": models}).display_table.to_string()


def test_format_1_latlon_network_reproduces_its_stored_predictions(land, tmp_path):
    """Version 0.1.0 wrote the file, with random weights, 16 rows at level 3 and zero padding beyond the poles."""
    directory = Path(__file__).parents[1] / "format-1"
    expected = np.load(directory / "globe-latlon.npy")
    original = GlobeNetwork.load(directory / "globe-latlon.safetensors")
    original.save(tmp_path / "resaved.safetensors")
    for network in (original, GlobeNetwork.load(tmp_path / "resaved.safetensors")):
        np.testing.assert_allclose(network.predict(land)[::400], expected, atol=1e-5)
