"""Times `icoterra regrid` from synthetic ICON and MPAS meshes, and checks it against CDO if that is on the path.

python benchmarks/meshes.py
"""

import resource
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from projects import measure_command
from results import Metrics, format_table, record_section

from icoterra import Grid
from icoterra.grid.sphere import normalise_vectors, to_lonlat


def convert_to_radians(vectors: np.ndarray) -> np.ndarray:
    return np.moveaxis(np.radians(to_lonlat(vectors)), -1, 0)


def build_icon_mesh(bisection_count: int) -> xr.Dataset:
    """Return a bisected icosahedron in ICON's layout, with as many cells as its grid R2B`bisection_count`."""
    triangles = Grid("triangles", 0).outlines(np.arange(20), 1)
    for _ in range(bisection_count + 1):
        points = np.concatenate([triangles, normalise_vectors(triangles + np.roll(triangles, -1, axis=1))], axis=1)
        triangles = points[:, [[3, 4, 5], [0, 3, 5], [1, 4, 3], [2, 5, 4]]].reshape(-1, 3, 3)
    dataset = xr.Dataset()
    centres = convert_to_radians(triangles.sum(axis=1))
    corners = convert_to_radians(triangles)
    for axis, (name, standard_name) in enumerate((("clon", "longitude"), ("clat", "latitude"))):
        attributes = {"units": "radian", "standard_name": standard_name, "bounds": f"{name}_bnds"}
        dataset.coords[name] = "ncells", centres[axis], attributes
        dataset[f"{name}_bnds"] = ("ncells", "vertices"), corners[axis]
    return dataset


def build_mpas_mesh(level: int) -> xr.Dataset:
    """Return hexagons and twelve pentagons in MPAS's layout."""
    grid = Grid("hexagons", level)
    vertices, corner_indices = grid.shape.compute_corners()
    dataset = xr.Dataset({"verticesOnCell": (("nCells", "maxEdges"), corner_indices + 1)})
    dataset["nEdgesOnCell"] = "nCells", np.where(corner_indices[:, 0] == corner_indices[:, -1], 5, 6)
    for location, dim, vectors in (("Cell", "nCells", grid.centre_vectors), ("Vertex", "nVertices", vertices)):
        lon, lat = convert_to_radians(vectors)
        dataset = dataset.assign({f"lon{location}": (dim, lon), f"lat{location}": (dim, lat)})
    return dataset


def write_noise(mesh: xr.Dataset, path: Path) -> int:
    """Write `mesh` with one field of unit white noise, and return its cell count."""
    dim = "ncells" if "ncells" in mesh.dims else "nCells"
    mesh.assign(noise=(dim, np.random.default_rng(0).standard_normal(mesh.sizes[dim]))).to_netcdf(path)
    return mesh.sizes[dim]


def measure_processor_time(command: list[Any], directory: Path) -> tuple[float, float]:
    """Return the processor seconds and the peak gigabytes of `command`."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    cost = measure_command(command, directory)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, cost.gigabytes


def compare_with_cdo(directory: Path, level: int) -> str:
    """Return a sentence that compares ours.nc with CDO's conservative remapping of mesh.nc."""
    command = ["cdo", "-s", "--force", f"remapcon,hpz{level}", "mesh.nc", "cdo.nc"]
    seconds, _ = measure_processor_time(command, directory)
    ours, theirs = (xr.load_dataset(directory / name)["noise"].to_numpy() for name in ("ours.nc", "cdo.nc"))
    return (
        f"CDO's `remapcon` takes {seconds:.1f} s from R2B6 to level {level}. Its result differs from ours by a "
        f"median of {np.median(np.abs(ours - theirs)):.0e}, where ours has a standard deviation of {ours.std():.2f}."
    )


def main() -> None:
    jobs = {
        "icon_r2b6": ("ICON R2B6", build_icon_mesh, 6, 7),
        "mpas_60km": ("MPAS, 60 km", build_mpas_mesh, 7, 7),
        "icon_r2b8": ("ICON R2B8", build_icon_mesh, 8, 8),
    }
    metrics: Metrics = {}
    rows = []
    comparison = ""
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        for key, (title, build_mesh, mesh_level, level) in jobs.items():
            cell_count = write_noise(build_mesh(mesh_level), directory / "mesh.nc")
            options = ["--grid", "healpix", "--level", level, "--out", "ours.nc"]
            seconds, gigabytes = measure_processor_time(["icoterra", "regrid", "mesh.nc", *options], directory)
            metrics |= {f"regrid_{key}_cpu_seconds": seconds, f"regrid_{key}_gigabytes": gigabytes}
            rows.append([title, f"{cell_count:,}", level, f"{seconds:.1f} s", f"{gigabytes:.2f} GB"])
            if key == "icon_r2b6" and shutil.which("cdo"):
                comparison = compare_with_cdo(directory, level)
    introduction = (
        "`icoterra regrid` on one field of white noise. The meshes are synthetic, with the models' layouts and sizes."
    )
    table = format_table(["Mesh", "Cells", "HEALPix level", "Processor time", "Memory"], rows)
    record_section(
        "Speed: regridding from meshes",
        "python benchmarks/meshes.py",
        metrics,
        f"{introduction}\n\n{table}\n\n{comparison}",
    )


if __name__ == "__main__":
    main()
