"""A fingerprint changes with whatever a stage's result depends on, and with nothing else."""

import json
import shutil
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from dvc.repo import Repo
from ruamel.yaml import YAML

from icoterra.pipeline.code_hashes import PACKAGE, _get_public_version
from icoterra.pipeline.fingerprints import compute_fingerprint
from icoterra.pipeline.params import load_params
from icoterra.pipeline.project import init_project
from icoterra.pipeline.syntax_hashes import summarize_source

TASK = """
import importlib, os, runpy, sys
from pathlib import Path

import netCDF4
import numpy as np
import rasterio
from icoterra import Task

sys.path.insert(0, str(Path(__file__).parent.parent / "library"))
import by_path
from by_star import *


class UserTask(Task):
    in_channels, out_channels, samples = 1, 1, 3000

    def __init__(self, grid, table, log_directory):
        super().__init__(grid)
        importlib.import_module("by_" + "name")
        runpy.run_path("by_script.py")
        with netCDF4.Dataset(f"compiled/{grid.name}.nc") as file:
            self.scale = float(file["scale"][...])
        os.makedirs(log_directory, exist_ok=True)
        Path(log_directory, "log.txt").write_text(str(os.getpid()))
        self.has_option = Path("optional.npy").exists()

    def batch(self, rows):
        values = np.stack([np.load(f"shards/{row // 100}.npy") * np.ones((1, len(self.grid))) for row in rows])
        return values, values
"""
NETWORK = """
from safetensors import safe_open
from torch import nn


class Network(nn.Conv1d):
    def forward(self, inputs):
        if not self.training:
            import at_the_root
            safe_open("weights.safetensors", "pt")
        return super().forward(inputs)


def build(grid, in_channels, out_channels):
    return Network(in_channels, out_channels, 1)
"""
MODULES = ["library/by_path.py", "library/by_name.py", "study/by_star.py", "study/by_script.py", "study/at_the_root.py"]


def edit_params(**sections):
    params = YAML(typ="safe").load(Path("params.yaml"))
    YAML().dump(
        params | {name: params[name] | value if isinstance(value, dict) else value for name, value in sections.items()},
        Path("params.yaml"),
    )


def get_fingerprint(stage="prepare", subject="mine"):
    return compute_fingerprint(stage, subject, load_params(), refresh=True)


@pytest.fixture
def study(tmp_path, monkeypatch):
    init_project(tmp_path / "one/study")
    monkeypatch.chdir(tmp_path / "one/study")
    return tmp_path / "one"


@pytest.mark.slow
def test_user_imports_and_files_are_tracked_independently_of_location(study, tmp_path, monkeypatch):
    from safetensors.numpy import save_file

    for directory in ("../library", "models", "shards", "compiled"):
        Path(directory).mkdir()
    for name in [*MODULES, "study/unused.py"]:
        (study / name).write_text("WIDTH = 1\n")
    Path("task.py").write_text(TASK)
    Path("models/network.py").write_text(NETWORK)
    Path("table.csv").write_text("1")
    save_file({"bias": np.ones(1)}, "weights.safetensors")
    for index in range(30):
        np.save(f"shards/{index}.npy", float(index))
    for name in ("fuller", "isea", "gnomonic"):
        xr.Dataset({"scale": 1.0}).to_netcdf(f"compiled/{name}.nc")
    options = {"table": "table.csv", "log_directory": "logs"}
    entry = {
        "task": "task.py:UserTask",
        "options": options,
        "grid": {"level": 2},
        "train": {"network": "models/network.py:build"},
    }
    edit_params(experiments=["mine"], experiment_settings={"mine": entry})

    fingerprint = get_fingerprint()
    user_code = {name for name in fingerprint["code"] if not name.startswith("icoterra/")}
    assert user_code == {
        "task.py",
        "models/network.py",
        "by_star.py",
        "by_script.py",
        "at_the_root.py",
        ".../by_path.py",
        ".../by_name.py",
    }
    assert set(fingerprint["data"]) == {
        *("table.csv", "weights.safetensors", "compiled/fuller.nc", "compiled/isea.nc", "compiled/gnomonic.nc"),
        *(f"shards/{index}.npy" for index in range(30)),
    }
    assert fingerprint["libraries"]["safetensors"] == version("safetensors")
    assert str(tmp_path) not in json.dumps(fingerprint)

    Path("logs/later.txt").write_text("written in training")
    Path("shards/.DS_Store").write_text("clutter")
    assert get_fingerprint() == fingerprint
    shutil.copytree(study, tmp_path / "elsewhere/deeper", ignore=shutil.ignore_patterns(".work", "logs"))
    monkeypatch.chdir(tmp_path / "elsewhere/deeper/study")
    assert get_fingerprint() == fingerprint
    Path("../library/by_name.py").write_text("WIDTH = 2\n")
    np.save("shards/17.npy", 0.5)
    np.save("optional.npy", 1)
    changed = get_fingerprint()
    assert {
        name
        for part in ("code", "data")
        for name, digest in changed[part].items()
        if fingerprint[part].get(name) != digest
    } == {".../by_name.py", "shards/17.npy", "optional.npy"}


