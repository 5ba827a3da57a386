"""Compute the monthly climate normals of `data.normals` for each of `normals.periods`."""

from icoterra.climate.data.gridded import read_normals
from icoterra.climate.data.planet import generate_planet_normals
from icoterra.climate.data.variables import Overrides
from icoterra.files import write_atomically
from icoterra.pipeline import layout
from icoterra.pipeline.sources import open_source
from icoterra.pipeline.stage import Stage


def run(stage: Stage) -> None:
    params = stage.params.normals
    periods = sorted(params.periods)
    required_years = {year for last_year in periods for year in range(last_year - params.years + 1, last_year + 1)}
    source = open_source(stage.params.data.normals, ["planet"], required_years)
    stage.output_path.mkdir(parents=True, exist_ok=True)
    overrides = Overrides(params.variables, params.units)
    if source.builtin:
        normals = generate_planet_normals(periods)
    else:
        normals = read_normals(source.paths, periods, params.years, stage.output_path, overrides)
    chunks = (1, 12, normals.sizes["lat"], normals.sizes["lon"])
    encoding = {"zlib": True, "complevel": 1, "chunksizes": chunks}
    with write_atomically(layout.NORMALS_FILE) as temporary_path:
        normals.to_netcdf(temporary_path, encoding=dict.fromkeys(normals.data_vars, encoding))
    source.write_provenance(layout.get_provenance_file("normals"))
