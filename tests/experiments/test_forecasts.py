"""Multi-step forecasts of the task `fields`, against xarray, closed forms and an unregridded oracle."""

import copy

import healpy
import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from torch import nn

import icoterra
from icoterra import Grid, InputError, compare_grids
from icoterra.experiments.bundle import attach_task
from icoterra.experiments.config import create_config
from icoterra.experiments.results import EvaluationResult, Run
from icoterra.experiments.runner import Experiment, evaluate_experiment
from icoterra.experiments.tasks.fields import windows
from icoterra.experiments.tasks.fields.insolation import compute_insolation
from icoterra.experiments.tasks.fields.regridding import ChannelRegridder, compute_weights
from icoterra.experiments.tasks.fields.spectra import LatticeView
from icoterra.experiments.tasks.fields.task import FieldTask
from icoterra.fields.lattice import Axis
from icoterra.grid.sphere import view_frames
from icoterra.pipeline.mlflow_model import _load_pyfunc
from icoterra.training.config import TrainingConfig

GRID = Grid("isea", 2)
LAT = np.arange(78.75, -90, -22.5)
LON = np.arange(0, 360, 22.5)
STEPS = {"history": 2, "rollout_steps": 3, "evaluation_steps": 6}


def build_weather(step_count=160):
    """Red noise that drifts east, in WeatherBench 2's order of axes."""
    noise = np.random.default_rng(0).normal(size=(step_count, 6, len(LON), len(LAT)))
    for step in range(1, step_count):
        noise[step] = 0.9 * np.roll(noise[step - 1], 1, axis=1) + 0.4 * noise[step]
    time = pd.date_range("2020-01-01", periods=step_count, freq="6h")
    dims = ("time", "longitude", "latitude")
    daily_cycle = 3 * np.cos(np.pi * time.hour.to_numpy() / 12)[:, None, None]
    variables = {
        "t2m": (dims, 280 + daily_cycle + 2 * noise[:, 0], {"units": "K"}),
        "u10": (dims, 3 + 5 * noise[:, 1], {"units": "m s-1"}),
        "v10": (dims, 3 * noise[:, 2], {"units": "m s-1"}),
        "total_precipitation": (dims, noise[:, 3].clip(0), {"units": "mm"}),
        "geopotential": (("time", "level", *dims[1:]), 5e4 + 100 * noise[:, 4:], {"units": "m2 s-2"}),
        "orography": (dims[1:], 1000 * noise[0, 0], {"units": "m"}),
        "co2": ("time", 400 + np.arange(step_count) / 10, {"units": "ppm"}),
    }
    level = ("level", [500, 850], {"units": "hPa"})
    return xr.Dataset(variables, {"time": time, "level": level, "latitude": LAT, "longitude": LON})


@pytest.fixture(scope="module")
def weather():
    return build_weather()


def build_linear(grid, in_channels, out_channels):
    return nn.Conv1d(in_channels, out_channels, 1)


def build_idle(grid, in_channels, out_channels):
    network = build_linear(grid, in_channels, out_channels)
    for parameter in network.parameters():
        nn.init.zeros_(parameter)
    return network


def evaluate_untrained(build, grid, **options):
    experiment = Experiment(create_config(build, "fields", task_options=options), grid)
    return evaluate_experiment(experiment, [Run("", 0, 0)], [experiment.create_network().state_dict()])


def create_untrained(build=build_linear, grid=GRID, **options):
    task = FieldTask(grid, **options)
    torch.manual_seed(0)
    network = build(grid, task.in_channels, task.out_channels)
    attach_task([network], task, "", {})
    return network


@pytest.mark.parametrize("name", ["healpix", "cubed-sphere", "hexagons"])
def test_a_network_that_does_nothing_is_anomaly_persistence_on_every_grid(weather, name):
    result = evaluate_untrained(build_idle, Grid(name, 2), data=weather, inputs=["t2m", "u10", "v10"], **STEPS)
    assert result.errors.mean() == pytest.approx(result.extra_metrics["anomaly_persistence_error"], rel=1e-5)
    scores = result.forecast.scores.set_index("model")[["rmse", "acc", "bias"]]
    np.testing.assert_allclose(scores.loc["network"], scores.loc["anomaly_persistence"], atol=1e-5)
    assert "round_trip_error" not in result.extra_metrics


