"""Validate the climate normals and the land cover before any model is trained on them."""

from collections import Counter
from collections.abc import Callable

import great_expectations.expectations as gxe
import numpy as np
import pandas as pd
import xarray as xr

from icoterra.climate.data.classes import CLASSES
from icoterra.climate.data.normals import CLIMATOLOGY_PERIOD, UNITS_GIVEN_ATTRIBUTE, get_input_units, stack_normals
from icoterra.climate.data.plausibility import VALID_RANGES, UnitCheck
from icoterra.climate.data.samples import SOUTHERN_LIMIT, find_valid_cells
from icoterra.climate.data.variables import VARIABLES
from icoterra.errors import InputError
from icoterra.pipeline.check_results import CheckResult, write_check_results
from icoterra.pipeline.expectations import VALUE_COLUMN, Rule, require_range, require_total, validate_rules
from icoterra.pipeline.layout import LAND_COVER_FILE, NORMALS_FILE
from icoterra.pipeline.stage import Stage

_MIN_CELL_COUNT = 50
_QUANTITIES = {
    "tmp": ("temperature", "°C"),
    "pre": ("precipitation", "mm"),
    "pet": ("potential evapotranspiration", "mm"),
}


def check_normals(normals: xr.Dataset) -> CheckResult:
    """Validate the normals of one period. Cells with a missing value are only counted, since no model uses them."""
    values = stack_normals(normals)
    has_data = ~np.isnan(values).all(axis=(2, 3))
    cell_values = values[has_data]  # (cells, variables, months)
    rows, columns = has_data.nonzero()
    overridden_names = [str(name) for name in normals if UNITS_GIVEN_ATTRIBUTE in normals[name].attrs]
    unit_check = UnitCheck(overridden_names, get_input_units(normals))
    unit_check.add(cell_values, normals["lon"].to_numpy()[columns], normals["lat"].to_numpy()[rows])
    try:
        unit_check.check()
    except InputError as error:
        raise InputError(f"The check of the normals failed: {error}. In params.yaml, that is normals.units.") from error
    table = pd.DataFrame(cell_values.transpose(0, 2, 1).reshape(-1, len(VARIABLES)), columns=VARIABLES)
    rules = []
    for name, (low, high) in VALID_RANGES.items():
        quantity, unit = _QUANTITIES[name]
        sentence = f"A month's {quantity} must lie between {low:,g} and {high:,g} {unit}"
        rules.append(require_range(sentence, table[name], low, high, allow_missing=True))
        sentence = f"At least a tenth of the months must have a value of {quantity}"
        rules.append(Rule(sentence, table[name], gxe.ExpectColumnValuesToNotBeNull(column=VALUE_COLUMN, mostly=0.1)))
    format_location = _create_location_formatter(normals, has_data)

    def describe_row(row: int) -> str:
        cell_index, month_index = divmod(row, 12)
        return f"{format_location(cell_index)}, month {month_index + 1}"

    result = validate_rules(_format_title("the normals", normals), len(table), rules, describe_row)
    incomplete_count = int(np.isnan(cell_values).any(axis=(1, 2)).sum())
    return result | {"counts": {"cells": len(cell_values), "cells that lack a value": incomplete_count}}


def check_land_cover(cover: xr.Dataset, normals: xr.Dataset) -> CheckResult:
    """Validate the land cover of one period, in the cells that have complete normals."""
    fractions = cover["cover"].to_numpy()
    total = cover["total"].to_numpy()
    has_normals = find_valid_cells(stack_normals(normals), normals["lat"].to_numpy())
    has_no_cover = np.isnan(fractions).all(axis=-1)
    is_used = has_normals & ~has_no_cover
    table = pd.DataFrame(fractions[is_used], columns=cover["class"].to_numpy())
    title = _format_title("the land cover", cover)
    if list(table.columns) != list(CLASSES):
        raise InputError(
            f"The check of {title} failed: its classes must be {', '.join(CLASSES)}; got {', '.join(table.columns)}."
        )
    rules = [
        require_total(
            f"At least {_MIN_CELL_COUNT} cells must have both normals and land cover",
            pd.Series(is_used.sum(axis=1)),
            _MIN_CELL_COUNT,
        ),
        require_range("Each class's share of a cell must lie between 0 and 1", table, 0, 1),
        require_range(
            f"The shares of the {len(CLASSES)} classes must add up to 1",
            table.sum(axis=1, skipna=False),
            0.9999,
            1.0001,
        ),
        require_range(  # integer percentages do not sum to exactly 100
            "The source's own shares, with water and cities, must add up to between 0.9 and 1.1",
            pd.Series(total[is_used]),
            0.9,
            1.1,
        ),
    ]
    is_excluded = has_normals & has_no_cover
    counts = {
        "cells used": int(is_used.sum()),
        "cells left out as all water or city": int((is_excluded & (total > 0)).sum()),
        "cells left out for lack of land cover": int((is_excluded & ~(total > 0)).sum()),
    }
    return validate_rules(title, len(table), rules, _create_location_formatter(cover, is_used)) | {"counts": counts}


def _create_location_formatter(data: xr.Dataset, mask: np.ndarray) -> Callable[[int], str]:
    """Return a function from an index among the true cells of `mask`, shaped (lat, lon), to their coordinates."""
    rows, columns = np.nonzero(mask)
    return lambda index: f"lon {data['lon'].values[columns[index]]:g}, lat {data['lat'].values[rows[index]]:g}"


def _format_title(subject: str, data: xr.Dataset) -> str:
    period = int(data["period"])
    return subject if period == CLIMATOLOGY_PERIOD else f"{subject} (period ending {period})"


def run(stage: Stage) -> None:
    with xr.open_dataset(NORMALS_FILE) as normals, xr.open_dataset(LAND_COVER_FILE) as cover:
        normals_results = [check_normals(normals.sel(period=period)) for period in normals["period"].to_numpy()]
        cover_results = [
            check_land_cover(cover.sel(period=period), normals.sel(period=period))
            for period in cover["period"].to_numpy()
        ]
    write_check_results(stage.output_path, normals_results + cover_results)
    total_counts = sum((Counter(result["counts"]) for result in cover_results), Counter[str]())
    summary = "; ".join(f"{count:,} {label}" for label, count in total_counts.items())
    print(f"North of {-SOUTHERN_LIMIT}°S, over all periods: {summary}")
