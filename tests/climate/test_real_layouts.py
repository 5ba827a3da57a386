"""Files as providers and tools write them. Each holds one synthetic Mediterranean climate."""

import numpy as np
import pandas as pd
import pytest
import rasterio
import xarray as xr

import icoterra
from icoterra import InputError
from icoterra.climate.data.inputs import Request, open_climates
from icoterra.climate.data.periods import parse_span
from icoterra.climate.data.plausibility import UnitCheck
from icoterra.climate.data.stations import Stations
from icoterra.climate.data.variables import Overrides
from icoterra.io.times import MEAN_DAYS_IN_MONTH

TMP = np.array([9.0, 10, 12, 15, 19, 23, 26, 26, 22, 18, 13, 10])
PRE = np.array([95.0, 80, 65, 50, 30, 12, 4, 8, 35, 75, 100, 110])
AXES = {"lat": [39.0, 38], "lon": [10.0, 11, 12]}


def read_first_location(inputs, years=None, **overrides):
    """Return the (2, 12) normals of the first station or box, and their span."""
    with open_climates(Request(inputs, years, Overrides(**overrides))) as climates:
        if isinstance(climates, Stations):
            return climates.normals[0, :2], parse_span(climates.period)
        span = climates.resolve_span(years)
        ((_, normals),) = climates.iter_tiles([span])
        return normals[0, :2].reshape(2, 12, -1)[..., 0], span


def assert_reference_normals(inputs, years=None, **overrides):
    np.testing.assert_allclose(read_first_location(inputs, years, **overrides)[0], [TMP, PRE], atol=0.15)


@pytest.mark.parametrize(
    "name",
    [
        *("slightly-negative.nc", "cdo-ymonmean.nc", "era5-monthly.nc", "era5-expver.nc", "months-since.nc"),
        *("psl-air.nc", "noaa-normals.csv", "wmo-sheet.csv", "one-row-per-station.csv", "station-series.csv"),
        "highs-and-lows.csv",
    ],
)
def test_files_are_read_without_options(cases, name):
    assert_reference_normals(cases / name)
    result = icoterra.classify(cases / name)
    if isinstance(result, xr.Dataset):
        assert result["koppen"].flag_meanings.split()[int(result["koppen"][0, 0]) - 1] == "Csa"
        assert result.cells_refused == 0
    else:
        assert result["koppen"].tolist() == ["Csa", "Dfc"][: len(result)]


def test_ambiguous_files_are_rejected_unless_an_option_resolves_them(cases):
    for name, years, message in (
        ("mean-daily-rain.nc", None, "--units pre=mm/day"),
        ("stamped-at-month-end.nc", (1992, 2020), "time_bnds, are missing"),
        ("pet-per-day.csv", None, "--units pet=mm/day"),
        ("cdo-ymonmean.nc", (1961, 1990), "normals of 1991-2020, not a series"),
        ("psl-air.nc", (1991, 2020), "cannot apply"),
    ):
        with pytest.raises(InputError, match=f"{name}.*{message}"):
            icoterra.classify(cases / name, years=years)
    assert_reference_normals(cases / "mean-daily-rain.nc", units={"pre": "mm/day"})
    assert read_first_location(cases / "cdo-ymonmean.nc", (1991, 2020))[1] == (1991, 2020)
    assert read_first_location(cases / "trace.csv")[0][1, 6] == 0


def build_series(frequency="MS", first=1991, last=2020):
    """Return the reference climate with yearly anomalies that sum to zero over the period."""
    dates = pd.date_range(f"{first}-01-01", f"{last}-12-31 23:00", freq=frequency)
    anomaly = (dates.year.to_numpy() - (first + last) / 2) / 10
    rate = (PRE[dates.month - 1] + anomaly) / dates.days_in_month.to_numpy()
    data = xr.Dataset(
        {"tas": ("time", TMP[dates.month - 1] + anomaly, {"units": "degC"}), "pr": ("time", rate, {"units": "mm/day"})},
        {"time": dates},
    )
    return data.expand_dims(AXES, (1, 2)).copy(deep=True)


