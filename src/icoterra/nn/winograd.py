"""A 3 × 3 convolution by Winograd's minimal filtering (Lavin and Gray 2016), as three matrix products.

A 4 × 4 tile of outputs takes 36 multiplications per pair of channels instead of 144, and a 2 × 2 tile 16 instead
of 36. cuDNN does this by itself, but PyTorch's CPU kernels do not.
"""

from functools import cache, partial
from itertools import product

import numpy as np
import torch
from torch import Tensor

from icoterra.nn.linear import apply_linear_map

# Where the polynomials are evaluated, besides infinity. Small values keep the rounding error small.
_EVALUATION_POINTS = {2: (0, 1, -1), 4: (0, 1, -1, 0.5, -2)}
_TILES_PER_CHUNK = 320  # so that the products stay in the CPU cache


def choose_tile_size(in_channels: int, out_channels: int, side: int) -> int:
    """Return the side of an output tile, or 0 if the transforms would cost more than they save."""
    channels = min(in_channels, out_channels)
    if side % 4 == 0 and channels >= 64:
        return 4
    if side % 2 == 0 and channels >= 256:
        return 2
    return 0


@cache
def _compute_transforms(tile_size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the transforms of the flattened input tile, kernel and output tile. They are Toom–Cook's, transposed."""

    def build_evaluation_matrix(term_count: int) -> np.ndarray:
        finite_points = np.vander(_EVALUATION_POINTS[tile_size], term_count, increasing=True)
        return np.vstack([finite_points, np.eye(term_count)[-1]])

    for_input = np.linalg.inv(build_evaluation_matrix(tile_size + 2)).T
    for_kernel = build_evaluation_matrix(3)
    for_output = build_evaluation_matrix(tile_size).T
    return np.kron(for_input, for_input), np.kron(for_kernel, for_kernel), np.kron(for_output, for_output)


def transform_kernel(weight: Tensor, tile_size: int) -> Tensor:
    """Map (out_channels, in_channels, 3, 3) to ((tile_size + 2)², out_channels, in_channels)."""
    taps = weight.permute(2, 3, 0, 1).reshape(9, -1)
    _, kernel_transform, _ = _compute_transforms(tile_size)
    return (weight.new_tensor(kernel_transform) @ taps).view(-1, *weight.shape[:2])


def apply_convolution(padded: Tensor, kernel: Tensor, bias: Tensor | None, tile_size: int) -> Tensor:
    """Return `conv2d` of channels-last (images, in_channels, side + 2, side + 2), by a transformed kernel."""
    image_count, in_channels, padded_side, _ = padded.shape
    side = padded_side - 2
    tiles_per_side = side // tile_size
    input_transform, _, output_transform = map(padded.new_tensor, _compute_transforms(tile_size))
    extract_tiles = partial(_extract_tiles, tile_size=tile_size)
    add_tiles = partial(_add_tiles, tile_size=tile_size)
    outputs = []
    for images in padded.permute(0, 2, 3, 1).split(max(1, _TILES_PER_CHUNK // tiles_per_side**2)):
        tiles = apply_linear_map(images, extract_tiles, add_tiles).reshape(len(kernel), -1)
        products = (input_transform @ tiles).view(len(kernel), -1, in_channels) @ kernel.mT
        output_tiles = output_transform @ products.flatten(1)
        output_tiles = output_tiles.view(tile_size, tile_size, len(images), tiles_per_side, tiles_per_side, -1)
        outputs.append(output_tiles.permute(2, 3, 0, 4, 1, 5))
    result = torch.cat(outputs).reshape(image_count, side, side, -1)
    if bias is not None:
        result.add_(bias)
    return result.permute(0, 3, 1, 2)


def _extract_tiles(images: Tensor, tile_size: int) -> Tensor:
    """Map (images, side + 2, side + 2, channels) to (span, span, images, tile rows, tile columns, channels)."""
    span = tile_size + 2
    pixels = torch.arange(images.shape[:3].numel(), device=images.device).view(images.shape[:3])
    pixels = pixels.unfold(1, span, tile_size).unfold(2, span, tile_size).permute(3, 4, 0, 1, 2)
    return images.flatten(0, 2).index_select(0, pixels.ravel()).unflatten(0, pixels.shape)


def _add_tiles(tiles: Tensor, tile_size: int) -> Tensor:
    """Apply the transpose of `_extract_tiles`: sum the tiles where they overlap."""
    _, _, image_count, tiles_per_side, _, channels = tiles.shape
    padded_side = tiles_per_side * tile_size + 2
    images = tiles.new_zeros(image_count, padded_side, padded_side, channels)
    overlapping = images.unfold(1, tile_size + 2, tile_size).unfold(2, tile_size + 2, tile_size)
    overlapping = overlapping.permute(4, 5, 0, 1, 2, 3)
    # Within each of these four parts, no two tiles overlap.
    for rows, columns in product([slice(tile_size), slice(tile_size, None)], repeat=2):
        overlapping[rows, columns].add_(tiles[rows, columns])
    return images
