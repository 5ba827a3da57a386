"""The two implementations of the spherical harmonic transforms: dense matrices, and a factorisation through a lattice.

Both work on matrices with one column per field, whose rows are cells in the order of the grid's layout, or
coefficients in an order of the implementation's choice.
"""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from icoterra.errors import print_warning
from icoterra.grid import Grid
from icoterra.grid.harmonics import evaluate_real_harmonics, list_harmonic_degrees
from icoterra.grid.topology import MISSING
from icoterra.nn.geometry import GeometryModule, Tables
from icoterra.nn.harmonic_lattice import CLASS_COUNT, HarmonicLattice
from icoterra.nn.linear import apply_linear_map
from icoterra.nn.sparse import MatrixEntries, SparseMatrix

_ROUND_TRIP_TOLERANCE = 0.02


class HarmonicTransform(GeometryModule, ABC):
    """Analysis and synthesis for one grid and maximum degree."""

    @abstractmethod
    def analyze(self, values: Tensor) -> Tensor:
        """Map (cells, fields) to (coefficient rows, fields)."""

    @abstractmethod
    def synthesize(self, coefficients: Tensor) -> Tensor:
        """Map (coefficient rows, fields) to (cells, fields)."""

    @abstractmethod
    def mix_channels(self, coefficients: Tensor, weight: Tensor) -> Tensor:
        """Multiply (coefficient rows, batch, in_channels) by each degree's (in_channels, out_channels) `weight`."""

    def pack_coefficients(self, coefficients: Tensor) -> Tensor:
        """Map (coefficient rows, fields) to (harmonics, fields), in the order of `evaluate_real_harmonics`."""
        return coefficients

    def unpack_coefficients(self, coefficients: Tensor) -> Tensor:
        """The inverse of `pack_coefficients`."""
        return coefficients


def _compute_dense_tables(grid: Grid, degree: int, dtype: torch.dtype) -> Tables:
    cells = grid.layout.ravel()
    harmonics = evaluate_real_harmonics(grid.centre_vectors[cells], degree)
    weighted = harmonics * grid.areas[cells]
    analysis = np.linalg.solve(weighted @ harmonics.T, weighted)
    return {"analysis": torch.tensor(analysis, dtype=dtype), "synthesis": torch.tensor(harmonics.T.copy(), dtype=dtype)}


def _compute_degree_selection(degree: int) -> MatrixEntries:
    return MatrixEntries.from_indices(list_harmonic_degrees(degree), degree + 1)


class DenseTransform(HarmonicTransform):
    """Analysis is the area-weighted least-squares fit, so it inverts synthesis to rounding error."""

    analysis: Tensor  # (harmonics, cells)
    synthesis: Tensor  # (cells, harmonics)

    def __init__(self, grid: Grid, degree: int, dtype: torch.dtype) -> None:
        super().__init__()
        self.register_shared_geometry(_compute_dense_tables, grid, degree, dtype)
        self.select_degrees = SparseMatrix(_compute_degree_selection, degree)

    def analyze(self, values: Tensor) -> Tensor:
        return self.analysis @ values

    def synthesize(self, coefficients: Tensor) -> Tensor:
        return self.synthesis @ coefficients

    def mix_channels(self, coefficients: Tensor, weight: Tensor) -> Tensor:
        harmonic_weights = self.select_degrees(weight.flatten(1).unsqueeze(0)).squeeze(0)
        return coefficients @ harmonic_weights.unflatten(1, weight.shape[1:])


def _expand_to_nodes(coefficients: Tensor, legendre: Tensor, fourier: Tensor, octant_signs: Tensor) -> Tensor:
    """Map (coefficient rows, fields) to (lattice nodes, fields)."""
    _, class_size, row_count, _ = legendre.shape
    by_order = legendre @ coefficients.unflatten(0, (CLASS_COUNT, class_size, class_size))
    by_column = fourier @ by_order.flatten(2)
    by_octant = octant_signs @ by_column.flatten(1)
    return by_octant.view(CLASS_COUNT * fourier.shape[1] * row_count, coefficients.shape[1])


def _reduce_from_nodes(nodes: Tensor, legendre: Tensor, fourier: Tensor, octant_signs: Tensor) -> Tensor:
    """The transpose of `_expand_to_nodes`."""
    row_count = legendre.shape[2]
    column_count = fourier.shape[1]
    field_count = nodes.shape[1]
    by_column = octant_signs.mT @ nodes.view(CLASS_COUNT, column_count * row_count * field_count)
    by_order = fourier.mT @ by_column.view(CLASS_COUNT, column_count, row_count * field_count)
    return (legendre.mT @ by_order.unflatten(2, (row_count, field_count))).flatten(0, 2)


