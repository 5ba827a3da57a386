"""A small project, made with `icoterra init` and run once with `dvc repro`, as a user would."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from mlflow import MlflowClient
from PIL import Image
from ruamel.yaml import YAML

from icoterra.io.images import load_digit_images
from icoterra.pipeline.project import init_project

SMALL_PARAMS = {
    "data": {"images": "<b>my images é"},
    "images": {"size": 16},
    "split": {"folds": 2},
    "train": {"width": 8, "epochs": 6, "patience": 6, "batch_size": 8},
    "sweep": {"stride": 1},
    "forest": {"trees": 10, "trials": 2, "repeats": 2},
    "climate": {"models": ["koppen", "nearest", "tuned"]},
    "types": {"networks": ["tuned"], "counts": [12]},
    "classifier": {"network": "tuned", "pet_epochs": 1},
    "globe": {"grids": ["healpix"]},
    "globe_model": {"network": "tuned", "level": 4, "widths": [8, 8], "epochs": 4},
}
USER_EXPERIMENT = {
    "task": "my_task.py:Panoramas",
    "data": "panoramas",
    "grid": {"level": 2},
    "train": {
        "network": "my_model.py:build",
        "options": {"hidden": 8},
        "seeds": 2,
        "steps": 60,
        "tuning": {"trials": 2},
    },
}


def build_environment():
    excluded = ("MLFLOW_TRACKING", "ICOTERRA_SCHEDULER")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(excluded)}
    return environment | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


class Project:
    def __init__(self, directory, server):
        self.directory, self.server = directory, server
        self.environment = build_environment()

    def start(self, *command):
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        # A shell's background jobs inherit that Ctrl-C is ignored.
        process_options = {
            "start_new_session": True,
            "preexec_fn": partial(signal.signal, signal.SIGINT, signal.SIG_DFL),
        }
        return subprocess.Popen(command, cwd=self.directory, env=self.environment, **process_options, **output)

    def run(self, *command):
        process = self.start(*command)
        output = process.communicate()[0]
        assert process.returncode == 0, output
        return output

    def run_dvc(self, *arguments):
        return self.run("dvc", *arguments)

    def reproduce(self, *arguments, **environment):
        """Return the output of `dvc repro` through `warm_stages.py`, on one core."""
        with tempfile.NamedTemporaryFile("r", encoding="utf-8") as output:
            request = {"directory": str(self.directory), "arguments": arguments, "output": output.name}
            print(
                json.dumps(
                    request | {"environment": environment | {"ICOTERRA_CORES": "1", "ICOTERRA_STAGE_SERVER": "0"}}
                ),
                file=self.server.stdin,
                flush=True,
            )
            status, text = self.server.stdout.readline(), output.read()
        assert status == "0\n", text
        return text

    def search_runs(self):
        client = MlflowClient(f"sqlite:///{self.directory / 'mlflow.db'}")
        return client, client.search_runs([client.get_experiment_by_name("icoterra").experiment_id])

    def list_logged_results(self):
        return sorted((run.info.run_name, run.data.metrics, run.data.params) for run in self.search_runs()[1])

    def copy(self, directory, *excluded_names):
        shutil.copytree(
            self.directory, directory, ignore=shutil.ignore_patterns("mlflow.db*", "mlruns", *excluded_names)
        )
        return Project(directory, self.server)

    def update_params(self, changes):
        params = YAML(typ="safe").load(self.directory / "params.yaml")
        for section, values in changes.items():
            params[section] = {**params[section], **values} if isinstance(values, dict) else values
        YAML().dump(params, self.directory / "params.yaml")


@pytest.fixture(scope="session")
def stage_server():
    command = [sys.executable, "-P", Path(__file__).with_name("warm_stages.py")]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=build_environment()
    ) as server:
        yield server


@pytest.fixture(scope="session")
def project(tmp_path_factory, examples, stage_server):
    project = Project(tmp_path_factory.mktemp("projects") / "my étude", stage_server)
    project.reads_directory = tmp_path_factory.mktemp("reads")
    init_project(project.directory)
    examples(project.directory)
    images = load_digit_images(16)
    for row in np.flatnonzero(images.labels < 3)[:120]:
        path = project.directory / SMALL_PARAMS["data"]["images"] / f"{images.names[row]}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(images.pixels[row]).save(path)
    tuned = YAML(typ="safe").load(project.directory / "params.yaml")["climate_models"]["tuned"]
    tuned.update(epochs=4, tuning={"trials": 2, "epochs": 1})
    nearest = {"kind": "my_climate.py:fit", "neighbours": 10}
    lists = {"projections": ["fuller", "cubed-sphere"], "experiments": ["images", "mine"]}
    entries = {"experiment_settings": {"mine": USER_EXPERIMENT}, "climate_models": {"tuned": tuned, "nearest": nearest}}
    project.update_params(SMALL_PARAMS | lists | entries)
    assert "Open build" in project.reproduce(STAGE_READS=str(project.reads_directory))
    return project
