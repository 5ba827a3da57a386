"""What `dvc repro` leaves in MLflow and in the report."""

import json
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import icoterra
from icoterra import InputError
from icoterra.io.images import read_image
from icoterra.pipeline.stage import run_stage


def test_each_grid_is_a_parent_run_with_the_same_metrics(project):
    client, runs = project.search_runs()
    runs_by_name = {run.info.run_name: run for run in runs}
    assert len(runs_by_name) == len(runs)
    assert {run.info.status for run in runs} == {"FINISHED"}
    metrics = json.loads((project.directory / "build/metrics.json").read_bytes())
    experiments = json.loads((project.directory / "build/comparison.json").read_bytes())["experiments"]
    for grid in ("fuller", "cubed-sphere"):
        parent = runs_by_name[grid]
        fold = runs_by_name[f"{grid}-fold-1"]
        assert fold.data.tags["mlflow.parentRunId"] == parent.info.run_id
        assert parent.data.metrics.keys() == runs_by_name["fuller"].data.metrics.keys()
        assert parent.data.metrics["test_accuracy"] == metrics["grids"][grid]["test_accuracy"]
        assert parent.data.params["projection"] == grid
        assert len(client.get_metric_history(fold.info.run_id, "val_loss")) == 6
        assert "accuracy-map.png" in [file.path for file in client.list_artifacts(parent.info.run_id)]
        headline_names = ["1_test_accuracy", "2_interval_low", "3_interval_high"]
        assert list(parent.data.metrics)[:3] == sorted(parent.data.metrics)[:3] == headline_names
        assert [name for name in parent.data.tags if not name.startswith("mlflow.")] == ["kind", "verdict"]
        first_three = [parent.data.metrics[name] for name in headline_names]
        assert first_three == pytest.approx(
            [metrics["grids"][grid][f"test_accuracy{end}"] for end in ("", "_low", "_high")]
        )
        assert parent.data.tags["verdict"] == experiments["images"]["ranking"]["verdict"]
    thresholds = client.get_metric_history(
        runs_by_name["climate-tuned-fold-0"].info.run_id, "temperature_threshold_1_celsius"
    )
    values_by_step = {point.step: point.value for point in thresholds}
    assert sorted(point.step for point in thresholds) == [0, 1, 2, 3, 4]
    initial_values = json.loads(runs_by_name["climate-tuned-fold-0"].data.params["temperature.thresholds"])
    assert values_by_step[0] == pytest.approx(initial_values[0])
    assert runs_by_name["fuller-mine-forest"].data.params["forest.response"] == "error"
    assert (
        runs_by_name["climate-tuned-fold-0-trial-1"].data.tags["mlflow.parentRunId"]
        == runs_by_name["climate-tuned-fold-0"].info.run_id
    )
    report_artifacts = client.list_artifacts(runs_by_name["report"].info.run_id)
    assert [file.path for file in report_artifacts] == ["figures", "index.html"]
    globe = runs_by_name["globe-healpix"].data.metrics
    assert (
        globe["loss_over_best_pointwise"]
        == metrics["synthetic_climate"]["globe"]["healpix"]["loss_over_best_pointwise"]
    )
    assert len(client.get_metric_history(runs_by_name["globe-healpix-fold-0"].info.run_id, "val_loss")) == 4
    assert "climate" not in metrics  # the planet's scores must not pass for Earth's


