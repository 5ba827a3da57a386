"""The cost of the layers at large sizes, and the speed of the compiled dense network.

    python benchmarks/scale.py [geometry] [build] [compile] [--grids NAME ...] [--levels LEVEL ...]

Times are CPU seconds on one thread. Each network is built in a fresh process, so that no cache serves it.
"""

import argparse
import copy
import multiprocessing
import resource
import sys
import time
from statistics import median

import torch
from torch import nn

from icoterra import Grid
from icoterra.memory import configure_malloc
from icoterra.nn import SphereConv, SphereDenseNet, SphereShapeConv, SphereUNet

BATCH_SIZE = 8
ROUND_COUNT = 40


def count_buffer_megabytes(*modules):
    """Count each storage once, however many layers hold it."""
    storages = [buffer.untyped_storage() for module in modules for buffer in module.buffers()]
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values()) / 1e6


def get_peak_megabytes():
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit / 1e6


def print_geometry_size():
    layers = nn.Sequential(*(SphereShapeConv(Grid("healpix", 7), 16, 16) for _ in range(8)))
    print("Geometry of eight shape-aware layers, healpix level 7")
    print(f"  as built: {count_buffer_megabytes(layers):.1f} MB")
    print(f"  together with a deep copy: {count_buffer_megabytes(layers, copy.deepcopy(layers)):.1f} MB")
    print(f"  in float64: {count_buffer_megabytes(layers.double()):.1f} MB")


def print_build_cost(name, level):
    torch.set_num_threads(1)
    initial_peak = get_peak_megabytes()
    start = time.process_time()
    network = SphereUNet(Grid(name, level), 3, 3)
    seconds = time.process_time() - start
    print(
        f"SphereUNet, {name} level {level}, {len(network.grid):,} cells: {seconds:.1f} s; "
        f"peak memory {get_peak_megabytes() - initial_peak:,.0f} MB above the imports' {initial_peak:.0f} MB; "
        f"geometry {count_buffer_megabytes(network):,.0f} MB",
        flush=True,
    )


def build_flat_network(network):
    """Return the same layers for one zero-padded image."""
    flat = copy.deepcopy(network)
    flat.to_faces = flat.to_cells = nn.Identity()
    for layer in flat.layers:
        assert isinstance(layer[0], SphereConv)
        layer[0] = nn.Conv2d(layer[0].in_channels, layer[0].out_channels, 3, padding=1)
    return flat.to(memory_format=torch.channels_last)


def measure_step_seconds(cases):
    """Return the median time of a forward and backward pass. The cases take turns, so that noise affects them all."""
    seconds = {name: [] for name in cases}
    for _ in range(ROUND_COUNT + 1):
        for name, (network, x) in cases.items():
            start = time.process_time()
            network(x).square().mean().backward()
            seconds[name].append(time.process_time() - start)
    return {name: median(times[1:]) for name, times in seconds.items()}


def print_compiled_speed(name):
    grid = Grid(name, 4)
    network = SphereDenseNet(grid, 2, 1, shape_aware=False)
    flat = build_flat_network(network)
    cells = torch.randn(BATCH_SIZE, 2, len(grid))
    image = torch.randn(BATCH_SIZE, 2, grid.faces * grid.side // 4, 4 * grid.side)
    image = image.contiguous(memory_format=torch.channels_last)
    torch.compiler.reset()
    seconds = measure_step_seconds(
        {
            "flat, eager": (flat, image),
            "flat, compiled": (torch.compile(flat, fullgraph=True, dynamic=False), image),
            "dense, eager": (network, cells),
            "dense, compiled": (torch.compile(network, fullgraph=True, dynamic=False), cells),
        }
    )
    print(f"Training step of dense with plain kernels, {name} level 4, width 16, batch {BATCH_SIZE}")
    for case, duration in seconds.items():
        eager_ratio, compiled_ratio = (seconds[baseline] / duration for baseline in ("flat, eager", "flat, compiled"))
        print(
            f"  {case}: {1000 * duration:.1f} ms; speed {eager_ratio:.2f} of the eager flat network's "
            f"and {compiled_ratio:.2f} of the compiled one's"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sections", nargs="*", help="geometry, build or compile; by default all")
    parser.add_argument("--grids", nargs="+", default=["healpix", "fuller"], help="for build and compile")
    parser.add_argument("--levels", nargs="+", type=int, default=[8], help="for build")
    arguments = parser.parse_args()
    sections = arguments.sections or ["geometry", "build", "compile"]
    if set(sections) - {"geometry", "build", "compile"}:
        parser.error(f"sections must be geometry, build or compile; got {sections}")
    torch.set_num_threads(1)
    # A child process inherits its parent's peak memory, so this section comes first.
    if "build" in sections:
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            for level in arguments.levels:
                for name in arguments.grids:
                    pool.apply(print_build_cost, (name, level))
    if "geometry" in sections:
        print_geometry_size()
    if "compile" in sections:
        configure_malloc()  # as the training stages do
        for name in arguments.grids:
            print_compiled_speed(name)


if __name__ == "__main__":
    main()
