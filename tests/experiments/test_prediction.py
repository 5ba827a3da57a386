"""`predict` applies the checks of training, keeps its input's coordinates, and notices changed code."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rasterio
import torch
import xarray as xr
from torch import nn

import icoterra
from icoterra import Grid, InputError, Task, compare_grids
from icoterra.experiments.bundle import save_bundle
from icoterra.experiments.prediction import load_predictor
from icoterra.experiments.tasks.fields.task import FieldTask
from icoterra.experiments.tasks.images.task import ImageTask
from icoterra.io.images import read_image, read_images
from icoterra.nn import SphereResNet

GRID = Grid("isea", 2)


def build_linear(grid, in_channels, out_channels):
    return nn.Conv1d(in_channels, out_channels, 1)


def build_series(frequency, count=120):
    axes = {"valid_time": pd.date_range("2001", periods=count, freq=frequency)}
    axes |= {"latitude": np.float32(np.linspace(70.1, -70.1, 5)), "longitude": np.arange(0, 360, 45.0)}
    values = 280 + np.random.default_rng(0).normal(size=(count, 5, 8)).cumsum(axis=0)
    return xr.Dataset({"tas": (list(axes), values, {"units": "K"})}, axes)


@pytest.fixture
def forecast(tmp_path, monkeypatch):
    """A function that applies a network of the series `trained_on` to `series`."""
    monkeypatch.chdir(tmp_path)

    def predict_series(series, trained_on):
        trained_on.to_netcdf("training.nc")
        task = FieldTask(GRID, "training.nc", history=2)
        save_bundle(Path("model.safetensors"), build_linear(GRID, task.in_channels, 1), task, "", {})
        series.to_netcdf("new.nc")
        return icoterra.predict("model.safetensors", "new.nc", build_linear)

    return predict_series


@pytest.mark.parametrize("frequency", ["6h", "MS", "ME"])
def test_a_forecast_lies_on_the_coordinates_of_its_input(forecast, frequency):
    truth = build_series(frequency, 121).transpose("longitude", "valid_time", "latitude")
    series = truth.isel(valid_time=slice(-1))
    result = forecast(series, build_series(frequency))
    xr.align(result, truth.isel(valid_time=slice(2, None)), join="exact")
    assert (result["tas"].dims, result["latitude"].dtype) == (truth["tas"].dims, np.float32)
    assert np.abs(result - truth)["tas"].mean("valid_time").max() < 15


@pytest.mark.parametrize(("training_step", "new_step"), [("MS", "D"), ("D", "6h"), ("6h", "D"), ("D", "MS")])
def test_another_time_step_is_refused(forecast, training_step, new_step):
    with pytest.raises(InputError, match="as far apart as in training"):
        forecast(build_series(new_step), build_series(training_step))


@pytest.mark.parametrize("fill_value", [-999, -9999.9, 1e20, 9999, -99.9])
def test_an_unmarked_fill_value_is_refused_on_every_path(forecast, fill_value):
    filled = build_series("D")
    filled["tas"][7, 1, 1] = fill_value
    for series, trained_on in ((build_series("D"), filled), (filled, build_series("D"))):
        with pytest.raises(InputError, match=r"2001-01-08.*fill value"):
            forecast(series, trained_on)
    predictor = load_predictor(Path("model.safetensors"), build_linear)
    with pytest.raises(InputError, match="fill value"):
        predictor.fields.predict_arrays(
            filled["tas"].to_numpy()[None, 6:8, None], np.ones((1, 3), int), np.zeros((1, 3), int)
        )


def test_missing_inputs_give_missing_forecasts_and_any_spelling_of_a_unit_works(forecast):
    series = build_series("D")
    series["tas"][10] = np.nan
    series["tas"].attrs["units"] = "kelvin"
    is_missing = forecast(series, build_series("D"))["tas"].isnull().mean(["latitude", "longitude"])
    assert is_missing[is_missing > 0].to_series().to_dict() == dict.fromkeys(series["valid_time"][11:13].to_index(), 1)


def test_predict_never_replaces_a_file_of_its_input_directory(forecast, cli):
    forecast(build_series("D"), build_series("D"))
    Path("series").mkdir()
    content = Path("new.nc").rename("series/2001.nc").read_bytes()
    assert "is the input" in cli("predict", "model.safetensors", "series", "--out", "series/2001.nc")[2]
    assert Path("series/2001.nc").read_bytes() == content


@pytest.mark.parametrize("options", [{}, {"history": 2}, {"lead": 2}])
def test_missing_steps_score_as_if_the_series_lacked_them(tmp_path, options):
    series = build_series("6h", 200)
    series["tas"][np.random.default_rng(0).choice(200, 25)] = np.nan
    results = []
    for name, data in (("gaps", series), ("dropped", series.dropna("valid_time", how="all"))):
        data.to_netcdf(path := tmp_path / f"{name}.nc")
        results.append(compare_grids(build_linear, "fields", ["isea"], 2, 1, 5, task_options={"data": path, **options}))
    gaps, dropped = (result.metrics.loc["isea"] for result in results)
    assert gaps.pop("samples_left_out") > 25
    assert dropped.pop("samples_left_out") == 0
    pd.testing.assert_series_equal(gaps, dropped)
    pd.testing.assert_frame_equal(results[0].table, results[1].table)


def test_persistence_on_real_winds_with_gaps(real_data):
    options = {"data": real_data / "weather/gfs_wind10m_5p625.nc", "inputs": ["u10"]}
    metrics = compare_grids(build_linear, "fields", ["isea"], 2, 1, 1, task_options=options).metrics
    assert metrics["persistence_error"].item() == pytest.approx(0.402, abs=5e-4)


class TaskWithGaps(Task):
    """Every fifth sample has masked inputs, and a target that no network could predict."""

    in_channels, out_channels, samples = 1, 1, 100

    def batch(self, rows):
        inputs = np.stack([np.random.default_rng(row).normal(size=(1, len(self.grid))) for row in rows])
        is_missing = np.broadcast_to((rows % 5 == 0)[:, None, None], inputs.shape)
        return np.ma.array(inputs, mask=is_missing), np.where(is_missing, 1e3, 2 * inputs)


def test_a_users_sample_with_no_inputs_is_neither_trained_on_nor_scored():
    result = compare_grids(build_linear, TaskWithGaps, ["isea"], 2, 1, 150, learning_rate=0.1, batch_size=1)
    assert result.table["error"].item() < 0.1
    assert result.metrics["test_samples_left_out"].item() == (TaskWithGaps(GRID).split()[2] % 5 == 0).sum()


def test_masked_integer_inputs_are_missing_too():
    class IntegerTask(TaskWithGaps):
        def batch(self, rows):
            inputs, targets = super().batch(rows)
            return inputs.astype(int), targets

    result = compare_grids(build_linear, IntegerTask, ["isea"], 2, 1, 5)
    assert result.metrics["test_samples_left_out"].item() == (IntegerTask(GRID).split()[2] % 5 == 0).sum()


def test_an_unknown_kind_of_inputs_is_refused(tmp_path):
    class MeshTask(TaskWithGaps):
        def describe_usage(self):
            return {"inputs": "meshes"}, {}

    save_bundle(tmp_path / "model.safetensors", build_linear(GRID, 1, 1), MeshTask(GRID), "", {})
    with pytest.raises(InputError, match=r"model\.safetensors.* one of images, fields, cells; got 'meshes'"):
        icoterra.predict(tmp_path / "model.safetensors", "inputs.npy", build_linear)


def test_a_change_to_a_networks_code_is_detected(example_directory, cli):
    from my_model import build

    save_bundle(Path("model.safetensors"), build(GRID, 1, 1), TaskWithGaps(GRID), "my_model.py:build", {})
    del sys.modules["my_model"]
    np.save("inputs.npy", np.ones((1, 1, len(GRID))))
    command = "predict", "model.safetensors", "inputs.npy", "--network", "my_model.py:build", "--out", "out.nc"
    source = Path("my_model.py").read_text()
    Path("my_model.py").write_text(source.replace("hidden", "width"))
    assert cli(*command)[0] == 0
    Path("my_model.py").write_text(source.replace("SiLU", "Tanh"))
    assert "layer 2 was SiLU(), and is Tanh()" in (message := cli(*command)[2])
    assert "--accept-changed-code" in message
    assert cli(*command, "--accept-changed-code")[0] == 0


@pytest.fixture
def image_model(tmp_path):
    torch.manual_seed(0)
    save_bundle(path := tmp_path / "images.safetensors", SphereResNet(GRID, 10, 4, [1]), ImageTask(GRID), "", {})
    return path


@pytest.mark.parametrize("name", ["naip-4band.tif", "rgb16-gdal-default.tif"])
def test_tiffs_as_gdal_writes_them(cases, name):
    expected = read_image(cases / "images/plain.png", 32).pixels
    np.testing.assert_array_equal(read_image(cases / "images" / name, 32).pixels, expected)


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize("marker", ["alpha", "mask"])
def test_the_masked_part_of_a_tiff_is_black(tmp_path, marker):
    opacity = np.uint8(255 * (np.indices((8, 8))[0] < 4))
    bands = np.uint8([*np.full((3, 8, 8), 200), opacity][: 4 if marker == "alpha" else 3])
    with rasterio.open(tmp_path / "a.tif", "w", width=8, height=8, count=len(bands), dtype="uint8") as file:
        file.write(bands)
        if marker == "mask":
            file.write_mask(opacity)
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif", 8).pixels[..., 0], 200 * (opacity > 0))


@pytest.mark.parametrize(("name", "message"), [("reflectance-12bit.tif", "nearly black"), ("bands13.tif", "13 bands")])
def test_training_and_prediction_refuse_the_same_images(cases, image_model, tmp_path, name, message):
    for label, source in (("a", name), ("b", "plain.png")):
        (tmp_path / "set" / label).mkdir(parents=True)
        (tmp_path / "set" / label / source).write_bytes((cases / "images" / source).read_bytes())
    with pytest.raises(InputError, match=message):
        read_images(tmp_path / "set", 32)
    for files in (tmp_path / "set", cases / "images" / name):
        with pytest.raises(InputError, match=message):
            icoterra.predict(image_model, files)


def test_an_mlflow_model_refuses_black_images_and_predict_follows_links(cases, image_model, tmp_path):
    with pytest.raises(InputError, match="nearly black"):
        load_predictor(image_model).predict_images(np.full((2, 32, 32, 3), 9, np.uint8))
    for directory in ("real", "set"):
        (tmp_path / directory).mkdir()
        (tmp_path / directory / "a.png").write_bytes((cases / "images/plain.png").read_bytes())
    (tmp_path / "set/link").symlink_to(tmp_path / "real")
    assert len(icoterra.predict(image_model, tmp_path / "set")) == 2