def test_scores_follow_the_definitions_of_weatherbench_2(weather, tmp_path):
    truth = weather.copy(deep=True)
    truth["t2m"][140] = np.nan
    options = {"data": truth, "inputs": ["t2m", "geopotential"], "static": ["orography"], **STEPS}
    options |= {"forcings": ["insolation", "co2"], "validation_start": "2020-01-26", "test_start": "2020-02-01"}
    result = compare_grids(build_linear, "fields", ["isea"], 2, 1, 10, task_options=options)
    result.networks["isea"][0].save(tmp_path / "model.safetensors")
    forecast = icoterra.predict(tmp_path / "model.safetensors", truth, build_linear, steps=6, start="2020-01-31T18")
    assert forecast["geopotential"].dims == ("time", "prediction_timedelta", "level", "longitude", "latitude")
    assert forecast["t2m"][-1].isnull().all()  # the series has no co2 for those dates
    forecast = forecast.isel(time=slice(-6)).drop_sel(time=truth["time"][140:142].to_numpy())
    truth = truth[list(forecast)]
    valid_time = forecast["valid_time"].rename(time="start")
    normals = truth.sel(time=slice("2020-01-25")).groupby("time.hour").mean()
    climatology = normals.sel(hour=valid_time.dt.hour)
    initial = truth.sel(time=valid_time["start"])
    models = {
        "isea": forecast.rename(time="start"),
        "persistence": initial,
        "anomaly_persistence": initial - normals.sel(hour=valid_time["start"].dt.hour) + climatology,
        "climatology": climatology,
    }
    expected = truth.sel(time=valid_time)
    weights = np.sin(np.radians(truth["latitude"] + 11.25)) - np.sin(np.radians(truth["latitude"] - 11.25))

    def average_by_area(values):
        return values.weighted(weights).mean(["latitude", "longitude"])

    scores = result.scores.set_index(["model", "variable"]).sort_index()
    for model, predicted in models.items():
        anomalies = predicted - climatology
        true_anomalies = expected - climatology
        norms = np.sqrt(average_by_area(anomalies**2) * average_by_area(true_anomalies**2))
        oracle = {
            "rmse": np.sqrt(average_by_area((predicted - expected) ** 2).mean("start")),
            "bias": average_by_area(predicted - expected).mean("start"),
            "acc": (average_by_area(anomalies * true_anomalies) / norms).mean("start"),
        }
        for score, values in oracle.items():
            np.testing.assert_allclose(scores.loc[(model, "t2m"), score], values["t2m"], rtol=1e-3, atol=1e-4)
            actual = scores.loc[(model, "geopotential_850"), score]
            np.testing.assert_allclose(actual, values["geopotential"].sel(level=850), rtol=1e-3, atol=5e-3)
    assert scores.loc[("isea", "t2m"), "lead_hours"].tolist() == [6, 12, 18, 24, 30, 36]
    assert "too short for seasons" in result.verdict
    assert "does not beat climatology on t2m" in result.verdict


def test_a_rollout_equals_single_steps_that_are_fed_back(weather):
    network = create_untrained(data=weather, inputs=["t2m", "u10", "v10"], forcings=["insolation"], history=2)
    state = weather[["t2m", "u10", "v10"]].isel(time=[10, 11])
    rollout = icoterra.predict(network, state, steps=3).isel(time=0)
    for step in range(3):
        following = icoterra.predict(network, state)
        assert following["time"].item() == rollout["valid_time"][step].item()
        np.testing.assert_allclose(following.to_dataarray()[:, 0], rollout.to_dataarray()[:, step], atol=1e-3)
        state = xr.concat([state.isel(time=[1]), following], "time")


