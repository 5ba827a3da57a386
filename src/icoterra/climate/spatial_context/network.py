"""The network that predicts a cell's land cover from its climate and its spatial context."""

import copy
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from icoterra.climate.data.classes import CLASSES
from icoterra.climate.models.ensemble_layers import MemberInputs, MemberLinear, MemberNorm
from icoterra.climate.models.networks import ClimateNetwork
from icoterra.climate.models.settings import parse_network_settings
from icoterra.climate.spatial_context.format1 import restore_grid
from icoterra.climate.spatial_context.land import LandCells, LandRegridder
from icoterra.climate.spatial_context.settings import GlobeSettings
from icoterra.grid import Grid
from icoterra.io.tensors import load_tensors, save_tensors
from icoterra.nn import SphereUNet

FORMAT = 2
_FILE_KIND = "globe network"
_HEADS_PER_UNET = 2
_CONTEXT_CHANNELS = 12  # U-Net output channels per head
_HIDDEN_SIZE = 128
_INPUT_FRACTION = 0.3  # of the local features, per head
_PREDICTION_BATCH_SIZE = 2048


class GlobeInputs(NamedTuple):
    """The inputs of a `GlobeNetwork` for all land. Without a grid, `fields` and `regridder` are None."""

    local_features: Tensor  # (land rows, features): the heads' input
    fields: Tensor | None  # (1, channels, grid cells): the U-Nets' input
    regridder: LandRegridder | None

    def to(self, device: torch.device) -> "GlobeInputs":
        fields = None if self.fields is None else self.fields.to(device)
        return GlobeInputs(self.local_features.to(device), fields, self.regridder)


