"""Read `data.land_cover` onto the lattice of the normals, for the year after each period."""

from functools import partial

import xarray as xr

from icoterra.climate.data.land_cover import read_land_cover
from icoterra.climate.data.normals import CLIMATOLOGY_PERIOD
from icoterra.climate.data.planet import generate_planet_cover
from icoterra.errors import InputError
from icoterra.files import read_json, write_atomically
from icoterra.pipeline import layout
from icoterra.pipeline.sources import open_source
from icoterra.pipeline.stage import Stage
from icoterra.progress import show_progress


def run(stage: Stage) -> None:
    with xr.open_dataset(layout.NORMALS_FILE) as normals:
        periods = normals["period"].to_numpy().tolist()
        if periods == [CLIMATOLOGY_PERIOD]:  # precomputed normals have no end year
            periods = [max(stage.params.normals.periods)]
        years = [last_year + 1 for last_year in periods]
        source = open_source(stage.params.data.land_cover, ["planet"], years)
        if source.builtin != read_json(layout.get_provenance_file("normals"))["builtin"]:
            raise InputError(
                "data.normals and data.land_cover must both be the demo planet, or both be real; "
                f"got {'the demo planet' if source.builtin else 'real data'} only for data.land_cover."
            )
        if source.builtin:
            cover = generate_planet_cover(normals)
        else:
            with show_progress() as report_progress:
                cover = read_land_cover(source.paths, normals, partial(report_progress, "land-cover files"))
    source.write_provenance(layout.get_provenance_file("land_cover"))
    encoding = {"zlib": True, "complevel": 1}
    with write_atomically(layout.LAND_COVER_FILE) as temporary_path:
        cover.to_netcdf(temporary_path, encoding=dict.fromkeys(cover.data_vars, encoding))
