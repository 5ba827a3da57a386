"""Estimation of potential evapotranspiration (PET) from temperature and precipitation, for inputs that lack it."""

import copy
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from icoterra.climate.models.alignment import blend_alignments, choose_shifts, shift_half_year
from icoterra.climate.models.constants import BLEND_WIDTH, PET_SCALE_MM
from icoterra.climate.models.networks import ClimateNetwork
from icoterra.training.config import Device, TrainingConfig
from icoterra.training.loop import BatchLoss, Trainer, TrainingModule, draw_full_batches

_BATCH_SIZE = 256
_PREDICTION_BATCH_SIZE = 4096
_LEARNING_RATE = 6e-3
_WEIGHT_DECAY = 0.05
_FEATURE_COUNT = 48  # twelve months of temperature, log precipitation, and the anomalies of both
_PET_LOSS_WEIGHT = 0.3  # of the error in PET, relative to the error in land cover that it causes


class PetEstimator(nn.Module):
    """Maps (batch, 2 or 3, 12) normals to (batch, 3, 12) normals with estimated PET. Input PET is ignored."""

    def __init__(self, blend_width: float = BLEND_WIDTH, hidden_size: int = 192) -> None:
        super().__init__()
        self.blend_width = blend_width
        self.layers = nn.Sequential(nn.BatchNorm1d(_FEATURE_COUNT, affine=False))
        for in_features in (_FEATURE_COUNT, hidden_size, hidden_size):
            self.layers.extend([nn.Linear(in_features, hidden_size), nn.BatchNorm1d(hidden_size), nn.SiLU()])
        self.layers.append(nn.Linear(hidden_size, 12))

    def forward(self, normals: Tensor) -> Tensor:
        if self.training:
            pet = self._estimate_pet(normals, choose_shifts(normals, self.blend_width, is_training=True))
        else:
            pet = blend_alignments(self._estimate_pet, normals, self.blend_width)
        return torch.cat([normals[:, :2], pet[:, None]], dim=1)

    def _estimate_pet(self, normals: Tensor, is_shifted: Tensor) -> Tensor:
        aligned = shift_half_year(normals[:, :2], is_shifted)
        tmp = aligned[:, 0]
        log_pre = torch.log(aligned[:, 1] + 5)
        # Anomalies from the annual mean are small near the equator, yet are the best signal of the seasons there.
        anomalies = [torch.asinh(values - values.mean(dim=1, keepdim=True)) for values in (tmp, log_pre)]
        features = torch.cat([tmp, log_pre, *anomalies], dim=1)
        aligned_pet = PET_SCALE_MM * functional.softplus(self.layers(features), beta=10)
        return shift_half_year(aligned_pet[:, None], is_shifted)[:, 0]

    @torch.inference_mode()
    def fill_missing_pet(self, normals: np.ndarray) -> np.ndarray:
        """Return a float32 copy of (rows, 3, 12) `normals`, with PET estimated in each row where any of it is NaN."""
        self.eval()
        filled = normals.astype(np.float32)
        is_missing = np.isnan(normals[:, 2]).any(axis=1)
        batches = torch.tensor(filled[is_missing]).split(_PREDICTION_BATCH_SIZE)
        filled[is_missing] = torch.cat([self(batch) for batch in batches]).numpy()
        return filled


class _PetTrainingModule(TrainingModule[PetEstimator]):
    def __init__(self, cover_network: ClimateNetwork, normals: np.ndarray, epochs: int, device: Device) -> None:
        self._normals = torch.tensor(normals)
        self._cover_network = copy.deepcopy(cover_network).cpu().eval().requires_grad_(False)
        self._target_cover = torch.cat([self._predict_cover(batch) for batch in self._normals.split(_BATCH_SIZE)])
        self.config = TrainingConfig(
            epochs=epochs,
            batch_size=_BATCH_SIZE,
            learning_rate=_LEARNING_RATE,
            weight_decay=_WEIGHT_DECAY,
            device=device,
        )
        self.steps_per_epoch = max(1, len(normals) // _BATCH_SIZE)

    def _predict_cover(self, normals: Tensor) -> Tensor:
        return self._cover_network.forward_members(normals).mean(dim=0)  # one alignment, for both sides of the loss

    def create_network(self) -> PetEstimator:
        return PetEstimator()

    def iter_losses(self, network: PetEstimator, rng: np.random.Generator, device: torch.device) -> Iterator[BatchLoss]:
        normals = self._normals.to(device)
        target_cover = self._target_cover.to(device)
        self._cover_network.to(device)
        for rows in draw_full_batches(len(normals), _BATCH_SIZE).to(device):
            estimated = network(normals[rows])
            cover_error = (self._predict_cover(estimated) - target_cover[rows]).abs().sum(dim=1).mean()
            pet_error = functional.l1_loss(estimated[:, 2], normals[rows, 2])
            yield BatchLoss(cover_error + _PET_LOSS_WEIGHT * pet_error / PET_SCALE_MM)


def fit_pet_estimator(
    network: ClimateNetwork, normals: np.ndarray, epochs: int, seed: int, device: Device = "cpu"
) -> PetEstimator:
    """Train an estimator whose PET makes `network` predict the same cover as the true PET in `normals` does.

    No land-cover labels are needed.
    """
    estimator, _ = Trainer(_PetTrainingModule(network, normals, epochs, device), seed).run()
    return estimator
