"""Application of regridding weights to blocks of values, according to the field's kind."""

from collections.abc import Callable
from typing import Literal, NamedTuple, assert_never

import numpy as np
import xarray as xr
from scipy import sparse

from icoterra.fields.kinds import Kind, regrid_amounts, regrid_classes, regrid_means
from icoterra.fields.vectors import compute_rotation_weights

Method = Literal["conservative", "bilinear"]


class RegridRule(NamedTuple):
    """The regridding settings of one field."""

    kind: Kind
    method: Method = "conservative"
    other_component: xr.DataArray | None = None  # if the field is a component of a vector
    is_eastward: bool = True  # whether the field is the eastward component, rather than the northward one
    period: float | None = None  # a full circle in the field's unit, if it is a direction


class BlockRegridder:
    """Applies (targets, sources) weights to blocks of one field. Threads may share an instance."""

    def __init__(
        self, weights: sparse.sparray, rule: RegridRule, get_centres: Callable[[], tuple[np.ndarray, np.ndarray]]
    ) -> None:
        """`get_centres` returns the lon and lat of the targets and the sources; only vectors and directions call it."""
        self._weights = weights.tocsr() if rule.kind == "class" else weights
        self._kind = rule.kind
        self._period = rule.period
        self._component_weights = [self._weights]
        if rule.other_component is not None or rule.period:
            cosine, sine = compute_rotation_weights(weights, *get_centres())
            self._component_weights = [cosine, -sine if rule.is_eastward else sine]
        # The last validity mask and its valid weight. One attribute holds both, so that they are replaced atomically.
        self._valid_weight_cache: tuple[np.ndarray, np.ndarray] | None = None

    def apply(self, blocks: list[np.ndarray], target_mask: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Regrid one block.

        Args:
            blocks: The field's (slices, sources) values, followed by those of any other component. The list is
                emptied, so that their memory is released early.
            target_mask: (targets, slices or 1), true for the targets to fill. The others become NaN.

        Returns:
            The (slices, targets) values, and the (slices or 1, targets) sum of the weights of the sources with data.
        """
        target_count, source_count = self._weights.shape
        components = []
        while blocks:
            components.append(blocks.pop(0).reshape(-1, source_count).astype(float, order="C").T)
        if self._period:
            components = [function(components[0] * (2 * np.pi / self._period)) for function in (np.sin, np.cos)]
        is_valid = ~np.isnan(components[0])
        for component in components[1:]:
            is_valid &= ~np.isnan(component)
        is_complete = is_valid.all()
        if not is_complete:
            for component in components:
                np.copyto(component, 0, where=~is_valid)
        has_constant_mask = is_complete or (is_valid == is_valid[:, :1]).all()
        valid_weight = self._sum_valid_weights(is_valid[:, :1] if has_constant_mask else is_valid)

        if target_mask is None:
            target_mask = np.ones((target_count, 1), bool)
        if self._kind == "mean":
            values = self._average_components(components, valid_weight)
        elif self._kind == "amount":
            values = regrid_amounts(self._weights, components[0], target_mask)
        elif self._kind == "class":
            values = regrid_classes(self._weights, components[0], is_valid)
        else:
            assert_never(self._kind)
        is_missing = (valid_weight == 0) | ~target_mask
        if is_missing.any():
            np.copyto(values, np.nan, where=is_missing)
        return values.T, valid_weight.T

    def _sum_valid_weights(self, is_valid: np.ndarray) -> np.ndarray:
        """Return `weights @ is_valid`. The last result is cached, since consecutive blocks usually share a mask."""
        cache = self._valid_weight_cache
        if cache is None or not np.array_equal(is_valid, cache[0]):
            cache = is_valid, self._weights @ is_valid.astype(float)
            self._valid_weight_cache = cache
        return cache[1]

    def _average_components(self, components: list[np.ndarray], valid_weight: np.ndarray) -> np.ndarray:
        """The mean of directions is the azimuth of the mean of their unit vectors, clockwise from north."""
        if not self._period:
            return regrid_means(self._component_weights, components, valid_weight)
        cosine, negative_sine = self._component_weights
        eastward = regrid_means([cosine, negative_sine], components, valid_weight)
        northward = regrid_means([cosine, -negative_sine], components[::-1], valid_weight)
        return np.arctan2(eastward, northward) * (self._period / (2 * np.pi)) % self._period
