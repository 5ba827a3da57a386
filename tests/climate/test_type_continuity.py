"""The types, and all that feeds them, are continuous in the normals. Classifiers of 0.2.0 keep their own rules."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch

import icoterra
from icoterra.climate.models.networks import ClimateNetwork
from icoterra.climate.models.pet import PetEstimator
from icoterra.climate.models.training import remove_alignment_step
from icoterra.climate.rules import APRIL_TO_SEPTEMBER, align_hemispheres
from icoterra.climate.types.classifier import Classifier
from icoterra.climate.types.indices import compute_climate_indices
from icoterra.io.tensors import read_header

FORMAT_2_DIRECTORY = Path(__file__).parents[1] / "format-2"
HALF_YEAR_SIGNS = 2.0 * APRIL_TO_SEPTEMBER - 1


@pytest.fixture(scope="module")
def shipped():
    return Classifier.load()


def generate_tropical_normals(count):
    rng = np.random.default_rng(0)
    cycles = np.cos((np.arange(12) - rng.uniform(0, 12, (2, count, 1))) * np.pi / 6)
    tmp = rng.uniform(22, 27, (count, 1)) + rng.uniform(0, 4, (count, 1)) * cycles[0]
    pre = rng.uniform(20, 220, (count, 1)) * (1 + rng.uniform(0, 1, (count, 1)) * cycles[1])
    return np.stack([tmp, pre, np.full_like(tmp, 110)], axis=1).astype(np.float32)


def straddle_tie(normals, kelvins):
    """Return two copies of `normals` with equally warm half-years, and then January `kelvins` warmer and cooler."""
    tied = normals.copy()
    tied[:, 0] -= (tied[:, 0] @ HALF_YEAR_SIGNS / 12)[:, None] * HALF_YEAR_SIGNS
    offset = np.zeros((3, 12), np.float32)
    offset[0, 0] = kelvins
    warmer, cooler = tied + offset, tied - offset
    assert not (align_hemispheres(warmer)[:, 1] == align_hemispheres(cooler)[:, 1]).all(axis=1).any()
    return warmer, cooler


@pytest.mark.parametrize("scheme", [12, 26, "biomes"])
def test_the_reported_tie_has_one_type_and_one_confidence(cases, scheme):
    result = icoterra.classify(cases / "half-year-tie.csv", types=scheme)
    assert result["climate_name"].nunique() == 1
    assert np.ptp(result["confidence"]) < 0.03


def test_under_one_percent_of_tropical_climates_flip_at_a_tie(shipped):
    sides = [shipped.extract_features(normals) for normals in straddle_tie(generate_tropical_normals(2000), 0.1)]
    for scheme in shipped.schemes:
        warmer, cooler = (shipped.predict_features(features, scheme) for features in sides)
        is_flipped = warmer.types != cooler.types
        assert is_flipped.mean() < 0.01
        assert (warmer.confidence[is_flipped] < 0.7).all()


def test_networks_and_indices_are_continuous_at_a_tie(models):
    torch.manual_seed(0)
    stepped = ClimateNetwork(models("ensemble"))
    blended = remove_alignment_step(stepped)
    sides = straddle_tie(generate_tropical_normals(50), 1e-3)

    def compute_jump(function):
        warmer, cooler = map(function, sides)
        return np.abs(warmer - cooler).max()

    def create_pet_function(estimator):
        return lambda normals: estimator.eval()(torch.tensor(normals))[:, 2].detach().numpy()

    assert compute_jump(blended.predict) < compute_jump(stepped.predict) / 100
    assert compute_jump(create_pet_function(PetEstimator())) < compute_jump(create_pet_function(PetEstimator(0))) / 100
    assert compute_jump(compute_climate_indices) < 0.01

    seasonal = sides[0] + np.float32([[2], [0], [0]]) * HALF_YEAR_SIGNS
    np.testing.assert_allclose(blended.predict(seasonal), stepped.predict(seasonal), atol=1e-6)
    np.testing.assert_allclose(blended.predict(np.roll(sides[0], 6, axis=2)), blended.predict(sides[0]), atol=1e-6)


@pytest.mark.parametrize("scheme", [12, 26, "biomes"])
def test_confidence_is_low_on_both_sides_of_every_boundary_from_ice_to_novel_heat(shipped, scheme):
    """Bisect between climates of different types. A jump in the scores would leave one side confident."""
    normals = runpy.run_path(str(FORMAT_2_DIRECTORY / "inputs.py"))["generate_normals"]()
    start, end = normals[:100], normals[100:200]
    start_types = shipped.predict(start, scheme).types
    is_different = start_types != shipped.predict(end, scheme).types
    start, end, start_types = start[is_different], end[is_different], start_types[is_different]
    for _ in range(22):
        middle = (start + end) / 2
        is_start_type = (shipped.predict(middle, scheme).types == start_types)[:, None, None]
        start, end = np.where(is_start_type, middle, start), np.where(is_start_type, end, middle)
    start_confidence, end_confidence = (shipped.predict(side, scheme).confidence for side in (start, end))
    assert len(start) > 60
    assert max(start_confidence.max(), end_confidence.max()) < 0.5
    np.testing.assert_allclose(start_confidence, end_confidence, atol=0.05)


def test_format_2_classifier_gives_the_types_of_its_release_also_after_saving(tmp_path):
    normals = runpy.run_path(str(FORMAT_2_DIRECTORY / "inputs.py"))["generate_normals"]()
    original = Classifier.load(FORMAT_2_DIRECTORY / "classifier.safetensors")
    original.save(tmp_path / "saved.safetensors")
    assert read_header(tmp_path / "saved.safetensors")["format"] == 3
    with np.load(FORMAT_2_DIRECTORY / "climate_types.npz") as expected:
        for classifier in (original, Classifier.load(tmp_path / "saved.safetensors")):
            for scheme in ("12", "biomes"):
                prediction = classifier.predict(normals, scheme)
                np.testing.assert_array_equal(prediction.types, expected[f"types_{scheme}"])
                np.testing.assert_array_equal(prediction.novel, expected["novel"])
                np.testing.assert_allclose(prediction.confidence, expected[f"confidence_{scheme}"], atol=1e-3)
