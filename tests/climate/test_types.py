from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import pdist
from sklearn.metrics import adjusted_rand_score, r2_score

import icoterra
from icoterra import InputError
from icoterra.climate.areas import compute_area_changes, cross_tabulate_areas
from icoterra.climate.data.samples import assign_block_folds, build_samples
from icoterra.climate.explanation import explain_types
from icoterra.climate.maps import classify_maps
from icoterra.climate.types.classifier import Classifier
from icoterra.climate.types.clustering import fit_clusters, fit_self_organising_map, merge_nodes
from icoterra.climate.types.colours import assign_distinct_colours, to_lab, to_rgb
from icoterra.climate.types.comparison import compare_methods, compute_explained_variance, score_classifier
from icoterra.climate.types.confidence import TypeAssignment, fit_calibration
from icoterra.climate.types.definitions import DEFINITIONS
from icoterra.climate.types.fitting import fit_classifier
from icoterra.climate.types.naming import TypeProfile, label_climate_types

FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "format-1"
ANNUAL_CYCLE = -np.cos(np.arange(12) * np.pi / 6)  # -1 in January, 1 in July


def generate_random_normals(count):
    rng = np.random.default_rng(0)
    tmp = rng.uniform(-15, 32, (count, 1)) + rng.uniform(0, 18, (count, 1)) * ANNUAL_CYCLE
    pre = np.exp(rng.uniform(0, 5.5, (count, 1))) * (1 + rng.uniform(-1, 1, (count, 1)) * ANNUAL_CYCLE)
    return np.stack([tmp, pre, np.full_like(tmp, np.nan)], axis=1).astype(np.float32)


def test_som_recovers_a_lattice_of_clusters_in_order():
    centres = (np.indices((3, 2, 2)).reshape(3, -1).T - [1, 0.5, 0.5]) * [9, 8, 6]
    points = centres.repeat(50, axis=0) + np.random.default_rng(0).normal(0, 0.5, (600, 3))
    np.testing.assert_allclose(fit_self_organising_map(points, (3, 2, 2)), centres, atol=0.3)


def test_merge_nodes_matches_scipy_ward_linkage():
    rng = np.random.default_rng(0)
    nodes = rng.normal(size=(45, 4))
    point_counts = rng.integers(1, 9, 45)
    expected = fcluster(linkage(nodes.repeat(point_counts, axis=0), "ward"), 26, "maxclust")
    assert adjusted_rand_score(merge_nodes(nodes, point_counts, 26).repeat(point_counts), expected) == 1


def test_unknown_clustering_algorithm_is_rejected():
    with pytest.raises(InputError, match="algorithm must be 'kmeans' or 'som'; got 'k-means'"):
        fit_clusters(np.eye(3), (np.zeros(3), np.eye(3)), "k-means", type_count=2, seed=0)


def test_types_are_ordered_warm_to_cold_with_unique_names_codes_and_colours(classifier, samples):
    cells = samples.split(0)[0]
    for name, scheme in classifier.schemes.items():
        type_indices = classifier.predict(cells.normals, name).types
        type_weights = [cells.area * (type_indices == index) for index in range(len(scheme.types))]
        mean_temperatures = [np.average(cells.normals[:, 0].mean(1), weights=weights) for weights in type_weights]
        assert (np.diff(mean_temperatures) < 0.5).all()
        for field in ("name", "code", "colour"):
            assert len({getattr(climate_type, field) for climate_type in scheme.types}) == len(scheme.types)
        assert sum(climate_type.share for climate_type in scheme.types) == pytest.approx(1)


def test_som_classifier_fits_and_reloads(article, samples, tmp_path):
    fitted = fit_classifier(article, samples[::4], "climate", "som", [12], noise_epochs=0, pet_epochs=1, seed=0)
    fitted.save(tmp_path / "som.safetensors")
    types = Classifier.load(tmp_path / "som.safetensors").predict(samples.normals).types
    np.testing.assert_array_equal(types, fitted.predict(samples.normals).types)
    assert len(set(types)) > 8


@pytest.mark.parametrize("scheme", [12, 26])
@pytest.mark.slow
def test_no_type_contains_both_tropical_and_freezing_climates(scheme):
    normals = generate_random_normals(20_000)
    types = Classifier.load().predict(normals, scheme).types
    min_tmp = normals[:, 0].min(axis=1)
    tropical_types = types[min_tmp >= 18]
    freezing_types = types[min_tmp <= 0]
    assert min(len(tropical_types), len(freezing_types)) > 1000
    assert set(tropical_types).isdisjoint(freezing_types)


