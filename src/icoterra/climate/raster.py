"""GeoTIFF export of a map of climate types."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from icoterra.climate.maps import Tile, TiledMap
from icoterra.climate.types.colours import to_rgb
from icoterra.errors import InputError, format_truncated_list, prefix_errors
from icoterra.io.geotiff import compute_pixel_indices, write_class_geotiff


def write_type_raster(tiled_map: TiledMap, tiles: Iterator[Tile], path: Path) -> None:
    """Write the `climate_type` layer of `tiles` to `path`, with the types' colours and names as its legend."""
    lattice = tiled_map.lattice
    if lattice.extra_coords:
        raise InputError(
            f"{path} can hold only one (lat, lon) map; the input also has the dimensions "
            f"{format_truncated_list(lattice.extra_coords)}. Select one value of each with --select AXIS=VALUE."
        )
    # Start east of the widest gap in longitude, so that a region across the antimeridian stays contiguous.
    gaps = np.diff(lattice.lon.centres, prepend=lattice.lon.centres[-1] - 360)
    first_column = gaps.argmax() if gaps.max() > 1.5 * gaps[0] else 0
    lon = np.r_[lattice.lon.centres[first_column:], lattice.lon.centres[:first_column] + 360]
    with prefix_errors(lattice.description):
        rows, pixel_height = compute_pixel_indices(lattice.lat.centres, lattice.lat.edges)
        columns, pixel_width = compute_pixel_indices(lon, lattice.lon.edges)
    pixels = np.zeros((rows[-1] + 1, columns[-1] + 1), np.uint8)
    columns = np.roll(columns, first_column)
    for selection, layers in tiles:
        pixels[np.ix_(rows[-1] - rows[selection["lat"]], columns[selection["lon"]])] = layers["climate_type"]

    types = tiled_map.types
    colours = to_rgb([climate_type.colour for climate_type in types]).tolist()
    legend = {f"{climate_type.code} {climate_type.name}": rgb for climate_type, rgb in zip(types, colours, strict=True)}
    northwest_corner = lon[0] - pixel_width / 2, lattice.lat.centres[-1] + pixel_height / 2
    tags = {name: value for name, value in tiled_map.attributes.items() if name != "Conventions"}
    write_class_geotiff(path, pixels, northwest_corner, (pixel_width, pixel_height), legend, tags)
