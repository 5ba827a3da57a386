"""A classifier's two networks as stored arrays, evaluated in NumPy: importing torch takes longer than most inputs.

The torch modules are the definition. They also serve every case that has no `blend_width`, where a tie between the
half-years depends on the order of summation. Activations are (units, batch), with a last row of ones for the biases.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from icoterra.climate.models.constants import PET_SCALE_MM, Layer
from icoterra.climate.rules import APRIL_TO_SEPTEMBER

if TYPE_CHECKING:
    from torch import nn

    from icoterra.climate.models.networks import ClimateNetwork
    from icoterra.climate.models.pet import PetEstimator

Arrays: TypeAlias = dict[str, np.ndarray]  # a module's state dict
_BATCH_SIZE = 512  # so that a layer's activations stay in the cache
_NORM_EPSILON = 1e-5  # torch's default


@dataclass(frozen=True)
class StoredNetwork:
    """A `ClimateNetwork` in evaluation mode."""

    arrays: Arrays
    settings: dict[str, Any]

    @classmethod
    def from_module(cls, network: "ClimateNetwork") -> "StoredNetwork":
        return cls(_export_arrays(network), network.settings.model_dump())

    def predict(self, normals: np.ndarray, layer: Layer = "cover") -> np.ndarray:
        """As `ClimateNetwork.predict`."""
        blend_width = self.settings.get("blend_width")  # only an ensemble has one
        if layer != "cover" or not blend_width:
            return self._module.predict(normals, layer)
        return _blend_alignments(self._predict_cover, normals, blend_width)

    @cached_property
    def _module(self) -> "ClimateNetwork":
        from icoterra.climate.models.networks import ClimateNetwork
        from icoterra.climate.models.settings import parse_network_settings

        network = ClimateNetwork(parse_network_settings(self.settings))
        _import_arrays(network, self.arrays)
        return network

    @cached_property
    def _matrices(self) -> list[np.ndarray]:
        """Each layer's (members, outputs, inputs + 1) matrix."""
        linear_indices = range(1, 3 * len(self.settings["hidden"]), 3)
        hidden = [_fold_layer(self.arrays, f"hidden.{index}", f"hidden.{index + 1}") for index in linear_indices]
        return [*hidden, _fold_layer(self.arrays, "output")]

    def _encode(self, normals: np.ndarray) -> np.ndarray:
        """Return the (12 × rows + 1, batch) activations of `ThresholdRows`."""
        rows: list[tuple[int, np.ndarray]] = []  # each with the rank of its threshold
        for quantity, values in zip(("temperature", "water", "water"), normals, strict=True):
            thresholds = self.arrays[f"encoder.1.{quantity}.thresholds"][:, None, None]
            widths = self.arrays[f"encoder.1.{quantity}.widths"][:, None, None]
            rows += enumerate(2 / _compute_reciprocal_sigmoid((values - thresholds) * (2 / widths)) - 1)
        sorted_rows = [row for _, row in sorted(rows, key=lambda ranked_row: ranked_row[0])]
        return np.concatenate([*sorted_rows, np.ones_like(normals[0, :1])])

    def _predict_cover(self, normals: np.ndarray, is_shifted: np.ndarray) -> np.ndarray:
        encoded = self._encode(_shift_half_year(normals, is_shifted))
        *hidden_matrices, output_matrix = self._matrices
        buffers = [np.ones((matrix.shape[1] + 1, len(is_shifted)), np.float32) for matrix in hidden_matrices]
        zeros = [np.zeros_like(buffer) for buffer in buffers]  # NumPy's maximum is slower with a scalar
        logits = np.empty((*output_matrix.shape[:2], len(is_shifted)), np.float32)
        for member, feature_indices in enumerate(self.arrays["hidden.0.chosen"]):
            activations = encoded[np.append(feature_indices, -1)]
            for matrix, buffer, zero in zip(hidden_matrices, buffers, zeros, strict=True):
                np.matmul(matrix[member], activations, out=buffer[:-1])
                activations = np.maximum(buffer, zero, out=buffer)
            np.matmul(output_matrix[member], activations, out=logits[member])
        exponentials = np.exp(logits - logits.max(axis=1, keepdims=True))
        return (exponentials / exponentials.sum(axis=1, keepdims=True)).mean(axis=0)


