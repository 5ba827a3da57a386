"""Training of a `ClimateNetwork`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from icoterra.climate.data.samples import Samples
from icoterra.climate.models.constants import BLEND_WIDTH
from icoterra.climate.models.metrics import compute_cover_metrics
from icoterra.climate.models.networks import ClimateNetwork, RecurrentEncoder, SoftThresholds
from icoterra.climate.models.noise import perturb_normals
from icoterra.climate.models.settings import EnsembleSettings, NetworkSettings
from icoterra.training.checkpoints import EpochMetrics
from icoterra.training.config import Device
from icoterra.training.loop import BatchLoss, Trainer, TrainingModule, draw_full_batches

_FINE_TUNING_NOISE = 0.5  # at 1, land cover is clearly less accurate, and the types are hardly more stable
_MIN_WIDTH = 0.1  # °C or mm; a width that crossed zero would invert its threshold


class CoverTrainingModule(TrainingModule[ClimateNetwork]):
    """Trains a `ClimateNetwork` to predict land cover from normals.

    Args:
        settings: The network's architecture and hyperparameters.
        training: The training samples.
        validation: Samples for the validation metrics. They do not affect the weights.
        device: The device to train on.
        initial_network: A network whose weights are the starting point.
    """

    def __init__(
        self,
        settings: NetworkSettings,
        training: Samples,
        validation: Samples | None = None,
        device: Device = "cpu",
        initial_network: ClimateNetwork | None = None,
    ) -> None:
        self._settings = settings
        self._normals = torch.tensor(training.normals)
        self._cover = torch.tensor(training.cover)
        self._validation = validation
        self._initial_network = initial_network
        self.config = settings.to_training_config(device)
        self.steps_per_epoch = max(1, len(training) // settings.batch_size)

    def create_network(self) -> ClimateNetwork:
        network = ClimateNetwork(self._settings)
        if self._initial_network is not None:
            network.load_state_dict(self._initial_network.state_dict())
        elif isinstance(network.encoder, RecurrentEncoder):
            network.encoder.fit_standardisation(self._normals)
        return network

    def get_parameter_groups(self, network: ClimateNetwork) -> list[dict[str, Any]]:
        """Give thresholds, which are in °C and mm, separate learning rates and no weight decay."""
        layers = _list_threshold_layers(network)
        threshold_groups = [
            {"params": list(layer.parameters()), "factor": layer.rate_factor, "weight_decay": 0} for layer in layers
        ]
        threshold_parameters = {parameter for layer in layers for parameter in layer.parameters()}
        other_parameters = [parameter for parameter in network.parameters() if parameter not in threshold_parameters]
        return [*threshold_groups, {"params": other_parameters}]

    def iter_losses(
        self, network: ClimateNetwork, rng: np.random.Generator, device: torch.device
    ) -> Iterator[BatchLoss]:
        batches = draw_full_batches(len(self._cover), self.config.batch_size)
        noise = self._settings.noise
        normals = (perturb_normals(self._normals, noise) if noise else self._normals).to(device)
        cover = self._cover.to(device)
        threshold_layers = _list_threshold_layers(network)
        for rows in batches.to(device):
            yield BatchLoss(compute_cover_loss(network.forward_members(normals[rows]), cover[rows]))
            for layer in threshold_layers:
                layer.widths.data.clamp_(min=_MIN_WIDTH)

    def validate(self, network: ClimateNetwork, device: torch.device) -> EpochMetrics:
        thresholds = network.get_named_thresholds()
        if self._validation is None:
            return thresholds
        metrics = compute_cover_metrics(network.predict(self._validation.normals), self._validation)
        return thresholds | {"val_loss": metrics["loss"], "val_accuracy": metrics["accuracy"]}


def _list_threshold_layers(network: ClimateNetwork) -> list[SoftThresholds]:
    return [module for module in network.modules() if isinstance(module, SoftThresholds)]


def compute_cover_loss(predicted: Tensor, cover: Tensor) -> Tensor:
    """Return the binary cross-entropy of (members, rows, 14) `predicted` fractions against (rows, 14) `cover`.

    The loss is NaN if a prediction is NaN, where PyTorch's function would raise an error.
    """
    nan_or_zero = 0 * predicted.detach().sum()  # a branch on it would wait for the device at every step
    return functional.binary_cross_entropy(predicted.nan_to_num(0.5), cover.expand_as(predicted)) + nan_or_zero


def remove_alignment_step(network: ClimateNetwork) -> ClimateNetwork:
    """Return a network with the same weights whose outputs are continuous where the half-years are equally warm."""
    if not isinstance(network.settings, EnsembleSettings):
        return network  # only the ensemble aligns the hemispheres
    blended = ClimateNetwork(network.settings.model_copy(update={"blend_width": BLEND_WIDTH}))
    blended.load_state_dict(network.state_dict())
    return blended.eval()


def fine_tune_with_noise(
    network: ClimateNetwork, samples: Samples, epochs: int, seed: int, device: Device
) -> ClimateNetwork:
    """Return a copy of `network` that is fine-tuned on noisy inputs, or `network` itself if `epochs` is 0.

    The copy's predictions are less sensitive to the choice of data product, and to slight warming.
    """
    if not epochs:
        return network
    overrides = {"epochs": epochs, "schedule": "linear", "noise": _FINE_TUNING_NOISE}
    settings = network.settings.model_copy(update=overrides)
    fine_tuned, _ = Trainer(CoverTrainingModule(settings, samples, device=device, initial_network=network), seed).run()
    return fine_tuned
