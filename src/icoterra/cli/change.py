"""`icoterra change`."""

from pathlib import Path

import numpy as np
import pandas as pd

from icoterra.cli.printing import get_disclaimer, print_table
from icoterra.climate.changes import Change, ChangeOptions, build_request, compute_change
from icoterra.climate.data.inputs import Request
from icoterra.climate.data.variables import Overrides
from icoterra.climate.types.classifier import Classifier
from icoterra.climate.types.metadata import SHIPPED_CLASSIFIER, SchemeName
from icoterra.errors import prefix_errors, print_warning
from icoterra.files import check_result_directory, replace_results, write_atomically
from icoterra.io.datasets import open_dataset
from icoterra.io.tables import write_csv
from icoterra.report.items import apply_figure_style, save_figure
from icoterra.report.region_maps import plot_class_changes

_MAPS_FILE = "change.nc"
_FIGURE_FILE = "change.png"
_PROJECTION_FILE = "projected.nc"
_RESULT_FILES = (_MAPS_FILE, "types.csv", "koppen.csv", "areas.csv", _FIGURE_FILE)
_MAX_PLOTTED_MAPS = 6


def compare_periods(
    paths: tuple[Path, Path],
    selections: tuple[dict[str, str], dict[str, str]],
    overrides: Overrides,
    output_directory: Path,
    options: ChangeOptions,
    model_path: Path | None,
    scheme: SchemeName,
) -> None:
    """Write the maps and tables of the change between two periods, and print a summary.

    `paths` and `selections` are (before, after) pairs.
    """
    requests = [build_request(path, overrides, selection) for path, selection in zip(paths, selections, strict=True)]
    inputs = [file for request in (*requests, Request(options.onto)) for file in request.files]
    # Without --onto, a projected.nc that is an input, or that no earlier run wrote, must not be removed.
    manages_projection = options.onto or _is_stale_projection(output_directory / _PROJECTION_FILE, inputs)
    file_names = [*_RESULT_FILES, _PROJECTION_FILE] if manages_projection else _RESULT_FILES
    check_result_directory(output_directory, file_names, _MAPS_FILE, inputs)
    classifier = Classifier.load(model_path or SHIPPED_CLASSIFIER)
    disclaimer = get_disclaimer(classifier.card)
    result, sorted_maps = compute_change(requests, classifier, scheme, options)
    with replace_results(output_directory, file_names) as directory:
        for name, dataset in ((_MAPS_FILE, result.maps), (_PROJECTION_FILE, result.projected)):
            if dataset is not None:
                with write_atomically(directory / name) as temporary_path:
                    dataset.to_netcdf(temporary_path)
        for name, table in (("types", result.types), ("koppen", result.koppen), ("areas", result.areas)):
            write_csv(table.round(1), directory / f"{name}.csv")
        *extra_sizes, row_count, column_count = sorted_maps["koppen_after"].shape
        if np.prod(extra_sizes) <= _MAX_PLOTTED_MAPS and min(row_count, column_count) > 1:
            with apply_figure_style():
                types = classifier.get_scheme(scheme).types
                figure = plot_class_changes(sorted_maps, types, options.region, options.sea)
                save_figure(figure, [directory / _FIGURE_FILE], disclaimer)
        else:
            print_warning(
                f"There is no {_FIGURE_FILE}: it draws up to {_MAX_PLOTTED_MAPS} maps, "
                "of at least two rows and two columns."
            )
    print_table(_summarize_change(result))
    print_warning(f"The maps and tables are in {output_directory}. {disclaimer}".strip())


def _is_stale_projection(path: Path, inputs: list[Path]) -> bool:
    """Return whether `path` is a projection that an earlier run wrote in its directory, and is not in `inputs`."""
    maps_path = path.with_name(_MAPS_FILE)
    if not (path.exists() and maps_path.exists()) or any(map(path.samefile, inputs)):
        return False
    with prefix_errors(path), open_dataset(path) as dataset:
        return "inputs_onto" in dataset.attrs


def _summarize_change(result: Change) -> pd.DataFrame:
    """Return the fractions of the area that change or become novel, for each value of the extra dimensions."""
    extra_dims = list(result.maps["koppen_after"].dims[:-2])

    def sum_areas(table: pd.DataFrame, km2: pd.Series) -> pd.Series:
        groups = [table[dim] for dim in extra_dims] or np.zeros(len(table))
        return km2.groupby(groups, sort=False).sum(min_count=1)

    total_km2 = sum_areas(result.areas, result.areas["after"])
    koppen_changed_km2 = result.koppen["km2"] * (result.koppen["before"] != result.koppen["after"])
    km2_by_column = {
        "changes type": sum_areas(result.areas, result.areas["lost"]),
        "changes Köppen class": sum_areas(result.koppen, koppen_changed_km2),
        "novel": sum_areas(result.areas, result.areas["novel"]),
    }
    percentages = {
        name: (km2 / total_km2).map("{:.1%}".format, na_action="ignore") for name, km2 in km2_by_column.items()
    }
    return pd.DataFrame({"km²": total_km2.map("{:,.0f}".format)} | percentages).reset_index(drop=not extra_dims)