def replace_precipitation(data, factor, name="pr", **attributes):
    return data.drop_vars("pr").assign({name: (data["pr"] * factor).drop_attrs().assign_attrs(attributes)})


def build_end_stamped_series(bounds_unit):
    starts = pd.date_range("1991", periods=361, freq="MS")
    hours = ((starts - pd.Timestamp("1900")) / pd.Timedelta("1h")).to_numpy()
    time = ("time", (starts[1:] - starts[0]).days, {"units": "days since 1991-01-01", "bounds": "bounds"})
    edges = hours if bounds_unit else (starts - starts[0]).days
    bounds = ("time", "nv"), np.column_stack([edges[:-1], edges[1:]]), {"units": bounds_unit} if bounds_unit else {}
    return build_series().assign_coords(time=time).assign(bounds=bounds)


def replace_mean_with_extremes(data):
    return data.drop_vars("tas").assign(tasmax=data["tas"] + 5, tasmin=data["tas"] - 5)


LAYOUTS = {
    "monthly": build_series,
    "stamped on the last day": lambda: build_series("ME"),
    "stamped at the end": lambda: build_end_stamped_series(None),
    "bounds with a unit of their own": lambda: build_end_stamped_series("hours since 1900-01-01"),
    "dates as digits": lambda: build_series().pipe(
        lambda d: d.assign_coords(time=d.time.dt.strftime("%Y%m%d").astype(int))
    ),
    "whole months since": lambda: build_series().assign_coords(
        time=("time", range(360), {"units": "months since 1991-1-15"})
    ),
    "old ERA5": lambda: replace_precipitation(build_series(), 1e-3, "tp", units="m", long_name="Total precipitation"),
    "daily totals": lambda: replace_precipitation(build_series("D"), 1, units="mm", cell_methods="time: mean"),
    "daily extremes": lambda: replace_mean_with_extremes(build_series("D")),
    "six-hourly totals": lambda: replace_precipitation(build_series("6h", 2001, 2004), 0.25, units="kg m-2"),
    "a single box": lambda: build_series().sel(lat=38, lon=10),
    "one row": lambda: build_series().sel(lat=[38]),
    "a longer series": lambda: build_series("MS", 1981, 2030),
    "a later series": lambda: build_series("MS", 2071, 2100),
    "time last": lambda: build_series().transpose("lon", "lat", "time"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_series_is_read_from_a_file_and_from_a_dataset(tmp_path, layout):
    LAYOUTS[layout]().to_netcdf(tmp_path / "a.nc")
    assert_reference_normals(tmp_path / "a.nc")
    with xr.open_dataset(tmp_path / "a.nc", decode_times="since" not in layout) as dataset:
        assert_reference_normals(dataset)


@pytest.mark.parametrize("version", [2, 3])
def test_a_zarr_store_is_read(tmp_path, version):
    build_series().to_zarr(tmp_path / "store", zarr_format=version, consolidated=False)
    assert_reference_normals(tmp_path / "store")
    assert_reference_normals(tmp_path)


def test_files_split_by_variable_and_year_are_joined(tmp_path):
    for year, data in build_series("D", 2001, 2003).groupby("time.year"):
        for name in data:
            data[name].to_netcdf(tmp_path / f"{name}{year}.nc")
    assert_reference_normals(sorted(tmp_path.iterdir(), reverse=True))
    (tmp_path / "pr2002.nc").unlink()
    with pytest.raises(InputError, match="pre, but 2002 are missing"):
        read_first_location(tmp_path)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (
            build_end_stamped_series(None).drop_vars("bounds").pipe(lambda d: d["time"].attrs.pop("bounds") and d),
            "February",
        ),
        (replace_precipitation(build_series("D"), 1e-3, "tp", units="m", long_name="Total precipitation"), "--units"),
        (replace_precipitation(build_series(), 1e-3, "tp", units="m", GRIB_stepType="accum"), "--units"),
        (replace_precipitation(build_series(), 1, units="mm", long_name="Mean daily rainfall"), "--units"),
        (build_series("D").drop_isel(time=range(400, 405)), "1992 are missing"),
        (build_series("5D"), "neither monthly nor daily"),
        (build_series().assign(temp=build_series()["tas"]), "--variable tmp=NAME"),
    ],
)
def test_ambiguous_or_incomplete_series_are_rejected(data, message):
    with pytest.raises(InputError, match=message):
        read_first_location(data)


