"""Applying a saved network to new inputs."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import xarray as xr
from torch import nn

from icoterra.arrays import to_float_array
from icoterra.errors import InputError, format_truncated_list, prefix_errors
from icoterra.experiments.bundle import ModelBundle, get_bundle, load_bundle
from icoterra.experiments.tasks.fields.encoding import FieldEncoding
from icoterra.experiments.tasks.fields.prediction import FieldPredictor
from icoterra.experiments.tasks.images.scoring import prepare_images
from icoterra.fields.regridder import build_cell_coordinates
from icoterra.grid.sphere import generate_fibonacci_points, view_frames
from icoterra.io.images import expand_image_paths, read_image
from icoterra.io.pixels import check_brightness
from icoterra.io.time_series import resolve_sources
from icoterra.nn import ImageProjection
from icoterra.nn.networks.base import prepare_for_inference
from icoterra.registry import load_component

FORMAT = 1
_INPUT_KINDS = ("images", "fields", "cells")
_VIEWS_PER_IMAGE = 8  # their probabilities are averaged
_CELLS_PER_BATCH = 2**17
_IMAGES_PER_BATCH = 1024


def predict(
    model: Path | str | nn.Module,
    files: Path | str | xr.Dataset | Sequence[Path | str | xr.Dataset],
    network: Callable[..., nn.Module] | str | None = None,
    *,
    accept_changed_code: bool = False,
    steps: int | None = None,
    start: str | None = None,
) -> pd.DataFrame | xr.Dataset:
    """Apply a trained network to new files.

    Args:
        model: A file such as `build/train/fuller-images/fold-0.safetensors`, or a network from `compare_grids`.
        files: What its task takes. For images: image files or directories. For fields: a series with the same variables
            on the same lattice, also as a glob pattern or a Dataset. For any other task: `.npy` arrays of shape
            (samples, in_channels, cells).
        network: If it is a saved network of your own: the function that builds it, or `my_model.py:build`.
        accept_changed_code: Use that function even if it now gives other outputs than when the network was saved.
        steps: For fields: the steps of the forecast from each start.
        start: For fields: the earliest start, such as `"2026-05-17T06"`. By default, every step of the series is one.

    Returns:
        For images, a DataFrame with each `file`, its `class`, and each class's probability. For fields, a Dataset of
        the targets in their own units, on the series' own coordinates. With `steps`, it has the dimensions `time`, of
        the start, and `prediction_timedelta`, and the coordinate `valid_time`; without, its times are those that it is
        valid for. Otherwise, a Dataset with the `output`. An output is NaN where its inputs are wholly missing.

    Example:
        >>> icoterra.predict("build/train/fuller-images/fold-0.safetensors", "new_images/")
    """
    if isinstance(model, nn.Module):
        predictor = Predictor(get_bundle(model))
    else:
        predictor = load_predictor(Path(model), network, accept_changed_code)
    input_kind = predictor.usage["inputs"]
    if input_kind == "fields":
        sources = resolve_sources(files)
        names = ["Dataset" if isinstance(source, xr.Dataset) else source for source in sources]
        result = predictor.fields.predict_series(sources, steps, start)
        return result.assign_attrs(icoterra_format=FORMAT, inputs=format_truncated_list(names, 3))
    if steps is not None or start is not None:
        raise InputError(f"steps and start are for a network of the task fields; this one takes {input_kind}.")
    items = [files] if isinstance(files, Path | str | xr.Dataset) else files
    if any(isinstance(item, xr.Dataset) for item in items):
        raise InputError(f"files must be paths for a network that takes {input_kind}; got a Dataset.")
    return _FILE_PREDICTORS[input_kind](predictor, [Path(str(item)) for item in items])


class Predictor:
    """Applies a saved network to arrays."""

    def __init__(self, bundle: ModelBundle) -> None:
        self.grid = bundle.grid
        self.usage = bundle.usage
        self._arrays = bundle.arrays
        self.batch_size = max(1, _CELLS_PER_BATCH // len(self.grid))
        self._network = prepare_for_inference(bundle.network)

    def predict_images(self, pixels: np.ndarray) -> np.ndarray:
        """Map (images, height, width, 3) bytes to (images, classes) probabilities."""
        check_brightness(pixels.max(axis=(1, 2, 3)))
        return self.classify_pixels(pixels)

    @torch.no_grad()
    def classify_pixels(self, pixels: np.ndarray) -> np.ndarray:
        """As `predict_images`, for one batch of a set whose brightness the caller checks as a whole."""
        projection = ImageProjection(self.grid, self.usage["fov"], getattr(self._network, "masked", False))
        views = torch.tensor(view_frames(*generate_fibonacci_points(_VIEWS_PER_IMAGE).T))
        probabilities = [
            torch.stack([self._network(projection(batch, view)).softmax(dim=1) for view in views]).mean(dim=0)
            for batch in prepare_images(pixels, projection).split(self.batch_size)
        ]
        return torch.cat(probabilities).numpy()

    @torch.no_grad()
    def predict_cells(self, inputs: np.ndarray) -> np.ndarray:
        """Return the network's outputs for (samples, in_channels, cells) `inputs`."""
        in_channels = self.usage["in_channels"]
        if inputs.shape[1:] != (in_channels, len(self.grid)):
            raise InputError(
                f"inputs must have the shape (samples, {in_channels}, {len(self.grid)}); got {inputs.shape}"
            )
        inputs = to_float_array(inputs, np.float32)
        outputs = torch.cat([self._network(batch) for batch in torch.tensor(inputs).split(self.batch_size)]).numpy()
        outputs[np.isnan(inputs).all(axis=(1, 2))] = np.nan
        return outputs

    @cached_property
    def fields(self) -> FieldPredictor:
        """Applies a network of the task `fields`."""
        return FieldPredictor(self._network, self.grid, FieldEncoding.from_stored(self.usage, self._arrays))


