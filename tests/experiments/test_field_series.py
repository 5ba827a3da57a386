import healpy
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from icoterra import Grid, InputError
from icoterra.experiments.tasks.fields.series import FieldSeries
from icoterra.fields.quantities import is_non_negative
from icoterra.fields.ugrid import attach_mesh

DATES = pd.date_range("2020-01-01", periods=6, freq="6h").as_unit("ns")
STEPS = np.arange(6)
LEVELS = [50, 500, 850]
SIZES = {"time": 6, "level": 3, "longitude": 8, "latitude": 4}
UPPER_NAMES = ["geopotential", "u_component_of_wind", "v_component_of_wind", "specific_humidity"]
SURFACE_NAMES = ["10m_u_component_of_wind", "10m_v_component_of_wind", "2m_temperature", "total_precipitation_6hr"]


def build_weatherbench():
    """Return random values in the layout of WeatherBench 2's ERA5 stores."""
    rng = np.random.default_rng(0)
    dims_by_name = (
        dict.fromkeys(UPPER_NAMES, tuple(SIZES))
        | dict.fromkeys(SURFACE_NAMES, ("time", "longitude", "latitude"))
        | dict.fromkeys(["land_sea_mask", "geopotential_at_surface"], ("longitude", "latitude"))
    )
    variables = {
        name: (dims, rng.random([SIZES[dim] for dim in dims], np.float32), {"short_name": name[:3]})
        for name, dims in dims_by_name.items()
    }
    coords = {"time": DATES, "level": LEVELS, "longitude": np.arange(8) * 45.0, "latitude": [-67.5, -22.5, 22.5, 67.5]}
    return xr.Dataset(variables, coords)


WEATHER = build_weatherbench()
HEIGHT = WEATHER[["geopotential"]].rename(geopotential="z")


def sample(field, series):
    """Return (..., boxes) values of `field` at the centres of `series`, by label."""
    lon, lat = series.centres.T
    return field.sel(longitude=xr.DataArray(lon % 360, dims="box"), latitude=xr.DataArray(lat, dims="box")).to_numpy()


def test_a_weatherbench_store_is_read_and_restored(tmp_path, capsys):
    unusable = {
        "spread": WEATHER["geopotential"].expand_dims(member=2),
        "wind_direction": WEATHER["2m_temperature"].assign_attrs(units="degrees"),
        "co2": ("time", np.arange(6.0)),
    }
    WEATHER.assign(unusable).chunk(time=4).to_zarr(tmp_path / "era5.zarr", zarr_format=2)
    series = FieldSeries([tmp_path / "era5.zarr"], levels=[850, 500])
    assert sorted(series.names) == sorted(
        [f"{name}_{level}" for name in UPPER_NAMES for level in (850, 500)] + SURFACE_NAMES
    )
    assert capsys.readouterr().err.count("Skipped") == 2
    assert series.expand_names(["geopotential", "2m_temperature", "geopotential_500"]) == [
        "geopotential_850",
        "geopotential_500",
        "2m_temperature",
    ]
    steps = np.array([3, 4, 5, 0, 1, 4])
    values = series.read(steps)
    for index, (variable, level_dim, level) in enumerate(series.channels):
        expected = WEATHER[variable].sel({level_dim: level} if level_dim else {})
        np.testing.assert_array_equal(values[:, index], sample(expected, series)[steps])
    np.testing.assert_array_equal(series.read_static(["land_sea_mask"])[0], sample(WEATHER["land_sea_mask"], series))
    np.testing.assert_allclose(series.areas[series.centres[:, 1] > 45].sum(), (1 - np.sin(np.pi / 4)) / 2)
    assert sorted(series.find_vector_pairs()) == [
        ("10m_u_component_of_wind", "10m_v_component_of_wind"),
        ("u_component_of_wind_500", "v_component_of_wind_500"),
        ("u_component_of_wind_850", "v_component_of_wind_850"),
    ]
    assert sorted(series.find_non_negative()) == [
        "specific_humidity_500",
        "specific_humidity_850",
        "total_precipitation_6hr",
    ]
    restored = series.to_dataset(series.read(STEPS), series.names, ("time",)).assign_coords(time=DATES)
    expected = WEATHER[UPPER_NAMES + SURFACE_NAMES].sel(level=[500, 850])
    xr.testing.assert_equal(restored, expected)
    assert restored["geopotential"].attrs == expected["geopotential"].attrs


@pytest.mark.parametrize("levels", [[500, 50], [50000, 5000]])
def test_levels_in_pascals_are_named_in_hectopascals(levels):
    dataset = HEIGHT.rename(level="plev").assign_coords(plev=("plev", np.array(LEVELS) * 100.0, {"units": "Pa"}))
    series = FieldSeries([dataset], levels=levels)
    assert series.names == ["z_500", "z_50"]
    assert series.channels[0] == ("z", "plev", 500)
    restored = series.to_dataset(series.read(STEPS), series.names, ("time",))
    xr.testing.assert_equal(restored, dataset.isel(plev=[0, 1]).drop_vars("time"))
    assert restored["plev"].attrs == {"units": "Pa"}


