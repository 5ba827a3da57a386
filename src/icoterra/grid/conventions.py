"""The metadata by which xdggs, the CF conventions and CDO recognise a HEALPix grid."""

import numpy as np

from icoterra.grid.grid import Grid

CELL_IDS = "cell_ids"  # the coordinate that xdggs uses
_MAPPING_NAME = "crs"


def _is_standard_healpix(grid: Grid) -> bool:
    """The conventions cannot describe a rotation."""
    return grid.name == "healpix" and grid.orientation.lat == 90 and grid.orientation.turn == 0


def build_healpix_coordinates(grid: Grid) -> dict[str, tuple]:
    """Return the xarray coordinates `cell`, `cell_ids` and `crs` of an unrotated HEALPix `grid`; otherwise none."""
    if not _is_standard_healpix(grid):
        return {}
    # xdggs rejects any other attribute on its coordinate, so the index of the CF conventions is a second one.
    xdggs_attributes = {"grid_name": "healpix", "level": grid.level, "indexing_scheme": "nested"}
    mapping_attributes = {
        "grid_mapping_name": "healpix",
        "indexing_scheme": "nested",
        "refinement_level": np.int32(grid.level),
        "healpix_order": "nested",  # CDO and ICON use this attribute and the next
        "healpix_nside": np.int32(2**grid.level),
    }
    return {
        "cell": ("cell", np.arange(len(grid), dtype=np.int32), {"standard_name": "healpix_index"}),
        CELL_IDS: ("cell", np.arange(len(grid)), xdggs_attributes),
        _MAPPING_NAME: ((), np.int32(0), mapping_attributes),
    }


def build_mapping_attributes(grid: Grid) -> dict[str, str]:
    """Return the attributes by which a variable refers to the result of `build_healpix_coordinates`."""
    return {"grid_mapping": _MAPPING_NAME} if _is_standard_healpix(grid) else {}
