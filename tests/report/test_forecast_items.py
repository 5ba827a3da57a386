"""The report's and MLflow's view of a forecast, on a regional series that straddles the antimeridian."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from torch import nn

from icoterra import Grid
from icoterra.experiments.analysis.forecasts import tabulate_lead_scores
from icoterra.experiments.analysis.ranking import rank_grids
from icoterra.experiments.config import create_config
from icoterra.experiments.results import Run
from icoterra.experiments.runner import Experiment, evaluate_experiment
from icoterra.pipeline.tracking.experiment_records import _build_lead_curves
from icoterra.report import forecast_items
from icoterra.report.headlines import _find_clear_winner


def build_scaled_copy(grid, in_channels, out_channels, factor: float):
    network = nn.Conv1d(in_channels, out_channels, 1, bias=False)
    nn.init.zeros_(network.weight)
    network.weight.data[0, 0] = factor
    return network


def evaluate_grids(grids, factor, **options):
    axes = {
        "time": pd.date_range("2001", periods=200),
        "lat": np.arange(-25.0, 30, 10),
        "lon": np.arange(135.0, 230, 10),
    }
    values = np.random.default_rng(0).normal(size=(200, 6, 10))
    series = xr.Dataset({"a": (list(axes), values, {"units": "K"}), "b": (list(axes), values)}, axes)
    task_options = {"data": series, "inputs": ["a"], **options}
    config = create_config(build_scaled_copy, "fields", task_options=task_options, network_options={"factor": factor})
    experiments = {grid.name: Experiment(config, grid) for grid in grids}
    return {
        name: evaluate_experiment(experiment, [Run("", 0, 0)] * 2, [experiment.create_network().state_dict()] * 2)
        for name, experiment in experiments.items()
    }


@pytest.fixture(scope="module")
def evaluations():
    return evaluate_grids([Grid("healpix", 3), Grid("hexagons", 3)], -0.5, evaluation_steps=5)


def test_the_figures_and_curves_hold_the_scores(evaluations):
    scores = tabulate_lead_scores(evaluations)
    (item,) = forecast_items.plot_scores_against_lead(scores)
    lines = {line.get_label(): line.get_xydata() for line in item.figure.axes[0].lines}
    assert list(lines) == ["healpix", "hexagons", "persistence", "anomaly persistence", "climatology"]
    expected = scores.query("model == 'hexagons'")
    np.testing.assert_allclose(lines["hexagons"], np.column_stack([range(1, 6), expected["rmse"]]))
    table = forecast_items.tabulate_variable_errors(scores, False).display_table
    assert float(table.set_index("model").loc["hexagons", "RMSE, 5 days"]) == pytest.approx(
        lines["hexagons"][-1, 1], 1e-3
    )
    curves = _build_lead_curves(evaluations["hexagons"].forecast.scores)
    assert curves["by_lead_hours_rmse_a"] == list(zip(range(24, 121, 24), expected["rmse"], strict=True))
    assert "by_lead_hours_acc_a_climatology" not in curves


def test_the_example_and_the_spectra_cover_the_region(evaluations):
    forecasts = {name: result.forecast for name, result in evaluations.items()}
    assert forecasts["healpix"].example.lon.tolist() == list(range(135, 230, 10))
    pixels = forecast_items.plot_example("healpix", forecasts["healpix"]).figure.axes[1].images[0].get_array()
    assert set(np.float32(pixels.compressed())) == set(forecasts["healpix"].example.truth[0, 0].ravel())
    (item,) = forecast_items.plot_spectra(forecasts)
    truth = item.data.query("model == 'truth' and lead_hours == 24")
    np.testing.assert_allclose(truth["wavenumber"], 3.6 * np.arange(1, 6))
    assert truth["power"].sum() == pytest.approx(0.9, abs=0.1)  # white noise, without its zonal mean


def test_no_grid_is_recommended_for_its_round_trip_alone():
    ranking = rank_grids(evaluate_grids([Grid("healpix", 3), Grid("cubed-sphere", 3)], 1.0, targets=["b"], lead=0))
    assert ranking["confounded"] == [("healpix", "cubed-sphere")]
    assert _find_clear_winner(ranking) is None
    assert _find_clear_winner(ranking | {"confounded": []}) == "healpix"
