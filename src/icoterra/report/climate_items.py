"""Report items of the models that predict land cover from climate."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from icoterra.climate.data.classes import CLASSES
from icoterra.climate.study import CoverResult
from icoterra.report.items import ReportItem, create_panels, format_table
from icoterra.report.labels import format_name

_FORMATS = {"loss": ".4f", "accuracy": ".1%", "kappa": ".3f"}


def _tabulate_scores(name: str, title: str, caption: str, rows: pd.DataFrame) -> ReportItem:
    formats = {column: _FORMATS[column.split("_")[0]] for column in rows.columns.drop(["model", "fold"])}
    models = rows.drop(columns="fold").groupby("model", sort=False)
    display_table = format_table(models.mean(), formats)
    if len(rows) > len(display_table):
        display_table += " ± " + format_table(models.std(), formats)
    display_table = display_table.reset_index().rename(columns=format_name)
    return ReportItem(name, title, caption, rows, display_table=display_table)


def tabulate_models(results: Mapping[str, CoverResult]) -> Iterator[ReportItem]:
    """Yield the scores on held-out blocks, and those of the fits on all blocks."""
    held_out_rows = [
        {"model": name, "fold": fit.fold, **fit.scores} for name, result in results.items() for fit in result.folds
    ]
    folds = list(dict.fromkeys(row["fold"] for row in held_out_rows))
    std_note = "; mean ± standard deviation" if len(folds) > 1 else ""
    caption = (
        f"Tested on 10° blocks that the model never saw (fold {', '.join(map(str, folds))} of five"
        f"{std_note}). Loss is binary cross-entropy; accuracy and κ are "
        "those of the dominant class. κ is Cohen's: accuracy beyond chance. Land south of 60°S is left out."
    )
    yield _tabulate_scores("climate-models", "Land cover on held-out blocks", caption, pd.DataFrame(held_out_rows))
    training_rows = [
        {"model": name, "fold": None, **result.all_blocks.scores}
        for name, result in results.items()
        if result.all_blocks
    ]
    caption = "Van's article tests on places that it also trains on. So these scores measure memory, not skill."
    yield _tabulate_scores(
        "climate-article-protocol", "Tested on the training places, as Van did", caption, pd.DataFrame(training_rows)
    )


def plot_confusion_matrices(results: Mapping[str, CoverResult]) -> ReportItem:
    figure, axes = create_panels(len(results), 4, 2.6 if len(results) > 2 else 4, sharey="all")
    counts = {name: np.array([fit.confusion for fit in result.folds]).sum(axis=0) for name, result in results.items()}
    class_numbers = [str(number) for number in range(1, len(CLASSES) + 1)]
    class_labels = [f"{format_name(name)}  {number}" for number, name in enumerate(CLASSES, 1)]
    for ax, (name, matrix) in zip(axes, counts.items(), strict=True):
        percentages = 100 * matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
        image = ax.imshow(percentages, cmap="Blues", vmin=0, vmax=100, interpolation="none", aspect="auto")
        ax.set_xticks(range(len(CLASSES)), class_numbers, fontsize=5)
        ax.set_yticks(range(len(CLASSES)), class_labels, fontsize=7)
        ax.set(title=name, xlabel="predicted class")
    figure.colorbar(image, ax=axes, label="share of the true class (%)", shrink=0.7)
    tables = {name: pd.DataFrame(matrix, CLASSES, CLASSES) for name, matrix in counts.items()}
    data = pd.concat(tables, names=["model", "true"]).reset_index()
    return ReportItem(
        "confusion", "Confusion of the dominant class", "Rows are true classes, on held-out blocks.", data, figure
    )


def plot_thresholds(epochs: dict[str, pd.DataFrame]) -> Iterator[ReportItem]:
    """Plot the learned thresholds. Each model's table has a row of initial values, and then one row per epoch."""
    if not epochs:
        return
    figure, axes = create_panels(2 * len(epochs), len(epochs), 2.3)
    styles = {"temperature": ("temperature (°C)", "#d55e00"), "water": ("water (mm/month)", "#0072b2")}
    for column, (name, table) in enumerate(epochs.items()):
        model_axes = axes[column :: len(epochs)]
        for ax, (quantity, (label, colour)) in zip(model_axes, styles.items(), strict=True):
            for _, values in table.filter(like=f"{quantity}_threshold").items():
                ax.plot(values, color=colour)
                ax.annotate(f" {values.iloc[-1]:z.1f}", (values.index[-1], values.iloc[-1]), va="center", fontsize=7)
            ax.set_ylabel(label)
            ax.margins(x=0.1)
            ax.locator_params("x", integer=True)
        model_axes[0].set_title(name)
        model_axes[-1].set_xlabel("epochs trained")
    data = pd.concat(epochs, names=["model", "epochs_trained"]).reset_index()
    caption = (
        "The network compares each month with these thresholds, and learns where they lie. The curves start at their "
        "initial values, and are of the first fold. Precipitation and PET share theirs."
    )
    yield ReportItem("thresholds", "Learned thresholds", caption, data, figure)


def tabulate_explained_variance(
    method_scores: dict[str, pd.DataFrame], network: str, classifier_scores: pd.DataFrame
) -> ReportItem:
    """Tabulate each network's `method_scores` below the `classifier_scores`, whose classifier uses `network`."""
    rows = pd.concat(method_scores, names=["network"]).reset_index(level=0)
    rows.loc[rows["algorithm"] == "rules", "network"] = "–"
    classifier_rows = classifier_scores.rename(columns={"scheme": "types"})
    classifier_rows = classifier_rows.assign(network=network, algorithm="the classifier's")
    keys = ["network", "source", "algorithm", "types"]
    rows = pd.concat([classifier_rows[rows.columns], rows]).drop_duplicates([*keys, "fold"])
    means = rows.drop(columns="fold").groupby(keys, sort=False).mean()
    means = means.drop(columns=means.filter(like="shifted").columns)  # 0.2.0's measures are only in the download
    caption = (
        "The share of the variance in land cover, sorted monthly temperature and precipitation that each set of types "
        "explains on held-out blocks, by area. Choose a method by the validation columns. Köppen's and Trewartha's "
        "rules were not fitted to these data. The source is what was clustered: the network's layer named climate, "
        "biome or cover, or for joint its predicted cover with temperature and precipitation. The algorithm som is a "
        "self-organising map."
    )
    display_table = format_table(means.reset_index(), dict.fromkeys(means.columns, "z.3f"))
    display_table = display_table.rename(columns=format_name)
    return ReportItem(
        "variance-explained", "What each classification explains", caption, rows, display_table=display_table
    )
