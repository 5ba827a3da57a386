from dataclasses import replace

import numpy as np
import pytest
import xarray as xr

from icoterra.fields.lattice import compute_box_areas
from icoterra.report import type_items
from icoterra.report.climate_sections import plan_climate_sections


def test_the_reports_areas_count_only_the_land_of_each_box(climate_study):
    maps = climate_study.type_maps[12]
    is_north = maps["lat"] > 0
    inputs = replace(
        climate_study,
        type_maps={12: xr.concat([maps, maps.assign_coords(period=[2010])], "period", data_vars="minimal")},
        land_fraction=xr.ones_like(climate_study.land_fraction) * np.where(is_north, 0.25, 1)[:, None],
    )
    sections = plan_climate_sections(inputs, "")
    factories = {factory.func: factory for factory in sections[-1].factories}
    box_areas = compute_box_areas(maps["lat"], maps["lon"]) * maps["koppen"].notnull()
    expected = (box_areas.sum() - 0.75 * box_areas.where(is_north).sum()).item()
    moves, _ = factories[type_items.plot_type_changes]()
    cross_tables = factories[type_items.plot_cross_tables]().data
    assert [moves.data["km2"].sum(), *cross_tables.groupby("scheme")["km2"].sum()] == pytest.approx([expected] * 3)
