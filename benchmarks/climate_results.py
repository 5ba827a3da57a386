"""Records the results of finished runs on real climate. The working directory must be the run's project."""

import numpy as np
import pandas as pd
from results import format_interval, format_table, record_section
from scipy import stats

from icoterra.climate.spatial_context.comparison import format_ratio
from icoterra.climate.study import CoverResult
from icoterra.pipeline import layout
from icoterra.pipeline.climate_summary import summarize_climate
from icoterra.pipeline.params import load_params


def _load_cover_result(model: str) -> CoverResult:
    return CoverResult.load(layout.get_climate_directory(model))


def record_five_folds(command: str) -> None:
    rows = []
    metrics = {}
    for name in load_params().climate.models:
        result = _load_cover_result(name)
        assert result.all_blocks is not None
        fold_scores = pd.DataFrame(fit.scores for fit in result.folds)
        means = fold_scores.mean()
        training_scores = result.all_blocks.scores
        training_cell = f"{training_scores['accuracy']:.1%}, {training_scores['kappa']:.3f}"
        metrics[f"five_fold_loss_{name}"] = means["loss"]
        rows.append(
            [
                f"`{name}`",
                f"{means['loss']:.4f} ± {fold_scores['loss'].std():.4f}",
                f"{means['accuracy']:.1%}",
                f"{means['kappa']:.3f}",
                "[beside Van's](#vans-network)" if name == "article" else training_cell,
            ]
        )
    text = f"""
[The models](methods.md#land-cover-from-climate) predict MODIS cover of 2019 from CHELSA and TerraClimate normals at 0.5°. Accuracy and Cohen's κ are of the dominant class, and means over the five block folds.
The last column follows Van's protocol, which tests on the cells that it trained on.

{format_table(["Model", "Loss ± s.d.", "Accuracy", "κ", "On training cells: accuracy, κ"], rows)}
"""
    record_section("Land cover: seven models on held-out regions", command, metrics, text)


def record_against_trees(command: str) -> None:
    accuracies = {
        name: np.array([fit.scores["accuracy"] for fit in _load_cover_result(name).folds])
        for name in ("ensemble", "trees")
    }
    gains = accuracies["ensemble"] - accuracies["trees"]
    low, high = stats.ttest_1samp(gains, 0).confidence_interval()
    text = f"""
On held-out blocks, the accuracy of `ensemble` less that of `trees` is {format_interval({"value": gains.mean(), "low": low, "high": high})} points. That is Student's interval over the five paired folds, with one seed.
"""
    metrics = {"ensemble_gain_over_trees": gains.mean(), "ensemble_gain_low": low, "ensemble_gain_high": high}
    record_section("Land cover: the ensemble against trees", command, metrics, text)


def record_globe(command: str) -> None:
    params = load_params()
    comparison = summarize_climate(params).globe_comparison
    models = comparison["models"]
    metrics = {f"globe_loss_ratio_{name}": model["ratio"]["value"] for name, model in models.items()}
    metrics["globe_loss_over_best_pointwise"] = metrics.pop("globe_loss_ratio_fuller")
    rows = [
        [
            f"`{name}`",
            f"{model['cells']:,}" if model["cells"] else "–",
            f"{model['loss']:.4f}",
            format_ratio(model["ratio"]),
            ", ".join(map("{:.3f}".format, model["folds"].values())),
        ]
        for name, model in models.items()
    ]
    pair_rows = [[f"{pair['first']} / {pair['second']}", format_ratio(pair)] for pair in comparison["differences"]]
    text = f"""
[U-Nets](methods.md#land-cover-from-the-surroundings) at level {params.globe_model.level} on the ensemble's features, scored on the same 0.5° cells and five block folds, with one seed.
Ratios are to the loss of the best model that sees one cell at a time, `{comparison["best_pointwise"]}`. `none` is the same model without U-Nets.
The settings were chosen on fold 1, as the validation of fold 0.

{format_table(["Grid", "Cells", "Loss", "Ratio", "On folds 0 to 4"], rows)}

{format_table(["Paired", "Ratio of losses"], pair_rows)}
"""
    record_section("Land cover: with spatial context", command, metrics, text)
