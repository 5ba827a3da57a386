"""Against the tools that users already have: healpy and PyTorch's flat convolution."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import healpy
import numpy as np
import torch
from results import Metrics, format_table
from timing import measure_median_seconds
from torch import Tensor, nn

from icoterra import Grid
from icoterra.grid.sphere import to_lonlat
from icoterra.nn import SphereConv, ToFaces


class Comparison(NamedTuple):
    key: str  # the prefix of its metric
    job: str
    peer: str
    seconds: float
    peer_seconds: float


def _time_pair(
    function: Callable[[], object], peer_function: Callable[[], object], rounds: int = 5
) -> tuple[float, float]:
    seconds = measure_median_seconds({"ours": function, "peer": peer_function}, rounds)
    return seconds["ours"], seconds["peer"]


def compare_with_healpy() -> Iterator[Comparison]:
    lon, lat = to_lonlat(np.random.default_rng(0).normal(size=(2_000_000, 3))).T.copy()

    def locate_points() -> np.ndarray:
        return Grid("healpix", 8).locate(lon, lat)

    ang2pix = partial(healpy.ang2pix, 256, lon, lat, nest=True, lonlat=True)
    assert (locate_points() == ang2pix()).all()
    seconds = _time_pair(locate_points, ang2pix)
    yield Comparison("locate_healpix", "`locate`, two million points, healpix", "healpy's `ang2pix`", *seconds)
    pix2ang = partial(healpy.pix2ang, 512, np.arange(12 * 4**9), nest=True, lonlat=True)
    seconds = _time_pair(lambda: Grid("healpix", 9).centres, pix2ang)
    yield Comparison("centres", "HEALPix's centres, level 9", "healpy's `pix2ang`", *seconds)
    get_all_neighbours = partial(healpy.get_all_neighbours, 256, np.arange(12 * 4**8), nest=True)
    seconds = _time_pair(lambda: Grid("healpix", 8).neighbours, get_all_neighbours)
    yield Comparison("neighbours", "HEALPix's neighbours, level 8", "healpy's `get_all_neighbours`", *seconds)


def _build_workload(layer: nn.Conv2d | SphereConv, x: Tensor) -> Callable[[], object]:
    """Return a function that runs ten forward and backward passes."""
    gradient = torch.randn_like(layer(x))
    return lambda: [torch.autograd.grad(layer(x), [x, layer.weight], gradient) for _ in range(10)]


def _build_grid_workload(grid_name: str, channel_count: int, batch_size: int) -> tuple[Callable[[], object], int]:
    """Return the workload of a `SphereConv` at level 4, and its count of cells times kernel taps."""
    grid = Grid(grid_name, 4)
    layer = SphereConv(grid, channel_count, channel_count)
    x = ToFaces(grid)(torch.randn(batch_size, channel_count, len(grid))).requires_grad_()
    return _build_workload(layer, x), len(grid) * layer.weight[0, 0].numel()


def compare_convolutions() -> Iterator[Comparison]:
    image = torch.randn(32, 16, 40, 64).contiguous(memory_format=torch.channels_last).requires_grad_()
    flat_layer = nn.Conv2d(16, 16, 3, padding=1)
    flat_layer.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    workload, _ = _build_grid_workload("fuller", 16, 32)
    seconds = _time_pair(workload, _build_workload(flat_layer, image))
    yield Comparison(
        "narrow_convolution", "Ten steps of a 16-channel `SphereConv`, level 4", "a flat `Conv2d`", *seconds
    )
    for name, channel_count in (("hexagons", 16), ("hexagons", 64), ("triangles", 16), ("triangles", 64)):
        batch_size = 512 // channel_count
        workload, tap_count = _build_grid_workload(name, channel_count, batch_size)
        diamond_workload, diamond_tap_count = _build_grid_workload("fuller", channel_count, batch_size)
        grid_seconds, diamond_seconds = _time_pair(workload, diamond_workload, 3)
        grid_seconds *= diamond_tap_count / tap_count
        job = f"The same with {channel_count} channels on {name}, per cell and weight"
        yield Comparison(f"{name}_convolution_{channel_count}", job, "that on diamonds", grid_seconds, diamond_seconds)


def run_benchmark() -> tuple[Metrics, str]:
    comparisons = [*compare_with_healpy(), *compare_convolutions()]
    metrics = {}
    rows = []
    for key, job, peer, seconds, peer_seconds in comparisons:
        ratio = peer_seconds / seconds
        metrics[f"{key}_speed_of_peer"] = ratio
        rows.append([job, peer, f"{seconds:.3f} s", f"{peer_seconds:.3f} s", f"{ratio:.2f}×"])
    text = "Each may use both cores; healpy uses one. A step is a forward and a backward pass."
    return metrics, f"{text}\n\n{format_table(['Job', 'Peer', 'Ours', 'Theirs', 'Our speed'], rows)}"
