"""A change reruns the stages that it affects, and no other."""

import json
import shutil
from contextlib import chdir
from pathlib import Path

import pytest
from dvc.repo import Repo
from ruamel.yaml import YAML

from icoterra import InputError
from icoterra.pipeline.layout import DISABLED_STAGES_FILE
from icoterra.pipeline.params import Params
from icoterra.pipeline.stage import load_stage, run_stage

GRIDS = ("fuller", "cubed-sphere")
PREPARE = "prepare@images prepare@mine"
CLIMATE_STAGES = "climate@koppen climate@nearest climate@tuned types@tuned classifier globe@healpix"
DATA_ROOTS = ("build", "data")
# `train` and `sweep` depend on these through their hashes in train.json, so that other experiments do not.
INDIRECT_INPUTS = ["build/images/images.npz", "build/split.csv"]


def list_stages(stages, experiments):
    return {f"{stage}@{grid}-{name}" for stage in stages.split() for name in experiments.split() for grid in GRIDS}


# Before anything reruns: what follows is stale only if a rerun stage's outputs differ. The report quotes every setting.
CHANGES = {
    "data": ({"normals": "data/cru_ts.yaml"}, "normals"),
    "projections": (["cubed-sphere", "fuller"], f"check_grids {PREPARE} check_sweeps summary track"),
    "experiments": (["mine", "images"], "check_sweeps summary track"),
    "experiment_settings": ({"images": {"train": {"flips": True}}}, "prepare@images"),
    "images": ({"size": 20}, "images"),
    "split": ({"seed": 1}, f"split {PREPARE}"),
    "grid": ({"fov": 90}, f"grid@fuller grid@cubed-sphere {PREPARE}"),
    "optimised": ({"max_area_ratio": 1.3}, f"grid@fuller grid@cubed-sphere {PREPARE} globe@healpix"),
    "train": ({"flips": True}, PREPARE),
    "sweep": ({"shared_views": 3}, PREPARE),
    "forest": ({"repeats": 3}, PREPARE),
    "normals": ({"years": 20}, "normals"),
    "climate": ({"seed": 1}, CLIMATE_STAGES),
    "types": ({"counts": [10]}, "types@tuned classifier"),
    "classifier": ({"layer": "climate"}, "classifier"),
    "globe": ({"grids": ["healpix", "none"]}, "globe@none summary track"),
    "globe_model": ({"members": 2}, "globe@healpix"),
    "climate_models": ({"koppen": {"kind": "trees", "trees": 2, "leaf_size": 1, "feature_share": 1}}, "climate@koppen"),
}


def find_stale_stages(project):
    with chdir(project.directory), Repo() as repo:
        return set(repo.status()) - {"fingerprints"}


def find_stale_stages_after(project, changes):
    original = (project.directory / "params.yaml").read_bytes()
    try:
        project.update_params(changes)
        return find_stale_stages(project)
    finally:
        (project.directory / "params.yaml").write_bytes(original)


def test_only_what_an_experiment_uses_makes_it_stale(project, tmp_path):
    copy = project.copy(tmp_path / "copy")
    model = copy.directory / "my_model.py"

    def prepare_and_find_stale_stages():
        copy.reproduce("prepare")
        return {name for name in find_stale_stages(copy) if name.startswith(("train", "sweep", "forest", "climate@"))}

    model.write_text(f'"""A docstring."""\n# and a comment\n{model.read_text()}')
    copy.update_params({"sweep": {"shared_views": 3}})
    assert prepare_and_find_stale_stages() == list_stages("sweep", "images")
    copy.update_params({"sweep": {"shared_views": 2}, "train": {"flips": True}})
    assert prepare_and_find_stale_stages() == list_stages("train sweep", "images")
    copy.update_params({"train": {"flips": False}})
    model.write_text(model.read_text().replace("SiLU", "ReLU"))
    assert prepare_and_find_stale_stages() == list_stages("train sweep", "mine")


@pytest.mark.parametrize("section", Params.model_fields)
def test_a_setting_makes_only_its_own_stages_stale(project, section):
    change, stages = CHANGES[section]
    assert find_stale_stages_after(project, {section: change}) == {*stages.split(), "report"}


