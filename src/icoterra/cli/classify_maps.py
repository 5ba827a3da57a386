"""`icoterra classify` for a lattice or a region."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from icoterra.cli.printing import get_disclaimer, print_table
from icoterra.cli.result_tables import format_for_terminal, format_period, print_caveats, round_cover_fractions
from icoterra.climate.data.inputs import Request
from icoterra.climate.map_summary import MapSummary
from icoterra.climate.maps import Tile, TiledMap
from icoterra.climate.region_map import open_region_map
from icoterra.climate.types.metadata import SchemeName
from icoterra.errors import InputError, print_warning
from icoterra.files import write_atomically
from icoterra.io.datasets import GEOTIFF_SUFFIXES
from icoterra.io.output import open_netcdf_output
from icoterra.io.tables import append_csv

_MAX_PLOTTED_MAPS = 12
_MAX_PRINTED_CELLS = 24  # a larger lattice is printed as the area of each type


def classify_region(
    request: Request,
    output_path: Path | None,
    plot_path: Path | None,
    model_path: Path,
    scheme: SchemeName,
    explain: bool,
    sea: bool,
) -> None:
    """Report the maps of `request.region`."""
    with open_region_map(request, model_path, scheme, explain, sea) as tiled_map:
        report_maps(tiled_map, output_path, plot_path)
    if disclaimer := get_disclaimer(tiled_map.card):
        print_warning(disclaimer)


def report_maps(tiled_map: TiledMap, output_path: Path | None, plot_path: Path | None) -> None:
    """Classify `tiled_map`, write or print the result, and optionally plot it. A region's areas are always printed."""
    *extra_sizes, row_count, column_count = tiled_map.lattice.sizes.values()
    map_count = int(np.prod(extra_sizes))
    if plot_path:
        _check_map_shape(map_count, row_count, column_count)
    summary = MapSummary(tiled_map)
    tiles = summary.accumulate_tiles(tiled_map.classify_tiles())
    if output_path:
        _write_lattice(tiled_map, tiles, output_path)
        if tiled_map.region:
            _print_areas(summary, tiled_map)
    elif tiled_map.region or map_count * row_count * column_count > _MAX_PRINTED_CELLS:
        for _ in tiles:  # consuming them fills `summary`
            pass
        _print_areas(summary, tiled_map)
    else:
        table = pd.concat([tiled_map.tabulate_tile(*tile) for tile in tiles])
        print_table(format_for_terminal(table, [*tiled_map.lattice.extra_coords, "lon", "lat"]))
    if plot_path:
        _plot_maps(tiled_map, summary, plot_path)
    counts = tiled_map.counts
    refused_count = counts["cells_refused"]
    suffix = f"; {refused_count:,} more have a missing month or an impossible value" if refused_count else ""
    print_warning(f"Classified {counts['cells_classified']:,} cells{format_period(tiled_map.period)}{suffix}.")
    print_caveats(counts["cells_with_estimated_pet"], counts["cells_novel"])


def _print_areas(summary: MapSummary, tiled_map: TiledMap) -> None:
    areas = summary.tabulate_areas()
    if tiled_map.region:
        areas = areas[areas["cells"] > 0]
    print_table(areas.assign(**{name: areas[name].map("{:,.0f}".format) for name in ("cells", "km²")}))
    if not tiled_map.sea:
        print_warning("The areas are of land only; --sea counts water too.")


def _plot_maps(tiled_map: TiledMap, summary: MapSummary, path: Path) -> None:
    from icoterra.report.items import apply_figure_style, save_figure
    from icoterra.report.region_maps import plot_types_and_koppen

    maps = summary.get_preview_maps().assign_attrs(period=tiled_map.period, inputs=tiled_map.lattice.description)
    with apply_figure_style():
        areas = summary.get_class_areas()
        figure = plot_types_and_koppen(maps, tiled_map.types, areas, tiled_map.region, tiled_map.sea)
        save_figure(figure, [path], get_disclaimer(tiled_map.card))


def _check_map_shape(map_count: int, row_count: int, column_count: int) -> None:
    if map_count > _MAX_PLOTTED_MAPS:
        raise InputError(f"--plot draws up to {_MAX_PLOTTED_MAPS} maps; got {map_count:,}. Narrow them with --select.")
    if min(row_count, column_count) < 2:
        raise InputError(f"--plot needs at least two latitudes and two longitudes; got {row_count} × {column_count}.")


def _write_lattice(tiled_map: TiledMap, tiles: Iterator[Tile], path: Path) -> None:
    suffix = path.suffix.lower()
    if suffix == ".csv":
        with write_atomically(path) as temporary_path:
            for tile in tiles:
                append_csv(round_cover_fractions(tiled_map.tabulate_tile(*tile)), temporary_path)
    elif suffix == ".nc":
        with open_netcdf_output(path, tiled_map.template, tiled_map.lattice.tile_row_count) as output:
            tiled_map.write_tiles(tiles, output)
    elif suffix in GEOTIFF_SUFFIXES:
        from icoterra.climate.raster import write_type_raster

        write_type_raster(tiled_map, tiles, path)
    else:
        raise ValueError(f"path must end in .csv, .nc, .tif or .tiff; got {path}.")