def load_predictor(
    model: Path, network: Callable[..., nn.Module] | str | None = None, accept_changed_code: bool = False
) -> Predictor:
    """Open the saved network `model`. The arguments are those of `predict`."""
    network_factory = load_component("network", network) if isinstance(network, str) else network
    bundle = load_bundle(model, network_factory, accept_changed_code)
    input_kind = bundle.usage.get("inputs")
    if input_kind not in _INPUT_KINDS:
        raise InputError(
            f"{model}: the kind of its inputs must be one of {', '.join(_INPUT_KINDS)}; got {input_kind!r}. "
            "A newer version of icoterra may have saved it."
        )
    return Predictor(bundle)


def _predict_image_files(predictor: Predictor, paths: list[Path]) -> pd.DataFrame:
    files = expand_image_paths(paths)
    batches = []
    maxima = []
    has_16_bits = []
    for start in range(0, len(files), _IMAGES_PER_BATCH):
        images = [read_image(file, predictor.usage["size"]) for file in files[start : start + _IMAGES_PER_BATCH]]
        maxima += [image.pixels.max() for image in images]
        has_16_bits += [image.has_16_bits for image in images]
        batches.append(predictor.classify_pixels(np.stack([image.pixels for image in images])))
    with prefix_errors(format_truncated_list(paths, 3)):
        check_brightness(np.array(maxima), has_16_bits)
    probabilities = np.concatenate(batches)
    classes = np.array(predictor.usage["classes"])
    table = pd.DataFrame({"file": list(map(str, files)), "class": classes[probabilities.argmax(axis=1)]})
    return table.join(pd.DataFrame(probabilities, columns=[f"probability_{name}" for name in classes]))


def _predict_array_files(predictor: Predictor, paths: list[Path]) -> xr.Dataset:
    file_outputs = []
    for path in paths:
        if path.suffix.lower() != ".npy":
            raise InputError(f"{path}: this network takes .npy arrays of shape (samples, channels, cells).")
        with prefix_errors(path):
            file_outputs.append(predictor.predict_cells(np.load(path, allow_pickle=False)))
    outputs = np.concatenate(file_outputs)
    coords: dict[str, Any] = {"channel": predictor.usage["classes"] or range(outputs.shape[1])}
    if outputs.ndim == 3:
        coords |= build_cell_coordinates(predictor.grid)
    dims = ("sample", "channel", "cell")[: outputs.ndim]
    return xr.Dataset({"output": (dims, outputs)}, coords, {"icoterra_format": FORMAT})


# By the stored kind of a network's inputs.
_FILE_PREDICTORS: dict[str, Callable[[Predictor, list[Path]], pd.DataFrame | xr.Dataset]] = {
    "images": _predict_image_files,
    "cells": _predict_array_files,
}