def _multiply_csr(values: Tensor, indices: Tensor, offsets: Tensor, weights: Tensor) -> Tensor:
    """Multiply (matrix columns, fields) by a CSR matrix.

    The traced form of `SparseMatrix` pads every row to the longest, which the row of a polar cell makes too costly.
    """
    weights = weights.to(values.dtype)
    if torch._C._are_functorch_transforms_active():  # embedding_bag has no batching rule or forward-mode derivative
        rows = torch.repeat_interleave(offsets.diff().long(), output_size=indices.shape[0])
        zeros = values.new_zeros(offsets.shape[0] - 1, values.shape[1])
        return zeros.index_add(0, rows, values[indices] * weights[:, None])
    if not torch.compiler.is_compiling():  # an exported graph must stay differentiable
        values = values.detach()  # selects the kernel that saves nothing for a backward pass
    return functional.embedding_bag(indices, values.contiguous(), offsets[:-1], mode="sum", per_sample_weights=weights)


def _disable_autocast(device: torch.device) -> AbstractContextManager:
    return nullcontext() if device.type == "meta" else torch.autocast(device.type, enabled=False)


def _compute_lattice_tables(grid: Grid, degree: int, dtype: torch.dtype) -> Tables:
    lattice = HarmonicLattice(degree)
    float_type = np.float64 if dtype == torch.float64 else np.float32
    cells = grid.layout.ravel()
    relative_areas = (grid.areas[cells] / grid.areas.mean()).astype(float_type)
    interpolation = lattice.compute_interpolation_matrix(grid.centre_vectors[cells], float_type)
    transposed = sparse.csr_array(interpolation.T)
    factors = {
        "legendre": torch.from_numpy(lattice.compute_legendre_table(float_type)),
        "fourier": torch.from_numpy(lattice.compute_fourier_table().astype(float_type)),
        "octant_signs": torch.from_numpy(lattice.compute_octant_signs().astype(float_type)),
    }

    def integrate_field(values: np.ndarray) -> Tensor:
        nodes = transposed @ (relative_areas[:, None] * values)
        return _reduce_from_nodes(torch.from_numpy(nodes), **factors) / len(grid)

    with torch.autocast("cpu", enabled=False):
        mean_leakage = integrate_field(np.ones((len(grid), 1), float_type))[1:]
        white_noise = torch.zeros(CLASS_COUNT * lattice.class_size**2, 1, dtype=mean_leakage.dtype)
        draws = np.random.default_rng(0).standard_normal(((degree + 1) ** 2, 1), float_type)
        white_noise[lattice.compute_coefficient_indices()] = torch.from_numpy(draws)
        round_trip = integrate_field(interpolation @ _expand_to_nodes(white_noise, **factors).numpy())
    round_trip_error = float((round_trip - white_noise).norm() / white_noise.norm())
    if round_trip_error > _ROUND_TRIP_TOLERANCE:
        print_warning(
            f"Spherical harmonics up to degree={degree} alias on {grid.name} at level {grid.level}: the round-trip "
            f"error is {round_trip_error:.1%}. Use a lower degree or a higher level."
        )

    arrays = {
        "indices": interpolation.indices,
        "offsets": interpolation.indptr,
        "weights": interpolation.data,
        "quadrature_weights": interpolation.data * relative_areas.repeat(np.diff(interpolation.indptr)),
        "transposed_indices": transposed.indices,
        "transposed_offsets": transposed.indptr,
        "transposed_weights": transposed.data,
        "transposed_quadrature_weights": transposed.data * relative_areas[transposed.indices],
    }
    return factors | {"mean_leakage": mean_leakage} | {name: torch.from_numpy(array) for name, array in arrays.items()}


def _compute_packing(degree: int) -> MatrixEntries:
    lattice = HarmonicLattice(degree)
    return MatrixEntries.from_indices(lattice.compute_coefficient_indices(), CLASS_COUNT * lattice.class_size**2)


