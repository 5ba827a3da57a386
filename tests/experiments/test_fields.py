"""The task `fields`, on a synthetic series with seasons and anomalies whose monthly autocorrelation is 0.8."""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from torch import nn

import icoterra
from icoterra import Grid, InputError, compare_grids
from icoterra.experiments.bundle import save_bundle
from icoterra.experiments.tasks.fields import windows
from icoterra.experiments.tasks.fields.task import FieldTask
from icoterra.fields.lattice import Axis
from icoterra.fields.overlap import compute_axis_overlaps

GRID = Grid("isea", 3)
OPTIONS = {"inputs": ["tas"], "history": 2}


@pytest.fixture(scope="module")
def series():
    axes = {"time": pd.date_range("1901", periods=600, freq="MS") + pd.Timedelta(days=14)}
    axes |= {"lat": np.arange(75.0, -90, -30), "lon": np.arange(15.0, 360, 30)}
    anomalies = np.random.default_rng(0).normal(size=(600, 6, 12))
    for step in range(1, 600):
        anomalies[step] = 0.8 * anomalies[step - 1] + 0.6 * anomalies[step]
    tas = 280 + 10 * np.cos(np.arange(600) * np.pi / 6)[:, None, None] + anomalies
    tas[:, 2, 3:5] = np.nan
    return xr.Dataset({"tas": (list(axes), tas, {"units": "K"}), "double": (list(axes), 2 * tas)}, axes)


