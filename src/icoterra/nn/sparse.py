"""Fixed sparse linear maps over cells. Their forward and backward passes are both gathers.

A product is one call of `embedding_bag`, PyTorch's fastest sparse product. It adds each row's entries in their stored
order, so results are reproducible. For `torch.export`, `torch.func`, and `torch.compile` on a GPU, a product is
indexing and a sum instead, which they can convert or fuse.
"""

from collections.abc import Callable, Hashable
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from icoterra.grid.topology import MISSING
from icoterra.nn.faces import GridLayer, is_traced
from icoterra.nn.geometry import GeometryModule, Tables
from icoterra.nn.linear import apply_linear_map


class MatrixEntries(NamedTuple):
    """A sparse matrix in coordinate format. The entries of a row, or of a column, are summed in the order given."""

    rows: np.ndarray
    columns: np.ndarray
    weights: np.ndarray
    shape: tuple[int, int]

    @classmethod
    def from_matrix(cls, matrix: sparse.sparray) -> "MatrixEntries":
        entries = matrix.tocoo()
        return cls(entries.row, entries.col, entries.data.astype(np.float32), entries.shape)

    @classmethod
    def from_indices(cls, indices: np.ndarray, source_count: int) -> "MatrixEntries":
        """Return the matrix that selects `indices.ravel()` from `source_count` rows, with zeros for MISSING."""
        indices = indices.ravel()
        rows = np.flatnonzero(indices != MISSING)
        return cls(rows, indices[rows], np.ones(len(rows), np.float32), (len(indices), source_count))


class SparseMatrix(GeometryModule):
    """Multiplies (batch, matrix columns, channels) by a fixed matrix, giving (batch, matrix rows, channels).

    Use it in place of `index_select` or of indexing by a tensor, whose backward passes scatter.

    Args:
        compute_entries: A top-level function that returns the matrix.
        *arguments: Its hashable arguments. Modules with the same function and arguments share their tables.
    """

    row_count: int
    column_count: int
    # Compressed sparse rows (CSR) of the matrix
    indices: Tensor
    offsets: Tensor
    weights: Tensor
    max_row_length: int
    # and of its transpose.
    transposed_indices: Tensor
    transposed_offsets: Tensor
    transposed_weights: Tensor
    max_column_length: int

    def __init__(self, compute_entries: Callable[..., MatrixEntries], *arguments: Hashable) -> None:
        super().__init__()
        self.register_shared_geometry(_compute_matrix_tables, compute_entries, *arguments)

    @classmethod
    def from_entries(cls, entries: MatrixEntries) -> Self:
        """Return a matrix whose tables no other module shares."""
        matrix = cls.__new__(cls)
        GeometryModule.__init__(matrix)
        matrix.register_geometry_buffers(**_compute_matrix_tables(lambda: entries))
        return matrix

    def forward(self, rows: Tensor) -> Tensor:
        batch_size, _, channels = rows.shape
        product = apply_linear_map(rows.flatten(0, 1), self._multiply, self._multiply_transposed)
        return product.view(batch_size, self.row_count, channels)

    def _multiply(self, rows: Tensor) -> Tensor:
        return _multiply_csr(rows, self.column_count, self.indices, self.offsets, self.weights, self.max_row_length)

    def _multiply_transposed(self, rows: Tensor) -> Tensor:
        tables = self.transposed_indices, self.transposed_offsets, self.transposed_weights
        return _multiply_csr(rows, self.row_count, *tables, self.max_column_length)


def _group_entries(keys: np.ndarray, key_count: int) -> tuple[np.ndarray, np.ndarray, int]:
    """Return the stable order that sorts `keys`, the CSR offsets of the groups, and the size of the largest group."""
    counts = np.bincount(keys, minlength=key_count)
    offsets = np.zeros(key_count + 1, np.int32)
    np.cumsum(counts, out=offsets[1:])
    return np.argsort(keys, kind="stable"), offsets, int(counts.max())


