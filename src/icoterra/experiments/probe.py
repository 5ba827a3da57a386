"""A saved network's outputs on fixed inputs, which show whether its code still computes the same function."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

_MAX_STORED_VALUES = 4096
_TOLERANCE = 1e-3  # of the outputs' standard deviation; processors and library versions differ by far less
_ROUND_OFF = 1e-5  # of each output


def compute_probe(network: nn.Module, in_channels: int, cell_count: int) -> np.ndarray:
    """Return a sample of the outputs of `network`, in evaluation mode, for one positive and one signed input."""
    # RandomState's stream is fixed for all versions of NumPy, unlike Generator's.
    uniform = np.random.RandomState(0).uniform(size=(2, in_channels, cell_count))
    uniform[1] = 6 * uniform[1] - 3
    device = next(network.parameters(), torch.empty(0)).device
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        outputs = network.eval()(torch.tensor(uniform, dtype=torch.float32, device=device))
    values = outputs.float().cpu().numpy().ravel()
    return values[np.linspace(0, len(values) - 1, min(len(values), _MAX_STORED_VALUES)).astype(int)]


def create_probe(network: nn.Module, in_channels: int, cell_count: int) -> np.ndarray | None:
    """As `compute_probe`; None if `network` rejects such inputs, or does not give the same outputs twice."""
    try:
        first, second = (compute_probe(network, in_channels, cell_count) for _ in range(2))
    except Exception:  # it is the user's code, and its trained weights must be saved whatever it raises
        return None
    return first if is_same_probe(first, second) else None


def is_same_probe(stored: np.ndarray, current: np.ndarray) -> bool:
    finite = stored[np.isfinite(stored)]
    tolerance = _TOLERANCE * finite.std() if len(finite) else 0
    return stored.shape == current.shape and np.allclose(current, stored, _ROUND_OFF, tolerance, equal_nan=True)


def list_layers(network: nn.Module) -> dict[str, str]:
    """Return each layer's class and settings, by its name."""
    return {name: f"{type(layer).__name__}({layer.extra_repr()})" for name, layer in network.named_modules()}


def describe_layer_change(stored: Mapping[str, Any], current: Mapping[str, str]) -> str:
    """Name the first difference between two results of `list_layers`."""
    for name in {**stored, **current}:
        if stored.get(name) != current.get(name):
            return f"layer {name or '(top)'} was {stored.get(name, 'absent')}, and is {current.get(name, 'absent')}"
    return "its layers are the same, so a forward method or a file that it reads has changed"