def test_a_networks_tuning_makes_no_other_model_stale(project):
    tuned = YAML(typ="safe").load(project.directory / "params.yaml")["climate_models"]["tuned"]
    tuned["tuning"]["trials"] += 1
    assert find_stale_stages_after(project, {"climate_models": {"tuned": tuned}}) == {"climate@tuned", "report"}


def test_a_second_repro_does_nothing(project):
    before = project.list_logged_results()
    assert [line for line in project.run_dvc("repro").splitlines() if "Running" in line] == [
        "Running stage 'fingerprints':"
    ]
    assert list(json.loads(project.run_dvc("status", "--json"))) == ["fingerprints"]
    assert project.list_logged_results() == before


def test_a_stage_opens_no_file_of_the_project_that_it_does_not_declare(project):
    stages = YAML().load(project.directory / "dvc.lock")["stages"]
    for name, stage in stages.items():
        declared = [project.directory / entry["path"] for entry in stage.get("deps", []) + stage["outs"]]
        declared.append(project.directory / DISABLED_STAGES_FILE)  # it only repeats what the fingerprints say
        lines = (project.reads_directory / f"{name}.reads").read_text("utf-8").splitlines()
        opened = set(filter(Path.is_file, (project.directory / line for line in lines)))
        assert project.directory / "params.yaml" in opened
        inputs = [path for path in opened if any(path.is_relative_to(project.directory / top) for top in DATA_ROOTS)]
        undeclared = {path for path in inputs if not any(map(path.is_relative_to, declared))}
        if name == "track":  # it logs every run record, and reruns whenever the report changes
            logged_patterns = ("runs.json", "*.safetensors", "source/*.py")
            undeclared = {path for path in undeclared if not any(map(path.match, logged_patterns))}
        expected = INDIRECT_INPUTS if name.startswith(("train", "sweep")) and name.endswith("-images") else []
        assert undeclared == {project.directory / path for path in expected}, name


@pytest.mark.parametrize("path", [*INDIRECT_INPUTS, "build/pretrained/source.json"])
def test_an_input_that_only_prepare_declares_changes_the_plan_of_training(project, tmp_path, path):
    with chdir(project.copy(tmp_path / "copy", ".dvc").directory):
        keys = {experiment: load_stage("train", "fuller", experiment).key for experiment in ("images", "mine")}
        with Path(path).open("ab") as file:
            file.write(b"\n")
        for experiment in keys:
            run_stage("prepare", experiment)
        assert load_stage("train", "fuller", "images").key != keys["images"]
        assert load_stage("train", "fuller", "mine").key == keys["mine"]


def test_a_checkpoint_from_other_settings_or_inputs_is_never_resumed(project, tmp_path):
    other = project.copy(tmp_path / "copy", ".dvc")
    with chdir(other.directory):
        directories = [load_stage("climate", name).checkpoint_directory for name in ("tuned", "koppen")]
        other.update_params({"forest": {"seed": 5}})
        assert load_stage("climate", "tuned").checkpoint_directory == directories[0]
        other.update_params({"climate": {"seed": 5}})
        directories.append(load_stage("climate", "tuned").checkpoint_directory)
        Path("build/normals/normals.nc").write_text("other normals")
        directories.append(load_stage("climate", "tuned").checkpoint_directory)
    assert len(set(directories)) == 4


@pytest.mark.parametrize("change", ["code", "data"])
def test_a_stage_refuses_to_run_under_an_old_fingerprint(project, tmp_path, change):
    with chdir(project.copy(tmp_path / "copy", ".dvc").directory):
        load_stage("train", "fuller", "mine")
        if change == "code":
            Path("my_task.py").write_text("another = 'version'")
        else:
            shutil.copy("panoramas/photos/1.png", "panoramas/photos/2.png")
        with pytest.raises(InputError, match="Run `dvc repro fingerprints`"):
            load_stage("train", "fuller", "mine")


def test_both_halves_can_be_switched_off(project, tmp_path):
    copy = project.copy(tmp_path / "copy", ".dvc/cache", "build", "dvc.lock")
    copy.update_params({"experiments": [], "climate": {"enabled": False}})
    output = copy.reproduce()
    assert "Open build" in output
    assert "warning" not in output.lower()
    assert not list(copy.directory.glob("build/**/*.safetensors"))