@pytest.mark.parametrize(
    "sources",
    [
        [HEIGHT],
        [HEIGHT.sel(level=level) for level in LEVELS],
        [HEIGHT.sel(level=[level]) for level in LEVELS],
        [HEIGHT.isel(time=time) for time in STEPS],
        [HEIGHT.isel(time=slice(3)), HEIGHT.isel(time=slice(3, None), level=[2, 1]).rename(level="pressure_level")],
        [HEIGHT.isel(time=slice(3)), *(HEIGHT.isel(time=slice(3, None), level=level) for level in (1, 2))],
    ],
)
def test_channels_are_found_however_the_sources_are_split(sources):
    series = FieldSeries(sources, ["z_850", "z_500"])
    expected = sample(HEIGHT["z"].sel(level=[850, 500]), series)
    np.testing.assert_array_equal(series.read(STEPS), expected)


def test_a_scalar_level_keeps_the_variable_name_and_matches_its_channel_name():
    dataset = HEIGHT.sel(level=500)
    assert FieldSeries([dataset]).names == ["z"]
    series = FieldSeries([dataset], ["z_500"])
    xr.testing.assert_equal(series.to_dataset(series.read(STEPS), ["z_500"], ("time",)), dataset.drop_vars("time"))


def test_a_variable_expands_to_the_selected_levels_only():
    series = FieldSeries([HEIGHT], ["z", "z_50"], levels=[500])
    assert series.names == ["z_500", "z_50"]
    assert series.expand_names(["z"]) == ["z_500"]


def test_components_at_different_levels_are_no_vector():
    sources = [WEATHER[[UPPER_NAMES[1]]].sel(level=500), WEATHER[[UPPER_NAMES[2]]].sel(level=850)]
    assert FieldSeries(sources).find_vector_pairs() == []


@pytest.mark.parametrize(
    ("sources", "options", "message"),
    [
        ([HEIGHT], {"levels": [700]}, "levels must be among those of z, 50, 500, 850; got 700"),
        ([HEIGHT.sel(level=850)], {"levels": [500]}, "levels must be among those of z, 850; got 500"),
        ([HEIGHT], {"names": ["z_700"]}, "no variable z_700. It has z_50, z_500, z_850"),
        ([HEIGHT.sel(level=850)], {"names": ["z_500"]}, "no variable z_500"),
        ([xr.Dataset({"t": (("time", "ncells"), np.ones((6, 20)))}, {"time": DATES})], {}, "Regrid it first"),
        ([HEIGHT], {"names": ["rain"]}, "no variable rain. It has z"),
        ([HEIGHT.isel(time=0, drop=True)], {}, "no variable with a time dimension"),
        ([HEIGHT.expand_dims(member=2)], {"names": ["z"]}, "one axis besides time and space; got member, level"),
        ([WEATHER], {"names": ["land_sea_mask"]}, "land_sea_mask must have an axis of dates"),
        ([HEIGHT.isel(time=[0, 1], level=[1]), HEIGHT.isel(time=[2, 3], level=[2])], {}, "z_850 and z_500 have diff"),
        ([HEIGHT.isel(time=[0, 1], level=1), HEIGHT.isel(time=[2, 3], level=2)], {}, "z_850 and z_500 have different"),
        ([HEIGHT.isel(time=[0, 1]), HEIGHT.isel(time=[2, 3], latitude=[0, 1])], {}, "lattice of z in Dataset 2"),
        ([HEIGHT, xr.Dataset({"co2": ("time", [1.0, 2])}, {"time": DATES[:2]})], {"names": ["co2", "z"]}, "co2 and z"),
    ],
)
def test_unusable_requests_are_rejected(sources, options, message):
    with pytest.raises(InputError, match=message):
        FieldSeries(sources, **options)


def test_era5_invariants_and_a_longer_time_only_series(tmp_path):
    invariants = WEATHER[["geopotential_at_surface", "land_sea_mask"]].rename(geopotential_at_surface="z")
    invariants.expand_dims(time=[DATES[0]]).sortby("latitude", ascending=False).to_netcdf(tmp_path / "a.nc")
    HEIGHT.to_netcdf(tmp_path / "b.nc")
    dates = pd.date_range("2019-12-31", periods=30, freq="3h")
    xr.Dataset({"co2": ("time", np.arange(30.0))}, {"time": dates, "lat": 19.5, "lon": 204.4}).to_netcdf(
        tmp_path / "c.nc"
    )
    assert FieldSeries([tmp_path]).names == ["z_50", "z_500", "z_850"]
    series = FieldSeries([tmp_path], ["co2", "z_500"])
    assert (series.read(STEPS)[:, 0] == 8 + 2 * STEPS[:, None]).all()
    np.testing.assert_array_equal(series.read_static(list(invariants)), sample(invariants.to_dataarray(), series))
    assert series.to_dataset(series.read(STEPS), series.names, ("time",))["co2"].dims == ("time",)


