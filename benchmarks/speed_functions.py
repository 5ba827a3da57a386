"""The public functions, on a small and a large input."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import xarray as xr
from results import Metrics, format_table
from threadpoolctl import threadpool_limits
from torch import nn

import icoterra
from icoterra import Grid
from icoterra.grid.sphere import generate_fibonacci_points
from icoterra.nn import convert_to_spherical

Call = Callable[[], object]
LEVELS = {"small": 4, "large": 7}


def create_lattice_field(row_count: int) -> xr.DataArray:
    lat = (np.arange(row_count) + 0.5) * 180 / row_count - 90
    lon = (np.arange(2 * row_count) + 0.5) * 180 / row_count - 180
    return xr.DataArray(np.random.default_rng(0).random((len(lat), len(lon))), {"lat": lat, "lon": lon}, name="noise")


def create_flat_network() -> nn.Module:
    blocks = [[nn.Conv2d(channel_count, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)] for channel_count in (3, 32, 32)]
    return nn.Sequential(*(layer for block in blocks for layer in block))


def list_calls(level: int, directory: Path) -> dict[str, tuple[str, Call]]:
    """Return each call with its title, by the prefix of its metrics. Each has its own grid, so none shares a cache."""
    cell_count = len(Grid("isea", level))
    values = np.random.default_rng(0).random(cell_count)
    on_cells = xr.DataArray(values, dims="cell", name="noise")
    on_lattice = create_lattice_field(3 * 2**level)
    lon, lat = generate_fibonacci_points(cell_count).T
    codes = (on_lattice * 12 + 1).astype(int).assign_attrs(flag_values=np.arange(1, 13), flag_meanings="a " * 12)
    return {
        "metrics": ("`Grid.metrics`, optimised", lambda: Grid("optimised", level).metrics()),
        "to_grid": ("`to_grid`, hexagons", partial(icoterra.to_grid, on_lattice, Grid("hexagons", level))),
        "to_grid_classes": (
            "`to_grid`, classes, triangles",
            partial(icoterra.to_grid, codes, Grid("triangles", level)),
        ),
        "to_latlon": ("`to_latlon`, isea", partial(icoterra.to_latlon, on_cells, Grid("isea", level), on_lattice)),
        "to_latlon_bilinear": (
            "`to_latlon`, bilinear, fuller",
            partial(icoterra.to_latlon, on_cells, Grid("fuller", level), on_lattice, method="bilinear"),
        ),
        "between_grids": (
            "`between_grids`, gnomonic to healpix",
            partial(icoterra.between_grids, on_cells, Grid("gnomonic", level), Grid("healpix", level)),
        ),
        "bin_points": ("`bin_points`, qtm", partial(icoterra.bin_points, lon, lat, values, Grid("qtm", level))),
        "plot_map": (
            "`plot_map`, to PNG",
            partial(icoterra.plot_map, values, Grid("isea", level), directory / "a.png"),
        ),
        "classify_at": ("`classify(at=…)`", partial(icoterra.classify, at=(lon, lat))),
        "convert": (
            "`convert_to_spherical`, three blocks",
            partial(convert_to_spherical, create_flat_network(), Grid("healpix", level), 3),
        ),
    }


def measure_cpu_seconds(call: Call) -> float:
    start = time.process_time()
    call()
    return time.process_time() - start


def run_benchmark() -> tuple[Metrics, str]:
    metrics: Metrics = {}
    with tempfile.TemporaryDirectory() as directory_name, threadpool_limits(1):
        directory = Path(directory_name)
        titles = {}
        for key, (title, call) in list_calls(3, directory).items():
            titles[key] = title
            call()  # for its imports
        for size, level in LEVELS.items():
            calls = list_calls(level, directory)
            metrics |= {f"{key}_{size}_cpu_seconds": measure_cpu_seconds(call) for key, (_, call) in calls.items()}
    rows = [
        [title, *(f"{metrics[f'{key}_{size}_cpu_seconds']:.2f} s" for size in LEVELS)] for key, title in titles.items()
    ]
    text = """
CPU seconds of one call with a new grid, after the imports. Level 4 has about 2,560 cells, and level 7 has 64 times as many.
There is a point for each cell, and the lattices have about two boxes for each.
"""
    return metrics, f"{text}\n{format_table(['Function', 'Level 4', 'Level 7'], rows)}"
