"""Records the results of finished runs on UC Merced. The working directory must be the run's project."""

import shutil
from typing import Any

import pandas as pd
from results import BETTER_MODELS_COLUMN, ROOT, format_better_models, format_interval, format_table, record_section

from icoterra.climate.study import ClimateSummary
from icoterra.experiments.analysis.comparison import Estimate, compute_crossed_interval
from icoterra.experiments.analysis.grid_quality import GridQuality
from icoterra.experiments.analysis.ranking import GridScore, average_seeds, rank_grids
from icoterra.experiments.results import EvaluationResult, TrainingResult
from icoterra.experiments.study import StudySummary
from icoterra.pipeline import layout
from icoterra.pipeline.params import load_params
from icoterra.report.findings import describe_cwm_theory

_PUBLISHED_RESULT = "The grid study's best is 89.46%, from scratch, on a GPU and with a split of its own."
_SCORE_COLUMNS = ["Test accuracy (%)", "Over the sphere (%)", "Latitude gap (points)"]


def _load_evaluation(grid_name: str) -> EvaluationResult:
    return EvaluationResult.load(layout.get_result_directory("sweep", grid_name, "images"))


def _estimate_latitude_gap(evaluation: EvaluationResult) -> Estimate:
    gaps = average_seeds(evaluation.sample_metrics["latitude_gap"], evaluation.folds)
    return compute_crossed_interval(gaps, evaluation.groups)


def _format_scores(model: GridScore, evaluation: EvaluationResult) -> list[str]:
    """Return the cells of `_SCORE_COLUMNS`."""
    metrics: dict[str, Any] = evaluation.metrics
    sweep_range = f"{100 * metrics['sweep_accuracy_min']:.1f} to {100 * metrics['sweep_accuracy_max']:.1f}"
    return [format_interval(model["score"]), sweep_range, format_interval(_estimate_latitude_gap(evaluation))]


def record_laptop(command: str) -> None:
    study = StudySummary.load(layout.COMPARISON_FILE)
    climate_metrics = ClimateSummary.load(layout.SUMMARY_DIRECTORY).model_metrics
    costs = pd.read_csv("costs.txt", sep=" ", names=["seconds", "gigabytes"])
    rolled = study.experiments["rolled"]
    rolled_gap = rolled["sample_metrics"]["fuller"]["latitude_gap"]
    effect = study.effects["rolled"]["models"]["fuller"]
    metrics = {
        "laptop_minutes": costs["seconds"].sum() / 60,
        "laptop_gigabytes": costs["gigabytes"].max(),
        "climate_block_accuracy": climate_metrics["article"]["block_accuracy"],
        "ensemble_block_accuracy": climate_metrics["ensemble"]["block_accuracy"],
        "uc_accuracy_fuller_rolled": rolled["ranking"]["models"]["fuller"]["score"]["value"],
        "uc_latitude_gap_fuller_rolled": rolled_gap["value"],
    }
    text = f"""
The preset trains on UC Merced at level 4. Its accuracy dips at the poles, and the experiment `rolled` tests whether the images' orientation causes that.
Trained with a random roll, Fuller has a latitude gap of {format_interval(rolled_gap)} points.
The roll changes the gap by {format_interval(effect["sample_metrics"]["latitude_gap"])} points, and test accuracy by {format_interval(effect["improvement"])}.

![Accuracy against latitude, with and without the roll](latitude-profiles.png)

On its one block fold, the climate network `article` names the dominant land cover in {metrics["climate_block_accuracy"]:.2%} of cells, and `ensemble` in {metrics["ensemble_block_accuracy"]:.2%}.
The whole run, with `rolled`, took at most {metrics["laptop_minutes"]:.0f} minutes and {metrics["laptop_gigabytes"]:.1f} GB.
"""
    record_section("Sources: both on the laptop preset", command, metrics, text)
    shutil.copyfile(layout.FIGURE_DIRECTORY / "latitude-profiles.png", ROOT / "docs/latitude-profiles.png")


def record_grids(command: str) -> None:
    evaluations = {str(name): _load_evaluation(name) for name in load_params().projections}
    statistics = {name: GridQuality.load(layout.get_grid_directory(name)).statistics for name in evaluations}
    ranking = rank_grids(evaluations)
    metrics = {}
    rows = []
    for name, model in ranking["models"].items():
        key = name.replace("-", "_")
        metrics[f"uc_accuracy_{key}"] = model["score"]["value"]
        metrics[f"uc_latitude_gap_{key}"] = _estimate_latitude_gap(evaluations[name])["value"]
        cwm = f"{statistics[name]['cwm_spread']:.4f}, {statistics[name]['cwm_mean']:.4f}"
        scores = _format_scores(model, evaluations[name])
        rows.append([name, f"{model['cells']:,}", cwm, *scores, format_better_models(ranking, name)])
    fuller = evaluations["fuller"]
    text = f"""
Classification of aerial images that are pasted onto the sphere, with the `laptop` preset: level 4, a narrow network from scratch, five folds, one seed and {len(fuller.groups)} test images.
It ran in bfloat16, with `sweep.stride: 4`. The grids differ in their counts of cells, so this ranks their sizes as well as their shapes.
“Over the sphere” is the range of the accuracy over the viewpoints, and the [latitude gap](methods.md#the-spherical-network) is how much lower it is near the poles.

{format_table(["Grid", "Cells", "cwm: spread, mean", *_SCORE_COLUMNS, BETTER_MODELS_COLUMN], rows)}

{" ".join(describe_cwm_theory(ranking, statistics, fuller.task_spec.metric))}
"""
    record_section("Grids: six grids on UC Merced", command, metrics, text)


def _record_level_5(command: str, title: str, metric_prefix: str, introduction: str) -> None:
    params = load_params()
    evaluation = _load_evaluation("fuller")
    model = rank_grids({"fuller": evaluation})["models"]["fuller"]
    training = TrainingResult.load(layout.get_result_directory("train", "fuller", "images"))
    validation_accuracy = training.get_best_score(training.runs[0])
    metrics = {
        f"{metric_prefix}_accuracy": model["score"]["value"],
        f"{metric_prefix}_latitude_gap": abs(_estimate_latitude_gap(evaluation)["value"]),
    }
    text = f"""
{introduction}
It is one fold of five, with {params.train.epochs} epochs in bfloat16, on Fuller's {model["cells"]:,} cells with a field of view of {params.grid.fov:g}°, and with kernels that are {"" if params.train.unfold else "not "}[unfolded](methods.md#the-spherical-network).
Each of the {len(evaluation.groups)} test images is seen from {params.sweep.shared_views} evenly spread viewpoints. The intervals cover other test images, but not other seeds or folds.

{format_table(["Validation (%)", *_SCORE_COLUMNS], [[f"{100 * validation_accuracy:.1f}", *_format_scores(model, evaluation)]])}
"""
    record_section(title, command, metrics, text)


def record_pretrained(command: str) -> None:
    introduction = "**This uses ImageNet pretraining**: three stages of `timm/resnet50.a1_in1k`, lifted and fine-tuned."
    _record_level_5(command, "Networks: UC Merced with pretraining", "sph_uc", introduction)


def record_scratch(command: str) -> None:
    introduction = f"{_PUBLISHED_RESULT} Ours is a small lifted network, sized to train within two hours on 2 cores."
    _record_level_5(command, "Networks: UC Merced from scratch", "sph_uc_scratch", introduction)
