"""benchmarks/source_study.py at a small size, and the imports that a bare GPU machine allows."""

import runpy
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from icoterra.experiments.results import EvaluationResult
from icoterra.pipeline.params import load_params
from icoterra.pipeline.presets import apply_preset
from icoterra.pipeline.project import init_project

SCRIPT = Path(__file__).parents[1] / "benchmarks/source_study.py"
SMALL_STUDY = ["--level", "2", "--width", "2", "--epochs", "2", "--folds", "2", "--shared-views", "2"]
ABSENT_PACKAGES = "pydantic ruamel netCDF4 cftime cf_units rasterio bs4 shapely optuna mlflow matplotlib"


@pytest.fixture(scope="module")
def study():
    return runpy.run_path(str(SCRIPT))


@pytest.fixture
def images(tmp_path):
    rng = np.random.default_rng(0)
    for index in range(20):
        file = tmp_path / "images" / f"class-{index % 2}" / f"{index}.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 128 + 127 * (index % 2), (16, 16, 3), np.uint8)).save(file)
    return tmp_path / "images"


@pytest.mark.slow
def test_a_study_in_pieces_equals_an_unbroken_one(study, images, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("ICOTERRA_CHECKPOINT_SECONDS", "0")
    command = [str(images), str(tmp_path / "pieces"), *SMALL_STUDY, "--grids", "isea"]
    for _ in range(4):  # two epochs and two shards
        assert study["main"]([*command, "--minutes", "0"]) == study["UNFINISHED_STATUS"]
    assert study["main"](command) == 0
    assert "published" not in capsys.readouterr().out
    with pytest.raises(SystemExit, match="holds a study with the settings"):
        study["main"]([*command, "--precision", "bfloat16"])

    assert study["main"]([str(images), str(tmp_path / "whole"), *SMALL_STUDY]) == 0
    resumed, unbroken = (EvaluationResult.load(tmp_path / name / "isea-fold-0") for name in ("pieces", "whole"))
    pd.testing.assert_frame_equal(resumed.table, unbroken.table, check_exact=True)
    assert len(unbroken.table) == 160
    table = pd.read_csv(tmp_path / "whole/table-2.csv", index_col=[0, 1])
    assert table.loc[("isea", "ours"), "fold 1"] == pytest.approx(100 * unbroken.metrics["test_accuracy"])
    assert table.xs("published", level=1)["mean"].round(2).tolist() == [88.73, 89.03, 89.46]  # the paper's own means
    assert "fuller, published" in capsys.readouterr().out


def test_its_settings_are_those_of_a_preset_that_needs_no_login(study, tmp_path, monkeypatch):
    init_project(tmp_path)
    monkeypatch.chdir(tmp_path)
    apply_preset("paper-grids")
    params = load_params()
    training = asdict(study["TRAINING"])
    assert params.train.model_dump(include=set(training)) == training
    assert tuple(params.train.blocks) == study["BLOCKS"]
    assert not any("earthdata:" in Path(record).read_text("utf-8") for _, record in params.data)


@pytest.mark.slow
def test_the_runner_needs_no_package_that_a_bare_gpu_machine_lacks(images, tmp_path):
    code = f"""
import runpy, sys
sys.modules.update(dict.fromkeys({ABSENT_PACKAGES.split()}))
sys.argv[:] = sys.argv[1:]
runpy.run_path(sys.argv[0], run_name="__main__")
"""
    command = [sys.executable, "-c", code, SCRIPT, images, tmp_path / "study", *SMALL_STUDY, "--grids", "isea"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
