"""Report items that compare the forest analyses of one or more tables."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Literal

import numpy as np
import pandas as pd

from icoterra.experiments.analysis.correlation import standardise_columns
from icoterra.experiments.analysis.result import ForestAnalysis
from icoterra.report.items import (
    COLOURS,
    ReportItem,
    add_top_legend,
    create_interval_panels,
    create_panels,
    draw_intervals,
    format_table,
)

Analyses = dict[str, ForestAnalysis]  # by the name of the analysed table
LabelFormatter = Callable[[str], str]  # adds a unit to a column's name
ItemKind = Literal["controls", "weights", "correlations", "feature_correlations", "scatter_plots", "partial_dependence"]
NAMES = (  # the file stems of all items in this module
    "forest-skill",
    "controls",
    "weights",
    "feature-weights",
    "table-1-correlations",
    "feature-correlations",
    "scatter-plots",
    "partial-dependence",
)
_MAX_PLOTTED_FEATURES = 24
_MAX_SCATTER_POINTS = 3000


def _concatenate_tables(analyses: Analyses, key: str) -> pd.DataFrame:
    """Concatenate the table `key` of the analyses that have it, with each one's name in the column `table`."""
    tables = [analysis.tables[key].assign(table=name) for name, analysis in analyses.items() if key in analysis.tables]
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()


def _tabulate_estimates(analyses: Analyses, key: str) -> pd.DataFrame:
    """Return the estimates under `key` in each summary, in the layout of `draw_intervals`."""
    rows = [
        {"table": table_name, "name": name, **estimate}
        for table_name, analysis in analyses.items()
        for name, estimate in analysis.summary.get(key, {}).items()
    ]
    return pd.DataFrame(rows)


def _select_plotted_features(analyses: Analyses) -> list[str]:
    """Return the features with the largest |r| in any analysis, in the order of the table's columns."""
    correlations = _concatenate_tables(analyses, "correlations")
    max_abs_r = correlations.groupby("feature", sort=False)["r"].agg(lambda r: r.abs().max())
    return max_abs_r.index[max_abs_r.rank(ascending=False, method="first") <= _MAX_PLOTTED_FEATURES].tolist()


def _get_target(analyses: Analyses) -> str:
    return next(iter(analyses.values())).summary["target"]


def _compute_row_height(analyses: Analyses) -> float:
    """Return the inches for one interval of each analysis."""
    return 0.16 + 0.06 * len(analyses)


def tabulate_correlations(analyses: Analyses) -> Iterator[ReportItem]:
    table = _concatenate_tables(analyses, "correlations")
    p_values = table.get("p_spatial", table["p_naive"])
    is_kept = [
        feature in analyses[name].summary["kept"]
        for name, feature in zip(table["table"], table["feature"], strict=True)
    ]
    texts = table["r"].map("{:z.2f}".format) + np.where(is_kept, "", ", dropped") + p_values.map(" (p = {:.2g})".format)
    display_table = table.assign(text=texts).pivot(index="feature", columns="table", values="text")
    display_table = display_table.loc[table["feature"].unique(), table["table"].unique()].reset_index()
    assumption = (
        "allows for neighbouring rows being alike" if "p_spatial" in table else "takes the rows for independent"
    )
    caption = f"Pearson's r with {_get_target(analyses)}. Each p {assumption}."
    title = "Correlations (the grid study's Table 1)"
    yield ReportItem("table-1-correlations", title, caption, table, display_table=display_table)


