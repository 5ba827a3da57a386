"""Optimisation of a diamond grid's corners, to minimise the spread of its metrics."""

from collections.abc import Mapping
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from icoterra.errors import InputError
from icoterra.grid.cells import UnrotatedCells
from icoterra.grid.default_meshes import DEFAULT_MAX_AREA_RATIO, load_default_mesh
from icoterra.grid.mesh import Mesh
from icoterra.grid.metrics import compute_metric_spreads
from icoterra.grid.polyhedra import build_icosahedron
from icoterra.grid.projections import PROJECTIONS
from icoterra.grid.shapes.squares import Squares
from icoterra.grid.sphere import compute_dot_product, normalise_vectors, rotate_east
from icoterra.grid.topology import CORNERS, MISSING, WALL_COLUMNS
from icoterra.grid.weighting import PAPER_WEIGHTS, normalise_weights

MAX_LEVEL = 8
# Fine levels need few iterations, since they start from the coarser level's optimum.
_ITERATIONS_BY_LEVEL = (0, 150, 250, 300, 300, 300, 150, 60, 25)
_FULLER = build_icosahedron("fuller")
_PENALTY_WEIGHTS = (300, 3000, 30_000)  # tried in turn until the mesh is feasible
_PENALTY_ONSET = 0.9  # fraction of the area bound at which the penalty starts, since it acts only once exceeded
_MIN_CORNER_FRACTION = 0.15  # a corner triangle's fraction of its cell's area; ½ in a parallelogram, 0 at a fold
_ROTATIONS = rotate_east(np.eye(3), 72 * np.arange(5)[:, None])  # (5, 3, 3), applied as `vectors @ rotation`


def optimise(
    level: int, weights: Mapping[str, float] = PAPER_WEIGHTS, max_area_ratio: float = DEFAULT_MAX_AREA_RATIO
) -> Mesh:
    """Return the mesh that minimises the weighted sum of the four metrics' spreads.

    Each spread is relative to its smallest value among the icosahedral projections. With the default settings, the
    meshes up to level 7 are shipped, and so are the same on every machine.

    Args:
        level: The refinement level, from 0 to 8.
        weights: Non-negative weights for any of dis, angle, cwm and zsc.
        max_area_ratio: The upper bound on the largest cell area divided by the smallest.
    """
    if not 0 <= level <= MAX_LEVEL:
        raise InputError(f"level must be from 0 to {MAX_LEVEL} for an optimised grid; got {level}.")
    if not max_area_ratio > 1:
        raise InputError(f"max_area_ratio must exceed 1; got {max_area_ratio}.")
    mesh = _optimise_mesh(level, tuple(normalise_weights(weights).values()), max_area_ratio)
    if not Objective(level).is_feasible(torch.tensor(mesh.corners), max_area_ratio):
        raise InputError(
            f"The optimisation found no grid without folded cells for max_area_ratio={max_area_ratio}. "
            "Increase max_area_ratio."
        )
    return mesh


@cache
def _optimise_mesh(level: int, weights: tuple[float, ...], max_area_ratio: float) -> Mesh:
    if level == 0:
        return build_base_mesh()
    weights_by_name = dict(zip(PAPER_WEIGHTS, weights, strict=True))
    stored_mesh = load_default_mesh(level, weights_by_name, max_area_ratio)
    return stored_mesh or refine_mesh(
        _optimise_mesh(level - 1, weights, max_area_ratio), weights_by_name, max_area_ratio
    )


def build_base_mesh() -> Mesh:
    """Return the mesh at level 0, whose corners are all fixed."""
    return Mesh(_sample_diamonds(Squares(_FULLER, 0), 1))


