"""Input noise with the magnitude of the differences between climate data products."""

import torch
from torch import Tensor

# Standard deviations for temperature in K, and for the logarithms of precipitation and PET. The first two approximate
# those between CHELSA and CRU CL at 0.5°.
_ANNUAL_STD = (1.4, 0.35, 0.2)
_MONTHLY_STD = (0.85, 0.25, 0.1)
# Of a log-normal factor per location: products agree far better on plains than in mountains.
_LOG_SCALE_STD = 0.45


def perturb_normals(normals: Tensor, scale: float = 1, generator: torch.Generator | None = None) -> Tensor:
    """Return (locations, 3, 12) `normals` with noise. At `scale=1` it is as large as that between two products."""

    def draw_gaussian(month_count: int) -> Tensor:
        return torch.randn(len(normals), 3, month_count, generator=generator)

    annual_noise = torch.tensor(_ANNUAL_STD)[:, None] * draw_gaussian(1)
    monthly_noise = torch.tensor(_MONTHLY_STD)[:, None] * draw_gaussian(12)
    location_scale = scale * torch.exp(_LOG_SCALE_STD * draw_gaussian(1) - _LOG_SCALE_STD**2 / 2)
    noise = (annual_noise + monthly_noise) * location_scale
    return torch.cat([normals[:, :1] + noise[:, :1], normals[:, 1:] * noise[:, 1:].exp()], dim=1)