def test_types_are_independent_of_hemisphere_and_pet():
    shipped = Classifier.load()
    normals = generate_random_normals(3000)
    types = shipped.predict(normals).types
    assert np.mean(shipped.predict(np.roll(normals, 6, axis=2)).types == types) > 0.99
    np.testing.assert_array_equal(shipped.predict(np.nan_to_num(normals, nan=80)).types, types)


def test_types_with_one_definition_get_a_suffix_for_their_difference():
    def make_profile(pre, area_fraction):
        normals = np.array([[25 + 9 * ANNUAL_CYCLE, np.full(12, pre), np.full(12, 170)]])
        return TypeProfile.from_cells(normals, np.zeros((1, 14)), np.array([area_fraction]), total_area=1)

    hot_desert = [definition.code for definition in DEFINITIONS].index("HDE")
    duplicate, largest = label_climate_types([make_profile(15, 0.01), make_profile(3, 0.1)], [hot_desert] * 2)
    assert (largest.code, largest.name) == ("HDE", "Hot desert")
    assert (duplicate.code, duplicate.name) == ("HDE2", "Hot desert, wetter")
    assert duplicate.definition == "annual mean at least 18 °C; precipitation at most 250 mm; P/PET at most 0.2"


def test_colours_are_perceptually_distinct():
    np.testing.assert_allclose(to_lab(to_rgb(["#ff0000"]))[0], [53.24, 80.09, 67.20], atol=0.1)  # the CIE's values
    shipped_colours = [climate_type.colour for climate_type in Classifier.load().get_scheme(26).types]
    for colours in (shipped_colours, assign_distinct_colours(["#ff0000"] * 26, range(26))):
        assert pdist(to_lab(to_rgb(colours))).min() >= 20


def test_confidence_matches_the_fraction_of_stable_types_on_held_out_scores():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(2, 20_000, 5))  # a training set and a held-out set
    is_stable = (scores + 0.4 * rng.normal(size=scores.shape)).argmax(axis=2) == scores.argmax(axis=2)
    calibration = fit_calibration(TypeAssignment.from_scores(scores[0]), is_stable[0], type_count=5)
    confidence = calibration.predict_confidence(TypeAssignment.from_scores(scores[1]))
    for expected in (0.6, 0.8, 0.95):
        assert is_stable[1][np.abs(confidence - expected) < 0.05].mean() == pytest.approx(expected, abs=0.05)


def test_explanation_gives_the_smallest_change_that_alters_the_type():
    shipped = Classifier.load()
    type_names = np.array([climate_type.name for climate_type in shipped.get_scheme().types])

    def predict_names(normals):
        return type_names[shipped.predict(normals).types]

    normals = generate_random_normals(40)
    original_names = predict_names(normals)
    table = explain_types(normals, shipped, None)
    assert (table["runner_up"] != original_names).all()

    has_offset = table["warmth_change_k"].notna().to_numpy()
    assert has_offset.sum() > 20
    offsets = table["warmth_change_k"].to_numpy()[has_offset, None, None] * np.array([[1], [0], [0]], np.float32)
    assert (predict_names(normals[has_offset] + offsets) == table["type_after_warmth"][has_offset]).all()
    smaller_offsets = np.sign(offsets) * (np.abs(offsets) - 0.25).clip(0)
    for sign in (1, -1):
        assert np.mean(predict_names(normals[has_offset] + sign * smaller_offsets) == original_names[has_offset]) > 0.95

    has_factor = table["rain_change_percent"].notna().to_numpy()
    normals[has_factor, 1] *= 1 + table["rain_change_percent"].to_numpy()[has_factor, None] / 100
    assert (predict_names(normals[has_factor]) == table["type_after_rain"][has_factor]).all()


@pytest.mark.parametrize("type_count", [12, 26])
def test_format_1_classifier_reproduces_its_stored_results(type_count):
    directory = FORMAT_1_DIRECTORY
    result = icoterra.classify(directory / "stations.csv", directory / "classifier.safetensors", type_count)
    expected = pd.read_csv(directory / "answers.csv").query(f"types == {type_count}")
    for column in ("climate_type", "climate_name", "land_cover"):
        assert result[column].tolist() == expected[column].tolist()
    np.testing.assert_allclose(result["barren"], expected["barren"], atol=1e-4)  # stored with four digits
    assert result[["confidence", "novel"]].isna().all(axis=None)