@pytest.mark.parametrize("seed", range(4))
def test_no_window_reaches_into_the_next_period_or_across_a_gap(weather, seed):
    rng = np.random.default_rng(seed)
    lead = seed % 2 + 1
    options = {"lead": lead, "history": 3 - lead, "rollout_steps": int(rng.integers(1, 5)), "evaluation_steps": 5}
    series = weather[["t2m"]].drop_isel(time=rng.choice(160, 15, replace=False))
    starts = np.array(["2020-01-01", "2020-01-20T06", "2020-01-29", "2020-02-10"], "datetime64[h]")
    task = FieldTask(GRID, series, validation_start=str(starts[1]), test_start=str(starts[2]), **options)
    times = series["time"].to_numpy()
    step_counts = [options["rollout_steps"]] * 2 + [5]
    for rows, first, end, step_count in zip(task.split(), starts, starts[1:], step_counts, strict=False):
        offsets = np.r_[1 - options["history"] : 1, lead * np.arange(1, step_count + 1)] - lead
        window_times = times[rows, None] + offsets * np.timedelta64(6, "h")
        assert (window_times[:, -1] < end).all()
        assert (times[rows] >= first).all()
        expected = series["t2m"].reindex(time=window_times.ravel()).mean(["latitude", "longitude"])
        actual = task.dataset.read_windows(rows, step_count).mean(axis=(2, 3))
        np.testing.assert_allclose(actual.ravel(), expected, rtol=1e-5)


def test_later_dates_do_not_change_training_on_several_steps(weather):
    corrupted = weather.where(weather["time"] < np.datetime64("2020-01-26"), weather + 1).assign_attrs()
    options = {"inputs": ["t2m"], "forcings": ["co2"], "validation_start": "2020-01-26", **STEPS}
    results = [
        compare_grids(build_linear, "fields", ["isea"], 2, 1, 30, task_options=options | {"data": data}, epochs=1)
        for data in (weather, corrupted)
    ]
    torch.testing.assert_close(*(result.networks["isea"][0].state_dict() for result in results), rtol=0, atol=0)


def test_rollouts_come_last_and_patience_cannot_skip_them(weather):
    options = {"data": weather, "inputs": ["t2m"], "rollout_steps": 3}
    call_counts = []

    def build_counter(grid, in_channels, out_channels):
        network = build_idle(grid, in_channels, out_channels)
        network.register_forward_hook(lambda module, *_: call_counts.append(module.training))
        return network

    training = {"steps": 20, "epochs": 10, "patience": 1, "learning_rate": 1e-30}
    experiment = Experiment(create_config(build_counter, "fields", task_options=options, training=training), GRID)
    _, history = experiment.create_trainer(experiment.list_runs()[0]).run()
    assert len(history) == 10
    assert sum(call_counts) == 18 + 2 * 3


def test_winds_are_regridded_as_vectors():
    """A solid-body rotation blows straight across the poles."""
    grid = Grid("healpix", 3)
    weights = compute_weights(grid, (Axis.from_centres(-LAT), Axis.from_centres(LON - 180, True)))

    def compute_wind(centres):
        frames = view_frames(*centres.T)
        return torch.tensor(frames[:, :2] @ np.cross([1, 0, 0], frames[:, 2])[..., None]).float().permute(2, 1, 0)

    is_polar = np.abs(grid.centres[:, 1]) > 80
    errors = []
    for vectors in ([(0, 1)], []):
        regrid = ChannelRegridder(weights.to_cells, weights.cell_centres, weights.box_centres, 2, vectors)
        error = regrid(compute_wind(weights.box_centres)) - compute_wind(grid.centres)
        errors.append(error[..., is_polar].abs().max())
    assert errors[0] < 0.02 < 0.04 < errors[1]


def test_rain_is_never_negative_and_other_variables_may_be(weather):
    network = create_untrained(data=weather, inputs=["total_precipitation", "u10", "v10"])
    forecast = icoterra.predict(network, weather.isel(time=[5]), steps=8)
    assert forecast["total_precipitation"].min() == 0
    assert forecast["v10"].min() < 0
    assert network._icoterra_origin.usage["vectors"] == [["u10", "v10"]]


