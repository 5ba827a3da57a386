"""Area-weighted losses. They take (batch, channels, cells), as the networks return."""

import torch
from torch import Tensor
from torch.nn import functional

from icoterra.errors import InputError
from icoterra.grid import Grid
from icoterra.nn.faces import GridLayer
from icoterra.nn.geometry import Tables


def compute_weighted_mean(losses: Tensor, weights: Tensor) -> Tensor:
    """Return the mean of `losses`. `weights` has the same shape, and is 0 where a target is unknown."""
    return (losses * weights).sum() / weights.sum().clamp(min=1e-12)


def _compute_relative_areas(grid: Grid) -> Tables:
    return {"areas": grid.areas / grid.areas.mean()}


class _AreaLoss(GridLayer):
    areas: Tensor  # (cells,) with a mean of 1

    def __init__(self, grid: Grid) -> None:
        super().__init__(grid)
        self.register_shared_geometry(_compute_relative_areas, grid)

    def _check_shapes(self, outputs: Tensor, targets: Tensor, expected_shape: tuple[int, ...]) -> None:
        cell_count = self.areas.shape[0]
        if outputs.ndim != 3 or outputs.shape[2] != cell_count:
            raise InputError(
                f"outputs must have the shape (batch, channels, {cell_count}); got {tuple(outputs.shape)}."
            )
        if targets.shape != expected_shape:
            raise InputError(f"targets must have the shape {tuple(expected_shape)}; got {tuple(targets.shape)}.")

    def _compute_errors(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Return the errors and their weights."""
        self._check_shapes(outputs, targets, outputs.shape)
        return outputs - targets.nan_to_num(), ~targets.isnan() * self.areas


class SphereMSELoss(_AreaLoss):
    """The area-weighted mean squared error. A target that is NaN is ignored.

    Args:
        grid: The grid of the outputs and the targets, which are both (batch, channels, cells).

    Example:
        >>> SphereMSELoss(grid)(torch.rand(2, 3, len(grid)), torch.rand(2, 3, len(grid)))
    """

    def forward(self, outputs: Tensor, targets: Tensor) -> Tensor:
        errors, weights = self._compute_errors(outputs, targets)
        return compute_weighted_mean(errors.square(), weights)


class SphereL1Loss(_AreaLoss):
    """The area-weighted mean absolute error. A target that is NaN is ignored.

    Args:
        grid: The grid of the outputs and the targets, which are both (batch, channels, cells).

    Example:
        >>> SphereL1Loss(grid)(torch.rand(2, 3, len(grid)), torch.rand(2, 3, len(grid)))
    """

    def forward(self, outputs: Tensor, targets: Tensor) -> Tensor:
        errors, weights = self._compute_errors(outputs, targets)
        return compute_weighted_mean(errors.abs(), weights)


class SphereCrossEntropyLoss(_AreaLoss):
    """The area-weighted cross-entropy of (batch, classes, cells) logits against (batch, cells) class indices.

    Args:
        grid: The grid of the outputs and the targets.
        ignore_index: The class index that is ignored.

    Example:
        >>> SphereCrossEntropyLoss(grid)(torch.rand(2, 3, len(grid)), torch.randint(3, (2, len(grid))))
    """

    def __init__(self, grid: Grid, *, ignore_index: int = -100) -> None:
        super().__init__(grid)
        self.ignore_index = ignore_index

    def forward(self, outputs: Tensor, targets: Tensor) -> Tensor:
        self._check_shapes(outputs, targets, (outputs.shape[0], outputs.shape[-1]))
        losses = functional.cross_entropy(outputs, targets, ignore_index=self.ignore_index, reduction="none")
        return compute_weighted_mean(losses, torch.ne(targets, self.ignore_index) * self.areas)
