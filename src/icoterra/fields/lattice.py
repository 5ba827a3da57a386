"""Latitude–longitude lattices: the edges, areas and overlaps of their boxes.

An axis is given by its centres in degrees, in any order and longitude convention. A coordinate that `io.axes` read
from a file also carries the file's bounds.
"""

from typing import NamedTuple

import numpy as np
import xarray as xr

from icoterra.errors import InputError
from icoterra.grid.sphere import EARTH_RADIUS_KM
from icoterra.io.axes import AXIS_ATTRIBUTES, EDGE_COORDINATES

Centres = np.ndarray | xr.DataArray
_TOLERANCE = 1e-4  # degrees; single precision resolves 3e-5 at 360
_MIN_OVERLAP_FRACTION = 1e-4  # smaller overlaps come from single-precision coordinates


class Axis(NamedTuple):
    """A sorted axis. Longitudes lie in [−180, 180), and a repeated meridian is one box."""

    centres: np.ndarray  # (boxes,) ascending
    edges: np.ndarray  # (boxes, 2) ascending; a single box without bounds has zero width
    source_indices: np.ndarray  # (boxes,) the index of each box in the unsorted coordinate
    box_indices: np.ndarray  # the box of each entry of the unsorted coordinate
    has_bounds: bool  # whether `edges` come from the coordinate's bounds rather than being inferred

    @classmethod
    def from_centres(cls, coordinate: Centres, is_longitude: bool = False) -> "Axis":
        """Sort `coordinate`. Its box edges are its bounds if it has any, and are otherwise inferred."""
        values = np.asarray(coordinate, float)
        wrapped = ((values + 180 + _TOLERANCE) % 360 - 180 - _TOLERANCE if is_longitude else values).round(5)
        order = np.argsort(wrapped, kind="stable")
        starts_box = np.diff(wrapped[order], prepend=-np.inf) > _TOLERANCE
        box_indices = np.empty(len(values), int)
        box_indices[order] = np.cumsum(starts_box) - 1
        _, source_indices = np.unique(box_indices, return_index=True)
        centres = wrapped[source_indices]

        edge_names = EDGE_COORDINATES["lon" if is_longitude else "lat"]
        if not (isinstance(coordinate, xr.DataArray) and edge_names[0] in coordinate.coords):
            return cls(centres, _infer_edges(centres, is_longitude), source_indices, box_indices, has_bounds=False)
        bounds = np.column_stack([coordinate[name] for name in edge_names])
        lower_offsets, upper_offsets = _compute_bound_offsets(values, bounds, is_longitude)
        edges = np.zeros((len(centres), 2))
        # Each copy of a repeated meridian may give only half of its box.
        np.minimum.at(edges[:, 0], box_indices, lower_offsets)
        np.maximum.at(edges[:, 1], box_indices, upper_offsets)
        edges += centres[:, None]
        if not is_longitude:
            edges = edges.clip(-90, 90)
        return cls(centres, _snap_edges(edges), source_indices, box_indices, has_bounds=True)

    def to_coordinates(self, name: str) -> dict[str, tuple]:
        """Return xarray coordinates for this axis, whose `name` is "lat" or "lon"."""
        coordinates: dict[str, tuple] = {name: (name, self.centres, AXIS_ATTRIBUTES[name])}
        if self.has_bounds:
            coordinates |= {key: (name, edge) for key, edge in zip(EDGE_COORDINATES[name], self.edges.T, strict=True)}
        return coordinates

    def locate(self, values: np.ndarray, is_longitude: bool = False) -> np.ndarray:
        """Return the index of the box that contains each of `values` (degrees), or −1."""
        if is_longitude:
            values = (values - self.edges[0, 0]) % 360 + self.edges[0, 0]
        index = np.searchsorted(self.edges[:, 0], values, "right") - 1
        return np.where((index >= 0) & (values <= self.edges[index, 1]), index, -1)


def _compute_bound_offsets(centres: np.ndarray, bounds: np.ndarray, is_longitude: bool) -> np.ndarray:
    """Return the (2, entries) offsets of the lower and upper `bounds` from their `centres`."""
    offsets = bounds - centres[:, None]
    if is_longitude:
        offsets -= 360 * np.round(offsets / 360)
    offsets = np.sort(offsets).T
    lower, upper = offsets
    is_enclosed = (lower <= _TOLERANCE) & (upper >= -_TOLERANCE) & (upper > lower)
    if not is_enclosed.all():
        index = is_enclosed.argmin()
        raise InputError(
            f"the bounds of the {'longitudes' if is_longitude else 'latitudes'} do not enclose their centres; "
            f"got {bounds[index, 0]:g} and {bounds[index, 1]:g} for {centres[index]:g}"
        )
    return offsets


def _snap_edges(edges: np.ndarray) -> np.ndarray:
    """Make the edges of adjacent boxes equal where they differ only by rounding, in place."""
    edges[1:, 0] = np.where(np.abs(edges[1:, 0] - edges[:-1, 1]) < _TOLERANCE, edges[:-1, 1], edges[1:, 0])
    return edges