def test_insolation_matches_the_almanac_and_its_own_daily_mean():
    grid = Grid("healpix", 4)
    solstice = np.full(96, 171.5 / 365.25)
    hours = np.arange(96) / 4
    instantaneous = compute_insolation(grid.centres, solstice, hours, False)
    daily_mean = compute_insolation(grid.centres, solstice[:1], hours[:1], True)[0]
    np.testing.assert_allclose(instantaneous.mean(axis=0), daily_mean, atol=1e-3)
    assert daily_mean.mean() == pytest.approx(0.25 / 1.0163**2, rel=2e-3)  # the sun is 1.0163 au away
    # On 3 November, the sun is overhead at 15.1°S, and crosses the prime meridian 16.4 minutes before noon.
    points = np.stack(np.meshgrid(np.arange(-10, 10, 0.1), np.arange(-20, -10, 0.1)), axis=-1).reshape(-1, 2)
    november = compute_insolation(points, np.array(306.5 / 365.25), np.array(12.0), False)
    np.testing.assert_allclose(points[november.argmax()], [-4.1, -15.1], atol=0.3)


def test_a_spectrum_holds_a_waves_variance_at_its_wavenumber():
    view = LatticeView((Axis.from_centres(LAT), Axis.from_centres(LON, True)))
    field = np.tile(2 * np.cos(3 * np.radians(view.lon)), len(LAT))
    np.testing.assert_allclose(view.sum_power(field[None]), 2 * (view.wavenumbers == 3), atol=1e-6)


def test_the_round_trip_is_the_error_of_a_perfect_network_and_can_explain_the_order(weather):
    series = weather[["t2m"]].assign(copy=weather["t2m"])

    def build_identity(grid, in_channels, out_channels):
        network = build_idle(grid, in_channels, out_channels)
        network.weight.data[0, 0] = 1
        return network

    options = {"data": series, "targets": ["copy"], "lead": 0}
    grids = ["healpix", "cubed-sphere"]
    result = compare_grids(build_identity, "fields", grids, 2, 2, 1, task_options=options, learning_rate=1e-12)
    np.testing.assert_allclose(result.metrics["round_trip_error"], result.table["error"], rtol=1e-4)
    assert "That round trip alone could explain the order" in result.verdict


@pytest.mark.parametrize("scheme", ["nested", "ring"])
def test_healpix_data_is_not_regridded(scheme):
    _, lat = healpy.pix2ang(4, np.arange(192), nest=scheme == "nested", lonlat=True)
    values = np.random.default_rng(0).normal(size=(40, 192)) + lat
    cell_ids = ("cells", np.arange(192), {"grid_name": "healpix", "level": 2, "indexing_scheme": scheme})
    coords = {"time": pd.date_range("2001", periods=40), "cell_ids": cell_ids}
    series = xr.Dataset({"a": (("time", "cells"), values), "b": (("time", "cells"), 2 * values)}, coords)
    options = {"data": series, "targets": ["b"], "lead": 0}
    assert evaluate_untrained(build_linear, Grid("healpix", 2), **options).extra_metrics["round_trip_error"] < 1e-6
    assert evaluate_untrained(build_linear, GRID, **options).extra_metrics["round_trip_error"] > 0.1
    forecast = icoterra.predict(create_untrained(build_idle, Grid("healpix", 2), data=series), series, steps=2)
    np.testing.assert_allclose(forecast["a"][:, 1], values, atol=1e-4)
    assert forecast["cell_ids"].attrs["indexing_scheme"] == scheme


def test_streaming_gives_each_sample_once_with_its_own_values(weather, monkeypatch, tmp_path):
    weather.to_zarr(tmp_path / "weather.zarr", consolidated=False)
    in_memory = FieldTask(GRID, weather, inputs=["t2m"], **STEPS)
    monkeypatch.setattr(windows, "MAX_VALUES_IN_MEMORY", 0)
    monkeypatch.setattr(windows, "_VALUES_PER_BUFFER", 128 * 40)
    dataset = FieldTask(GRID, tmp_path / "weather.zarr", inputs=["t2m"], **STEPS).dataset
    rows = dataset.splits[0]
    config = TrainingConfig(epochs=1, batch_size=4, learning_rate=1)
    batches = list(dataset.reader.iter_batches(dataset.list_window_steps(rows, 3), config, np.random.default_rng(0)))
    indices, values = map(np.concatenate, zip(*batches, strict=True))
    assert len(batches) == config.count_steps_per_epoch(len(rows))
    assert sorted(indices) == list(range(len(rows))) != indices.tolist()
    np.testing.assert_array_equal(values, in_memory.dataset.read_windows(rows[indices], 3))


