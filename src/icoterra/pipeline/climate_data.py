"""The inputs that the climate stages share."""

import xarray as xr

from icoterra.climate.data.samples import Samples, build_samples
from icoterra.files import read_json
from icoterra.pipeline.layout import LAND_COVER_FILE, NORMALS_FILE, get_provenance_file


def load_samples(complete: bool = True) -> Samples:
    with xr.open_dataset(NORMALS_FILE) as normals, xr.open_dataset(LAND_COVER_FILE) as cover:
        return build_samples(normals, cover, complete)


def read_climate_sources() -> dict[str, str | bool]:
    """Return the titles of the normals and of the land cover, and whether either is synthetic."""
    normals = read_json(get_provenance_file("normals"))
    cover = read_json(get_provenance_file("land_cover"))
    is_synthetic = normals["synthetic"] or cover["synthetic"]
    return {"normals": normals["title"], "land_cover": cover["title"], "synthetic": is_synthetic}
