import sys
from dataclasses import replace
from pathlib import Path

import pytest

from icoterra import InputError
from icoterra.pipeline.experiment_settings import ExperimentSettings
from icoterra.pipeline.fingerprints import OFF, compute_fingerprint
from icoterra.pipeline.params import load_params
from icoterra.pipeline.project import init_project
from icoterra.pipeline.stage import load_stage, run_stage

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def params(tmp_path, monkeypatch):
    init_project(tmp_path)
    monkeypatch.chdir(tmp_path)
    return Path("params.yaml")


def test_git_holds_the_demo(cli):
    assert cli("preset", "demo")[1] == "params.yaml already holds the demo values.\n"


@pytest.mark.parametrize("name", ["laptop", "scratch", "pretrained", "paper"])
def test_a_preset_is_valid_keeps_comments_and_can_be_undone(cli, params, name):
    words = params.read_text("utf-8").replace("0.00001", "1e-05").split()
    assert "data.images: data/digits.yaml -> data/ucmerced.yaml" in cli("preset", name)[1]
    assert all((ROOT / path).exists() for _, path in load_params().data)
    cli("preset", "demo")
    assert params.read_text("utf-8").replace("0.00001", "1e-05").split() == words


def test_the_paper_preset_is_appendix_b1(cli):
    cli("preset", "paper")
    train = load_params().train
    assert (train.optimizer, train.schedule, train.learning_rate, train.final_learning_rate) == (
        "adam",
        "cosine",
        1e-3,
        1e-5,
    )
    assert (train.epochs, train.weight_decay, train.batch_size, train.patience) == (195, 1e-4, 200, 30)
    assert (train.network, train.folds, train.crop, train.jitter) == ("scnn", "all", 1, 0)
    assert load_params().data.pretrained == "data/random_weights.yaml"
    assert (train.width, train.blocks, train.roll, train.flips, train.label_smoothing) == (64, [2] * 4, False, False, 0)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("patience:", "patients:", "train.patients: unknown key; did you mean patience"),
        ("level: 3", "level: 12", "grid.level: .* 8 .found 12"),
        ("globe_model:", "Globe-Model:", "did you mean globe_model"),
        ("level: 5", "level: 3", "too few for the dilations"),
        ("folds: all", "folds: every", "train.folds: give all, or a list"),
        ("seeds: auto", "seeds: many", "train.seeds: give auto, a count"),
        ("[koppen,", "[kopen,", "kopen is not defined"),
        ("[fuller,", "[fuller", "projections"),
        ("[images, waves]", "[images, wave]", "wave is not defined under experiment_settings"),
        ("      steps: 500", "      step: 500", "experiment waves: train.step: unknown key; did you mean steps"),
        ("models: [koppen, article]", "models: []", "climate.enabled: false"),
    ],
)
def test_mistakes_are_named(params, old, new, message):
    params.write_text(params.read_text("utf-8").replace(old, new), "utf-8")
    with pytest.raises(InputError, match=f"params.yaml: .*{message}"):
        load_params()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("folds: all", "folds: [5]", "images: train.folds .* below split.folds; got .5"),
        ("stride: 2", "stride: 3", "images: sweep.stride must be a power of two up to 8; got 3"),
        ("images: {}", "images: {data: data}", "images: the task images reads data.images"),
        ("      network: dense", "      network: unet", "waves: its entry sets train.width, which neither"),
        ("{level: 4}", "{level: 4, fov: 80}", "waves: its entry sets grid.fov"),
        ("{level: 4}", "{}\n    sweep: {stride: 1}\n    forest: {response: accuracy}", "sweep.stride and forest.resp"),
        ("images: {}", "images: {train: {network: swin, unfold: true}}", "images: its entry sets train.unfold"),
        ("shape_aware: false", "shape_awake: false", "waves: The network dense has no setting shape_awake"),
    ],
)
def test_settings_that_a_task_or_network_rejects_fail_in_the_first_stage(params, old, new, message):
    params.write_text(params.read_text("utf-8").replace(old, new), "utf-8")
    with pytest.raises(InputError, match=f"params.yaml: experiment .*{message}"):
        run_stage("fingerprints")


def test_a_task_without_folds_gets_three_seeds_unless_a_count_is_given(params):
    def list_seeds():
        return [ExperimentSettings(load_params(), name).create_config().seeds for name in ("images", "waves")]

    assert list_seeds() == [(0,), (0, 1, 2)]
    params.write_text(params.read_text("utf-8").replace("seeds: auto", "seeds: 1"), "utf-8")
    assert list_seeds() == [(0,), (0,)]


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "---\n" + text.replace("\n\n", "  \n\n\n").replace("false", "False").replace("0.00001", "1e-5"),
    ],
)
def test_settings_as_editors_save_them(params, resave):
    expected = load_params()
    params.write_bytes(resave(params.read_text("utf-8")).encode())
    assert load_params() == expected


def test_a_stage_cannot_read_what_it_does_not_declare():
    run_stage("fingerprints")
    params = load_stage("land_cover").params
    assert params.normals.periods == [2000, 2020]
    with pytest.raises(AttributeError):
        params.normals.years  # noqa: B018


def test_a_users_task_that_declares_the_projects_images_is_treated_as_the_built_in_one(params, monkeypatch):
    monkeypatch.setattr("sys.path", [*sys.path])
    Path("my_images.py").write_text(
        "from icoterra.experiments.tasks.images.task import ImageTask\n\nclass Photos(ImageTask):\n    pass\n"
    )
    built_in = ExperimentSettings(load_params(), "images").create_config()
    text = params.read_text("utf-8")
    params.write_text(text.replace("images: {}", 'images: {task: "my_images.py:Photos"}'), "utf-8")
    assert ExperimentSettings(load_params(), "images").create_config() == replace(built_in, task="my_images.py:Photos")
    assert compute_fingerprint("images", "", load_params()) != OFF
    params.write_text(text.replace("images: {}", "images: {task: waves}"), "utf-8")
    assert compute_fingerprint("images", "", load_params()) == OFF
