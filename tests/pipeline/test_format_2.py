"""What 0.2.0 wrote, in tests/format-2, opens and gives the answers that it gave."""

import runpy
import shutil
from pathlib import Path

import mlflow
import numpy as np
import pytest

import icoterra
from icoterra.experiments.prediction import load_predictor
from icoterra.pipeline.project import init_project
from icoterra.pipeline.stage import run_stage
from icoterra.pipeline.tracking.records import read_runs
from icoterra.pipeline.yaml_io import read_yaml

FORMAT_2 = Path(__file__).parents[1] / "format-2"
INPUTS = runpy.run_path(str(FORMAT_2 / "inputs.py"))


@pytest.fixture(scope="module")
def expected():
    with np.load(FORMAT_2 / "answers.npz") as answers:
        return dict(answers)


def test_a_users_network_of_fields(expected, tmp_path):
    INPUTS["build_series"]().to_netcdf(tmp_path / "series.nc")
    forecast = icoterra.predict(FORMAT_2 / "fields.safetensors", tmp_path / "series.nc", INPUTS["build"])
    np.testing.assert_allclose(forecast["tas"][:4], expected["fields"], atol=1e-3)


def test_a_network_of_images(expected):
    pixels = np.uint8(127 + 127 * INPUTS["generate_values"](3, 32, 32, 3))
    probabilities = load_predictor(FORMAT_2 / "images.safetensors").predict_images(pixels)
    np.testing.assert_allclose(probabilities, expected["images"], atol=1e-3)


def test_a_logged_mlflow_model(expected):
    outputs = mlflow.pyfunc.load_model(str(FORMAT_2 / "mlflow-model")).predict(INPUTS["generate_values"](1, 2, 2560))
    np.testing.assert_allclose(outputs, expected["mlflow"], atol=1e-3)


def test_a_classifier(expected):
    stations = FORMAT_2.parent / "format-1/stations.csv"
    result = icoterra.classify(stations, FORMAT_2 / "classifier.safetensors", units={"tmp": "degC", "pre": "mm"})
    assert result["climate_type"].tolist() == expected["types"].tolist()
    np.testing.assert_allclose(result["confidence"], expected["confidence"], atol=2e-3)


def test_run_records():
    (trained, *seeds), (swept, *_) = read_runs(FORMAT_2 / "train"), read_runs(FORMAT_2 / "sweep")
    assert [(seed.parent, len(seed.epochs)) for seed in seeds] == [(trained.key, 5)] * 3
    assert (swept.key, list(swept.metrics)) == (trained.key, ["test_error"])


@pytest.fixture
def params_file(tmp_path, monkeypatch):
    init_project(tmp_path)
    monkeypatch.chdir(tmp_path)
    shutil.copytree(FORMAT_2 / "project", tmp_path, dirs_exist_ok=True)
    return Path("params.yaml")


def test_a_project_keeps_its_settings_and_runs(cli, params_file):
    expected = read_yaml(params_file)
    expected["train"] |= {"gradient_clip_norm": None, "compile": False}
    run_stage("fingerprints")  # it needs no upgrade
    assert cli("upgrade")[0] == 0
    assert read_yaml(params_file) == expected
    assert expected["train"]["seeds"] == 1
    run_stage("fingerprints")
    run_stage("grid", "isea")
    assert Path("build/grid/isea/grid.json").exists()


def test_upgrade_reports_a_setting_that_nothing_reads(cli, params_file):
    params_file.write_text(params_file.read_text("utf-8").replace("network: dense", "network: unet"), "utf-8")
    status, output, _ = cli("upgrade")
    assert status == 0
    assert "experiment waves will be refused: its entry sets train.width" in output
    assert read_yaml(params_file)["experiment_settings"]["waves"]["train"]["width"] == 16