def _compute_matrix_tables(compute_entries: Callable[..., MatrixEntries], *arguments: Hashable) -> Tables:
    rows, columns, weights, (row_count, column_count) = compute_entries(*arguments)
    row_order, offsets, max_row_length = _group_entries(rows, row_count)
    column_order, transposed_offsets, max_column_length = _group_entries(columns, column_count)
    return {
        "row_count": row_count,
        "column_count": column_count,
        "indices": columns[row_order].astype(np.int32, copy=False),
        "offsets": offsets,
        "weights": weights[row_order],
        "max_row_length": max_row_length,
        "transposed_indices": rows[column_order].astype(np.int32, copy=False),
        "transposed_offsets": transposed_offsets,
        "transposed_weights": weights[column_order],
        "max_column_length": max_column_length,
    }


def _needs_plain_operators(rows: Tensor) -> bool:
    """Return whether to multiply by indexing and a sum, rather than by `embedding_bag`."""
    if rows.is_cpu and rows.is_floating_point():
        # On the CPU, `embedding_bag` is faster than the loops that torch.compile generates for a gather.
        return torch.compiler.is_exporting() or torch._C._are_functorch_transforms_active()
    return is_traced() or not rows.is_floating_point()


def _sum_bags(rows: Tensor, indices: Tensor, starts: Tensor, weights: Tensor) -> Tensor:
    table = rows.detach().contiguous()
    return functional.embedding_bag(indices, table, starts, mode="sum", per_sample_weights=weights.to(rows.dtype))


def _select_rows(values: Tensor, dim: int, indices: Tensor) -> Tensor:
    """Index `dim` by a 2-D table. ONNX accepts int32 indices for `index_select`, but not for general indexing."""
    return values.index_select(dim, indices.flatten()).unflatten(dim, indices.shape)


def _expand_offsets(offsets: Tensor, entry_count: int, max_length: int) -> tuple[Tensor, Tensor]:
    """Return the (rows, max_length) entries of each CSR row, and the mask of those that are not padding."""
    entries = offsets[:-1, None] + torch.arange(max_length, dtype=offsets.dtype, device=offsets.device)
    return entries.clamp(max=entry_count - 1), entries < offsets[1:, None]


def _multiply_csr(
    rows: Tensor, column_count: int, indices: Tensor, offsets: Tensor, weights: Tensor, max_length: int
) -> Tensor:
    """Map (batch × matrix columns, channels) to (batch × matrix rows, channels)."""
    batch_size = rows.shape[0] // column_count
    entry_count = indices.shape[0]
    if _needs_plain_operators(rows):
        return _multiply_by_indexing(
            rows.unflatten(0, (batch_size, column_count)), indices, offsets, weights, max_length
        )
    starts = offsets[:-1]
    if batch_size != 1:
        fits_int32 = batch_size * max(entry_count, column_count) < 2**31
        samples = torch.arange(batch_size, dtype=torch.int32 if fits_int32 else torch.int64, device=rows.device)
        indices = (indices + column_count * samples[:, None]).ravel()
        starts = (starts + entry_count * samples[:, None]).ravel()
        weights = weights.repeat(batch_size)
    return _sum_bags(rows, indices, starts, weights)


def _multiply_by_indexing(rows: Tensor, indices: Tensor, offsets: Tensor, weights: Tensor, max_length: int) -> Tensor:
    """Map (batch, matrix columns, channels) to (batch × matrix rows, channels)."""
    weights = weights.to(rows.dtype)
    if max_length == 1 and indices.shape[0] == offsets.shape[0] - 1:  # each row has one entry
        return (rows.index_select(1, indices) * weights[:, None]).flatten(0, 1)
    entries, is_entry = _expand_offsets(offsets, indices.shape[0], max_length)
    products = _select_rows(rows, 1, _select_rows(indices, 0, entries)) * _select_rows(weights, 0, entries)[..., None]
    # A weight of zero would not remove a NaN or an infinity from the padding.
    return torch.where(is_entry[..., None], products, 0).sum(dim=2, dtype=rows.dtype).flatten(0, 1)


