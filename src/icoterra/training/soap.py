"""SOAP (Vyas et al. 2024): Adam in the eigenbasis of the covariances of each weight's gradient."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM_DECAY = 0.9
_VARIANCE_DECAY = 0.98
_EPSILON = 1e-10
_BASIS_INTERVAL = 20  # steps between eigendecompositions, after the first few
_INITIAL_BASIS_STEPS = 4
_MAX_AXIS_LENGTH = 512  # a longer axis is not rotated, since that costs its square
_MAX_UPDATE = 3  # after a change of basis, the variance of some directions is underestimated


class Soap(torch.optim.Optimizer):
    """It needs fewer steps than Adam on regressions. A step costs a few matrix products for each weight.

    Args:
        params: As for `torch.optim.AdamW`, like `lr` and the decoupled `weight_decay`.
    """

    def __init__(self, params: Iterable[Any], lr: float = 1e-3, weight_decay: float = 0) -> None:
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is None:
                    continue
                weight, gradient = (_view_as_real(tensor) for tensor in (parameter, parameter.grad))
                matrix = gradient.reshape(len(gradient) if gradient.ndim > 1 else 1, -1)
                update = _compute_update(self.state[parameter], matrix)
                if group["weight_decay"]:
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(update.view(weight.shape), alpha=group["lr"])


def _view_as_real(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def _compute_update(state: dict[str, Any], gradient: Tensor) -> Tensor:
    """Advance `state` by the (rows, columns) `gradient`. Bases and covariances are keyed by their axis."""
    if not state:
        axes = [axis for axis, length in enumerate(gradient.shape) if len(gradient) > 1 < length <= _MAX_AXIS_LENGTH]
        state["step_count"] = 0
        state["momentum"] = torch.zeros_like(gradient)
        state["variance"] = torch.zeros_like(gradient)
        state["covariances"] = {axis: gradient.new_zeros(2 * [gradient.shape[axis]]) for axis in axes}
        state["bases"] = {}
    state["step_count"] += 1
    step_count = state["step_count"]
    for axis, covariance in state["covariances"].items():
        rows = gradient.T if axis else gradient
        covariance.addmm_(rows, rows.T, beta=_VARIANCE_DECAY)
    if step_count <= _INITIAL_BASIS_STEPS or step_count % _BASIS_INTERVAL == 0:
        _update_bases(state)
    bases = state["bases"]
    momentum = _rotate(state["momentum"].lerp_(gradient, 1 - _MOMENTUM_DECAY), bases)
    variance = state["variance"].lerp_(_rotate(gradient, bases).square(), 1 - _VARIANCE_DECAY)
    bias_correction = (1 - _VARIANCE_DECAY**step_count) ** 0.5 / (1 - _MOMENTUM_DECAY**step_count)
    update = (momentum / variance.sqrt().add_(_EPSILON)).mul_(bias_correction).clamp_(-_MAX_UPDATE, _MAX_UPDATE)
    return _rotate(update, {axis: basis.T for axis, basis in bases.items()})


def _update_bases(state: dict[str, Any]) -> None:
    bases = {}
    for axis, covariance in state["covariances"].items():
        # "mps" has no float64. If training has diverged, the trainer reports that.
        _, eigenvectors = torch.linalg.eigh(covariance.cpu().double().nan_to_num(0, 0, 0))
        bases[axis] = eigenvectors.to(covariance)
    transitions = {axis: (basis.T @ bases[axis]).square() for axis, basis in state["bases"].items()}
    state["variance"] = _rotate(state["variance"], transitions)
    state["bases"] = bases


def _rotate(matrix: Tensor, bases: dict[int, Tensor]) -> Tensor:
    for axis, basis in bases.items():
        matrix = matrix @ basis if axis else basis.T @ matrix
    return matrix