def refine_mesh(coarse_mesh: Mesh, weights: Mapping[str, float], max_area_ratio: float) -> Mesh:
    """Return the optimum at the next level, starting from `coarse_mesh`. `weights` is from `normalise_weights`."""
    level = coarse_mesh.side.bit_length()
    initial_corners = _sample_diamonds(Squares(coarse_mesh, level - 1), 2**level)
    nodes = _find_unique_nodes(initial_corners)
    baselines = [UnrotatedCells(Squares(build_icosahedron(name), level)) for name in PROJECTIONS]
    min_spreads = np.min([list(compute_metric_spreads(grid).values()) for grid in baselines], axis=0)
    scales = torch.tensor(list(weights.values()) / min_spreads.clip(1e-3))
    objective = Objective(level)
    # In cell widths, so that the first step cannot fold a cell.
    displacements = torch.zeros_like(nodes.vectors, requires_grad=True)

    def compute_corners() -> Tensor:
        displaced = _normalise_tensor(nodes.vectors + displacements * ~nodes.is_fixed[:, None] / 2**level)
        rotated = displaced @ torch.tensor(_ROTATIONS)
        return rotated[nodes.corner_rotations, nodes.corner_nodes].view(initial_corners.shape)

    def evaluate_loss(penalty_weight: float) -> Tensor:
        displacements.grad = None
        spreads, areas, corner_fractions = objective.measure(compute_corners())
        log_areas = areas.log()
        deviations = (log_areas - (log_areas.max() + log_areas.min()) / 2).abs()
        area_penalty = (deviations - _PENALTY_ONSET * np.log(max_area_ratio) / 2).relu().square().sum()
        fold_penalty = (_MIN_CORNER_FRACTION - corner_fractions).relu().square().sum()
        penalty = area_penalty + fold_penalty
        loss = spreads @ scales + penalty_weight * penalty / 2**level
        loss.backward()
        return loss

    for penalty_weight in _PENALTY_WEIGHTS:
        optimiser = torch.optim.LBFGS(
            [displacements], max_iter=_ITERATIONS_BY_LEVEL[level], history_size=20, line_search_fn="strong_wolfe"
        )
        optimiser.step(partial(evaluate_loss, penalty_weight))
        if objective.is_feasible(compute_corners().detach(), max_area_ratio):
            break
    return Mesh(compute_corners().detach().numpy())


def _sample_diamonds(shape: Squares, side: int) -> np.ndarray:
    """Return (2, side + 1, side + 1, 3) evenly spaced unit vectors on diamonds 0 and 5."""
    offsets = np.indices((side + 1, side + 1)).reshape(2, -1).T / side * shape.side
    vectors = shape.map_cell_offsets(shape.raster[[0, 5], 0, 0], offsets)
    return normalise_vectors(vectors).reshape(2, side + 1, side + 1, 3)


class _Nodes(NamedTuple):
    """The corners of a mesh that are distinct under its fivefold symmetry."""

    vectors: Tensor  # (nodes, 3)
    is_fixed: Tensor  # (nodes,): true at the icosahedron's vertices
    corner_nodes: Tensor  # (corners,): the node of each corner
    corner_rotations: Tensor  # (corners,): the index in `_ROTATIONS` that maps that node to the corner


def _find_unique_nodes(corners: np.ndarray) -> _Nodes:
    vectors = corners.reshape(-1, 3)
    rotated = (vectors @ _ROTATIONS).swapaxes(0, 1).reshape(-1, 3)
    first_matches = [min(matches) for matches in KDTree(rotated).query_ball_point(vectors, 1e-9)]
    first_corners, corner_rotations = np.divmod(first_matches, 5)
    unique_corners, corner_nodes = np.unique(first_corners, return_inverse=True)
    vertex_nodes = corner_nodes.reshape(corners.shape[:3])[:, *(-CORNERS).T]
    is_fixed = np.isin(np.arange(len(unique_corners)), vertex_nodes)
    return _Nodes(*map(torch.tensor, (vectors[unique_corners], is_fixed, corner_nodes, corner_rotations)))


