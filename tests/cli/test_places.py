"""Results from the precomputed map that ships with the package."""

import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import icoterra
from icoterra import InputError
from icoterra.climate.gazetteer import find_town
from icoterra.climate.precomputed_map import PrecomputedMap
from icoterra.grid.sphere import EARTH_RADIUS_KM, compute_arc_length, to_vectors

CITIES = {
    "Singapore": (103.82, 1.35, "Af", "Tropical rainforest"),
    "Cairo": (31.24, 30.04, "BWh", "Hot desert"),
    "Paris": (2.35, 48.85, "Cfb", "Temperate"),
    "Kashgar": (75.99, 39.47, "BWk", "Cold steppe and desert"),
    "Summit, Greenland": (-38.46, 72.58, "EF", "Ice cap"),
}


@pytest.mark.parametrize("header", [["name", "lon", "lat"], ["Station", "Longitude", "LATITUDE"]])
def test_a_table_of_coordinates_is_classified(cli, tmp_path, header):
    rows = [(name, *city[:2]) for name, city in CITIES.items()] + [("Pacific", -140, 0), ("Swapped", 35, 139)]
    pd.DataFrame(rows, columns=header).to_csv(tmp_path / "in.csv", index=False, sep=";", decimal=",")
    assert cli("classify", tmp_path / "in.csv", "--out", tmp_path / "out.csv")[0] == 0
    table = pd.read_csv(tmp_path / "out.csv")
    assert list(table[["koppen", "climate_name"]][:-2].itertuples(index=False)) == [
        city_row[2:] for city_row in CITIES.values()
    ]
    assert "open sea" in table["reason"].iloc[-2]
    assert "lon comes first" in table["reason"].iloc[-1]