def test_a_returned_network_its_copy_its_file_and_its_mlflow_model_agree(weather, tmp_path, cli):
    options = {"data": weather, "inputs": ["t2m"], "forcings": ["insolation", "co2"], "history": 2}
    network = compare_grids("dense", "fields", ["isea"], 2, 1, 2, task_options=options).networks["isea"][0]
    copy.deepcopy(network).save(model := tmp_path / "model.safetensors")
    weather.isel(time=slice(8)).to_netcdf(tmp_path / "part-1.nc")
    expected = icoterra.predict(network, weather.isel(time=slice(8)), steps=2)
    assert cli("predict", model, tmp_path / "part-*.nc", "--steps", "2", "--out", tmp_path / "out.nc")[0] == 0
    xr.testing.assert_allclose(xr.load_dataset(tmp_path / "out.nc", decode_timedelta=True), expected)

    def to_model_order(field):
        field = field.assign_coords(longitude=(field["longitude"] + 180) % 360 - 180).sortby(["latitude", "longitude"])
        return field.transpose(..., "latitude", "longitude").to_numpy()

    inputs = {"values": to_model_order(weather["t2m"][:2])[None, :, None], "hours": np.array([[0, 6, 12]])}
    inputs |= {"months": np.ones((1, 3), int), "days_of_year": np.ones((1, 3), int)}
    inputs["forcings"] = weather["co2"].to_numpy()[None, 1:3, None, None, None] * np.ones((len(LAT), len(LON)))
    np.testing.assert_allclose(_load_pyfunc(str(model)).predict(inputs)[0, 0], to_model_order(expected["t2m"][0, 0]))


def test_a_forecast_result_is_stored_whole(weather, tmp_path):
    series = weather.rename(t2m="NA").assign(u10=weather["u10"].assign_attrs(units="1"))
    result = evaluate_untrained(build_linear, GRID, data=series, inputs=["NA", "u10"], **STEPS)
    result.save(tmp_path)
    loaded = EvaluationResult.load(tmp_path).forecast
    pd.testing.assert_frame_equal(loaded.scores, result.forecast.scores)
    pd.testing.assert_frame_equal(loaded.spectra, result.forecast.spectra)
    np.testing.assert_equal(loaded.example, result.forecast.example)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": ["t2m", "u10"], "targets": ["t2m"], "rollout_steps": 2}, "the input u10 is not a target"),
        ({"lead": 2, "history": 2, "evaluation_steps": 2}, "keep 1 step in 2"),
        ({"rollout_steps": 4, "evaluation_steps": 2}, "evaluation_steps must be from rollout_steps, 4"),
        ({"test": 0.3, "test_start": "2020-02-01"}, "test or test_start, not both"),
        ({"test_start": "01/02/2020"}, "test_start must be a date such as"),
        ({"test_start": "2021-01-01"}, "must not be later than the series' last step"),
        ({"validation_start": "2020-02-05", "test_start": "2020-02-01"}, "must precede the test"),
        ({"inputs": ["t2m"], "forcings": ["t2m"]}, "forcings must not be among inputs or targets"),
        ({"static": ["t2m"]}, "must be one map"),
        ({"evaluation_steps": 100}, "too few evenly spaced steps"),
    ],
)
def test_invalid_options_are_named(weather, options, message):
    with pytest.raises(InputError, match=message):
        FieldTask(GRID, weather, **options)


def test_predict_refuses_invalid_steps_levels_and_networks(weather):
    network = create_untrained(data=weather, inputs=["t2m", "u10"], targets=["t2m"])
    for steps, message in ((2, "the input u10 is not a target"), (0, "whole number from 1"), (10**9, "250 years")):
        with pytest.raises(InputError, match=message):
            icoterra.predict(network, weather, steps=steps)
    at_500_hpa = create_untrained(data=weather.sel(level=500), inputs=["geopotential"])
    with pytest.raises(InputError, match=r"must be at .*500.*; got .*850"):
        icoterra.predict(at_500_hpa, weather.sel(level=850))
    with pytest.raises(InputError, match="a network that compare_grids returned"):
        icoterra.predict(build_linear(GRID, 1, 1), weather)
