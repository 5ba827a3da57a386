"""The delta-change method: applying a model's change to observed normals, which removes most of the model's bias."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import xarray as xr

from icoterra.climate.data.normals import UNITS, UNITS_GIVEN_ATTRIBUTE
from icoterra.climate.data.periods import YearSpan, compute_midpoint_gap, format_span
from icoterra.errors import InputError, print_warning
from icoterra.fields.lattice import Axis
from icoterra.io.axes import EDGE_COORDINATES
from icoterra.io.output import MAX_VALUES

_RATIO_OFFSET = 5  # mm per month, added to both terms of a ratio: in a desert, a model's 0.1 mm may become 1 mm
_RATIO_LIMITS = 0.2, 5
MAX_MIDPOINT_GAP = 15  # years, between the model's earlier period and that of the observations


def check_baseline_periods(
    model_spans: Sequence[YearSpan], observed_spans: Sequence[YearSpan], allow_mismatch: bool
) -> bool:
    """Return whether the model's earlier period is known to match that of the observations.

    Each sequence has the periods that its input states. Unless `allow_mismatch`, a mismatch raises `InputError`.
    """
    if not (model_spans and observed_spans):
        unknown = "the observed normals" if model_spans else "BEFORE"
        print_warning(f"The period of {unknown} is not stated. Check that BEFORE and --onto cover similar years.")
        return False
    model_span, observed_span = max(product(model_spans, observed_spans), key=lambda pair: compute_midpoint_gap(*pair))
    gap = compute_midpoint_gap(model_span, observed_span)
    if gap <= MAX_MIDPOINT_GAP:
        return True
    problem = (
        f"--onto has normals of {format_span(observed_span)}, but the change starts from {format_span(model_span)}. "
        f"Their middles are {gap:g} years apart, over the limit of {MAX_MIDPOINT_GAP}, so the change between them is "
        f"{'left out' if sum(model_span) > sum(observed_span) else 'counted twice'}."
    )
    if not allow_mismatch:
        raise InputError(
            f"{problem} Choose a BEFORE period near the observed one, or give --allow-period-mismatch "
            "(allow_period_mismatch=True in Python)."
        )
    print_warning(problem)
    return False


def apply_delta_change(observed: xr.Dataset, before: xr.Dataset, after: xr.Dataset) -> xr.Dataset:
    """Return `observed` with the model's temperature difference added and its precipitation ratio applied, by month.

    Each argument has `tmp` in °C and `pre` in mm per month, on (month, ..., lat, lon). The change from `before` to
    `after` is interpolated bilinearly to the lattice of `observed`.
    """
    # The two lattices are equal only up to rounding, and xarray would drop the labels that differ.
    after = after.drop_vars([*EDGE_COORDINATES["lat"], *EDGE_COORDINATES["lon"]], errors="ignore")
    after = after.assign_coords({name: before[name].variable for name in ("lat", "lon")})
    warming = after["tmp"] - before["tmp"]
    ratio = ((after["pre"] + _RATIO_OFFSET) / (before["pre"] + _RATIO_OFFSET)).clip(*_RATIO_LIMITS)
    sizes = {**warming.sizes, **observed["tmp"].sizes}
    value_count = np.prod(list(sizes.values()), dtype=float)
    if value_count > MAX_VALUES / 4:
        raise InputError(
            f"The projected normals may have at most {MAX_VALUES // 4:,} values; got {value_count:,.0f}. "
            "Crop the observed normals."
        )
    fields = {
        "tmp": observed["tmp"] + _interpolate_change(warming, observed),
        "pre": observed["pre"] * _interpolate_change(ratio, observed),
    }
    return xr.Dataset(
        {
            name: field.transpose("month", ..., "lat", "lon")
            .drop_attrs(deep=False)
            .assign_attrs(units=UNITS[name], **{UNITS_GIVEN_ATTRIBUTE: 1})
            for name, field in fields.items()
        }
    )


def _interpolate_change(change: xr.DataArray, observed: xr.Dataset) -> xr.DataArray:
    """Interpolate to the lattice of `observed`. Missing boxes get no weight, so a land-only model covers the coast."""
    row_weights = _compute_linear_weights(Axis.from_centres(change["lat"]), observed["lat"].to_numpy(), None)
    column_weights = _compute_linear_weights(Axis.from_centres(change["lon"], True), observed["lon"].to_numpy(), 360)
    change = change.transpose(..., "lat", "lon")
    weighted_sum = row_weights @ change.fillna(0).to_numpy() @ column_weights.T
    total_weight = row_weights @ change.notnull().to_numpy().astype(np.float32) @ column_weights.T
    leading_coords = {dim: change[dim].variable for dim in change.dims[:-2]}
    return xr.DataArray(weighted_sum / np.where(total_weight > 0, total_weight, np.nan), leading_coords, change.dims)


def _compute_linear_weights(axis: Axis, targets: np.ndarray, period: int | None) -> np.ndarray:
    """Return (targets, boxes) interpolation weights, which are zero for a target outside every box."""
    box_count = len(axis.centres)
    centres = axis.centres if period is None else np.append(axis.centres, axis.centres[0] + period)
    wrapped_targets = targets if period is None else (targets - centres[0]) % period + centres[0]
    position = np.interp(wrapped_targets, centres, np.arange(len(centres)))
    lower_box = position.astype(int)
    upper_weight = position - lower_box
    weights = np.zeros((len(targets), box_count), np.float32)
    for box, weight in ((lower_box, 1 - upper_weight), (lower_box + 1, upper_weight)):
        weights[np.arange(len(targets)), box % box_count] += weight
    return weights * (axis.locate(targets, period is not None) >= 0)[:, None]
