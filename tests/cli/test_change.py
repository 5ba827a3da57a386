import numpy as np
import pandas as pd
import pytest
import shapely
import xarray as xr
from pyproj import Geod

import icoterra
from icoterra import InputError
from icoterra.fields.lattice import compute_box_areas

ICELAND_LAND_KM2 = 100_250
WARMING = xr.DataArray([0.0, 4], {"scenario": ["none", "strong"]})


@pytest.fixture
def normals(planet):
    return planet[0][["tmp", "pre"]].isel(period=0, drop=True).sel(lat=slice(0, 70), lon=slice(-100, 60))


def perturb_normals(normals, warming_kelvins, precipitation_factor=1):
    with xr.set_options(keep_attrs=True):
        return normals.assign(tmp=normals["tmp"] + warming_kelvins, pre=normals["pre"] * precipitation_factor)


def test_areas_match_two_separate_classifications(normals):
    result = icoterra.change(normals, perturb_normals(normals, WARMING), sea=True)
    assert result.types.query("scenario == 'none' and before != after").empty
    before, after = icoterra.classify(normals), icoterra.classify(perturb_normals(normals, 4))
    area = compute_box_areas(normals["lat"], normals["lon"]) * before["koppen"].notnull()
    for name, table in (("climate_type", result.types), ("koppen", result.koppen)):
        changed_km2 = table.query("scenario == 'strong' and before != after")["km2"].sum()
        assert changed_km2 == pytest.approx((area * (before[name] != after[name])).sum().item())
        assert changed_km2 > 0.1 * area.sum()
    strong_areas = result.areas.query("scenario == 'strong'")
    assert strong_areas["novel"].sum() == pytest.approx((area * after["novel"]).sum().item())
    np.testing.assert_allclose(
        strong_areas["after"] - strong_areas["before"], strong_areas["gained"] - strong_areas["lost"], atol=1e-3
    )


def test_a_models_change_is_added_to_observations_without_its_bias(normals):
    axes = {"month": range(1, 13), "lat": np.arange(-85.0, 90, 10), "lon": np.arange(5.0, 360, 10)}
    model = xr.Dataset({name: (list(axes), np.full((12, 18, 36), 15.0), normals[name].attrs) for name in normals}, axes)
    model = perturb_normals(model, 0, precipitation_factor=6)
    result = icoterra.change(model, perturb_normals(model, model["lat"] / 20, precipitation_factor=1.5), onto=normals)
    xr.testing.assert_allclose(
        result.projected["tmp"].variable, (normals["tmp"] + normals["lat"] / 20).variable, atol=1e-4
    )
    np.testing.assert_allclose(result.projected["pre"], normals["pre"] * 140 / 95, rtol=1e-5)
    np.testing.assert_array_equal(result.maps["koppen_before"], icoterra.classify(normals)["koppen"])


def test_the_command_compares_two_subsets_of_one_file(cli, normals, tmp_path):
    normals_path = tmp_path / "normals.nc"
    output_directory = tmp_path / "out"
    perturb_normals(normals, WARMING).to_netcdf(normals_path)
    assert "scenario has none, strong" in cli("change", normals_path, normals_path, "--out", output_directory)[2]
    assert not output_directory.exists()
    status, stdout, _ = cli(
        "change",
        normals_path,
        normals_path,
        "--before",
        "scenario=none",
        "--after",
        "scenario=strong",
        "--out",
        output_directory,
    )
    assert status == 0
    areas = pd.read_csv(output_directory / "areas.csv")
    assert f"{areas['lost'].sum() / areas['before'].sum():.1%}" in stdout
    assert {path.name for path in output_directory.iterdir()} == {
        "areas.csv",
        "change.nc",
        "change.png",
        "koppen.csv",
        "types.csv",
    }
    assert xr.load_dataset(output_directory / "change.nc").attrs["period_after"] == "scenario=strong"


def test_different_lattices_are_rejected(normals):
    with pytest.raises(InputError, match="different lattices"):
        icoterra.change(normals, normals.isel(lon=slice(1, None)))


def test_climate_model_scenarios_exclude_the_sea(real_data):
    path = real_data / "climate/cmip6_scenario_normals.nc"
    result = icoterra.change(path, path, select_before={"period": "2015-2034"}, select_after={"period": "2080-2099"})
    areas = result.areas.groupby("scenario")[["before", "lost"]].sum()
    np.testing.assert_allclose(areas["before"], 149e6, rtol=0.03)  # the published figure includes lakes
    assert areas["lost"].iloc[0] < areas["lost"].iloc[1]


