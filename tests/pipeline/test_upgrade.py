"""What 0.1.0 made. tests/format-1 holds files that it wrote, and the project files of its commit."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from dvc.repo import Repo

from icoterra.nn import LiftedResNet, SphereResNet, SphereUNet
from icoterra.pipeline.params import load_params, resolve_experiment_params
from icoterra.pipeline.project import init_project
from icoterra.pipeline.stage import run_stage
from icoterra.pipeline.tracking.records import read_runs
from icoterra.pipeline.tracking.tracker import Tracker
from icoterra.pipeline.yaml_io import read_yaml

FORMAT_1 = Path(__file__).parents[1] / "format-1"
USER_STAGE = "\n  mine: # a stage of my own\n    cmd: echo done > mine.txt\n    outs: [mine.txt]\n"


def iter_leaves(section, prefix=""):
    for key, value in section.items():
        yield from iter_leaves(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]


@pytest.mark.slow
def test_a_project_keeps_its_values_comments_records_and_runs(cli, tmp_path, monkeypatch):
    init_project(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    shutil.copytree(FORMAT_1 / "project", tmp_path, dirs_exist_ok=True)
    params, pipeline = Path("params.yaml"), Path("dvc.yaml")
    text = params.read_text("utf-8").replace("roll_experiment: []", "roll_experiment: [isea]")
    params.write_text(text := text.replace("  epochs: 4\n", "  epochs: 7 # my reason é\n"), "utf-8")
    pipeline.write_text(pipeline.read_text("utf-8").replace("src/icoterra", "/another/machine") + USER_STAGE, "utf-8")
    Path("data/mine.yaml").write_text("my record")
    Tracker("train", required=True).finish(read_runs(FORMAT_1))
    before, database = dict(iter_leaves(read_yaml(params))), Path("mlflow.db").read_bytes()
    assert "Run `icoterra upgrade`" in cli("stage", "images")[2]

    assert cli("upgrade")[0] == 0
    after = dict(iter_leaves(read_yaml(params)))
    assert {key for key in before if before[key] != after.get(key, "gone")} == {
        "roll_experiment",
        "climate_models.ensemble.schedule",
    }
    lost = [comment for comment in re.findall("#.*", text) if comment not in params.read_text("utf-8")]
    assert len(lost) == 1
    assert "random roll" in lost[0]
    assert load_params().experiments == ["images", "rolled"]
    assert resolve_experiment_params(load_params(), "rolled").train.roll
    assert (Path("params.yaml.old").read_text("utf-8"), Path("data/mine.yaml").read_text()) == (text, "my record")
    assert Path("mlflow.db").read_bytes() == database
    assert "/another/machine" not in pipeline.read_text("utf-8")
    with Repo() as repo:
        assert {"mine", "train@isea-rolled"} <= {stage.addressing for stage in repo.index.stages}
    for stage in ("fingerprints", "grid isea"):
        run_stage(*stage.split())
    assert cli("upgrade")[1] == "This project is up to date.\n"


@pytest.mark.parametrize(
    ("name", "network_class"), [("resnet", SphereResNet), ("lifted", LiftedResNet), ("unet", SphereUNet)]
)
def test_a_network_gives_the_answers_that_it_gave(name, network_class):
    inputs = torch.linspace(0, 1, 2 * 3 * 160).view(2, 3, 160).sin()
    with torch.no_grad():
        outputs = network_class.load(FORMAT_1 / f"{name}.safetensors")(inputs)
    np.testing.assert_allclose(outputs, np.load(FORMAT_1 / "answers.npz")[name], atol=1e-4, rtol=1e-4)


def test_run_records_open():
    parent, fold = read_runs(FORMAT_1)
    assert (parent.metrics, fold.parent, fold.epochs) == ({"test_accuracy": 0.7}, parent.key, [{"val_loss": 1.5}])