def test_explained_variance_is_area_weighted_r2_of_the_training_means(samples):
    types = (samples.lat // 30 + 2).astype(int)
    training, training_types = samples[::2], types[::2]
    held_out, held_out_types = samples[1::2], types[1::2]
    type_means = np.array(
        [np.average(training.cover, axis=0, weights=training.area * (training_types == index)) for index in range(5)]
    )
    expected = r2_score(
        held_out.cover, type_means[held_out_types], sample_weight=held_out.area, multioutput="variance_weighted"
    )
    explained_variance = compute_explained_variance(training, training_types, held_out, held_out_types)
    assert explained_variance["cover"] == pytest.approx(expected, rel=1e-3)

    shuffled = replace(held_out, normals=np.random.default_rng(0).permuted(held_out.normals, axis=2))
    after_shuffling = compute_explained_variance(training, training_types, shuffled, held_out_types)
    for measure in ("temperature", "precipitation"):
        assert after_shuffling[measure] == pytest.approx(explained_variance[measure])
        assert after_shuffling[f"shifted_{measure}"] < explained_variance[f"shifted_{measure}"]


def test_samples_are_weighted_by_their_land(planet, samples):
    normals, cover = planet
    flooded = build_samples(normals, cover.assign(water=(cover["water"] + 3) / 4))
    np.testing.assert_allclose(flooded.area, samples.area / 4, rtol=1e-4)


def test_types_explain_more_temperature_and_biomes_explain_more_cover(classifier, samples):
    scores = score_classifier(classifier, samples, 0).set_index("scheme")
    assert scores.loc["12", "temperature"] > max(0.85, scores.loc["biomes", "temperature"])
    assert scores.loc["biomes", "cover"] > scores.loc["12", "cover"] > 0.3


def test_validation_scores_are_independent_of_test_labels(article, samples):
    subset = samples[::6]
    is_test = (assign_block_folds(subset.lon, subset.lat) == 0)[:, None]
    corrupted = replace(subset, cover=np.where(is_test, subset.cover[::-1], subset.cover))
    scores, corrupted_scores = (
        compare_methods(article, cells, fold=0, counts=[12], seed=0).set_index(["source", "algorithm"])
        for cells in (subset, corrupted)
    )
    np.testing.assert_allclose(scores["validation_cover"], corrupted_scores["validation_cover"])
    assert scores.loc[("cover", "kmeans"), "cover"] > 2 * scores.loc[("Köppen, two letters", "rules"), "cover"]
    assert (corrupted_scores["cover"] < 0.1).all()


def test_reloaded_classifier_predicts_the_same_types_and_accepts_missing_pet(classifier, samples, tmp_path):
    classifier.save(tmp_path / "model.safetensors")
    loaded = Classifier.load(tmp_path / "model.safetensors")
    normals = samples.split(0)[2].normals
    types = loaded.predict(normals).types
    np.testing.assert_array_equal(types, classifier.predict(normals).types)
    assert np.mean(loaded.predict(normals * np.array([[1], [1], [np.nan]])).types == types) > 0.9
    with pytest.raises(InputError, match=r"types must .* 12 or 5 types, or biomes; got 26"):
        loaded.predict(normals, 26)


def test_invalid_cells_are_missing_in_the_map_and_counted(classifier, planet):
    normals = planet[0].isel(period=0).copy(deep=True)
    land_indices = np.argwhere(normals["tmp"].notnull().to_numpy()[0])
    corruptions = [("tmp", np.nan), ("pre", -999), ("tmp", 300), ("pet", np.nan)]
    for (row, column), (variable, value) in zip(land_indices[:4], corruptions, strict=True):
        normals[variable][3, row, column] = value
    maps = classify_maps(normals, classifier)
    assert (maps.cells_refused, maps.cells_with_estimated_pet, maps.cells_classified) == (3, 1, len(land_indices) - 3)
    assert np.isnan(maps["climate_type"].to_numpy()[*land_indices[:4].T]).tolist() == [True, True, True, False]


def test_area_changes_on_a_lattice_of_four_quadrants():
    coordinates = {"lat": [-45.0, 45], "lon": [-90.0, 90]}
    before = xr.DataArray([[1, 1], [2, np.nan]], coordinates)
    after = xr.DataArray([[1, 2], [2, 2]], coordinates)
    quadrant_area = np.pi * 6371.00718**2
    changes = compute_area_changes(cross_tabulate_areas(before, after, "ab", "ab"))
    np.testing.assert_allclose(changes / quadrant_area, [[2, 1, 1, 0], [1, 2, 0, 1]], atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"count": 0}, "--count must be from 1 to 100; got 0"), ({"apart": -1}, "--apart must be at least 0 km; got -1")],
)
def test_invalid_analogue_arguments_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        icoterra.analogues(at=(2.35, 48.85), **arguments)