@dataclass(frozen=True)
class StoredPetEstimator:
    """A `PetEstimator` in evaluation mode."""

    arrays: Arrays
    blend_width: float

    @classmethod
    def from_module(cls, estimator: "PetEstimator") -> "StoredPetEstimator":
        return cls(_export_arrays(estimator), estimator.blend_width)

    def fill_missing_pet(self, normals: np.ndarray) -> np.ndarray:
        """As `PetEstimator.fill_missing_pet`."""
        if not self.blend_width:
            return self._module.fill_missing_pet(normals)
        filled = normals.astype(np.float32)
        is_missing = np.isnan(normals[:, 2]).any(axis=1)
        filled[is_missing, 2] = _blend_alignments(self._estimate_pet, filled[is_missing, :2], self.blend_width)
        return filled

    @cached_property
    def _module(self) -> "PetEstimator":
        from icoterra.climate.models.pet import PetEstimator

        estimator = PetEstimator(self.blend_width)
        _import_arrays(estimator, self.arrays)
        return estimator

    @cached_property
    def _matrices(self) -> list[np.ndarray]:
        """Each layer's (outputs, inputs + 1) matrix."""
        hidden = [_fold_layer(self.arrays, f"layers.{index}", f"layers.{index + 1}") for index in (1, 4, 7)]
        return [*hidden, _fold_layer(self.arrays, "layers.10")]

    def _estimate_pet(self, normals: np.ndarray, is_shifted: np.ndarray) -> np.ndarray:
        tmp, pre = _shift_half_year(normals, is_shifted)
        log_pre = np.log(pre + 5)
        anomalies = [np.arcsinh(values - values.mean(axis=0)) for values in (tmp, log_pre)]
        features = np.concatenate([tmp, log_pre, *anomalies])
        features -= self.arrays["layers.0.running_mean"][:, None]
        features /= np.sqrt(self.arrays["layers.0.running_var"][:, None] + _NORM_EPSILON)
        activations = np.concatenate([features, np.ones_like(tmp[:1])])
        *hidden_matrices, output_matrix = self._matrices
        for matrix in hidden_matrices:
            linear = matrix @ activations
            activations = np.empty((len(matrix) + 1, len(is_shifted)), np.float32)
            activations[-1] = 1
            np.divide(linear, _compute_reciprocal_sigmoid(linear), out=activations[:-1])  # SiLU
        aligned_pet = PET_SCALE_MM * np.logaddexp(0, 10 * (output_matrix @ activations)) / 10
        return _shift_half_year(aligned_pet, is_shifted)


def _export_arrays(module: "nn.Module") -> Arrays:
    return {name: tensor.cpu().numpy().copy() for name, tensor in module.state_dict().items()}


def _import_arrays(module: "nn.Module", arrays: Arrays) -> None:
    import torch

    module.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})


def _fold_layer(arrays: Arrays, linear_name: str, norm_name: str | None = None) -> np.ndarray:
    """Return the (..., outputs, inputs + 1) matrix of a linear layer, followed by the batch norm `norm_name`."""
    weight = arrays[f"{linear_name}.weight"].astype(float)

    def get_column(name: str) -> np.ndarray:
        return arrays[name].astype(float).reshape(*weight.shape[:-1], 1)

    bias = get_column(f"{linear_name}.bias")
    if norm_name:
        scale = get_column(f"{norm_name}.weight") / np.sqrt(get_column(f"{norm_name}.running_var") + _NORM_EPSILON)
        weight *= scale
        bias = (bias - get_column(f"{norm_name}.running_mean")) * scale + get_column(f"{norm_name}.bias")
    return np.concatenate([weight, bias], axis=-1).astype(np.float32)


def _compute_reciprocal_sigmoid(x: np.ndarray) -> np.ndarray:
    """Return 1 / sigmoid(x). NumPy's exp is several times as fast as its tanh, which is 2 sigmoid(2x) − 1."""
    result = np.negative(x)
    with np.errstate(over="ignore"):
        np.exp(result, out=result)
    result += 1
    return result


def _shift_half_year(values: np.ndarray, is_shifted: np.ndarray) -> np.ndarray:
    """Roll by six months the columns of (..., 12, batch) `values` that the (batch,) mask `is_shifted` selects."""
    return np.where(is_shifted, np.roll(values, 6, axis=-2), values)


def _blend_alignments(
    function: Callable[[np.ndarray, np.ndarray], np.ndarray], normals: np.ndarray, blend_width: float
) -> np.ndarray:
    """As `alignment.blend_alignments`, but `function` maps (variables, 12, batch) to (outputs, batch)."""
    normals = normals.astype(np.float32, copy=False)

    def evaluate_rows(rows: np.ndarray, is_shifted: np.ndarray) -> np.ndarray:
        batches = np.split(rows, range(_BATCH_SIZE, len(rows), _BATCH_SIZE))
        outputs = [function(normals[batch].transpose(1, 2, 0).copy(), is_shifted[batch]) for batch in batches]
        return np.concatenate(outputs, axis=1).T.copy()

    northern_excess = normals[:, 0] @ (2.0 * APRIL_TO_SEPTEMBER - 1) / 6
    weights = (0.5 - northern_excess / (2 * blend_width)).clip(0, 1)
    is_shifted = weights > 0.5
    outputs = evaluate_rows(np.arange(len(normals)), is_shifted)
    minor_weights = np.minimum(weights, 1 - weights)
    (rows,) = np.nonzero(minor_weights > 0)
    if len(rows):
        outputs[rows] += minor_weights[rows, None] * (evaluate_rows(rows, ~is_shifted) - outputs[rows])
    return outputs
