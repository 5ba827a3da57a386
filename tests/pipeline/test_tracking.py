import shutil
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from mlflow import MlflowClient
from mlflow.entities import ViewType

from icoterra import InputError
from icoterra.climate.types.metadata import SHIPPED_CLASSIFIER
from icoterra.files import write_json
from icoterra.pipeline import stage as stage_module
from icoterra.pipeline.code_hashes import PACKAGE, fingerprint_code
from icoterra.pipeline.layout import FINGERPRINT_DIRECTORY
from icoterra.pipeline.tracking.records import RunRecord, read_runs
from icoterra.pipeline.tracking.run_lookup import TABLE_TAG
from icoterra.pipeline.tracking.store import get_tracking_uri, preload_store, prepare_store
from icoterra.pipeline.tracking.tracker import Tracker
from icoterra.pipeline.tracking.user_code import attach_user_code


@pytest.fixture(autouse=True)
def isolated_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)


@pytest.fixture(scope="module")
def empty_database(tmp_path_factory):
    path = tmp_path_factory.mktemp("store") / "mlflow.db"
    prepare_store(path, path.with_name("mlruns"), "icoterra")
    return path


@pytest.fixture
def store(empty_database, tmp_path):
    """Creating MLflow's tables takes seconds, so tests of anything else copy them."""
    shutil.copy(empty_database, tmp_path)


def list_logged_runs():
    client = MlflowClient(get_tracking_uri())
    runs = client.search_runs([client.get_experiment_by_name("icoterra").experiment_id])
    return sorted(
        (
            run.info.run_name,
            run.info.status,
            [point.value for point in client.get_metric_history(run.info.run_id, "loss")],
        )
        for run in runs
    )


def test_an_interrupted_run_resumes_without_duplicates(store):
    parent = RunRecord("p", "isea")
    fold = RunRecord("f", "isea-fold-0", "p", epochs=[{"loss": 3}])
    with pytest.raises(KeyboardInterrupt), Tracker("train") as tracker:
        tracker.update(parent)
        tracker.update(fold)
        assert list_logged_runs() == [("isea", "RUNNING", []), ("isea-fold-0", "RUNNING", [3])]
        raise KeyboardInterrupt
    assert {status for _, status, _ in list_logged_runs()} == {"KILLED"}
    fold.epochs.append({"loss": 2})
    Tracker("train").record(Path("out"), [parent, fold])
    Tracker("train").finish(read_runs(Path("out")))
    assert list_logged_runs() == [("isea", "FINISHED", []), ("isea-fold-0", "FINISHED", [3, 2])]


@pytest.mark.slow
def test_runs_of_a_dead_process_are_closed_and_those_of_a_live_one_are_not(store):
    program = "from icoterra.pipeline.tracking.tracker import *; Tracker('train').update(RunRecord('d', 'dead'))"
    subprocess.run([sys.executable, "-c", program], check=True)
    Tracker("train").update(RunRecord("l", "live"))
    Tracker("track").close_abandoned()
    assert list_logged_runs() == [("dead", "KILLED", []), ("live", "RUNNING", [])]


def test_records_are_written_if_the_server_is_unreachable(monkeypatch, capsys):
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{unused_socket.getsockname()[1]}")
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        Tracker("train").record(Path("out"), [RunRecord("p", "isea")])
    assert capsys.readouterr().err.count("Cannot log to MLflow") == 1
    assert read_runs(Path("out"))[0].name == "isea"


def test_records_are_written_if_the_database_is_corrupt(capsys):
    Path("mlflow.db").write_text("This is not a database. " * 50)
    Tracker("train").record(Path("out"), [RunRecord("p", "isea", metrics={"loss": 1})])
    assert "Continuing without MLflow" in capsys.readouterr().err
    assert read_runs(Path("out"))[0].metrics == {"loss": 1}
    with pytest.raises(InputError, match="The results are saved"):
        Tracker("train", required=True)


