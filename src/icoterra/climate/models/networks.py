"""Networks that map (batch, 3, 12) normals, in °C and mm per month, to the fractions of 14 land-cover classes."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
import torch
from torch import Tensor, nn

from icoterra.climate.data.classes import CLASSES
from icoterra.climate.models.alignment import HemisphereAlignment, blend_alignments, shift_half_year
from icoterra.climate.models.constants import Layer
from icoterra.climate.models.ensemble_layers import MemberInputs, MemberLinear, MemberNorm
from icoterra.climate.models.seasonal_pooling import SeasonalPooling
from icoterra.climate.models.settings import (
    ConvolutionalSettings,
    EnsembleSettings,
    NetworkSettings,
    RecurrentSettings,
    ThresholdSettings,
    parse_network_settings,
)
from icoterra.errors import InputError
from icoterra.io.tensors import load_tensors, save_tensors

_PREDICTION_BATCH_SIZE = 512
_FILE_KIND = "climate network"


class SoftThresholds(nn.Module):
    """Computes tanh((x − μ) / σ) for each μ in `thresholds`.

    `widths` holds one σ per threshold, or one for all. `rate_factor` multiplies the learning rate of both.
    """

    def __init__(self, thresholds: Sequence[float], widths: Sequence[float], rate_factor: float) -> None:
        super().__init__()
        self.thresholds = nn.Parameter(torch.tensor(thresholds, dtype=torch.float32))
        self.widths = nn.Parameter(torch.tensor(widths, dtype=torch.float32))
        self.rate_factor = rate_factor

    def forward(self, x: Tensor) -> Tensor:
        """Map (12, batch) to (thresholds, 12, batch)."""
        return torch.tanh((x - self.thresholds[:, None, None]) / self.widths[:, None, None])


class ThresholdRows(nn.Module):
    """Maps normals to (batch, rows, 12) threshold activations, in the order T1, P1, E1, T2, P2, E2, ….

    Precipitation (P) and PET (E) share the `water` thresholds.
    """

    order: Tensor

    def __init__(self, temperature: ThresholdSettings, water: ThresholdSettings) -> None:
        super().__init__()
        self.temperature = SoftThresholds(**temperature.model_dump())
        self.water = SoftThresholds(**water.model_dump())
        threshold_ranks = np.r_[: len(temperature.thresholds), : len(water.thresholds), : len(water.thresholds)]
        self.register_buffer("order", torch.tensor(np.argsort(threshold_ranks, kind="stable")), persistent=False)

    def forward(self, normals: Tensor) -> Tensor:
        tmp, pre, pet = normals.permute(1, 2, 0).contiguous()
        rows = torch.cat([self.temperature(tmp), self.water(pre), self.water(pet)])
        return rows.index_select(0, self.order).permute(2, 0, 1)


class RecurrentEncoder(nn.Module):
    """Van's recurrent variant: the final hidden state of a GRU or LSTM over the standardised months."""

    mean: Tensor
    spread: Tensor  # the standard deviation; a state-dict key

    def __init__(self, cell: Literal["gru", "lstm"], hidden_size: int) -> None:
        super().__init__()
        self.recurrent = {"gru": nn.GRU, "lstm": nn.LSTM}[cell](3, hidden_size)
        self.register_buffer("mean", torch.zeros(3))
        self.register_buffer("spread", torch.ones(3))

    def fit_standardisation(self, normals: Tensor) -> None:
        """Set each variable's mean and standard deviation from (rows, 3, 12) `normals`."""
        self.mean = normals.mean(dim=(0, 2))
        self.spread = normals.std(dim=(0, 2)).clamp(min=1e-6)

    def forward(self, normals: Tensor) -> Tensor:
        hidden_states, _ = self.recurrent((normals.permute(2, 0, 1) - self.mean) / self.spread)
        return hidden_states[-1]


def _build_recurrent_encoder(settings: RecurrentSettings) -> tuple[nn.Module, int]:
    return RecurrentEncoder(settings.kind, settings.units), settings.units


def _build_convolutional_encoder(settings: ConvolutionalSettings) -> tuple[nn.Module, int]:
    rows = ThresholdRows(settings.temperature, settings.water)
    pooling = SeasonalPooling(len(rows.order), settings.kernels)
    return nn.Sequential(rows, pooling), pooling.out_features


def _build_monthly_encoder(settings: EnsembleSettings) -> tuple[nn.Module, int]:
    rows = ThresholdRows(settings.temperature, settings.water)
    return nn.Sequential(HemisphereAlignment(settings.blend_width), rows, nn.Flatten()), 12 * len(rows.order)


# Each builder returns the encoder and its number of output features.
_ENCODER_BUILDERS: dict[type, Callable[[Any], tuple[nn.Module, int]]] = {
    RecurrentSettings: _build_recurrent_encoder,
    ConvolutionalSettings: _build_convolutional_encoder,
    EnsembleSettings: _build_monthly_encoder,
}


