"""Interruptions, a full disk, a lost database and another machine."""

import errno
import os
import signal
import time
from contextlib import chdir
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from icoterra import InputError
from icoterra.pipeline.data_hashes import hash_content
from icoterra.pipeline.stage import load_stage, run_stage


@pytest.mark.parametrize(
    ("stage", "pattern", "signal_number"),
    [
        ("train@fuller-mine", "train-*/[!.]*.pt", signal.SIGKILL),
        ("sweep@cubed-sphere-images", "sweep-*/shard-*.npz", signal.SIGINT),
        ("climate@tuned", "climate-*/[!.]*.pt", signal.SIGINT),
        ("globe@healpix", "globe-*/[!.]*.pt", signal.SIGKILL),
    ],
)
def test_an_interrupted_stage_resumes_to_the_same_bytes(project, tmp_path, stage, pattern, signal_number):
    copy = project.copy(tmp_path / "copy")
    copy.environment["ICOTERRA_CHECKPOINT_SECONDS"] = "0"
    process = copy.start("dvc", "repro", "--single-item", "--force", stage)
    while not any((copy.directory / ".work").glob(pattern)):
        assert process.poll() is None, process.communicate()[0]
        time.sleep(0.002)
    os.killpg(process.pid, signal_number)
    assert "Traceback" not in process.communicate()[0]
    assert process.returncode
    copy.reproduce("--single-item", "--force", stage)
    resumed, unbroken = (YAML().load(variant.directory / "dvc.lock")["stages"][stage] for variant in (copy, project))
    assert resumed["outs"] == unbroken["outs"]
    assert {run.info.status for run in copy.search_runs()[1]} == {"FINISHED"}


def test_a_full_disk_costs_no_finished_training(project, tmp_path, monkeypatch):
    def raise_no_space(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    copy = project.copy(tmp_path / "copy", ".dvc")
    monkeypatch.setenv("ICOTERRA_CORES", "1")
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    with chdir(copy.directory):
        with monkeypatch.context() as full, pytest.raises(InputError, match=r"\.json: the disk is full"):
            full.setattr(Path, "write_text", raise_no_space)
            run_stage("train", "fuller", "images")
        monkeypatch.setattr("icoterra.training.loop._TrainingRun.train_epoch", None)
        for _ in range(2):  # the second stands for DVC failing to store the outputs
            run_stage("train", "fuller", "images")
        assert len(list(load_stage("train", "fuller", "images").checkpoint_directory.glob("*.pt"))) == 2
    assert not list((project.directory / ".work").glob("train-*"))


def test_a_lost_database_is_filled_in_from_the_records(project):
    before, (client, runs) = project.list_logged_results(), project.search_runs()
    for run in runs:
        client.delete_run(run.info.run_id)
    project.reproduce("--single-item", "--force", "track")
    assert project.list_logged_results() == before


def test_results_travel_through_a_remote_and_mlflow_fills_in(project, tmp_path):
    sender = project.copy(tmp_path / "sender")
    sender.run_dvc("remote", "add", "--default", "local", str(tmp_path / "a remote"))
    sender.run_dvc("push")
    receiver = sender.copy(tmp_path / "receiver", "build", "cache", "tmp", ".work")
    receiver.run_dvc("pull")
    assert [line for line in receiver.run_dvc("repro").splitlines() if "Running" in line] == [
        f"Running stage '{name}':" for name in ("fingerprints", "track")
    ]
    assert receiver.list_logged_results() == project.list_logged_results()
    receiver.run_dvc("plots", "show")
    assert "cubed-sphere (384 cells)" in (receiver.directory / "dvc_plots/index.html").read_text("utf-8")


def test_a_moved_project_keeps_its_artifacts(project, tmp_path):
    old = project.copy(tmp_path / "old")
    old.reproduce("--single-item", "--force", "track")
    moved = type(project)(old.directory.rename(tmp_path / "new é"), project.server)
    moved.run_dvc("repro")
    client, runs = moved.search_runs()
    (report,) = [run for run in runs if run.info.run_name == "report"]
    assert [file.path for file in client.list_artifacts(report.info.run_id)] == ["figures", "index.html"]
    assert client.get_experiment_by_name("icoterra").artifact_location == (moved.directory / "mlruns").as_uri()
    assert not old.directory.exists()


@pytest.mark.parametrize(
    ("stage", "item", "pattern"),
    [("train", "fuller images", "*.pt"), ("sweep", "cubed-sphere images", "*.npz"), ("climate", "tuned", "*trial*")],
)
def test_a_damaged_checkpoint_is_named_and_recomputed(project, tmp_path, monkeypatch, capsys, stage, item, pattern):
    monkeypatch.setenv("ICOTERRA_CORES", "1")
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    with chdir(project.copy(tmp_path / "copy", ".dvc").directory):
        run_stage(stage, *item.split())
        declared = load_stage(stage, *item.split())
        expected_hash = hash_content(declared.output_path)
        checkpoint = min(declared.checkpoint_directory.glob(pattern))
        checkpoint.write_bytes(checkpoint.read_bytes()[:-9])
        run_stage(stage, *item.split())
        assert hash_content(declared.output_path) == expected_hash
    assert f"{checkpoint} is damaged" in capsys.readouterr().err