def test_a_partially_initialized_database_is_recreated():
    with closing(sqlite3.connect("mlflow.db")) as connection:
        connection.executescript("CREATE TABLE experiments (name TEXT); CREATE TABLE _alembic_tmp_runs (id TEXT);")
    Tracker("train", required=True).record(Path("out"), [RunRecord("p", "isea")])
    assert list_logged_runs() == [("isea", "FINISHED", [])]


@pytest.mark.slow
def test_database_creation_is_atomic_and_safe_for_concurrent_processes():
    program = (
        "from icoterra.pipeline.tracking.tracker import *; Tracker('train', True).finish([RunRecord('{0}', '{0}')])"
    )
    with subprocess.Popen([sys.executable, "-c", program.format("killed")]) as process:
        while not any(file.stat().st_size for file in Path().glob("mlflow.db.*/mlflow.db")):
            assert process.poll() is None
            time.sleep(0.002)
        process.kill()
    assert not Path("mlflow.db").exists()
    processes = [subprocess.Popen([sys.executable, "-c", program.format(name)]) for name in "ab"]
    assert [process.wait() for process in processes] == [0, 0]
    assert list_logged_runs() == [("a", "FINISHED", []), ("b", "FINISHED", [])]


def test_runs_that_differ_have_names_that_differ(store):
    for key, epochs in (("a", 4), ("b", 8), ("c0ffee00", 8), ("d", 4), ("a", 4)):
        parent = RunRecord(key, "isea", params={"train": {"epochs": epochs, "seed": 0}})
        Tracker("train").finish([parent, parent.create_child("fold-0", "fold", {})])
    suffixes = ["", " (d)", " (train.epochs=8)", " (train.epochs=8, c0ffee)"]
    assert [name for name, *_ in list_logged_runs()] == [
        name + suffix for name in ("isea", "isea-fold-0") for suffix in suffixes
    ]


def record_training(loss, model=None):
    parent = RunRecord("p", "isea", params={"train": {"epochs": 1}})
    fold = parent.create_child("fold-0", "fold", {})
    with Tracker("train", required=True) as tracker:
        tracker.update(parent)
        fold.epochs = [{"loss": loss}]
        tracker.update(fold)
        parent.metrics = {"best_loss": loss}
        fold.model = model
        tracker.record(Path("train"), [parent, fold])


def get_runs():
    client = MlflowClient(get_tracking_uri())
    runs = client.search_runs([client.get_experiment_by_name("icoterra").experiment_id], run_view_type=ViewType.ALL)
    assert {(run.info.lifecycle_stage, run.info.status) for run in runs} == {("active", "FINISHED")}
    return {run.info.run_name: run for run in runs}


def test_a_finished_run_stays_when_the_same_inputs_give_other_numbers(store):
    for loss in (1.0, 1 + 1e-7, 1.0, 1 + 1e-7):
        record_training(loss)
    runs = get_runs()
    assert len(runs) == 4
    for suffix, loss in (("", 1.0), (" (p)", 1 + 1e-7)):
        parent, fold = runs[f"isea{suffix}"], runs[f"isea-fold-0{suffix}"]
        assert (parent.data.metrics, fold.data.metrics) == ({"best_loss": loss}, {"loss": loss})
        assert fold.data.tags["mlflow.parentRunId"] == parent.info.run_id


def test_other_settings_of_the_sweep_make_a_second_run_that_names_them(store):
    record_training(1.0)
    for views in (2, 3, 2):
        additions = {"params": {"sweep": {"shared_views": views}}, "metrics": {"error": views}, "extends": "train"}
        Tracker("sweep", True).record(
            Path("sweep"), [run.create_update(**additions) for run in read_runs(Path("train"))]
        )
        Tracker("train", True).finish(read_runs(Path("train")))
        Tracker("summary", True).finish([read_runs(Path("sweep"))[0].create_update(metrics={"low": views - 1})])
    runs = get_runs()
    assert len(runs) == 4
    for suffix, views in (("", 2), (" (sweep.shared_views=3)", 3)):
        assert runs[f"isea{suffix}"].data.metrics == {"best_loss": 1, "error": views, "low": views - 1}
        assert runs[f"isea{suffix}"].data.params == {"train.epochs": "1", "sweep.shared_views": str(views)}
        assert runs[f"isea-fold-0{suffix}"].data.metrics == {"loss": 1, "error": views}


