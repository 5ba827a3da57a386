import numpy as np
import pytest

from icoterra.climate.models.networks import ClimateNetwork
from icoterra.climate.models.pet import PetEstimator
from icoterra.climate.models.settings import parse_network_settings
from icoterra.climate.types.classifier import Classifier
from icoterra.climate.types.metadata import FORMAT, KIND, SHIPPED_CLASSIFIER
from icoterra.io.tensors import load_tensors


def load_weights(module, prefix):
    tensors, _ = load_tensors(SHIPPED_CLASSIFIER, KIND, FORMAT)
    module.load_state_dict({key.removeprefix(prefix): tensors[key] for key in tensors if key.startswith(prefix)})
    return module


@pytest.fixture
def random_normals():
    """Several batches, in both hemispheres, with half-years that differ by less than the blend width, and extremes."""
    rng = np.random.default_rng(0)
    amplitudes = rng.choice([-15, -0.4, 0, 0.4, 15], (1300, 1))
    tmp = rng.uniform(-60, 32, (1300, 1)) + amplitudes * np.cos(np.arange(12) * np.pi / 6)
    pre = rng.choice([0, 30, 300, 5000], (1300, 1)) * rng.random((1300, 12))
    return np.stack([tmp, pre, rng.uniform(0, 250, (1300, 12))], axis=1).astype(np.float32)


@pytest.mark.filterwarnings("error")
def test_the_stored_network_matches_its_torch_module(random_normals):
    network = Classifier.load().network
    module = load_weights(ClimateNetwork(parse_network_settings(network.settings)), "network.")
    np.testing.assert_allclose(network.predict(random_normals), module.predict(random_normals), atol=1e-5)
    assert network.predict(random_normals[:0]).shape == (0, 14)


@pytest.mark.filterwarnings("error")
def test_the_stored_pet_estimator_matches_its_torch_module(random_normals):
    estimator = Classifier.load().pet
    np.testing.assert_array_equal(estimator.fill_missing_pet(random_normals), random_normals)
    random_normals[100:, 2, 5] = np.nan
    expected = load_weights(PetEstimator(), "pet.").fill_missing_pet(random_normals)
    np.testing.assert_allclose(estimator.fill_missing_pet(random_normals), expected, atol=2e-3)
