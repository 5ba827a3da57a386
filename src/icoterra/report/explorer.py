"""The data of the page's interactive climate map, which templates/explorer.js reads."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from icoterra.climate.rules import KOPPEN
from icoterra.climate.types.metadata import ClimateType
from icoterra.report.class_maps import MAP_PIXELS, draw_classes
from icoterra.report.maps import Lines, MapView, locate_pixels_on_lattice
from icoterra.report.page import compress_to_base64

_DPI = 100


def build_explorer_data(
    maps: xr.Dataset, normals: xr.Dataset, types: Sequence[ClimateType], coastlines: Lines
) -> dict[str, Any]:
    """Return the map's PNG image, and the records that its tooltip displays.

    `records` has 28 int16 values for each location: lon × 100, lat × 100, the indices of the type and of the Köppen
    class, twelve temperatures in °C × 10 and twelve precipitation totals in mm. `record_indices` has each pixel's
    int32 index into `records`, or −1. Only locations that a pixel samples are stored, which bounds the size.
    """
    field = maps["climate_type"]
    view = MapView.from_field(MAP_PIXELS, field)
    pixel_cells = locate_pixels_on_lattice(view, field)
    is_missing = np.isnan(np.append(field.to_numpy(), np.nan)[pixel_cells])
    pixel_records, cells = pd.factorize(np.where(is_missing, np.nan, pixel_cells))  # NaN gets −1
    record_indices = view.rasterize(pixel_records, fill_value=-1)
    rows, columns = np.divmod(cells.astype(int), field.sizes["lon"])
    normals = normals.sel(lat=field["lat"], lon=field["lon"])
    records = np.column_stack(
        [
            100 * field["lon"].to_numpy()[columns],
            100 * field["lat"].to_numpy()[rows],
            field.to_numpy()[rows, columns] - 1,
            maps["koppen"].to_numpy()[rows, columns] - 1,
            10 * normals["tmp"].to_numpy()[:, rows, columns].T,
            normals["pre"].to_numpy()[:, rows, columns].T,
        ]
    )
    height, width = record_indices.shape
    figure = Figure((width / _DPI, height / _DPI))
    colours = [climate_type.colour for climate_type in types]
    draw_classes(figure.add_axes((0, 0, 1, 1)), view, field, colours, coastlines)
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=_DPI)
    return {
        "image": base64.b64encode(png.getvalue()).decode(),
        "height": height,
        "width": width,
        "record_indices": compress_to_base64(record_indices.astype("<i4").tobytes()),
        "records": compress_to_base64(records.round().astype("<i2").tobytes()),
        "types": [{"name": climate_type.name, "colour": climate_type.colour} for climate_type in types],
        "koppen": KOPPEN,
    }