def test_the_manuals_network_task_and_climate_model_learn(project):
    metrics = json.loads((project.directory / "build/metrics.json").read_bytes())
    assert list(metrics)[:2] == ["test_accuracy", "test_iou"]
    assert metrics["test_iou"]["fuller-mine"] > 0.7
    assert metrics["synthetic_cover_accuracy"]["nearest"] > metrics["synthetic_cover_accuracy"]["koppen"]
    client, runs = project.search_runs()
    runs_by_name = {run.info.run_name: run.data for run in runs}
    assert runs_by_name["fuller-mine"].metrics["1_test_iou"] == pytest.approx(metrics["test_iou"]["fuller-mine"])
    run_id = next(run.info.run_id for run in runs if run.info.run_name == "fuller-mine")
    assert {"error-maps.png", "task-figure-1.png"} <= {file.path for file in client.list_artifacts(run_id)}
    source_paths = {file.path for file in client.list_artifacts(run_id, "source")}
    assert source_paths == {"source/my_model.py", "source/my_task.py"}
    assert "code.my_climate.py" in runs_by_name["climate-nearest"].params
    for grid in ("fuller", "cubed-sphere"):
        trials = [runs_by_name[f"{grid}-mine-trial-{k}"] for k in range(2)]
        best_rate = min(trials, key=lambda trial: trial.metrics["val_loss"]).params["learning_rate"]
        assert runs_by_name[f"{grid}-mine-fold-0-seed-1"].params["tuned.learning_rate"] == best_rate
    assert trials[1].params == runs_by_name["fuller-mine-trial-1"].params


def test_models_load_from_mlflow_and_its_registry(project, example_directory, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{project.directory / 'mlflow.db'}")
    uris = {run.info.run_name: f"runs:/{run.info.run_id}/{run.info.run_name}" for run in project.search_runs()[1]}
    photos = sorted(project.directory.glob("*images*/1/*.png"))
    expected = icoterra.predict(project.directory / "build/train/fuller-images/fold-0.safetensors", photos)
    assert (expected["class"] == "1").mean() > 0.6
    version = mlflow.register_model(uris["fuller-fold-0"], "digits").version
    model = mlflow.pyfunc.load_model(f"models:/digits/{version}")
    np.testing.assert_allclose(
        model.predict(np.stack([read_image(f, 16).pixels for f in photos])), expected.iloc[:, 2:], atol=1e-6
    )

    with pytest.raises(InputError, match="If you trust that code"):
        mlflow.pyfunc.load_model(uris["fuller-mine-fold-0-seed-0"])
    user_model = mlflow.pyfunc.load_model(
        uris["fuller-mine-fold-0-seed-0"], model_config={"network": "my_model.py:build"}
    )
    assert user_model.predict(np.zeros((2, 3, 160), np.float32)).shape == (2, 3, 160)

    normals = {
        f"{name}_{k:02}": values for name, values in (("tmp", [26.0, -20]), ("pre", [200.0, 20])) for k in range(1, 13)
    }
    assert mlflow.pyfunc.load_model(uris["climate-types"]).predict(pd.DataFrame(normals))["koppen"].tolist() == [
        "Af",
        "EF",
    ]
    with_pet = pd.DataFrame(normals).assign(**{f"pet_{month:02}": [110, 1] for month in range(1, 13)})
    fractions = mlflow.pyfunc.load_model(uris["climate-tuned-fold-0"]).predict(with_pet).drop(columns="reason")
    assert fractions.sum(axis=1).tolist() == pytest.approx([1, 1], abs=1e-5)
    with xr.open_dataset(project.directory / "build/normals/normals.nc") as dataset:
        arrays = {name: dataset.isel(period=-1)[name].to_numpy() for name in ("tmp", "pre", "pet", "lat", "lon")}
    totals = mlflow.pyfunc.load_model(uris["globe-healpix-fold-0"]).predict(arrays).sum(axis=0)
    assert np.nanmin(totals) == pytest.approx(1, abs=1e-5)


def test_synthetic_cover_alone_marks_the_scores(project, tmp_path, monkeypatch):
    monkeypatch.chdir(project.copy(tmp_path / "copy", ".dvc").directory)
    source = Path("build/normals/source.json")
    source.write_text(json.dumps(json.loads(source.read_bytes()) | {"synthetic": False}))
    run_stage("summary")
    assert set(json.loads(Path("build/metrics.json").read_bytes())) == {
        *("test_iou", "test_accuracy", "synthetic_cover_accuracy", "grids", "synthetic_climate", "format")
    }


def test_every_figure_comes_with_its_numbers(project):
    directory = project.directory / "build/report/figures"
    figures = [file for file in directory.glob("*.png") if not file.name.startswith("task-figure")]
    assert len(figures) >= 18
    assert all(
        file.with_suffix(".pdf").exists() and file.with_suffix(".csv").read_bytes().count(b"\n") > 1 for file in figures
    )