def to_cell_major(x: Tensor) -> Tensor:
    """Convert activations to (cells, batch × channels), so that one sparse product serves the whole batch."""
    batch_size, channels, row_count, column_count = x.shape
    return x.permute(2, 3, 0, 1).reshape(row_count * column_count, batch_size * channels)


def compute_window_tables(windows: np.ndarray, weights: np.ndarray, cell_count: int) -> Tables:
    """Return the geometry of a `WindowSums`, without copying its int32 `windows` or its `weights`."""
    # The weights are most of the geometry, so the transpose refers to them by tap and has no copy of its own.
    is_used = np.einsum("wst,wst->wt", weights, weights) > 0
    offsets = np.zeros(len(windows) + 1, np.int32)
    np.cumsum(is_used.sum(axis=1), out=offsets[1:])
    taps = np.arange(windows.size, dtype=np.int32)[is_used.ravel()]
    transposed = sparse.csr_array((taps, windows[is_used], offsets), shape=(len(windows), cell_count)).tocsc()
    return {
        "windows": windows,
        "weights": weights,
        "transposed_taps": transposed.data,
        "transposed_offsets": transposed.indptr.astype(np.int32, copy=False),
        "max_column_length": int(np.diff(transposed.indptr).max()),
    }


class WindowSums(GridLayer):
    """Maps activations to (batch, windows, sums, channels): several weighted sums over each window of cells.

    A subclass registers the tables of `compute_window_tables`.
    """

    windows: Tensor  # (windows, taps) positions
    weights: Tensor  # (windows, sums, taps)
    transposed_taps: Tensor  # indices into the flattened `windows`, grouped by the position that they read
    transposed_offsets: Tensor  # (cells + 1,) the bounds of those groups
    max_column_length: int

    def forward(self, x: Tensor) -> Tensor:
        self.check_input(x)
        sums = apply_linear_map(to_cell_major(x), self._multiply, self._multiply_transposed)
        return sums.view(*self.weights.shape[:2], *x.shape[:2]).permute(2, 0, 1, 3)

    def _multiply(self, rows: Tensor) -> Tensor:
        """Map (cells, values) to (windows × sums, values)."""
        tap_count = self.weights.shape[2]
        if _needs_plain_operators(rows):
            products = self.weights.to(rows.dtype)[..., None] * _select_rows(rows, 0, self.windows)[:, None]
            return products.sum(dim=2, dtype=rows.dtype).flatten(0, 1)
        indices = self.windows[:, None].expand_as(self.weights).ravel()
        starts = torch.arange(0, indices.shape[0], tap_count, dtype=indices.dtype, device=indices.device)
        return _sum_bags(rows, indices, starts, self.weights.ravel())

    def _multiply_transposed(self, sums: Tensor) -> Tensor:
        """Map (windows × sums, values) to (cells, values)."""
        window_count, sum_count, tap_count = self.weights.shape
        taps = self.transposed_taps
        if _needs_plain_operators(sums):
            entries, is_entry = _expand_offsets(self.transposed_offsets, taps.shape[0], self.max_column_length)
            weights = self.weights.to(sums.dtype)
            products = weights[..., None] * sums.unflatten(0, (window_count, sum_count))[:, :, None]
            tap_values = products.sum(dim=1, dtype=sums.dtype).flatten(0, 1)
            terms = _select_rows(tap_values, 0, _select_rows(taps, 0, entries))
            return torch.where(is_entry[..., None], terms, 0).sum(dim=1, dtype=sums.dtype)
        first_sums = taps // tap_count * sum_count
        indices = first_sums[:, None] + torch.arange(sum_count, dtype=taps.dtype, device=taps.device)
        weights = self.weights.transpose(1, 2).reshape(-1, sum_count).index_select(0, taps)
        return _sum_bags(sums, indices.ravel(), self.transposed_offsets[:-1] * sum_count, weights.ravel())
