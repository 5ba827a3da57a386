"""Forecast scores against lead time, a forecast beside the truth, and power spectra."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

from icoterra.experiments.analysis.forecasts import format_lead
from icoterra.experiments.forecast_results import NETWORK, TRUTH, ForecastResult
from icoterra.fields.lattice import Axis
from icoterra.report.items import COLOURS, FIGURE_WIDTH, ReportItem, add_top_legend, create_panels, format_table
from icoterra.report.maps import MapView

_BASELINE_STYLES: dict[str, dict[str, Any]] = {
    "persistence": {"color": "0.6", "linestyle": ":"},
    "anomaly_persistence": {"color": "0.45", "linestyle": "-."},
    "climatology": {"color": "0.1", "linestyle": "--"},
}
_SCORE_LABELS = {"rmse": "RMSE", "acc": "anomaly correlation", "bias": "bias"}
_MAX_PLOTTED_VARIABLES = 12
_MAX_TABULATED_LEADS = 4


def tabulate_variable_errors(scores: pd.DataFrame, is_seasonal: bool) -> ReportItem:
    """`scores` are those of `analysis.forecasts.tabulate_lead_scores`."""
    leads = scores["lead_hours"].unique()
    fractions = [0, 0.2, 0.6, 1] if len(leads) > _MAX_TABULATED_LEADS else np.arange(1, len(leads) + 1) / len(leads)
    shown_leads = np.unique(leads[np.maximum(np.round(np.multiply(fractions, len(leads))).astype(int), 1) - 1])
    rows = []
    for variable, variable_rows in _select_variables(scores).groupby("variable", sort=False):
        for model, model_rows in variable_rows.set_index("lead_hours").groupby("model", sort=False):
            row = {"variable": _add_units(variable, variable_rows), "model": model.replace("_", " ")}
            for hours in shown_leads:
                row[f"RMSE, {format_lead(hours)}"] = model_rows.loc[hours, "rmse"]
            if len(leads) == 1:
                row |= {_SCORE_LABELS[name]: model_rows[name].item() for name in ("acc", "bias")}
            rows.append(row)
    table = pd.DataFrame(rows)
    normals = "month" if is_seasonal else "hour of the day; that period is too short for seasons, so they have none"
    caption = (
        "By area on the series' own lattice; a grid's score is the mean over its runs. Climatology is the training "
        f"period's normals, by {normals}. The CSV file has every lead, with the anomaly correlation and the bias."
    )
    display_table = format_table(table, dict.fromkeys(table.columns[2:], "z.4g"))
    return ReportItem("lead-scores", "Error of each variable", caption, scores, display_table=display_table)


def plot_scores_against_lead(scores: pd.DataFrame) -> Iterator[ReportItem]:
    if scores["lead_hours"].nunique() < 2:
        return
    scores = _select_variables(scores)
    hours_per_unit, unit = (24, "days") if scores["lead_hours"].max() >= 72 else (1, "hours")
    grid_names = [name for name in scores["model"].unique() if name not in _BASELINE_STYLES]
    styles = _BASELINE_STYLES | {name: {"color": COLOURS[i % len(COLOURS)]} for i, name in enumerate(grid_names)}
    figure, axes = create_panels(3 * scores["variable"].nunique(), 3, 2.1, sharex=True)
    for index, (variable, rows) in enumerate(scores.groupby("variable", sort=False)):
        for ax, (score, label) in zip(axes[3 * index :], _SCORE_LABELS.items(), strict=False):
            for model, curve in rows.groupby("model", sort=False):
                leads = curve["lead_hours"] / hours_per_unit
                ax.plot(leads, curve[score], linewidth=1.2, label=model.replace("_", " "), **styles[model])
                if score == "rmse" and model in grid_names:
                    ax.fill_between(leads, curve["rmse_min"], curve["rmse_max"], alpha=0.2, lw=0, **styles[model])
            ax.set_title(f"{variable}: {label if score == 'acc' else _add_units(label, rows)}")
            if score == "rmse":
                ax.set_ylim(bottom=0)
    for ax in axes[-3:]:
        ax.set(xlabel=f"lead time ({unit})", xlim=0)
    add_top_legend(figure, axes, 8)
    caption = "Each grid's line is the mean over its runs, and the band their range. Grey lines need no network."
    yield ReportItem("error-against-lead", "Error against lead time", caption, scores, figure)


def plot_example(grid_name: str, result: ForecastResult) -> ReportItem:
    example = result.example
    coords = {"lat": example.lat, "lon": example.lon}
    view = MapView.from_field(360, xr.DataArray(np.ones(example.truth.shape[2:]), coords))
    rows = Axis.from_centres(example.lat).locate(view.places.lat)
    lon_axis = Axis.from_centres(example.lon, is_longitude=True)
    columns = lon_axis.locate(view.places.lon, is_longitude=True)
    is_inside = (rows >= 0) & (columns >= 0)
    column_count = 2 * len(example.lead_hours)
    row_height = min(3, 0.9 * view.aspect * FIGURE_WIDTH / column_count) + 0.3
    figure = Figure((FIGURE_WIDTH, len(example.variables) * row_height + 0.2), layout="constrained")
    axes = figure.subplots(len(example.variables), column_count, squeeze=False)
    for index, variable in enumerate(example.variables):
        limit = np.nanpercentile(np.abs(np.nan_to_num(example.truth[:, index])), 99.5) or 1
        panels = [
            (f"{label}, {format_lead(hours)}", fields[lead_index, index])
            for lead_index, hours in enumerate(example.lead_hours)
            for label, fields in (("forecast", example.forecast), ("truth", example.truth))
        ]
        for ax, (title, field) in zip(axes[index], panels, strict=True):
            values = np.where(is_inside, field[rows, lon_axis.source_indices[columns]], np.nan)
            image = view.draw(ax, values, [], cmap="RdBu_r", vmin=-limit, vmax=limit)
            ax.set_title(title if index == 0 else "")
        label = _add_units(variable, result.scores[result.scores["variable"] == variable])
        figure.colorbar(image, ax=axes[index], label=label, shrink=0.8, aspect=12, pad=0.01)
    caption = (
        f"Departures from the normals, for the test forecast from {example.start} by the first run on {grid_name}."
    )
    return ReportItem("forecast-example", "A forecast beside the truth", caption, None, figure)


def plot_spectra(results: Mapping[str, ForecastResult]) -> Iterator[ReportItem]:
    """`results` are keyed by grid."""
    first = next(iter(results.values()))
    networks = [
        result.spectra[result.spectra["model"] == NETWORK].assign(model=name) for name, result in results.items()
    ]
    spectra = _select_variables(pd.concat([first.spectra[first.spectra["model"] == TRUTH], *networks]))
    if spectra["wavenumber"].nunique() < 2:
        return
    panels = spectra.groupby(["variable", "lead_hours"], sort=False)
    keys = [(variable, hours) for variable in spectra["variable"].unique() for hours in spectra["lead_hours"].unique()]
    figure, axes = create_panels(len(keys), 4, 2.3, sharex=True)
    colours = {TRUTH: "0.1"} | {name: COLOURS[index % len(COLOURS)] for index, name in enumerate(results)}
    for ax, (variable, hours) in zip(axes, keys, strict=True):
        for model, curve in panels.get_group((variable, hours)).groupby("model", sort=False):
            width = 2 if model == TRUTH else 1
            ax.loglog(curve["wavenumber"], curve["power"], color=colours[model], linewidth=width, label=model)
        ax.set_title(f"{variable}, {format_lead(hours)}")
        ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        ax.xaxis.set_minor_formatter(NullFormatter())
        ax.yaxis.set_minor_formatter(NullFormatter())
    figure.supxlabel("zonal wavenumber", fontsize=9)
    figure.supylabel("variance of the anomaly", fontsize=9)
    add_top_legend(figure, axes)
    caption = (
        "The variance at each wavenumber along the circles of latitude, by area and over all test forecasts, in the "
        "square of each variable's unit. A forecast below the truth is blurred, and one above it is noisy."
    )
    yield ReportItem("power-spectra", "Power spectra", caption, spectra, figure)


def _select_variables(table: pd.DataFrame) -> pd.DataFrame:
    return table[table["variable"].isin(table["variable"].unique()[:_MAX_PLOTTED_VARIABLES])]


def _add_units(label: str, rows: pd.DataFrame) -> str:
    units = rows["units"].iloc[0]
    return f"{label} ({units})" if units else label
