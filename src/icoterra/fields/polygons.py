"""Spherical polygons with great-circle edges, in ragged arrays: their areas, bounding circles and clipping."""

from typing import NamedTuple

import numpy as np

from icoterra.grid import Grid
from icoterra.grid.sphere import compute_dot_product, compute_triangle_area, normalise_vectors

_MAX_CHORD_LENGTH = 0.5  # on the unit sphere
_MAX_BISECTIONS = 12
_STRAIGHT_FRACTION = 1 / 8  # of the tolerance; an arc that deviates less from its chord needs no midpoint


class Polygons(NamedTuple):
    """Polygons whose vertices are stored consecutively. An area is positive if they run anticlockwise."""

    vertices: np.ndarray  # (all vertices, 3) unit vectors
    counts: np.ndarray  # (polygons,) the number of vertices of each, at least 1

    @property
    def starts(self) -> np.ndarray:
        """(polygons,): the index of each polygon's first vertex."""
        return self.counts.cumsum() - self.counts

    def find_successors(self) -> np.ndarray:
        """Return the index of the vertex that follows each vertex in its polygon."""
        successors = np.arange(1, len(self.vertices) + 1)
        ends = self.counts.cumsum()
        successors[ends - 1] = ends - self.counts
        return successors

    def select(self, indices: np.ndarray) -> "Polygons":
        """Return the polygons at `indices`, which may repeat."""
        counts = self.counts[indices]
        offsets = self.starts[indices] - (counts.cumsum() - counts)
        return Polygons(self.vertices.take(offsets.repeat(counts) + np.arange(counts.sum()), axis=0), counts)

    def compute_areas(self) -> np.ndarray:
        """Return the (polygons,) signed areas in steradians."""
        starts = self.starts
        is_inner = np.ones(len(self.vertices), bool)
        is_inner[starts] = is_inner[starts + self.counts - 1] = False
        inner = np.flatnonzero(is_inner)  # the second vertex of each triangle of a fan
        polygons = np.arange(len(starts)).repeat(self.counts)[inner]
        corners = (self.vertices.take(indices, axis=0) for indices in (starts[polygons], inner, inner + 1))
        return np.bincount(polygons, compute_triangle_area(*corners), len(starts))

    def compute_bounding_circles(self) -> tuple[np.ndarray, np.ndarray]:
        """Return (polygons, 3) centres, and the (polygons,) chord from each to its farthest vertex."""
        centres = normalise_vectors(np.add.reduceat(self.vertices, self.starts))
        offsets = self.vertices - centres.repeat(self.counts, axis=0)
        return centres, np.sqrt(np.maximum.reduceat(compute_dot_product(offsets, offsets), self.starts))

    def clip(self, normals: np.ndarray) -> tuple["Polygons", np.ndarray]:
        """Clip each polygon to the hemisphere around its row of (polygons, 3) `normals` (Sutherland–Hodgman).

        Returns:
            The polygons that do not vanish, and the mask of those. A concave one may gain edges that enclose no area.
        """
        heights = compute_dot_product(self.vertices, normals.repeat(self.counts, axis=0))
        successors = self.find_successors()
        is_inside = heights > 0
        is_crossing = is_inside != is_inside[successors]
        # Each vertex yields itself if it is inside, and then the point at which its edge crosses the boundary.
        output_counts = is_inside.astype(np.intp) + is_crossing
        output_ends = output_counts.cumsum()
        vertices = self.vertices.repeat(output_counts, axis=0)
        first = np.flatnonzero(is_crossing)
        second = successors[first]
        fractions = heights[first] / (heights[first] - heights[second])
        edge_starts = self.vertices.take(first, axis=0)
        crossings = edge_starts + fractions[:, None] * (self.vertices.take(second, axis=0) - edge_starts)
        vertices[output_ends[first] - 1] = normalise_vectors(crossings)
        counts = np.diff(output_ends[self.counts.cumsum() - 1], prepend=0)
        return Polygons(vertices, counts[counts > 0]), counts > 0


def trace_cells(grid: Grid, cells: np.ndarray, tolerance: float) -> Polygons:
    """Return polygons that approximate the curved `cells`. Adjacent ones share their vertices.

    A wall is bisected until each arc encloses, with its chord, less than `tolerance` of the mean cell's area.
    """
    max_bulge = tolerance * 4 * np.pi / len(grid)
    # The pending arcs, which are initially the walls.
    cell = np.arange(len(cells)).repeat(grid.walls)
    along = np.tile(np.arange(grid.walls, dtype=float), len(cells))
    outlines = grid.outlines(cells, 2)
    start = outlines[:, ::2].reshape(-1, 3)
    midpoint = outlines[:, 1::2].reshape(-1, 3)
    end = np.roll(outlines[:, ::2], -1, axis=1).reshape(-1, 3)
    finished = []
    for depth in range(_MAX_BISECTIONS + 1):
        half_length = 0.5 ** (depth + 1)
        bulges = np.abs(compute_triangle_area(start, midpoint, end))
        is_short = np.linalg.norm(end - start, axis=1) < _MAX_CHORD_LENGTH
        is_done = (is_short & (bulges < max_bulge)) | (depth == _MAX_BISECTIONS)
        is_curved = is_done & (bulges > _STRAIGHT_FRACTION * max_bulge)
        # A parabolic segment has 4/3 of the area of its inscribed triangle (Archimedes), so the midpoint moves out.
        chord_midpoints = normalise_vectors(start[is_curved] + end[is_curved])
        corrected = normalise_vectors(4 * midpoint[is_curved] - chord_midpoints)
        finished.append((cell[is_done], along[is_done], start[is_done]))
        finished.append((cell[is_curved], along[is_curved] + half_length, corrected))
        if is_done.all():
            break
        is_pending = ~is_done
        cell = np.tile(cell[is_pending], 2)
        along = np.concatenate([along[is_pending], along[is_pending] + half_length])
        start = np.concatenate([start[is_pending], midpoint[is_pending]])
        end = np.concatenate([midpoint[is_pending], end[is_pending]])
        midpoint = grid.on_walls(cells[cell], (along + half_length / 2)[:, None])[:, 0]
    cell, along, vertices = map(np.concatenate, zip(*finished, strict=True))
    return Polygons(vertices[np.lexsort([along, cell])], np.bincount(cell))
