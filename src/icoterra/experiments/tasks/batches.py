"""Moving batches to the training device without making the host wait for it."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from icoterra.arrays import to_float_array
from icoterra.errors import InputError

UNKNOWN_CLASS = -1


class DeviceBatch(NamedTuple):
    """Samples on the device. `has_inputs` stays on the host, so that reading it needs no synchronisation."""

    inputs: Tensor  # only of the samples that have inputs
    targets: Tensor  # of all samples; unknown for those without inputs
    has_inputs: list[bool]  # for each sample


def copy_to_device(values: Tensor | np.ndarray, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """Return `values` on `device`. The cast to `dtype` precedes the copy, since "mps" has no float64.

    A copy to CUDA goes through pinned memory: one from pageable memory would wait for all queued kernels.
    """
    tensor = torch.as_tensor(values, dtype=dtype)
    if device.type != "cuda" or not tensor.is_cpu:
        return tensor.to(device)
    # Always a new buffer, so that the caller may overwrite `values` while the copy is pending.
    staging = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True).copy_(tensor)
    return staging.to(device, non_blocking=True)


def to_input_tensor(values: Any) -> Tensor:
    """Convert the inputs of `Task.batch`. Masked values of any type become NaN."""
    return torch.as_tensor(to_float_array(values, np.float32) if np.ma.isMaskedArray(values) else values)


def to_target_tensor(values: Any) -> Tensor:
    """Convert the targets of `Task.batch`. Masked floats become NaN, and masked classes `UNKNOWN_CLASS`."""
    if np.ma.isMaskedArray(values) and values.dtype.kind != "f":
        return torch.as_tensor(np.ma.filled(values.astype(int), UNKNOWN_CLASS))
    return to_input_tensor(values)


def upload_batch(inputs: Tensor, targets: Tensor, device: torch.device) -> DeviceBatch:
    """Copy a batch to `device`, without the inputs of samples whose inputs are all NaN."""
    is_missing = inputs.isnan().flatten(1).all(dim=1).cpu()
    targets = targets.float() if targets.is_floating_point() else targets.long()
    if is_missing.any():
        inputs = inputs[~is_missing]
        targets = targets.clone()
        targets[is_missing] = math.nan if targets.is_floating_point() else UNKNOWN_CLASS
    return DeviceBatch(
        inputs=copy_to_device(inputs, device, torch.float32),
        targets=copy_to_device(targets, device),
        has_inputs=(~is_missing).tolist(),
    )


def check_output_shape(outputs: Tensor, expected_shape: tuple[int, ...]) -> None:
    if outputs.shape != expected_shape:
        raise InputError(
            f"This task needs outputs of shape {expected_shape}, and the network gives {tuple(outputs.shape)}."
        )


def insert_missing_outputs(outputs: Tensor, has_inputs: list[bool]) -> Tensor:
    """Give `outputs` a row of zeros for each sample without inputs. Stacking needs no indices on the device."""
    if all(has_inputs):
        return outputs
    computed_rows = iter(outputs.unbind())
    zeros = outputs.new_zeros(outputs.shape[1:])
    return torch.stack([next(computed_rows) if is_computed else zeros for is_computed in has_inputs])