def test_a_name_override_selects_the_variable():
    assert_reference_normals(
        build_series().assign(T_2M=build_series()["tas"], tas=build_series()["tas"] + 9), names={"tmp": "T_2M"}
    )


PROVIDERS = {  # name, values, type, scale and offset
    "WorldClim": [("wc2.1_10m_tavg_{:02}", TMP, "float32", 1, 0), ("wc2.1_10m_prec_{:02}", PRE, "int16", 1, 0)],
    "WorldClim's extremes": [
        ("wc2.1_2.5m_tmin_2010-{:02}", TMP - 4, "float32", 1, 0),
        ("wc2.1_2.5m_tmax_2010-{:02}", TMP + 4, "float32", 1, 0),
        ("wc2.1_2.5m_prec_2010-{:02}", PRE, "float32", 1, 0),
        ("wc2.1_2.5m_srad_{:02}", PRE, "float32", 1, 0),
    ],
    "short names": [("tmean{}", TMP, "float32", 1, 0), ("prec{}", PRE, "int16", 1, 0)],
    "CHELSA 2": [
        ("CHELSA_tas_{:02}_1981-2010_V.2.1", 10 * TMP + 2732, "uint16", 0.1, -273.15),
        ("CHELSA_pr_{:02}_1981-2010_V.2.1", 10 * PRE, "uint16", 0.1, 0),
    ],
    "CHELSA 2, a series": [
        ("CHELSA_tas_{:02}_2012_V.2.1", 10 * TMP + 2732, "uint16", 1, 0),
        ("CHELSA_pr_{:02}_2012_V.2.1", 100 * PRE, "uint16", 1, 0),
    ],
    "CHELSA 1": [
        ("CHELSA_temp10_{:02}_1979-2013_V1.2_land", 10 * TMP, "int16", 1, 0),
        ("CHELSA_prec_{:02}_V1.2_land", PRE, "int16", 1, 0),
    ],
}


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_directory_of_geotiffs_is_labelled_from_file_names(tmp_path, provider):
    profile = {"crs": "EPSG:4326", "transform": rasterio.Affine(1, 0, 10, 0, -1, 40), "width": 3, "height": 2}
    for pattern, values, dtype, scale, offset in PROVIDERS[provider]:
        for month, value in enumerate(values, 1):
            path = tmp_path / f"{pattern.format(month)}.tif"
            with rasterio.open(path, "w", count=1, dtype=dtype, nodata=32767, **profile) as file:
                file.write(np.array([[[value, value, 32767], [value] * 3]], dtype))
                file.scales, file.offsets = [scale], [offset]
    assert_reference_normals(tmp_path)
    maps = icoterra.classify(tmp_path)
    assert (maps.cells_classified, maps.cells_refused) == (5, 0)
    assert maps["koppen"].sel(lon=12.5, lat=39.5).isnull()


def test_extra_dims_are_kept_and_tiling_does_not_change_results(cli, planet, tmp_path, monkeypatch):
    normals = planet[0].isel(period=0, drop=True).sel(lat=slice(20, 50), lon=slice(-60, 30))
    warming = xr.DataArray([0, 4.0], {"scenario": ["low", "high"]})
    normals.assign(tmp=normals["tmp"] + warming).sortby("lat", ascending=False).to_netcdf(tmp_path / "in.nc")
    expected = icoterra.classify(normals.assign(tmp=normals["tmp"] + 4))
    monkeypatch.setattr("icoterra.climate.data.gridded._MAX_TILE_CELLS", 400)
    monkeypatch.setattr("icoterra.climate.data.gridded._MAX_BATCH_SIZE", 100)
    monkeypatch.setattr("icoterra.threads._count_threads", lambda max_threads: 2)
    for output_name in ("out.nc", "out.csv"):
        assert cli("classify", tmp_path / "in.nc", "--out", tmp_path / output_name)[0] == 0
    maps, table = xr.load_dataset(tmp_path / "out.nc"), pd.read_csv(tmp_path / "out.csv")
    xr.testing.assert_allclose(maps.sel(scenario="high", drop=True).sortby("lat"), expected, atol=1e-4)
    assert (maps.inputs, maps.period) == (str(tmp_path / "in.nc"), "not stated")
    types_at_rows = maps["climate_type"].sel({name: table[name].to_xarray() for name in ("scenario", "lon", "lat")})
    assert (len(table), table["climate_type"].tolist()) == (maps.cells_classified, types_at_rows.values.tolist())


