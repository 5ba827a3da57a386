"""Differentiable interpolation between a grid's cells and equirectangular images or scattered points.

An equirectangular image has north at the top and 180°W at its left edge, and no pixel's centre on a pole.
"""

import math

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional

from icoterra.errors import InputError
from icoterra.grid import Grid
from icoterra.grid.interpolation import (
    Taps,
    compute_cell_taps,
    compute_image_taps,
    compute_pixel_centres,
    compute_point_taps,
)
from icoterra.grid.sphere import to_vectors
from icoterra.nn.faces import GridLayer


class _Sampler(GridLayer):
    sources: Tensor  # (taps, outputs)
    weights: Tensor  # (taps, outputs)

    def __init__(self, grid: Grid, taps: Taps, input_shape: tuple[int, ...], output_shape: tuple[int, ...]) -> None:
        super().__init__(grid)
        self.input_shape = input_shape
        self.output_shape = output_shape
        # An unused tap reads the main source, or a NaN elsewhere would spread through its weight of zero.
        main_sources = np.take_along_axis(taps.sources, taps.weights.argmax(axis=1, keepdims=True), axis=1)
        sources = np.where(taps.weights > 0, taps.sources, main_sources)
        weights = np.where(taps.weights.any(axis=1, keepdims=True), taps.weights, np.nan)
        self.register_geometry_buffers(sources=sources.T, weights=weights.T)

    def forward(self, x: Tensor) -> Tensor:
        dim_count = len(self.input_shape)
        if tuple(x.shape[-dim_count:]) != self.input_shape:
            raise InputError(f"The input's shape must end in {self.input_shape}; got {tuple(x.shape)}.")
        if not x.is_floating_point():
            raise InputError(f"The input must have a floating-point dtype; got {x.dtype}.")
        values = x.flatten(-dim_count)
        weights = self.weights.to(x.dtype)
        total = values.index_select(-1, self.sources[0]) * weights[0]
        for tap in range(1, self.sources.shape[0]):
            total = torch.addcmul(total, values.index_select(-1, self.sources[tap]), weights[tap])
        return total.unflatten(-1, self.output_shape)


class FromEquirectangular(_Sampler):
    """Interpolates (batch, channels, height, width) bilinearly to (batch, channels, cells).

    It wraps in longitude and over the poles.

    Args:
        grid: The grid of the output.
        height: The image's height in pixels, like `width`. North is at the top, and 180°W at the left edge.
        antialias: Whether an image that is much finer than the grid is first reduced to about the size of its cells.

    Example:
        >>> FromEquirectangular(grid, 64, 128)(torch.rand(2, 3, 64, 128))
    """

    def __init__(self, grid: Grid, height: int, width: int, antialias: bool = False) -> None:
        row_count = min(height, math.ceil(math.sqrt(len(grid)))) if antialias else height
        column_count = min(width, 2 * row_count) if antialias else width
        taps = compute_image_taps(row_count, column_count, *grid.centres.T)
        super().__init__(grid, taps, (row_count, column_count), (len(grid),))
        self.image_shape = height, width

    def forward(self, x: Tensor) -> Tensor:
        if self.image_shape != self.input_shape and tuple(x.shape[-2:]) == self.image_shape:
            x = functional.interpolate(x, self.input_shape, mode="bilinear", antialias=True)
        return super().forward(x)


class ToPoints(_Sampler):
    """Interpolates (batch, channels, cells) bilinearly to (batch, channels, points).

    Args:
        grid: The grid of the input.
        lon: Longitudes in degrees, like the latitudes `lat`. The points have the shape that the two broadcast to.

    Example:
        >>> ToPoints(grid, [2.35, 103.82], [48.85, 1.35])(torch.rand(2, 3, len(grid)))
    """

    def __init__(self, grid: Grid, lon: ArrayLike, lat: ArrayLike) -> None:
        output_shape = np.broadcast_shapes(np.shape(lon), np.shape(lat)) or (1,)
        super().__init__(grid, compute_cell_taps(grid, lon, lat), (len(grid),), output_shape)


class ToEquirectangular(ToPoints):
    """Interpolates (batch, channels, cells) bilinearly to (batch, channels, height, width).

    Args:
        grid: The grid of the input.
        height: The image's height in pixels, like `width`. North is at the top, and 180°W at the left edge.

    Example:
        >>> ToEquirectangular(grid, 64, 128)(torch.rand(2, 3, len(grid)))
    """

    def __init__(self, grid: Grid, height: int, width: int) -> None:
        lat, lon = compute_pixel_centres(height, width)
        super().__init__(grid, lon, lat[:, None])


class FromPoints(_Sampler):
    """Interpolates (batch, channels, points) to (batch, channels, cells), linearly within Delaunay triangles.

    Args:
        grid: The grid of the output. A cell that the points do not surround is NaN.
        lon: (points,) longitudes in degrees, like the latitudes `lat`.

    Example:
        >>> FromPoints(grid, [0, 40, 20], [0, 0, 40])(torch.rand(2, 1, 3))
    """

    def __init__(self, grid: Grid, lon: ArrayLike, lat: ArrayLike) -> None:
        points = to_vectors(lon, lat).reshape(-1, 3)
        super().__init__(grid, compute_point_taps(points, grid.centre_vectors), (len(points),), (len(grid),))
