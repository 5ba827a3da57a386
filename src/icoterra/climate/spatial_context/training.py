"""Training of a `GlobeNetwork`. It reads the climate of all land, but the cover of the training samples only."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.swa_utils import update_bn

from icoterra.climate.data.samples import Samples
from icoterra.climate.models.metrics import compute_cover_metrics
from icoterra.climate.models.networks import ClimateNetwork
from icoterra.climate.models.training import compute_cover_loss
from icoterra.climate.spatial_context.land import LandCells
from icoterra.climate.spatial_context.network import GlobeInputs, GlobeNetwork
from icoterra.climate.spatial_context.settings import GlobeSettings
from icoterra.grid import Grid
from icoterra.training.checkpoints import EpochMetrics
from icoterra.training.config import Device, TrainingConfig
from icoterra.training.loop import BatchLoss, TrainingModule, draw_full_batches

_BATCH_SIZE = 256
_BATCHES_PER_UNET_STEP = 20  # a U-Net pass covers the whole globe, so the heads take this many steps per pass
_UNET_RATE_FACTOR = 2
_WEIGHT_DECAY = 0.05


@dataclass
class GlobeTrainingModule(TrainingModule[GlobeNetwork]):
    """Trains a `GlobeNetwork`. `pointwise` must have been trained on the same blocks as `training`.

    `validation` is used for the validation metrics only, and does not affect the weights.
    """

    settings: GlobeSettings
    pointwise: ClimateNetwork
    grid: Grid | None
    land: LandCells
    training: Samples
    validation: Samples
    device: Device = "cpu"

    def __post_init__(self) -> None:
        self.steps_per_epoch = max(1, len(self.training) // _BATCH_SIZE)
        self.config = TrainingConfig(
            epochs=self.settings.epochs,
            batch_size=_BATCH_SIZE,
            learning_rate=self.settings.learning_rate,
            schedule="linear",
            weight_decay=_WEIGHT_DECAY,
            device=self.device,
        )

    @cached_property
    def _inputs_and_buffers(self) -> tuple[GlobeInputs, dict[str, Tensor]]:
        """The inputs and the calibrated buffers. They take seconds to compute, and depend on no trained weight."""
        with torch.random.fork_rng(devices=[]):
            network = GlobeNetwork(self.settings, self.pointwise, self.grid)
        inputs = network.build_inputs(self.land, calibrate=True)
        return inputs, dict(network.named_buffers(recurse=False))

    def create_network(self) -> GlobeNetwork:
        network = GlobeNetwork(self.settings, self.pointwise, self.grid)
        _, buffers = self._inputs_and_buffers
        network.load_state_dict(buffers, strict=False)
        return network

    def get_parameter_groups(self, network: GlobeNetwork) -> list[dict[str, Any]]:
        return [
            {"params": list(network.heads.parameters())},
            {"params": list(network.unets.parameters()), "factor": _UNET_RATE_FACTOR},
        ]

    def iter_losses(self, network: GlobeNetwork, rng: np.random.Generator, device: torch.device) -> Iterator[BatchLoss]:
        inputs, _ = self._inputs_and_buffers
        inputs = inputs.to(device)
        land_rows = self.land.find_rows(self.training)
        cover = torch.tensor(self.training.cover, device=device)
        batches = draw_full_batches(len(land_rows), _BATCH_SIZE)

        def compute_batch_loss(batch: Tensor, context: Tensor) -> Tensor:
            local_features = inputs.local_features[land_rows[batch.numpy()]]
            return compute_cover_loss(network.forward_heads(local_features, context), cover[batch])

        for batch_group in batches.tensor_split(math.ceil(len(batches) / _BATCHES_PER_UNET_STEP)):
            group_context = network.compute_context(inputs, land_rows[batch_group.ravel().numpy()])
            *earlier_contexts, last_context = group_context.split(batches.shape[1])
            # The U-Nets receive the whole group's gradient with its last batch, through a term whose value is zero.
            deferred_term = last_context.new_zeros(())
            for batch, context in zip(batch_group[:-1], earlier_contexts, strict=True):
                detached_context = context.detach().requires_grad_()
                yield BatchLoss(compute_batch_loss(batch, detached_context))
                deferred_term = deferred_term + ((context - detached_context.detach()) * detached_context.grad).sum()
            yield BatchLoss(compute_batch_loss(batch_group[-1], last_context) + deferred_term)
        # The globe is the U-Nets' only input, so their batch-norm statistics can be exact, and free of dropout.
        for unet in network.unets:
            update_bn([inputs.fields], unet)

    def validate(self, network: GlobeNetwork, device: torch.device) -> EpochMetrics:
        metrics = compute_cover_metrics(self.predict(network, self.validation), self.validation)
        return {"val_loss": metrics["loss"], "val_accuracy": metrics["accuracy"]}

    def predict(self, network: GlobeNetwork, samples: Samples) -> np.ndarray:
        """Return the (samples, 14) fractions that `network` predicts, from the cached inputs."""
        inputs, _ = self._inputs_and_buffers
        return network.predict(self.land, self.land.find_rows(samples), inputs)
