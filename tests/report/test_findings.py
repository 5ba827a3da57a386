"""Rankings and findings, from stored results with planted answers."""

import json
import re

import pytest

from icoterra import InputError, Metric, TaskSpec
from icoterra.experiments.results import TrainingResult
from icoterra.experiments.tasks.spec import SECTIONS_BY_FEATURES
from icoterra.grid import NAMES
from icoterra.registry import BUILT_IN_COMPONENTS, load_component
from icoterra.report.experiment_sections import SECTION_PLANNERS, ExperimentContext, plan_experiment
from icoterra.report.headlines import format_grid_answer
from icoterra.report.ranking_items import tabulate_scores
from icoterra.report.terms import GRID_DEFINITIONS, NETWORK_DEFINITIONS

IMAGE_SPEC = TaskSpec(
    metric=Metric("accuracy", higher_is_better=True),
    inputs="project_images",
    features="view_quality",
    report_sections=("accuracy_table",),
)


def list_findings(study, name):
    return list(plan_experiment(ExperimentContext(name, study)).findings)


def test_every_section_that_a_task_can_declare_is_drawn_and_no_other_is_accepted():
    assert set(SECTION_PLANNERS) == {name for names in SECTIONS_BY_FEATURES.values() for name in names}
    with pytest.raises(InputError, match=r"report_sections must be among score_table, .*; got 'accuracy_maps'"):
        TaskSpec(report_sections=("accuracy_maps",))


def test_the_answer_names_only_a_clear_winner_in_the_tasks_unit(create_results, create_study):
    study = create_study(
        tie=create_results({"fuller": 0.1, "isea": 0.1, "gnomonic": 0.3}),
        clear=create_results({"fuller": 0.2, "isea": 0.1, "gnomonic": 0.3}, width=8),
    )
    answer = format_grid_answer(study)
    pattern = (
        r"For shape-aware kernels on planted errors \(clear\), use the grid isea: "
        r"its test mean absolute error is (\S+) K, .* fuller"
    )
    assert float(re.match(pattern, answer)[1]) == pytest.approx(0.1, abs=0.003)
    assert answer.endswith("on planted errors (tie), these runs show no clear winner.")


def test_the_answer_names_a_users_network_and_task(create_results, create_study):
    study = create_study(mine=create_results({"fuller": 0.2, "isea": 0.1}, TaskSpec(), network="my_model.py:build"))
    assert format_grid_answer(study).startswith("For the network my_model.py:build on the task planted (mine), use")


def test_every_built_in_grid_network_and_task_is_explained():
    assert set(GRID_DEFINITIONS) == set(NAMES)
    assert set(NETWORK_DEFINITIONS) == set(BUILT_IN_COMPONENTS["network"])
    assert all(load_component("task", name).task_spec.description for name in BUILT_IN_COMPONENTS["task"])


def test_a_metric_for_which_higher_is_better_lists_the_highest_first(create_results, create_study):
    spec = TaskSpec(metric=Metric("iou", higher_is_better=True))
    study = create_study(mine=create_results({"fuller": 0.3, "isea": 0.1}, spec))
    ranking = study.summary.experiments["mine"]["ranking"]
    table = tabulate_scores("name", "title", ranking, spec.metric, {}).data
    assert table["grid"].tolist() == ["isea", "fuller"]
    assert table["iou"].tolist() == pytest.approx([0.9, 0.7], abs=0.003)
    assert (table["low"] < table["iou"]).all()
    assert re.fullmatch(r"Test iou is \S+% on isea, \S+% on fuller. That order is clear.", ranking["verdict"])


def test_a_network_at_chance_supports_no_finding(create_results, create_study):
    study = create_study(images=create_results({"fuller": 0.81, "isea": 0.81}, IMAGE_SPEC, gap=0.05))
    assert list_findings(study, "images") == [
        "Nothing was learned on fuller, isea: it does not clearly beat guessing. That leaves nothing to rank."
    ]


def test_an_experiment_on_the_same_images_is_paired_with_the_first(create_results, create_study):
    study = create_study(
        images=create_results({"fuller": 0.3}, IMAGE_SPEC, gap=0.1),
        rolled=create_results({"fuller": 0.25}, IMAGE_SPEC, gap=0.02, roll=True),
        reseeded=create_results({"fuller": 0.25}, IMAGE_SPEC, gap=0.02, seed=5),
    )
    assert list(study.summary.effects) == ["rolled"]
    effect = study.summary.effects["rolled"]["models"]["fuller"]
    assert effect["improvement"]["value"] == pytest.approx(0.05, abs=0.004)
    assert effect["sample_metrics"]["latitude_gap"]["value"] == pytest.approx(-0.08, abs=0.004)
    _, gap_finding, effect_finding = list_findings(study, "rolled")
    assert gap_finding.startswith("Accuracy is clearly lower near the poles")
    assert "comes from the image's orientation" in effect_finding


def test_experiments_that_differ_only_in_level_are_ranked_at_equal_cell_counts(create_results, create_study):
    study = create_study(
        coarse=create_results({"healpix": 0.4, "cubed-sphere": 0.4 * 2**0.5}),
        fine=create_results({"healpix": 0.2, "cubed-sphere": 0.2 * 2**0.5}, level=3),
        wide=create_results({"healpix": 0.1, "cubed-sphere": 0.1}, level=3, width=8),
    )
    (series,) = study.summary.equal_cells
    assert series["experiments"] == ["coarse", "fine"]
    expected = 0.4 * (192 / round((192 * 384) ** 0.5)) ** 0.5  # the planted error falls as 1 / sqrt(cells)
    for model in series["ranking"]["models"].values():
        assert model["error"]["value"] == pytest.approx(expected, abs=0.003)
    pattern = r"For [^(]*\(coarse and fine\), and for [^(]*\(wide\), these runs show no clear winner\."
    assert re.fullmatch(pattern, format_grid_answer(study))


def test_a_result_of_a_later_format_is_refused(tmp_path):
    TrainingResult(Metric(), []).save(tmp_path)
    (file,) = tmp_path.iterdir()
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format": 99}))
    with pytest.raises(InputError, match="has format 99, which a newer icoterra wrote"):
        TrainingResult.load(tmp_path)