def test_a_registered_model_outlives_a_rerun_of_its_stage(store):
    record_training(1.0, str(SHIPPED_CLASSIFIER))
    client = MlflowClient(get_tracking_uri())
    experiments = [client.get_experiment_by_name("icoterra").experiment_id]
    (model,) = client.search_logged_models(experiments)
    record_training(1.0, str(SHIPPED_CLASSIFIER))
    Tracker("another stage", True).finish(read_runs(Path("train")))
    assert [logged_model.model_id for logged_model in client.search_logged_models(experiments)] == [model.model_id]


def test_models_have_their_runs_names_and_share_one_wheel(store):
    runs = [RunRecord(key, name, model=str(SHIPPED_CLASSIFIER)) for key, name in (("a", "isea"), ("b", "isea-0.5"))]
    Tracker("train", True).finish(runs)
    client = MlflowClient(get_tracking_uri())
    models = client.search_logged_models([client.get_experiment_by_name("icoterra").experiment_id])
    assert sorted(model.name for model in models) == ["isea", "isea-0_5"]
    first_wheel, second_wheel = Path("mlruns").rglob("*.whl")
    assert first_wheel.samefile(second_wheel)


def test_a_run_names_the_version_of_the_users_file_that_changed(store):
    for key, digest, epochs in (("a", "1", 4), ("b", "2", 4), ("c", "3", 4), ("d", "2", 8), ("e", "1", 8)):
        params = {"epochs": epochs, "code": {"nets/my_model.py": digest, "my_task.py": "0"}}
        Tracker("train", True).finish([RunRecord(key, "isea", params=params)])
    assert set(get_runs()) == {
        "isea",
        "isea (nets/my_model.py version 2)",
        "isea (nets/my_model.py version 3)",
        "isea (nets/my_model.py version 2, epochs=8)",
        "isea (epochs=8)",
    }


def test_a_forest_is_named_after_the_grids_run_that_it_analyses(store):
    tracker = Tracker("train", True)
    for digest in "ab":
        params = {"code": {"my_model.py": digest}}
        tracker.finish([RunRecord(digest, "isea", params=params, tags={"kind": "grid", TABLE_TAG: digest})])
    for key, digest, trees in (("c", "a", 10), ("d", "b", 10), ("e", "a", 20)):
        tags = {"kind": "forest", TABLE_TAG: digest}
        tracker.finish([RunRecord(key, "isea-forest", params={"trees": trees}, tags=tags)])
    assert {"isea-forest", "isea-forest (my_model.py version 2)", "isea-forest (trees=20)"} < set(get_runs())


