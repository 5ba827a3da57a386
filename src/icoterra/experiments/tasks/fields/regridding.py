"""Regridding by area between the boxes of a series and the cells of a network, as differentiable tensor operations."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from icoterra.fields.cell_overlap import compute_cell_overlaps
from icoterra.fields.lattice import Axis
from icoterra.fields.overlap import compute_axis_overlaps
from icoterra.fields.vectors import compute_rotation_weights
from icoterra.grid import Grid
from icoterra.nn.geometry import GeometryModule
from icoterra.nn.sparse import MatrixEntries, SparseMatrix

Boxes = tuple[Axis, Axis] | Grid  # a lattice's latitudes and longitudes, in ascending order, or the grid of its cells
VectorIndices = Sequence[tuple[int, int]]  # the channels of each eastward and northward component
_MIN_COVERAGE = 1e-6  # avoids 0 / 0 in a cell without data


class Weights(NamedTuple):
    to_cells: sparse.csr_array  # (cells, boxes): each box's fraction of each cell
    to_boxes: sparse.csr_array  # (boxes, cells)
    cell_centres: np.ndarray  # (cells, 2) longitude and latitude in degrees
    box_centres: np.ndarray


def compute_weights(grid: Grid, boxes: Boxes) -> Weights:
    """Return conservative weights. They are the identity if `boxes` are the cells of `grid`."""
    if isinstance(boxes, Grid):
        overlaps, cell_areas = compute_cell_overlaps(grid, boxes)
        box_centres = boxes.centres
    else:
        lat, lon = boxes
        overlaps, cell_areas = compute_axis_overlaps(grid, lat, lon)
        box_centres = np.stack(np.meshgrid(lon.centres, lat.centres), axis=-1).reshape(-1, 2)
    to_cells = sparse.diags_array(1 / cell_areas) @ overlaps
    to_boxes = sparse.diags_array(1 / np.maximum(overlaps.sum(axis=0), 1e-30)) @ overlaps.T
    return Weights(sparse.csr_array(to_cells), sparse.csr_array(to_boxes), grid.centres, box_centres)


def average_to_cells(weights: Weights, values: np.ndarray) -> np.ndarray:
    """Map (boxes,) `values` to (cells,). A cell without data is NaN."""
    coverage = weights.to_cells @ ~np.isnan(values)
    return weights.to_cells @ np.nan_to_num(values) / np.where(coverage > 0, coverage, np.nan)


class ChannelRegridder(GeometryModule):
    """Maps (batch, channels, sources) to (batch, channels, targets). Its backward pass is a gather too.

    Args:
        weights: (targets, sources).
        targets: (targets, 2) longitude and latitude in degrees, like `sources`.
        channel_count: That of the input and the output.
        vectors: The channels that are components of vectors, which are rotated into each target's east and north.
    """

    coverage: Tensor  # (targets,) the fraction of each that the sources cover
    own_channels: Tensor  # (components, channels), which select each component
    other_channels: Tensor  # and the other one of its vector, with the sign of the rotation

    def __init__(
        self,
        weights: sparse.sparray,
        targets: np.ndarray,
        sources: np.ndarray,
        channel_count: int,
        vectors: VectorIndices,
    ) -> None:
        super().__init__()
        self.weights = _build_matrix(weights)
        self.register_geometry_buffers(coverage=np.asarray(weights.sum(axis=1)))
        self.corrections = None
        if vectors:
            # A rotation adds (cos − 1) × the channel itself, and ∓ sin × the other component.
            cosine, sine = compute_rotation_weights(weights, targets, sources)
            self.corrections = _build_matrix(sparse.hstack([cosine - weights, sine]))
            own_channels = np.eye(channel_count)[np.ravel(vectors)]
            other_channels = (
                np.eye(channel_count)[np.ravel(np.fliplr(vectors))] * np.tile([-1, 1], len(vectors))[:, None]
            )
            self.register_geometry_buffers(own_channels=own_channels, other_channels=other_channels)

    def forward(self, fields: Tensor) -> Tensor:
        result = _multiply(self.weights, fields)
        if self.corrections is not None:
            components = torch.cat([self.own_channels @ fields, self.other_channels @ fields], dim=2)
            result = result + self.own_channels.T @ _multiply(self.corrections, components)
        return result

    def average_all(self, fields: Tensor) -> tuple[Tensor, Tensor]:
        """As `average_known`, for `fields` without NaN."""
        return self(fields) / self.coverage.clamp(min=_MIN_COVERAGE), self.coverage.expand(len(fields), 1, -1)

    def average_known(self, fields: Tensor) -> tuple[Tensor, Tensor]:
        """Return the means over the sources that are not NaN, and the fraction of each target that those cover."""
        is_missing = fields.isnan()
        coverage = _multiply(self.weights, (~is_missing).float())
        return self(fields.masked_fill(is_missing, 0)) / coverage.clamp(min=_MIN_COVERAGE), coverage


def _build_matrix(weights: sparse.sparray) -> SparseMatrix:
    return SparseMatrix.from_entries(MatrixEntries.from_matrix(weights))


def _multiply(matrix: SparseMatrix, fields: Tensor) -> Tensor:
    batch_size, channel_count, source_count = fields.shape
    product = matrix(fields.reshape(1, -1, source_count).mT)  # one product for the whole batch
    return product.mT.view(batch_size, channel_count, -1)