def test_a_variable_that_changes_is_not_static():
    surface = WEATHER[["2m_temperature"]]
    for sources, message in (([surface], "must be one map"), ([surface.isel(time=[k]) for k in STEPS], "not static")):
        with pytest.raises(InputError, match=message):
            FieldSeries(sources).read_static(["2m_temperature"])


def test_channels_that_were_not_read_are_restored():
    series = FieldSeries([WEATHER], ["2m_temperature"])
    names = ["geopotential_850", "specific_humidity_500", "rain"]
    restored = series.to_dataset(np.ones((2, 5, 3, 32), np.float32), names, ("time", "lead"))
    assert restored["rain"].dims == ("time", "lead", "longitude", "latitude")
    assert restored["geopotential"].dims == ("time", "lead", "level", "longitude", "latitude")
    assert restored["geopotential"].sel(level=500).isnull().all()
    assert (restored["geopotential"].sel(level=850) == 1).all()


def build_healpix(convention, order):
    pixels = np.random.default_rng(0).permutation(48) if convention == "xdggs" else np.arange(48)
    x, _, z = healpy.pix2vec(2, pixels, nest=order == "nested")
    dataset = xr.Dataset({"t": (("time", "cells"), (STEPS[:, None] + x + 3 * z).astype(np.float32))}, {"time": DATES})
    if convention == "xdggs":
        attributes = {"grid_name": "healpix", "level": 1, "indexing_scheme": order}
        return dataset.assign_coords(cell_ids=("cells", pixels, attributes))
    dataset["t"].attrs["grid_mapping"] = "crs"
    return dataset.assign_coords(
        crs=((), 0, {"grid_mapping_name": "healpix", "healpix_nside": 2, "healpix_order": order})
    )


@pytest.mark.parametrize("order", ["nested", "ring"])
@pytest.mark.parametrize("convention", ["xdggs", "cf"])
def test_healpix_is_read_in_nested_order_and_restored(tmp_path, convention, order):
    dataset = build_healpix(convention, order)
    dataset.isel(time=slice(3)).to_netcdf(tmp_path / "a.nc")
    series = FieldSeries([dataset.isel(time=slice(3, None)), tmp_path / "a.nc"])
    assert (series.cell_grid, series.boxes, series.box_count) == (Grid("healpix", 1), Grid("healpix", 1), 48)
    x, _, z = healpy.pix2vec(2, np.arange(48), nest=True)
    np.testing.assert_allclose(series.read(STEPS)[:, 0], STEPS[:, None] + x + 3 * z, atol=1e-6)
    xr.testing.assert_identical(series.to_dataset(series.read(STEPS), ["t"], ("time",)), dataset.drop_vars("time"))


def test_part_of_the_sphere_is_rejected():
    for cell_count in (12, 20):
        with pytest.raises(InputError, match="must cover the whole sphere"):
            FieldSeries([build_healpix("cf", "nested").isel(cells=slice(cell_count))])


def test_the_output_of_regrid_is_read_on_its_grid():
    grid = Grid("healpix", 1, (40, 10, 5))
    values = np.random.default_rng(0).random((6, 48), np.float32)
    series = FieldSeries([attach_mesh(xr.Dataset({"t": (("time", "cell"), values)}, {"time": DATES}), grid)])
    restored = series.to_dataset(series.read(STEPS), ["t"], ("time",)).assign_coords(time=DATES)
    assert series.cell_grid == FieldSeries([restored]).cell_grid == grid
    np.testing.assert_array_equal(restored["t"], values)


@pytest.mark.parametrize(
    ("name", "attributes", "expected"),
    [
        ("tp", {"units": "m"}, True),
        ("x", {"standard_name": "precipitation_flux", "units": "kg m-2 s-1"}, True),
        ("q", {"units": "kg kg**-1"}, True),
        ("tcc", {"units": "%"}, True),
        ("10m_wind_speed", {}, True),
        ("snow_depth", {}, True),
        ("total_column_water_vapour", {}, True),
        ("q", {"units": "s-1"}, False),
        ("pr", {"long_name": "Precipitation anomaly"}, False),
        ("tp_anom", {"long_name": "Total precipitation"}, False),
        ("x", {"standard_name": "tendency_of_specific_humidity"}, False),
        ("x", {"long_name": "Precipitation minus evaporation"}, False),
        ("x", {"long_name": "Standardized precipitation index"}, False),
        ("u10", {"long_name": "U wind speed"}, False),
        ("refc", {"long_name": "precipitation reflectivity", "units": "dBZ"}, False),
        ("mean_surface_latent_heat_flux", {}, False),
        ("t2m", {"units": "K"}, False),
    ],
)
def test_non_negative_quantities(name, attributes, expected):
    assert is_non_negative(xr.DataArray(name=name, attrs=attributes)) == expected
