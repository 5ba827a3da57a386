"""Logged models: their inputs and outputs, and the wheel that they require."""

import base64
import csv
import hashlib
import json
import os
import shutil
import subprocess
import sysconfig
import tomllib
import venv
import zipfile
from importlib.metadata import PathDistribution
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
import torch
from mlflow.exceptions import MlflowException

import icoterra
from icoterra.climate.data.classes import CLASSES
from icoterra.climate.models.networks import ClimateNetwork
from icoterra.climate.spatial_context.land import LandCells
from icoterra.climate.spatial_context.network import GlobeNetwork
from icoterra.climate.spatial_context.settings import GlobeSettings
from icoterra.climate.types.metadata import SHIPPED_CLASSIFIER
from icoterra.pipeline.tracking import wheel as wheel_module
from icoterra.pipeline.tracking.models import save_model
from icoterra.pipeline.tracking.wheel import get_or_build_wheel
from icoterra.pipeline.yaml_io import read_yaml

ROOT = Path(__file__).parents[2]
# Whole numbers for a rainforest and an ice cap.
MONTHLY_VALUES = {"tmp": [26, -20], "pre": [200, 20], "pet": [110, 1]}
NORMALS = pd.DataFrame(
    {f"{name}_{month:02}": values for name, values in MONTHLY_VALUES.items() for month in range(1, 13)}, index=[7, 3]
)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("DVC_ROOT", str(tmp_path_factory.mktemp("project")))
        return get_or_build_wheel()


@pytest.fixture
def load_as_model(wheel, tmp_path):
    def load(file, lattice_shape=None):
        save_model(file, tmp_path / "model", wheel, lattice_shape)
        return mlflow.pyfunc.load_model(str(tmp_path / "model"), suppress_warnings=True)

    return load


@pytest.fixture
def pointwise(models):
    torch.manual_seed(0)
    return ClimateNetwork(models("article"))


def test_the_classifier_takes_integers_and_floats_and_rejects_text(load_as_model):
    model = load_as_model(SHIPPED_CLASSIFIER)
    result = model.predict(NORMALS)
    assert result["koppen"].to_dict() == {7: "Af", 3: "EF"}
    assert result["reason"].tolist() == [None, None]
    pd.testing.assert_frame_equal(model.predict(NORMALS.astype(np.float32)), result)
    with_text = model.predict(NORMALS.assign(pre_03=[200, "wet"]))
    assert with_text["reason"].notna().tolist() == [False, True]


def test_a_climate_fold_gives_its_networks_fractions(load_as_model, pointwise, tmp_path):
    pointwise.save(tmp_path / "fold-0.safetensors")
    model = load_as_model(tmp_path / "fold-0.safetensors")
    expected = pointwise.predict(NORMALS.to_numpy().reshape(2, 3, 12))
    np.testing.assert_allclose(model.predict(NORMALS).loc[[7, 3], list(CLASSES)], expected, atol=1e-6)
    in_kelvin = NORMALS + 273.15 * NORMALS.columns.str.startswith("tmp")
    np.testing.assert_allclose(model.predict(in_kelvin, {"tmp_units": "K"})[list(CLASSES)], expected, atol=1e-5)
    lacking_pet = model.predict(NORMALS.assign(**{f"pet_{month:02}": [110, np.nan] for month in range(1, 13)}))
    assert "pet" in lacking_pet.loc[3, "reason"]
    assert lacking_pet[list(CLASSES)].isna().all(axis=1).tolist() == [False, True]


def test_a_globe_fold_gives_its_networks_map_in_the_inputs_order(load_as_model, pointwise, planet, tmp_path):
    normals = planet[0].isel(period=0).coarsen(lat=3, lon=3).mean()
    land = LandCells.from_normals(normals)
    overrides = {"level": 2, "widths": [4, 4], "dilations": [], "components": 4}
    settings = GlobeSettings(**read_yaml(ROOT / "params.yaml")["globe_model"] | overrides)
    network = GlobeNetwork(settings, pointwise, icoterra.Grid("healpix", 2))
    network.build_inputs(land, calibrate=True)
    network.save(tmp_path / "fold-0.safetensors")
    model = load_as_model(tmp_path / "fold-0.safetensors", [len(land.lat), len(land.lon)])

    def predict(dataset):
        return model.predict({name: dataset[name].to_numpy() for name in ("tmp", "pre", "pet", "lat", "lon")})

    fractions = predict(normals)
    np.testing.assert_allclose(fractions.reshape(14, -1)[:, land.boxes].T, network.predict(land), atol=1e-5)
    assert np.isfinite(fractions[0]).sum() == len(land.boxes)
    shift = len(land.lon) // 2
    reordered = normals.isel(lat=slice(None, None, -1)).roll(lon=shift, roll_coords=True)
    reordered["lon"] = reordered["lon"] % 360
    np.testing.assert_array_equal(predict(reordered), np.roll(fractions[:, ::-1], shift, axis=2))
    with pytest.raises(MlflowException, match="Shape of input"):
        predict(normals.isel(lat=slice(10)))