def test_a_file_in_the_options_of_a_built_in_task_is_tracked(study):
    edit_params(
        experiments=["mine"], experiment_settings={"mine": {"task": "fields", "options": {"data": "series.nc"}}}
    )
    fingerprints = []
    for content in ("first", "other"):
        Path("series.nc").write_text(content)
        fingerprints.append(get_fingerprint("train"))
    assert fingerprints[0] != fingerprints[1]


@pytest.mark.parametrize("entry", [{"data": "part-*.nc"}, {"options": {"data": ["part-1.nc", "part-[2-9].nc"]}}])
def test_every_match_of_a_pattern_is_tracked(study, entry):
    edit_params(experiments=["mine"], experiment_settings={"mine": {"task": "fields", **entry}})
    Path("part-1.nc").write_text("first")
    fingerprints = []
    for name, content in (("part-2.nc", "first"), ("part-2.nc", "edited"), ("part-3.nc", "added")):
        Path(name).write_text(content)
        fingerprints.append(str(get_fingerprint("train")))
    assert len(set(fingerprints)) == 3


def test_symlinked_data_is_tracked_and_system_files_are_ignored(study):
    for directory in ("photos", "../cats"):
        Path(directory).mkdir()
    Path("photos/cats").symlink_to(study / "cats")
    Path("../cats/a.png").write_text("first")
    edit_params(data={"images": "photos"})
    fingerprint = get_fingerprint("images", "")
    for name in (".DS_Store", "._a.png", "Thumbs.db"):
        Path("../cats", name).touch()
    assert get_fingerprint("images", "") == fingerprint
    Path("../cats/a.png").write_text("other")
    assert get_fingerprint("images", "") != fingerprint


@pytest.mark.parametrize(("library", "stage", "subject"), [("torch", "train", "waves"), ("scikit-learn", "forest", "")])
def test_library_versions_are_tracked_without_their_build_suffix(study, monkeypatch, library, stage, subject):
    def get_fingerprint_with_version(text):
        monkeypatch.setattr("icoterra.pipeline.code_hashes._get_public_version", _get_public_version.__wrapped__)
        monkeypatch.setattr("icoterra.pipeline.code_hashes.version", lambda name: text if name == library else "1")
        return get_fingerprint(stage, subject)

    assert (
        get_fingerprint_with_version("2.13.0+cpu")
        == get_fingerprint_with_version("2.13.0+cu130")
        != get_fingerprint_with_version("2.14.0+cpu")
    )


def test_the_merge_of_settings_is_part_of_prepare(study):
    assert {"icoterra/pipeline/params.py", "icoterra/pipeline/yaml_io.py"} <= set(
        get_fingerprint("prepare", "waves")["code"]
    )


@pytest.mark.parametrize(
    ("template", "changes_hash"),
    [
        ("def f(x):\n    raise ValueError(f'{x} WORD')", False),
        ("def f(x):\n    remedy = 'WORD'\n    raise ValueError(f'{x}. {remedy}')", False),
        ("def f(x):\n    print(f'{x} WORD')\n    assert x, 'WORD'", False),
        ("def f(x):\n    print_warning(f'{x} WORD')", False),
        ("def f(x):\n    note('WORD')", True),
        ("def f(x):\n    name = 'WORD'\n    print(name)\n    return x[name]", True),
        ("def f(x):\n    print('WORD', file=x)", True),
        ("def f(x):\n    print(f\"{x.pop('WORD')}\")", True),
        ("def f(x):\n    if x == 'WORD':\n        raise ValueError(x)", True),
    ],
)
def test_only_the_wording_of_messages_is_ignored(template, changes_hash):
    first, second = (
        summarize_source(template.replace("WORD", word).encode(), Path("a.py")).digest for word in ("one", "two")
    )
    assert (first != second) == changes_hash


def test_dvc_finds_only_the_projects_own_stages_in_a_clone(tmp_path):
    root = PACKAGE.parents[1]
    init_project(tmp_path)
    shutil.copytree(root / "tests", tmp_path / "tests", ignore=shutil.ignore_patterns("*.py", "*.pyc", "cases"))
    assert list(tmp_path.glob("tests/**/dvc.yaml"))
    with Repo(str(tmp_path)) as repo:
        assert {Path(stage.path).parent for stage in repo.index.stages} == {tmp_path}
