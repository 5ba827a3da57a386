"""The shipped gazetteer and terrain."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from icoterra import InputError
from icoterra.climate.gazetteer import find_town, load_towns
from icoterra.climate.place_names import name_locations
from icoterra.climate.terrain import get_terrain_elevation


@pytest.mark.parametrize(
    ("query", "label"),
    [
        ("Sion, ch", "Sitten, VS, CH"),
        ("Bozen", "Bolzano, IT"),
        ("  sao  PAULO ", "São Paulo, BR"),
        ("Москва", "Moscow, RU"),
        ("Tromso", "Tromsø, NO"),
        ("Paris", "Paris, FR"),
        ("Paris, TX", "Paris, TX, US"),
        ("Córdoba, ES", "Córdoba, ES"),
        ("Cordoba, Argentina", "Córdoba, AR"),
        ("Saint Louis, MO, USA", "St. Louis, MO, US"),
        ("Washington, D.C.", "Washington, DC, US"),
        ("Windhoek, NA", "Windhoek, NA"),
    ],
)
def test_a_town_is_found_by_any_of_its_names(query, label):
    assert find_town(query).label == label


@pytest.mark.parametrize(
    ("query", "labels"),
    [
        ("Córdoba", ["Córdoba, AR", "Córdoba, ES", "Córdoba, MX"]),
        ("Sion", ["Sitten, VS, CH", "Jerusalem, IL"]),
        ("Springfield, US", ["Springfield, MO, US", "Springfield, MA, US"]),
        ("Mendoza, FR", ["Mendoza, AR"]),
    ],
)
def test_an_unresolved_name_lists_candidates_that_resolve(query, labels):
    with pytest.raises(InputError) as error_info:
        find_town(query)
    for label in labels:
        assert label in str(error_info.value)
        assert find_town(label).label == label


@pytest.mark.parametrize("query", ["", ", FR", "Xyzzyplugh", ".*", "|", "(["])
def test_an_unknown_name_is_refused(query):
    with pytest.raises(InputError, match="must name a town"):
        find_town(query)


def test_a_location_is_named_after_a_town_at_its_elevation():
    coordinates = np.array([[7.4, 46.25], [7.4, 46.25], [-40, 72]])
    valley, summit, ice_sheet = name_locations(coordinates, np.array([500, 4000, np.nan]))
    assert valley == "near Sitten, VS, CH"
    assert " km from " in summit
    assert ice_sheet.endswith(", GL")


def test_the_terrain_is_zero_at_sea_and_unknown_on_ice_sheets():
    lon, lat = np.array([[-140, 0], [-38.5, 72.6], [0, -90], [91.1 - 360, 29.65]]).T
    np.testing.assert_allclose(get_terrain_elevation(lon, lat), [0, np.nan, np.nan, 3800], rtol=0.1)


def test_the_shipped_tables_match_their_sources(real_data):
    lon, lat = np.random.default_rng(0).uniform([-180, -60], [180, 59], (2000, 2)).T
    source = xr.load_dataarray(real_data / "geography/elevation_5min.nc")
    expected = source.sel(lon=xr.DataArray(lon), lat=xr.DataArray(lat), method="nearest").fillna(0)
    np.testing.assert_array_equal(get_terrain_elevation(lon, lat), expected)

    largest = pd.read_csv(real_data / "geography/geonames_cities1000.csv.gz", nrows=500).query("dem > -9999")
    largest[["lon", "lat"]] = largest[["longitude", "latitude"]].round(2)
    matched = largest.merge(load_towns(), on=["name", "lon", "lat"])
    assert len(matched) > 300
    assert (matched["elevation_y"] == matched["dem"]).mean() > 0.99