class Objective:
    """A differentiable `compute_metric_spreads` for meshes at `level`, evaluated on diamonds 0 and 5."""

    def __init__(self, level: int) -> None:
        grid = UnrotatedCells(Squares(_FULLER, level))
        cells = grid.raster[[0, 5]].ravel()
        neighbours = grid.neighbours[cells]
        centres = grid.centre_vectors[cells, None]

        # The cyclic order of a cell's neighbours is the same in every mesh without folded cells.
        neighbour_centres = grid.centre_vectors[neighbours]
        x_axis = normalise_vectors(np.cross(centres, [1, 2, 3]))
        y_axis = np.cross(centres, x_axis)
        azimuths = np.arctan2(
            compute_dot_product(neighbour_centres, y_axis), compute_dot_product(neighbour_centres, x_axis)
        )
        order = np.where(neighbours == MISSING, np.inf, azimuths).argsort(axis=1)
        rings = np.take_along_axis(neighbours, order, axis=1)
        row, column = np.nonzero(rings != MISSING)
        next_column = (column + 1) % (rings != MISSING).sum(axis=1)[row]

        raster_indices = np.argsort(grid.raster, axis=None)
        self._wall_neighbours = torch.tensor(raster_indices[neighbours[:, WALL_COLUMNS]])
        # (3, pairs): a cell, one of its neighbours, and the next neighbour anticlockwise.
        self._triples = torch.tensor(
            raster_indices[np.stack([cells[row], rings[row, column], rings[row, next_column]])]
        )

    def is_feasible(self, corners: Tensor, max_area_ratio: float) -> bool:
        """Return whether the mesh with these `corners` satisfies `max_area_ratio` and has no folded cell."""
        _, areas, corner_fractions = self.measure(corners)
        return bool(areas.max() / areas.min() <= max_area_ratio and corner_fractions.min() > 0)

    def measure(self, corners: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Measure the mesh with these (2, side + 1, side + 1, 3) `corners`.

        Returns:
            The (4,) spreads of dis, angle, cwm and zsc; the (cells,) areas in steradians; and the (4, cells) area of
            the triangle at each corner, as a fraction of its cell's.
        """
        side = corners.shape[1] - 1
        components = corners.movedim(-1, 0)  # with x, y and z first, every operation runs along contiguous cells
        quads = torch.stack([components[..., i : i + side, j : j + side] for i, j in CORNERS], dim=1).flatten(2)
        centres = _normalise_tensor(quads.sum(dim=1), dim=0)
        all_centres = torch.einsum("khc,tkl->lhtc", centres.view(3, 2, -1), torch.tensor(_ROTATIONS)).flatten(1)

        centre, neighbour, next_neighbour = all_centres.index_select(1, self._triples.ravel()).view(3, 3, -1).unbind(1)
        tangential_products = _compute_dot(neighbour, next_neighbour) - (
            _compute_dot(neighbour, centre) * _compute_dot(next_neighbour, centre)
        )
        angles = torch.atan2(_compute_triple_product(centre, neighbour, next_neighbour), tangential_products)

        next_corners = quads.roll(-1, 1)
        wall_lengths = _compute_arc(quads, next_corners)
        wall_neighbours = all_centres.index_select(1, self._wall_neighbours.T.ravel()).view(quads.shape)
        centre_midpoints = _normalise_tensor(centres[:, None] + wall_neighbours, dim=0)
        wall_midpoints = _normalise_tensor(quads + next_corners, dim=0)
        cwm = _compute_arc(centre_midpoints, wall_midpoints) / wall_lengths

        corner_areas = _compute_triangle_areas(quads.roll(1, 1), quads, next_corners)
        areas = (corner_areas.sum(dim=0) / 2).clamp(min=1e-12)
        zsc = (areas * (4 * torch.pi - areas)).sqrt() / wall_lengths.sum(dim=0)

        distances = _compute_arc(centre, neighbour)
        metrics = [distances / distances.mean(), angles, cwm, zsc]
        spreads = torch.stack([(values.var(correction=0) + 1e-30).sqrt() for values in metrics])
        return spreads, areas, corner_areas / areas


def _normalise_tensor(vectors: Tensor, dim: int = -1) -> Tensor:
    return vectors * vectors.square().sum(dim=dim, keepdim=True).rsqrt()


# The functions below take tensors with the vector components along dimension 0.


def _compute_dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(dim=0)


def _compute_triple_product(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    return _compute_dot(a, torch.linalg.cross(b - a, c - a, dim=0))


def _compute_triangle_areas(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    denominator = 1 + _compute_dot(a, b) + _compute_dot(b, c) + _compute_dot(c, a)
    return 2 * torch.atan2(_compute_triple_product(a, b, c), denominator)


def _compute_arc(a: Tensor, b: Tensor) -> Tensor:
    return 2 * torch.asin((_compute_dot(a - b, a - b) + 1e-30).sqrt() / 2)
