"""`icoterra classify`."""

from pathlib import Path

import pandas as pd
import xarray as xr

from icoterra.cli.classify_maps import classify_region, report_maps
from icoterra.cli.printing import FIGURE_SUFFIXES, get_disclaimer, print_table
from icoterra.cli.result_tables import format_for_terminal, format_period, print_caveats, round_cover_fractions
from icoterra.climate.classification import check_options, classify_places, classify_stations, load_classifier
from icoterra.climate.data.gridded import GriddedClimate
from icoterra.climate.data.inputs import Request, open_climates
from icoterra.climate.data.locations import Locations
from icoterra.climate.data.stations import Stations
from icoterra.climate.maps import FORMAT, LatticeClassifier
from icoterra.climate.precomputed_map import PrecomputedMap
from icoterra.climate.types.metadata import SHIPPED_CLASSIFIER, SchemeName
from icoterra.errors import InputError, print_warning
from icoterra.files import check_outputs, write_atomically
from icoterra.io.datasets import GEOTIFF_SUFFIXES
from icoterra.io.tables import write_csv

_MAX_CLIMOGRAPHS = 48


def classify_request(
    request: Request,
    output_path: Path | None,
    plot_path: Path | None,
    model_path: Path | None,
    scheme: SchemeName,
    explain: bool,
    sea: bool,
) -> None:
    """Classify the locations, stations or lattice in `request`, print or write the result, and optionally plot it."""
    check_outputs(request.files, {output_path: (".csv", ".nc", *GEOTIFF_SUFFIXES), plot_path: FIGURE_SUFFIXES})
    model_path = model_path or SHIPPED_CLASSIFIER
    if request.region:
        classify_region(request, output_path, plot_path, model_path, scheme, explain, sea)
        return
    with open_climates(request) as climates:
        check_options(climates, explain, sea)
        if output_path and output_path.suffix.lower() in GEOTIFF_SUFFIXES and not isinstance(climates, GriddedClimate):
            raise InputError(
                f"{output_path}: a GeoTIFF is a map, and needs gridded files. For places, write a .csv file."
            )
        if isinstance(climates, Locations):
            precomputed_map = PrecomputedMap.load(model_path)
            disclaimer = get_disclaimer(precomputed_map.card)
            if plot_path:
                raise InputError("The model's map has no normals to draw. Give --plot a station table or gridded file.")
            table = classify_places(climates, precomputed_map, scheme)
            _report_locations(table, precomputed_map.period, output_path)
        else:
            classifier = load_classifier(model_path)
            disclaimer = get_disclaimer(classifier.card)
            if isinstance(climates, Stations):
                if plot_path:
                    _check_climograph_count(climates)
                table = classify_stations(climates, classifier, scheme, explain)
                _report_stations(climates, table, output_path, plot_path, disclaimer)
            else:
                tiled_map = LatticeClassifier(climates, request.years, classifier, scheme, sea=sea)
                report_maps(tiled_map, output_path, plot_path)
    if disclaimer:
        print_warning(disclaimer)


def _report_locations(table: pd.DataFrame, period: str, output_path: Path | None) -> None:
    _emit_table(table, output_path)
    missing_count = int(table["reason"].count())
    suffix = f"; {missing_count:,} more are not on it, each with its reason" if missing_count else ""
    print_warning(f"Found {len(table) - missing_count:,} place(s) on the model's map{format_period(period)}{suffix}.")


def _check_climograph_count(stations: Stations) -> None:
    count = stations.is_valid.sum()
    if count > _MAX_CLIMOGRAPHS:
        raise InputError(f"{stations.description} has {count:,} stations, and --plot draws up to {_MAX_CLIMOGRAPHS}.")


def _report_stations(
    stations: Stations, table: pd.DataFrame, output_path: Path | None, plot_path: Path | None, disclaimer: str
) -> None:
    is_valid = stations.is_valid
    _emit_table(table, output_path)
    if plot_path:
        from icoterra.report.climographs import plot_climographs, wrap_title
        from icoterra.report.items import apply_figure_style, save_figure

        rows = table[is_valid]
        titles = rows["station"] + " (" + rows["koppen"] + ")\n" + rows["climate_name"].map(wrap_title)
        with apply_figure_style():
            figure = plot_climographs(stations.normals[is_valid], titles.tolist(), stations.coordinates[is_valid, 1])
            save_figure(figure, [plot_path], disclaimer)
    invalid_count = int((~is_valid).sum())
    suffix = (
        f"; {invalid_count:,} more have a gap or an impossible value, given as their reason" if invalid_count else ""
    )
    print_warning(f"Classified {is_valid.sum():,} station(s){format_period(stations.period)}{suffix}.")
    print_caveats(int((table["pet_source"] == "estimated").sum()), int(table["novel"].sum()))


def _emit_table(table: pd.DataFrame, path: Path | None) -> None:
    """Write a table of stations or locations to `path`, or print it if `path` is None."""
    if path is None:
        if "elevation" in table:
            elevation = table["elevation"].map("{:,.0f} m (".format, na_action="ignore").astype("str")
            table = table.assign(elevation=elevation + table["elevation_source"] + ")")
        print_table(format_for_terminal(table, [name for name in ("station", "elevation") if name in table]))
    elif path.suffix.lower() == ".csv":
        write_csv(round_cover_fractions(table), path)
    elif path.suffix.lower() == ".nc":
        _write_station_netcdf(table, path)
    else:
        raise ValueError(f"path must end in .csv or .nc; got {path}.")


def _write_station_netcdf(table: pd.DataFrame, path: Path) -> None:
    provenance = table[["inputs", "period"]].iloc[0].to_dict()
    table = table.drop(columns=list(provenance)).set_index("station")
    variables = {}
    for name, column in table.items():
        if pd.api.types.is_string_dtype(column.dtype):
            variables[name] = "station", column.fillna("").to_numpy(object)
        else:
            variables[name] = "station", column.to_numpy(float if column.hasnans else None)
    attributes = {"icoterra_format": FORMAT, **provenance}
    dataset = xr.Dataset(variables, {"station": table.index.to_numpy(object)}, attributes)
    with write_atomically(path) as temporary_path:
        dataset.to_netcdf(temporary_path)
