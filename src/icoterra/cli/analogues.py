"""`icoterra analogues`."""

from pathlib import Path

import pandas as pd

from icoterra.cli.printing import FIGURE_SUFFIXES, get_disclaimer, print_table
from icoterra.climate.analogues import find_analogues, read_targets
from icoterra.climate.data.inputs import Request
from icoterra.climate.precomputed_map import PrecomputedMap
from icoterra.climate.types.metadata import SHIPPED_CLASSIFIER, SchemeName
from icoterra.errors import InputError, format_truncated_list, print_warning
from icoterra.files import check_outputs
from icoterra.io.tables import write_csv

_MAX_PLOTTED_MAPS = 12


def list_analogues(
    request: Request,
    output_path: Path | None,
    plot_path: Path | None,
    model_path: Path | None,
    scheme: SchemeName,
    count: int,
    min_separation_km: float,
) -> None:
    """Print or write `count` analogues for each station in `request`, and optionally plot them."""
    check_outputs(request.files, {output_path: (".csv",), plot_path: FIGURE_SUFFIXES})
    precomputed_map = PrecomputedMap.load(model_path or SHIPPED_CLASSIFIER)
    disclaimer = get_disclaimer(precomputed_map.card)
    targets = read_targets(request, precomputed_map)
    if plot_path and len(targets.names) > _MAX_PLOTTED_MAPS:
        raise InputError(f"--plot draws up to {_MAX_PLOTTED_MAPS} stations; got {len(targets.names):,}.")
    table = find_analogues(targets, precomputed_map, scheme, count, min_separation_km)
    if output_path:
        write_csv(table, output_path)
    else:
        print_table(_format_for_terminal(table))
    if plot_path:
        from icoterra.report.climate_figures import plot_analogue_maps
        from icoterra.report.items import apply_figure_style, save_figure

        with apply_figure_style():
            save_figure(plot_analogue_maps(targets, table, precomputed_map), [plot_path], disclaimer)
    unmatched_stations = table.loc[(table["rank"] == 1) & ~table["close"], "station"]
    if len(unmatched_stations):
        print_warning(f"No place on the map is close in climate to {format_truncated_list(unmatched_stations, 3)}.")
    if disclaimer:
        print_warning(disclaimer)


def _format_for_terminal(table: pd.DataFrame) -> pd.DataFrame:
    """Return the main columns of `table`, with the station's temperature and precipitation in brackets."""
    columns = {name: table[name] for name in ("station", "rank", "place", "lon", "lat")}
    if "elevation" in table:
        columns["elevation"] = table["elevation"].map("{:,.0f}".format, na_action="ignore")
    columns["difference"] = table["difference"].map("{:.2f}".format)
    for unit, name, number_format in (("°C", "temperature", "{:z.1f}"), ("mm", "precipitation", "{:,.0f}")):
        pair_format = f"{number_format} ({number_format})"
        columns[f"{unit} (station)"] = list(map(pair_format.format, table[name], table[f"station_{name}"]))
    columns["Köppen"] = table["koppen"]
    columns["climate type"] = table["climate_code"] + "  " + table["climate_name"]
    return pd.DataFrame(columns)
