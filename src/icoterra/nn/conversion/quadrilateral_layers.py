"""Kernel calls on four-sided cells: the flat operation on each face with its halo, so weights keep their meaning."""

import torch
from torch import Tensor
from torch.nn import functional

from icoterra.grid import Grid
from icoterra.nn.conversion.calls import KernelCall
from icoterra.nn.conversion.validation import get_halo_width, get_window_margins
from icoterra.nn.faces import GridLayer, join_faces
from icoterra.nn.halo import SphereHalo


class FaceOperation(GridLayer):
    """Applies `_apply_flat` to each face with its halo. It holds no weights: they come with each call."""

    def __init__(self, grid: Grid, call: KernelCall) -> None:
        super().__init__(grid)
        self.call = call
        self.width = get_halo_width(call, grid)
        self.halo = SphereHalo(grid, self.width) if self.width else None

    def forward(self, x: Tensor, *tensors: Tensor | None) -> Tensor:
        if self.halo is None:  # no window crosses from one face to the next
            return self._apply_flat(x, *tensors)
        return join_faces(self._apply_flat(self.halo(x), *tensors), self.faces)

    def _apply_flat(self, images: Tensor, *tensors: Tensor | None) -> Tensor:
        raise NotImplementedError

    def _crop_halo(self, images: Tensor) -> Tensor:
        """Keep the part of the halo that the flat call's padding covered, so that windows start where they did."""
        left, right, top, bottom = (self.width - max(margin, 0) for margin in get_window_margins(self.call))
        return images[:, :, top : images.shape[2] - bottom, left : images.shape[3] - right]

    def _compute_coverage(self, like: Tensor) -> Tensor:
        """Return (faces, 1, padded side, padded side): 0 in the halo's corners where three faces meet, else 1."""
        assert self.halo is not None
        return self.halo(like.new_ones(1, 1, *self.layout_shape))

    def _split_samples(self, images: Tensor) -> Tensor:
        """(batch × faces, …) → (batch, faces, …), against which a table of the faces broadcasts."""
        return images.unflatten(0, (images.shape[0] // self.faces, self.faces))


class FaceConvolution(FaceOperation):
    def _apply_flat(self, images: Tensor, *tensors: Tensor | None) -> Tensor:
        weight, bias = tensors
        assert weight is not None
        call = self.call
        if call.kind == "convolution":
            return functional.conv2d(self._crop_halo(images), weight, bias, call.stride, 0, call.dilation, call.groups)
        # A transposed convolution's padding crops its output, so more of it removes the halo.
        left, _, top, _ = call.padding
        padding = (top + self.width * call.stride[0], left + self.width * call.stride[1])
        return functional.conv_transpose2d(
            images, weight, bias, call.stride, padding, call.output_padding, call.groups, call.dilation
        )


class FacePooling(FaceOperation):
    """The empty corners of the halo take no part in a maximum or a mean."""

    def _apply_flat(self, images: Tensor, *tensors: Tensor | None) -> Tensor:
        if self.halo is None:
            return self._pool(images)
        coverage = self._compute_coverage(images)
        if self.call.mode == "max":
            return self._pool(self._split_samples(images).masked_fill(coverage == 0, -torch.inf).flatten(0, 1))
        return (self._split_samples(self._pool(images)) / self._pool(coverage)).flatten(0, 1)

    def _pool(self, images: Tensor) -> Tensor:
        call = self.call
        if call.mode == "max":
            return functional.max_pool2d(self._crop_halo(images), call.kernel, call.stride, 0, call.dilation)
        return functional.avg_pool2d(self._crop_halo(images), call.kernel, call.stride)


class FaceResampling(FaceOperation):
    """Interpolation, adaptive pooling and pixel shuffles. The weights beside an empty corner are scaled to sum to 1."""

    def _apply_flat(self, images: Tensor, *tensors: Tensor | None) -> Tensor:
        if self.halo is None:
            return self._resample(images)
        coverage = self._resample(self._compute_coverage(images))
        return (self._split_samples(self._resample(images)) / coverage).flatten(0, 1)

    def _resample(self, images: Tensor) -> Tensor:
        call = self.call
        scale = call.scale[0]
        factor = round(max(scale, 1 / scale))
        if call.kind == "pixel shuffle":
            return (functional.pixel_shuffle if scale > 1 else functional.pixel_unshuffle)(images, factor)
        if call.kind == "adaptive pooling":
            return (functional.max_pool2d if call.mode == "max" else functional.avg_pool2d)(images, factor)
        resampled = functional.interpolate(images, scale_factor=scale, mode=call.mode)
        border = self.width * factor
        return resampled[:, :, border:-border, border:-border] if border else resampled