def test_no_requirement_names_icoterra_on_an_index(wheel, tmp_path):
    save_model(SHIPPED_CLASSIFIER, tmp_path, wheel)
    expected = [f"mlflow=={mlflow.__version__}", f"wheels/{wheel.name}"]
    assert (tmp_path / "requirements.txt").read_text().split() == expected
    assert read_yaml(tmp_path / "conda.yaml")["dependencies"][1:] == ["pip", {"pip": expected}]
    assert read_yaml(tmp_path / "python_env.yaml")["dependencies"] == ["-r requirements.txt"]
    assert (tmp_path / expected[1]).read_bytes() == wheel.read_bytes()


def test_the_wheel_records_its_files_and_has_the_projects_dependencies(wheel):
    metadata = PathDistribution(zipfile.Path(wheel, f"icoterra-{icoterra.__version__}.dist-info/"))
    configuration = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    assert metadata.requires == configuration["project"]["dependencies"]
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        *rows, _ = csv.reader(metadata.read_text("RECORD").splitlines())
        assert [row[0] for row in rows] == names[:-1]
        for name, digest, _ in rows:
            expected = hashlib.sha256(archive.read(name)).digest()
            assert base64.urlsafe_b64decode(digest.removeprefix("sha256=") + "=") == expected
    assert {"icoterra/pipeline/mlflow_model.py", "icoterra/climate/shipped/classifier.safetensors"} < set(names)
    assert not any(name.endswith(".pyc") for name in names)


def test_the_wheel_is_rebuilt_under_another_name_only_when_the_code_changes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(wheel_module, "PACKAGE", tmp_path / "icoterra")
    module = tmp_path / "icoterra/__init__.py"
    module.parent.mkdir()
    module.write_text("VALUE = 1")
    first_wheel = get_or_build_wheel()
    inode = first_wheel.stat().st_ino
    assert get_or_build_wheel().stat().st_ino == inode
    module.write_text("VALUE = 22")
    second_wheel = get_or_build_wheel()
    assert second_wheel.name != first_wheel.name
    assert zipfile.Path(second_wheel, "icoterra/__init__.py").read_text() == "VALUE = 22"


@pytest.mark.slow
def test_a_copied_model_serves_in_an_environment_without_icoterra(wheel, tmp_path):
    save_model(SHIPPED_CLASSIFIER, tmp_path / "logged", wheel)
    directory = shutil.copytree(tmp_path / "logged", tmp_path / "downloaded")
    venv.create(tmp_path / "venv", symlinks=True)
    site_packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(tmp_path / "venv")}))
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "icoterra" not in entry.name:
            (site_packages / entry.name).symlink_to(entry)

    def run_python(*arguments):
        command = [tmp_path / "venv/bin/python", "-I", *arguments]
        environment = {"PATH": os.defpath, "HOME": str(tmp_path), "MLFLOW_DISABLE_TELEMETRY": "true"}
        return subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)

    assert "No module named 'icoterra'" in run_python("-c", "import icoterra").stderr
    pip_options = ["--no-index", "--no-compile", "--disable-pip-version-check"]
    installation = run_python("-m", "pip", "install", *pip_options, "-r", "requirements.txt")
    assert installation.returncode == 0, installation.stderr
    (directory / "input.json").write_text(json.dumps({"dataframe_records": NORMALS.to_dict("records")}))
    options = ["--model-uri", ".", "--env-manager", "local", "-i", "input.json", "-o", "output.json"]
    prediction = run_python("-m", "mlflow", "models", "predict", *options)
    assert prediction.returncode == 0, prediction.stderr
    assert [row["koppen"] for row in json.loads((directory / "output.json").read_text())["predictions"]] == ["Af", "EF"]
