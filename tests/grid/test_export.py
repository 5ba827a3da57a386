import json

import numpy as np
import pandas as pd
import pytest
import shapely
import xarray as xr

from icoterra import Grid
from icoterra.grid import NAMES
from icoterra.grid.export import build_cell_table, write_table

# Default; rotated about the poles; poles inside cells; poles on corners; poles on walls; poles swapped.
ORIENTATIONS = [(0, 90, 0), (0, 90, 13), (40, 21, 5), (11.25, 58.28252558853899, 11.25), (0, 70, 0), (0, -90, 0)]


def test_csv_and_netcdf_keep_full_precision(tmp_path):
    grid = Grid("fuller", 2)
    table = build_cell_table(grid, include_metrics=True)
    write_table(grid, table, tmp_path / "cells.csv")
    write_table(grid, table, tmp_path / "cells.nc")
    assert (pd.read_csv(tmp_path / "cells.csv", engine="pyarrow") == table).all().all()
    stored = xr.load_dataset(tmp_path / "cells.nc")
    assert (stored.to_dataframe().reset_index()[table.columns] == table).all().all()
    assert [stored[name].units for name in ("lat2", "dis", "dis_mmr")] == ["degrees_north", "km", "1"]


@pytest.mark.parametrize("orientation", ORIENTATIONS)
@pytest.mark.parametrize(
    ("name", "level"),
    [*zip(NAMES, [0, 1, 2, 2, 2, 1, 1, 1, 1, 1, 0, 1], strict=True), ("isea", 4), ("cubed-sphere", 0), ("hexagons", 0)],
)
def test_geojson_is_valid_and_tiles_the_map(tmp_path, name, level, orientation):
    grid = Grid(name, level, orientation)
    write_table(grid, build_cell_table(grid), tmp_path / "cells.geojson")
    features = json.loads((tmp_path / "cells.geojson").read_text())["features"]
    polygons = np.array([shapely.geometry.shape(feature["geometry"]) for feature in features])
    assert [feature["properties"]["cell"] for feature in features] == list(range(len(grid)))
    assert shapely.is_valid(polygons).all()
    assert shapely.is_ccw(shapely.get_exterior_ring(shapely.get_parts(polygons))).all()
    assert shapely.total_bounds(polygons).tolist() == [-180, -90, 180, 90]
    assert shapely.area(polygons).sum() == pytest.approx(360 * 180, abs=1e-5)
    assert shapely.union_all(polygons).area == pytest.approx(360 * 180, abs=1e-5)
    assert shapely.dwithin(polygons, shapely.points(grid.centres), 1e-8).all()
