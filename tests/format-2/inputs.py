"""The inputs for which `answers.npz` holds the outputs of 0.2.0, and the code of its network of a user's own."""

import numpy as np
import pandas as pd
import xarray as xr
from torch import nn


def build(grid, in_channels, out_channels):
    return nn.Sequential(nn.Conv1d(in_channels, 4, 1), nn.SiLU(), nn.Conv1d(4, out_channels, 1))


def generate_values(*shape):
    return np.sin(np.arange(np.prod(shape), dtype=np.float32) / 7).reshape(shape)


def build_series():
    axes = {
        "time": pd.date_range("2001", periods=40),
        "lat": np.arange(-75.0, 90, 30),
        "lon": np.arange(-165.0, 180, 30),
    }
    return xr.Dataset({"tas": (list(axes), 280 + generate_values(40, 6, 12), {"units": "K"})}, axes)


def generate_normals():
    """Return 600 climates without PET, from ice to novel heat. A third have no annual cycle, so the half-years tie."""
    rng = np.random.default_rng(0)
    cycle = np.cos((np.arange(12) - rng.integers(12, size=(2, 600, 1))) * np.pi / 6)
    tmp = rng.uniform(-25, 33, (600, 1)) + rng.uniform(-9, 18, (600, 1)).clip(0) * cycle[0]
    tmp += rng.normal(0, 0.1, tmp.shape)
    pre = np.exp(rng.uniform(0, 5.7, (600, 1))) * (1 + rng.uniform(0, 1, (600, 1)) * cycle[1])
    return np.stack([tmp, pre, np.full_like(tmp, np.nan)], axis=1).astype(np.float32)
