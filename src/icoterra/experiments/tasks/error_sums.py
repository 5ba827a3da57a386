"""The built-in error of a `Task`, from area-weighted sums that can be merged across batches and processes.

A location is a cell, a box of a lattice, or the whole sphere. The sums are:

    sample_errors    (samples, channels)  the squared error, or the misclassified area
    sample_scales    (samples, channels)  what that is a fraction of: the squared target, or the labelled area
    sample_areas     (samples, channels)  the area whose target is known
    class_areas      (classes,)           the area of each class; empty for a regression
    location_errors  (locations,)         the error, not weighted by area
    location_counts  (locations,)         the count of known targets

Classes have one channel. The errors of several networks have a leading axis of networks.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from icoterra.errors import InputError
from icoterra.experiments.tasks.base import Arrays

_PER_SAMPLE_PREFIX = "sample_"


def compute_error_sums(outputs: Tensor, targets: Tensor, areas: Tensor) -> Arrays:
    """Return the sums of one batch. The arguments are those of `Task.loss`, and the (locations,) `areas`."""
    if targets.is_floating_point():
        is_known = ~targets.isnan()
        scales = targets.nan_to_num().square()
        errors = (outputs - targets.nan_to_num()).square() * is_known
        class_areas = areas[:0]
    else:
        is_known = (targets >= 0)[:, None]
        scales = is_known
        errors = (outputs.argmax(dim=1) != targets)[:, None] & is_known
        # On the host, because a weighted bincount has no deterministic form on CUDA.
        labels = targets.clamp(min=0).ravel().cpu()
        class_areas = torch.bincount(labels, (is_known * areas).ravel().cpu(), outputs.shape[1])
    sums = {
        "sample_errors": errors.float() @ areas,
        "sample_scales": scales.float() @ areas,
        "sample_areas": is_known.float() @ areas,
        "class_areas": class_areas,
        "location_errors": errors.sum(dim=(0, 1)),
        "location_counts": is_known.sum(dim=(0, 1)),
    }
    return {name: values.cpu().double().numpy() for name, values in sums.items()}  # "mps" has no float64


def merge_sums(parts: Sequence[Arrays]) -> Arrays:
    """Concatenate the per-sample arrays of `parts`, and add the others."""
    merged = {}
    for name in parts[0]:
        values = [part[name] for part in parts]
        merged[name] = np.concatenate(values, axis=-2) if name.startswith(_PER_SAMPLE_PREFIX) else np.sum(values, 0)
    return merged


def find_scored_samples(sums: Arrays) -> np.ndarray:
    """Return the (samples,) mask of those with a known target."""
    return np.asarray(sums["sample_areas"].any(axis=-1))


def select_samples(sums: Arrays, mask: np.ndarray) -> Arrays:
    return sums | {name: values[..., mask, :] for name, values in sums.items() if name.startswith(_PER_SAMPLE_PREFIX)}


def get_error_exponent(sums: Arrays) -> float:
    """Return the power that turns a ratio of sums into the error: the square root for a regression."""
    return 1 if _has_classes(sums) else 0.5


def compute_sample_errors(sums: Arrays) -> np.ndarray:
    """Return (..., samples) values whose mean is the error: its first-order expansion, from which intervals follow."""
    errors = sums["sample_errors"].sum(axis=-1)
    scales = sums["sample_scales"].sum(axis=-1)
    if not scales.any():
        raise InputError(
            f"The validation and test samples each need a known, non-zero target; all targets of {len(scales)} "
            "samples are unknown or zero."
        )
    exponent = get_error_exponent(sums)
    mean = errors.mean(axis=-1, keepdims=True)
    deviations = errors / np.where(mean > 0, mean, 1) - scales / scales.mean()
    return (mean / scales.mean()) ** exponent * (1 + exponent * deviations)


def compute_chance_error(sums: Arrays) -> float:
    """Return the error of predicting the most common class, or zero in a regression."""
    return 1 - sums["class_areas"].max() / sums["class_areas"].sum() if _has_classes(sums) else 1


def compute_location_errors(sums: Arrays) -> np.ndarray:
    """Return the (locations,) mean over networks and samples, before `get_error_exponent`; NaN if never known."""
    mean_scale = sums["sample_scales"].sum() / sums["sample_areas"].sum()
    counts = np.where(sums["location_counts"] > 0, sums["location_counts"], np.nan)
    return sums["location_errors"].mean(axis=0) / counts / mean_scale


def _has_classes(sums: Arrays) -> bool:
    return len(sums["class_areas"]) > 0