def _infer_edges(centres: np.ndarray, is_longitude: bool) -> np.ndarray:
    """Return edges midway between `centres`. Next to a gap or an end of the axis, a box is symmetric."""
    steps = np.diff(centres, append=centres[0] + 360 if is_longitude else np.inf)  # from each box to the next
    is_gap = _detect_gaps(steps)
    upper_half_widths = np.where(is_gap, np.nan, steps / 2)
    lower_half_widths = np.roll(upper_half_widths, 1)
    offsets = np.column_stack(
        [
            -np.where(np.isnan(lower_half_widths), upper_half_widths, lower_half_widths),
            np.where(is_gap, lower_half_widths, upper_half_widths),
        ]
    )
    isolated_half_width = 0 if is_gap.all() else np.nanmedian(upper_half_widths)
    offsets = np.where(np.isnan(offsets), [-isolated_half_width, isolated_half_width], offsets)
    edges = centres[:, None] + offsets
    if not is_longitude:  # Gaussian lattices end less than half a box from the poles
        if edges[0, 0] + offsets[0, 0] < -90:
            edges[0, 0] = -90
        if edges[-1, 1] + offsets[-1, 1] > 90:
            edges[-1, 1] = 90
    return edges


def _detect_gaps(steps: np.ndarray) -> np.ndarray:
    """Return a mask of the cyclic `steps` that skip boxes. An infinite step joins the ends of a non-periodic axis."""
    if len(steps) == 1:
        return np.array([True])
    finite_steps = np.where(np.isinf(steps), np.nan, steps)
    before, after, second_before, second_after = (np.roll(finite_steps, shift) for shift in (1, -1, 2, -2))
    adjacent_step = np.fmax(before, after)
    # Rows removed from a regular lattice leave an integer multiple of its step.
    second_deviation = np.fmin(np.abs(second_before - adjacent_step), np.abs(second_after - adjacent_step))
    is_regular = ~(np.fmax(np.abs(before - after), second_deviation) > 0.015 * adjacent_step)
    ratios = finite_steps / adjacent_step
    is_multiple = is_regular & (finite_steps > 1.9 * adjacent_step) & (np.abs(ratios - np.round(ratios)) < 0.05)
    # Comparing with two steps on each side also detects the gaps around an isolated row.
    is_wide = finite_steps > 4 * np.fmax(np.fmin(before, second_before), np.fmin(after, second_after))
    return np.isinf(steps) | is_multiple | is_wide


def compute_box_areas(lat: Centres, lon: Centres) -> np.ndarray:
    """Return the (lat, lon) box areas in km², in the order of the arguments."""
    lat_axis = Axis.from_centres(lat)
    lon_axis = Axis.from_centres(lon, is_longitude=True)
    heights, widths = compute_box_sizes(lat_axis, lon_axis)
    return np.outer(heights[lat_axis.box_indices], widths[lon_axis.box_indices])


def compute_box_sizes(lat: Axis, lon: Axis) -> tuple[np.ndarray, np.ndarray]:
    """Return a factor in km for each row and for each column. Their product is the box area."""
    heights = np.diff(np.sin(np.radians(lat.edges)))
    widths = np.diff(np.radians(lon.edges))
    return EARTH_RADIUS_KM * heights[:, 0], EARTH_RADIUS_KM * widths[:, 0]


def compute_overlap_fractions(target: Centres, source: Centres, is_longitude: bool = False) -> np.ndarray:
    """Return the (target, source) fraction of each `target` box that each `source` box covers along one axis.

    `target` must be ascending.
    """
    source_axis = Axis.from_centres(source, is_longitude)
    target_axis = Axis.from_centres(target, is_longitude)
    check_extent(target_axis)
    source_edges = source_axis.edges
    target_edges = target_axis.edges[target_axis.box_indices]
    if not is_longitude:
        source_edges = np.sin(np.radians(source_edges))
        target_edges = np.sin(np.radians(target_edges))
    fractions = np.zeros((len(target), len(source)), np.float32)
    for shift in (-360, 0, 360) if is_longitude else (0,):
        upper = np.minimum(target_edges[:, 1:], source_edges[:, 1] + shift)
        lower = np.maximum(target_edges[:, :1], source_edges[:, 0] + shift)
        fractions[:, source_axis.source_indices] += (upper - lower).clip(0) / np.diff(target_edges)
    return np.where(fractions > _MIN_OVERLAP_FRACTION, fractions, 0)


def check_extent(*axes: Axis) -> None:
    """Raise `InputError` if a box of any of `axes` has zero width."""
    for axis in axes:
        widths = np.diff(axis.edges)[:, 0]
        if not widths.all():
            raise InputError(
                "a lattice needs at least two latitudes and two longitudes, or bounds that give its size; "
                f"the box at {axis.centres[widths == 0][0]:g}° has no width"
            )