def run_unit_check(normals, lon, lat):
    """Return the error message of `UnitCheck`, or an empty string."""
    check = UnitCheck()
    check.add(normals, *np.broadcast_arrays(lon, lat, np.zeros(len(normals)))[:2])
    try:
        check.check()
    except InputError as error:
        return str(error)
    return ""


def test_a_wrong_unit_is_detected_despite_a_few_correct_locations():
    normals = np.array([TMP, PRE, 5 * TMP]) * np.random.default_rng(0).uniform(0.5, 1.5, (200, 3, 1))
    assert run_unit_check(normals, 10, 55) == ""
    for name, factor in (("pre", [1, 1 / 30, 1]), ("pet", [1, 1, 1 / 30]), ("pet", [1, 1, 30]), ("tmp", [10, 1, 1])):
        misread = np.concatenate([normals[:9], normals[9:] * np.reshape(factor, (3, 1))])
        assert f"--units {name}=" in run_unit_check(misread, 10, 55)
    assert run_unit_check(normals * [[1], [1 / 30], [1]], 10, 25) == ""  # the Sahara


def test_unit_check_accepts_real_regions_and_rejects_continents_in_mm_per_day(real_data):
    for name in ("chelsa-terraclimate_1981-2010", "cru-cl1.0_1961-1990"):
        with open_climates(Request(real_data / f"climate/normals_{name}.nc")) as climate:
            ((_, normals),) = climate.iter_tiles([None])
        row, column = np.nonzero(~np.isnan(normals[0, :2]).any(axis=(0, 1)))
        land_normals = normals[0][..., row, column].transpose(2, 0, 1)
        lon, lat = column / 2 - 179.75, row / 2 - 89.75
        for rows in pd.Series(lon).groupby([lon // 4, lat // 4]).indices.values():
            assert run_unit_check(land_normals[rows], lon[rows], lat[rows]) == "", (lon[rows[0]], lat[rows[0]])
        for west, east, south, north in (
            *((-170, -50, 15, 75), (-85, -30, -56, 13), (-12, 40, 35, 72)),
            *((-20, 52, -35, 37), (60, 150, 5, 75), (112, 155, -45, -10)),
        ):
            rows = (lon > west) & (lon < east) & (lat > south) & (lat < north)
            assert "--units pre=" in run_unit_check(land_normals[rows] * [[1], [1 / 30], [1]], lon[rows], lat[rows])


def test_unmodified_wmo_files_are_classified(cli, real_data, tmp_path):
    files = sorted((real_data / "stations").glob("wmo_normals_9120_*.csv"))
    assert cli("classify", *files, "--out", tmp_path / "out.csv")[0] == 0
    table = pd.read_csv(tmp_path / "out.csv").set_index("station")
    assert table["koppen"].count() > 4600
    assert (table["koppen"].isna() == table["reason"].notna()).all()
    assert len(table) == 5282 + 6147 - 4860  # every station of either file
    assert table.loc[["00060620 Adrar", "00060390 AlgerDarElBeida"], "koppen"].tolist() == ["BWh", "Csa"]


def test_monthly_totals_of_a_rate_use_each_months_length():
    normals = build_series().groupby("time.month").mean()
    np.testing.assert_allclose(
        read_first_location(normals)[0][1], normals["pr"][:, 0, 0] * MEAN_DAYS_IN_MONTH, rtol=1e-6
    )