def test_the_shipped_model_classifies_without_importing_torch(cli):
    program = """
import icoterra, pandas, sys
icoterra.classify(at=(2, 48))
icoterra.classify(pandas.DataFrame({"month": range(1, 13), "tmp": range(5, 17), "pre": range(50, 62)}))
sys.exit("torch" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
    assert "Ice cap" in cli("classify", "--at", -100, -80)[1]
    status, _, stderr = cli("classify", "--at", -140, 0)
    assert status == 1
    assert "open sea" in stderr


def test_an_offshore_location_gets_the_nearest_land_cell():
    precomputed_map = PrecomputedMap.load()
    lon, lat = np.random.default_rng(0).uniform([0, 30], [30, 45], (400, 2)).T
    cells = precomputed_map.find_nearest_cells(lon, lat)
    is_offshore = precomputed_map.find_containing_cells(lon, lat) < 0
    distances_km = EARTH_RADIUS_KM * compute_arc_length(
        to_vectors(lon[is_offshore], lat[is_offshore])[:, None], to_vectors(*precomputed_map.centres.T)
    )
    expected = np.where(distances_km.min(axis=1) < precomputed_map.search_radius_km, distances_km.argmin(axis=1), -1)
    assert 10 < (expected >= 0).sum() < is_offshore.sum()
    np.testing.assert_array_equal(cells[is_offshore], expected)
    np.testing.assert_array_equal(precomputed_map.find_nearest_cells(lon[:15], lat[:15]), cells[:15])


def test_stations_correct_the_shipped_map_only_near_the_borders_of_types(real_data):
    normals = real_data / "climate/normals_chelsa-terraclimate_1981-2010.nc"
    precomputed_map = PrecomputedMap.load()
    cells = np.flatnonzero(precomputed_map.centres[:, 1] > -60)[::97]
    for scheme in (12, 26, "biomes"):
        computed = icoterra.classify(normals, types=scheme, at=precomputed_map.centres[cells].T)
        is_confident = (computed["confidence"] > 0.8).to_numpy()
        is_same = precomputed_map.get_results(cells, scheme).climate_type == computed["climate_type"]
        assert is_confident.sum() > 100
        assert is_same[is_confident].mean() > 0.97


def test_a_town_has_the_climate_of_its_own_elevation(cli):
    # A pattern allows two classes where the town lies on their border.
    patterns = {
        "Sion, CH": "Cfb",
        "Innsbruck": "[CD]fb",
        "Bolzano": "Cf[ab]",
        "Quito": "Cfb",
        "Palm Springs, US": "BWh",
        "Mendoza, AR": "BW[hk]",
    }
    table = icoterra.classify(place=list(patterns))
    assert all(map(re.fullmatch, patterns.values(), table["koppen"]))
    assert table["climate_name"].tolist() == [*["Temperate"] * 4, "Hot desert", "Mild-winter dryland"]
    assert table["elevation"].tolist() == [487, 587, 257, 2854, 148, 746]
    assert "2,854 m (gazetteer)" in cli("classify", "--place", "Quito")[1]
    assert re.search(r"3,000 m \(given\) +ET", cli("classify", "--place", "Sion, CH", "--elevation", 3000)[1])
    assert "1,258 m (terrain)" in cli("classify", "--at", 7.36, 46.23)[1]


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("elevation", ["487", "3,000", "", "-9999"]),
        ("Altitude (m a.s.l.)", ["487 m", "3 km", "NA", "-999"]),
        ("elev_ft", ["1597.8", "9842.5", "", "-9999"]),
    ],
)
def test_a_table_gives_elevations_in_metres_or_feet(cli, tmp_path, header, cells):
    places = pd.DataFrame({"lon": 7.36, "lat": 46.23, header: [*cells, "high", "8 km"]})
    places.to_csv(tmp_path / "in.csv", index=False)
    table = icoterra.classify(tmp_path / "in.csv")
    expected = icoterra.classify(at=([7.36] * 4, [46.23] * 4), elevation=[487, 3000, np.nan, np.nan])
    assert table["elevation"][:4].tolist() == [487, 3000, 1258, 1258]
    assert table["elevation_source"][:4].tolist() == ["given", "given", "terrain", "terrain"]
    assert table["koppen"][:4].tolist() == expected["koppen"].tolist()
    assert "not a number" in table["reason"][4]
    assert "the range of the map" in table["reason"][5]
    for output_arguments in ([], ["--out", tmp_path / "out.nc"]):
        assert cli("classify", tmp_path / "in.csv", *output_arguments)[0] == 0


def test_a_row_of_units_applies_to_the_elevations_and_a_header_alone_is_refused(tmp_path):
    path = tmp_path / "in.csv"
    path.write_text("lon,lat,elevation\ndeg,deg,ft\n7.36,46.23,2000\n")
    assert icoterra.classify(path)["elevation"].dropna().tolist() == [609.6]
    path.write_text("lon,lat,elevation\n")
    with pytest.raises(InputError, match="a header but no rows"):
        icoterra.classify(path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"place": "Paris", "at": (2, 48)}, "either --at or --place"),
        ({"place": [1]}, "`place` must be"),
        ({"place": "Paris", "elevation": 3000}, "the range of the map"),
        ({"place": "Paris", "elevation": [1, 2]}, "one for each"),
        ({"file": pd.DataFrame({"lon": [2], "lat": [48]}), "elevation": 50}, "--elevation applies only"),
    ],
)
def test_inconsistent_location_arguments_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        icoterra.classify(**arguments)


def test_analogues_show_places_with_temperature_and_precipitation(cli):
    station = pd.DataFrame(
        {"month": range(1, 13), "tmp (°C)": 11 - 8 * np.cos(np.arange(12) * np.pi / 6), "pre (mm)": 60}
    )
    table = icoterra.analogues(station, count=3)
    assert table[["station_temperature", "station_precipitation"]].iloc[0].tolist() == [11, 720]
    np.testing.assert_allclose(table["temperature"], 11, atol=1)
    np.testing.assert_allclose(table["precipitation"], 720, rtol=0.15)
    town = find_town(table["place"][0].removeprefix("near "))
    assert np.hypot(town.lon - table["lon"][0], town.lat - table["lat"][0]) < 0.6
    assert "°C (station)" in cli("analogues", "--place", "Quito")[1]


def test_analogues_are_the_nearest_climates_at_the_minimum_separation(cli, tmp_path):
    precomputed_map = PrecomputedMap.load()
    cell = precomputed_map.find_containing_cells(np.array([12.75]), np.array([42.25]))
    cell_elevation = precomputed_map.bands.cell_elevation[cell]
    table = icoterra.analogues(at=(12.75, 42.25), elevation=cell_elevation, count=6, apart=2000)
    assert table[["lon", "lat", "difference"]].iloc[0].tolist() == [12.75, 42.25, 0]
    assert table["difference"].is_monotonic_increasing
    vectors = to_vectors(table["lon"], table["lat"])
    assert (EARTH_RADIUS_KM * compute_arc_length(vectors[:, None], vectors))[np.triu_indices(6, 1)].min() >= 2000

    target_indices = precomputed_map.indices[cell]
    is_distant = EARTH_RADIUS_KM * compute_arc_length(vectors[0], to_vectors(*precomputed_map.centres.T)) >= 2000
    assert table["difference"][1] == pytest.approx(
        np.nanmin(np.linalg.norm(precomputed_map.indices - target_indices, axis=1)[is_distant]), abs=0.01
    )
    assert cli("analogues", "--at", 12.75, 42.25, "--out", tmp_path / "a.csv", "--plot", tmp_path / "a.png")[0] == 0
    assert len(pd.read_csv(tmp_path / "a.csv")) == 5


def test_an_unearthly_climate_has_no_close_analogue(cli, cases):
    assert "No place on the map is close" in cli("analogues", cases / "nowhere-on-earth.csv")[2]
    with pytest.raises(InputError, match="--count must be"):
        icoterra.analogues(at=(2, 48), count=0)
