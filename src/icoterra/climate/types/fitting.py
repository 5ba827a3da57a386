"""Fitting a classifier to a trained land-cover network."""

from collections.abc import Sequence

import numpy as np
import torch

from icoterra.climate.data.samples import Samples
from icoterra.climate.models.inference import StoredNetwork, StoredPetEstimator
from icoterra.climate.models.networks import ClimateNetwork
from icoterra.climate.models.noise import perturb_normals
from icoterra.climate.models.pet import fit_pet_estimator
from icoterra.climate.models.training import fine_tune_with_noise, remove_alignment_step
from icoterra.climate.types.classifier import Classifier
from icoterra.climate.types.clustering import Algorithm
from icoterra.climate.types.domain import fit_domain
from icoterra.climate.types.features import ClimateFeatures, FeatureSource
from icoterra.climate.types.metadata import BIOMES
from icoterra.climate.types.scheme import SchemeTrainingData, fit_scheme
from icoterra.training.config import Device

_BIOME_COUNT = 12
_MAX_SAMPLE_COUNT = 60_000  # rows drawn to fit a scheme


def fit_classifier(
    network: ClimateNetwork,
    cells: Samples,
    layer: FeatureSource,
    algorithm: Algorithm,
    counts: Sequence[int],
    noise_epochs: int,
    pet_epochs: int,
    seed: int,
    device: Device = "cpu",
) -> Classifier:
    """Fit a classifier with one scheme for each of `counts`, and the biomes.

    Args:
        network: A trained land-cover network.
        cells: The training cells. Those that lack cover or PET are clustered too.
        layer: The features to cluster.
        algorithm: The clustering algorithm, unless `layer` is "joint".
        counts: The number of types in each scheme.
        noise_epochs: Epochs of fine-tuning `network` on noisy inputs.
        pet_epochs: Epochs of training the PET estimator.
        seed: The seed of all random draws.
        device: The device to train on.
    """
    complete_cells = cells.select_complete()
    network = fine_tune_with_noise(remove_alignment_step(network), complete_cells, noise_epochs, seed, device)
    pet = fit_pet_estimator(network, complete_cells.normals, pet_epochs, seed, device)
    stored_networks = StoredNetwork.from_module(network), StoredPetEstimator.from_module(pet)
    domain = fit_domain(cells)
    sample_count = min(_MAX_SAMPLE_COUNT, 4 * len(cells))
    sampled_rows = np.random.default_rng(seed).choice(len(cells), sample_count, p=cells.area / cells.area.sum())
    generator = torch.Generator().manual_seed(seed)
    noisy_normals = perturb_normals(torch.tensor(cells.normals[sampled_rows]), generator=generator).numpy()
    data = SchemeTrainingData(
        cells=cells,
        features=ClimateFeatures(cells.normals, *stored_networks, domain),
        sampled_rows=sampled_rows,
        noisy_features=ClimateFeatures(noisy_normals, *stored_networks, domain),
    )
    schemes = {str(count): fit_scheme(data, layer, algorithm, count, seed) for count in counts}
    schemes[BIOMES] = fit_scheme(data, "cover", "kmeans", _BIOME_COUNT, seed)
    return Classifier(*stored_networks, domain, schemes, {"title": "unnamed"})
