"""Gnomonic projection of flat images onto the sphere."""

import math
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from icoterra.errors import InputError
from icoterra.grid import Grid
from icoterra.grid.sphere import generate_fibonacci_points, to_vectors
from icoterra.nn.geometry import GeometryModule, Tables

MAX_FOV = 140.0
_PIXELS_PER_CELL = 1.5  # at the image's centre, where cells project smallest
_FAR_OUTSIDE = 9  # a coordinate for `grid_sample`, whose images span [−1, 1]
_PROBE_COUNT = 1024
_MAX_PROBE_DISTANCE = 3 / math.sqrt(_PROBE_COUNT)  # radians from any point to the nearest probe


class ImageProjection(GeometryModule):
    """Maps (batch, channels, height, width) to (batch, channels, cells), by gnomonic projection onto a square.

    A cell takes the image's mean over its area. To avoid aliasing, images are first low-pass filtered to
    `size` pixels, and cells are sampled finely enough to resolve those even in the image's corners.

    Args:
        grid: The grid of the output.
        fov: The width of the square, in degrees, up to 140.
        masked: Whether cells whose centre lies outside are NaN rather than zero. Those inside then never fade towards
            zero.

    Example:
        >>> ImageProjection(grid, fov=100)(torch.rand(2, 3, 32, 32), torch.tensor(view_frames(lon=0, lat=45)))
    """

    centres: Tensor  # (cells, 3)
    samples: Tensor  # (cells, samples per cell, 3)
    axis_scales: Tensor  # (3, 1) from a frame's axes to the image's

    def __init__(self, grid: Grid, fov: float = 100.0, masked: bool = False) -> None:
        super().__init__()
        if not 0 < fov <= MAX_FOV:
            raise InputError(f"fov, the field of view, must be above 0° and at most {MAX_FOV:g}°; got {fov:g}°.")
        self.grid = grid
        self.masked = masked
        half_width = math.tan(math.radians(fov / 2))
        cell_width = math.sqrt(4 * math.pi / len(grid))
        self.size = math.ceil(_PIXELS_PER_CELL * 2 * half_width / cell_width)
        samples_per_side = math.ceil(1 + 2 * half_width**2)  # how much longer a cell projects in the image's corner
        # The sampler fades out over half a pixel beyond the edge, and a cell extends beyond its centre.
        self.radius = min(math.atan(math.sqrt(2) * half_width * (1 + 1 / self.size)) + 1.5 * cell_width, math.pi)
        self.register_shared_geometry(_compute_sample_tables, grid, samples_per_side)
        # The image's rows run downwards.
        self.register_geometry_buffers(axis_scales=torch.tensor([[1], [-1], [half_width]], dtype=torch.float32))

    def resize_images(self, images: Tensor) -> Tensor:
        """Filter float images to `size` pixels. `forward` does it too; do it once for images that are used often."""
        if images.shape[2:] == (self.size, self.size):
            return images
        return functional.interpolate(images, (self.size, self.size), mode="bilinear", antialias=True)

    def forward(self, images: Tensor, frames: Tensor) -> Tensor:
        """Map (batch, channels, height, width) to (batch, channels, cells).

        `frames` comes from `icoterra.grid.sphere.view_frames`: (batch, 3, 3), or (3, 3) for one shared view.
        """
        images = self.resize_images(images)
        frames = frames.to(self.centres)
        if frames.ndim == 2:  # as channels of one image, they share the geometry
            return self(images.flatten(0, 1)[None], frames[None]).view(*images.shape[:2], -1)
        to_image = frames * self.axis_scales
        if self.masked:
            x, y, z = (to_image @ self.centres.T).unbind(1)
            margins = z - torch.maximum(x.abs(), y.abs())
        else:
            margins = frames[:, 2] @ self.centres.T - math.cos(self.radius)
        margins, candidates = margins.topk(self._count_candidates(margins), sorted=False)
        points = self.samples.index_select(0, candidates.ravel()).view(len(frames), -1, 3)
        projected = to_image @ points.mT
        coordinates = (projected[:, :2] / projected[:, 2:].clamp(min=1e-6)).mT
        coordinates = coordinates.masked_fill(projected[:, 2, :, None] <= 0, _FAR_OUTSIDE)
        coordinates = coordinates.unflatten(1, (candidates.shape[1], -1))
        padding_mode, fill_value = ("border", math.nan) if self.masked else ("zeros", 0.0)
        values = functional.grid_sample(images, coordinates, padding_mode=padding_mode, align_corners=False)
        values = values.mean(dim=-1).masked_fill(margins[:, None] <= 0, fill_value)
        cells = images.new_full((*images.shape[:2], len(self.centres)), fill_value)
        return cells.scatter_(2, candidates[:, None].expand_as(values), values)

    def _count_candidates(self, margins: Tensor) -> int:
        """Return how many cells to sample in each view: at least all of those with a positive margin."""
        if margins.is_cpu:
            return max(1, int((margins > 0).sum(dim=1).max()))
        # Reading the exact count would make the host wait for the device.
        return compute_max_cap_size(self.grid, self.radius)


def _compute_sample_tables(grid: Grid, samples_per_side: int) -> Tables:
    tables = {"centres": grid.centre_vectors, "samples": grid.samples(samples_per_side)}
    return {name: torch.tensor(table, dtype=torch.float32) for name, table in tables.items()}


@lru_cache(maxsize=16)
def compute_max_cap_size(grid: Grid, radius: float) -> int:
    """Return an upper bound on the count of cell centres within `radius` radians of any one point."""
    probes = to_vectors(*generate_fibonacci_points(_PROBE_COUNT).T)
    min_cosine = math.cos(min(radius + _MAX_PROBE_DISTANCE, math.pi))
    return max(1, *(int(np.count_nonzero(grid.centre_vectors @ probe >= min_cosine)) for probe in probes))
