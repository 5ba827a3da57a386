"""Maps by elevation band: building them, and interpolating their results."""

import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import icoterra
from icoterra import InputError
from icoterra.climate.data.normals import build_normals_dataset, stack_normals
from icoterra.climate.data.planet import generate_planet_cover
from icoterra.climate.land_cells import LandCells
from icoterra.climate.map_building import build_precomputed_map
from icoterra.climate.precomputed_map import PrecomputedMap
from icoterra.climate.results import ClassificationResult
from icoterra.climate.terrain import get_terrain_elevation
from icoterra.climate.types.classifier import Classifier
from icoterra.climate.types.indices import compute_climate_indices
from icoterra.fields.lattice import Axis
from icoterra.io.array_archive import ArrayArchive, write_array_archive

FORMAT_2 = Path(__file__).parents[1] / "format-2"
ALPS_LON, ALPS_LAT = np.arange(6.25, 12, 0.5), np.arange(45.25, 49, 0.5)


def compute_normals(lon, lat, elevation):
    """Return (..., 3, 12) normals that are smooth at sea level, and follow the standard lapse rates."""
    lon, lat, height_km = (values[..., None] for values in np.broadcast_arrays(lon, lat, elevation / 1000))
    season = -np.cos(2 * np.pi * np.arange(12) / 12)
    tmp = 16 - 1.5 * (lat - 45) + 9 * season - 5.5 * height_km
    pre = np.exp(3.3 + 0.15 * (lon - 6) + 0.3 * season + 0.3 * height_km)
    return np.stack([tmp, pre, np.full_like(tmp, np.nan)], axis=-2).astype(np.float32)


def save_with_map(classifier, map_archive, path):
    replace(classifier, card={"period": "2000", "normals": "test"}, map_archive=map_archive).save(path)
    return path


@pytest.fixture(scope="module")
def stored_classifier():
    return replace(Classifier.load(FORMAT_2 / "classifier.safetensors"), card={})


@pytest.fixture(scope="module")
def alps_map(stored_classifier, tmp_path_factory):
    """A map of `compute_normals` at the mean elevations of real cells."""
    pixel_offsets = (np.arange(6) - 2.5) / 12
    pixels = get_terrain_elevation(
        ALPS_LON[:, None, None] + pixel_offsets, ALPS_LAT[:, None, None, None] + pixel_offsets[:, None]
    )
    normals = compute_normals(ALPS_LON, ALPS_LAT[:, None], pixels.mean(axis=(2, 3)))
    fields = dict(zip(["tmp", "pre"], normals.transpose(2, 3, 0, 1)[:2, None], strict=True))
    dataset = build_normals_dataset(fields, [0], Axis.from_centres(ALPS_LAT), Axis.from_centres(ALPS_LON, True))
    archive = build_precomputed_map(
        stored_classifier, dataset.sel(period=0), generate_planet_cover(dataset).sel(period=0)
    )
    return PrecomputedMap.load(save_with_map(stored_classifier, archive, tmp_path_factory.mktemp("map") / "model"))


def test_a_look_up_matches_the_classification_of_the_normals_at_its_elevation(alps_map, stored_classifier):
    generator = np.random.default_rng(0)
    lon, lat = generator.uniform([6.25, 45.25], [11.75, 48.75], (1000, 2)).T
    elevation = get_terrain_elevation(lon, lat) * generator.uniform(0.8, 1.2, len(lon))
    normals = compute_normals(lon, lat, elevation)
    expected = ClassificationResult.from_normals(normals, stored_classifier, None)
    lookup = alps_map.look_up(lon, lat, None, elevation)
    assert lookup.is_found.all()
    assert len(set(expected.koppen)) >= 4
    assert (lookup.results.koppen == expected.koppen).mean() > 0.93
    assert (lookup.results.climate_type == expected.climate_type).mean() > 0.95
    assert np.nanmean(abs(lookup.results.fraction - expected.fraction)) < 0.01
    cell_results = alps_map.get_results(alps_map.find_nearest_cells(lon, lat), None)
    assert (cell_results.koppen == expected.koppen).mean() < 0.8

    indices = alps_map.interpolate_indices(alps_map.locate(lon, lat, elevation))
    assert abs(indices - compute_climate_indices(normals))[:, :6].mean() < 0.05