def _compute_unpacking(degree: int) -> MatrixEntries:
    lattice = HarmonicLattice(degree)
    harmonic_count = (degree + 1) ** 2
    harmonics = np.full(CLASS_COUNT * lattice.class_size**2, MISSING)
    harmonics[lattice.compute_coefficient_indices()] = np.arange(harmonic_count)
    return MatrixEntries.from_indices(harmonics, harmonic_count)


class LatticeTransform(HarmonicTransform):
    """Synthesis is that of `HarmonicLattice`, and analysis is its transpose, weighted by cell area.

    A field costs O(degree³ + cells) operations. Coefficient rows are (parity classes, orders, degrees), flattened.
    Both transforms compute in at least float32, since the terms of a sum over all cells underflow in float16.
    """

    legendre: Tensor
    fourier: Tensor
    octant_signs: Tensor
    mean_leakage: Tensor  # (coefficient rows − 1, 1): the quadrature of a field of ones, which should be zero
    # Compressed sparse rows (CSR) of the (cells, nodes) interpolation matrix
    indices: Tensor
    offsets: Tensor
    weights: Tensor
    quadrature_weights: Tensor  # `weights` times each cell's area over the mean area
    # and of its transpose.
    transposed_indices: Tensor
    transposed_offsets: Tensor
    transposed_weights: Tensor
    transposed_quadrature_weights: Tensor

    def __init__(self, grid: Grid, degree: int, dtype: torch.dtype) -> None:
        super().__init__()
        self.register_shared_geometry(_compute_lattice_tables, grid, degree, dtype)
        self.packing = SparseMatrix(_compute_packing, degree)
        self.unpacking = SparseMatrix(_compute_unpacking, degree)

    def _cast_factors(self, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
        return self.legendre.to(dtype), self.fourier.to(dtype), self.octant_signs.to(dtype)

    def _interpolate(self, nodes: Tensor) -> Tensor:
        return _multiply_csr(nodes, self.indices, self.offsets, self.weights)

    def _interpolate_transposed(self, values: Tensor) -> Tensor:
        return _multiply_csr(values, self.transposed_indices, self.transposed_offsets, self.transposed_weights)

    def _integrate(self, values: Tensor) -> Tensor:
        weights = self.transposed_quadrature_weights
        return _multiply_csr(values, self.transposed_indices, self.transposed_offsets, weights)

    def _integrate_transposed(self, nodes: Tensor) -> Tensor:
        return _multiply_csr(nodes, self.indices, self.offsets, self.quadrature_weights)

    def analyze(self, values: Tensor) -> Tensor:
        dtype = torch.promote_types(values.dtype, torch.float32)
        legendre, fourier, octant_signs = self._cast_factors(dtype)
        with _disable_autocast(values.device):
            nodes = apply_linear_map(values.to(dtype), self._integrate, self._integrate_transposed)
            coefficients = _reduce_from_nodes(nodes, legendre, fourier, octant_signs / values.shape[0])
        # A field's mean can dwarf its variation, as with temperatures in K, so it must not leak into other harmonics.
        mean, anomaly = coefficients.split([1, coefficients.shape[0] - 1])
        return torch.cat([mean, anomaly + self.mean_leakage * -mean]).to(values.dtype)

    def synthesize(self, coefficients: Tensor) -> Tensor:
        dtype = torch.promote_types(coefficients.dtype, torch.float32)
        with _disable_autocast(coefficients.device):
            nodes = _expand_to_nodes(coefficients.to(dtype), *self._cast_factors(dtype))
            return apply_linear_map(nodes, self._interpolate, self._interpolate_transposed).to(coefficients.dtype)

    def mix_channels(self, coefficients: Tensor, weight: Tensor) -> Tensor:
        class_size = self.legendre.shape[1]
        padded_weight = functional.pad(weight, (0, 0, 0, 0, 0, 2 * class_size - weight.shape[0]))
        # p: degree % 2, l: degree // 2, m: signed order, b: sample, i: input channel, o: output channel
        by_parity = coefficients.unflatten(0, (2, -1, class_size))
        mixed = torch.einsum("pmlbi,lpio->pmlbo", by_parity, padded_weight.unflatten(0, (class_size, 2)))
        return mixed.flatten(0, 2)

    def pack_coefficients(self, coefficients: Tensor) -> Tensor:
        return self.packing(coefficients.unsqueeze(0)).squeeze(0)

    def unpack_coefficients(self, coefficients: Tensor) -> Tensor:
        return self.unpacking(coefficients.unsqueeze(0)).squeeze(0)