def test_the_users_modules_inside_and_outside_the_project_are_logged_as_text(store, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside")
    texts = {outside / "net.py": "import blocks", outside / "blocks.py": "WIDTH = 1", Path("task.py"): "# a task"}
    for file, text in texts.items():
        file.write_text(text)
    fingerprint_file = FINGERPRINT_DIRECTORY / "train-mine.json"
    write_json(fingerprint_file, fingerprint_code([outside / "net.py", Path("task.py"), PACKAGE / "version.py"]))
    stage = stage_module.Stage("train", "isea", "mine", {}, None, [fingerprint_file], Path("out"), is_enabled=True)
    run = attach_user_code(RunRecord("p", "isea"), stage, ["task.py:Task", f"{outside}/net.py:build"])
    Path("task.py").write_text("# edited during the training")
    Tracker("train", True).finish([run])
    assert set(get_runs()["isea"].data.params) == {"code.net.py", "code.blocks.py", "code.task.py"}
    logged_texts = {file.name: file.read_text() for file in Path("mlruns").glob("*/artifacts/source/*")}
    assert logged_texts == {file.name: text for file, text in texts.items()}


def test_an_initial_value_is_logged_once_as_epoch_0(store):
    run = RunRecord("f", "fold", curves={"loss": [(0, 4)]}, epochs=[{"train_loss": 0, "loss": 3}])
    with pytest.raises(KeyboardInterrupt), Tracker("climate", True) as tracker:
        tracker.update(run)
        raise KeyboardInterrupt
    run.epochs.append({"train_loss": 0, "loss": 2})
    Tracker("climate", True).finish([run])
    history = MlflowClient(get_tracking_uri()).get_metric_history(get_runs()["fold"].info.run_id, "loss")
    assert sorted((point.step, point.value) for point in history) == [(0, 4), (1, 3), (2, 2)]


def test_preloading_the_store_leaves_no_open_file_and_no_run(store):
    preload_store.__wrapped__()
    assert not [file for file in psutil.Process().open_files() if Path(file.path).is_relative_to(Path.cwd())]
    Tracker("train", True).finish([RunRecord("p", "isea")])
    assert list(get_runs()) == ["isea"]


def test_any_name_is_logged_under_a_safe_and_distinct_one(store):
    metrics = {"rmse_T (K)": 1, "rmse_T [K]": 2, "rmse_T_K": 3, "../%": 4}
    Tracker("sweep", True).finish([RunRecord("p", "isea", params={"options": {"T (K)": 1}}, metrics=metrics)])
    data = get_runs()["isea"].data
    assert data.metrics == {"rmse_T_K_2": 1, "rmse_T_K_3": 2, "rmse_T_K": 3, "unnamed": 4}
    assert data.params == {"options.T_K": "1"}


@pytest.mark.parametrize("missing", ["store", "artifact root"])
def test_a_missing_driver_is_reported_once_and_records_are_written(store, monkeypatch, capsys, missing):
    for driver in ("boto3", "psycopg", "psycopg2"):
        monkeypatch.setitem(sys.modules, driver, None)
    if missing == "store":
        monkeypatch.setenv("MLFLOW_TRACKING_URI", "postgresql://127.0.0.1:1/runs")
    else:
        MlflowClient(get_tracking_uri()).create_experiment("icoterra", "s3://bucket/runs")
    Path("table.csv").touch()
    with Tracker("sweep") as tracker:
        tracker.record(Path("out"), [RunRecord(key, key, artifacts=["table.csv"]) for key in "ab"])
    assert capsys.readouterr().err.count("Install the driver") == 1
    assert len(read_runs(Path("out"))) == 2


def test_records_of_a_newer_format_are_rejected():
    Path("runs.json").write_text('{"format": 99, "runs": []}')
    with pytest.raises(InputError, match=r"runs\.json has format 99"):
        read_runs(Path())


def test_only_the_checkpoints_of_finished_stages_are_removed(monkeypatch):
    def load_stage(name, item, experiment):
        return stage_module.Stage(name, item, experiment, {}, None, [], Path("out"), is_enabled=True)

    def run(stage):
        stage.checkpoint_directory.mkdir(parents=True)
        if stage.name == "interrupted":
            raise KeyboardInterrupt

    monkeypatch.setattr(stage_module, "load_stage", load_stage)
    monkeypatch.setattr(stage_module, "import_module", lambda name: SimpleNamespace(run=run))
    stage_module.run_stage("finished")
    with pytest.raises(KeyboardInterrupt):
        stage_module.run_stage("interrupted")
    stage_module.remove_finished_checkpoints()
    assert [path.name.partition("-")[0] for path in Path(".work").iterdir()] == ["interrupted"]
