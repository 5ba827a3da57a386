import gzip

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from icoterra import InputError
from icoterra.climate.data.gridded import read_normals
from icoterra.climate.data.units import parse_conversion
from icoterra.io.time_series import SeriesPart
from icoterra.io.times import MEAN_DAYS_IN_MONTH

LAT, LON = np.array([-45.0, 0, 45]), np.array([-135.0, -45, 45, 135])
CRU_UNITS = {"tmp": "degrees Celsius", "pre": "mm/month", "pet": "mm/day"}


def generate_cru_values(variable):
    """Return (years, 12, lat, lon) values for 1971 to 2020, in the units of CRU TS."""
    values = np.random.default_rng(len(CRU_UNITS[variable])).uniform(0, 9, (50, 12, 3, 4)).astype(np.float32)
    values[:, :, 0, 0] = np.nan
    return values


def write_cru(directory, variable, first_year, last_year, is_gzipped=False):
    path = directory / f"cru_ts4.08.{first_year}.{last_year}.{variable}.dat.nc"
    with netCDF4.Dataset(path, "w", format="NETCDF3_CLASSIC") as file:
        dates = pd.date_range(f"{first_year}-01", f"{last_year}-12", freq="MS") + pd.Timedelta(days=15)
        days = (dates - pd.Timestamp("1900-01-01")).days
        for name, values, unit in (
            ("lon", LON, "degrees_east"),
            ("lat", LAT, "degrees_north"),
            ("time", days, "days since 1900-1-1"),
        ):
            file.createDimension(name, None if name == "time" else len(values))
            file.createVariable(name, "f4", name).units = unit
            file[name][:] = values
        file.createVariable(variable, "f4", ("time", "lat", "lon"), fill_value=9.96921e36).units = CRU_UNITS[variable]
        file[variable][:] = np.ma.masked_invalid(
            generate_cru_values(variable)[first_year - 1971 : last_year - 1970].reshape(-1, 3, 4)
        )
        for extra in ("stn", "mae", "maea"):
            file.createVariable(extra, "i4", ("time", "lat", "lon"))[:] = 7
    if is_gzipped:
        path.with_suffix(".nc.gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()


@pytest.mark.parametrize("is_gzipped", [False, True])
@pytest.mark.parametrize("years_per_file", [10, 50])
def test_cru_files_give_30_year_means(tmp_path, is_gzipped, years_per_file):
    for variable in CRU_UNITS:
        for first_year in range(1971, 2021, years_per_file):
            write_cru(tmp_path, variable, first_year, first_year + years_per_file - 1, is_gzipped)
    actual = read_normals([tmp_path], range(2000, 2021))
    days = pd.date_range("1971-01", "2020-12", freq="MS").days_in_month.to_numpy().reshape(50, 12, 1, 1)
    for variable in CRU_UNITS:
        monthly = generate_cru_values(variable) * (days if variable == "pet" else 1)
        expected = [monthly[start : start + 30].mean(axis=0) for start in range(21)]
        np.testing.assert_allclose(actual[variable], expected, rtol=1e-5)


def test_each_year_is_read_once_for_all_windows(tmp_path, monkeypatch):
    for variable in ("tmp", "pre"):
        write_cru(tmp_path, variable, 1971, 2020)
    step_counts = []
    original_read = SeriesPart.read

    def read_and_count(*arguments):
        values = original_read(*arguments)
        step_counts.append(len(values))
        return values

    monkeypatch.setattr(SeriesPart, "read", read_and_count)
    read_normals([tmp_path], range(2005, 2021))
    assert sum(step_counts) == 12 * 2 * 45


def test_an_incomplete_window_names_the_missing_years(tmp_path):
    write_cru(tmp_path, "tmp", 1971, 2020)
    write_cru(tmp_path, "pre", 1971, 1980)
    write_cru(tmp_path, "pre", 1991, 2000)
    with pytest.raises(InputError, match="pre, but 1981–1990, 2001–2002 are missing"):
        read_normals([tmp_path], [2002])


def test_overlapping_files_are_rejected(tmp_path):
    write_cru(tmp_path, "tmp", 1971, 2020)
    write_cru(tmp_path, "tmp", 1971, 1980)
    write_cru(tmp_path, "pre", 1971, 2020)
    with pytest.raises(InputError, match=r"tmp has 1971-01 twice, in .*1971\.1980.* and .*1971\.2020"):
        read_normals([tmp_path], [2000])


@pytest.mark.parametrize("is_gzipped", [False, True])
def test_a_truncated_file_is_named_in_the_error(tmp_path, is_gzipped):
    write_cru(tmp_path, "tmp", 1971, 2020, is_gzipped)
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match=path.name):
        read_normals([tmp_path], [2020])