class GlobeNetwork(nn.Module):
    """U-Nets encode each cell's spatial context, and an ensemble of small heads combines it with local features.

    The local features come from the encoder of `pointwise`, which is not trained. Its prediction is blended into the
    output with the weight `settings.pointwise_share`. With `grid=None` there is no context, which gives a control.
    """

    # These names, like `share`, are state-dict keys.
    centre: Tensor  # (features,) mean of the encoder's features
    basis: Tensor  # (features, components) whitening projection
    typical: Tensor  # (components,) median absolute difference between a box and the mean of its grid cells

    def __init__(self, settings: GlobeSettings, pointwise: ClimateNetwork, grid: Grid | None) -> None:
        super().__init__()
        self.settings = settings
        self.grid = grid
        self.pointwise = copy.deepcopy(pointwise)
        feature_count = pointwise.predict(np.zeros((1, 3, 12)), "climate").shape[1]
        component_count = min(settings.components, feature_count)
        head_count = _HEADS_PER_UNET * settings.members
        self.register_buffer("centre", torch.zeros(feature_count))
        self.register_buffer("basis", torch.zeros(feature_count, component_count))
        self.register_buffer("typical", torch.ones(component_count))
        self.unets = nn.ModuleList()
        field_count = context_count = 0
        if grid is not None:
            field_count = 2 * component_count + 1
            context_count = _CONTEXT_CHANNELS
            out_channels = _HEADS_PER_UNET * _CONTEXT_CHANNELS
            self.unets.extend(
                SphereUNet(grid, field_count, out_channels, settings.widths, settings.dilations, shape_aware=False)
                for _ in range(settings.members)
            )
        self.share = MemberInputs(feature_count + field_count, head_count, _INPUT_FRACTION)
        self.heads = nn.Sequential()
        for in_features in (self.share.out_features + context_count, _HIDDEN_SIZE):
            linear = MemberLinear(head_count, in_features, _HIDDEN_SIZE)
            self.heads.extend([linear, MemberNorm(head_count * _HIDDEN_SIZE), nn.ReLU()])
        self.heads.append(MemberLinear(head_count, _HIDDEN_SIZE, len(CLASSES)))

    def build_inputs(self, land: LandCells, calibrate: bool = False) -> GlobeInputs:
        """Compute the inputs for `land`. With `calibrate`, first fit `centre`, `basis` and `typical` to it."""
        features = torch.tensor(self.pointwise.predict(land.normals, "climate"))
        if self.grid is None:
            return GlobeInputs(features.contiguous(), None, None)
        if calibrate:
            eigenvalues, eigenvectors = torch.linalg.eigh(features.double().T.cov())
            self.centre.copy_(features.mean(dim=0))
            self.basis.copy_((eigenvectors / eigenvalues.clamp(min=1e-6).sqrt())[:, -len(self.typical) :])
        regridder = LandRegridder(land, self.grid)
        components = ((features - self.centre) @ self.basis).numpy()
        cell_means = regridder.to_grid @ components
        # Valleys and peaks are smaller than a grid cell, so they enter as each box's anomaly from its cells' mean.
        anomalies = components - regridder.from_grid @ cell_means
        if calibrate:
            self.typical.copy_(torch.tensor(np.median(np.abs(anomalies), axis=0)).clamp(min=1e-3))
        anomalies = np.arcsinh(anomalies / self.typical.numpy())
        subgrid_statistics = np.hstack([regridder.to_grid @ np.abs(anomalies), regridder.land_fraction])
        local_features = np.hstack([features.numpy(), anomalies / 2, regridder.from_grid @ subgrid_statistics - 1])
        fields = torch.tensor(np.hstack([cell_means, 2 * subgrid_statistics])).T[None].contiguous()
        return GlobeInputs(torch.tensor(local_features).contiguous(), fields, regridder)

    def compute_context(self, inputs: GlobeInputs, rows: np.ndarray) -> Tensor:
        """Run the U-Nets, and regrid their outputs to the land's `rows`. Return (rows, heads × channels)."""
        if inputs.fields is None or inputs.regridder is None:
            return inputs.local_features.new_zeros(len(rows), 0, requires_grad=self.training)
        to_tensor = partial(torch.tensor, device=inputs.fields.device)
        weights = inputs.regridder.from_grid[rows]
        used_cells, used_cell_indices = map(to_tensor, np.unique(weights.indices, return_inverse=True))
        unet_outputs = [
            unet(functional.dropout1d(inputs.fields, self.settings.dropout, self.training))[0].T for unet in self.unets
        ]
        cell_context = torch.cat([output.index_select(0, used_cells) for output in unet_outputs], dim=1).tanh()
        # This is the sparse product `weights @ context`.
        row_offsets = to_tensor(weights.indptr[:-1]).long()
        return functional.embedding_bag(
            used_cell_indices, cell_context, row_offsets, mode="sum", per_sample_weights=to_tensor(weights.data)
        )

    def forward_heads(self, local_features: Tensor, context: Tensor) -> Tensor:
        """Return (heads, rows, 14) fractions from (rows, features) `local_features` and their `context`."""
        head_features = self.share(local_features)
        head_count = len(head_features)
        head_context = context.T.reshape(head_count, context.shape[1] // head_count, len(local_features))
        return self.heads(torch.cat([head_features, head_context], dim=1)).softmax(dim=1).mT

    @torch.no_grad()
    def predict(self, land: LandCells, rows: np.ndarray | None = None, inputs: GlobeInputs | None = None) -> np.ndarray:
        """Return (rows, 14) fractions for `rows` of `land`; by default, for all.

        `inputs` is the result of `build_inputs(land)`, if the caller has cached it.
        """
        self.eval()
        inputs = (inputs or self.build_inputs(land)).to(self.centre.device)
        rows = np.arange(len(land.boxes)) if rows is None else rows
        feature_batches = inputs.local_features[rows].split(_PREDICTION_BATCH_SIZE)
        context_batches = self.compute_context(inputs, rows).split(_PREDICTION_BATCH_SIZE)
        cover_batches = [
            self.forward_heads(features, context).mean(dim=0)
            for features, context in zip(feature_batches, context_batches, strict=True)
        ]
        cover = torch.cat(cover_batches).cpu().numpy()
        pointwise_weight = self.settings.pointwise_share
        return (1 - pointwise_weight) * cover + pointwise_weight * self.pointwise.predict(land.normals[rows])

    def save(self, path: Path) -> None:
        settings = self.settings.model_dump() | {
            "pointwise": self.pointwise.settings.model_dump(),
            "layout": None if self.grid is None else self.grid.settings(),
        }
        save_tensors(path, _FILE_KIND, self.state_dict(), settings, FORMAT)

    @classmethod
    def load(cls, path: Path | str) -> "GlobeNetwork":
        weights, settings = load_tensors(Path(path), _FILE_KIND, FORMAT)
        pointwise = ClimateNetwork(parse_network_settings(settings.pop("pointwise")))
        grid_settings = settings.pop("layout")
        grid = restore_grid(grid_settings, weights) if grid_settings else None
        network = cls(GlobeSettings(**settings), pointwise, grid)
        network.load_state_dict(weights)
        return network.eval()
