import os
import signal
from contextlib import chdir
from functools import partial
from importlib import import_module
from operator import mul
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from mlflow import MlflowClient
from ruamel.yaml import YAML

from icoterra import InputError
from icoterra.files import write_json
from icoterra.io.images import ImageSet, load_digit_images
from icoterra.pipeline import cluster
from icoterra.pipeline.executor import run_tasks
from icoterra.pipeline.project import init_project
from icoterra.pipeline.stage import run_stage
from icoterra.pipeline.tracking import store, tracker
from icoterra.pipeline.tracking.records import read_runs

ROOT = Path(__file__).parents[2]
# A task that returns only once `worker_count` workers have begun a task. Workers cannot import a test module.
GPU_PROBE = """
import os
import time

def identify_worker(directory, worker_count, job):
    (directory / f"{os.getpid()}.pid").touch()
    deadline = time.monotonic() + 60
    while len(list(directory.glob("*.pid"))) < worker_count:
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return os.getpid(), os.environ["CUDA_VISIBLE_DEVICES"]
"""


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    monkeypatch.setenv("ICOTERRA_CORES", "2")
    for name in ("ICOTERRA_SCHEDULER", "ICOTERRA_CHECKPOINT_SECONDS", "MLFLOW_TRACKING_URI", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="module")
def dask_client(tmp_path_factory):
    """A client of two workers on loopback, whose working directory has no file of the project."""
    with chdir(tmp_path_factory.mktemp("workers")):
        local_cluster = LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, resources={"GPU": 1}
        )
    with local_cluster, Client(local_cluster, set_as_default=False) as client:
        yield client


@pytest.mark.parametrize("core_count", ["1", "2"])
def test_continuation_jobs_run_and_results_keep_job_order(monkeypatch, core_count):
    monkeypatch.setenv("ICOTERRA_CORES", core_count)
    results = run_tasks(partial(mul, 2), [1, 3, 200, 5], lambda _, result: result if result < 100 else None)
    assert results == [128, 192, 400, 160]


def test_task_error_and_dead_worker_raise_in_caller():
    with pytest.raises(ValueError, match="'x'"):
        run_tasks(int, ["1", "x"])
    with pytest.raises(InputError, match="worker was killed"):
        run_tasks(os._exit, [1, 1])


@pytest.mark.parametrize(
    ("visible_devices", "gpu_count", "expected_gpus"),
    [(None, 2, {"0", "1"}), ("5, GPU-8f1e,-1,3", 2, {"5", "GPU-8f1e"}), ("4", 1, {"4"})],
)
def test_each_visible_gpu_has_one_worker(monkeypatch, tmp_path, capsys, visible_devices, gpu_count, expected_gpus):
    (tmp_path / "gpu_probe.py").write_text(GPU_PROBE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("ICOTERRA_CORES", "8")
    if visible_devices:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.device_count", lambda: gpu_count)
    monkeypatch.setattr("torch.cuda.get_device_name", lambda: tmp_path.name)
    work = partial(import_module("gpu_probe").identify_worker, tmp_path, gpu_count)
    workers = set(run_tasks(work, range(6), device="auto"))
    assert len(workers) == gpu_count
    assert {gpu for _, gpu in workers} == expected_gpus
    assert capsys.readouterr().err == f"Device: cuda ({gpu_count} x {tmp_path.name}).\n"


def test_cluster_with_different_code_is_rejected(dask_client, monkeypatch):
    monkeypatch.setenv("ICOTERRA_SCHEDULER", dask_client.scheduler.address)
    monkeypatch.setattr(cluster, "_hash_source_code", lambda: "another version")
    with pytest.raises(InputError, match="other icoterra code"):
        run_tasks(abs, [1])


def train_and_sweep(directory):
    init_project(directory)
    params = YAML().load(ROOT / "params.yaml")
    params["train"].update(width=4, epochs=4)
    params["split"]["folds"], params["sweep"]["stride"] = 3, 2
    params["projections"] = ["isea"]
    YAML().dump(params, directory / "params.yaml")
    with chdir(directory):
        digits = load_digit_images(16)
        ImageSet(digits.pixels[:80], digits.labels[:80], digits.classes, digits.names[:80]).save(
            Path("build/images/images.npz")
        )
        pd.DataFrame({"fold": np.arange(80) % 4 - 1, "group": range(80)}).to_csv("build/split.csv")
        write_json(Path("build/images/source.json"), {"title": "digits"})
        for stage in (
            "fingerprints",
            "pretrained",
            "grid isea",
            "prepare images",
            "train isea images",
            "sweep isea images",
        ):
            run_stage(*stage.split())
        client = MlflowClient(store.get_tracking_uri())
        runs = client.search_runs([client.get_experiment_by_name("icoterra").experiment_id])
        curves = sorted(
            (
                run.info.run_name,
                run.info.status,
                [point.value for point in client.get_metric_history(run.info.run_id, "val_loss")],
            )
            for run in runs
        )
        return (
            curves,
            read_runs(Path("build/sweep/isea-images")),
            Path("build/sweep/isea-images/viewpoints.csv").read_text(),
        )


@pytest.mark.slow
def test_cluster_that_loses_worker_logs_local_results_once(dask_client, monkeypatch, tmp_path):
    local_results = train_and_sweep(tmp_path / "local")
    assert [len(curve) for *_, curve in local_results[0]] == [0, 4, 4, 4]

    monkeypatch.setenv("ICOTERRA_SCHEDULER", dask_client.scheduler.address)
    monkeypatch.setenv("ICOTERRA_CHECKPOINT_SECONDS", "0")  # only here: the workers are already running
    worker_pid = next(iter(dask_client.run(os.getpid).values()))
    original_update = tracker.Tracker.update

    def update_and_kill_worker(self, run):
        original_update(self, run)
        if run.name == "isea-fold-0" and len(run.epochs) == 2:
            os.kill(worker_pid, signal.SIGKILL)

    monkeypatch.setattr(tracker.Tracker, "update", update_and_kill_worker)
    assert train_and_sweep(tmp_path / "cluster") == local_results
    assert worker_pid not in dask_client.run(os.getpid, on_error="ignore").values()