@pytest.fixture
def file(series, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    series.to_netcdf("series.nc")
    return "series.nc"


def build_linear(grid, in_channels, out_channels):
    return nn.Conv1d(in_channels, out_channels, 1)


@pytest.mark.slow
def test_training_approaches_the_optimal_forecast_and_scores_match_xarray(series, file):
    options = OPTIONS | {"data": file}
    result = compare_grids(build_linear, "fields", ["isea"], 4, 1, 300, task_options=options, learning_rate=0.05)
    assert result.table["error"].item() == pytest.approx(0.6, abs=0.06)

    save_bundle(Path("model.safetensors"), result.networks["isea"][0], FieldTask(Grid("isea", 4), **options), "", {})
    truth = series["tas"]
    forecast = icoterra.predict("model.safetensors", file, build_linear)["tas"]
    assert (forecast["time"][-1], forecast.attrs["units"]) == (np.datetime64("1951-01-15"), "K")
    assert forecast.isnull().sum() == 2 * 599
    normals = truth[:420].groupby("time.month").mean().sel(month=truth["time.month"])

    def compute_rmse(prediction):
        return float(((prediction - truth[480:]) ** 2).weighted(np.cos(np.radians(truth["lat"]))).mean()) ** 0.5

    metrics = result.metrics.loc["isea"]
    assert metrics["rmse_tas"] == pytest.approx(compute_rmse(forecast), rel=1e-3)
    assert result.table["error"].item() == pytest.approx(compute_rmse(forecast) / compute_rmse(normals), rel=1e-3)
    assert metrics["persistence_error"] == pytest.approx(
        compute_rmse(truth.shift(time=1)) / compute_rmse(normals), rel=1e-3
    )
    anomaly_persistence = (truth - normals).shift(time=1) + normals
    assert metrics["anomaly_persistence_error"] == pytest.approx(
        compute_rmse(anomaly_persistence) / compute_rmse(normals), rel=1e-3
    )


def test_batches_outputs_and_gradients_match_dense_matrices(series, file):
    regional = series.sortby("lat").isel(lat=slice(1, 5), lon=slice(2, 6))
    regional.to_netcdf("regional.nc")
    task = FieldTask(GRID, "regional.nc", targets=["double"], history=2)
    _, arrays = task.describe_usage()
    axes = [Axis(arrays[name], arrays[f"{name}_edges"], np.arange(4), np.arange(4), True) for name in ("lat", "lon")]
    overlaps, cell_areas = compute_axis_overlaps(GRID, *axes)
    overlaps = overlaps.toarray()
    assert not overlaps.any(axis=1).all()  # some cells lie outside the region

    values = np.stack([regional["tas"], regional["double"]], axis=1).reshape(600, 2, 16)
    anomalies = (values - arrays["normals"][np.arange(600) % 12]) / arrays["spreads"][:, None]
    normals = arrays["normals"][:, 1]
    rows = np.array([7, 500, 38])
    target_normals = (normals[rows % 12, None] - np.nanmean(normals)) / np.nanstd(normals)
    changes = np.diff(anomalies, axis=0)
    areas = np.cos(np.radians(regional["lat"].to_numpy())).repeat(4)
    change_scales = np.sqrt(np.nansum(changes[:419] ** 2 * areas, (0, 2)) / (np.isfinite(changes[:419]) @ areas).sum(0))
    sine_of_latitude = np.broadcast_to(np.sin(np.radians(arrays["lat"])).repeat(4), (3, 1, 16))
    boxes = np.hstack(
        [changes[rows - 2] / change_scales[:, None], anomalies[rows - 1], target_normals, sine_of_latitude]
    )
    coverage = ~np.isnan(boxes) @ overlaps.T / cell_areas
    cells = np.nan_to_num(boxes) @ overlaps.T / cell_areas / np.maximum(coverage, 1e-6)
    inputs, targets = task.batch(rows)
    np.testing.assert_allclose(inputs, np.hstack([cells, coverage[:, :1]]), atol=1e-4)
    np.testing.assert_allclose(targets, anomalies[rows, 1:], atol=1e-4)

    matrix = torch.tensor(overlaps / overlaps.sum(axis=0), dtype=torch.float32) * change_scales[1]
    outputs = torch.randn(3, 1, len(GRID), requires_grad=True)
    is_known = ~targets.isnan()
    gradient = torch.randn(3, 1, 16) * is_known
    forecast, _ = task.compute_rollout(lambda _: outputs, rows, task.dataset.read_windows(rows, 1), torch.device("cpu"))
    forecast.backward(gradient)
    expected = torch.tensor(anomalies[rows - 1, 1:]).float() + outputs @ matrix
    torch.testing.assert_close(forecast[is_known], expected[is_known], atol=1e-4, rtol=0)
    torch.testing.assert_close(outputs.grad, gradient @ matrix.T)


def test_later_years_do_not_reach_training(series, file):
    series.where(series["time"] < series["time"][420], 0).to_netcdf("corrupted.nc")
    original, corrupted = (FieldTask(GRID, name, **OPTIONS) for name in (file, "corrupted.nc"))
    training, validation, test = original.split()
    assert training.max() < 420 <= validation.min() <= validation.max() < test.min()
    torch.testing.assert_close(original.batch(training), corrupted.batch(training), equal_nan=True, rtol=0, atol=0)


@pytest.mark.parametrize("form", ["streamed", "zarr", "directory", "transposed"])
def test_every_form_of_the_series_gives_the_same_batches(series, file, monkeypatch, form):
    rows = np.array([500, 3, 300, 301])
    expected = FieldTask(GRID, file).batch(rows)
    source = file
    monkeypatch.setattr(windows, "MAX_VALUES_IN_MEMORY", 0)
    if form == "zarr":
        series.to_zarr(source := "series.zarr", consolidated=False)
    elif form == "directory":
        Path(source := "parts").mkdir()
        for index, (name, period) in enumerate(product(series, [slice(300, None), slice(300)])):
            series[name][period].to_netcdf(f"parts/{index}.nc")
    elif form == "transposed":
        other = series.sortby("lat").roll(lon=5, roll_coords=True).expand_dims(height=[2]).transpose("lon", ...)
        other.rename(lat="latitude", lon="longitude").to_netcdf(source := "transposed.nc")
    torch.testing.assert_close(FieldTask(GRID, source).batch(rows), expected, equal_nan=True)


def test_no_sample_spans_a_gap(series, file):
    series.drop_isel(time=100).to_netcdf("gap.nc")
    assert sorted(set(range(2, 200)) - set(FieldTask(GRID, "gap.nc", **OPTIONS).split()[0])) == [100, 101]


def test_each_hour_has_separate_normals_and_one_variable_predicts_another(series, file):
    hourly = series.assign_coords(time=pd.date_range("2001-03-01", periods=600, freq="2h"))
    hourly.to_netcdf("hourly.nc")
    task = FieldTask(GRID, "hourly.nc", targets=["double"], lead=0)
    usage, arrays = task.describe_usage()
    assert (usage["sources"], usage["seasonal"], len(usage["hours"])) == (["tas"], False, 12)
    np.testing.assert_allclose(arrays["spreads"], [1, 2], rtol=0.1)


def test_invalid_series_and_options_are_named(series, file):
    series.fillna(-999).to_netcdf("filled.nc")
    series.isel(time=[0, 1, 2, 2, 3]).to_netcdf("twice.nc")
    for options, message in (
        ({"data": "filled.nc"}, "filled.nc, 1901-01-15 .*tas holds -999"),
        ({"data": "twice.nc"}, "1901-03-15 00:00:00 twice"),
        ({"data": file, "inputs": ["tas", "wind"]}, "no variable wind. It has tas, double"),
        ({"data": file, "lead": 0}, "other variables than the inputs"),
        ({"data": file, "history": 0}, "history must be 1 or more; got 0"),
        ({"data": file, "test": 0.9}, "must add up to less than 1; got 0.1 and 0.9"),
        ({}, "data: Field required"),
    ):
        with pytest.raises(InputError, match=message):
            compare_grids(build_linear, "fields", level=2, steps=1, task_options=options)


def test_a_forecast_refuses_other_units_steps_or_boxes(series, file):
    task = FieldTask(GRID, file, **OPTIONS)
    save_bundle(Path("model.safetensors"), build_linear(GRID, task.in_channels, 1), task, "", {})
    for other, message in (
        (series.assign(tas=series["tas"].assign_attrs(units="degC")), "must be in K"),
        (series.isel(time=slice(None, None, 2)), "as far apart as in training"),
        (series.isel(lat=slice(1, None)), "must lie on the lattice"),
    ):
        other.to_netcdf("other.nc")
        with pytest.raises(InputError, match=message):
            icoterra.predict("model.safetensors", "other.nc", build_linear)