def test_confidence_falls_where_the_relief_spans_another_type(alps_map):
    lon, lat = np.random.default_rng(0).uniform([6.25, 45.25], [11.75, 48.75], (1000, 2)).T
    placement = alps_map.locate(lon, lat)
    uncertain = alps_map.interpolate_results(placement, None)
    exact = alps_map.interpolate_results(placement._replace(elevation_error=np.zeros(len(lon))), None)
    lower, upper = (
        alps_map.interpolate_results(placement._replace(elevation=placement.elevation + offset), None).climate_type
        for offset in (-placement.elevation_error, placement.elevation_error)
    )
    is_sensitive = (lower != upper) & (exact.confidence > 0.7)
    is_flat = placement.elevation_error < 50
    assert min(is_sensitive.sum(), is_flat.sum()) > 10
    np.testing.assert_array_equal(uncertain.climate_type, exact.climate_type)
    assert (exact.confidence - uncertain.confidence)[is_sensitive].mean() > 0.05
    np.testing.assert_allclose(uncertain.confidence[is_flat], exact.confidence[is_flat], atol=0.02)


def test_a_synthetic_map_holds_the_models_predictions_and_no_elevation(planet, stored_classifier, tmp_path):
    normals, cover = (dataset.sel(period=2000, lat=slice(0, 50)) for dataset in planet)
    archive = build_precomputed_map(replace(stored_classifier, card={"synthetic": True}), normals, cover)
    path = save_with_map(stored_classifier, archive, tmp_path / "model")
    precomputed_map = PrecomputedMap.load(path)
    lattice_normals = stack_normals(normals)
    for scheme in stored_classifier.schemes:
        expected = ClassificationResult.from_normals(
            lattice_normals[normals["tmp"][0].notnull()], stored_classifier, scheme
        )
        lookup = precomputed_map.look_up(*precomputed_map.centres.T, scheme)
        assert np.isnan(lookup.elevation).all()
        np.testing.assert_array_equal(lookup.results.koppen, expected.koppen)
        assert (lookup.results.climate_type == expected.climate_type).mean() > 0.995
        assert np.nanmax(abs(lookup.results.confidence - expected.confidence)) < 0.011
        assert np.nanmean(abs(lookup.results.fraction - expected.fraction)) < 0.005
    with pytest.raises(InputError, match="--elevation cannot apply"):
        icoterra.classify(model=path, at=precomputed_map.centres[0], elevation=100)


def test_a_map_of_format_2_gives_the_results_that_it_gave(stored_classifier, tmp_path):
    path = save_with_map(stored_classifier, (FORMAT_2 / "map.npz").read_bytes(), tmp_path / "model")

    def assert_same_columns(table, expected):
        actual = pd.read_csv(io.StringIO(table[expected.columns].to_csv(index=False)))
        pd.testing.assert_frame_equal(actual, expected, atol=1e-4)

    places = pd.read_csv(FORMAT_2 / "map-places.csv")
    table = icoterra.classify(places[["lon", "lat"]].assign(elevation=3000), path)
    assert_same_columns(table, places.drop(columns="reason"))
    assert "elevation" not in table
    stations = FORMAT_2.parent / "format-1/stations.csv"
    table = icoterra.analogues(stations, path, units={"tmp": "degC", "pre": "mm"}, count=2)
    assert_same_columns(table, pd.read_csv(FORMAT_2 / "map-analogues.csv"))


def test_a_stencil_is_bilinear_across_the_antimeridian():
    axes = {"lat": np.arange(-85.0, 90, 10), "lon": np.arange(-175.0, 180, 10)}
    field = np.random.default_rng(0).random((18, 36))
    cells = LandCells({**axes, "land": np.ones(field.shape, bool)})
    lon, lat = np.random.default_rng(1).uniform([160, -85], [200, 85], (200, 2)).T
    stencil = cells.build_stencil(lon, lat, cells.find_nearest_cells(lon, lat))
    eastward_field = xr.DataArray(field, axes).assign_coords(lon=axes["lon"] % 360).sortby("lon")
    expected = eastward_field.interp(lon=xr.DataArray(lon), lat=xr.DataArray(lat))
    np.testing.assert_allclose((field.ravel()[stencil.cells] * stencil.weights).sum(axis=1), expected)


@pytest.mark.parametrize("chunk_length", [1, 7, 50, 64])
def test_a_chunked_array_is_read_back_at_any_indices(chunk_length):
    generator = np.random.default_rng(0)
    values = generator.integers(256, size=(3, 50), dtype=np.uint8)
    buffer = io.BytesIO()
    write_array_archive(buffer, {}, {"values": values}, chunk_length)
    archive = ArrayArchive(io.BytesIO(buffer.getvalue()))
    for shape in [(0,), (1,), (2, 3), (100,)]:
        indices = generator.integers(50, size=shape)
        np.testing.assert_array_equal(archive.take("values", indices), values[:, indices])
