"""Van's convolution block: circular padding of the months, convolution, batch norm, ReLU and pooling over the year."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


class SeasonalPooling(nn.Module):
    """Maps (batch, rows, 12) to (batch, 2 × kernels × (rows − 2)): the maxima over the months, then the means.

    A kernel covers three rows and three months. `forward` is a faster equivalent of `forward_reference`: the
    convolution is linear, so its batch statistics follow from those of its nine inputs, and the batch norm folds into
    its weights.
    """

    def __init__(self, row_count: int, kernel_count: int) -> None:
        super().__init__()
        self.out_features = 2 * kernel_count * (row_count - 2)
        self.convolution = nn.Conv2d(1, kernel_count, 3, bias=False)  # the batch norm would cancel a bias
        self.norm = nn.BatchNorm2d(kernel_count)

    def forward_reference(self, x: Tensor) -> Tensor:
        """Compute the block from standard layers. This is its definition, and the tests' oracle."""
        padded = functional.pad(x, (1, 1), mode="circular")
        activations = self.norm(self.convolution(padded[:, None])).relu()
        return torch.cat([activations.amax(dim=3).mT.flatten(1), activations.mean(dim=3).mT.flatten(1)], dim=1)

    def forward(self, x: Tensor) -> Tensor:
        batch_last = x.permute(1, 2, 0)  # so that every operation runs along contiguous memory
        padded = torch.cat([batch_last[:, -1:], batch_last, batch_last[:, :1]], dim=1)
        patches = _PatchExtraction.apply(padded)
        weight = self.convolution.weight.flatten(1)
        mean, variance = self._compute_statistics(weight, patches)
        scale = self.norm.weight * torch.rsqrt(variance + self.norm.eps)
        folded_weight = torch.cat([weight * scale[:, None], (self.norm.bias - mean * scale)[:, None]], dim=1)
        kernel_count = len(folded_weight)
        pooled = _ReluPooling.apply((folded_weight @ patches).view(kernel_count, 12, -1))
        return pooled.view(2, kernel_count, -1, len(x)).transpose(1, 2).reshape(self.out_features, len(x)).T

    def _compute_statistics(self, weight: Tensor, patches: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and variance that the batch norm uses. In training mode, update its running statistics."""
        norm = self.norm
        assert norm.running_mean is not None and norm.running_var is not None
        if not self.training:
            return norm.running_mean, norm.running_var
        patch_count = patches.shape[1]
        moments = weight @ (patches @ patches.T)[:-1] / patch_count  # the last row of `patches` is all ones
        mean = moments[:, -1]
        variance = ((moments[:, :-1] * weight).sum(dim=1) - mean**2).clamp(min=0)
        with torch.no_grad():
            norm.running_mean.lerp_(mean, norm.momentum or 0)
            norm.running_var.lerp_(variance * patch_count / (patch_count - 1), norm.momentum or 0)
        return mean, variance


class _PatchExtraction(torch.autograd.Function):
    """Maps (rows, 14, batch) to (10, 12 × (rows − 2) × batch): the inputs of each kernel tap, then a row of ones."""

    @staticmethod
    def forward(ctx: Any, padded: Tensor) -> Tensor:
        ctx.shape = padded.shape
        windows = padded.unfold(0, 3, 1).unfold(1, 3, 1).permute(3, 4, 1, 0, 2)
        patches = padded.new_empty(10, windows[0, 0].numel())
        patches[:-1].view(windows.shape).copy_(windows)
        patches[-1] = 1
        return patches

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> Tensor:
        row_count, _, batch_size = ctx.shape
        grad_input = grad_output.new_zeros(ctx.shape)
        tap_gradients = grad_output[:-1].view(9, 12, row_count - 2, batch_size).transpose(1, 2)
        for tap, tap_gradient in enumerate(tap_gradients):
            row, month = divmod(tap, 3)
            grad_input[row : row + row_count - 2, month : month + 12] += tap_gradient
        return grad_input


class _ReluPooling(torch.autograd.Function):
    """Maps (kernels, 12, n) to (2, kernels, n): the maximum and the mean over the months, after a ReLU."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        activations = x.relu()
        maxima = activations.amax(dim=1)
        ctx.save_for_backward(activations, maxima)
        return torch.stack([maxima, activations.mean(dim=1)])

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> Tensor:
        activations, maxima = ctx.saved_tensors
        # One buffer holds first the mask of the maxima, and then the gradient.
        buffer = torch.eq(activations, maxima[:, None], out=torch.empty_like(activations))
        grad_per_maximum = grad_output[0] / buffer.sum(dim=1)  # saturated months often tie, and split the gradient
        torch.addcmul(grad_output[1, :, None] / 12, buffer, grad_per_maximum[:, None], out=buffer)
        return torch.ops.aten.threshold_backward.grad_input(buffer, activations, 0, grad_input=buffer)