def plot_features_against_target(analyses: Analyses, format_label: LabelFormatter) -> Iterator[ReportItem]:
    features = _select_plotted_features(analyses)
    target = _get_target(analyses)
    figure, axes = create_panels(len(features), 5, 1.9, sharey="all")
    for ax, feature in zip(axes, features, strict=True):
        for name, analysis in analyses.items():
            rows = analysis.tables["rows"]
            rows = rows.iloc[:: len(rows) // _MAX_SCATTER_POINTS + 1]
            ax.plot(rows[feature], rows[target], ".", markersize=2, label=name, rasterized=True)
        ax.set_xlabel(format_label(feature))
        ax.locator_params(nbins=2)
    figure.supylabel(format_label(target), fontsize=9)
    add_top_legend(figure, axes)
    caption = "Symmetric copies are drawn once."
    data = _concatenate_tables(analyses, "rows")
    yield ReportItem("scatter-plots", f"Features against {target}", caption, data, figure)


def tabulate_skill(analyses: Analyses) -> Iterator[ReportItem]:
    headers = {
        "rows": "rows",
        "r2_train": "R², training rows",
        "rmse_train": "RMSE, training rows",
        "r2_random": "R², random test rows",
        "rmse_random": "RMSE, random test rows",
        "r2_blocked": "R², held-out blocks",
        "r2_position": "R², position alone",
    }
    table = pd.DataFrame(
        {"table": name} | {key: analysis.summary.get(key) for key in headers} for name, analysis in analyses.items()
    )
    formats = {key: "z.2f" if key.startswith("r2") else ".3g" for key in headers} | {"rows": ","}
    display_table = format_table(table, formats).rename(columns=headers)
    caption = (
        f"RMSE is in the unit of {_get_target(analyses)}. The random 80/20 split is the grid study's, repeated. "
        "It can flatter the forest, since a test row's neighbours are trained on."
    )
    yield ReportItem("forest-skill", "How well the forest predicts", caption, table, display_table=display_table)


def plot_controls(analyses: Analyses) -> Iterator[ReportItem]:
    rows = []
    for name, analysis in analyses.items():
        rows.append({"table": name, "kind": "alone", "name": "the features", **analysis.summary["r2_held_out"]})
        for control, estimates in analysis.summary["controls"].items():
            rows += [{"table": name, "kind": kind, "name": control, **estimate} for kind, estimate in estimates.items()]
    table = pd.DataFrame(rows)
    axis_labels = {"alone": "held-out R² of each alone", "added": "held-out R² that the features add to it"}
    panels = table.groupby("kind", sort=False)
    heights = _compute_row_height(analyses) * panels["name"].nunique()
    figure, axes = create_interval_panels(heights.tolist(), table["name"])
    for ax, (kind, intervals) in zip(axes, panels, strict=True):
        draw_intervals(ax, intervals, list(analyses))
        ax.set_xlabel(axis_labels[kind])
    add_top_legend(figure, axes, 3)
    definitions = {
        "position": " Position is latitude alone, or the full position if that does better.",
        "seam": " Seam is how many walls nearby lie where the kernel turns.",
    }
    caption = "Bars are 95% intervals over blocks."
    caption += "".join(definitions.get(name, "") for name in table["name"].unique())
    yield ReportItem("controls", "The features against the controls", caption, table, figure)


def plot_weights(analyses: Analyses) -> Iterator[ReportItem]:
    """Yield the weights by family and by feature, or nothing if no forest has skill."""
    axis_labels = {
        "weights": "weight of the family",
        "permutation": "held-out R² lost when it is shuffled",
        "feature_weights": "weight of the feature",
    }
    tables = {key: _tabulate_estimates(analyses, key) for key in axis_labels}
    if tables["weights"].empty:
        return
    caption = "Impurity weights add up to 1. Bars are 95% intervals over resampled blocks. A weight is not a cause."
    for table_name, analysis in analyses.items():
        if dropped := analysis.summary.get("dropped"):
            caption += f" Dropped from {table_name} before the fit, and so not weighed: {', '.join(dropped)}."
    for item_name, title, keys in (
        ("weights", "Weights of the families", ["weights", "permutation"]),
        ("feature-weights", "Weights of the features", ["feature_weights"]),
    ):
        top_names = tables[keys[0]].groupby("name")["value"].max().nlargest(_MAX_PLOTTED_FEATURES).index
        figure, axes = create_interval_panels([_compute_row_height(analyses) * len(top_names)] * len(keys), top_names)
        for ax, key in zip(axes, keys, strict=True):
            intervals = tables[key].set_index("name").loc[top_names].reset_index()
            draw_intervals(ax, intervals, list(analyses))
            ax.set_xlabel(axis_labels[key])
        add_top_legend(figure, axes, 3)
        data = pd.concat(tables[key].assign(measure=key) for key in keys)
        yield ReportItem(item_name, title, caption, data, figure)


def plot_partial_dependence(analyses: Analyses, format_label: LabelFormatter) -> Iterator[ReportItem]:
    table = _concatenate_tables(analyses, "partial_dependence")
    if table.empty:
        return
    features = [name for name in _select_plotted_features(analyses) if name in set(table["feature"])]
    figure, axes = create_panels(len(features), 5, 1.9, sharey="all")
    for ax, feature in zip(axes, features, strict=True):
        for name, curve in table[table["feature"] == feature].groupby("table", sort=False):
            ax.plot(curve["value"], curve["response"], color=COLOURS[list(analyses).index(name)], label=name)
        ax.set_xlabel(format_label(feature))
        ax.locator_params(nbins=2)
    figure.supylabel(f"predicted {format_label(_get_target(analyses))}", fontsize=9)
    add_top_legend(figure, axes)
    caption = "The forest's mean prediction as one feature varies. Features move together, so this is not an effect."
    yield ReportItem("partial-dependence", "Partial dependence", caption, table, figure)


def plot_feature_correlations(analyses: Analyses) -> Iterator[ReportItem]:
    features = _select_plotted_features(analyses)
    figure, axes = create_panels(len(analyses), 3, 3.4 if len(analyses) > 1 else 5, sharey="all")
    matrices = {}
    for ax, (name, analysis) in zip(axes, analyses.items(), strict=True):
        values = standardise_columns(analysis.tables["rows"][features].to_numpy(float))
        matrices[name] = pd.DataFrame(values.T @ values / len(values), features, features).rename_axis("feature")
        image = ax.imshow(matrices[name], cmap="RdBu_r", vmin=-1, vmax=1, interpolation="none", aspect="auto")
        ax.set_xticks(range(len(features)), features, rotation=90, fontsize=7)
        ax.set_yticks(range(len(features)), features, fontsize=7)
        ax.set_title(name)
    figure.colorbar(image, ax=axes, label="Pearson's r", shrink=0.7)
    caption = (
        "Features that correlate strongly can stand in for each other, so the forest splits their weight by chance."
    )
    data = pd.concat(matrices, names=["table"]).reset_index()
    yield ReportItem("feature-correlations", "Correlations among the features", caption, data, figure)


def list_item_factories(
    analyses: Analyses, format_label: LabelFormatter = str, kinds: Sequence[ItemKind] | None = None
) -> list[Callable[[], Iterator[ReportItem]]]:
    """Return the factories of the items `kinds`; by default, of all except `tabulate_skill`.

    An analysis is omitted if no forest was fitted, because its table was too small or its response constant.
    """
    fitted = {name: analysis for name, analysis in analyses.items() if analysis.tables}
    if not fitted:
        return []
    factories: dict[ItemKind, Callable[[], Iterator[ReportItem]]] = {
        "controls": partial(plot_controls, fitted),
        "weights": partial(plot_weights, fitted),
        "correlations": partial(tabulate_correlations, fitted),
        "feature_correlations": partial(plot_feature_correlations, fitted),
        "scatter_plots": partial(plot_features_against_target, fitted, format_label),
        "partial_dependence": partial(plot_partial_dependence, fitted, format_label),
    }
    return list(factories.values()) if kinds is None else [factories[kind] for kind in kinds]
