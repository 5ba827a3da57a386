"""Hemisphere alignment for networks that read the months in order: summer is moved to April to September.

A shift by six months is a step function of the temperatures. With a `blend_width` in K, a row whose half-years differ
by less than that is evaluated in both alignments, and the outputs are interpolated, which makes them continuous.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from icoterra.climate.rules import APRIL_TO_SEPTEMBER


def compute_shift_weights(normals: Tensor, blend_width: float) -> Tensor:
    """Return the (batch,) weight of the shifted alignment, from 0 to 1. It is 0 or 1 if `blend_width` is 0."""
    northern_excess = normals[:, 0] @ normals.new_tensor(2.0 * APRIL_TO_SEPTEMBER - 1) / 6
    if not blend_width:
        return (northern_excess < 0).to(normals.dtype)
    return (0.5 - northern_excess / (2 * blend_width)).clamp(0, 1)


def choose_shifts(normals: Tensor, blend_width: float, is_training: bool) -> Tensor:
    """Return which rows to shift for a single pass: drawn by their weights in training, else the larger weight's."""
    weights = compute_shift_weights(normals, blend_width)
    return weights > (torch.rand_like(weights) if is_training and blend_width else 0.5)


def shift_half_year(values: Tensor, is_shifted: Tensor) -> Tensor:
    """Roll by six months the rows of (batch, variables, 12) `values` that the (batch,) mask `is_shifted` selects."""
    return torch.where(is_shifted[:, None, None], values.roll(6, dims=2), values)


def blend_alignments(function: Callable[[Tensor, Tensor], Tensor], normals: Tensor, blend_width: float) -> Tensor:
    """Return the weighted mean of the (batch, features) `function(normals, is_shifted)` over both alignments."""
    weights = compute_shift_weights(normals, blend_width)
    is_shifted = weights > 0.5
    outputs = function(normals, is_shifted)
    minor_weights = torch.minimum(weights, 1 - weights)
    (rows,) = torch.nonzero(minor_weights > 0, as_tuple=True)
    if not len(rows):
        return outputs
    blended = outputs[rows].lerp(function(normals[rows], ~is_shifted[rows]), minor_weights[rows, None])
    return outputs.index_copy(0, rows, blended)


class HemisphereAlignment(nn.Module):
    """Shifts the rows of (batch, variables, 12) normals that `choose_shifts` selects."""

    def __init__(self, blend_width: float) -> None:
        super().__init__()
        self.blend_width = blend_width

    def forward(self, normals: Tensor) -> Tensor:
        return shift_half_year(normals, choose_shifts(normals, self.blend_width, self.training))