class ClimateNetwork(nn.Module):
    """An encoder, hidden layers and a softmax. `settings` is an entry of `climate_models` in params.yaml.

    The kind `thresholds` is Van's network, and `gru` and `lstm` are its variants. `ensemble` has the same soft
    thresholds, but passes their monthly activations to several small networks and averages their predictions.
    """

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__()
        self.settings = settings
        self.encoder, feature_count = _ENCODER_BUILDERS[type(settings)](settings)
        self.hidden = nn.Sequential()
        self.output: nn.Module
        if isinstance(settings, EnsembleSettings):
            member_count = settings.members
            member_inputs = MemberInputs(feature_count, member_count, settings.input_share)
            self.hidden.append(member_inputs)
            for in_features, out_features in pairwise([member_inputs.out_features, *settings.hidden]):
                linear = MemberLinear(member_count, in_features, out_features)
                self.hidden.extend([linear, MemberNorm(member_count * out_features), nn.ReLU()])
            self.output = MemberLinear(member_count, settings.hidden[-1], len(CLASSES))
        else:
            for in_features, out_features in pairwise([feature_count, *settings.hidden]):
                self.hidden.extend([nn.Linear(in_features, out_features), nn.BatchNorm1d(out_features), nn.ReLU()])
            self.output = nn.Linear(settings.hidden[-1], len(CLASSES))

    def forward_members(self, normals: Tensor) -> Tensor:
        """Return (members, batch, 14) fractions, from one alignment of each row. Each member has its own loss."""
        return self._decode_members(self.encoder(normals))

    def _decode_members(self, encoded: Tensor) -> Tensor:
        hidden = self.hidden(encoded)
        dropout = self.settings.dropout
        if self.training and dropout:
            hidden = hidden * torch.rand_like(hidden).ge_(dropout).div_(1 - dropout)  # much faster than nn.Dropout
        fractions = self.output(hidden).softmax(dim=1)
        return fractions.mT if fractions.ndim == 3 else fractions[None]

    def _decode(self, encoded: Tensor, layer: Layer) -> Tensor:
        if layer == "climate":
            return encoded
        if layer == "cover":
            return self._decode_members(encoded).mean(dim=0)
        hidden = self.hidden(encoded)
        return hidden.flatten(0, 1).T if hidden.ndim == 3 else hidden  # an ensemble's is (members, units, batch)

    def forward(self, normals: Tensor, layer: Layer = "cover") -> Tensor:
        """Return the (batch, features) output of `layer`."""
        if not (isinstance(self.settings, EnsembleSettings) and self.settings.blend_width):
            return self._decode(self.encoder(normals), layer)
        _, *encoder_layers = self.encoder.children()
        encode_aligned = nn.Sequential(*encoder_layers)

        def compute_output(rows: Tensor, is_shifted: Tensor) -> Tensor:
            return self._decode(encode_aligned(shift_half_year(rows, is_shifted)), layer)

        return blend_alignments(compute_output, normals, self.settings.blend_width)

    @torch.inference_mode()
    def predict(self, normals: np.ndarray, layer: Layer = "cover") -> np.ndarray:
        """Return the (rows, features) output of `layer` for (rows, 3, 12) `normals`, in evaluation mode.

        `layer` is "climate" for the encoder, "biome" for the last hidden layer, or "cover" for the 14 fractions.
        """
        if layer not in get_args(Layer):
            raise InputError(f"layer must be one of {', '.join(get_args(Layer))}; got {layer!r}.")
        self.eval()
        inputs = torch.tensor(normals, dtype=torch.float32, device=next(self.parameters()).device)
        return torch.cat([self(batch, layer) for batch in inputs.split(_PREDICTION_BATCH_SIZE)]).cpu().numpy()

    def save(self, path: Path) -> None:
        save_tensors(path, _FILE_KIND, self.state_dict(), self.settings.model_dump())

    @classmethod
    def load(cls, path: Path | str) -> "ClimateNetwork":
        weights, settings = load_tensors(Path(path), _FILE_KIND)
        network = cls(parse_network_settings(settings))
        network.load_state_dict(weights)
        return network.eval()

    def get_named_thresholds(self) -> dict[str, float]:
        """Return thresholds and widths under keys such as `temperature_threshold_1_celsius`; empty if recurrent."""
        values_by_name: dict[str, float] = {}
        for rows in (module for module in self.modules() if isinstance(module, ThresholdRows)):
            for quantity, layer, unit in (
                ("temperature", rows.temperature, "celsius"),
                ("water", rows.water, "mm_per_month"),
            ):
                for parameter_name, parameter in (("threshold", layer.thresholds), ("width", layer.widths)):
                    for number, value in enumerate(parameter.tolist(), 1):
                        values_by_name[f"{quantity}_{parameter_name}_{number}_{unit}"] = value
        return values_by_name