def test_real_cru_files_match_xarray_means(real_data):
    files = sorted((real_data / "climate").glob("cru_ts4.01*"))
    actual = read_normals(files, [1990, 2016])
    for path in files:
        variable = path.name.split(".")[-3]
        with xr.open_dataset(path) as data:
            expected = data[variable].sel(time=slice("1961", "1990")).groupby("time.month").mean().sortby("lat")
        np.testing.assert_allclose(actual[variable].sel(period=1990), expected, atol=1e-4)


def build_reference_normals():
    rng = np.random.default_rng(0)
    dims = "month", "lat", "lon"
    return xr.Dataset(
        {
            "tmp": (dims, rng.uniform(-30, 30, (12, 3, 4)), {"units": "degC"}),
            "pre": (dims, rng.uniform(0, 300, (12, 3, 4)), {"units": "mm/month"}),
        },
        {"month": np.arange(1, 13), "lat": LAT, "lon": LON},
    )


def to_climatological_time(data):
    attributes = {"units": "days since 1995-01-01", "climatology": "climatology_bounds"}
    return data.rename(month="time").assign_coords(time=("time", np.cumsum(MEAN_DAYS_IN_MONTH) - 15, attributes))


def to_360_day_flux(data):
    years = xr.concat([data] * 30, "month").rename(month="time")
    time = ("time", np.arange(360) * 30 + 15, {"units": "days since 1971-01-01", "calendar": "360_day"})
    return years.assign(pre=(years["pre"] / (30 * 86400)).assign_attrs(units="kg m-2 s-1")).assign_coords(time=time)


LAYOUTS = {
    "descending latitudes": lambda d: d.isel(lat=slice(None, None, -1)),
    "0 to 360": lambda d: d.assign_coords(lon=d["lon"] % 360).sortby("lon"),
    "kelvin": lambda d: d.assign(tmp=(d["tmp"] + 273.15).assign_attrs(units="K")),
    "flux": lambda d: d.assign(
        pre=(d["pre"] / (MEAN_DAYS_IN_MONTH[:, None, None] * 86400)).assign_attrs(units="kg m-2 s-1")
    ),
    "other names": lambda d: d.rename(tmp="tas", pre="pr", lat="latitude", lon="Longitude"),
    "standard names": lambda d: d.assign(tmp=d["tmp"].assign_attrs(standard_name="air_temperature")).rename(tmp="x"),
    "other order of axes": lambda d: d.transpose("lon", "month", "lat"),
    "a height axis": lambda d: d.expand_dims(height=[2]),
    "from July": lambda d: d.roll(month=6, roll_coords=True),
    "climatological time": to_climatological_time,
    "a 360-day series": to_360_day_flux,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_cf_layout_gives_the_same_normals(tmp_path, layout):
    LAYOUTS[layout](build_reference_normals()).to_netcdf(tmp_path / "normals.nc")
    actual = read_normals([tmp_path / "normals.nc"], [2000]).isel(period=0, drop=True)
    xr.testing.assert_allclose(actual, build_reference_normals(), atol=1e-3)


@pytest.mark.parametrize(("attributes", "message"), [({}, "no `units`"), ({"units": "m"}, "--units pre=m/day")])
def test_units_are_never_guessed(tmp_path, attributes, message):
    data = build_reference_normals()
    data["pre"].attrs = attributes
    data.to_netcdf(tmp_path / "normals.nc")
    with pytest.raises(InputError, match=f"normals.nc: .*{message}"):
        read_normals([tmp_path / "normals.nc"], [2000])


@pytest.mark.parametrize(
    ("variable", "unit", "value", "expected"),
    [
        ("tmp", "°F", 212, 100),
        ("tmp", "degrees_K", 273.15, 0),
        ("pre", "in", 2, 50.8),
        ("pre", "m s**-1", 1e-8, 25.92),
        ("pet", "mm d-1", 2, 60),
        ("pre", "kg m-2 month-1", 7, 7),
        ("tmp", "degrees Celsius", 7, 7),
        ("tmp", "Deg C", 7, 7),
        ("tmp", "0.1 K", 2831.5, 10),
        ("pre", "0.1 mm", 70, 7),
        ("pre", "MM/MON", 7, 7),
        ("pre", "Kg/m^2/s", 1e-5, 25.92),
        ("pre", "l/m2", 7, 7),
        ("pre", "mm per hour", 0.1, 72),
    ],
)
def test_conversion_gives_celsius_or_mm_per_month(variable, unit, value, expected):
    conversion = parse_conversion(variable, unit)
    assert value * conversion.compute_factor(days_in_month=30, steps_in_month=1) + conversion.offset == pytest.approx(
        expected
    )


@pytest.mark.parametrize(("variable", "unit"), [("pre", "mm*10"), ("tmp", "degC/10"), ("pre", "W m-2"), ("tmp", "mm")])
def test_unsupported_units_are_rejected(variable, unit):
    with pytest.raises(InputError, match=f"--units {variable}="):
        parse_conversion(variable, unit)