@pytest.fixture
def uniform_normals():
    """Normals over Iceland and the ocean around it."""
    axes = {"month": range(1, 13), "lat": np.arange(60.5, 68), "lon": np.arange(332.5, 350)}
    values = np.ones((12, 8, 18))
    seasons = np.cos(np.arange(12) * np.pi / 6)[:, None, None]
    fields = {"tmp": (5 - 6 * seasons * values, "degC"), "pre": (80 * values, "mm/month")}
    return xr.Dataset({name: (list(axes), data, {"units": unit}) for name, (data, unit) in fields.items()}, axes)


def test_a_regional_input_counts_only_its_land_unless_sea_is_given(uniform_normals):
    warmer = perturb_normals(uniform_normals, 5)
    result = icoterra.change(uniform_normals, warmer)
    totals = [result.areas["before"].sum(), result.types["km2"].sum(), result.koppen["km2"].sum()]
    assert totals == pytest.approx([ICELAND_LAND_KM2] * 3, rel=0.01)
    assert result.maps["km2"].sum() == pytest.approx(totals[0], rel=1e-5)
    lattice_km2 = compute_box_areas(warmer["lat"], warmer["lon"]).sum()
    assert icoterra.change(uniform_normals, warmer, sea=True).areas["after"].sum() == pytest.approx(lattice_km2)
    with pytest.raises(InputError, match="no values on land"):
        icoterra.change(uniform_normals.isel(lat=[0, 1]), warmer.isel(lat=[0, 1]))


@pytest.mark.parametrize("uses_onto", [False, True])
def test_a_region_counts_what_lies_inside_its_border(uniform_normals, uses_onto):
    onto = uniform_normals if uses_onto else None
    border = shapely.Polygon([(-20.2, 64.3), (-17.1, 64.3), (-17.1, 65.4)])
    result = icoterra.change(uniform_normals, perturb_normals(uniform_normals, 5), onto=onto, region=border, sea=True)
    geodesic_m2, _ = Geod(a=6371007, f=0).geometry_area_perimeter(border.segmentize(0.01))
    assert result.areas["after"].sum() == pytest.approx(geodesic_m2 / 1e6, rel=1e-4)
    assert result.maps["koppen_after"].count() == 6  # four boxes below 65°N, and two above
    assert result.maps.sizes["lon"] < uniform_normals.sizes["lon"]


@pytest.mark.parametrize(
    ("model_period", "is_accepted"),
    [("1981-2010", True), ("1996-2025", True), ("1997-2025", False), ("2015-2034", False), ("1961-1990", False)],
)
def test_onto_requires_periods_whose_middles_are_within_15_years(uniform_normals, model_period, is_accepted):
    model = perturb_normals(uniform_normals, xr.DataArray([0, 3], {"period": [model_period, "2080-2099"]}))
    options = {
        "select_before": {"period": model_period},
        "select_after": {"period": "2080-2099"},
        "onto": uniform_normals.assign_attrs(period="1981-2010"),
    }
    if not is_accepted:
        with pytest.raises(InputError, match=f"1981-2010.*{model_period}.*--allow-period-mismatch"):
            icoterra.change(model, model, **options)
    result = icoterra.change(model, model, **options, allow_period_mismatch=not is_accepted)
    for dataset in (result.maps, result.projected):
        assert model_period in dataset.attrs["period_before"]
        assert dataset.attrs["period_onto"] == "1981-2010"
    assert result.projected.attrs.get("period") == ("2080-2099" if is_accepted else None)


def test_periods_are_found_in_coordinates_and_file_names(cli, uniform_normals, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    uniform_normals.to_netcdf("observed_1981-2010.nc")
    uniform_normals.assign_coords(period="2015-2034").to_netcdf("before.nc")
    uniform_normals.assign_coords(period="2080-2099").to_netcdf("after.nc")
    arguments = "change", "before.nc", "after.nc", "--onto", "observed_1981-2010.nc", "--out", "out"
    status, _, stderr = cli(*arguments)
    assert (status, "29 years apart" in stderr, (tmp_path / "out").exists()) == (1, True, False)
    monkeypatch.setattr("icoterra.cli.change._MAX_PLOTTED_MAPS", 0)
    assert cli(*arguments, "--allow-period-mismatch")[0] == 0
    attributes = xr.load_dataset("out/change.nc").attrs
    assert [attributes[f"period_{role}"] for role in ("onto", "before", "after")] == [
        "1981-2010",
        "2015-2034",
        "2080-2099",
    ]
