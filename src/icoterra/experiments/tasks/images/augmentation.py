"""Random augmentation of training images, and of their positions on the sphere."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from icoterra.experiments.tasks.batches import copy_to_device
from icoterra.grid.sphere import view_frames


def draw_views(rng: np.random.Generator, count: int, flips: bool, roll: bool) -> np.ndarray:
    """Return (count, 3, 3) frames, uniform over the sphere. The viewpoints do not depend on `flips` or `roll`."""
    lon, angle = rng.uniform(-180, 180, (2, count))
    lat = np.degrees(np.arcsin(rng.uniform(-1, 1, count)))
    frames = view_frames(lon, lat, angle if roll else 0)
    axis_signs = rng.choice([-1, 1], (count, 2, 1))
    if flips:
        frames[:, :2] *= axis_signs
    return frames


def augment_images(images: Tensor, rng: np.random.Generator, crop: float, jitter: float) -> Tensor:
    """Crop each side of (batch, 3, size, size) `images` to a fraction between `crop` and 1, and resize it back.

    Brightness, contrast and saturation change by factors of up to exp(`jitter`), and each colour by exp(`jitter` / 4).
    """
    if crop < 1:
        scales = rng.uniform(crop, 1, (len(images), 2, 1))
        offsets = (1 - scales) * rng.uniform(-1, 1, scales.shape)
        transforms = copy_to_device(np.concatenate([np.eye(2) * scales, offsets], axis=2), images.device, images.dtype)
        coordinates = functional.affine_grid(transforms, list(images.shape), align_corners=False)
        images = functional.grid_sample(images, coordinates, padding_mode="border", align_corners=False)
    if jitter:
        log_factors = copy_to_device(rng.uniform(-jitter, jitter, (len(images), 6, 1, 1)), images.device, images.dtype)
        brightness, contrast, saturation, colour = torch.split(log_factors, [1, 1, 1, 3], dim=1)
        images = images.mean(dim=1, keepdim=True).lerp(images, saturation.exp())
        images = images.mean(dim=(1, 2, 3), keepdim=True).lerp(images, contrast.exp())
        images = (images * (brightness + colour / 4).exp()).clamp(0, 1)
    return images
