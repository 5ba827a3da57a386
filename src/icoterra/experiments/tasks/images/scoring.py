"""Scoring trained networks on images at given viewpoints."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from icoterra.experiments.tasks.batches import copy_to_device
from icoterra.grid.sphere import generate_fibonacci_points, view_frames
from icoterra.nn import ImageProjection
from icoterra.training.config import Precision
from icoterra.training.hardware import enable_autocast

_CELLS_PER_CPU_BATCH = 2**17  # so that activations stay in the cache
_CELLS_PER_GPU_BATCH = 2**21
_IMAGES_PER_RESIZE = 256


class ImageScores(NamedTuple):
    """Each array is (networks, views, images)."""

    correct: np.ndarray
    log_probability: np.ndarray  # of the true class


def prepare_images(pixels: np.ndarray, projection: ImageProjection) -> Tensor:
    """Convert (images, size, size, 3) bytes to floats in [0, 1], on the device of `projection` and at its size."""
    chunks = torch.tensor(pixels).permute(0, 3, 1, 2).split(_IMAGES_PER_RESIZE)
    return torch.cat([projection.resize_images(chunk.to(projection.centres).contiguous() / 255) for chunk in chunks])


def build_shared_views(image_count: int, view_count: int) -> np.ndarray:
    """Return (views, images, 3, 3) north-up frames that cover the sphere evenly, and are the same for every grid.

    Each image is seen once in each of `view_count` latitude bands of equal area.
    """
    points = generate_fibonacci_points(view_count * image_count).reshape(view_count, image_count, 2)
    permutations = np.random.default_rng(0).permuted(np.tile(np.arange(image_count), (view_count, 1)), axis=1)
    lon, lat = np.moveaxis(np.take_along_axis(points, permutations[..., None], axis=1), -1, 0)
    return view_frames(lon, lat)


@torch.inference_mode()
def score_images(
    networks: Sequence[nn.Module],
    projection: ImageProjection,
    images: Tensor,
    labels: np.ndarray,
    views: np.ndarray,
    precision: Precision = "float32",
) -> ImageScores:
    """Score each network on each image in each view. `views` is (views, images, 3, 3), or (views, 3, 3) for all."""
    device = images.device
    cells_per_batch = _CELLS_PER_CPU_BATCH if images.is_cpu else _CELLS_PER_GPU_BATCH
    batch_size = max(1, cells_per_batch // len(projection.centres))
    targets = torch.tensor(labels, dtype=torch.int64, device=device)
    shape = (len(networks), len(views), len(images))
    correct = images.new_empty(shape, dtype=torch.bool)
    log_probability = images.new_empty(shape)
    for view_index, frames in enumerate(copy_to_device(views, device, projection.centres.dtype)):
        for start in range(0, len(images), batch_size):
            batch = slice(start, start + batch_size)
            cells = projection(images[batch], frames if frames.ndim == 2 else frames[batch])
            with enable_autocast(device, precision):
                logits = torch.stack([network(cells) for network in networks]).float()
            correct[:, view_index, batch] = logits.argmax(dim=-1) == targets[batch]
            true_classes = targets[batch, None].expand(len(networks), -1, -1)
            log_probability[:, view_index, batch] = logits.log_softmax(dim=-1).gather(2, true_classes)[..., 0]
    return ImageScores(correct.cpu().numpy(), log_probability.cpu().numpy())
