"""Positions for a map's scale bar, towns and country names, such that none overlaps another."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import shapely

from icoterra.grid.sphere import EARTH_RADIUS_KM
from icoterra.report.fonts import measure_text_width

TOWN_LABEL_SIZE = 7  # points, like all lengths below
COUNTRY_LABEL_SIZE = 6
_LABEL_HALF_HEIGHT = 5
_SCALE_BAR_OFFSET = 7
_AREA_PER_TOWN = 100**2
_MAX_TOWN_COUNT = 10
_MIN_TOWN_SPACING = 0.14  # as a fraction of the map's longer side
_MAX_SCALE_BAR_FRACTION = 0.22  # of the map's width
_COUNTRY_LABEL_STEP = 6  # between the positions that are tried


class MapLabels:
    """The labels of one regional view, in its projected coordinates. Those that are added first take precedence.

    Args:
        extent: Left, right, bottom and top of the view, on the unit sphere.
        point_size: The length of a typographic point in those coordinates.
        border: The region in those coordinates, which may be empty. Labels cover as little of it as they can.

    Attributes:
        towns: Each one's name, its x and y, and the side of its label: 1 for right, −1 for left.
        countries: Each one's name, and the x and y of its label's centre.
    """

    def __init__(self, extent: Sequence[float], point_size: float, border: shapely.Geometry) -> None:
        left, right, bottom, top = extent
        self._point_size = point_size
        self._border = border
        self._size = np.array([right - left, top - bottom]) / point_size
        self._free_area = shapely.box(left, bottom, right, top).buffer(-2 * point_size)
        self.towns: list[tuple[str, np.ndarray, int]] = []
        self.countries: list[tuple[str, np.ndarray]] = []

        max_km = _MAX_SCALE_BAR_FRACTION * (right - left) * EARTH_RADIUS_KM
        round_lengths = np.array([1, 2, 5]) * 10.0 ** math.floor(math.log10(max_km))
        km = round_lengths[round_lengths <= max_km].max()
        self.scale_text = f"{km:,g} km"
        length = km / EARTH_RADIUS_KM
        offset = _SCALE_BAR_OFFSET * point_size
        half_width = max(length, measure_text_width(self.scale_text, TOWN_LABEL_SIZE) * point_size) / 2
        centres = np.array(
            [[left + offset + half_width, bottom + offset], [right - offset - half_width, bottom + offset]]
        )
        centre = centres[np.nan_to_num(shapely.distance(shapely.points(centres), border)).argmax()]
        self.scale_bar = centre + np.array([[-length, 0], [length, 0]]) / 2
        self._free_area -= shapely.box(*(centre - [half_width, offset]), *(centre + np.array([half_width, 2 * offset])))

    def _build_boxes(self, points: np.ndarray, start: float, stop: float) -> Any:
        """Return the boxes of labels that extend from `start` to `stop` points to the right of (..., 2) `points`."""
        x, y = points.T
        half_height = _LABEL_HALF_HEIGHT * self._point_size
        return shapely.box(x + start * self._point_size, y - half_height, x + stop * self._point_size, y + half_height)

    def add_towns(self, names: Sequence[str], points: np.ndarray) -> None:
        """Label the first of the towns at (towns, 2) `points` that fit and lie well apart."""
        max_count = np.clip(self._size.prod() / _AREA_PER_TOWN, 1, _MAX_TOWN_COUNT).round()
        min_distance = _MIN_TOWN_SPACING * self._size.max() * self._point_size
        is_available = shapely.contains_xy(self._free_area, points)
        while is_available.any() and len(self.towns) < max_count:
            index = is_available.argmax()
            is_available[index] = False
            width = measure_text_width(names[index], TOWN_LABEL_SIZE)
            boxes = {side: self._build_boxes(points[index], -3 * side, (width + 6) * side) for side in (1, -1)}
            covered_fractions = {
                side: round(shapely.clip_by_rect(self._border, *box.bounds).area / box.area, 1)
                for side, box in boxes.items()
                if self._free_area.contains(box)
            }
            if covered_fractions:
                side = min(covered_fractions, key=covered_fractions.__getitem__)
                self.towns.append((names[index], points[index], side))
                self._free_area -= boxes[side]
                is_available &= np.linalg.norm(points - points[index], axis=1) > min_distance

    def add_country(self, name: str, outline: shapely.Geometry) -> None:
        """Label a country where its projected `outline` has the most room, if the label fits inside it."""
        area = outline.intersection(self._free_area)
        half_width = measure_text_width(name, COUNTRY_LABEL_SIZE) / 2 + 1.5
        if area.area < 4 * half_width * _LABEL_HALF_HEIGHT * self._point_size**2:
            return
        left, bottom, right, top = area.bounds
        step = _COUNTRY_LABEL_STEP * self._point_size
        points = np.mgrid[left:right:step, bottom:top:step].reshape(2, -1).T
        boxes = self._build_boxes(points, -half_width, half_width)
        shapely.prepare(area)
        does_fit = shapely.contains(area, boxes)
        if does_fit.any():
            clearances = shapely.distance(boxes[does_fit], area.simplify(step / 2).boundary)
            self.countries.append((name, points[does_fit][clearances.argmax()]))
